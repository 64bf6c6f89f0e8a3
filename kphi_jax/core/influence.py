"""The influence matrix G: how the estimate moves with the observed frequencies (Theorem 1)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.groups import Groups
from kphi_jax.core.linalg import diagonal
from kphi_jax.core.objective import Manifold, Objective

ALMOST_EMPTY = 1e-100  # gives the one-sided derivative at an empty cell, where that is finite


class Local(NamedTuple):
    """The derivatives at a fit from which all first-order inference follows, along the directions of its chart."""

    basis: Array  # (size, k)
    free: Array  # (k,): the direction is not held at a bound
    jacobian: Array  # (k, m)
    hessian: Array  # (k, k), never damped
    mixed: Array  # (k, m): the derivative of the gradient in the frequencies
    stiffness: Array  # (k,): the curvature of a direction that the data determine well

    def respond(self, push: Any) -> Any:
        """How the whole point moves when the gradient changes by each column of `push`. Pinned directions stay."""
        xp = push.__array_namespace__()
        both = self.free[..., None] & self.free[..., None, :]
        hessian = xp.where(both, self.hessian, xp.eye(self.free.shape[-1]))
        stretch = xp.abs(xp.linalg.diagonal(hessian))[..., None] ** -0.5  # so that units do not affect the pivoting
        scaled = stretch * hessian * stretch.mT
        return -self.basis @ (stretch * xp.linalg.solve(scaled, stretch * xp.where(self.free[..., None], push, 0)))


def cross_curvature(divergence: Divergence, q: Array, p: Array) -> Array:
    """∂²d/∂q∂p for each cell. For K_φ it is −(v′(q) + v′(p))."""
    return jax.jvp(lambda q: jax.grad(lambda p: jnp.sum(divergence.terms(q, p)))(p), (q,), (jnp.ones_like(q),))[1]


def variance_frequencies(groups: Groups, divergence: Divergence, counts: Any) -> Any:
    """The frequencies inside v′. Where that is infinite at 0, an empty cell counts as half an observation."""
    xp = counts.__array_namespace__()
    totals = groups.spread(groups.totals(counts))
    floor = 0.5 / xp.where(totals > 0, totals, 1) if divergence.steep_at_empty else ALMOST_EMPTY
    return xp.where(counts > 0, groups.frequencies(counts)[0], floor)


def local_derivatives(manifold: Manifold, divergence: Divergence, counts: Array, point: Array) -> Local:
    space, objective = manifold.space, Objective(manifold, divergence, counts)
    chart = space.chart(point)
    inside = space.inside(point, chart)
    _, _, hessian, jacobian = objective.expand(inside, chart)
    q = variance_frequencies(manifold.groups, divergence, counts)
    cross = objective.weights * cross_curvature(divergence, q, manifold.probs(inside))
    mixed = jnp.where(manifold.possible, jacobian * cross, 0)
    reach = chart.pick(jnp.where(space.unbounded, manifold.typical, jnp.maximum(jnp.abs(point), manifold.typical)))
    free = chart.pick(space.on_bound(point)) == 0
    stiffness = objective.unit / reach**2
    # Coefficients of covariates that are not centred each matter by themselves, and yet can go far together.
    coefficient = (chart.pick(space.unbounded) > 0) & (diagonal(hessian) > 1e-3 * stiffness)
    return Local(jnp.asarray(chart.basis), free, jacobian, hessian, mixed, jnp.where(coefficient, 1e-3, 1) * stiffness)
