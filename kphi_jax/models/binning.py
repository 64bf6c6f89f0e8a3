"""A family of distributions, seen through cells."""

import functools
import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kphi_jax.core.family import Family
from kphi_jax.core.limits import MAX_CELLS
from kphi_jax.core.model import Model, model


def binned(family: Family, edges: Any, *, truncated: bool = False) -> Model:
    """The probabilities of the cells [edges[i], edges[i + 1]), for discrete families too.

    The edges must cover the support, so an open tail ends at `np.inf`. With `truncated=True` they need not, and the
    model is conditional on falling between them, as for claims above a deductible.

    >>> from kphi_jax import families
    >>> binned(families.Poisson(), [0, 1, 2, 5, np.inf]).cells
    ('0', '1', '2-4', '5+')
    """
    if not isinstance(family, Family):
        hint = " (call it, as in families.Poisson())" if callable(family) else ""
        raise TypeError(f"family must be a Family, not {family!r}{hint}")
    if not isinstance(truncated, bool | np.bool_):
        raise TypeError(f"truncated must be True or False, not {truncated!r}: the edges say where the cut is")
    given, (low, high) = checked_edges(edges), family.span
    kept = (np.ceil(given) if family.discrete else given).clip(low, high) + 0.0  # + 0.0 turns -0.0 into 0.0
    if len(given) < 3:
        raise ValueError(f"edges must give at least 2 cells, which takes 3 edges, not {len(given)}")
    if (empty := np.flatnonzero(kept[1:] == kept[:-1])).size:
        raise ValueError(f"{family.name} has no values in the cell {_interval(*given[empty[0] : empty[0] + 2])}")
    missing = [f"below {_number(kept[0])}"] * int(kept[0] > low) + [f"from {_number(kept[-1])} up"] * int(
        kept[-1] < high
    )
    if missing and not truncated:
        raise ValueError(
            f"the edges do not cover the support of {family.name}: the tail {' and '.join(missing)} is left out. Let "
            f"them run from {_number(low)} to {_number(high)}, or pass truncated=True if such values cannot be observed"
        )
    return _binned(family, tuple(kept.tolist()))


def checked_edges(edges: Any) -> np.ndarray:
    values = np.asarray(edges)
    if values.dtype.kind not in "iuf":
        raise TypeError(f"edges must be numbers, with np.inf for an open end, not {edges!r}")
    if values.ndim != 1 or not 2 <= len(values) <= MAX_CELLS + 1:
        raise ValueError(f"edges must be a list of 2 to {MAX_CELLS + 1:,} numbers, not of shape {values.shape}")
    values = values.astype(float)
    if (wrong := np.flatnonzero(~(values[1:] > values[:-1]))).size:
        raise ValueError(f"edges must be increasing, but {values[wrong[0] + 1]:g} follows {values[wrong[0]]:g}")
    return values


@functools.lru_cache(maxsize=256)
def _binned(family: Family, bounds: tuple[float, ...]) -> Model:
    edges, truncated = np.array(bounds), (bounds[0], bounds[-1]) != family.span
    middles = _middles(edges, family.discrete)

    def probs(**params: Array) -> Array:
        cells = family.cells(edges, **params)
        if not truncated:
            return cells
        cells = cells * lax.stop_gradient(1 / jnp.sum(cells))  # or powers of a tiny total overflow in the derivatives
        return cells / jnp.sum(cells)

    def start(counts: Any) -> Any:
        return family.start(middles, counts + 0.5 / len(middles))  # one occupied cell would have no spread

    probs.__name__ = "truncated " * truncated + family.name
    labels = [(_whole_numbers if family.discrete else _interval)(*pair) for pair in itertools.pairwise(bounds)]
    domains: dict[str, Any] = family.domains
    return model(cells=labels, start=start if family.has_start else None, **domains)(probs)


def _middles(edges: np.ndarray, discrete: bool) -> np.ndarray:
    """A typical value for each cell. An open cell counts as twice as wide as its neighbour."""
    finite = edges[np.isfinite(edges)]
    widths = np.diff(finite) if len(finite) > 1 else [abs(finite[0]) or 1]
    closed = edges.clip(finite[0] - 2 * widths[0], finite[-1] + 2 * widths[-1])
    return (closed[:-1] + closed[1:] - discrete) / 2


def _number(value: float) -> str:
    return f"{value:.15g}" if abs(value) < 1e15 else repr(float(value))


def _interval(low: float, high: float) -> str:
    return f"{'(' if low == -np.inf else '['}{_number(low)}, {_number(high)})"


def _whole_numbers(low: float, high: float) -> str:
    if np.isinf(high - low):
        return f"{_number(low)}+" if high == np.inf else f"<{_number(high)}"
    return _number(low) if high == low + 1 else f"{_number(low)}{'-' if low >= 0 else ' to '}{_number(high - 1)}"
