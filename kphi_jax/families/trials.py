"""Families for the number of successes in a fixed number of trials."""

import functools
import itertools
import math
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.domains import Interval
from kphi_jax.core.family import Family
from kphi_jax.core.limits import whole_number
from kphi_jax.families.continuous import moments
from kphi_jax.families.counts import MAX_UNROLLED, pooled

MAX_TRIALS = 10_000


def Binomial(trials: int) -> Family:
    """Independent trials that each succeed with probability `prob`."""
    return _successes(whole_number("trials", trials, 1, MAX_TRIALS), False)


def BetaBinomial(trials: int) -> Family:
    """Trials with mean `prob` and a `correlation` between any two, which is 1 / (1 + a + b), and 0 for the binomial."""
    return _successes(whole_number("trials", trials, 2, MAX_TRIALS), True)


def _first_draws(trials: int, prob: Array, correlation: Any) -> Array:
    """The urn's first success and first failure. Kept out of logarithms, their derivatives hold on the bounds."""
    k, prob = np.arange(trials + 1), prob[..., None]
    mixed = prob * (1 - prob) * (1 - jnp.asarray(correlation)[..., None])
    return jnp.where(k == 0, 1 - prob, jnp.where(k == trials, prob, mixed))


def _log_later_draws(trials: int, prob: Array, correlation: Any) -> Array:
    """The rest of the probabilities of 0 to `trials` successes, along a last axis."""
    correlation = jnp.asarray(correlation)[..., None]

    def rising(share: Any) -> Array:
        logs = jnp.cumsum(jnp.log(share * (1 - correlation) + np.arange(1, trials) * correlation), axis=-1)
        return jnp.concatenate([jnp.zeros((*logs.shape[:-1], 2)), logs], axis=-1)

    factorials = np.array([math.lgamma(k + 1) for k in range(trials + 1)])
    ways = factorials[-1] - factorials - factorials[::-1]
    return ways + rising(prob[..., None]) + rising(1 - prob[..., None])[..., ::-1] - rising(1)[..., -1:]


def _masses(trials: int, prob: Array, correlation: Any) -> Array:
    first = _first_draws(trials, prob, correlation)
    if trials > MAX_UNROLLED:
        masses = first * jnp.exp(_log_later_draws(trials, prob, correlation))
        return masses / masses.sum(axis=-1, keepdims=True)  # removes the rounding that all have in common

    def rising(share: Any) -> list[Any]:
        factors = (share * (1 - correlation) + j * correlation for j in range(1, trials))
        return [1.0, *itertools.accumulate(factors, operator.mul, initial=1.0)]

    wins, losses, scale = rising(prob), rising(1 - prob), 1 / rising(1)[-1]
    later = [wins[k] * losses[trials - k] * (scale * math.comb(trials, k)) for k in range(trials + 1)]
    return first * jnp.stack(jnp.broadcast_arrays(*later), axis=-1)


@functools.cache
def _successes(trials: int, correlated: bool) -> Family:
    values = np.arange(trials + 1)

    def tails(x: Array, prob: Array, correlation: Any = 0.0) -> tuple[Array, Array]:
        masses, counted = _masses(trials, prob, correlation), values <= x[..., None]
        return (masses * counted).sum(axis=-1), (masses * ~counted).sum(axis=-1)

    def logpdf(x: Array, prob: Array, correlation: Any = 0.0) -> Array:
        logs = jnp.log(_first_draws(trials, prob, correlation)) + _log_later_draws(trials, prob, correlation)
        return jnp.where(values == x[..., None], logs, 0).sum(axis=-1) + 0 * x

    def cells(edges: np.ndarray, prob: Any, correlation: Any = 0.0) -> Array:
        return pooled(_masses(trials, jnp.asarray(prob), correlation), edges)

    def start(x: Any, weights: Any = None) -> dict[str, Any]:
        mean, variance = moments(x, weights)
        if not correlated:
            return {"prob": mean / trials}
        excess = variance / (mean * (1 - mean / trials)) - 1
        return {"prob": mean / trials, "correlation": (excess / (trials - 1)).clip(0.01 / trials, 0.99)}

    domains: dict[str, Any] = dict.fromkeys(["prob", "correlation"][: 1 + correlated], Interval(0, 1))
    return Family(
        tails=tails,
        logpdf=logpdf,
        cells=cells,
        support=(0, trials),
        discrete=True,
        start=start,
        ml=None if correlated else start,
        name=f"{'Beta' * correlated}Binomial({trials})",
        **domains,
    )
