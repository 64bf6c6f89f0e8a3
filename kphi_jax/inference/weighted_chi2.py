"""The law of a weighted sum of independent chi-squared variables, accurate far into both tails.

A tail is a contour integral of the moment generating function. Through the saddle point the integrand hardly
cancels, so the error is relative. On a hyperbola it also dies quickly, and the trapezoidal rule converges
geometrically. Inside this module weights have shape (r, rows), and the largest in each row has magnitude 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

_LOG_ACCURACY = 24.0  # the trapezoidal rule's error is about exp(-24)
_NEGLIGIBLE_TERM = 1e-11
_NODES_PER_BLOCK = 16
_WEIGHTS_PER_CHUNK = 8192
_PURELY_EXPONENTIAL = 1e30  # this many largest weights out, the log tail is -x / (2 w) to the last bit
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class WeightedChi2:
    """The law of ``sum(weights * Z**2)`` for independent standard normal Z. See `weighted_chi2`."""

    weights: Floats

    def sf(self, x: ArrayLike) -> Any:
        """P(Q > x)."""
        return np.exp(self.logsf(x))

    def logsf(self, x: ArrayLike) -> Any:
        """log P(Q > x), finite long after `sf` has underflowed."""
        return self._over_rows(lambda w, scale, x: _log_sf(w, x / scale)[0], x)

    def cdf(self, x: ArrayLike) -> Any:
        """P(Q <= x), as accurate in the lower tail as `sf` is in the upper."""
        return 0.0 - np.expm1(self.logsf(x))

    def isf(self, p: ArrayLike) -> Any:
        """The x with P(Q > x) = p."""
        levels = _real_array(p, "p")
        if np.any((levels < 0) | (levels > 1)):
            raise ValueError("p must be a probability, between 0 and 1")
        return self._over_rows(lambda w, scale, p: scale * _isf(w, p), levels)

    def _over_rows(self, function: Callable[[Floats, Floats, Floats], Floats], argument: ArrayLike) -> Any:
        """Broadcast `argument` against the batch, and apply `function` to a bounded number of rows at a time."""
        values = _real_array(argument, "x")
        *batch, r = self.weights.shape
        table = self.weights.reshape(-1, r)
        try:
            pairs = np.broadcast(values, np.arange(len(table)).reshape(batch))
        except ValueError:
            raise ValueError(
                f"an argument of shape {values.shape} does not broadcast against weights with batch shape "
                f"{tuple(batch)}; the last axis of the weights holds the terms of one sum"
            ) from None
        flat_values, flat_rows = pairs.iters
        result = np.empty(pairs.size)
        step = max(_WEIGHTS_PER_CHUNK // r, 1)
        with np.errstate(all="ignore"):
            for start in range(0, pairs.size, step):
                chunk = slice(start, start + step)
                weights = np.ascontiguousarray(table[flat_rows[chunk]].T)
                scale = np.maximum(np.abs(weights).max(axis=0), _TINY)
                result[chunk] = function(weights / scale, scale, flat_values[chunk])
        return result.reshape(pairs.shape)[()]


def weighted_chi2(weights: ArrayLike) -> WeightedChi2:
    """The law of Q = w_1 Z_1² + ... + w_r Z_r² for independent standard normal Z.

    `weights` has shape ``(..., r)``. They may have either sign, and zeros may pad shorter rows. A row with a NaN or
    an infinite weight gives NaN. The methods `sf`, `logsf`, `cdf` and `isf` broadcast their argument against the
    leading axes. The relative error of either tail is below 1e-8, however small the tail is.

    >>> law = weighted_chi2([0.6, 0.3, 0.1])
    >>> print(f"{law.sf(2.0):.8f} {law.sf(81.0):.7e} {law.isf(0.05):.6f}")
    0.12395907 5.1377340e-31 2.889249
    """
    array = np.array(_real_array(weights, "weights"))
    if array.ndim == 0:
        raise ValueError("weights must have shape (..., r); write a single weight as [w]")
    if array.shape[-1] == 0:
        array = np.zeros((*array.shape[:-1], 1))
    array.flags.writeable = False
    return WeightedChi2(array)


def _real_array(values: ArrayLike, name: str) -> Floats:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array.astype(np.float64, copy=False)


def _log_sf(w: Floats, x: Floats) -> tuple[Floats, Floats]:
    """log P(Q > x), and the log density to a few digits where the contour was used.

    The tail on the far side of x from the mean is computed, since the other follows without cancellation.
    """
    mean = w.sum(axis=0)
    upper = x >= mean
    sign = np.where(upper, 1.0, -1.0)
    w, x = w * sign, x * sign
    top = np.maximum(w.max(axis=0), 0.0)
    log_tail = np.where((top > 0) | np.isnan(x + mean), -0.5 * x / top, -np.inf)
    log_density = np.full_like(x, np.nan)
    pending = x < _PURELY_EXPONENTIAL * top
    equal = pending & _are_equal(w, mean)
    if equal.any():
        gamma_tail = _equal_weights_tail((mean * sign)[equal], x[equal])
        log_tail[equal] = np.log(gamma_tail)
        pending[equal] = gamma_tail < _TINY
    if pending.all():
        log_tail, log_density = _contour_tail(w, top, x)
    elif pending.any():
        log_tail[pending], log_density[pending] = _contour_tail(w.compress(pending, axis=1), top[pending], x[pending])
    return np.where(upper, log_tail, np.log1p(-np.exp(log_tail))), log_density


def _are_equal(w: Floats, mean: Floats) -> NDArray[np.bool_]:
    """Whether the nonzero weights are all 1 or all -1, so that Q is ± chi-squared with |mean| degrees of freedom."""
    return np.abs(mean) == (w != 0).sum(axis=0)


def _equal_weights_tail(mean: Floats, x: Floats) -> Floats:
    from scipy import special

    tail = np.empty_like(x)
    positive = mean > 0
    tail[positive] = special.gammaincc(mean[positive] / 2, x[positive] / 2)
    tail[~positive] = special.gammainc(-mean[~positive] / 2, -x[~positive] / 2)
    return tail


def _saddle(w: Floats, top: Floats, x: Floats) -> tuple[Floats, Floats, Floats]:
    """Nearly minimise M(s) exp(-s x) / s over s > 0. Returns 1 / (2 s), the ratios 2 w s / (1 - 2 w s) and M(s)².

    The unknown is t = 1 / (2 s) - top, which keeps its digits when s is next to the branch point. It solves a secular
    equation, so steps that fit one pole to the sum climb to the root from any lower bound without overshooting.
    """
    gaps = top - w
    bound = 2.0 + len(w)
    t = np.fmax(top / (bound + np.maximum(x, 0.0) / top), -x / bound - top)
    for _ in range(200):
        shifted, v = gaps + t, top + t
        ratios = w / shifted
        squares = (ratios * ratios).sum(axis=0)
        excess = ratios.sum(axis=0) - 2.0 - x / v
        far = excess * excess > 0.1 * (squares + 2.0)  # further than a fifth of the peak's width
        if not far.any():
            break
        bend = excess * v * squares / (w * ratios).sum(axis=0)
        linear = 2.0 + squares - bend
        t = t + far * (2.0 * excess * v / (linear + np.sqrt(linear * linear + 8.0 * bend)))
    return v, ratios, np.log(v / shifted).sum(axis=0)


@cache
def _hyperbola(r: int, first: int, count: int) -> tuple[Floats, Floats, Floats, Floats]:
    """Nodes of the upper half of the contour and their trapezoidal weights, in real and imaginary parts.

    The rule's error is set by the fan of hyperbolas around ours on which the integrand stays small. On one side the
    fan ends at the vertical. On the other each of r factors can grow by cos(angle)^(-1/2), so more weights need a
    steeper contour and a finer step.
    """
    edges = np.linspace(0.005, 1.3, 260)
    angle = np.max(edges / (2.0 - r * np.log(np.cos(edges)) / (2.0 * _LOG_ACCURACY)))
    step = 2.0 * np.pi * angle / _LOG_ACCURACY
    size = 0.7 / np.sin(angle)  # keeps the fan clear of the singularities, in units of the peak's width
    phase = angle + 1j * step * (np.arange(first, first + count)[:, None] + 0.5)
    nodes, slopes = size * (np.sin(phase) - np.sin(angle)), size * step / np.pi * np.cos(phase)
    return nodes.real.copy(), nodes.imag.copy(), np.abs(slopes), np.angle(slopes)


def _contour_tail(w: Floats, top: Floats, x: Floats) -> tuple[Floats, Floats]:
    """The log of the upper tail and of the density, for x above the mean and inside the support."""
    v, ratios, log_mgf_squared = _saddle(w, top, x)
    width = 1.0 / np.sqrt(1.0 + 0.5 * (ratios * ratios).sum(axis=0))
    decay = 0.5 * x / v
    # The contour leans to the side on which exp(-s x) decays. Mirroring the plane makes that the right.
    lean = np.copysign(width, x)
    tail, density = _integrate(ratios * lean, lean, decay * lean)
    log_peak = 0.5 * log_mgf_squared - decay + np.log(width)
    return log_peak + np.log(tail), log_peak + np.log(0.5 * density / v)


def _integrate(branches: Floats, pole: Floats, decay: Floats) -> tuple[Floats, Floats]:
    """Integrate prod(1 - branches z)^(-1/2) exp(-decay z) / (2 pi i) along the hyperbola, over 1 + pole z and not.

    Real arithmetic is several times faster here than NumPy's complex functions, and needs no care for branch cuts.
    """
    r, n_rows = branches.shape
    tail, density = np.zeros(n_rows), np.zeros(n_rows)
    rows = np.arange(n_rows)
    first, count = 0, 2 * _NODES_PER_BLOCK
    while True:
        across, up, lengths, directions = _hyperbola(r, first, count)
        real, imaginary = branches[:, None] * across, branches[:, None] * up
        np.subtract(1.0, real, out=real)
        phase = 0.5 * np.arctan2(imaginary, real).sum(axis=0) - decay * up + directions
        real *= real
        real += np.square(imaginary, out=imaginary)
        modulus = lengths * np.exp(-0.25 * np.log(real, out=real).sum(axis=0) - decay * across)
        # Half-angle formulas, because NumPy vectorises tan but not sin and cos.
        tangent = np.tan(0.5 * phase)
        shared = 2.0 * modulus / (1.0 + tangent * tangent)
        cosine, sine = shared - modulus, shared * tangent
        pole_real, pole_imaginary = 1.0 + pole * across, pole * up
        pole_squared = pole_real * pole_real + pole_imaginary * pole_imaginary
        tail[rows] += ((cosine * pole_real + sine * pole_imaginary) / pole_squared).sum(axis=0)
        density[rows] += cosine.sum(axis=0)
        alive = modulus[-1] > _NEGLIGIBLE_TERM * np.sqrt(pole_squared[-1])
        if not alive.any():
            return tail, density
        rows, branches, pole, decay = rows[alive], branches.compress(alive, axis=1), pole[alive], decay[alive]
        first, count = first + count, _NODES_PER_BLOCK


def _isf(w: Floats, p: Floats) -> Floats:
    from scipy import special

    sign = np.where(p <= 0.5, 1.0, -1.0)
    w, p = w * sign, np.minimum(p, 1.0 - p)
    mean = w.sum(axis=0)
    x = np.where(np.isnan(mean + p), np.nan, np.where(w.max(axis=0) > 0, np.inf, 0.0))
    inside = (p > 0) & (np.abs(w).max(axis=0) > 0)
    equal = _are_equal(w, mean)
    positive, negative, general = inside & equal & (mean > 0), inside & equal & (mean < 0), inside & ~equal
    x[positive] = 2.0 * special.gammainccinv(mean[positive] / 2, p[positive])
    x[negative] = -2.0 * special.gammaincinv(-mean[negative] / 2, p[negative])
    if general.any():
        x[general] = _solve_tail(w.compress(general, axis=1), np.log(p[general]), -special.ndtri(p[general]))
    return sign * x + 0.0


def _solve_tail(w: Floats, log_p: Floats, normal_quantile: Floats) -> Floats:
    """Solve log P(Q > x) = log_p <= log(1/2) by Newton's method inside a shrinking bracket.

    The unknown is arcsinh(x / largest weight): where the negative weights dominate, the tail is a power of -x.
    """
    top = np.maximum(w.max(axis=0), 0.0)
    unit = np.maximum(top, _TINY)
    low = np.arcsinh(-len(w) / unit)
    high = np.arcsinh((2.0 * len(w) - 3.0 * log_p) * (top > 0))  # Laurent and Massart's bound
    variance = 2.0 * (w * w).sum(axis=0)
    skew_shift = 4.0 / 3.0 * (w**3).sum(axis=0) / variance * (normal_quantile**2 - 1.0)
    guess = np.arcsinh((w.sum(axis=0) + np.sqrt(variance) * normal_quantile + skew_shift) / unit)
    u = np.where((low < guess) & (guess < high), guess, 0.5 * (low + high))
    x, rows = np.full_like(u, np.nan), np.arange(len(u))
    for iteration in range(200):
        log_sf, log_density = _log_sf(w, unit * np.sinh(u))
        excess = log_sf - log_p
        low, high = np.where(excess > 0, u, low), np.where(excess > 0, high, u)
        newton = u + excess * np.exp(log_sf - log_density - np.log(unit * np.cosh(u)))
        done = (np.abs(excess) < 1e-9) | (high - low < 1e-15 * np.abs(u))
        trusted = (low <= newton) & (newton <= high) & (iteration < 12 or iteration % 2 == 0)
        u = np.where(trusted, newton, np.where(done, u, 0.5 * (low + high)))
        x[rows] = unit * np.sinh(u)
        if done.all():
            break
        w = w.compress(~done, axis=1)
        rows, u, low, high, unit, log_p = (array[~done] for array in (rows, u, low, high, unit, log_p))
    return x
