"""Refits resamples: a cheap pass for all, Newton's method for the stragglers, and an audit for local minima."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.lanes import LANES, STRIP, on_cpu, padded, take, tiled
from kphi_jax.core.model import Model
from kphi_jax.core.nearby import Anchor, expected_hessian, refit_nearby
from kphi_jax.core.newton import rounding
from kphi_jax.core.objective import Manifold, Objective, statistic
from kphi_jax.engine import kernels
from kphi_jax.engine.resampler import Block
from kphi_jax.engine.search import default_rounds, search

_NEARBY_BUDGET = 8000
_HEAVY_RESAMPLES = 500_000


class Centres(NamedTuple):
    """For each data set, the fit around which its resamples lie."""

    points: np.ndarray
    totals: np.ndarray  # (rows, groups)
    rugged: np.ndarray


class Refitter:
    """Gives the `statistics` of each resample at its own estimate, or with `statistics=None` the estimate itself."""

    def __init__(
        self,
        model: Model,
        divergence: Divergence,
        statistics: tuple[Divergence, ...] | None,
        centres: Centres,
        n_resamples: int,
    ) -> None:
        self.model, self.divergence, self.statistics, self.centres = model, divergence, statistics, centres
        # The estimator's own statistic is flat at the minimum. Anything else is first order in the solver's error.
        self._own = statistics == (divergence,)
        self._heavy = len(centres.points) * n_resamples >= _HEAVY_RESAMPLES
        # A local minimum that an audit of this share misses is rarer than the p-value's Monte Carlo error.
        self._audited_share = min(2 / math.sqrt(n_resamples), 1)
        self._anchors = functools.lru_cache(maxsize=4)(self._build_anchors)

    def __call__(self, block: Block, counts: Any) -> np.ndarray:
        """Readings of shape (strips, STRIP, width), with NaN for a refit that failed."""
        rows, inverse = np.unique(block.rows, return_inverse=True)
        anchors = padded(take(self._anchors(tuple(rows.tolist())), inverse), len(counts) // STRIP)
        kernel = self.model.cached(("nearby", self._own, self.statistics is None, on_cpu()), self._build_kernel)
        readings, values, doubtful = take(
            kernel(block.size, counts, anchors, (self.divergence, self.statistics)), slice(block.size)
        )
        rugged = self.centres.rugged[block.rows]
        if doubtful.any() or rugged.any():
            readings, doubtful = readings.copy(), doubtful.reshape(-1, STRIP) & block.wanted
            row_sizes = np.bincount(inverse, block.lengths)[inverse]
            # Where many resamples misbehave, the others are not above suspicion either.
            rugged = rugged | (np.bincount(inverse, doubtful.sum(axis=1))[inverse] > 0.1 * row_sizes)
            places = np.flatnonzero(doubtful | (rugged[:, None] & block.wanted))
            strips = places // STRIP
            self._mend(readings, places, _fetch(counts, places), values[places], block.rows[strips], row_sizes[strips])
        if self.statistics is None:
            readings = self.model.in_canonical_order(readings)
        return readings.reshape(len(block.rows), STRIP, -1)

    def _build_kernel(self) -> Callable[..., Any]:
        manifold, own = self.model.manifold, self._own

        def nearby(counts: Array, anchor: Anchor, common: tuple[Divergence, Any]) -> tuple[Array, Array, Array]:
            divergence, statistics = common
            refit = refit_nearby(Objective(manifold, divergence, counts), anchor)
            reading = refit.point
            if statistics is not None:
                chosen = (divergence,) if own else statistics  # the same object, so the work is shared
                reading = jnp.stack([statistic(one, manifold.groups, counts, refit.probs) for one in chosen])
            return reading, refit.value, refit.flat | ~jnp.isfinite(refit.value)

        return tiled(nearby, budget=_NEARBY_BUDGET, plain_lanes=LANES if len(self.model.cells) <= 512 else 8)

    def _build_anchors(self, rows: tuple[int, ...]) -> Anchor:
        points, totals, _ = take(self.centres, list(rows))
        hessians, reaches, probs, units = kernels.over_rows(
            self.model, _expected_hessian, (totals, points), self.divergence
        )
        n, k = totals.sum(axis=1), self.model.space.dimension
        floors = units / n
        with np.errstate(all="ignore"):
            stretch = np.einsum("rii->ri", hessians) ** -0.5
            scaling = stretch[:, :, None] * stretch[:, None, :]
            inverses = (
                np.linalg.inv(np.nan_to_num(hessians * scaling, posinf=0, neginf=0) + 1e-13 * np.eye(k)) * scaling
            )
            errors = np.sqrt(np.einsum("rii->ri", inverses) * floors[:, None])
            # Where the data hardly pin a parameter down, gradients alone prove nothing: every refit is a straggler.
            usable = np.all((errors < 2 * reaches) & (errors < 1e4 * stretch * np.sqrt(floors[:, None])), axis=1)
        inverses[~usable] = np.nan
        offsets = np.nan_to_num(0.02 * stretch * np.sqrt(floors[:, None]), posinf=0) * np.sin(
            np.arange(1.0, k + 1) ** 2
        )
        tolerances = np.maximum(1e-10 if self._own else 1e-19, 1e-29 * n * probs.shape[1])
        return Anchor(points, probs, inverses, offsets, floors, tolerances)

    def _mend(
        self,
        readings: np.ndarray,
        places: np.ndarray,
        counts: np.ndarray,
        values: np.ndarray,
        rows: np.ndarray,
        row_sizes: np.ndarray,
    ) -> None:
        """Finish the stragglers among the doubtful resamples, then audit them all, the worst fits first."""
        model, starts = self.model, self.centres.points[rows]
        if not len(rows):
            return

        def record(chosen: np.ndarray, solved: Any) -> None:
            values[chosen] = np.where(solved.converged, solved.value, np.inf)
            readings[places[chosen]] = np.where(solved.converged[:, None], self.read(counts[chosen], solved), np.nan)

        if (stragglers := np.flatnonzero(~np.isfinite(values))).size:
            record(
                stragglers, kernels.solve(model, self.divergence, counts[stragglers], starts[stragglers], self._heavy)
            )

        order = np.lexsort((-values, rows))
        _, firsts, row_of, doubts = np.unique(rows[order], return_index=True, return_inverse=True, return_counts=True)
        rank = np.arange(len(order)) - firsts[row_of]
        common = doubts > row_sizes[order[firsts]] * self._audited_share / 8
        affordable = 2**12 // (kernels.hessian_cost(model) * len(doubts))
        quota = np.where(common, np.maximum(np.ceil(doubts * self._audited_share), affordable), 0)
        quota = quota + np.bincount(row_of, np.isinf(values[order]))
        done = np.zeros_like(quota)
        while (due := (rank >= done[row_of]) & (rank < quota[row_of])).any():
            chosen = order[due]
            best = search(
                model, self.divergence, counts[chosen], starts[chosen, None], default_rounds(model)[:2], self._heavy
            ).best
            before = values[chosen]
            with np.errstate(invalid="ignore"):
                margin = 10 * rounding(best.value, best.unit) + 1e-9 * best.unit / counts[chosen].sum(axis=1)
                lower = best.value < before - margin
            if lower.any():
                record(chosen[lower], take(best, lower))
            # A row's audit goes on, twice as wide, for as long as it finds lower minima.
            done, quota = (
                quota,
                np.where(np.bincount(row_of[due], lower & np.isfinite(before), len(quota)) > 0, 3 * quota, quota),
            )

    def read(self, counts: np.ndarray, solved: Any) -> np.ndarray:
        """The readings for solutions that came from Newton's method."""
        if self.statistics is None:
            return solved.point
        return np.column_stack([kernels.measure(self.model, one, counts, solved.probs)[0] for one in self.statistics])


def _expected_hessian(manifold: Manifold, row: tuple[Array, Array], divergence: Divergence) -> tuple[Array, ...]:
    return expected_hessian(manifold, divergence, *row)


_gather = jax.jit(lambda array, index: array[index])


def _fetch(counts: Array, places: np.ndarray) -> np.ndarray:
    """Some rows of an array on the device. From an accelerator, only those are copied."""
    if on_cpu():
        return np.asarray(counts)[places]
    length = min(8 ** math.ceil(math.log(max(len(places), 512), 8)), len(counts))
    return np.asarray(_gather(counts, padded(places, length)))[: len(places)]
