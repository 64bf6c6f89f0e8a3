"""A family's functions at every value of many samples, each sample with its own parameters.

Samples are cut into strips of one width, so that a new sample size needs no new compilation.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kphi_jax.core.family import Family
from kphi_jax.core.lanes import in_batches

WIDTH = 64
_STRIPS_PER_CALL = 512
_MAGNITUDE_BITS = np.int64(2**63 - 1)


def filled(x: np.ndarray, length: int) -> np.ndarray:
    """Each row lengthened with copies of its last value."""
    return np.pad(x, ((0, 0), (0, length - x.shape[1])), mode="edge")


@functools.lru_cache(maxsize=256)
def _kernel(function: Callable[..., Any], family: Family) -> Callable[..., Any]:
    return jax.jit(jax.vmap(lambda arguments: function(family, *arguments)))


def _by_strip(function: Callable[..., Any], family: Family, points: np.ndarray, *values: np.ndarray) -> Any:
    """`function(family, point, *strips)` for arrays of shape (rows, n). Its results have shape (rows, strips, ...)."""
    strips = -(-values[0].shape[1] // WIDTH)
    each = points.repeat(strips, axis=0), *(filled(one, strips * WIDTH).reshape(-1, WIDTH) for one in values)
    results = in_batches(_kernel(function, family), each, _STRIPS_PER_CALL)
    return [one.reshape(len(points), strips, *one.shape[1:]) for one in results]


def _unstripped(by_strip: np.ndarray, n: int) -> np.ndarray:
    """From (rows, strips, ..., WIDTH) to (rows, ..., n)."""
    moved = np.moveaxis(by_strip, 1, -2)
    return moved.reshape(*moved.shape[:-2], by_strip.shape[1] * WIDTH)[..., :n]


def _tails(family: Family, point: Array, x: Array) -> tuple[Array, Array]:
    return family.tails(x, **family.space.unflatten(point))


def tails(family: Family, x: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
    """F(x) and 1 − F(x)."""
    return [_unstripped(one, x.shape[1]) for one in _by_strip(_tails, family, points, x)]


def _along(function: Callable[[Array], Array], basis: Array) -> Callable[[Array], Array]:
    """The derivatives of a function along each column of the basis, on a new leading axis."""
    return lambda point: jax.vmap(lambda direction: jax.jvp(function, (point,), (direction,))[1], 1)(basis)


def log_density_derivatives(family: Family, x: Array, point: Array, basis: Array) -> tuple[Array, Array, Array]:
    """Of shapes (n,), (k, n) and (k, k, n)."""

    def log_density(point: Array) -> Array:
        return family.logpdf(x, **family.space.unflatten(point))

    score = _along(log_density, basis)
    return log_density(point), score(point), _along(score, basis)(point)


def _scores(family: Family, point: Array, x: Array, weights: Array) -> tuple[Array, Array]:
    _, scores, bends = log_density_derivatives(family, x, point, family.space.chart(point).basis)
    return scores, -jnp.sum(weights * bends, axis=-1)


def scores_and_information(
    family: Family, x: np.ndarray, weights: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The scores (rows, k, n), and the mean observed information (rows, k, k)."""
    length = -(-len(weights) // WIDTH) * WIDTH
    spread = np.broadcast_to(np.pad(weights, (0, length - len(weights))), (len(x), length))
    scores, information = _by_strip(_scores, family, points, x, spread)
    return _unstripped(scores, x.shape[1]), information.sum(axis=1)


def _ordinal(bits: Array) -> Array:
    """Between a float's bits and a whole number of the same rank. It is its own inverse."""
    return jnp.where(bits < 0, bits ^ _MAGNITUDE_BITS, bits)


def _midway(low: Array, high: Array) -> Array:
    """Half of the floats between the two lie on either side, so 64 halvings close any bracket, on any scale."""
    low, high = (_ordinal(lax.bitcast_convert_type(end, jnp.int64)) for end in (low, high))
    return lax.bitcast_convert_type(_ordinal((low >> 1) + (high >> 1) + (low & high & 1)), jnp.float64)


def _quantile(family: Family, fitted: Array, level: Array, guess: Array) -> tuple[Array, Array, Array]:
    space = family.space
    params = space.unflatten(fitted)

    def improve(state: tuple[Array, ...]) -> tuple[Array, ...]:
        iteration, x, low, high, _ = state
        excess = family.cdf(x, **params) - level
        # Far out a formula may overflow to NaN, and then the way leads back to the guess.
        beyond = jnp.where(jnp.isnan(excess), x > guess, excess > 0)
        low, high = jnp.where(beyond, low, x), jnp.where(beyond, x, high)
        newton, midway = x - excess * jnp.exp(-family.logpdf(x, **params)), _midway(low, high)
        done = (jnp.abs(excess) < 1e-13) | (midway == low) | (newton == x) & (jnp.abs(excess) < 1e-6)
        trusted = (low < newton) & (newton < high) & (iteration < 16)
        return iteration + 1, jnp.where(done, x, jnp.where(trusted, newton, midway)), low, high, done

    low, high = (jnp.asarray(end, float) for end in family.support)
    start: tuple[Array, ...] = jnp.zeros((), int), guess, low, high, jnp.zeros((), bool)
    edge = lax.while_loop(lambda state: ~state[4] & (state[0] < 90), improve, start)[1]
    slopes = _along(lambda point: family.cdf(edge, **space.unflatten(point)), space.chart(fitted).basis)(fitted)
    return edge, family.logpdf(edge, **params), slopes


def quantiles(family: Family, levels: np.ndarray, guesses: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
    """F⁻¹(levels) and the log density there, of shape (rows, levels), and ∂F/∂θ there, of shape (rows, levels, k)."""
    each = points.repeat(len(levels), axis=0), np.tile(levels, len(points)), guesses.ravel()
    return [one.reshape(guesses.shape + one.shape[1:]) for one in in_batches(_kernel(_quantile, family), each, 512)]
