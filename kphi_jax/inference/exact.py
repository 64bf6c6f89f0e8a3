"""The parametric bootstrap with every outcome enumerated."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kphi_jax.core.alias import binomial_window
from kphi_jax.core.divergences import Divergence
from kphi_jax.core.lanes import STRIP, joined, padded, power_of_two, take
from kphi_jax.core.limits import check_storable
from kphi_jax.engine.outcomes import Outcomes, log_outcomes
from kphi_jax.engine.parallel import parallel_map
from kphi_jax.engine.refitter import Refitter
from kphi_jax.engine.resampler import Block, block_strips
from kphi_jax.inference.fit_result import Fit
from kphi_jax.inference.tally import Observed, centres_of, smallest_p_adjusted

MAX_OUTCOMES = 200_000_000
RELATIVE_ERROR = 1e-10  # outcomes are skipped only if together they cannot change the p-value by this fraction


class Enumerated(NamedTuple):
    pvalues: np.ndarray  # (rows, statistics)
    adjusted: np.ndarray
    n_failed: np.ndarray
    n_outcomes: np.ndarray
    null: tuple[np.ndarray, np.ndarray] | None  # the statistics and their probabilities, for a single data set


class _Part(NamedTuple):
    """A chunk's contribution for each distinct row."""

    mass: np.ndarray
    exceeding: np.ndarray
    failed: np.ndarray


def enumerate_outcomes(
    fit: Fit, statistics: tuple[Divergence, ...], observed: Observed, rows: np.ndarray, keep: bool
) -> Enumerated:
    manifold, size = fit.model.manifold, fit.batch.size
    if keep and not fit.batch.single:
        raise ValueError("the exact null distribution is kept for one data set only, since its length differs by row")
    designs, design_of = np.unique(fit.totals[rows], axis=0, return_inverse=True)
    sizes = [log_outcomes(manifold.groups, manifold.possible, totals) for totals in designs]
    if max(sizes, default=0) > math.log(MAX_OUTCOMES):
        raise ValueError(
            f"there are about 10^{max(sizes) / math.log(10):.1f} outcomes, and method='exact' takes at most "
            f"{MAX_OUTCOMES:,}: use method='bootstrap'"
        )
    pvalues, adjusted = np.full(observed.values.shape, np.nan), np.full(size, np.nan)
    n_failed, n_outcomes, null = np.zeros(size, int), np.zeros(size, int), None
    refitter = Refitter(fit.model, fit.divergence, statistics, centres_of(fit), 1)
    for design, log_size in enumerate(sizes):
        members = rows[design_of.ravel() == design]
        _, firsts, twin = np.unique(fit.rows.counts[members], axis=0, return_index=True, return_inverse=True)
        table = _Table(fit, refitter, observed, members[firsts], log_size)
        stored = keep or len(statistics) > 1
        total, listing = table.sweep(stored)
        twin, n_outcomes[members] = twin.ravel(), round(math.exp(log_size))
        pvalues[members] = np.minimum(total.exceeding / total.mass[:, None], 1)[twin]
        n_failed[members], adjusted[members] = total.failed[twin], pvalues[members, 0]
        if len(statistics) > 1:
            adjusted[members] = np.array([smallest_p_adjusted(*one) for one in table.distributions(listing)])[twin]
        if keep:
            null = next(table.distributions(listing))[:2]
    return Enumerated(pvalues, adjusted, n_failed, n_outcomes, null)


class _Table:
    """The outcomes that matter to some rows with the same totals. The statistic depends on the outcome alone."""

    def __init__(self, fit: Fit, refitter: Refitter, observed: Observed, rows: np.ndarray, log_size: float) -> None:
        from scipy.special import gammaln

        self._refitter, self._rows, self._observed = refitter, rows, take(observed, rows)
        groups, totals = fit.model.manifold.groups, fit.totals[rows[0]]
        counts, probs = fit.rows.counts[rows], np.minimum(fit.rows.probs[rows], 1)
        self._logs = np.log(probs, where=probs > 0, out=np.full(probs.shape, -1e5))
        # The observed outcome is an exceedance itself, so the p-value is at least its probability.
        coefficient = gammaln(totals + 1).sum()
        least_p = np.maximum(coefficient + np.sum(counts * self._logs - gammaln(counts + 1), axis=1), -700)
        self._cutoffs = least_p + math.log(RELATIVE_ERROR) - log_size
        lowest, highest = binomial_window(groups.spread(totals), probs, -self._cutoffs[:, None])
        self._lowest = lowest.min(axis=0)
        self._constants = coefficient + self._logs @ self._lowest - gammaln(self._lowest + 1).sum()
        self._outcomes = Outcomes(groups, totals, self._lowest, highest.max(axis=0))
        self._capacity = block_strips(fit.model)
        self._chunk = min(self._capacity * STRIP, power_of_two(2**22 / len(rows), STRIP, 2**22))

    def _log_chances(self, rows: slice, extras: np.ndarray, log_weights: np.ndarray) -> np.ndarray:
        return (
            np.einsum("rm,mo->ro", self._logs[rows], extras, optimize=len(self._rows) > 8)
            + log_weights
            + self._constants[rows, None]
        )

    def _refit(self, first: int) -> tuple[_Part, tuple[np.ndarray, ...]]:
        extras, log_weights = self._outcomes.stretch(first, min(first + self._chunk, self._outcomes.count))
        logs = self._log_chances(slice(None), extras, log_weights)
        kept = np.flatnonzero((logs > self._cutoffs[:, None]).any(axis=0))
        extras, log_weights, logs = extras[:, kept], log_weights[kept], logs[:, kept]
        readings = np.empty((0, self._observed.values.shape[1]))
        if len(kept):
            # Each strip starts from the fit of the row under which it is likeliest.
            firsts = np.arange(0, len(kept), STRIP)
            block = Block(self._rows[logs[:, firsts].argmax(axis=0)], firsts, np.minimum(len(kept) - firsts, STRIP))
            counts = padded(extras.T + self._lowest, self._capacity * STRIP)
            readings = np.reshape(np.asarray(self._refitter(block, counts)), (len(counts), -1))[: len(kept)]
        chances = np.exp(logs)
        exceeding = ~(self._observed.thresholds[:, :, None] > readings.T)
        failed = np.count_nonzero(chances[:, np.isnan(readings[:, 0])], axis=1)
        return _Part(chances.sum(axis=1), np.einsum("rso,ro->rs", exceeding, chances), failed), (
            extras.T,
            log_weights,
            readings,
        )

    def sweep(self, stored: bool) -> tuple[_Part, tuple[np.ndarray, ...]]:
        """The sums over all outcomes, and if they are to be `stored`, the outcomes with their statistics."""
        check_storable(
            "the table of outcomes", stored * self._outcomes.count * len(self._lowest), "use method='bootstrap'"
        )
        firsts = range(0, self._outcomes.count, self._chunk)
        total, listings = None, []
        for part, listing in parallel_map(self._refit, firsts, len(firsts), "enumerating"):
            total = part if total is None else _Part(*map(np.add, total, part))
            listings += [listing] * stored
        assert total is not None
        return total, joined(listings) if stored else ()

    def distributions(
        self, listing: tuple[np.ndarray, ...]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """For each row: the statistics, their probabilities, and the row's thresholds and units."""
        extras, log_weights, readings = listing
        for row in range(len(self._rows)):
            chances = np.exp(self._log_chances(slice(row, row + 1), extras.T, log_weights)[0])
            yield readings, chances / chances.sum(), self._observed.thresholds[row], self._observed.units[row]
