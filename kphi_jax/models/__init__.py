"""Ready-made models, built with the public decorator alone."""

from kphi_jax.models.binning import binned
from kphi_jax.models.digits import benford, tally_digits
from kphi_jax.models.eqn import parse_eqn, read_eqn
from kphi_jax.models.genetics import abo, hardy_weinberg, linkage
from kphi_jax.models.latent import latent_class
from kphi_jax.models.log_linear import independence, loglinear, quasi_independence, quasi_symmetry, symmetry
from kphi_jax.models.tallying import pool, tally, tally_patterns

__all__ = [
    "abo", "benford", "binned", "hardy_weinberg", "independence", "latent_class", "linkage", "loglinear", "parse_eqn",
    "pool", "quasi_independence", "quasi_symmetry", "read_eqn", "symmetry", "tally", "tally_digits", "tally_patterns",
]  # fmt: skip
