"""`compare_nested`: is a restriction of a model true?"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.limits import MAX_RESAMPLES, one_of, probability, whole_number
from kphi_jax.core.seeds import Purpose, key_for, seed_from
from kphi_jax.engine.bootstrap import over_resamples
from kphi_jax.engine.refitter import Centres, Refitter
from kphi_jax.engine.resampler import Block, Resampler, strip_sums, wanted
from kphi_jax.engine.resident import by_strip
from kphi_jax.inference.batch import Batch, BatchResult, warn_once
from kphi_jax.inference.fit_result import Fit, check_fit
from kphi_jax.inference.fitting import fit_rows
from kphi_jax.inference.misfit import Projection
from kphi_jax.inference.selection.rivals import Rivals, check_same_counts, distinct, fit_doubts
from kphi_jax.inference.tally import observe
from kphi_jax.inference.weighted_chi2 import weighted_chi2
from kphi_jax.report.tables import Report, listed

_NEGLIGIBLE = 1e-5  # in a test statistic, relative to the size of a chance misfit


@dataclass(frozen=True, eq=False, repr=False)
class NestedComparison(BatchResult):
    """The result of `compare_nested`. `statistic` is the smaller model's `gof` statistic less the larger one's."""

    batch: Batch
    models: tuple[str, ...]
    cells: tuple[str, ...]
    divergence: Divergence
    method: str
    alpha: float
    df: int  # the number of parameters that the restriction removes
    statistic: Any
    pvalue: Any
    rejected: Any  # the restriction, at the level alpha; False where the p-value is NaN
    mc_error: Any
    n_failed: Any
    n_resamples: int | None
    weights: np.ndarray | None  # (..., df), of the limit
    seed: int | None
    notes: tuple[str, ...]

    tabulated = ("statistic", "pvalue", "rejected", "mc_error", "n_failed")
    exported = (
        "models", "cells", "divergence", "method", "alpha", "df", *tabulated, "n_resamples", "weights", "seed", "notes",
    )  # fmt: skip

    def report(self) -> Report:
        facts = {"cells": listed(self.cells), "method": self.method, "alpha": self.alpha, "df": self.df}
        resampling = {} if self.seed is None else {"resamples": self.n_resamples, "seed": self.seed}
        title = f"{self.models[0]} within {self.models[1]}, by {self.divergence}"
        return self.brief(title, facts | resampling, self.notes)


class _Drop(NamedTuple):
    """For each row, how far the statistic falls when the restriction is lifted."""

    value: np.ndarray
    threshold: np.ndarray  # from here up, a resample ties or exceeds
    negligible: np.ndarray


def compare_nested(
    fit_small: Fit,
    fit_large: Fit,
    *,
    method: str = "bootstrap",
    alpha: float = 0.05,
    n_resamples: int = 9999,
    rng: Any = None,
) -> NestedComparison:
    """Test that the smaller model is true, against a larger one that contains it. For ML this is the G² difference.

    Both must be fitted to the same counts by the same divergence. "bootstrap" resamples the smaller fit and refits
    both. "limit" uses the weighted χ² law, and gives NaN if the restriction is on the larger model's boundary.

    >>> from kphi_jax import ML, fit, models
    >>> counts, model = [125, 18, 20, 34], models.linkage()
    >>> test = compare_nested(fit(model.fix(theta=0.5), counts, ML()), fit(model, counts, ML()), method="limit")
    >>> print(test.statistic.round(3), test.pvalue.round(4))
    5.509 0.0189
    """
    fits = {name: check_fit(fit, name) for name, fit in (("fit_small", fit_small), ("fit_large", fit_large))}
    one_of("method", method, ("bootstrap", "limit"))
    alpha, n_resamples = probability("alpha", alpha), whole_number("n_resamples", n_resamples, 1, MAX_RESAMPLES)
    check_same_counts(fits)
    if fit_small.divergence != fit_large.divergence:
        raise ValueError(f"both fits must use one divergence, not {fit_small.divergence} and {fit_large.divergence}")
    batch, seed, names = fit_small.batch, seed_from(rng), distinct([fit.model.name for fit in fits.values()])
    df = fit_large.model.space.dimension - fit_small.model.space.dimension

    drop, null = _drop(fit_small, fit_large), _embedded(fit_small, fit_large)
    outside = fit_small.rows.converged & ~(observe(null, (null.divergence,)).values[:, 0] <= drop.negligible)
    if outside.any() and np.array_equal(outside, fit_small.rows.converged):
        hint = " (the smaller model comes first)" if df < 0 else ": for models that are not nested, use compare"
        raise ValueError(f"{names[1]} cannot reproduce the fit of {names[0]}, so it does not contain it{hint}")
    worse = ~outside & (drop.value < -drop.negligible)
    valid = np.isfinite(drop.value) & ~outside & ~worse
    statistic = np.where(valid, np.where(drop.threshold > 0, drop.value, 0), np.nan)
    doubts = fit_doubts(fit_small, names[0]) | fit_doubts(fit_large, names[1])
    doubts[f"the result is NaN: {names[1]} cannot reproduce the fit of {names[0]}"] = outside
    doubts[f"the result is NaN: {names[1]} fits worse than {names[0]} (refit it with more n_starts)"] = worse
    doubts["the result is NaN: the divergence is infinite"] = (
        fit_small.rows.converged & fit_large.rows.converged & ~np.isfinite(drop.value)
    )

    remarks = fit_small.empty_cell_notes(fit_small.divergence)
    if resampled := method == "bootstrap":
        exceedances, n_failed = _bootstrap(fit_small, fit_large, null, drop, np.flatnonzero(valid), n_resamples, seed)
        pvalue, weights = np.where(valid, (1 + exceedances) / (n_resamples + 1), np.nan), None
        doubts[f"refits failed ({n_failed.sum():,} in all), and count as exceedances"] = n_failed > 0
        remarks["the smaller fit is on the boundary, where the bootstrap's level is only approximate"] = (
            valid & fit_small.rows.on_boundary
        )
    else:
        weights, obstacles = _limit_weights(fit_small, fit_large, null, df)
        weights = np.where((valid & ~np.any(list(obstacles.values()), axis=0))[:, None], weights, np.nan)
        pvalue, n_failed = weighted_chi2(weights).sf(statistic), np.zeros(batch.size, int)
        doubts |= {f'the p-value is NaN: {why}; use method="bootstrap"': valid & at for why, at in obstacles.items()}
    warn_once(batch.notes(doubts))
    return NestedComparison(
        batch=batch,
        models=names,
        cells=fit_small.cells,
        divergence=fit_small.divergence,
        method=method,
        alpha=alpha,
        df=df,
        statistic=batch.shaped(statistic),
        pvalue=batch.shaped(pvalue),
        rejected=batch.shaped(pvalue <= alpha),
        mc_error=batch.shaped(np.sqrt(pvalue * (1 - pvalue) / n_resamples) * resampled),
        n_failed=batch.shaped(n_failed),
        n_resamples=n_resamples if resampled else None,
        weights=None if weights is None else batch.shaped(weights),
        seed=seed if resampled else None,
        notes=batch.notes(doubts | remarks),
    )


def _drop(small: Fit, large: Fit) -> _Drop:
    own, other = (observe(fit, (fit.divergence,)) for fit in (small, large))
    with np.errstate(invalid="ignore"):
        value = own.values - other.values
        threshold = own.thresholds - other.values - (other.values - other.thresholds)
    # The second term allows for constants that were rounded to float32.
    negligible = own.units[:, 0] * (_NEGLIGIBLE + 1e-13 * small.totals.sum(axis=1))
    return _Drop(value[:, 0], threshold[:, 0], negligible)


def _embedded(small: Fit, large: Fit) -> Projection:
    """The smaller fit as a point of the larger model, found by fitting the larger one to its expected counts."""
    expected = np.nan_to_num(small.batch.rows(small.expected))
    return Projection(
        large.model,
        large.divergence,
        large.batch,
        fit_rows(large.model, expected, large.divergence, Batch((len(expected),))),
    )


def _limit_weights(small: Fit, large: Fit, null: Projection, df: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Where both models are true the drop has no slope, so its law is that of its curvature."""
    true = Projection(small.model, small.divergence, small.batch, small.rows._replace(counts=null.rows.counts))
    rivals = Rivals((true, null), ("", ""), small.divergence, curved=True)
    (curvatures, singular), _ = rivals.in_chunks(
        lambda pair, _: (pair[0].limit_against(pair[1], skewed=False).curvatures.T, pair[0].singular | pair[1].singular)
    )
    weights = np.maximum(curvatures[:, ::-1][:, : max(df, 1)], 0) * (small.divergence.statistic_factor / 2)
    pinned = null.rows.on_boundary & ~small.rows.on_boundary
    return weights * rivals.n[:, None], {
        "the restriction is on the larger model's boundary, where the limit law does not hold": pinned,
        "a fit is on the boundary, where the limit law does not hold": ~pinned
        & (small.rows.on_boundary | large.rows.on_boundary),
        "under the restriction some parameters cannot be identified, so the limit law does not hold": singular,
        "the restriction removes no parameter": np.full(len(weights), df <= 0),
    }


