"""Minimum K_φ-divergence estimation and tests for multinomial models."""

from kphi_jax import core, families, models
from kphi_jax.core.divergences import ML, CressieRead, KPhi
from kphi_jax.core.domains import Interval, Ordered, Positive, Real, Simplex
from kphi_jax.core.family import Family
from kphi_jax.core.model import Model, model
from kphi_jax.core.status import Status
from kphi_jax.inference.batch import KPhiWarning
from kphi_jax.inference.fit_result import Fit
from kphi_jax.inference.fitting import fit
from kphi_jax.inference.goodness import gof
from kphi_jax.inference.intervals import confint
from kphi_jax.inference.misfit import lack_of_fit, project
from kphi_jax.inference.planning import power, sample_size
from kphi_jax.inference.selection import (
    compare,
    compare_nested,
    compare_pit,
    compare_pit_grid,
    population_ratio,
    population_ratio_pit,
    select,
)
from kphi_jax.inference.weighted_chi2 import weighted_chi2
from kphi_jax.report.plots import calibration as plot_calibration
from kphi_jax.study import Study

__all__ = [
    "ML",
    "CressieRead",
    "Family",
    "Fit",
    "Interval",
    "KPhi",
    "KPhiWarning",
    "Model",
    "Ordered",
    "Positive",
    "Real",
    "Simplex",
    "Status",
    "Study",
    "compare",
    "compare_nested",
    "compare_pit",
    "compare_pit_grid",
    "confint",
    "core",
    "families",
    "fit",
    "gof",
    "lack_of_fit",
    "model",
    "models",
    "plot_calibration",
    "population_ratio",
    "population_ratio_pit",
    "power",
    "project",
    "sample_size",
    "select",
    "weighted_chi2",
]
