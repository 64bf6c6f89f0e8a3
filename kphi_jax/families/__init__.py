"""Distributions, and the special functions that JAX cannot differentiate."""

from kphi_jax.families.continuous import Exponential, LogNormal, Lomax, Normal, Weibull

__all__ = ["Exponential", "LogNormal", "Lomax", "Normal", "Weibull"]
