"""Elementary functions that stay accurate, with their derivatives, where the plain formula cancels."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from kphi_jax.core.vector_math import polynomial

_STIRLING = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
_SHIFT = 10
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def log1p_ratio(x: Array) -> Array:
    """log(1 + x) / x, which is 1 at 0."""
    small = jnp.abs(x) < 0.02
    near, far = jnp.where(small, x, 0), jnp.where(small, 1, x)
    s = near / (2 + near)
    return jnp.where(small, (1 - s) * polynomial([1, 1 / 3, 1 / 5, 1 / 7, 1 / 9], s * s), jnp.log1p(far) / far)


def expm1_ratio(x: Array) -> Array:
    """(exp(x) − 1) / x, which is 1 at 0."""
    small = jnp.abs(x) < 0.1
    near, far = jnp.where(small, x, 0), jnp.where(small, 1, x)
    return jnp.where(small, polynomial([1 / math.factorial(j) for j in range(1, 12)], near), (jnp.exp(far) - 1) / far)


def stirling_series(inverse: Array) -> Array:
    """`stirling_error(1 / inverse)`, for an inverse of at most 0.1."""
    return inverse * polynomial(_STIRLING, inverse * inverse)


def stirling_error(a: Array) -> Array:
    """log Γ(a) less Stirling's approximation, (a − ½) log a − a + log √2π."""
    small = a < _SHIFT
    b = jnp.where(small, a, 1)
    rising = math.prod(b + j for j in range(_SHIFT))
    shift = (b + _SHIFT - 0.5) * jnp.log(b + _SHIFT) - (b - 0.5) * jnp.log(b) - _SHIFT - jnp.log(rising)
    return stirling_series(1 / jnp.where(small, a + _SHIFT, a)) + jnp.where(small, shift, 0)


def log_deviance(a: Any, x: Array) -> Array:
    """a log(x / a) − (x − a), for positive a and x."""
    close = jnp.abs(x - a) < a / 2
    return a * jnp.where(close, jnp.log1p(jnp.where(close, x - a, 0) / a), jnp.log(x / a)) - (x - a)
