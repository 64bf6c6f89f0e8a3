"""Models of genotype and phenotype counts."""

import functools
import numbers
import string
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.domains import Interval, Simplex
from kphi_jax.core.model import Model, model
from kphi_jax.models.tables import level_labels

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


def hardy_weinberg(alleles: int | Sequence[str] = 2, *, inbreeding: bool = False) -> Model:
    """Genotypes under random mating, in the order of VCF files: AA, AB, BB, AC, BC, CC, ...

    `alleles` is their number or their names, and the parameter `p` holds their frequencies. Three alleles give the
    paper's model (6), in another order. With `inbreeding`, a share `f` from 0 to 1 is homozygous by descent.

    >>> hardy_weinberg(["M", "N"]).cells
    ('MM', 'MN', 'NN')
    """
    if not isinstance(inbreeding, bool | np.bool_):
        raise TypeError(f"inbreeding must be True or False, not {inbreeding!r}: to give it a value, add .fix(f=...)")
    names = level_labels("alleles", alleles, MAX_ALLELES)
    if isinstance(alleles, numbers.Real) and len(names) <= 26:
        names = tuple(string.ascii_uppercase[: len(names)])
    return _hardy_weinberg(names, bool(inbreeding))


@functools.cache
def _hardy_weinberg(names: tuple[str, ...], inbreeding: bool) -> Model:
    second, first = np.tril_indices(len(names))
    joiner = "" if all(len(name) == 1 and name.isalpha() for name in names) else "/"
    copies, same = np.eye(len(names))[first] + np.eye(len(names))[second], first == second

    def start(counts: Any) -> dict[str, Any]:
        p = counts @ copies / (2 * counts.sum())
        if not inbreeding:
            return {"p": p}
        return {"p": p, "f": (1 - (counts * ~same).sum() / counts.sum() / (1 - p @ p + 1e-12)).clip(0.01, 0.99)}

    domains: dict[str, Any] = {"p": Simplex(len(names))} | ({"f": Interval(0, 1)} if inbreeding else {})

    @model(cells=[names[i] + joiner + names[j] for i, j in zip(first, second, strict=True)], start=start, **domains)
    def hardy_weinberg(p: Array, f: Array | None = None) -> Array:
        at_random = p[first] * p[second] * np.where(same, 1.0, 2.0)
        return at_random if f is None else (1 - f) * at_random + f * p[first] * same

    return hardy_weinberg


@functools.cache
def abo() -> Model:
    """The blood groups A, B, AB and O under random mating. `p` holds the frequencies of the alleles A, B and O."""

    def start(counts: Any) -> dict[str, Any]:
        # Bernstein's estimates: the people without an allele have the square of the others' frequency.
        lacking = (counts @ np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0], [1, 1, 1]]) / counts.sum()) ** 0.5
        p = (np.array([1, 1, 0]) + np.array([-1, -1, 1]) * lacking).clip(0.001)
        return {"p": p / p.sum()}

    @model(cells=["A", "B", "AB", "O"], start=start, p=Simplex(3))
    def abo(p: Array) -> Array:
        a, b, o = p
        return jnp.array([a * (a + 2 * o), b * (b + 2 * o), 2 * a * b, o * o])

    return abo
