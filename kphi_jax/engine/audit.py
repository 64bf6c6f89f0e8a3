"""Finishes the resamples that the cheap pass left in doubt, and checks them for local minima."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.lanes import take
from kphi_jax.core.model import Model
from kphi_jax.core.newton import rounding
from kphi_jax.engine import kernels
from kphi_jax.engine.search import default_rounds, search
from kphi_jax.engine.starts import starts_from_counts

_FREE_WORK = 2**12  # an audit of this many resamples, over the cost of a Newton step, takes no time worth saving

# From the resamples to try and those that still wait, to which of the first had been at a local minimum.
_Attempt = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Audit:
    """Holds each doubtful resample's best minimum so far. `revised` marks those whose `points` and `probs` it found."""

    def __init__(
        self,
        model: Model,
        divergence: Divergence,
        counts: np.ndarray,
        starts: np.ndarray,
        values: np.ndarray,
        heavy: bool,
    ) -> None:
        self._model, self._divergence, self._counts, self._heavy = model, divergence, counts, heavy
        self.values = np.where(np.isfinite(values), values, np.inf)
        self.revised = np.isinf(self.values)
        self.points, self.probs = np.full(starts.shape, np.nan), np.full(counts.shape, np.nan)
        stragglers = np.flatnonzero(self.revised)
        self._solve_from(stragglers, starts[stragglers])

    def _solve_from(self, chosen: np.ndarray, starts: np.ndarray) -> np.ndarray:
        if not len(chosen):
            return np.zeros(0, bool)
        heavy = self._heavy and len(chosen) >= kernels.HEAVY_ROWS
        return self._keep_lower(
            chosen, kernels.solve(self._model, self._divergence, self._counts[chosen], starts, heavy)
        )

    def _keep_lower(self, chosen: np.ndarray, solved: Any) -> np.ndarray:
        """Returns which of the chosen had been at a local minimum."""
        before = self.values[chosen]
        with np.errstate(invalid="ignore"):
            margin = 10 * rounding(solved.value, solved.unit) + 1e-9 * solved.unit / self._counts[chosen].sum(axis=1)
            lower = solved.value < before - margin
        better, places = take(solved, lower), chosen[lower]
        # A lower point that is no confirmed minimum shows that the refit has failed.
        self.values[places], self.revised[places] = np.where(better.converged, better.value, np.inf), True
        self.points[places], self.probs[places] = (
            np.where(better.converged[:, None], one, np.nan) for one in better[:2]
        )
        return lower & np.isfinite(before)

    def search_for_lower(self, rows: np.ndarray, row_sizes: np.ndarray, n_resamples: int) -> None:
        """Try other starts on a share of each row's resamples, and on more while that finds lower minima.

        `row_sizes` is how many resamples of its row the block holds, doubtful or not, out of `n_resamples`.
        """
        # A local minimum that an audit of this share misses is rarer than the p-value's Monte Carlo error.
        share = min(2 / math.sqrt(n_resamples), 1)
        _, firsts, row_of, doubts = np.unique(rows, return_index=True, return_inverse=True, return_counts=True)
        sizes = row_sizes[firsts]
        free = _FREE_WORK / (kernels.hessian_cost(self._model) * len(doubts)) * np.minimum(sizes / n_resamples, 1)
        quota = np.where(doubts > sizes * share / 8, np.maximum(np.ceil(doubts * share), free // 1), 0)
        quota, everyone = quota + np.bincount(row_of, np.isinf(self.values)), np.arange(len(rows))
        if callable(self._model.start):  # it costs far less than the search
            self._worst_first(lambda chosen, _: self._restart(chosen), everyone, row_of, quota, share / 4)
        self._worst_first(lambda chosen, later: self._search(chosen, later, row_of), everyone, row_of, quota, 0)

    def _worst_first(
        self, attempt: _Attempt, among: np.ndarray, row_of: np.ndarray, quota: np.ndarray, tolerated: float
    ) -> None:
        """Local minima are commonest among the worst fits. A row's quota doubles while over a share of them is."""
        order = among[np.lexsort((-self.values[among], row_of[among]))]
        owners = row_of[order]
        rank, done = np.arange(len(order)) - np.searchsorted(owners, owners), np.zeros_like(quota)
        while (due := (rank >= done[owners]) & (rank < quota[owners])).any():
            helped = np.bincount(owners[due], attempt(order[due], order[rank >= quota[owners]]), len(quota))
            done, quota = quota, np.where(helped > tolerated * (quota - done), 2 * quota, quota)

    def _off_bounds(self, points: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """A bound can empty a cell that another resample fills, and Newton's method is slow to creep away from it."""
        inside = self._model.survey.just_inside(points, counts.sum(axis=1))
        return np.where(self._model.space.on_bound(points).any(axis=1, keepdims=True), inside, points)

    def _restart(self, chosen: np.ndarray) -> np.ndarray:
        return self._solve_from(chosen, starts_from_counts(self._model, self._model.start, self._counts[chosen]))

    def _search(self, chosen: np.ndarray, later: np.ndarray, row_of: np.ndarray) -> np.ndarray:
        model = self._model
        rounds = default_rounds(model)[: 2 if model.space.dimension <= 2 else 1]
        no_starts = np.empty((len(chosen), 0, model.space.size))
        best = search(model, self._divergence, self._counts[chosen], no_starts, rounds, self._heavy).best
        lower = self._keep_lower(chosen, best)
        # A lower minimum is a start for the row's other resamples, which often leaves nothing more to find.
        rivals, found = np.full((row_of.max() + 1, model.space.size), np.nan), row_of[chosen[lower]]
        rivals[found] = self._off_bounds(best.point[lower], self._counts[chosen[lower]])
        waiting = later[np.isin(row_of[later], found)]
        quota = 4 * np.bincount(row_of[chosen], minlength=len(rivals))
        self._worst_first(lambda some, _: self._solve_from(some, rivals[row_of[some]]), waiting, row_of, quota, 0)
        return lower
