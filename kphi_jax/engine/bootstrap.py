"""The loop over all blocks of a bootstrap."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from jax import Array

from kphi_jax.core.lanes import STRIP
from kphi_jax.core.model import Model
from kphi_jax.engine.parallel import parallel_map
from kphi_jax.engine.resampler import Block, Resampler, block_strips, plan_blocks

Summary = TypeVar("Summary")


def over_resamples(
    model: Model,
    resampler: Resampler,
    rows: np.ndarray,
    first: int,
    stop: int,
    digest: Callable[[Block, Array], Summary],
) -> Iterator[tuple[Block, Summary]]:
    """Draw the resamples numbered first to stop of each row, and `digest` each block of counts on its own worker."""
    capacity = block_strips(model)
    blocks, count = plan_blocks(rows, first, stop, capacity, resampler.by_row)
    return parallel_map(
        lambda block: (block, digest(block, resampler.draw(block, capacity))), blocks, count, "resampling"
    )


def store(kept: np.ndarray, block: Block, readings: np.ndarray) -> None:
    """Copy a block's readings (strips, STRIP, ...) to their places in an array of shape (rows, resamples, ...)."""
    if block.rows[0] == block.rows[-1]:
        first, length = block.firsts[0], block.lengths.sum()
        kept[block.rows[0], first : first + length] = readings.reshape(block.size, *readings.shape[2:])[:length]
    else:
        strips, lanes = np.nonzero(np.arange(STRIP) < block.lengths[:, None])
        kept[block.rows[strips], block.firsts[strips] + lanes] = readings[strips, lanes]
