"""A model's core functions, compiled for many rows. Each takes and returns NumPy arrays with a row for each problem."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.influence import Local, local_derivatives
from kphi_jax.core.lanes import DRAFT_LANES, LANES, Effort, joined, on_cpu, padded, power_of_two, take, tiled
from kphi_jax.core.model import Model
from kphi_jax.core.newton import Solution, newton
from kphi_jax.core.objective import Manifold, Objective, divergence_unit, statistic
from kphi_jax.core.rescue import rescue
from kphi_jax.engine.parallel import parallel_map

SCALAR_BUDGET = 6000  # scalar form runs several times faster, but each operation adds to the compile time
_DRAFT_BUDGET = 2500  # past this, a draft in scalar form takes seconds to compile, to save a fraction of a millisecond
_SMALL = 64  # the cost up to which a few problems take no time even in a draft
_LARGE = 512
HEAVY_ROWS = 100

RowFunction = Callable[[Manifold, Any, Any], Any]


def hessian_cost(model: Model) -> int:
    """A rough measure of the work in one Newton step."""
    return len(model.cells) * max(model.space.dimension, 1)


def over_rows(model: Model, function: RowFunction, each: Any, common: Any = None, *, heavy: bool = False) -> Any:
    """`function(manifold, each[i], common)` for every row. `heavy` says that the best code is worth compiling."""
    cpu, cost, manifold = on_cpu(), hessian_cost(model), model.manifold
    heavy = heavy and (cost < _LARGE or not cpu)  # larger models have no scalar form, so one compilation serves all
    if cpu:
        capacity = power_of_two(
            (2**16 if heavy else 2**13) / cost, LANES if cost < _LARGE else 2, 4096 if heavy else 256
        )
    else:
        capacity = power_of_two((2**24 if heavy else 2**18) / cost, 2, 2**18 if heavy else 1024)

    def build() -> Callable[..., Any]:
        def one(item: Any, _: None, common: Any) -> Any:
            return function(manifold, item, common)

        one.__name__ = function.__name__
        if not heavy and cost <= _SMALL:
            return tiled(one, budget=_DRAFT_BUDGET, plain_lanes=DRAFT_LANES, effort=Effort.DRAFT)
        lanes, effort = LANES if cost < _LARGE else 2, Effort.FULL if heavy else Effort.LIGHT
        return tiled(one, budget=SCALAR_BUDGET * heavy, plain_lanes=lanes, effort=effort)

    kernel = model.cached((function, heavy, cpu), build)
    rows = len(jax.tree.leaves(each)[0])

    def run(first: int) -> Any:
        count = min(capacity, rows - first)
        return take(
            kernel(count, padded(take(each, slice(first, first + count)), capacity), None, common), slice(count)
        )

    firsts = range(0, rows, capacity)
    return joined(list(parallel_map(run, firsts, len(firsts), model.name)))


def _newton(manifold: Manifold, row: tuple[Array, Array], divergence: Divergence) -> Solution:
    return newton(Objective(manifold, divergence, row[0]), row[1])


def solve(model: Model, divergence: Divergence, counts: np.ndarray, starts: np.ndarray, heavy: bool) -> Any:
    """A `Solution` from each start."""
    return over_rows(model, _newton, (counts, starts), divergence, heavy=heavy)


def _rescue(manifold: Manifold, row: tuple[Array, Array], divergence: Divergence) -> Array:
    return rescue(Objective(manifold, divergence, row[0]), row[1])


def rescued_starts(model: Model, divergence: Divergence, counts: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return over_rows(model, _rescue, (counts, starts), divergence)


def _measure(manifold: Manifold, row: tuple[Array, Array], divergence: Divergence) -> tuple[Array, Array]:
    unit = divergence.statistic_factor * divergence_unit(divergence, *manifold.groups.frequencies(row[0]))
    return statistic(divergence, manifold.groups, *row), unit


def measure(model: Model, divergence: Divergence, counts: np.ndarray, probs: np.ndarray) -> tuple[Any, Any]:
    """The test statistic, and the scale on which to judge its rounding error."""
    heavy = len(counts) >= 50 * HEAVY_ROWS and hessian_cost(model) <= _SMALL  # only a draft is worth replacing
    return over_rows(model, _measure, (counts, probs), divergence, heavy=heavy)


def _local(manifold: Manifold, row: tuple[Array, Array], divergence: Divergence) -> Local:
    return local_derivatives(manifold, divergence, *row)


def derivatives(model: Model, divergence: Divergence, counts: np.ndarray, points: np.ndarray) -> Any:
    """A `Local` for each fit."""
    return over_rows(model, _local, (counts, points), divergence, heavy=len(counts) >= HEAVY_ROWS)


def _rank(manifold: Manifold, counts: Array, common: tuple[Divergence, Array]) -> Array:
    divergence, probs = common
    values = jax.vmap(Objective(manifold, divergence, counts).of_probs, 1)(probs.reshape(len(probs), -1))
    return jnp.argmin(jnp.where(jnp.isnan(values), jnp.inf, values).reshape(probs.shape[1:]), axis=1)


def best_candidates(model: Model, divergence: Divergence, counts: np.ndarray, n_starts: int, heavy: bool) -> np.ndarray:
    """Starts of shape (rows, n_starts, size): from each region of the domain, the candidate that fits best."""
    points, probs = model.candidates(n_starts)
    regions = (np.moveaxis(padded(probs[first : first + 4], 4), -1, 0) for first in range(0, n_starts, 4))
    best = [over_rows(model, _rank, counts, (divergence, four), heavy=heavy) for four in regions]
    return points[np.arange(n_starts), np.concatenate(best, axis=1)[:, :n_starts]]
