"""Float64 functions in plain arithmetic. XLA's CPU code calls the C library for them, one number at a time."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

_SQRT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)
_ATANH_SERIES = [1 / (2 * j + 1) for j in range(1, 11)]
_ERF_SERIES = [(-1) ** j * 2 / (math.sqrt(math.pi) * math.factorial(j) * (2 * j + 1)) for j in range(12)]
_ERFC_CENTRE = 3.75
_EXP_SERIES = [1 / math.factorial(j) for j in range(14)]
_LOG2_HEAD = 2977044471 / 2**32  # few enough bits that its multiples are exact
_LOG2_TAIL = 1.9082149292705877e-10  # log(2) less the head
_SINE_SERIES = [(-1) ** j * math.pi ** (2 * j + 1) / math.factorial(2 * j + 1) for j in range(11)]
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510]
_LIFT = 8
_LIFT_PRODUCT = np.polynomial.polynomial.polyfromroots([-j * (_LIFT - 1 - j) for j in range(_LIFT // 2)])


def polynomial(coefficients: Any, x: Array) -> Array:
    """Horner's rule, from the constant term up."""
    terms = coefficients.tolist() if isinstance(coefficients, np.ndarray) else coefficients  # floats keep x's precision
    return functools.reduce(lambda tail, term: tail * x + term, terms[::-1])


