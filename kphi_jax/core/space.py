"""All of a model's parameters as one flat point, and the domain in which it lies."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.chart import Chart, SimplexChart, Simplexes
from kphi_jax.core.domains import Domain, Ordered, Simplex
from kphi_jax.core.limits import MAX_PARAMETERS, check_unlabelled

SUM_TOLERANCE = 1e-6  # lets shares rounded to float32 through


def labels_of(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    return [f"{name}{list(index) if index else ''}" for name, shape in shapes.items() for index in np.ndindex(shape)]


def split_by_name(shapes: Mapping[str, tuple[int, ...]], values: np.ndarray) -> dict[str, np.ndarray]:
    """Named arrays from their values laid end to end along the last axis."""
    parts = np.split(values, np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int), axis=-1)
    return {
        name: part.reshape(part.shape[:-1] + shape) for (name, shape), part in zip(shapes.items(), parts, strict=False)
    }


class Space:
    """The solver's point has `size` entries, a simplex in full, of which `dimension` are free.

    Users see the parameters' values, which `labels` names. They are the entries, except in an `Ordered` parameter.
    """

    def __init__(self, domains: Mapping[str, Domain]) -> None:
        self.domains = dict(domains)
        parts = [(name, part) for name, domain in domains.items() for part in domain.parts]
        self.size = sum(part.size for _, part in parts)
        if self.size > MAX_PARAMETERS:
            raise ValueError(f"the model has {self.size:,} parameters, and the limit is {MAX_PARAMETERS}")
        self.shapes = {name: domain.shape for name, domain in domains.items()}
        self.labels = labels_of(self.shapes)
        self.owners = np.array([name for name, part in parts for _ in range(part.size)], str)
        self.low = np.array([part.low for _, part in parts for _ in range(part.size)], float)
        self.high = np.array([part.high for _, part in parts for _ in range(part.size)], float)
        self._simplexes = Simplexes(part for _, part in parts)
        self.in_simplex, self.same_simplex = self._simplexes.member, self._simplexes.same
        self.free = np.flatnonzero(~self._simplexes.last)
        self.dimension = len(self.free)
        # The solver stays a rounding error inside, since on a bound itself derivatives are often NaN.
        ends = np.nan_to_num([self.low, self.high], posinf=0, neginf=0)
        margin = np.maximum(2.0**-51 * np.abs(ends).max(axis=0), 1e-30)
        self.inner_low, self.inner_high = self.low + margin, self.high - margin
        self.bounded = np.isfinite(self.low) & np.isfinite(self.high)
        self.unbounded = np.isinf(self.low) & np.isinf(self.high)

    def unflatten(self, point: Any) -> dict[str, Any]:
        """The parameters by name, from points of shape (..., size)."""
        named = {}
        for name, domain in self.domains.items():
            first, last = np.flatnonzero(self.owners == name)[[0, -1]].tolist()
            named[name] = domain.values(point[..., first : last + 1]).reshape(point.shape[:-1] + domain.shape)
        return named

    def values(self, point: Any) -> Any:
        """The parameters' values end to end, in the order of `labels`."""
        named, lead = self.unflatten(point), point.shape[:-1]
        flat = [named[name].reshape(*lead, domain.size) for name, domain in self.domains.items()]
        return point.__array_namespace__().concatenate([point[..., :0], *flat], axis=-1)

    @cached_property
    def embedding(self) -> np.ndarray:
        """The derivative of `values`, of shape (labels, size)."""
        return (self.values(np.eye(self.size)) - self.values(np.zeros(self.size))).T

    def affected(self, entries: np.ndarray) -> np.ndarray:
        """From flags on the entries to flags on the values. A closed gap marks the values on both of its sides."""
        count = len(self.labels)
        inverse = self.flatten_rows(np.eye(count)) - self.flatten_rows(np.zeros((1, count)))
        return entries @ (inverse != 0).T

    def by_name(self, values: Any) -> dict[str, Any]:
        """Split anything whose last axis follows `labels`."""
        return split_by_name(self.shapes, values)

    def flatten_rows(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `values`, for an array of shape (rows, labels)."""
        parts = [
            self.domains[name].entries(part.reshape(len(values), -1)) for name, part in self.by_name(values).items()
        ]
        return np.concatenate([values[:, :0], *parts], axis=1)

    def flatten(self, params: Mapping[str, Any], xp: Any = jnp) -> Any:
        """One point from the parameters by name. Only names and shapes are checked, so JAX can trace it."""
        self._check_names(params)
        parts = [
            one.entries(xp.broadcast_to(xp.asarray(params[name]), one.shape).ravel())
            for name, one in self.domains.items()
        ]
        return xp.concatenate([xp.zeros(0), *parts])

    def checked_points(self, params: Mapping[str, Any], what: str) -> np.ndarray:
        """Points of shape (..., size) from a user's values, whose leading axes are broadcast together."""
        self._check_names(params)
        parts = [checked_entries(f"{what} {name}", params[name], domain) for name, domain in self.domains.items()]
        lead = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return np.concatenate([np.empty((*lead, 0)), *(np.broadcast_to(p, (*lead, p.shape[-1])) for p in parts)], -1)

    def _check_names(self, params: Mapping[str, Any]) -> None:
        if not isinstance(params, Mapping):
            raise TypeError(f"parameters go in a dict by name, with the keys {list(self.domains)}, not {params!r}")
        if set(params) != set(self.domains):
            raise ValueError(f"the model's parameters are {list(self.domains)}, but {list(params)} were given")

    def describe(self, point: np.ndarray) -> str:
        return ", ".join(f"{label}={value:.6g}" for label, value in zip(self.labels, self.values(point), strict=True))

    @cached_property
    def plain_basis(self) -> np.ndarray:
        """(size, dimension): the directions in which a simplex's last share pays for the others."""
        return (np.eye(self.size) - (self.same_simplex & self._simplexes.last[:, None]))[:, self.free]

    def chart(self, point: Array) -> Chart:
        return SimplexChart(self._simplexes, point) if self.in_simplex.any() else Chart(self.size)

    def inside(self, point: Array, chart: Chart) -> Array:
        """The nearest point at which the solver may take derivatives."""
        return chart.rebalance(jnp.clip(point, self.inner_low, self.inner_high))

    def snap(self, point: Array, chart: Chart, within: Array | float = 0.0) -> Array:
        """Put the entries that are at the solver's margin, or `within` reach of it, on the bound itself."""
        point = jnp.where(np.isfinite(self.low) & (point <= self.inner_low + within), self.low, point)
        point = jnp.where(np.isfinite(self.high) & (point >= self.inner_high - within), self.high, point)
        return chart.rebalance(point)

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


def checked_entries(what: str, given: Any, domain: Domain) -> np.ndarray:
    if domain.shape:
        check_unlabelled(what, given)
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
    if isinstance(domain, Ordered) and (np.diff(values) < 0).any():
        raise ValueError(f"{what} must be in rising order")
    return domain.entries(values.reshape(*lead, domain.size))
