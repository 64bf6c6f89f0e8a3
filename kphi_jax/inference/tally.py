"""Turns resampled statistics into p-values."""

from typing import NamedTuple

import numpy as np
from jax import Array

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.seeds import Purpose, key_for
from kphi_jax.engine import kernels
from kphi_jax.engine.bootstrap import over_resamples, store
from kphi_jax.engine.refitter import Centres, Refitter
from kphi_jax.engine.resampler import Block, Resampler
from kphi_jax.inference.fit_result import Fit

TIE_TOLERANCE = 1e-9


class Observed(NamedTuple):
    """Each of shape (rows, statistics)."""

    values: np.ndarray
    thresholds: np.ndarray  # a resampled value from here up ties with the observed one or exceeds it


def observe(fit: Fit, statistics: tuple[Divergence, ...]) -> Observed:
    counts, probs, groups = fit.rows.counts, fit.rows.probs, fit.model.manifold.groups
    values, thresholds = np.empty((2, len(counts), len(statistics)))
    for j, statistic in enumerate(statistics):
        value, unit = kernels.measure(fit.model, statistic, counts, np.nan_to_num(probs))
        constant = np.sum(groups.spread(fit.totals) * statistic.penalties(counts, probs), axis=1)
        values[:, j] = np.where(fit.rows.converged, np.maximum(value, 0), np.nan)
        slack = TIE_TOLERANCE * np.maximum(np.abs(value - constant), unit) + 1e-15 * constant
        thresholds[:, j] = values[:, j] - np.where(np.isfinite(value), slack, 0)
    return Observed(values, thresholds)


class Tally(NamedTuple):
    exceedances: np.ndarray  # (rows, statistics), with ties and failed refits
    n_failed: np.ndarray
    null: np.ndarray | None  # (rows, resamples, statistics)


def bootstrap_tally(
    fit: Fit,
    statistics: tuple[Divergence, ...],
    observed: Observed,
    rows: np.ndarray,
    n_resamples: int,
    seed: int,
    keep: bool,
) -> Tally:
    """The parametric bootstrap of the chosen rows."""
    model, shape = fit.model, observed.values.shape
    resampler = Resampler(
        model.manifold.groups, fit.rows.probs, fit.totals, key_for(seed, Purpose.RESAMPLE), n_resamples
    )
    refitter = Refitter(
        model, fit.divergence, statistics, Centres(fit.rows.points, fit.totals, fit.rows.rugged), n_resamples
    )
    tally = Tally(
        np.zeros(shape, int), np.zeros(shape[0], int), np.empty((shape[0], n_resamples, shape[1])) if keep else None
    )
    if tally.null is not None:
        tally.null[np.setdiff1d(np.arange(shape[0]), rows)] = np.nan

    def digest(block: Block, counts: Array) -> tuple[np.ndarray, np.ndarray]:
        readings = refitter(block, counts)
        if tally.null is not None:
            store(tally.null, block, readings)
        wanted = block.wanted
        exceeding = ~(readings < observed.thresholds[block.rows, None]) & wanted[..., None]
        return np.count_nonzero(exceeding, axis=1), np.count_nonzero(np.isnan(readings[..., 0]) & wanted, axis=1)

    for block, (exceedances, failed) in over_resamples(model, resampler, rows, 0, n_resamples, digest):
        np.add.at(tally.exceedances, block.rows, exceedances)
        np.add.at(tally.n_failed, block.rows, failed)
    return tally
