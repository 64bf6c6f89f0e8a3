"""Which of a plan's blocks a store holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kphi_jax.core.limits import whole_number
from kphi_jax.study.block_file import Address, is_intact
from kphi_jax.study.grid import MAX_BLOCKS, Plan
from kphi_jax.study.store import Store


@dataclass(frozen=True)
class Shard:
    """Every `count`-th block of the whole study, so that all shards get a like mix of cheap and dear cells."""

    index: int = 0
    count: int = 1

    @classmethod
    def read(cls, given: Any) -> "Shard":
        try:
            index, count = map(int, given.split("/")) if isinstance(given, str) else given
        except (TypeError, ValueError):
            raise ValueError(f"shard must be 'I/N' or (I, N), such as '3/10', not {given!r}") from None
        count = whole_number("the shard count N", count, 1, MAX_BLOCKS)
        # Schedulers count from 0 or from 1, and either way N jobs then cover the study.
        return cls(whole_number("the shard number I", index, 0, count) % count, count)

    def owns(self, place: int) -> bool:
        return place % self.count == self.index

    def of(self, flags: np.ndarray) -> np.ndarray:
        """Its own entries of an array of shape (cells, blocks)."""
        return flags.reshape(-1)[self.index :: self.count]

    def missing(self, finished: np.ndarray) -> Iterator[tuple[int, int]]:
        """The cell and number of each of its blocks that is not finished."""
        places = range(self.index, finished.size, self.count)
        return (divmod(place, finished.shape[1]) for place in places if not finished.flat[place])


def take_inventory(store: Store, study: str, plan: Plan, shard: Shard) -> tuple[np.ndarray, int]:
    """Flags of shape (cells, blocks) for the finished blocks, and how many are damaged.

    Only the shard's own blocks are read and checked, since otherwise N shards would each read the whole study.
    """
    finished, damaged = np.zeros((plan.n_cells, plan.blocks_per_cell), bool), 0
    for cell, flags in enumerate(finished):
        key = plan.key(cell)
        for number in store.numbers(key):
            if number < len(flags):
                mine = shard.owns(cell * len(flags) + number)
                flags[number] = not mine or is_intact(Address(study, key, number), store.read(key, number))
                damaged += not flags[number]
    return finished, damaged
