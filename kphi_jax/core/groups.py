"""Several independent multinomials laid end to end in one vector of cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Groups:
    """The number of cells in each multinomial. The methods take NumPy or JAX arrays, with any leading axes."""

    sizes: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def of_cell(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.sizes)

    @property
    def opening(self) -> np.ndarray:
        """Which cells are the first of their group."""
        return np.diff(self.of_cell, prepend=-1) > 0

    @property
    def spans(self) -> list[slice]:
        return [slice(end - size, end) for size, end in zip(self.sizes, np.cumsum(self.sizes).tolist(), strict=True)]

    def totals(self, by_cell: Any) -> Any:
        """Sum over each group's cells."""
        if len(set(self.sizes)) == 1:
            return by_cell.reshape(*by_cell.shape[:-1], len(self), self.sizes[0]).sum(axis=-1)
        return by_cell.__array_namespace__().stack([by_cell[..., span].sum(axis=-1) for span in self.spans], axis=-1)

    def spread(self, by_group: Any) -> Any:
        """Repeat each group's value for each of its cells."""
        if len(set(self.sizes)) == 1:
            return by_group.repeat(self.sizes[0], axis=-1)
        return by_group[..., self.of_cell]

    def frequencies(self, counts: Any) -> tuple[Any, Any]:
        """Each cell's share of its group, and its group's share of all observations."""
        xp = counts.__array_namespace__()
        totals = self.totals(counts)
        frequencies = counts / self.spread(xp.where(totals > 0, totals, 1))
        if len(self) == 1:
            return frequencies, xp.ones_like(frequencies)
        n = totals.sum(axis=-1, keepdims=True)
        return frequencies, self.spread(totals / xp.where(n > 0, n, 1))
