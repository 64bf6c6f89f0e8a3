"""A user's own φ: its check, and its behaviour at zero."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.portable import Portable, as_declared
from kphi_jax.core.precision import float64

NEGLIGIBLE = 1e-140  # a smaller probability counts as 0, since the square of its reciprocal would soon overflow
_NEAR_ZERO = 1e-8


class UserPhi(Portable):
    """Holds v(x) = φ(x)/x and its limit at 0, which decides whether an empty cell needs a rule."""

    def __init__(self, phi: Callable[[Array], Array]) -> None:
        if not callable(phi):
            raise TypeError(f"phi must be a function, not {phi!r}")
        super().__init__(phi := as_declared(phi))
        self._phi = jnp.vectorize(phi)
        self.name = getattr(phi, "__name__", "phi")
        grid = np.concatenate([[1e-135, 1e-90, 1e-45, _NEAR_ZERO], np.linspace(0.002, 1, 500)])
        with float64():
            try:
                values = np.asarray(jax.jit(self._phi)(grid)) / grid
            except jax.errors.JAXTypeError as error:
                raise TypeError("phi must be written with jax.numpy, and with jnp.where in place of if") from error
        if not np.isfinite(values).all():
            raise ValueError(f"phi must be finite on (0, 1], but is not at {grid[~np.isfinite(values)][-1]:g}")
        spread = values[-1] - values[4]
        if spread <= 0 or (np.diff(values) < -1e-12 * spread).any():
            raise ValueError("phi(x) / x must be strictly increasing on (0, 1], or K is not a divergence")
        self.at_zero = _limit(values[0], values[1], values[2], 1e-13 * spread)
        self._at_near_zero = values[3]
        self.smooth_at_zero = bool(values[3] - self.at_zero < 100 * _NEAR_ZERO * spread)

    def v(self, x: Array) -> Array:
        if not self.smooth_at_zero:
            return self._phi(x) / x
        # The quotient rule cancels to noise near 0, where a smooth v equals its chord to rounding error.
        tiny = x < _NEAR_ZERO
        safe = jnp.where(tiny, 1.0, x)
        chord = self.at_zero + x * ((self._at_near_zero - self.at_zero) / _NEAR_ZERO)
        return jnp.where(tiny, chord, self._phi(safe) / safe)


def _limit(nearest: float, middle: float, farthest: float, resolution: float) -> float:
    """Extrapolate to 0 from three points in geometric progression (Aitken), which is exact for a power."""
    last_fall, first_fall = middle - nearest, farthest - middle
    if last_fall <= resolution:
        return float(nearest)
    if last_fall > 0.999 * first_fall:
        return -math.inf
    return float(nearest - last_fall**2 / (first_fall - last_fall))
