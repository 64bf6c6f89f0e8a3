"""The one function that every estimator minimises, and its derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.chart import Chart
from kphi_jax.core.divergences import Divergence
from kphi_jax.core.groups import Groups
from kphi_jax.core.space import Space

NEGATIVE_TOLERANCE = 1e-9  # a tail cell computed as 1 minus the rest can round below 0


@dataclass(frozen=True, eq=False)
class Manifold:
    """A checked model as the solver sees it."""

    probs: Callable[[Array], Array]  # of a flat point
    space: Space
    groups: Groups
    possible: np.ndarray  # False for a structural zero
    typical: np.ndarray  # for each entry of a point, a change that matters


class Expansion(NamedTuple):
    """The objective to second order, along the directions of a chart."""

    value: Array
    gradient: Array
    hessian: Array
    jacobian: Array  # (k, m), of the probabilities


class Objective:
    """Σ_g (n_g / n) d(q_g, p_g) for one data set, as a function of the parameters."""

    def __init__(self, manifold: Manifold, divergence: Divergence, counts: Array) -> None:
        self.manifold, self.divergence, self.n = manifold, divergence, counts.sum()
        self.frequencies, self.weights = manifold.groups.frequencies(counts)

    def of_probs(self, probs: Array) -> Array:
        # A structural zero's term is a constant, and may be infinite.
        terms = self.divergence.terms(self.frequencies, probs)
        total = jnp.sum(jnp.where(self.manifold.possible, self.weights * terms, 0))
        return total + jnp.where(jnp.all(probs >= -NEGATIVE_TOLERANCE), 0.0, jnp.inf)

    def with_probs(self, point: Array) -> tuple[Array, Array]:
        probs = self.manifold.probs(point)
        return self.of_probs(probs), probs

    def __call__(self, point: Array) -> Array:
        return self.with_probs(point)[0]

    @property
    def unit(self) -> Array:
        return divergence_unit(self.divergence, self.frequencies, self.weights)

    def expand(self, point: Array, chart: Chart) -> Expansion:
        def gradient(point: Array) -> tuple[tuple[Array, Array], Array]:
            (total, probs), slope = jax.value_and_grad(self.with_probs, has_aux=True)(point)
            return (chart.project(slope), probs), total

        def along(direction: Array) -> tuple[Any, ...]:
            return jax.jvp(gradient, (point,), (direction,), has_aux=True)

        (slope, _), (hessian, jacobian), total = jax.vmap(along, 1, (None, 0, None))(chart.basis)
        k = len(slope)
        return Expansion(total, slope, jnp.where(np.tri(k, dtype=bool), hessian, hessian.T), jacobian)


def divergence_unit(divergence: Divergence, frequencies: Array, weights: Array) -> Array:
    """The size of a gross misfit, and roughly of n times a chance one. Every tolerance is relative to it."""
    return 4 * jnp.sum(weights * divergence.terms(frequencies, frequencies / 2))


def statistic(divergence: Divergence, groups: Groups, counts: Array, probs: Array) -> Array:
    """n K for a K_φ-divergence, and 2 n D for a power divergence."""
    frequencies, _ = groups.frequencies(counts)
    terms = divergence.terms(frequencies, probs) + divergence.penalties(frequencies, probs)
    return divergence.statistic_factor * jnp.sum(groups.totals(counts) * groups.totals(terms))
