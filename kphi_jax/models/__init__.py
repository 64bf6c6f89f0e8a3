"""Ready-made models, built with the public decorator alone."""

from kphi_jax.models.genetics import hardy_weinberg, linkage

__all__ = ["hardy_weinberg", "linkage"]
