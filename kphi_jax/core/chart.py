"""The directions in which the solver moves a point. In a simplex, one share pays for the moves of the others."""

from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.domains import Domain, Simplex

_Map = Callable[[Array], Array]


class Simplexes:
    """Which entries of a point sum to one together. Neighbouring simplexes of one length are handled as a matrix."""

    def __init__(self, parts: Iterable[Domain]) -> None:
        self._stretches: list[tuple[int, int]] = []  # how many runs, and their length: 1 outside the simplexes
        for part in parts:
            length = part.shape[-1] if isinstance(part, Simplex) else 1
            earlier = self._stretches.pop()[0] if self._stretches and self._stretches[-1][1] == length else 0
            self._stretches.append((earlier + part.size // length, length))
        lengths = np.array([length for runs, length in self._stretches for _ in range(runs)], int)
        run_of = np.arange(len(lengths)).repeat(lengths)
        self.member = (lengths > 1)[run_of]
        self.same = (run_of == run_of[:, None]) & self.member
        self.last = self.member & (np.diff(run_of, append=-1) != 0)

    def _map(self, of_runs: _Map, of_others: _Map, x: Any, lack: int = 0) -> Array:
        """`lack` is how many entries each simplex is short of in x."""
        parts, first = [], 0
        for runs, length in self._stretches:
            part = jnp.asarray(x[first : (first := first + runs * max(length - lack, 1))])
            parts.append(of_runs(part.reshape(runs, -1)).ravel() if length > 1 else of_others(part))
        return jnp.concatenate(parts)

    def sums(self, by_entry: Any) -> Array:
        """For each share, the sum over its simplex, and 0 for any other entry."""
        return self._map(lambda x: jnp.broadcast_to(x.sum(axis=1, keepdims=True), x.shape), jnp.zeros_like, by_entry)

    def largest(self, point: Array) -> Array:
        """Marks the first largest share of each simplex."""

        def of_runs(x: Array) -> Array:
            earlier, own, other = np.tri(x.shape[1], k=-1, dtype=bool), x[:, :, None], x[:, None]
            return ~jnp.any((earlier & (other >= own)) | (earlier.T & (other > own)), axis=2)

        return self._map(of_runs, lambda x: jnp.zeros(x.shape, bool), point)

    def without_last(self, by_entry: Any) -> Array:
        return self._map(lambda x: x[:, :-1], lambda x: x, by_entry)

    def with_last(self, shortened: Array) -> Array:
        """Gives each simplex a last share of 0."""
        return self._map(lambda x: jnp.hstack([x, np.zeros((len(x), 1))]), lambda x: x, shortened, lack=1)


class Chart:
    """The k free directions at a point. Without a simplex they are the entries themselves."""

    def __init__(self, size: int) -> None:
        self.payer: Any = np.zeros(size, bool)
        self.basis: Any = np.eye(size)  # (size, k)

    def pick(self, by_entry: Any) -> Any:
        """For each direction, the value that belongs to the entry it moves."""
        return by_entry

    def put(self, by_direction: Array) -> Array:
        """The inverse of `pick`, with zeros for the paying shares."""
        return by_direction

    def project(self, gradient: Array) -> Array:
        """The slopes along the directions."""
        return gradient

    def rebalance(self, point: Array) -> Array:
        """Let the paying shares restore each simplex's sum."""
        return point

    def spending(self, point: Array) -> Array:
        """Which directions draw on the same paying share, and the fraction of it that a unit step takes."""
        return jnp.zeros((1, len(point)))


class SimplexChart(Chart):
    """The largest share pays, so it is far from its own bound of 0. Its direction moves the last share instead."""

    def __init__(self, simplexes: Simplexes, point: Array) -> None:
        self._simplexes, self.payer = simplexes, simplexes.largest(point)
        kept = ~simplexes.last
        same, usual = simplexes.same[:, kept], np.eye(len(kept), dtype=bool)[:, kept]
        mover = jnp.where(simplexes.without_last(self.payer), same & simplexes.last[:, None], usual)
        self.basis = mover.astype(float) - (same & self.payer[:, None]).astype(float)

    def _shared(self, chosen: Any, by_entry: Any) -> Array:
        """For each share, the value of the one chosen share of its simplex."""
        return self._simplexes.sums(jnp.where(chosen, by_entry, 0))

    def pick(self, by_entry: Any) -> Any:
        simplexes = self._simplexes
        return simplexes.without_last(jnp.where(self.payer, self._shared(simplexes.last, by_entry), by_entry))

    def put(self, by_direction: Array) -> Array:
        usual = self._simplexes.with_last(by_direction)
        return jnp.where(self.payer, 0, jnp.where(self._simplexes.last, self._shared(self.payer, usual), usual))

    def project(self, gradient: Array) -> Array:
        return self.pick(gradient - self._shared(self.payer, gradient))

    def rebalance(self, point: Array) -> Array:
        return jnp.where(self.payer, 1 - self._simplexes.sums(jnp.where(self.payer, 0, point)), point)

    def spending(self, point: Array) -> Array:
        kept = ~self._simplexes.last
        purse = self._simplexes.without_last(self._shared(self.payer, point))
        return jnp.where(self._simplexes.same[kept][:, kept], 1 / purse, 0)
