"""What a model has to satisfy, with errors that say what is wrong."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.groups import Groups
from kphi_jax.core.lanes import Effort, compiler_options
from kphi_jax.core.limits import MAX_CELLS
from kphi_jax.core.objective import NEGATIVE_TOLERANCE
from kphi_jax.core.space import SUM_TOLERANCE, Space
from kphi_jax.core.tracing import trace

_NAN_SHARE = 0.1  # overflow at the odd far point is normal, and the solver steps around it
_REPLACEMENTS = {"igamma": "gammainc or gammaincc", "betainc": "betainc"}


def traced(name: str, function: Callable[..., Any], space: Space) -> tuple[Callable[[Array], Array], int]:
    """The model as a function of a flat point, and its number of cells. The user's code runs only here."""

    def flat(point: Array) -> Array:
        return jnp.asarray(function(**space.unflatten(point)), float)

    try:
        program = trace(flat, np.zeros(space.size))
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            f"JAX cannot trace the model {name}: use jax.numpy in place of numpy, math and scipy, and jnp.where in "
            f"place of if ({type(error).__name__})"
        ) from error
    except IndexError as error:
        raise ValueError(f"the model {name} reads past the end of an array, whose first index is 0: {error}") from error
    shape = program.shapes.shape
    if len(shape) != 1 or not 2 <= shape[0] <= MAX_CELLS:
        raise ValueError(f"the model {name} must return a vector of 2 to {MAX_CELLS:,} cells, not shape {shape}")
    return program, shape[0]


def check_values(
    name: str,
    space: Space,
    groups: Groups,
    cells: Sequence[str],
    points: Any,
    probs: Any,
    nan_share: float = _NAN_SHARE,
) -> None:
    """Refuse cells that are NaN or negative or do not sum to one, at points that should all be valid."""

    def where(row: int) -> str:
        return f" at {space.describe(points[row])}" if space.size else ""

    broken = ~np.isfinite(probs)
    if broken.any(axis=1).mean() > nan_share:
        row, cell = np.argwhere(broken)[0]
        raise ValueError(f"cell {cells[cell]} of the model {name} is NaN or infinite{where(row)}")
    if (negative := np.argwhere((probs < -NEGATIVE_TOLERANCE) & ~broken)).size:
        row, cell = negative[0]
        raise ValueError(
            f"cell {cells[cell]} of the model {name} is negative ({probs[row, cell]:.6g}){where(row)}: narrow the "
            "domains, and declare shares that sum to one as a Simplex"
        )
    sums = groups.totals(np.where(broken, np.nan, probs))
    if (wrong := np.argwhere(np.abs(sums - 1) > SUM_TOLERANCE)).size:
        row, group = wrong[0]
        total, part = sums[row, group], f"group {group} of " if len(groups) > 1 else ""
        cause = f"{1 - total:.6g} is missing: is a tail cell left out?" if total < 1 else "are there several groups=?"
        raise ValueError(f"the cells of {part}the model {name} sum to {total:.8g}{where(row)}, not to one ({cause})")


def check_derivatives(name: str, space: Space, probs: Callable[[Array], Array], points: Any, values: Any) -> None:
    """Refuse a model whose first or second derivatives JAX lacks, or gets as NaN, or as 0 where the cells do change."""
    valid = np.isfinite(values).all(axis=1)
    points, values = points[valid][:32], values[valid][:32]
    mix = np.sin(np.arange(1.0, values.shape[1] + 1) ** 2)

    def derivatives(point: Array) -> tuple[Array, Array]:
        return jax.jvp(jax.grad(lambda x: jnp.sum(mix * probs(x))), (point,), (jnp.ones_like(point),))

    try:
        kernel = jax.jit(jax.vmap(derivatives), compiler_options=compiler_options(Effort.DRAFT))
        first, second = map(np.asarray, kernel(points))
    except (NotImplementedError, ValueError, TypeError) as error:
        cause = str(error).splitlines()[0]
        known = [ours for theirs, ours in _REPLACEMENTS.items() if theirs in cause.lower()]
        advice = f"; in place of JAX's {known[0]}, use the one in kphi_jax.families" if known else ""
        raise ValueError(f"JAX cannot differentiate the model {name} twice ({cause}){advice}") from error
    broken = ~np.isfinite(first + second)
    if broken.any(axis=1).mean() > 0.5:
        row, entry = np.argwhere(broken)[0]
        raise ValueError(
            f"the derivative of the model {name} in {space.owners[entry]} is NaN at {space.describe(points[row])}: "
            "keep edges at 0 or infinity out of the formula, even out of the unused branch of a jnp.where"
        )
    for entry in np.flatnonzero(~first.any(axis=0) & ~space.in_simplex):
        moved = points.copy()
        moved[:, entry] = points[::-1, entry]
        if np.any(np.abs(np.asarray(jax.vmap(probs)(moved)) - values) > 1e-9):
            raise ValueError(
                f"the model {name} changes with {space.owners[entry]}, but its derivative there is always 0: "
                "a model must be smooth, without floor, round or comparisons in a parameter"
            )
