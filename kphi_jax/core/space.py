"""All of a model's parameters as one flat point, and the ways in which that point can move."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.domains import Domain, Simplex
from kphi_jax.core.limits import MAX_PARAMETERS

SUM_TOLERANCE = 1e-6  # lets shares rounded to float32 through


class Chart(NamedTuple):
    """The k free directions at a point. In a simplex, the largest share pays for every move of the others."""

    mover: Array  # (size, k): the entry that each direction moves
    payer: Array  # (size,)
    basis: Array  # (size, k)

    def pick(self, by_entry: Array | np.ndarray) -> Array:
        """For each direction, the value that belongs to the entry it moves."""
        return jnp.sum(jnp.where(self.mover, by_entry[:, None], 0), axis=0)

    def expand(self, step: Array) -> Array:
        return jnp.sum(self.basis * step, axis=1)


class Space:
    """The parameters in the order declared, a simplex in full: `size` entries, of which `dimension` are free."""

    def __init__(self, domains: Mapping[str, Domain]) -> None:
        self.domains = dict(domains)
        self.size = sum(domain.size for domain in domains.values())
        if self.size > MAX_PARAMETERS:
            raise ValueError(f"the model has {self.size:,} parameters, and the limit is {MAX_PARAMETERS}")
        self.slices: dict[str, slice] = {}
        self.labels: list[str] = []
        self.low, self.high = np.empty(self.size), np.empty(self.size)
        self.same_simplex = np.zeros((self.size, self.size), bool)
        last_of_simplex = np.arange(self.size)
        for name, domain in domains.items():
            span = self.slices[name] = slice(len(self.labels), len(self.labels) + domain.size)
            self.labels += [f"{name}{list(index) if index else ''}" for index in np.ndindex(domain.shape)]
            self.low[span], self.high[span] = domain.low, domain.high
            if isinstance(domain, Simplex):
                for run in np.arange(span.start, span.stop).reshape(-1, domain.shape[-1]):
                    self.same_simplex[np.ix_(run, run)] = True
                    last_of_simplex[run] = run[-1]
        self.in_simplex = self.same_simplex.any(axis=1)
        self.free = np.flatnonzero(~self.in_simplex | (last_of_simplex != np.arange(self.size)))
        self.dimension = len(self.free)
        self._usual_mover = np.eye(self.size, dtype=bool)[:, self.free]
        self._spare_mover = np.eye(self.size, dtype=bool)[:, last_of_simplex[self.free]]
        # The solver stays a rounding error inside, since on a bound itself derivatives are often NaN.
        ends = np.nan_to_num([self.low, self.high], posinf=0, neginf=0)
        margin = np.maximum(2.0**-51 * np.abs(ends).max(axis=0), 1e-30)
        self.inner_low, self.inner_high = self.low + margin, self.high - margin
        self.bounded = np.isfinite(self.low) & np.isfinite(self.high)

    def unflatten(self, point: Any) -> dict[str, Any]:
        """The parameters by name, from points of shape (..., size)."""
        lead = point.shape[:-1]
        return {name: point[..., span].reshape(lead + self.domains[name].shape) for name, span in self.slices.items()}

    def flatten(self, params: Mapping[str, Any], xp: Any = jnp) -> Any:
        """One point from the parameters by name. Only names and shapes are checked, so JAX can trace it."""
        self._check_names(params)
        parts = [xp.broadcast_to(xp.asarray(params[name]), one.shape).ravel() for name, one in self.domains.items()]
        return xp.concatenate([xp.zeros(0), *parts])

    def checked_points(self, params: Mapping[str, Any], what: str) -> np.ndarray:
        """Points of shape (..., size) from a user's values, whose leading axes are broadcast together."""
        self._check_names(params)
        parts = [_checked_values(f"{what} {name}", params[name], domain) for name, domain in self.domains.items()]
        lead = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return np.concatenate([np.empty((*lead, 0)), *(np.broadcast_to(p, (*lead, p.shape[-1])) for p in parts)], -1)

    def _check_names(self, params: Mapping[str, Any]) -> None:
        if not isinstance(params, Mapping):
            raise TypeError(f"parameters go in a dict by name, with the keys {list(self.domains)}, not {params!r}")
        if set(params) != set(self.domains):
            raise ValueError(f"the model's parameters are {list(self.domains)}, but {list(params)} were given")

    def describe(self, point: np.ndarray) -> str:
        return ", ".join(f"{label}={value:.6g}" for label, value in zip(self.labels, point, strict=True))

    def chart(self, point: Array) -> Chart:
        earlier = np.tri(self.size, k=-1, dtype=bool)
        outranked = jnp.where(earlier, point >= point[:, None], point > point[:, None])
        others = self.same_simplex & ~np.eye(self.size, dtype=bool)
        payer = self.in_simplex & ~jnp.any(others & outranked, axis=1)
        swapped = jnp.any(self._usual_mover & payer[:, None], axis=0)
        mover = jnp.where(swapped, self._spare_mover, self._usual_mover)
        paying = self.same_simplex[:, self.free] & payer[:, None]
        return Chart(mover, payer, mover.astype(float) - paying.astype(float))

    def rebalance(self, point: Array, payer: Array) -> Array:
        """Let the paying shares restore each simplex's sum."""
        return jnp.where(payer, 1 - jnp.sum(jnp.where(self.same_simplex & ~payer, point, 0), axis=1), point)

    def inside(self, point: Array, payer: Array) -> Array:
        """The nearest point at which the solver may take derivatives."""
        return self.rebalance(jnp.clip(point, self.inner_low, self.inner_high), payer)

    def snap(self, point: Array, payer: Array, within: Array | float = 0.0) -> Array:
        """Put the entries that are at the solver's margin, or `within` reach of it, on the bound itself."""
        point = jnp.where(np.isfinite(self.low) & (point <= self.inner_low + within), self.low, point)
        point = jnp.where(np.isfinite(self.high) & (point >= self.inner_high - within), self.high, point)
        return self.rebalance(point, payer)

    def on_bound(self, points: Any) -> Any:
        return (points <= self.inner_low) | (points >= self.inner_high)

    def constrain(self, unbounded: Any) -> Any:
        """Map any real vectors (..., size) into the domain, by exp, logistic and softmax. NumPy in, NumPy out."""
        xp = unbounded.__array_namespace__()
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        low, high = np.where(has_low, self.low, 0), np.where(has_high, self.high, 0)
        grown = xp.exp(xp.clip(unbounded, -300, 300))
        point = xp.where(has_low, low + grown, xp.where(has_high, high - grown, unbounded))
        point = xp.where(self.bounded, low + (high - low) * (grown / (1 + grown)), point)
        return xp.where(self.in_simplex, grown / (grown @ self.same_simplex + ~self.in_simplex), point)

    def unconstrain(self, point: Array) -> Array:
        """The inverse of `constrain`."""
        above = jnp.log(jnp.where(np.isfinite(self.low), point - self.low, 1))
        below = jnp.log(jnp.where(np.isfinite(self.high) & ~self.in_simplex, self.high - point, 1))
        return jnp.where(np.isfinite(self.low), above - below, jnp.where(np.isfinite(self.high), below, point))


def _checked_values(what: str, given: Any, domain: Domain) -> np.ndarray:
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError):
        raise TypeError(f"{what} must be numeric, not {given!r}") from None
    if values.ndim == 0 and not isinstance(domain, Simplex):
        values = np.full(domain.shape, values)
    lead = values.shape[: values.ndim - len(domain.shape)]
    if values.shape != lead + domain.shape:
        raise ValueError(f"{what} must have shape {domain.shape}, not {values.shape}")
    outside = ~((values >= domain.low) & (values <= domain.high) & np.isfinite(values))
    if outside.any():
        raise ValueError(f"{what} must lie in [{domain.low:g}, {domain.high:g}], but holds {values[outside][0]:g}")
    if isinstance(domain, Simplex):
        sums = values.sum(axis=-1, keepdims=True)
        if (wrong := np.abs(sums - 1) > SUM_TOLERANCE).any():
            raise ValueError(f"{what} must sum to one, not {sums[wrong][0]:.8g}")
        values = values / sums
    return values.reshape(*lead, domain.size)
