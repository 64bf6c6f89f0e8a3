"""Percentile and BCa intervals. They resample the observed frequencies, so they hold under a wrong model."""

from typing import Any

import numpy as np

from kphi_jax.core.limits import check_storable
from kphi_jax.core.seeds import Purpose, key_for
from kphi_jax.engine.bootstrap import over_resamples, store
from kphi_jax.engine.refitter import Refitter
from kphi_jax.engine.resampler import Block, Resampler
from kphi_jax.inference import covariance
from kphi_jax.inference.fit_result import Fit
from kphi_jax.inference.intervals.targets import Targets
from kphi_jax.inference.intervals.wald import Delta
from kphi_jax.inference.tally import centres_of

_SCRATCH_VALUES = 2**23
_TIE = 1e-7  # of the resamples' spread: estimates from counts lie on a lattice


def resampled(
    fit: Fit, targets: Targets, z: float, corrected: bool, n_resamples: int, seed: int
) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """Ends of shape (rows, targets, 2), the reasons to doubt them, and each row's failed refits."""
    from scipy.special import ndtr

    model, size, width = fit.model, fit.batch.size, len(targets.labels)
    check_storable("the resampled estimates", n_resamples * width, "use fewer resamples")
    groups = model.manifold.groups
    resampler = Resampler(
        groups, groups.frequencies(fit.rows.counts)[0], fit.totals, key_for(seed, Purpose.RESAMPLE), n_resamples
    )
    refitter = Refitter(model, fit.divergence, None, centres_of(fit), n_resamples)
    ends, n_failed = np.full((size, width, 2), np.nan), np.zeros(size, int)
    unidentified, flat, undefined = np.zeros((3, size), bool)
    rows = np.flatnonzero(fit.rows.converged & ~(corrected & fit.rows.on_boundary))

    def draw(part: np.ndarray) -> np.ndarray:
        estimates = np.empty((len(part), n_resamples, width + 1))

        def digest(block: Block, readings: Any) -> None:
            points = model.in_canonical_order(np.asarray(readings)[: len(block.rows)])
            marked = np.concatenate([targets.values(points), points[..., :1]], axis=-1)  # the last is NaN on failure
            store(estimates, block._replace(rows=np.searchsorted(part, block.rows)), marked)

        for _ in over_resamples(resampler, [refitter], part, range(n_resamples), digest):
            pass
        n_failed[part] = np.isnan(estimates[..., -1]).sum(axis=1)
        return np.sort(estimates[..., :-1].mT, axis=2)  # NaN goes last

    step = max(_SCRATCH_VALUES // (n_resamples * width), 1)
    for part in (rows[first : first + step] for first in range(0, len(rows), step)):
        ordered, delta = draw(part), Delta(fit.linear_of(part), targets)
        undefined[part] = np.isnan(ordered).sum(axis=2).max(axis=1) > n_failed[part]
        levels = _bca_levels(ordered, delta, z) if corrected else np.broadcast_to([-z, z], (len(part), width, 2))
        lost = delta.unidentified & ~delta.pinned
        ends[part] = np.where(lost[..., None], np.nan, _quantiles(ordered, ndtr(levels)))
        unidentified[part] = lost.any(axis=1)
        flat[part] = (~(ends[part, :, 0] < ends[part, :, 1]) & ~lost).any(axis=1)
    boundary = (
        "BCa intervals are NaN at a fit on the boundary; use method='profile'"
        if corrected
        else "the fit is on the boundary, where percentile intervals can miss their level"
    )
    reasons = {
        boundary: fit.rows.on_boundary,
        covariance.UNIDENTIFIED: unidentified,
        "the resamples hardly vary, so an interval is a point or NaN; use method='profile'": flat,
        f"refits failed ({n_failed.sum():,} in all), and are left out": n_failed > 0,
        "a function is undefined in some resamples, which are left out": undefined,
    }
    return ends, reasons, n_failed


def _quantiles(ordered: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Interpolated, as `np.quantile` does, but at a level of its own for each row and target."""
    position = np.nan_to_num(levels) * np.maximum(np.sum(~np.isnan(ordered), axis=2, keepdims=True) - 1, 0)
    below, above = (np.take_along_axis(ordered, round_(position).astype(int), axis=2) for round_ in (np.floor, np.ceil))
    nearer = np.where(position % 1 < 0.5, below, above)
    with np.errstate(invalid="ignore"):
        return np.where(
            np.isnan(levels),
            np.nan,
            np.where(np.isfinite(above - below), below + position % 1 * (above - below), nearer),
        )


def _bca_levels(ordered: np.ndarray, delta: Delta, z: float) -> np.ndarray:
    """Efron's (1987) normal scores, with the acceleration from the influence function."""
    from scipy.special import ndtri

    linear = delta.linear
    with np.errstate(all="ignore"):
        spread = np.diff(_quantiles(ordered, np.broadcast_to([0.05, 0.95], (*ordered.shape[:2], 2))))
        gaps = ordered - delta.estimates[..., None]
        below = np.sum(gaps < -_TIE * spread, axis=2) + np.sum(np.abs(gaps) <= _TIE * spread, axis=2) / 2
        bias = ndtri(below / np.sum(~np.isnan(ordered), axis=2))[..., None]
        shares = linear.model.manifold.groups.frequencies(linear.counts)[0]
        counts = linear.counts[:, None]
        effects = np.where(counts > 0, linear.centred(delta.influence, shares) / linear.sizes[:, None], 0)
        acceleration = (np.sum(counts * effects**3, axis=2) / (6 * np.sum(counts * effects**2, axis=2) ** 1.5))[
            ..., None
        ]
        shifted = bias + np.array([-z, z])
        return np.where(acceleration * shifted < 1, bias + shifted / (1 - acceleration * shifted), np.nan)
