"""Families on 0, 1, 2, ... without an upper end, and extra zeros for any count family."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.domains import Interval, Positive
from kphi_jax.core.family import Family, between
from kphi_jax.core.vector_math import polynomial
from kphi_jax.families.continuous import moments
from kphi_jax.families.elementary import expm1_ratio, log1p_ratio, log_deviance, stirling_error, stirling_series
from kphi_jax.families.series import differentiable, sum_terms
from kphi_jax.families.special import beta_fraction, beta_step

MAX_UNROLLED = 32  # values whose probabilities come from a recurrence, which is faster than logarithms
_COUNTS = (0, math.inf)
_LEAST_COMPLEMENT = 1e-4  # a smaller tail is summed, since one minus the rest would lose its digits


def pooled(masses: Array, edges: np.ndarray) -> Array:
    """Sums over the cells [edges[i], edges[i + 1]) of the probabilities of 0, 1, 2, ..."""
    widths, masses = np.diff(edges).astype(int), masses[int(edges[0]) : int(edges[-1])]
    if (widths == 1).all():
        return masses
    return jax.ops.segment_sum(masses, np.arange(len(widths)).repeat(widths), len(widths), indices_are_sorted=True)


def _stirling_error_of_inverse(inverse: Array) -> Array:
    small = inverse < 0.1
    return jnp.where(
        small, stirling_series(jnp.where(small, inverse, 0)), stirling_error(1 / jnp.where(small, 1, inverse))
    )


def _logpmf(x: Array, mean: Array, dispersion: Any = 0.0) -> Array:
    """The negative binomial in Loader's saddle-point form, which keeps its digits at large counts and dispersion 0."""
    k, centre = jnp.maximum(x, 1), jnp.where(mean == 0, 1, mean)
    spread, own = 1 + centre * dispersion, 1 + k * dispersion
    gap = (k - centre) / spread
    close = jnp.abs(gap * dispersion) < 0.5
    failures = jnp.where(
        close,
        gap * log1p_ratio(jnp.where(close, gap * dispersion, 0)),
        jnp.log(own / spread) / jnp.where(close, 1, dispersion),
    )
    errors = _stirling_error_of_inverse(dispersion / own) - _stirling_error_of_inverse(jnp.asarray(dispersion))
    value = log_deviance(k, centre * (own / spread)) + (failures - gap) + errors - stirling_error(k)
    value -= jnp.log(2 * math.pi * k * own) / 2
    return jnp.where(x == 0, -mean * log1p_ratio(mean * dispersion), jnp.where(mean == 0, -np.inf, value))


def _in_upper_tail(k: Array, mean: Array, dispersion: Array) -> Array:
    return mean * (1 + dispersion) < k + 2


@differentiable
def _tail_sum(k: Array, mean: Array, dispersion: Array) -> Array:
    """P(X > k) / P(k + 1) by the incomplete beta's fraction; or below the mean, P(X ≤ k) / P(k) term by term."""
    upper, rate = _in_upper_tail(k, mean, dispersion), mean / (1 + mean * dispersion)

    def step(n: Array, inverse: Array) -> tuple[Array, Array, Array]:
        link, denominator, bound = beta_step(k + 1, rate * dispersion, rate, n, inverse)
        count, growth = jnp.maximum(k + 1 - n, 0), rate * (1 + jnp.maximum(k - n, 0) * dispersion)
        return jnp.where(upper, link, count), jnp.where(upper, denominator, growth), jnp.where(upper, bound, count)

    return sum_terms(step, jnp.ones_like(k))


def _tails(x: Array, mean: Array, dispersion: Any = 0.0) -> tuple[Array, Array]:
    upper = _in_upper_tail(x, mean, dispersion)
    direct = jnp.exp(_logpmf(x + upper, mean, dispersion)) * _tail_sum(*jnp.broadcast_arrays(x, mean, dispersion))
    return jnp.where(upper, 1 - direct, direct), jnp.where(upper, direct, 1 - direct)


def _far_tail(top: int, rate: Array, dispersion: Any, wanted: Array) -> Array:
    """P(X ≥ top) / P(top), where that tail is below the least complement."""
    rate = jnp.where(wanted, rate, 0)
    if top <= MAX_UNROLLED and isinstance(dispersion, float) and not dispersion:
        return polynomial(np.cumprod([1, *(1 / np.arange(top + 1, 2 * top + 9))]), rate)  # the rest is under 1e-17
    fraction = differentiable(lambda x, bx, wanted: beta_fraction(jnp.full_like(x, top), x, bx, wanted))
    return fraction(rate * dispersion, rate, wanted.astype(float))


