"""The limit of a difference between two misfits, as it holds whether or not the models overlap.

In standardised frequencies Z, the error of the estimated difference is N(Z) = b′Z + Z′BZ / 2. The paper keeps only
b′Z, but b vanishes at an overlap. The curvature B can be estimated. The slope b cannot: we see b + BZ.

Whatever b is, the median of N is at least tr(B) / 2 − λ / 2, with λ the largest positive eigenvalue of B. By the
Gaussian isoperimetric inequality, Z lies further than z inside a set of probability at most 1/2 with probability at
most Φ(−z). So the observed frequencies' distance from the place where the corrected difference changes sign is never
more spread out than a standard normal variable. A half-space, the paper's case, is the worst.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class LocalLimit(NamedTuple):
    """Arrays of shape (r, rows), along the eigenvectors of B."""

    slopes: np.ndarray
    curvatures: np.ndarray

    @classmethod
    def of(cls, directions: np.ndarray, bends: np.ndarray) -> "LocalLimit":
        """For B = directions′ bends directions. Of the directions (rows, s, m), the last is the slope."""
        reduced: Any = np.linalg.qr(directions.mT, mode="r")
        curvatures, axes = np.linalg.eigh(reduced @ bends @ reduced.mT)
        return cls((axes.mT @ reduced[..., -1:])[..., 0].T.copy(), curvatures.T.copy())

    def statistic(self, unbiased: np.ndarray) -> np.ndarray:
        """On the standard normal scale, for a difference less its bias. It is 0 where even the sign is in doubt."""
        return self.mirrored().distance_below_zero(-unbiased) - self.distance_below_zero(unbiased)

    def interval(self, unbiased: np.ndarray, z: float) -> tuple[np.ndarray, np.ndarray]:
        """The population's differences against which the statistic would be at most z in size."""
        return unbiased - self.mirrored().upper_margin(z), unbiased + self.upper_margin(z)

    def mirrored(self) -> "LocalLimit":
        """With the two models exchanged."""
        return LocalLimit(-self.slopes, -self.curvatures)

    @property
    def top(self) -> np.ndarray:
        return np.maximum(self.curvatures.max(axis=0), 0)

    @property
    def steepness(self) -> np.ndarray:
        return np.linalg.norm(self.slopes, axis=0)

    def upper_margin(self, z: float) -> np.ndarray:
        """What to add to the difference less its bias for an upper bound at the level Φ(z)."""
        shift = self._shift(lambda step: np.sum(step**2, axis=0) > z**2, self.steepness / z)
        rise = ((self.top + shift) * z**2 + np.sum(self.slopes * self._step(shift), axis=0)) / 2
        # Curvature may only widen the margin. Narrowing it would make small p-values far too small at modest n.
        return self.top / 2 + np.maximum(rise, z * self.steepness)

    def distance_below_zero(self, unbiased: np.ndarray) -> np.ndarray:
        """The z at which the upper bound reaches 0, and 0 if the bound is never negative."""
        gap = -unbiased - self.top / 2
        wanted = np.where(gap > 0, gap, np.nan)
        shift = self._shift(
            lambda step: np.sum(step * (self.slopes + self.curvatures * step / 2), axis=0) > wanted,
            self.steepness * np.maximum(2 * self.steepness / wanted, np.sqrt(self.top / wanted)),
        )
        squared = (2 * wanted - np.sum(self.slopes * self._step(shift), axis=0)) / (self.top + shift)
        return np.where(gap <= 0, 0, np.minimum(np.sqrt(np.maximum(squared, 0)), wanted / self.steepness))

    def _step(self, shift: np.ndarray) -> np.ndarray:
        """The step that raises the difference most among those of its length. `top + shift` is its multiplier."""
        return self.slopes / (self.top - self.curvatures + shift)

    def _shift(self, too_long: Callable[[np.ndarray], np.ndarray], largest: np.ndarray) -> np.ndarray:
        """Bisect on the log scale. Callers use the dual's value, whose error is of second order, and safe."""
        shift, stride = largest * np.exp(-20.0), 10.0
        for _ in range(26):
            shift = shift * np.where(too_long(self._step(shift)), np.exp(stride), np.exp(-stride))
            stride /= 2
        return shift
