"""Works on a block's arrays where they lie, so that an accelerator sends back only sums and the doubtful resamples.

On a CPU, NumPy reads the same memory, and needs no compilation.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from kphi_jax.core.lanes import STRIP, on_cpu, padded, take

_jitted = functools.cache(jax.jit)


def in_strips(array: Any) -> Any:
    """From (resamples, ...) to (strips, STRIP, ...)."""
    return (np.asarray(array) if on_cpu() else array).reshape(len(array) // STRIP, STRIP, *array.shape[1:])


def by_strip(function: Callable[..., Any], array: Any, *facts: np.ndarray) -> Any:
    """`function(array, *facts)`, for the strips that have facts. It has to work on NumPy and JAX arrays alike."""
    strips = slice(len(facts[0]))
    if on_cpu():
        return function(array[strips], *facts)
    return take(_jitted(function)(array, *padded(facts, len(array))), strips)


def _lengthened(tree: Any, length: int) -> Any:
    """To one of a few lengths, since each needs a compilation."""
    return padded(tree, 8 ** math.ceil(math.log(max(length, 512), 8)))


def _gather(array: Any, index: Any) -> Any:
    return array[index]


def _scatter(array: Any, index: Any, values: Any) -> Any:
    return array.at[index].set(values)


def fetch(array: Any, index: np.ndarray) -> np.ndarray:
    if on_cpu():
        return np.asarray(array)[index]
    return np.asarray(_jitted(_gather)(array, _lengthened(index, len(index))))[: len(index)].copy()


def patched(array: Any, index: np.ndarray, values: np.ndarray) -> Any:
    if not on_cpu():
        return _jitted(_scatter)(array, *_lengthened((index, values), len(index)))
    copy = np.array(array)
    copy[index] = values
    return copy
