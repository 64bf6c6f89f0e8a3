"""Counts the resampled statistics that reach the observed one."""

from typing import Any, NamedTuple

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.lanes import STRIP
from kphi_jax.core.seeds import Purpose, key_for
from kphi_jax.engine import kernels
from kphi_jax.engine.bootstrap import over_resamples, store
from kphi_jax.engine.refitter import Centres, Refitter
from kphi_jax.engine.resampler import Block, Resampler, strip_sums, wanted
from kphi_jax.engine.resident import by_strip
from kphi_jax.inference.fit_result import Fit

TIE_TOLERANCE = 1e-9


class Observed(NamedTuple):
    """Each of shape (rows, statistics)."""

    values: np.ndarray
    thresholds: np.ndarray  # a resampled value from here up ties with the observed one or exceeds it
    units: np.ndarray


def observe(fit: Fit, statistics: tuple[Divergence, ...]) -> Observed:
    counts, probs, groups = fit.rows.counts, fit.rows.probs, fit.model.manifold.groups
    values, thresholds, units = np.empty((3, len(counts), len(statistics)))
    for j, statistic in enumerate(statistics):
        value, units[:, j] = kernels.measure(fit.model, statistic, counts, np.nan_to_num(probs))
        constant = np.sum(groups.spread(fit.totals) * statistic.penalties(counts, probs), axis=1)
        values[:, j] = np.where(fit.rows.converged, np.maximum(value, 0), np.nan)
        slack = TIE_TOLERANCE * np.maximum(np.abs(value - constant), units[:, j]) + 1e-15 * constant
        thresholds[:, j] = values[:, j] - np.where(np.isfinite(value), slack, 0)
    return Observed(values, thresholds, units)


def centres_of(fit: Fit) -> Centres:
    return Centres(fit.rows.points, fit.totals, fit.rows.rugged)


class Tally(NamedTuple):
    exceedances: np.ndarray  # (rows, statistics), with ties and failed refits
    n_failed: np.ndarray
    n_resamples: np.ndarray


def _marks(readings: Any, thresholds: Any, lengths: Any) -> tuple[Any, Any]:
    """Which of a block's resamples exceed, and which failed."""
    asked, first = wanted(lengths), readings[..., 0]
    return ~(readings < thresholds[:, None]) & asked[..., None], (first != first) & asked


def _counts(readings: Any, thresholds: Any, lengths: Any) -> list[Any]:
    return [strip_sums(marks) for marks in _marks(readings, thresholds, lengths)]


class ParametricBootstrap:
    """Resamples from each row's fitted model, refits, and compares."""

    def __init__(
        self,
        fit: Fit,
        statistics: tuple[Divergence, ...],
        observed: Observed,
        n_resamples: int,
        seed: int,
        expected_use: int,
    ) -> None:
        """`expected_use` is how many resamples a typical row will need, which decides whether tables pay."""
        self._thresholds, self._n_resamples = observed.thresholds, n_resamples
        key = key_for(seed, Purpose.RESAMPLE)
        self._resampler = Resampler(fit.model.manifold.groups, fit.rows.probs, fit.totals, key, expected_use)
        self._refitter = Refitter(fit.model, fit.divergence, statistics, centres_of(fit), n_resamples)
        rows = len(observed.values)
        self.tally = Tally(np.zeros(observed.values.shape, int), np.zeros(rows, int), np.zeros(rows, int))

    def _keep(self, block: Block, readings: Any, null: np.ndarray | None, rows: np.ndarray) -> None:
        if null is not None:
            store(null, block._replace(rows=np.searchsorted(rows, block.rows)), readings)

    def _add(self, rows: np.ndarray, *sums: np.ndarray) -> None:
        for total, part in zip(self.tally, sums, strict=True):
            np.add.at(total, rows, part)

    def run(self, rows: np.ndarray, null: np.ndarray | None) -> None:
        """All resamples of the rows. `null`, of shape (len(rows), resamples, statistics), receives the statistics."""

        def digest(block: Block, readings: Any) -> list[np.ndarray]:
            self._keep(block, readings, null, rows)
            return by_strip(_counts, readings, self._thresholds[block.rows], block.lengths)

        for block, sums in over_resamples(self._resampler, [self._refitter], rows, range(self._n_resamples), digest):
            self._add(block.rows, *sums, block.lengths)

    def run_until(self, rows: np.ndarray, null: np.ndarray | None, stop_after: int) -> None:
        """Each row stops at the resample that brings its `stop_after`-th exceedance (Besag and Clifford, 1991)."""
        found, active, first = self.tally.exceedances[:, 0], rows, 0

        def digest(block: Block, readings: Any) -> tuple[np.ndarray, np.ndarray]:
            self._keep(block, readings, null, rows)
            return by_strip(_marks, readings, self._thresholds[block.rows], block.lengths)

        while active.size and first < self._n_resamples:
            stop = min(max(3 * first, -(-2 * stop_after // STRIP) * STRIP), self._n_resamples)
            blocks = over_resamples(self._resampler, [self._refitter], active, range(first, stop), digest)
            for block, (exceeding, failed) in blocks:
                before = (np.cumsum(exceeding) - exceeding.ravel()).reshape(failed.shape)
                before += (found[block.rows] - before[np.searchsorted(block.rows, block.rows), 0])[:, None]
                used = (before < stop_after) & wanted(block.lengths)
                self._add(
                    block.rows, (exceeding & used[..., None]).sum(axis=1), (failed & used).sum(axis=1), used.sum(axis=1)
                )
            active, first = active[found[active] < stop_after], stop
        if null is not None:
            null[np.arange(self._n_resamples) >= self.tally.n_resamples[rows, None]] = np.nan


def smallest_p_adjusted(values: np.ndarray, weights: np.ndarray, thresholds: np.ndarray, units: np.ndarray) -> float:
    """The chance that the smallest of several p-values is as small as observed (Westfall and Young's min-p).

    `values` (outcomes, statistics) is their joint null distribution. A failed refit counts as the most extreme.
    """
    failed = np.isnan(values[:, 0])
    smallest, observed = np.ones(len(values)), 1.0
    for column, threshold, unit in zip(np.where(failed[:, None], np.inf, values).T, thresholds, units, strict=True):
        order = np.argsort(column)
        ranked = column[order]
        tails = np.append(np.cumsum(weights[order][::-1])[::-1], 0)
        ties_from = np.minimum(ranked * (1 - TIE_TOLERANCE), ranked - TIE_TOLERANCE * unit)
        smallest[order] = np.minimum(smallest[order], tails[np.searchsorted(ranked, ties_from)])
        observed = min(observed, tails[np.searchsorted(ranked, threshold)])
    return float(np.clip(weights[smallest <= observed * (1 + 1e-10)].sum(), observed, 1))
