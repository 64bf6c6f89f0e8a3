"""Model selection: which model is closer to the truth, or "cannot tell"."""

from kphi_jax.inference.selection.comparison import Comparison, compare
from kphi_jax.inference.selection.nested import NestedComparison, compare_nested
from kphi_jax.inference.selection.pit import PitComparison, compare_pit, compare_pit_grid
from kphi_jax.inference.selection.population import PopulationRatio, population_ratio, population_ratio_pit
from kphi_jax.inference.selection.ranking import Selection, select

__all__ = [
    "Comparison", "NestedComparison", "PitComparison", "PopulationRatio", "Selection", "compare", "compare_nested",
    "compare_pit", "compare_pit_grid", "population_ratio", "population_ratio_pit", "select",
]  # fmt: skip
