"""Continuous families. Each call gives the same object, so a model built on it is compiled once."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, xlog1py, xlogy

from kphi_jax.core.domains import Interval, Positive, Real
from kphi_jax.core.family import Family, between
from kphi_jax.families.elementary import LOG_ROOT_TWO_PI, log1p_ratio
from kphi_jax.families.special import beta_tails, gamma_tails

_POSITIVE = (0, math.inf)
# A truncated fit can have its optimum at shape 0, where every cell is 0 / 0. Derivatives hold up as far as this.
_SHAPE = Interval(1e-6, math.inf)


def moments(x: Any, weights: Any = None) -> tuple[Any, Any]:
    """The mean and the variance, of NumPy or JAX values."""
    weights = 1 / len(x) if weights is None else weights
    mean = (weights * x).sum()
    return mean, (weights * (x - mean) ** 2).sum()


def _log_moments(x: Any, weights: Any) -> tuple[Any, Any]:
    return moments(x.__array_namespace__().log(x), weights)


def _normal_tails(x: Array, mean: Array, sd: Array) -> tuple[Array, Array]:
    z = (x - mean) * (math.sqrt(0.5) / sd)
    smaller = lax.erfc(jnp.where(z < 0, -z, z)) / 2
    return jnp.where(z < 0, smaller, 1 - smaller), jnp.where(z < 0, 1 - smaller, smaller)


def _normal_logpdf(x: Array, mean: Array, sd: Array) -> Array:
    return -(((x - mean) / sd) ** 2) / 2 - jnp.log(sd) - LOG_ROOT_TWO_PI


@functools.cache
def Normal() -> Family:
    """The normal distribution with `mean` and `sd`."""

    def ml(x: Any, weights: Any = None) -> dict[str, Any]:
        mean, variance = moments(x, weights)
        return {"mean": mean, "sd": variance**0.5}

    return Family(
        tails=_normal_tails, logpdf=_normal_logpdf, start=ml, ml=ml, name="Normal", mean=Real(), sd=Positive()
    )


@functools.cache
def LogNormal() -> Family:
    """log X is normal, with mean `meanlog` and standard deviation `sdlog`."""

    def tails(x: Array, meanlog: Array, sdlog: Array) -> tuple[Array, Array]:
        return _normal_tails(jnp.log(x), meanlog, sdlog)

    def logpdf(x: Array, meanlog: Array, sdlog: Array) -> Array:
        logs = jnp.log(jnp.where(x == 0, 1, x))
        return jnp.where(x == 0, -np.inf, _normal_logpdf(logs, meanlog, sdlog) - logs)

    def ml(x: Any, weights: Any = None) -> dict[str, Any]:
        mean, variance = _log_moments(x, weights)
        return {"meanlog": mean, "sdlog": variance**0.5}

    domains: dict[str, Any] = {"meanlog": Real(), "sdlog": Positive()}
    return Family(tails=tails, logpdf=logpdf, support=_POSITIVE, start=ml, ml=ml, name="LogNormal", **domains)


def _from_hazard(cumulative: Callable[..., Array], log_rate: Callable[..., Array], **options: Any) -> Family:
    """The family whose survival function is exp(−cumulative). Truncation is a subtraction, and cannot underflow."""

    def of_hazard(hazard: Array) -> tuple[Array, Array]:
        return -jnp.expm1(-hazard), jnp.exp(-hazard)

    def cells(edges: np.ndarray, **params: Array) -> Array:
        hazards = cumulative(jnp.asarray(edges[(edges > 0) & (edges < np.inf)]), **params)
        return between(*of_hazard(hazards[1:] - hazards[0] if edges[0] else hazards), edges, (edges[0], np.inf))

    return Family(
        tails=lambda x, **params: of_hazard(cumulative(x, **params)),
        logpdf=lambda x, **params: log_rate(x, **params) - cumulative(x, **params),
        cells=cells,
        support=_POSITIVE,
        **options,
    )


@functools.cache
def Exponential() -> Family:
    """The exponential distribution with the given `mean`."""

    def ml(x: Any, weights: Any = None) -> dict[str, Any]:
        return {"mean": moments(x, weights)[0]}

    return _from_hazard(
        lambda x, mean: x * (1 / mean),
        lambda x, mean: -jnp.log(mean),
        start=ml,
        ml=ml,
        name="Exponential",
        mean=Positive(),
    )


@functools.cache
def Weibull() -> Family:
    """P(X > x) = exp(−(x / scale) ** shape)."""

    def cumulative(x: Array, shape: Array, scale: Array) -> Array:
        # Past this cap the survival function is 0 in any case, and an infinite hazard would have NaN derivatives.
        return jnp.exp(jnp.minimum(shape * (jnp.log(x) - jnp.log(scale)), 300))

    def log_rate(x: Array, shape: Array, scale: Array) -> Array:
        return jnp.log(shape / scale) + xlogy(shape - 1, x / scale)

    def start(x: Any, weights: Any) -> dict[str, Any]:
        mean, variance = _log_moments(x, weights)
        shape = math.pi / (6 * variance) ** 0.5
        return {"shape": shape, "scale": math.e ** (mean + np.euler_gamma / shape)}

    return _from_hazard(cumulative, log_rate, start=start, name="Weibull", shape=Positive(), scale=Positive())


@functools.cache
def Lomax() -> Family:
    """P(X > x) = (1 + xi x / sigma) ** (−1 / xi), which is the exponential with mean `sigma` at `xi` = 0.

    The actuarial shape is 1 / xi, and the actuarial scale is sigma / xi.
    """

    def cumulative(x: Array, sigma: Array, xi: Array) -> Array:
        return x * (1 / sigma) * log1p_ratio(x * (xi / sigma))

    def log_rate(x: Array, sigma: Array, xi: Array) -> Array:
        return -jnp.log(sigma + xi * x)

    def start(x: Any, weights: Any) -> dict[str, Any]:
        mean, variance = moments(x, weights)
        xi = ((1 - mean**2 / variance) / 2).clip(0.05)
        return {"sigma": mean * (1 - xi), "xi": xi}

    return _from_hazard(cumulative, log_rate, start=start, name="Lomax", sigma=Positive(), xi=Positive())


@functools.cache
def Gamma() -> Family:
    """The gamma distribution with mean `shape` × `scale`. The shape's domain starts at 1e-6."""

    def logpdf(x: Array, shape: Array, scale: Array) -> Array:
        return xlogy(shape - 1, x / scale) - x / scale - gammaln(shape) - jnp.log(scale)

    def start(x: Any, weights: Any) -> dict[str, Any]:
        mean, variance = moments(x, weights)
        return {"shape": mean**2 / variance, "scale": variance / mean}

    return Family(
        tails=lambda x, shape, scale: gamma_tails(shape, x * (1 / scale)),
        logpdf=logpdf,
        support=_POSITIVE,
        start=start,
        name="Gamma",
        shape=_SHAPE,
        scale=Positive(),
    )


@functools.cache
def Beta() -> Family:
    """The beta distribution on [0, 1] with mean `a` / (`a` + `b`). Both domains start at 1e-6."""

    def start(x: Any, weights: Any) -> dict[str, Any]:
        mean, variance = moments(x, weights)
        both = mean * (1 - mean) / variance - 1
        return {"a": mean * both, "b": (1 - mean) * both}

    return Family(
        tails=lambda x, a, b: beta_tails(a, b, x),
        logpdf=lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) + (gammaln(a + b) - gammaln(a) - gammaln(b)),
        support=(0, 1),
        start=start,
        name="Beta",
        a=_SHAPE,
        b=_SHAPE,
    )
