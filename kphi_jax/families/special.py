"""The regularised incomplete gamma and beta functions, differentiable in every argument."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.family import numpy_unless_traced
from kphi_jax.core.vector_math import polynomial
from kphi_jax.families.elementary import LOG_ROOT_TWO_PI, expm1_ratio, log_deviance, stirling_error
from kphi_jax.families.series import differentiable, sum_terms

_SMALL_SHAPE = 0.05  # below this, 1 − P would lose the digits of Q
_SERIES_REACH = 2.5  # past x = a, where the series and the continued fraction take equally long


def log_poisson_term(a: Array, x: Array) -> Array:
    """log(xᵃ e⁻ˣ / Γ(a + 1)) for positive x, without cancellation at a large a or a singularity at a = 0."""
    return log_deviance(a + 1, x) - jnp.log(x) + (jnp.log(a + 1) / 2 - stirling_error(a + 1) - LOG_ROOT_TWO_PI)


def log_beta_term(a: Array, b: Array, x: Array) -> Array:
    """log(xᵃ (1 − x)ᵇ / B(a, b)), for x between 0 and 1."""
    both = a + b
    constant = jnp.log(a * (b / both)) / 2 + stirling_error(both) - stirling_error(a) - stirling_error(b)
    return log_deviance(a, both * x) + log_deviance(b, both * (1 - x)) + (constant - LOG_ROOT_TWO_PI)


@functools.cache
def _log_factorial_series() -> list[float]:
    """Taylor coefficients of log Γ(1 + a)."""
    from scipy.special import zeta

    return [0, -np.euler_gamma, *((-1) ** j * zeta(j) / j for j in range(2, 16))]


@differentiable
def _gamma_sum(a: Array, x: Array) -> Array:
    """Legendre's continued fraction for Q; or Kummer's series for P, or at a small shape the alternating one."""
    upper, small = x >= a + _SERIES_REACH, a < _SMALL_SHAPE

    def step(n: Array, inverse: Array) -> tuple[Array, Array, Array]:
        link = n * (n - a) * inverse
        numerator = jnp.where(upper, link, x * jnp.where(small, -(a + n), 1))
        denominator = jnp.where(upper, x - a + (2 * n + 1) - link, jnp.where(small, (n + 1) * (a + n + 1), a + n))
        return numerator, denominator, jnp.where(upper & (jnp.abs(n - a) < 1), n * inverse, numerator)

    first = 1 / jnp.where(upper, x - a + 1, 1)
    return first * sum_terms(step, first)


def gamma_tails(a: Array, x: Array) -> tuple[Array, Array]:
    """P(a, x) and Q(a, x), for positive and finite x."""
    upper, total = x >= a + _SERIES_REACH, _gamma_sum(*jnp.broadcast_arrays(a, x))
    direct = jnp.exp(log_poisson_term(a, x)) * total * jnp.where(upper, a, 1)
    tiny = jnp.where(a < _SMALL_SHAPE, a, 0)
    exponent = tiny * jnp.log(x) - polynomial(_log_factorial_series(), tiny)
    lead, rest = jnp.exp(exponent), tiny / (tiny + 1) * x * total
    small = (a < _SMALL_SHAPE) & ~upper
    below = jnp.where(small, lead * (1 - rest), jnp.where(upper, 1 - direct, direct))
    return below, jnp.where(small, lead * rest - exponent * expm1_ratio(exponent), jnp.where(upper, direct, 1 - direct))


def beta_step(a: Array, x: Array, bx: Array, n: Array, inverse: Array) -> tuple[Array, Array, Array]:
    """A step of the continued fraction for Iₓ(a, b). It takes b x, so b may be infinite."""
    half = jnp.floor(n / 2)
    odd, even = (a + half) * ((a + half) * x + bx), half * (half * x - bx)
    scale = inverse * (1 / ((a + (n - 1)) * (a + n)))
    link = jnp.where(2 * half < n, odd, even) * scale
    return link, 1 - link, jnp.maximum(jnp.abs(link), jnp.abs(half * x * scale))


def beta_fraction(a: Array, x: Array, bx: Array, wanted: Any = True) -> Array:
    return sum_terms(functools.partial(beta_step, a, x, bx), jnp.ones_like(x), wanted)


def _mirrored(a: Array, b: Array, x: Array) -> Array:
    """Where the fraction for the upper tail converges sooner."""
    return x * (a + b + 2) > a + 1


@differentiable
def _beta_sum(a: Array, b: Array, x: Array) -> Array:
    mirrored = _mirrored(a, b, x)
    a, b, x = jnp.where(mirrored, b, a), jnp.where(mirrored, a, b), jnp.where(mirrored, 1 - x, x)
    return beta_fraction(a, x, b * x) / a


def beta_tails(a: Array, b: Array, x: Array) -> tuple[Array, Array]:
    """Iₓ(a, b) and 1 − Iₓ(a, b), for x between 0 and 1."""
    mirrored, direct = _mirrored(a, b, x), jnp.exp(log_beta_term(a, b, x)) * _beta_sum(*jnp.broadcast_arrays(a, b, x))
    return jnp.where(mirrored, 1 - direct, direct), jnp.where(mirrored, direct, 1 - direct)


def _guarded(tails: Any, shapes: tuple[Array, ...], x: Array, top: float) -> tuple[Array, Array]:
    """The ends of the range stay out of the formula, so that their derivatives are 0 and not NaN."""
    valid = functools.reduce(jnp.logical_and, [(shape > 0) & (shape < np.inf) for shape in shapes])
    inside = (x > 0) & (x < top)
    below, above = tails(*(jnp.where(valid, shape, 1) for shape in shapes), jnp.where(inside, x, 0.5))
    at_end = jnp.where(x == 0, 0.0, jnp.where(x == top, 1.0, np.nan))
    pair = jnp.where(inside, below, at_end), jnp.where(inside, above, 1 - at_end)
    return jnp.where(valid, pair[0], np.nan), jnp.where(valid, pair[1], np.nan)


_guarded_gamma = jax.jit(lambda a, x: _guarded(gamma_tails, (a,), x, np.inf))
_guarded_beta = jax.jit(lambda a, b, x: _guarded(beta_tails, (a, b), x, 1))


@numpy_unless_traced
def gammainc(a: Any, x: Any) -> Any:
    """The regularised lower incomplete gamma function P(a, x), as in SciPy. Near x = a, a may be up to 5e6.

    >>> print(gammainc(2, 3).round(6))
    0.800852
    """
    return _guarded_gamma(jnp.asarray(a, float), jnp.asarray(x, float))[0]


@numpy_unless_traced
def gammaincc(a: Any, x: Any) -> Any:
    """Q(a, x) = 1 − P(a, x), accurate however small it is."""
    return _guarded_gamma(jnp.asarray(a, float), jnp.asarray(x, float))[1]


@numpy_unless_traced
def betainc(a: Any, b: Any, x: Any) -> Any:
    """The regularised incomplete beta function Iₓ(a, b), as in SciPy. For its upper tail use `betainc(b, a, 1 - x)`."""
    return _guarded_beta(jnp.asarray(a, float), jnp.asarray(b, float), jnp.asarray(x, float))[0]
