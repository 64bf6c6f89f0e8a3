"""Covariances of a fit (Theorem 1), with NaN wherever the theory does not hold."""

from typing import NamedTuple

import numpy as np

from kphi_jax.core.divergences import ML
from kphi_jax.core.limits import one_of
from kphi_jax.inference.linear import Linear

KINDS = ("sandwich", "model", "observed")

CONDITIONAL = "on the boundary, pinned parameters have no standard error, and the others' are conditional on them"
CONTESTED = "another minimum, with other probabilities, fits about as well, and local errors do not allow for it"
FLOORED = "an empty cell counts as half an observation in the variance, which is then unreliable"
UNIDENTIFIED = (
    "the Hessian is singular, as it can be for covariates that are not centred, so parameters that the data cannot "
    "identify have no standard error"
)
DEGENERATE = "the counts fall in so few cells that the sandwich variance is 0, and it is given as NaN"


class Verdict(NamedTuple):
    """What stands in the way of a covariance."""

    undefined: np.ndarray  # (rows, parameters)
    unidentified: np.ndarray  # (rows, parameters)
    reasons: dict[str, np.ndarray]


def linear_for(linear: Linear, kind: str) -> Linear:
    one_of("kind", kind, KINDS)
    if kind == "observed" and linear.divergence != ML():
        raise ValueError(
            f"observed information belongs to ML() fits; for {linear.divergence}, use 'sandwich' or 'model'"
        )
    return linear.under_model if kind == "model" else linear


def curvature_variance(linear: Linear, slopes: np.ndarray) -> np.ndarray:
    """s′H⁻¹s / n for slopes of shape (rows, any, k). For ML it is the variance by observed information."""
    return (
        np.sum((slopes @ linear.inverse.matrix) * slopes, axis=2) / np.where(linear.failed, np.nan, linear.n)[:, None]
    )


def vanishing(linear: Linear, slopes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Which sandwich variances are rounding error, beside what one more observation in any cell would do."""
    swing = np.abs(slopes @ linear.response) / np.where(linear.sizes > 0, linear.sizes, np.inf)[:, None]
    return variances <= 1e-16 * np.where(linear.probs[:, None] > 1e-12, swing, 0).max(axis=2) ** 2


def verdict(linear: Linear) -> Verdict:
    held = linear.pinned | linear.unidentified
    degenerate = vanishing(linear, linear.basis, linear.variance(linear.influence)) & ~held
    reasons = {
        CONDITIONAL: linear.pinned.any(axis=1),
        UNIDENTIFIED: linear.unidentified.any(axis=1),
        FLOORED: linear.floored().any(axis=1),
        DEGENERATE: degenerate.any(axis=1),
    }
    return Verdict(held | degenerate | linear.failed[:, None], linear.unidentified, reasons)


def covariance_of(linear: Linear, kind: str, of: str, joint: bool) -> np.ndarray:
    """Of the parameters or the fitted probabilities, after the frequencies if `joint`."""
    linear = linear_for(linear, kind)
    one_of("of", of, ("params", "probs"))
    rows, m = linear.probs.shape
    slopes = linear.basis if of == "params" else linear.jacobian.mT
    held = linear.pinned | linear.unidentified
    if of == "probs":
        only_pinned = ~slopes.any(axis=2) & linear.at_limit.any(axis=1, keepdims=True) & linear.model.manifold.possible
        held = only_pinned | linear.inverse.moves(slopes)
    undefined = verdict(linear).undefined if of == "params" and kind != "observed" else held | linear.failed[:, None]
    if kind == "observed":
        if joint:
            raise ValueError("a joint covariance with the frequencies is of the kind 'sandwich' or 'model'")
        matrix = slopes @ linear.inverse.matrix @ slopes.mT / np.where(linear.failed, 1, linear.n)[:, None, None]
    else:
        by_cell = slopes @ linear.response
        if joint:
            by_cell = np.concatenate([np.broadcast_to(np.eye(m), (rows, m, m)), by_cell], axis=1)
            undefined = np.concatenate([linear.failed[:, None] | (linear.sizes == 0), undefined], axis=1)
        matrix = linear.covariance(by_cell)
    return np.where(undefined[:, :, None] | undefined[:, None, :], np.nan, matrix)


def standard_errors(linear: Linear) -> tuple[np.ndarray, Verdict]:
    found = verdict(linear)
    return np.where(found.undefined, np.nan, np.sqrt(linear.variance(linear.influence))), found
