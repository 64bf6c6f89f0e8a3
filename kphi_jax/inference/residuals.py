"""Residuals and the log-likelihood of a fit."""

import numpy as np

from kphi_jax.inference.linear import Linear

KINDS = ("pearson", "deviance", "standardised")


def log_likelihood(counts: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Σ N log p, without the multinomial coefficient."""
    with np.errstate(divide="ignore"):
        return np.sum(counts * np.log(np.where((counts == 0) & (probs == 0), 1, probs)), axis=1)


def residuals_of(linear: Linear, kind: str) -> np.ndarray:
    counts, expected = linear.counts, linear.sizes * linear.probs
    excess = counts - expected
    with np.errstate(divide="ignore", invalid="ignore"):
        match kind:
            case "pearson":
                return np.where(excess == 0, 0, excess / np.sqrt(expected))
            case "deviance":
                half = np.where(counts > 0, counts * np.log1p(excess / expected), 0) - excess
                return np.sign(excess) * np.sqrt(2 * np.maximum(half, 0))
            case "standardised" | "standardized":
                variance = linear.residual_variances() * linear.sizes**2
                # A cell that the model always fits exactly has nothing to standardise.
                return np.where(variance > 1e-10 * expected, excess / np.sqrt(variance), np.nan)
    raise ValueError(f"kind must be one of {KINDS}, not {kind!r}")
