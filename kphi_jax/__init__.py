"""Minimum K_φ-divergence estimation and tests for multinomial models."""

from kphi_jax import core, families, models
from kphi_jax.core.divergences import ML, CressieRead, KPhi
from kphi_jax.core.domains import Interval, Ordered, Positive, Real, Simplex
from kphi_jax.core.model import Model, model
from kphi_jax.core.status import Status
from kphi_jax.inference.batch import KPhiWarning
from kphi_jax.inference.fit_result import Fit
from kphi_jax.inference.fitting import fit
from kphi_jax.inference.goodness import GofResult, gof
from kphi_jax.inference.misfit import lack_of_fit, project

__all__ = [
    "ML", "CressieRead", "Fit", "GofResult", "Interval", "KPhi", "KPhiWarning", "Model", "Ordered", "Positive", "Real", "Simplex",
    "Status", "core", "families", "fit", "gof", "lack_of_fit", "project",
    "model", "models",
]  # fmt: skip
