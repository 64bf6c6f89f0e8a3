"""One trust-region Newton step inside a box, in coordinates scaled so that curvatures are about one."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from kphi_jax.core.linalg import solve_definite

LEAST_DAMPING = 1e-12
FLAT = 1e-7  # a curvature smaller than this, of either sign, counts as none
_MAX_TRIES = 60


class Quadratic(NamedTuple):
    """A model of the objective's change, for steps between `down` (≤ 0) and `up`."""

    gradient: Array
    hessian: Array
    down: Array
    up: Array
    pinned: Array  # on a bound, with the gradient pushing outwards
    spending: Array  # (k, k): which directions draw on the same paying share, and the fraction of it they take

    def times(self, step: Array) -> Array:
        return jnp.sum(self.hessian * step, axis=1)

    def decrease(self, step: Array) -> Array:
        return -jnp.sum(step * (self.gradient + 0.5 * self.times(step)))

    def overspends(self, step: Array) -> Array:
        return jnp.any(jnp.sum(self.spending * step, axis=1) > 0.95)


class _Search(NamedTuple):
    tries: Array
    found: Array
    damping: Array
    held: Array  # the directions that are set to a bound
    step: Array
    downhill: Array  # a unit direction of negative curvature, or zeros
    bend: Array  # minus the curvature along it


def _norm(vector: Array) -> Array:
    return jnp.sqrt(jnp.sum(vector**2))


def propose_step(model: Quadratic, radius: Array, height: Array) -> tuple[Array, Array]:
    """A step of about `radius` at most, and whether it is the plain Newton step of a Hessian that is not indefinite.

    `height` is the square root of the objective: a longer step along a direction of unit curvature cannot pay.
    """
    k = len(model.gradient)
    identity = jnp.eye(k)

    def attempt(search: _Search) -> _Search:
        held, damping = search.held, search.damping
        forced = jnp.where(held, search.step, 0)
        matrix = jnp.where(held | held[:, None], identity, model.hessian + damping * identity)
        step, definite = solve_definite(matrix, jnp.where(held, forced, -model.gradient - model.times(forced)))
        length = _norm(step)
        curvature = jnp.sum(step * model.times(step)) / length**2
        boxed = jnp.clip(step, model.down, model.up)
        crossing = ~held & (boxed != step)
        too_long = _norm(boxed) > 1.5 * radius
        hold_more = definite & ~too_long & jnp.any(crossing)
        found = definite & ~too_long & ~hold_more & (model.decrease(step) >= 0) & ~model.overspends(step)
        # Damping adds to the curvature, so this much shortens the step by the factor needed.
        shortening = jnp.where(too_long, jnp.minimum(length / radius - 1, 1e6), 1.0) * jnp.abs(curvature + damping)
        raised = jnp.where(
            definite, jnp.fmax(damping + shortening, 1.5 * damping), jnp.fmax(4 * damping, -2 * curvature)
        )
        return _Search(
            search.tries + 1,
            found,
            jnp.where(found | hold_more, damping, raised),
            jnp.where(hold_more, held | crossing, model.pinned),
            jnp.where(found | hold_more, boxed, 0),
            jnp.where(definite, search.downhill, step / length),
            jnp.where(definite, search.bend, -curvature),
        )

    zero, zeros = jnp.zeros(()), jnp.zeros(k)
    first = _Search(zero, jnp.zeros((), bool), zero + LEAST_DAMPING, model.pinned, zeros, zeros, zero)
    search = lax.while_loop(lambda search: ~search.found & (search.tries < _MAX_TRIES), attempt, first)

    # At a saddle the gradient offers no way out, so follow the negative curvature.
    slope = jnp.where(model.pinned, 0, model.gradient)
    at_saddle = (search.damping > FLAT) & (jnp.abs(jnp.sum(slope * search.downhill)) < 1e-3 * search.bend * height)
    step = search.step
    for sign in (1, -1):
        escape = jnp.clip(search.step + sign * jnp.minimum(radius, height) * search.downhill, model.down, model.up)
        better = at_saddle & (model.decrease(escape) > 2 * model.decrease(step)) & ~model.overspends(escape)
        step = jnp.where(better, escape, step)
    return step, search.found & (search.damping <= FLAT)
