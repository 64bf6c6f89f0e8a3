"""`gof`: does the model fit?"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kphi_jax.core.divergences import Divergence, check_divergence
from kphi_jax.core.limits import MAX_RESAMPLES, check_storable, one_of, whole_number
from kphi_jax.core.seeds import seed_from
from kphi_jax.inference.batch import warn_once
from kphi_jax.inference.exact import enumerate_outcomes
from kphi_jax.inference.fit_result import Fit, check_fit
from kphi_jax.inference.gof_result import GofResult
from kphi_jax.inference.limit import LIMIT_METHODS, limit_pvalues, limit_weights
from kphi_jax.inference.tally import Observed, ParametricBootstrap, observe, smallest_p_adjusted

METHODS = ("bootstrap", "exact", *LIMIT_METHODS)
_SCRATCH_VALUES = 2**24  # for the joint null distribution of several statistics

Statistics = tuple[Divergence, ...]


@dataclass
class _Calibration:
    """What a method finds, with a leading axis of rows."""

    pvalues: np.ndarray
    pvalue: np.ndarray
    mc_error: np.ndarray
    n_resamples: np.ndarray
    n_failed: np.ndarray
    null: np.ndarray | None = None
    null_probs: np.ndarray | None = None
    weights: np.ndarray | None = None
    reasons: dict[str, np.ndarray] = field(default_factory=dict)  # for a NaN


def gof(
    fit: Fit,
    statistic: Divergence | Sequence[Divergence] | None = None,
    *,
    method: str = "bootstrap",
    n_resamples: int = 9999,
    stop_after: int | None = None,
    keep_null: bool | None = None,
    rng: Any = None,
) -> GofResult:
    """Test whether the counts come from the fitted model.

    `statistic` is the divergence that measures the misfit, or a list of them; by default it is the fit's own.
    `method` is "bootstrap", "exact", "limit", "rao-scott-mean", "rao-scott-max" or "satterthwaite". The bootstrap gives
    (1 + exceedances) / (n_resamples + 1), and with `stop_after` it ends a row at that many exceedances.
    `keep_null` keeps the resampled statistics, which by default only one data set's plain bootstrap does.

    >>> from kphi_jax import KPhi, fit, models
    >>> test = gof(fit(models.linkage(), [125, 18, 20, 34], KPhi(2)), rng=0)
    >>> print(test.statistic.round(4), test.pvalue.round(1))
    0.1529 0.6
    """
    batch, several = check_fit(fit).batch, isinstance(statistic, list | tuple)
    given = statistic if isinstance(statistic, list | tuple) else [fit.divergence if statistic is None else statistic]
    statistics = tuple(check_divergence("statistic", one) for one in given)
    n_resamples, seed = whole_number("n_resamples", n_resamples, 1, MAX_RESAMPLES), seed_from(rng)
    _check_options(statistics, method, stop_after, keep_null)
    keep = batch.single and method == "bootstrap" and stop_after is None if keep_null is None else bool(keep_null)

    observed = observe(fit, statistics)
    # With as many parameters as cells a model can still miss, at a bound, and then resampling does test it.
    saturated = (batch.rows(fit.df) <= 0) & (observed.thresholds <= 0).all(axis=1)
    rows = np.flatnonzero(fit.rows.converged & ~saturated)
    if method in LIMIT_METHODS:
        found = _by_limit(fit, statistics, observed, method)
    else:
        if method == "exact":
            found = _by_enumeration(fit, statistics, observed, rows, keep)
        else:
            found = _by_resampling(fit, statistics, observed, rows, keep, n_resamples, stop_after, seed)
        found.reasons = {"the model is saturated: it has no degrees of freedom left for a test": saturated}

    doubts = fit.rows.failures() | {f"the p-value is NaN: {reason}": holds for reason, holds in found.reasons.items()}
    doubts[f"refits failed ({found.n_failed.sum():,} in all), and count as exceedances"] = found.n_failed > 0
    warn_once(batch.notes(doubts))
    for one in (fit.divergence, *statistics):
        doubts |= fit.empty_cell_notes(one)
    doubts["the fit is on the boundary, where the bootstrap's level is only approximate"] = (
        fit.rows.on_boundary & ~np.isnan(found.pvalue)
    )

    def by_statistic(values: np.ndarray | None) -> Any:
        return None if values is None else batch.shaped(values if several else values[..., 0])

    return GofResult(
        fit=fit,
        divergence=statistics if several else statistics[0],
        method=method,
        statistic=by_statistic(observed.values),
        pvalue=batch.shaped(found.pvalue),
        pvalues=by_statistic(found.pvalues),
        mc_error=batch.shaped(found.mc_error),
        n_resamples=batch.shaped(found.n_resamples),
        n_failed=batch.shaped(found.n_failed),
        null_distribution=by_statistic(found.null),
        null_probs=found.null_probs,
        weights=by_statistic(found.weights),
        seed=seed if method == "bootstrap" else None,
        notes=batch.notes(doubts),
    )


def _check_options(statistics: Statistics, method: str, stop_after: int | None, keep_null: bool | None) -> None:
    one_of("method", method, METHODS)
    if not statistics:
        raise ValueError("the list of statistics is empty")
    if not isinstance(keep_null, bool | np.bool_ | None):
        raise TypeError(f"keep_null must be True, False or None, not {keep_null!r}")
    if keep_null and method in LIMIT_METHODS:
        raise ValueError(f"method={method!r} has no null distribution to keep: pass its weights to weighted_chi2")
    if stop_after is not None:
        whole_number("stop_after", stop_after, 1, MAX_RESAMPLES)
        if method != "bootstrap" or len(statistics) > 1:
            raise ValueError("stop_after needs method='bootstrap' and a single statistic")


def _by_limit(fit: Fit, statistics: Statistics, observed: Observed, method: str) -> _Calibration:
    weights, reasons = zip(*(limit_weights(fit, one) for one in statistics), strict=True)
    df = fit.batch.rows(fit.df)
    pvalues = np.column_stack(
        [limit_pvalues(method, *pair, df) for pair in zip(observed.values.T, weights, strict=True)]
    )
    pvalue = np.minimum(len(statistics) * pvalues.min(axis=1), 1)  # Bonferroni, since there is no joint law
    none = np.zeros(len(df), int)
    return _Calibration(pvalues, pvalue, 0 * pvalue, none, none, weights=np.stack(weights, axis=-1), reasons=reasons[0])


def _by_enumeration(fit: Fit, statistics: Statistics, observed: Observed, rows: np.ndarray, keep: bool) -> _Calibration:
    found = enumerate_outcomes(fit, statistics, observed, rows, keep)
    null, null_probs = (None, None) if found.null is None else (found.null[0][None], found.null[1])
    return _Calibration(
        found.pvalues, found.adjusted, 0 * found.adjusted, found.n_outcomes, found.n_failed, null, null_probs
    )


def _by_resampling(
    fit: Fit,
    statistics: Statistics,
    observed: Observed,
    rows: np.ndarray,
    keep: bool,
    n_resamples: int,
    stop_after: int | None,
    seed: int,
) -> _Calibration:
    size, width = observed.values.shape
    if keep:
        check_storable("the null distribution", size * n_resamples * width, "pass keep_null=False")
    elif width > 1:
        check_storable("the statistics' joint distribution", n_resamples * width, "test them one at a time")
    expected_use = n_resamples if stop_after is None or fit.batch.single else 0
    bootstrap = ParametricBootstrap(fit, statistics, observed, n_resamples, seed, expected_use)
    adjusted, kept = np.full(size, np.nan), None
    step = max(_SCRATCH_VALUES // (n_resamples * width), 1) if width > 1 and not keep else size
    for part in np.split(rows, range(step, len(rows), step)):
        null = np.empty((len(part), n_resamples, width)) if keep or width > 1 else None
        if stop_after is not None:
            bootstrap.run_until(part, null, int(stop_after))
        elif len(part):
            bootstrap.run(part, null)
        if null is not None and width > 1:
            even = np.full(n_resamples + 1, 1 / (n_resamples + 1))
            for row, values in zip(part, null, strict=True):
                with_observed = np.vstack([observed.values[row], values])
                adjusted[row] = smallest_p_adjusted(with_observed, even, observed.thresholds[row], observed.units[row])
        if keep:
            kept = null if len(rows) == size else np.full((size, n_resamples, width), np.nan)
            if kept is not null and kept is not None:
                kept[rows] = null

    exceedances, n_failed, used = bootstrap.tally
    drawn = np.where(used > 0, used, np.nan)[:, None]
    pvalues = np.where(exceedances == stop_after, exceedances / drawn, (1 + exceedances) / (drawn + 1))
    smallest = pvalues.min(axis=1)
    pvalue = adjusted if width > 1 else smallest
    return _Calibration(pvalues, pvalue, _monte_carlo_error(pvalue, smallest, drawn[:, 0]), used, n_failed, kept)


def _monte_carlo_error(pvalue: np.ndarray, smallest: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The binomial error. An adjusted p-value magnifies that of the smallest one, about as Šidák's formula would."""
    with np.errstate(all="ignore"):
        slope = np.log1p(-pvalue) / np.log1p(-smallest) * (1 - pvalue) / (1 - smallest)
    return np.sqrt(np.fmax(pvalue * (1 - pvalue), slope**2 * smallest * (1 - smallest)) / drawn)