def _bootstrap(
    small: Fit, large: Fit, null: Projection, drop: _Drop, rows: np.ndarray, n_resamples: int, seed: int
) -> np.ndarray:
    """For each row the exceedances, with ties and failed refits, and the failed refits."""
    tally = np.zeros((2, small.batch.size), int)
    if not len(rows):
        return tally
    divergence, key = small.divergence, key_for(seed, Purpose.RESAMPLE)
    resampler = Resampler(small.model.manifold.groups, small.rows.probs, small.totals, key, n_resamples)
    refitters = [
        Refitter(fit.model, divergence, (divergence,), Centres(fit.rows.points, small.totals, rugged), n_resamples)
        for fit, rugged in ((small, small.rows.rugged), (null, null.rows.rugged | large.rows.rugged))
    ]

    def digest(block: Block, restricted: Any, free: Any) -> list[np.ndarray]:
        with np.errstate(invalid="ignore"):
            return by_strip(
                _counts, restricted - free, drop.negligible[block.rows], drop.threshold[block.rows], block.lengths
            )

    for block, sums in over_resamples(resampler, refitters, rows, range(n_resamples), digest):
        np.add.at(tally.T, block.rows, np.column_stack(sums))
    return tally


def _counts(drops: Any, negligible: Any, thresholds: Any, lengths: Any) -> list[Any]:
    failed = ~(drops[..., 0] >= -negligible[:, None])  # the larger model can only fit worse if its minimum was missed
    exceeding = failed | (drops[..., 0].clip(0) >= thresholds[:, None])
    return [strip_sums(marks & wanted(lengths)) for marks in (exceeding, failed)]
