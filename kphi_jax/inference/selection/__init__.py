"""Model selection: which model is closer to the truth, or "cannot tell"."""

from kphi_jax.inference.selection.comparison import Comparison, compare
from kphi_jax.inference.selection.pit import PitComparison, compare_pit, compare_pit_grid
from kphi_jax.inference.selection.population import PopulationRatio, population_ratio, population_ratio_pit

__all__ = [
    "Comparison", "PitComparison", "PopulationRatio", "compare", "compare_pit", "compare_pit_grid", "population_ratio",
    "population_ratio_pit",
]  # fmt: skip
