"""P-values from the limit law of Theorem 2, and from Rao and Scott's approximations to it."""

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.inference.fit_result import Fit
from kphi_jax.inference.linear import Linear
from kphi_jax.inference.weighted_chi2 import weighted_chi2

LIMIT_METHODS = ("limit", "rao-scott-mean", "rao-scott-max", "satterthwaite")


def limit_weights(fit: Fit, statistic: Divergence) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The weights, of shape (rows, most df) and NaN where the limit law does not hold, and the reasons for that."""
    df = fit.batch.rows(fit.df)
    width = max(df.max(), 1)

    def weigh(linear: Linear, part: slice) -> tuple[np.ndarray, np.ndarray]:
        weights = linear.null_weights(statistic, df[part])
        padded = np.zeros((len(weights), width))
        padded[:, : weights.shape[1]] = weights
        return padded, linear.under_model.singular

    weights, singular = fit.in_chunks(weigh)
    testable = fit.rows.converged & (df > 0)
    reasons = {
        "the model is saturated: it has no degrees of freedom left for a test": fit.rows.converged & (df <= 0),
        "the limit law does not hold at a fit on the boundary; use method='bootstrap'": fit.rows.on_boundary & testable,
        "the limit law does not hold, since the data cannot identify every parameter; use method='bootstrap'": (
            singular & ~fit.rows.on_boundary & testable
        ),
    }
    return np.where((np.any(list(reasons.values()), axis=0) | ~testable)[:, None], np.nan, weights), reasons


def limit_pvalues(method: str, statistic: np.ndarray, weights: np.ndarray, df: np.ndarray) -> np.ndarray:
    from scipy.special import chdtrc

    if method == "limit":
        return np.asarray(weighted_chi2(weights).sf(statistic))
    total, df = weights.sum(axis=1), np.maximum(df, 1)
    if method == "satterthwaite":
        scale = np.sum(weights**2, axis=1) / total  # the paper's mean weight times 1 + ξ², with ξ² corrected
        return chdtrc(total / scale, statistic / scale)
    return chdtrc(df, statistic / (total / df if method == "rao-scott-mean" else weights.max(axis=1)))
