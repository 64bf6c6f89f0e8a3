"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random numbers as a pure function of a key and a counter.

A resample's numbers depend on its own coordinates alone, so no way of dividing the work can change them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.vector_math import stored

_LOW = np.uint64(0xFFFFFFFF)
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)
_DRAWS_PER_CELL = 4096


def philox(key: Any, counter: tuple[Any, Any, Any, Any]) -> tuple[Any, Any, Any, Any]:
    """Four 32-bit words from a key of two and a counter of four, each held in a uint64."""
    (a, b, c, d), first, second = counter, key[0], key[1]
    for _ in range(10):
        left, right = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = (right >> 32) ^ b ^ first, right & _LOW, (left >> 32) ^ d ^ second, left & _LOW
        first, second = (first + _KEY_STEPS[0]) & _LOW, (second + _KEY_STEPS[1]) & _LOW
    return a, b, c, d


class Stream(NamedTuple):
    """The random numbers of one resample of one data set. All fields are uint64."""

    key: Array  # two 32-bit words
    row: Array
    number: Array

    def uniforms(self, cell: Array, attempt: Array | int = 0) -> tuple[Array, Array]:
        """Two independent uniforms strictly between 0 and 1."""
        place = (cell * _DRAWS_PER_CELL + attempt).astype(jnp.uint64)
        a, b, c, d = philox(self.key, (self.number & _LOW, self.number >> 32, self.row & _LOW, place & _LOW))
        return stored(_uniform(a, b)), stored(_uniform(c, d))


def _uniform(high: Array, low: Array) -> Array:
    return (((high << 21) | (low >> 11) | 1).astype(jnp.int64)).astype(float) * 2.0**-53
