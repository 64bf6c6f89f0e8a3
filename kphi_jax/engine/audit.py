"""Finishes the resamples that the cheap pass left in doubt, and checks them for local minima."""

import math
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
        """Give a share of each row's resamples the full search, the worst fits first, and more while that finds any.

        `row_sizes` is how many resamples of its row the block holds, doubtful or not, out of `n_resamples`.
        """
        model = self._model
        rounds = default_rounds(model)[: 2 if model.space.dimension <= 2 else 1]
        # A local minimum that an audit of this share misses is rarer than the p-value's Monte Carlo error.
        share = min(2 / math.sqrt(n_resamples), 1)
        order = np.lexsort((-self.values, rows))
        _, firsts, row_of, doubts = np.unique(rows[order], return_index=True, return_inverse=True, return_counts=True)
        rank, sizes = np.arange(len(order)) - firsts[row_of], row_sizes[order[firsts]]
        free = _FREE_WORK / (kernels.hessian_cost(model) * len(doubts)) * np.minimum(sizes / n_resamples, 1)
        quota = np.where(doubts > sizes * share / 8, np.maximum(np.ceil(doubts * share), free // 1), 0)
        quota = quota + np.bincount(row_of, np.isinf(self.values[order]))
        done, restarted = np.zeros_like(quota), np.zeros(len(quota), bool)
        while (due := (rank >= done[row_of]) & (rank < quota[row_of])).any():
            chosen, later = order[due], rank >= quota[row_of]
            # The model's own start costs little. Where it helps the audited resamples, it is tried on all.
            helped = np.bincount(row_of[due], self._restart(chosen), len(quota)) > 0
            self._restart(order[later & (helped & ~restarted)[row_of]])
            found = search(
                model,
                self._divergence,
                self._counts[chosen],
                np.empty((len(chosen), 0, model.space.size)),
                rounds,
                self._heavy,
            )
            lower = self._keep_lower(chosen, found.best)
            widened = np.bincount(row_of[due], lower, len(quota)) > 0
            # So is a lower minimum that the search has shown, which often leaves it nothing more to find.
            rivals, waiting = np.empty((len(quota), model.space.size)), later & widened[row_of]
            rivals[row_of[due][lower]] = found.best.point[lower]
            self._solve_from(order[waiting], rivals[row_of[waiting]])
            done, quota, restarted = quota, np.where(widened, 2 * quota, quota), restarted | helped

    def _restart(self, chosen: np.ndarray) -> np.ndarray:
        if not callable(start := self._model.start) or not len(chosen):
            return np.zeros(len(chosen), bool)
        return self._solve_from(chosen, starts_from_counts(self._model, start, self._counts[chosen]))
