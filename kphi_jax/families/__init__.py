"""Distributions, and the special functions that JAX cannot differentiate."""