def _split(x: Array) -> tuple[Array, Array]:
    """x = 2^e (1 + f), with 1 + f between √½ and √2."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    return exponent.astype(float), lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64) - 1


def _log_from_parts(x: Array, exponent: Array, fraction: Array) -> Array:
    s = fraction / (2 + fraction)
    value = exponent * math.log(2) + (fraction - s * (fraction - 2 * s * s * polynomial(_ATANH_SERIES, s * s)))
    return jnp.where((x > 0) & (x < np.inf), value, jnp.where(x == 0, -np.inf, jnp.where(x > 0, x, np.nan)))


@jax.custom_jvp
def log(x: Array) -> Array:
    return _log_from_parts(x, *_split(x))


log.defjvps(lambda dx, _, x: dx / x)  # autodiff cannot see through the bits


def log1p(x: Array) -> Array:
    exponent, fraction = _split(1 + x)
    return _log_from_parts(1 + x, exponent, jnp.where(exponent == 0, x, fraction))


def exp(x: Array) -> Array:
    """2^e exp(r), with |r| ≤ log(2)/2. A result too small for a normal float64 is 0, as it is in XLA."""
    bounded = jnp.clip(x, -710, 710)
    exponent = jnp.floor(bounded * math.log2(math.e) + 0.5)
    series = polynomial(_EXP_SERIES, (bounded - exponent * _LOG2_HEAD) - exponent * _LOG2_TAIL)
    # Half of the power at a time, since 2^1024 itself overflows.
    whole = exponent.astype(jnp.int64)
    first, second = (
        lax.bitcast_convert_type((part + 1023) << 52, jnp.float64) for part in (whole >> 1, whole - (whole >> 1))
    )
    return jnp.where(x == x, series * first * second, x)


@functools.cache
def _scaled_erfc_coefficients() -> np.ndarray:
    """(1 + 2x) exp(x²) erfc(x) is nearly a polynomial in (x − c)/(x + c) (Shepherd and Laframboise, 1981)."""
    from scipy.special import erfcx

    def scaled(t: np.ndarray) -> np.ndarray:
        x = _ERFC_CENTRE * (1 + t) / (1 - t)
        return (1 + 2 * x) * erfcx(x)

    nodes = np.cos(np.pi * (np.arange(400) + 0.5) / 400)  # a fit to many points averages out their rounding
    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebfit(nodes, scaled(nodes), 22))


def upper_tail(x: Array) -> Array:
    """erfc(|x|)."""
    bell, x = exp(-lax.square(x)), jnp.minimum(jnp.abs(x), 28)  # as in JAX's derivative, so XLA shares it
    both = 1 / ((x + _ERFC_CENTRE) * (1 + 2 * x))
    t = (x - _ERFC_CENTRE) * (1 + 2 * x) * both
    return bell * polynomial(_scaled_erfc_coefficients(), t) * ((x + _ERFC_CENTRE) * both)


def erfc(x: Array) -> Array:
    return jnp.where(x < 0, 2 - upper_tail(x), upper_tail(x))


def erf(x: Array) -> Array:
    return jnp.where(jnp.abs(x) < 0.5, x * polynomial(_ERF_SERIES, x * x), jnp.copysign(1 - upper_tail(x), x))


def power(x: Array, y: Array) -> Array:
    """Its error is that of rounding y: about |y log x| units in the last place."""
    size = jnp.where((y == 0) | (jnp.abs(x) == 1), 1, exp(y * log(jnp.abs(x))))
    negative = jnp.where(jnp.floor(y) == y, jnp.where(2 * jnp.floor(y / 2) == y, size, -size), np.nan)
    return jnp.where(x < 0, negative, size)


def _lifted(x: Array) -> tuple[Array, Array, Array]:
    """For z = x, or 1 − x if x is negative: z moved up to where Stirling's series holds, and the product
    z (z + 1) ... of the steps taken, with its derivative."""
    z = jnp.where(x < 0, 1 - x, x)
    small = z < _LIFT
    paired = z * (z + (_LIFT - 1))  # (z + j)(z + LIFT − 1 − j) is this plus a constant
    product, slope = (
        polynomial(_LIFT_PRODUCT, paired),
        polynomial(np.polynomial.polynomial.polyder(_LIFT_PRODUCT), paired),
    )
    return (
        jnp.where(small, z + _LIFT, z),
        jnp.where(small, product, 1),
        jnp.where(small, slope * (2 * z + (_LIFT - 1)), 0),
    )


def _sine(angle: Array) -> Array:
    """sin(π angle), for an angle from −1/2 to 1/2."""
    return angle * polynomial(_SINE_SERIES, angle * angle)


def lgamma(x: Array) -> Array:
    z, product, _ = _lifted(x)
    series = polynomial([b / (2 * j * (2 * j - 1)) for j, b in enumerate(_BERNOULLI, 1)], 1 / (z * z)) / z
    stirling = (z - 0.5) * (log(z) - 1) + (0.5 * math.log(2 * math.pi) - 0.5) + series
    correction = log(jnp.where(x < 0, product * math.pi / jnp.abs(_sine(x - jnp.floor(x + 0.5))), product))
    return jnp.where(x < 0, correction - stirling, stirling - correction)


def digamma(x: Array) -> Array:
    z, product, slope = _lifted(x)
    inverse, angle = 1 / z, x - jnp.floor(x + 0.5)
    series = polynomial([0, *(b / (2 * j) for j, b in enumerate(_BERNOULLI, 1))], inverse * inverse)
    reflection = jnp.where(x < 0, math.pi * _sine(0.5 - jnp.abs(angle)) / _sine(angle), 0)
    at_pole = jnp.where((x <= 0) & (angle == 0), np.nan, 0)
    return log(z) - 0.5 * inverse - series - slope / product - reflection + at_pole


def trigamma(x: Array) -> Array:
    return jax.jvp(digamma, (x,), (jnp.ones_like(x),))[1]


@custom_vmap
def stored(x: Array) -> Array:
    """x, computed once. XLA copies cheap operations into every loop that needs them, but never copies a division."""
    return lax.div(x, lax.optimization_barrier(jnp.ones_like(x)))


stored.def_vmap(lambda _, batched, x: (stored(x), batched[0]))  # a division by one shared scalar would be copied


VECTORIZED: dict[str, Callable[..., Array]] = {
    "digamma": digamma, "erf": erf, "erfc": erfc, "exp": exp, "lgamma": lgamma, "log": log, "log1p": log1p,
    "polynomial": lambda x, *terms: polynomial(jnp.broadcast_arrays(x, *terms)[1:], x), "pow": power,
    "trigamma": trigamma,
}  # fmt: skip


def elementwise(primitive: Any, operands: Sequence[Any], params: dict[str, Any]) -> Array:
    """Apply a JAX primitive, in our version if we have one."""
    name = primitive.name
    if name == "polygamma" and not isinstance(operands[0], jax.core.Tracer) and np.all(np.asarray(operands[0]) == 1):
        name, operands = "trigamma", operands[1:]
    if name in VECTORIZED and operands[0].dtype == operands[-1].dtype == jnp.float64:
        return jax.jit(VECTORIZED[name], inline=True)(*operands)  # so that it is traced once for each shape
    if name in ("select_n", "clamp"):  # they do not broadcast scalars
        operands = jnp.broadcast_arrays(*operands)
    return primitive.bind(*operands, **params)
