"""What an interval is for: the parameters, or a user's functions of them."""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.model import Model, batched
from kphi_jax.core.portable import called_by_name
from kphi_jax.core.precision import float64
from kphi_jax.core.space import labels_of, split_by_name
from kphi_jax.core.tracing import Program, trace


class Targets:
    """The parameters' own values."""

    def __init__(self, model: Model) -> None:
        self.space = space = model.space
        self.shapes = space.shapes
        self.function: Callable[[Array], Array] = space.values  # in JAX, of one point

    @property
    def labels(self) -> list[str]:
        return labels_of(self.shapes)

    def by_name(self, values: np.ndarray) -> dict[str, Any]:
        return split_by_name(self.shapes, values)

    def values(self, points: np.ndarray) -> np.ndarray:
        return self.space.values(points)

    def slopes(self, points: np.ndarray) -> np.ndarray:
        """(rows, targets, size)."""
        return np.broadcast_to(self.space.embedding, (len(points), *self.space.embedding.shape))

    def attainable(self, ends: np.ndarray, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Bring ends (rows, targets, 2) into the targets' range. `directions` lead to the upper ends."""
        domains = self.space.domains.values()
        low, high = (
            np.repeat([getattr(one, end) for one in domains], [one.size for one in domains]) for end in ("low", "high")
        )
        return np.clip(ends, low[:, None], high[:, None])


class Functions(Targets):
    def __init__(self, model: Model, program: Program) -> None:
        self.space, self._model = model.space, model
        self.shapes = {name: one.shape for name, one in program.shapes.items()}
        self.function = lambda point: jnp.concatenate([part.ravel() for part in program(point).values()])
        self._values, self._slopes = batched(self.function, 4096), batched(jax.jacfwd(self.function), 256)

    def values(self, points: np.ndarray) -> np.ndarray:
        return self._values(points)

    def slopes(self, points: np.ndarray) -> np.ndarray:
        """Taken on a bound itself where they exist there, so that a function which the bound pins has exact zeros."""
        space, values, slopes = self.space, self.values(points)[..., None], np.array(self._slopes(points))
        if (rows := np.flatnonzero(~np.isfinite(slopes).all(axis=(1, 2)))).size:
            inward = 1e-6 * (space.constrain(self._model.survey.centre) - points[rows])
            unmoved = self.values(points[rows, None] + inward[:, None] * np.eye(space.size)).mT == values[rows]
            inner = np.where(unmoved, 0, self._slopes(np.clip(points[rows], space.inner_low, space.inner_high)))
            slopes[rows] = np.where(np.isfinite(slopes[rows]), slopes[rows], inner)
        return np.where(np.isfinite(values) & np.isfinite(slopes), slopes, np.nan)

    def attainable(self, ends: np.ndarray, points: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """A function's range is unknown, so an end is kept only if the function reaches it somewhere in the domain."""
        space = self.space
        anywhere = self.values(self._model.survey.scatter(512, (0.3, 1, 3)))
        least, most = (np.broadcast_to(extreme.reduce(anywhere), ends.shape[:2]) for extreme in (np.fmin, np.fmax))
        for step in (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 16, 1e3, 1e6):
            if np.all(~(ends[..., 0] < least) & ~(ends[..., 1] > most)):
                break
            for sign in (-1, 1):
                moved = np.clip(points[:, None] + sign * step * np.nan_to_num(directions), space.low, space.high)
                moved = moved / (moved @ space.same_simplex + ~space.in_simplex)
                reached = np.einsum("rtt->rt", self.values(moved))
                least, most = np.fmin(least, reached), np.fmax(most, reached)
        return np.clip(ends, least[..., None], most[..., None])


def targets_for(model: Model, of: Any) -> Targets:
    if of is None:
        if not model.space.size:
            raise ValueError(f"the model {model.name} has no parameters, so there is nothing to give an interval for")
        return model.cached("targets", lambda: Targets(model))
    name = getattr(of, "__name__", "<lambda>").replace("<lambda>", "value")
    functions = of if isinstance(of, Mapping) else {name: of}

    def named(point: Array) -> dict[str, Array]:
        params, results = model.space.unflatten(point), dict[str, Any]()
        for name, function in functions.items():
            result = _call(function, params)
            results.update(result if isinstance(result, Mapping) else {name: result})
        return OrderedDict((name, jnp.asarray(result, float)) for name, result in results.items())

    try:
        program = trace(named, np.zeros(model.space.size))
    except jax.errors.JAXTypeError as error:
        raise TypeError("the function given as `of` must be written with jax.numpy") from error
    except IndexError as error:
        raise ValueError(f"`of` reads past the end of an array, whose first index is 0: {error}") from error
    with float64():
        # The program's text tells whether an equal function, made afresh, was compiled before.
        text = jax.jit(lambda point: program(point)).lower(np.zeros(model.space.size)).as_text()
    return model.cached(("targets", text, *program.shapes), lambda: Functions(model, program))


def _call(function: Any, params: dict[str, Array]) -> Any:
    """A function takes the parameters that it needs by name, or all of them in one dict."""
    if not callable(function):
        raise TypeError(f"of must be a function of the parameters, or a dict of such functions, not {function!r}")
    arguments = inspect.signature(function).parameters
    needed = (name for name, one in arguments.items() if one.default is one.empty and one.kind is not one.VAR_KEYWORD)
    if not (unknown := [name for name in needed if name not in params]):
        return called_by_name(function, params)
    if len(unknown) == 1 and not arguments.keys() & params.keys():
        try:
            return function(params)
        except (TypeError, KeyError) as error:
            if isinstance(error, jax.errors.JAXTypeError):
                raise
    raise TypeError(f"`of` must take some of the parameters {list(params)} by name, or a dict of them, not {unknown}")
