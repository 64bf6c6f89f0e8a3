"""Exact binomial draws without tables, for any number of trials up to 2^53 and a chance of at most one half."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kphi_jax.core.philox import Stream
from kphi_jax.core.vector_math import exp, log, log1p, polynomial

SMALL_MEAN = 10.0  # from here on, the hat of the rejection method is valid
_LONGEST_WALK = 80  # for a small mean, the chance of a larger count is under 1e-40
_MAX_ATTEMPTS = 500  # each succeeds more than half of the time
_TABULATED = 16
_STIRLING_ERRORS = np.array(
    [math.lgamma(x) - (x - 0.5) * math.log(x) + x - 0.5 * math.log(2 * math.pi) for x in range(1, _TABULATED + 1)]
)


def binomial(stream: Stream, cell: Array, trials: Array, chance: Array) -> Array:
    small = trials * chance < SMALL_MEAN
    by_walking = _invert(stream, cell, jnp.where(small, trials, 0), chance)
    return jnp.where(small, by_walking, _reject(stream, cell, trials, chance, skip=small))


def _invert(stream: Stream, cell: Array, trials: Array, chance: Array) -> Array:
    """Walk up the distribution function from zero."""
    odds, last = chance / (1 - chance), jnp.minimum(trials, _LONGEST_WALK)

    def walk(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, mass, left = state
        mass = mass * ((trials - count) * odds / (count + 1))
        return count + 1, mass, left - mass

    at_zero = exp(trials * log1p(-chance))
    start = (jnp.zeros(()), at_zero, stream.uniforms(cell)[0] - at_zero)
    return lax.while_loop(lambda state: (state[2] > 0) & (state[0] < last), walk, start)[0]


class Hat(NamedTuple):
    """The envelope of Hörmann's transformed rejection (BTRS, 1993), with counts measured from the mode."""

    trials: Array
    mode: Array
    a: Array
    b: Array
    centre: Array
    height: Array
    tilt: Array
    error_at_mode: Array

    @classmethod
    def over(cls, trials: Array, chance: Array) -> "Hat":
        mean = trials * chance
        deviation = jnp.sqrt(mean * (1 - chance))
        b = 1.15 + 2.53 * deviation
        mode = jnp.floor(mean + chance)
        tilt = log((trials - mode + 1) * chance / ((mode + 1) * (1 - chance)))
        a, height = -0.0873 + 0.0248 * b + 0.01 * chance, (2.83 + 5.1 / b) * deviation
        return cls(trials, mode, a, b, mean - mode + 0.5, height, tilt, _stirling_errors(mode, trials))

    def propose(self, uniform: Array) -> tuple[Array, Array]:
        """A count's distance from the mode, and the hat there relative to the mode's probability."""
        u = uniform - 0.5
        steepness = 1 / (0.5 - jnp.abs(u))
        distance = jnp.floor((2 * self.a * steepness + self.b) * u + self.centre)
        return distance, self.height / (self.a * steepness**2 + self.b)

    def log_mass(self, distance: Array) -> Array:
        """log P(mode + distance) / P(mode), arranged so that no terms of the size of `trials` cancel."""
        count = self.mode + distance
        successes = (count + 0.5) * log1p(distance / (self.mode + 1))
        failures = (self.trials - count + 0.5) * log1p(-distance / (self.trials - self.mode + 1))
        return distance * self.tilt - successes - failures + self.error_at_mode - _stirling_errors(count, self.trials)


def _stirling_errors(count: Array, trials: Array) -> Array:
    """What Stirling's formula misses of log count! + log (trials − count)!."""

    def error(x: Array) -> Array:
        reciprocal = 1 / (x + 1)
        series = reciprocal * polynomial([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188], reciprocal**2)
        place = jnp.clip(x, 0, _TABULATED - 1).astype(jnp.int32)
        return jnp.where(x < _TABULATED, jnp.asarray(_STIRLING_ERRORS).at[place].get(mode="promise_in_bounds"), series)

    return error(count) + error(trials - count)


def _reject(stream: Stream, cell: Array, trials: Array, chance: Array, skip: Array) -> Array:
    hat = Hat.over(trials, chance)

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        first, second = stream.uniforms(cell, state[0])
        distance, ceiling = hat.propose(first)
        count = hat.mode + distance
        return (
            state[0] + 1,
            (count >= 0) & (count <= trials) & (second * ceiling <= exp(hat.log_mass(distance))),
            count,
        )

    start = (jnp.ones((), int), skip | jnp.isnan(chance), jnp.zeros(()))
    return lax.while_loop(lambda state: ~state[1] & (state[0] < _MAX_ATTEMPTS), attempt, start)[2]
