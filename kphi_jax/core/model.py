"""A multinomial model: a JAX function from named parameters to cell probabilities."""

import inspect
import itertools
import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from kphi_jax.core import checks, restrictions
from kphi_jax.core.domains import Domain
from kphi_jax.core.draws import draw_rows
from kphi_jax.core.groups import Groups
from kphi_jax.core.lanes import Effort, compiler_options, in_batches, on_cpu, power_of_two
from kphi_jax.core.limits import MAX_CELLS, MAX_OBSERVATIONS, MAX_STORED_VALUES, check_storable, whole_number
from kphi_jax.core.objective import Manifold
from kphi_jax.core.portable import Portable, as_declared
from kphi_jax.core.precision import float64
from kphi_jax.core.seeds import Purpose, key_for, seed_from
from kphi_jax.core.space import Space
from kphi_jax.core.survey import Survey, survey

Start = Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None
Relabelling = Callable[..., Mapping[str, Any]] | None
Cells = Sequence[Any] | Mapping[str, Sequence[Any]] | None
T = TypeVar("T")


class _Checked(NamedTuple):
    manifold: Manifold
    survey: Survey
    cells: tuple[str, ...]
    evaluate: Callable[[np.ndarray], np.ndarray]


class Model(Portable):
    """Made by the `model` decorator. It is traced and checked once, when it is first used."""

    def __init__(
        self,
        function: Callable[..., Any],
        domains: Mapping[str, Domain],
        cells: Cells,
        groups: Sequence[int] | None,
        start: Start,
        canonical: Relabelling,
        name: str,
    ) -> None:
        super().__init__(function, domains, cells, groups, start, canonical, name)
        self.canonical = canonical
        self.function, self.start, self.name, self.__doc__ = function, start, name, function.__doc__
        self.space = Space(domains)
        self._declared_cells, self.factors = cells, tuple(cells) if isinstance(cells, Mapping) else ()
        labels = itertools.product(*cells.values()) if isinstance(cells, Mapping) else cells
        self._cells = None if labels is None else tuple(map(label_text, labels))
        self._groups = None if groups is None else tuple(whole_number("a group", n, 1, MAX_CELLS) for n in groups)
        self._cache: dict[Hashable, Any] = {}
        self._lock = threading.RLock()
        if self._cells and len(set(self._cells)) < len(self._cells):
            raise ValueError(f"the cell label {max(self._cells, key=self._cells.count)!r} is repeated")
        if start is not None and not callable(start):
            self.space.checked_points(start, "the start for")

    def __repr__(self) -> str:
        return f"<Model {self.name}({', '.join(self.space.domains)})>"

    def cached(self, key: Hashable, build: Callable[[], T]) -> T:
        """Compiled code lives here, so that it is freed with the model."""
        with self._lock:
            if key not in self._cache:
                with float64(), jax.core.eval_context():  # the first use may be inside the user's own jit
                    self._cache[key] = build()
            return self._cache[key]

    def first_time(self, key: Hashable) -> bool:
        """True for the first call with this key, from whichever thread."""
        return self._cache.setdefault(("seen", key), mine := object()) is mine

    @property
    def _checked(self) -> _Checked:
        return self._cache.get("checked") or self.cached("checked", self._check)

    @property
    def manifold(self) -> Manifold:
        return self._checked.manifold

    @property
    def survey(self) -> Survey:
        return self._checked.survey

    @property
    def cells(self) -> tuple[str, ...]:
        """The cells' labels: "0", "1", ... unless they were named."""
        return self._checked.cells

    @property
    def groups(self) -> tuple[int, ...]:
        """The number of cells in each multinomial."""
        return self.manifold.groups.sizes

    def candidates(self, n_starts: int) -> tuple[np.ndarray, np.ndarray]:
        """For each start, a few points to choose it from, and their probabilities."""

        def build() -> tuple[np.ndarray, np.ndarray]:
            points = self.survey.regions(n_starts)
            return points, self.probs_at(points)

        return self.cached(("candidates", n_starts), build)

    def probs_at(self, points: np.ndarray) -> np.ndarray:
        """The probabilities at the solver's flat points."""
        return self._checked.evaluate(points)

    def in_canonical_order(self, points: np.ndarray) -> np.ndarray:
        if (canonical := self.canonical) is None:
            return points
        space = self.space
        return self.cached(
            "canonical", lambda: batched(lambda x: space.flatten(canonical(**space.unflatten(x))), 1024)
        )(points)

    def fix(self, /, **values: Any) -> "Model":
        """The model with some parameters held at values. In an array, None or NaN leaves that entry free."""
        return self._restricted(restrictions.fixing(self.space, values))

    def tie(self, /, **other_names: str) -> "Model":
        """The model in which each parameter named equals another: `tie(b="a")` drops b, and passes a in its place."""
        return self._restricted(restrictions.tying(self.space, other_names))

    def _restricted(self, restriction: restrictions.Restriction) -> "Model":
        function, start = restriction.applied_to(self.function, self.start)
        name = f"{self.name}[{restriction.description}]"
        # A restriction tells classes apart, so relabelling them would change the model.
        arguments = function, restriction.domains, self._declared_cells, self._groups, start, None, name
        return self.cached(restriction.key, lambda: Model(*arguments))

    def probs(self, /, **params: Any) -> Any:
        """The cell probabilities. Leading axes of the parameters are a batch, and JAX tracers are passed through."""
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(params)):
            return self.function(**params)
        return self.probs_at(self.space.checked_points(params, "the parameter"))

    def d1(self, /, **params: Any) -> np.ndarray:
        """D₁, of shape (k, m). A simplex's last share is 1 minus the others, and has no row."""
        return self._derivative(1, params)

    def d2(self, /, **params: Any) -> np.ndarray:
        """D₂, of shape (k, k, m)."""
        return self._derivative(2, params)

    def _derivative(self, order: int, params: Mapping[str, Any]) -> np.ndarray:
        space, probs = self.space, self.manifold.probs

        def at(point: Array) -> Array:
            def along(step: Array) -> Array:
                return probs(point + space.plain_basis @ step)

            derivative = jax.jacfwd(along) if order == 1 else jax.jacfwd(jax.jacfwd(along))
            return jax.numpy.moveaxis(derivative(np.zeros(space.dimension)), 0, -1)

        evaluate = self.cached(("derivative", order), lambda: batched(at, 1))
        return evaluate(space.checked_points(params, "the parameter"))

    def sample(self, params: Mapping[str, Any], n: Any, *, size: Any = (), rng: Any = None) -> np.ndarray:
        """Counts of shape `size + (m,)`. With groups, the last axis of n has one entry for each.

        Leading axes of n and of the parameters are broadcast with `size`.
        """
        groups = self.manifold.groups
        points = self.space.checked_points(params, "the parameter")
        probs = self.probs_at(points)
        flat = points.reshape(probs.size // probs.shape[-1], self.space.size), probs.reshape(-1, probs.shape[-1])
        checks.check_values(self.name, self.space, groups, self.cells, *flat, nan_share=0)
        return sample_from(groups, np.maximum(probs, 0), n, size, key_for(seed_from(rng), Purpose.SAMPLE))

    def _check(self) -> _Checked:
        space = self.space
        raw, m = checks.traced(self.name, self.function, space)
        cells, groups = self._cells or tuple(map(str, range(m))), Groups(self._groups or (m,))
        if len(cells) != m or sum(groups.sizes) != m:
            declared = (
                f"cells= has {len(cells)} labels" if len(cells) != m else f"groups= adds up to {sum(groups.sizes)}"
            )
            raise ValueError(f"the model {self.name} returns {m} cells, but {declared}")
        capacity = power_of_two(2**20 / m, 8, 128 if on_cpu() else 2**14)
        evaluate = batched(raw, capacity)
        found = survey(space, evaluate)
        points = np.concatenate([space.constrain(found.centre)[None], found.scatter(127, (0.5,))])
        values = evaluate(points)
        checks.check_values(self.name, space, groups, cells, points, values)
        if space.size:
            checks.check_derivatives(self.name, space, raw, points, values)

        def rescaled(point: Array) -> Array:
            # Constants rounded to float32 would otherwise look like a misfit when n is huge.
            totals = groups.totals(probs := raw(point))
            return probs / groups.spread(jax.numpy.clip(totals, 1 - checks.SUM_TOLERANCE, 1 + checks.SUM_TOLERANCE))

        rounded = np.nanmedian(np.abs(groups.totals(values) - 1).max(axis=1)) > 1e-12
        probs, evaluate = (rescaled, batched(rescaled, capacity)) if rounded else (raw, evaluate)
        possible = np.count_nonzero(np.vstack([values, evaluate(found.scatter(128, (3, 10)))]) > 0, axis=0) > 0
        return _Checked(Manifold(probs, space, groups, possible, found.typical), found, cells, evaluate)


def label_text(label: Any) -> str:
    """A cell's label as text, so that 3, 3.0 and "3" are one label, and ("a", "b") is "a,b"."""
    if isinstance(label, tuple):
        return ",".join(map(label_text, label))
    return str(int(label) if isinstance(label, float | np.floating) and label % 1 == 0 else label)


def batched(function: Callable[[Array], Array], capacity: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function of one point, for NumPy points with any leading axes, on one compilation."""
    kernel = jax.jit(jax.vmap(function), compiler_options=compiler_options(Effort.LIGHT))

    def evaluate(points: np.ndarray) -> np.ndarray:
        rows = math.prod(points.shape[:-1])
        flat = points.reshape(rows, points.shape[-1]) if rows else np.ones((1, points.shape[-1]))
        with jax.core.eval_context():
            values = in_batches(kernel, flat, capacity)[:rows]
        return values.reshape(points.shape[:-1] + values.shape[1:])

    return evaluate


def checked_totals(groups: Groups, n: Any) -> np.ndarray:
    """A user's sample sizes, as floats of shape (..., groups)."""
    given = np.asarray(n)
    if given.dtype.kind not in "iuf" or not np.all(
        (given >= 0) & (given <= MAX_OBSERVATIONS) & (given == np.floor(given))
    ):
        raise ValueError(f"n must be whole numbers from 0 to 2**53, not {n!r}")
    if len(groups) > 1 and given.shape[-1:] != (len(groups),):
        raise ValueError(f"the model has {len(groups)} groups, so n needs one entry for each, not {n!r}")
    return (given if len(groups) > 1 else given[..., None]).astype(float)


def sample_from(groups: Groups, probs: np.ndarray, n: Any, size: Any, key: np.ndarray) -> np.ndarray:
    totals = checked_totals(groups, n)
    size = tuple(whole_number("size", one, 0, MAX_STORED_VALUES) for one in (size if np.ndim(size) else [size]))
    lead = np.broadcast_shapes(size, probs.shape[:-1], totals.shape[:-1])
    check_storable("the sample", int(np.prod(lead, dtype=object)) * probs.shape[-1], "draw it in parts")
    probs, totals = (np.broadcast_to(a, (*lead, a.shape[-1])).reshape(-1, a.shape[-1]) for a in (probs, totals))
    with float64():
        return draw_rows(groups, probs, totals, key).reshape(*lead, probs.shape[-1])


def model(
    *,
    cells: Cells = None,
    groups: Sequence[int] | None = None,
    start: Start = None,
    canonical: Relabelling = None,
    **domains: Domain,
) -> Callable[[Callable[..., Any]], Model]:
    """Declare a JAX function of named parameters as a model, with a domain for each parameter.

    `cells` labels the cells, or is a dict of the levels of each factor of a table in C order. `groups` gives the
    sizes of several multinomials, each of which sums to one. `start` is a dict of values, or a function of one data
    set's counts that returns one; it is tried beside the default starts.
    If several parameter values give the same cells, as when classes swap labels, `canonical` is a JAX function that
    takes the parameters by name and returns a dict of the equivalent ones to report.

    >>> import jax.numpy as jnp
    >>> from kphi_jax import Interval
    >>> @model(cells=["heads", "tails"], chance=Interval(0, 1))
    ... def coin(chance):
    ...     return jnp.array([chance, 1 - chance])
    >>> coin.probs(chance=0.25)
    array([0.25, 0.75])
    """
    for name, domain in domains.items():
        if not isinstance(domain, Domain):
            raise TypeError(
                f"{name} needs a domain such as Real(), Positive(), Interval(0, 1) or Simplex(3), not {domain!r}"
            )

    def decorate(function: Callable[..., Any]) -> Model:
        name = getattr(function, "__name__", "model")
        try:
            inspect.signature(function).bind(**domains)
        except TypeError as error:
            raise TypeError(f"the arguments of {name} do not match the domains {list(domains)}: {error}") from None
        return Model(as_declared(function), domains, cells, groups, start, canonical, name)

    return decorate
