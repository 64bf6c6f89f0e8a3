"""Models of genotype and phenotype counts."""

import functools
import string
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.domains import Interval, Simplex
from kphi_jax.core.limits import whole_number
from kphi_jax.core.model import Model, model

MAX_ALLELES = 200


@functools.cache
def linkage() -> Model:
    """The four phenotypes of an intercross at two linked loci, (2 + θ, 1 − θ, 1 − θ, θ) / 4: the paper's model (4)."""

    def start(counts: Any) -> dict[str, Any]:
        return {"theta": (counts @ np.array([1, -1, -1, 1]) / counts.sum()).clip(0.01, 0.99)}

    @model(cells=["AB", "Ab", "aB", "ab"], start=start, theta=Interval(0, 1))
    def linkage(theta: Array) -> Array:
        return jnp.array([2 + theta, 1 - theta, 1 - theta, theta]) / 4

    return linkage


def hardy_weinberg(alleles: int = 2) -> Model:
    """Genotypes under random mating, in the order of VCF files: AA, AB, BB, AC, BC, CC, ...

    The parameter `p` holds the allele frequencies. Three alleles give the paper's model (6), in another order.
    """
    return _hardy_weinberg(whole_number("alleles", alleles, 2, MAX_ALLELES))


@functools.cache
def _hardy_weinberg(alleles: int) -> Model:
    second, first = np.tril_indices(alleles)
    names, joiner = (string.ascii_uppercase, "") if alleles <= 26 else (list(map(str, range(alleles))), "/")
    copies = np.eye(alleles)[first] + np.eye(alleles)[second]

    def start(counts: Any) -> dict[str, Any]:
        return {"p": counts @ copies / (2 * counts.sum())}

    @model(
        cells=[names[i] + joiner + names[j] for i, j in zip(first, second, strict=True)],
        start=start,
        p=Simplex(alleles),
    )
    def hardy_weinberg(p: Array) -> Array:
        return p[first] * p[second] * np.where(first == second, 1.0, 2.0)

    return hardy_weinberg
