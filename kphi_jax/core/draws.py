"""The samplers as compiled kernels. They depend on the number of cells alone, so all models share them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from kphi_jax.core.alias import multinomial_from_tables
from kphi_jax.core.groups import Groups
from kphi_jax.core.lanes import STRIP, on_cpu, padded, power_of_two, tiled
from kphi_jax.core.philox import Stream
from kphi_jax.core.sampling import chain_of, multinomial


def draw_from_tables(lane: Array, strip: tuple[Array, Array], common: tuple[Any, ...]) -> Array:
    (row, first), (key, *tables) = strip, common
    return multinomial_from_tables(Stream(key, row, first + lane), *tables)


def draw_by_strip(lane: Array, strip: tuple[Any, ...], key: Array) -> Array:
    row, first, chain = strip
    return multinomial(Stream(key, row, first + lane), chain)


def draw_by_row(each: tuple[Any, ...], _: None, key: Array) -> Array:
    row, chain = each
    return multinomial(Stream(key, row, row * 0), chain)


_SAMPLERS: dict[tuple[Any, bool], Callable[..., Array]] = {}


def sampler(function: Callable[..., Array]) -> Callable[..., Array]:
    # Unlike functools.cache, setdefault gives threads that race the same kernel.
    key = (function, on_cpu())
    return _SAMPLERS.get(key) or _SAMPLERS.setdefault(key, tiled(function))


def draw_rows(groups: Groups, probs: np.ndarray, totals: np.ndarray, key: np.ndarray) -> np.ndarray:
    """One sample for each row of probs and totals."""
    counts = np.empty(probs.shape, np.int64)
    capacity = power_of_two((2**14 if on_cpu() else 2**22) / probs.shape[1], STRIP, 2**20)
    for first in range(0, len(counts), capacity):
        part = slice(first, min(first + capacity, len(counts)))
        rows = np.arange(part.start, part.stop, dtype=np.uint64)
        each = padded((rows, chain_of(groups, probs[part], totals[part])), capacity)
        counts[part] = np.asarray(sampler(draw_by_row)(len(rows), each, None, key))[: len(rows)]
    return counts
