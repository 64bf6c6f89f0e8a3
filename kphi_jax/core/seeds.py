"""From a user's `rng` argument to the sampler's key."""

import enum
import numbers
import secrets
from typing import Any

import jax
import numpy as np


class Purpose(enum.IntEnum):
    """Each use has its own stream, so that data and their resamples may be given the same seed."""

    SAMPLE = 0
    RESAMPLE = 1
    SIMULATE = 2


def seed_from(rng: Any) -> int:
    """An int that, passed as `rng`, repeats the call. A generator is advanced, and None draws fresh entropy."""
    if rng is None:
        return secrets.randbits(53)  # survives JSON readers that hold numbers as float64
    if isinstance(rng, numbers.Integral) and not isinstance(rng, bool):
        if rng < 0:
            raise ValueError(f"rng must not be negative, but is {rng}")
        return int(rng)
    if isinstance(rng, jax.Array):
        rng = np.ravel(jax.random.key_data(rng) if jax.dtypes.issubdtype(rng.dtype, jax.dtypes.prng_key) else rng)
    try:
        return int(np.random.default_rng(rng).integers(2**53))
    except (TypeError, ValueError):
        raise TypeError(f"rng must be None, an int, a NumPy Generator or a JAX key, not {rng!r}") from None


def key_for(seed: int, purpose: Purpose) -> np.ndarray:
    return np.random.SeedSequence(seed, spawn_key=(int(purpose),)).generate_state(2).astype(np.uint64)
