"""The influence matrix G: how the estimate moves with the observed frequencies (Theorem 1)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.objective import Objective

ALMOST_EMPTY = 1e-100  # gives the one-sided derivative at an empty cell, where that is finite


class Local(NamedTuple):
    """The derivatives at a fit from which all first-order inference follows, along the directions of its chart."""

    basis: Array  # (size, k)
    free: Array  # (k,): the direction is not held at a bound
    jacobian: Array  # (m, k)
    hessian: Array  # (k, k), never damped
    mixed: Array  # (k, m): the derivative of the gradient in the frequencies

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


def local_derivatives(objective: Objective, point: Array, floor: Array | float) -> Local:
    """`floor` stands in for an empty cell's frequency in the mixed derivative."""
    space = objective.manifold.space
    chart = space.chart(point)
    inside = space.inside(point, chart.payer)
    _, _, hessian, jacobian = objective.expand(inside, chart)
    q = jnp.where(objective.frequencies > 0, objective.frequencies, floor)
    cross = objective.weights * cross_curvature(objective.divergence, q, objective.manifold.probs(inside))
    mixed = jnp.where(objective.manifold.possible, jacobian.T * cross, 0)
    return Local(chart.basis, chart.pick(space.on_bound(point)) == 0, jacobian, hessian, mixed)