def _cells(edges: np.ndarray, mean: Array, dispersion: Any = 0.0) -> Array:
    closed = edges[edges < np.inf]
    top = int(closed[-1])
    if top > MAX_UNROLLED * len(edges):
        return between(*_tails(jnp.asarray(closed[closed > 0] - 1), mean, dispersion), edges, _COUNTS)
    # The masses of 1 to top are kept divided by the mean, so that a zero-truncated model has its limit at mean 0.
    decay, damping = log1p_ratio(mean * dispersion), 1 / (1 + mean * dispersion)
    none, rate = jnp.exp(-mean * decay), mean * damping
    if top <= MAX_UNROLLED:
        running = [none * damping]
        for k in range(1, top):
            running.append(running[-1] * (rate * (1 / (k + 1) + k / (k + 1) * dispersion)))
        masses = jnp.stack(running)
    else:
        masses = jnp.exp(_logpmf(jnp.arange(1.0, top + 1), mean, dispersion)) / jnp.where(mean == 0, 1, mean)
    if edges[-1] == np.inf:
        some = decay * expm1_ratio(-mean * decay)
        rest = some - masses[:-1].sum()
        far = rest < _LEAST_COMPLEMENT * some

        masses = jnp.append(masses[:-1], jnp.where(far, masses[-1] * _far_tail(top, rate, dispersion, far), rest))
    masses = jnp.append(none, masses if edges[0] else masses * mean)
    return pooled(masses, np.minimum(edges, top + 1))


def _mean(x: Any, weights: Any = None) -> dict[str, Any]:
    return {"mean": moments(x, weights)[0]}


_NEGATIVE_BINOMIAL: dict[str, Any] = {"tails": _tails, "logpdf": _logpmf, "cells": _cells, "support": _COUNTS}


@functools.cache
def Poisson() -> Family:
    """The Poisson distribution with the given `mean`."""
    return Family(**_NEGATIVE_BINOMIAL, discrete=True, start=_mean, ml=_mean, name="Poisson", mean=Positive())


@functools.cache
def NegativeBinomial() -> Family:
    """Its variance is mean + dispersion × mean². R's `size` is 1 / dispersion, and dispersion 0 is the Poisson."""

    def start(x: Any, weights: Any) -> dict[str, Any]:
        mean, variance = moments(x, weights)
        return {"mean": mean, "dispersion": (variance / mean - 1).clip(0.01) / mean}

    options: dict[str, Any] = _NEGATIVE_BINOMIAL | {"mean": Positive(), "dispersion": Positive()}
    return Family(**options, discrete=True, start=start, name="NegativeBinomial")


@functools.cache
def Geometric() -> Family:
    """The failures before the first success: P(k) = prob (1 − prob) ** k."""

    def tails(x: Array, prob: Array) -> tuple[Array, Array]:
        log_above = (x + 1) * jnp.log1p(-prob)
        return -jnp.expm1(log_above), jnp.exp(log_above)

    def cells(edges: np.ndarray, prob: Array) -> Array:
        edges = edges - edges[0]  # it has no memory
        return between(*tails(edges[1:][edges[1:] < np.inf] - 1, prob), edges, _COUNTS)

    def ml(x: Any, weights: Any = None) -> dict[str, Any]:
        return {"prob": 1 / (1 + moments(x, weights)[0])}

    return Family(
        tails=tails,
        logpdf=lambda x, prob: jnp.log(prob) + jax.scipy.special.xlog1py(x, -prob),
        cells=cells,
        support=_COUNTS,
        discrete=True,
        start=ml,
        ml=ml,
        name="Geometric",
        prob=Interval(0, 1),
    )


def ZeroInflated(family: Family) -> Family:
    """A zero with probability `inflation`, and otherwise a count from the family, whose parameters follow."""
    if not isinstance(family, Family):
        raise TypeError(f"ZeroInflated needs a Family such as Poisson(), not {family!r}")
    if not family.discrete or family.support[0] != 0 or "inflation" in family.domains:
        raise ValueError(f"ZeroInflated needs a family of counts from 0 that is not inflated yet, not {family.name}")
    return _zero_inflated(family)


@functools.cache
def _zero_inflated(family: Family) -> Family:
    def tails(x: Array, inflation: Array, **params: Array) -> tuple[Array, Array]:
        below, above = family.tails(x, **params)
        return inflation + (1 - inflation) * below, (1 - inflation) * above

    def logpdf(x: Array, inflation: Array, **params: Array) -> Array:
        plain = family.logpdf(x, **params)
        at_zero = inflation + (1 - inflation) * jnp.exp(plain)
        return jnp.where(x == 0, jnp.log(jnp.where(x == 0, at_zero, 1)), jnp.log1p(-inflation) + plain)

    def cells(edges: np.ndarray, inflation: Array, **params: Array) -> Array:
        if edges[0]:
            return family.cells(edges, **params)
        plain = family.cells(np.union1d(edges, family.span[1]), **params)[: len(edges) - 1]
        return (1 - inflation) * plain + inflation * (edges[:-1] == 0)

    def start(x: Any, weights: Any) -> dict[str, Any]:
        extra = weights * (x == 0) / 2
        return {"inflation": extra.sum(), **(family.start(x, weights - extra) or {})}

    domains: dict[str, Any] = {"inflation": Interval(0, 1), **family.domains}
    return Family(
        tails=tails,
        logpdf=logpdf,
        cells=cells,
        support=family.support,
        discrete=True,
        start=start if family.has_start else None,
        name=f"ZeroInflated({family.name})",
        **domains,
    )
