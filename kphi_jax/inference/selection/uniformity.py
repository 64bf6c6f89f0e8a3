"""How far cell counts are from even, for any number of cells and samples on one compilation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.influence import ALMOST_EMPTY
from kphi_jax.engine.cells import cell_derivatives, cell_terms, empty_cell_leaps


def cell_counts(below: np.ndarray, bins: int) -> np.ndarray:
    """(rows, bins): how many values of F(x) lie in each (i / bins, (i + 1) / bins]. NaN counts as the first cell."""
    cells = np.clip(np.ceil(np.nan_to_num(below) * bins).astype(int) - 1, 0, bins - 1)
    cells += np.arange(len(below))[:, None] * bins
    return np.bincount(cells.ravel(), minlength=len(below) * bins).reshape(-1, bins)


@dataclass(frozen=True, eq=False)
class Uniformity:
    """Counts of shape (..., bins) that add up to n. Few of them differ, so each is worked out once."""

    counts: np.ndarray
    n: float

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, places = np.unique(self.counts, return_inverse=True)
        return values / self.n, np.full(len(values), 1 / self.counts.shape[-1]), places.reshape(self.counts.shape)

    def divergences(self, divergence: Divergence) -> np.ndarray:
        shares, even, places = self._table
        return cell_terms(divergence, shares, even)[places].sum(axis=-1)

    def leaps(self, divergence: Divergence) -> np.ndarray:
        """How far each divergence would fall if its empty cells held half an observation."""
        empty = np.count_nonzero(self.counts == 0, axis=-1)
        if not divergence.leaps_at_empty or not empty.any():
            return np.zeros(empty.shape)
        return empty * empty_cell_leaps(divergence, np.array([self.n]), np.array([1 / self.counts.shape[-1]]))

    def slopes(self, divergence: Divergence) -> np.ndarray:
        """The divergence's derivatives in the shares.

        The term that a rule gives an empty cell has none. Where only the slope is infinite, the cell counts as 1/2.
        """
        shares, even, places = self._table
        inner = np.where(shares > 0, shares, 0.5 / self.n if divergence.steep_at_empty else ALMOST_EMPTY)
        slopes = cell_derivatives(divergence, shares, inner, even)[0]
        return np.where((shares == 0) & bool(divergence.empty_rule), 0, slopes)[places]
