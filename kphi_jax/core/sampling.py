"""Multinomial draws, as a chain of binomials: each cell takes its count from what the earlier cells left."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from kphi_jax.core.binomial import binomial
from kphi_jax.core.groups import Groups
from kphi_jax.core.philox import Stream


class Chain(NamedTuple):
    """For each cell, the binomial that gives its count."""

    chance: Any  # the smaller of the chances to fall in this cell and to fall in a later one
    flipped: Any  # the chance is that of falling in a later cell
    arrivals: Any  # a group's observations, at its first cell


def chain_of(groups: Groups, probs: Any, totals: Any) -> Chain:
    """From NumPy or JAX arrays (..., m) and (..., groups). A cell of probability 0 has a chance of exactly 0."""
    xp = probs.__array_namespace__()
    later = []
    for span in groups.spans:
        tails = xp.flip(xp.cumsum(xp.flip(probs[..., span], axis=-1), axis=-1), axis=-1)
        later += [tails[..., 1:], xp.zeros_like(tails[..., :1])]
    rest = xp.concatenate(later, axis=-1)
    chance = xp.minimum(probs, rest) / xp.where(probs + rest > 0, probs + rest, 1)
    return Chain(chance, rest < probs, groups.spread(totals) * groups.opening)


def follow(chain: Chain, draw: Callable[[Array, Array], Array]) -> Array:
    """One vector of counts, where `draw(cell, trials)` is a binomial with the cell's chance."""

    def take(left: Array, cell: Array) -> tuple[Array, Array]:
        left = left + chain.arrivals[cell]
        drawn = draw(cell, left)
        count = jnp.where(chain.flipped[cell], left - drawn, drawn)
        return left - count, count

    left, counts = lax.scan(take, jnp.zeros(()), jnp.arange(len(chain.chance) - 1))
    return jnp.append(counts, left + chain.arrivals[-1])


def multinomial(stream: Stream, chain: Chain) -> Array:
    return follow(chain, lambda cell, trials: binomial(stream, cell, trials, chain.chance[cell]))
