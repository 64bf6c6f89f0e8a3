"""The loop over all blocks of a bootstrap."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from kphi_jax.engine.parallel import parallel_map
from kphi_jax.engine.refitter import Refitter
from kphi_jax.engine.resampler import Block, Resampler, block_strips, plan_blocks, wanted

Summary = TypeVar("Summary")


def over_resamples(
    resampler: Resampler,
    refitters: Sequence[Refitter],
    rows: np.ndarray,
    numbers: range,
    digest: Callable[..., Summary],
) -> Iterator[tuple[Block, Summary]]:
    """Draw these resamples of each row. Each block's worker calls `digest` with it and each refitter's readings."""
    capacity = block_strips(refitters[0].model)
    blocks, count = plan_blocks(rows, numbers.start, numbers.stop, capacity, resampler.by_row)

    def work(block: Block) -> tuple[Block, Summary]:
        for refitter in refitters:
            refitter.rehearse(capacity)
        counts = resampler.draw(block, capacity)
        return block, digest(block, *(refitter(block, counts) for refitter in refitters))

    return parallel_map(work, blocks, count, "resampling")


def store(kept: np.ndarray, block: Block, readings: Any) -> None:
    """Copy a block's readings (strips, STRIP, ...) to their places in an array of shape (rows, resamples, ...)."""
    readings = np.asarray(readings)
    if block.rows[0] == block.rows[-1]:
        first, length = block.firsts[0], block.lengths.sum()
        kept[block.rows[0], first : first + length] = readings.reshape(-1, *readings.shape[2:])[:length]
    else:
        strips, lanes = np.nonzero(wanted(block.lengths))
        kept[block.rows[strips], block.firsts[strips] + lanes] = readings[strips, lanes]
