"""Fixed-length buffers, so that any number of problems runs on one compilation."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from kphi_jax.core.precision import float64


def power_of_two(wanted: float, least: int, most: int) -> int:
    """The largest power of two that is no more than wanted, kept between the limits."""
    return min(max(2 ** math.floor(math.log2(max(wanted, 1))), least), most)


def padded(tree: Any, length: int) -> Any:
    """Fill each array up with copies of its first entry, a problem that is no harder than the real ones."""

    def pad(array: np.ndarray) -> np.ndarray:
        if len(array) == length:
            return array
        buffer = np.empty((length, *array.shape[1:]), array.dtype)
        buffer[: len(array)], buffer[len(array) :] = array, array[0]
        return buffer

    return jax.tree.map(pad, tree)


def take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda array: np.asarray(array)[index], tree)


def joined(trees: list[Any]) -> Any:
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def in_batches(kernel: Callable[[Any], Any], each: Any, capacity: int) -> Any:
    """A kernel for `capacity` rows, applied to any number."""
    rows = len(jax.tree.leaves(each)[0])
    with float64():
        parts = [kernel(padded(take(each, slice(i, i + capacity)), capacity)) for i in range(0, rows, capacity)]
    return take(joined(parts), slice(rows))
