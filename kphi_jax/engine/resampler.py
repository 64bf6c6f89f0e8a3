"""Divides the resamples of many data sets into blocks, and draws them."""

import functools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from kphi_jax.core import alias, draws
from kphi_jax.core.groups import Groups
from kphi_jax.core.lanes import STRIP, on_cpu, padded, power_of_two, take
from kphi_jax.core.model import Model
from kphi_jax.core.sampling import chain_of

_TABLES_FROM = 50_000  # resamples of each row of a batch, below which rows share blocks and do without tables


class Block(NamedTuple):
    """Strips of up to STRIP consecutive resamples, each strip of one row."""

    rows: np.ndarray
    firsts: np.ndarray
    lengths: np.ndarray

    @property
    def size(self) -> int:
        return len(self.rows) * STRIP


def wanted(lengths: Any) -> Any:
    """Which of the (strips, STRIP) places hold a resample that was asked for."""
    return np.arange(STRIP, dtype=np.int16) < lengths.astype(np.int16)[:, None]


def strip_sums(marks: Any) -> Any:
    return marks.sum(axis=1, dtype=np.uint8).astype(int)  # a byte holds STRIP, and is the fastest to add


def block_strips(model: Model) -> int:
    """The strips in a full block: enough to hide the cost of a call, and few enough to stay in cache."""
    m = len(model.cells)
    return power_of_two((2**18 if on_cpu() else 2**25) / (m * STRIP), 1, 512 if on_cpu() else 2**15)


def plan_blocks(rows: np.ndarray, first: int, stop: int, capacity: int, by_row: bool) -> tuple[Iterator[Block], int]:
    """Blocks for the resamples numbered first to stop of each row, and how many blocks there are.

    The plan does not depend on the number of cores, and so neither does any result.
    """
    per_row = -(-(stop - first) // STRIP)
    step = min(capacity, max(-(-per_row * len(rows) // 4), capacity // 8, 1)) if on_cpu() else capacity
    run = per_row if by_row else per_row * len(rows)  # strips that a block may not leave

    def blocks() -> Iterator[Block]:
        for begin in range(0, per_row * len(rows), run):
            for start in range(begin, begin + run, step):
                row, strip = np.divmod(np.arange(start, min(start + step, begin + run)), per_row)
                yield Block(rows[row], first + strip * STRIP, np.minimum(stop - first - strip * STRIP, STRIP))

    return blocks(), per_row * len(rows) // run * -(-run // step)


class Resampler:
    """Draws about `n_resamples` samples from each row. A resample depends on the key, its row and its number."""

    def __init__(
        self, groups: Groups, probs: np.ndarray, totals: np.ndarray, key: np.ndarray, n_resamples: int
    ) -> None:
        self._groups, self._probs, self._totals, self._key = groups, probs, totals, key
        # Building an entry costs about as much as two draws save.
        worthwhile = min(max(n_resamples * probs.shape[1] // 2, 8192), alias.MAX_ENTRIES)
        self._most_entries = worthwhile if len(probs) == 1 or n_resamples >= _TABLES_FROM else 0
        self._tables = functools.lru_cache(maxsize=8)(self._build_tables)
        self._lock = threading.Lock()

    @property
    def by_row(self) -> bool:
        """Whether each block has to keep to one row, because it may use that row's tables."""
        return self._most_entries > 0

    def _build_tables(self, row: int, device: Any) -> tuple[Any, ...] | None:
        chain = chain_of(self._groups, self._probs[row], self._totals[row])
        layout = alias.plan_tables(self._groups, chain)
        if layout.entries > self._most_entries:
            return None
        length = next(size for size in (2**16, alias.MAX_ENTRIES) if size >= layout.entries)
        return self._key, chain, layout, jax.device_put(padded(alias.build_tables(layout, chain), length))

    def draw(self, block: Block, capacity: int) -> Array:
        """Counts of shape (capacity * STRIP, m), left on the device."""
        device = jax.config.jax_default_device  # type: ignore[attr-defined]
        lanes = _lanes(capacity, device)
        places = block.rows.astype(np.uint64), block.firsts.astype(np.uint64)
        if self.by_row:
            with self._lock:
                tables = self._tables(int(block.rows[0]), device)
            if tables is not None:
                return draws.sampler(draws.draw_from_tables)(block.size, lanes, padded(places, capacity), tables)
        rows, inverse = np.unique(block.rows, return_inverse=True)
        chains = take(chain_of(self._groups, self._probs[rows], self._totals[rows]), inverse)
        return draws.sampler(draws.draw_by_strip)(block.size, lanes, padded((*places, chains), capacity), self._key)


@functools.lru_cache(maxsize=64)
def _lanes(strips: int, device: Any) -> Array:
    return jax.device_put(np.tile(np.arange(STRIP, dtype=np.uint64), strips))
