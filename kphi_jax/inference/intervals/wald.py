"""Wald intervals by the delta method, and the first-order facts about targets that the other methods share."""

from functools import cached_property

import numpy as np

from kphi_jax.inference import covariance
from kphi_jax.inference.intervals.targets import Targets
from kphi_jax.inference.linear import Linear

STATIONARY = "the function's gradient is 0 at the estimate, so the delta method gives no interval"


class Delta:
    """Targets to first order. Arrays have shape (rows, targets, ...)."""

    def __init__(self, linear: Linear, targets: Targets) -> None:
        self.linear, self.targets = linear, targets
        self.estimates = targets.values(linear.points)
        self.slopes = targets.slopes(linear.points) @ linear.local.basis  # NaN where the estimate is not finite

    @cached_property
    def influence(self) -> np.ndarray:
        return np.where(self.linear.local.free[:, None], self.slopes, 0) @ self.linear.response

    @cached_property
    def variances(self) -> np.ndarray:
        return self.linear.variance(self.influence)

    @cached_property
    def unidentified(self) -> np.ndarray:
        """A function can be identified although the parameters in it are not."""
        return self.linear.inverse.moves(self.slopes)

    @cached_property
    def pinned(self) -> np.ndarray:
        if type(self.targets) is Targets:
            return self.linear.pinned
        held = ~(self.slopes * self.linear.local.free[:, None]).any(axis=2) | self.unidentified
        return held & self.linear.at_limit.any(axis=1, keepdims=True)

    @cached_property
    def degenerate(self) -> np.ndarray:
        return covariance.vanishing(self.linear, self.slopes, self.variances) & ~self.pinned & ~self.unidentified


def wald(linear: Linear, targets: Targets, z: float) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Ends of shape (rows, targets, 2), and the reasons to doubt them."""
    delta = Delta(linear, targets)
    undefined = delta.pinned | delta.unidentified | delta.degenerate
    errors = np.where(undefined, np.nan, np.sqrt(delta.variances))
    ends = delta.estimates[..., None] + z * errors[..., None] * [-1, 1]
    together = linear.root(delta.influence) @ linear.root(linear.local.basis @ linear.response).mT
    stationary = ~delta.slopes.any(axis=2)
    reasons = {
        covariance.CONDITIONAL: linear.at_limit.any(axis=1),
        covariance.UNIDENTIFIED: (delta.unidentified & ~delta.pinned).any(axis=1),
        covariance.FLOORED: linear.floored().any(axis=1),
        covariance.DEGENERATE: (delta.degenerate & ~stationary).any(axis=1),
        STATIONARY: (delta.degenerate & stationary).any(axis=1),
    }
    return targets.attainable(ends, linear.points, z * together / errors[..., None]), reasons
