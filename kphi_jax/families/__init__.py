"""Distributions, and the special functions that JAX cannot differentiate."""

from kphi_jax.core.family import Family
from kphi_jax.families.continuous import Beta, Exponential, Gamma, LogNormal, Lomax, Normal, Weibull
from kphi_jax.families.counts import Geometric, NegativeBinomial, Poisson, ZeroInflated
from kphi_jax.families.special import betainc, gammainc, gammaincc
from kphi_jax.families.trials import BetaBinomial, Binomial

__all__ = [
    "Beta", "BetaBinomial", "Binomial", "Exponential", "Family", "Gamma", "Geometric", "LogNormal", "Lomax",
    "NegativeBinomial", "Normal", "Poisson", "Weibull", "ZeroInflated", "betainc", "gammainc", "gammaincc",
]  # fmt: skip
