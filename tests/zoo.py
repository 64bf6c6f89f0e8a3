"""Models written as a user would. Tests share them, so that each is compiled once in a process."""

import json
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import kphi_jax as kp

PAPER = json.loads((Path(__file__).parent / "data" / "paper_values.json").read_text())
RAO = [125, 18, 20, 34]
linkage = kp.models.linkage()


@kp.model(t=kp.Simplex(3))
def three_alleles(t):
    a, b, c = t
    return jnp.array([a * a, b * b, c * c, 2 * a * b, 2 * a * c, 2 * b * c])


@kp.model(cells=["AA", "AB", "BB"], p=kp.Interval(0, 1))
def two_alleles(p):
    return jnp.array([p * p, 2 * p * (1 - p), (1 - p) ** 2])


@kp.model(groups=[3, 2], p=kp.Interval(0, 1))
def two_samples(p):
    """Genotypes from one sample, and single alleles from another."""
    return jnp.array([p * p, 2 * p * (1 - p), (1 - p) ** 2, p, 1 - p])


@kp.model()
def die():
    return np.array([0.5, 0.3, 0.2])


@kp.model(a=kp.Real(), b=kp.Real(), c=kp.Real())
def redundant(a, b, c):
    """Only a + b and c matter."""
    return jax.nn.softmax(jnp.array([0, a + b, 2 * (a + b), c, 2 * c]))


def binomial(trials):
    counts = np.arange(trials + 1)
    ways = np.array([float(math.comb(trials, k)) for k in counts])
    return kp.model(p=kp.Interval(0, 1))(lambda p: ways * p**counts * (1 - p) ** (trials - counts))
