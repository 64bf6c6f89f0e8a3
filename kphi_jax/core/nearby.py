"""The cheap first pass over resamples: gradient-only steps from a fit that they all lie near."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.linalg import diagonal
from kphi_jax.core.objective import Manifold, Objective

MAX_STEPS = 30


class Anchor(NamedTuple):
    """What the resamples of one data set share."""

    point: Array
    probs: Array
    inverse: Array  # of the Hessian there, along the point's chart
    offset: Array  # a small lopsided first move, so that a symmetric resample cannot settle on a saddle
    floor: Array  # the size of the objective for a chance misfit
    tolerance: Array  # the relative gain below which a refit is finished


class _State(NamedTuple):
    steps: Array
    finished: Array
    converged: Array
    flat: Array
    place: Array
    last_place: Array
    last_gradient: Array
    last_pull: Array
    inverse: Array


class Refit(NamedTuple):
    point: Array
    probs: Array
    value: Array  # NaN if the minimum was not reached, and the resample needs Newton's method
    flat: Array  # the objective curved far less than at the anchor, as it does between two minima


def refit_nearby(objective: Objective, anchor: Anchor) -> Refit:
    """The minimum next to the anchor. It is found by projected BFGS, from the anchor's inverse Hessian."""
    space = objective.manifold.space
    k = space.dimension
    if k == 0:
        return Refit(anchor.point, anchor.probs, objective.of_probs(anchor.probs), jnp.zeros((), bool))
    chart = space.chart(anchor.point)
    low, high = chart.pick(space.inner_low), chart.pick(space.inner_high)

    def point_at(place: Array) -> Array:
        return chart.rebalance(chart.put(place))

    def dot(a: Array, b: Array) -> Array:
        return jnp.sum(a * b, axis=-1)

    def advance(state: _State) -> _State:
        place = state.place
        gradient = jax.grad(lambda place: objective(point_at(place)))(place)
        pinned = ((place <= low) & (gradient > 0)) | ((place >= high) & (gradient < 0))
        gradient = jnp.where(pinned, 0, gradient)
        inverse = jnp.where(np.tri(k, dtype=bool), state.inverse, state.inverse.T)  # so only one half is computed
        pull = dot(inverse, gradient)

        moved, turned, pulled = place - state.last_place, gradient - state.last_gradient, pull - state.last_pull
        curvature, expected = dot(moved, turned), dot(turned, pulled)
        # The update is dropped where the objective bends the wrong way, which could lead it to a saddle.
        weight = jnp.where((curvature > 0.02 * expected) & (curvature < 20 * expected), 1 / curvature, 0)
        partner = weight * (0.5 * (1 + weight * expected) * moved - pulled)
        inverse = inverse + moved[:, None] * partner + partner[:, None] * moved
        remaining = dot(gradient, pull)
        step = pull = pull + moved * dot(partner, gradient) + partner * dot(moved, gradient)
        if k > 1:
            # Holding one direction fixed changes the inverse by this rank-one term. Several share the correction.
            multipliers = jnp.where(pinned, pull / diagonal(inverse), 0) / jnp.maximum(jnp.sum(pinned.astype(float)), 1)
            step = pull - dot(jnp.where(np.tri(k, dtype=bool), inverse, inverse.T), multipliers)

        converged = remaining <= anchor.tolerance * anchor.floor
        finished = converged | ~(remaining < 1e4 * anchor.floor * k) | (state.steps >= MAX_STEPS)
        flat = state.flat | (curvature < 0) | (curvature > 2.5 * expected)
        place_after = jnp.clip(place - jnp.where(pinned, 0, step), low, high)
        return _State(state.steps + 1, finished, converged, flat, place_after, place, gradient, pull, inverse)

    first = jnp.clip(chart.pick(anchor.point) + anchor.offset, low, high)
    no = jnp.zeros((), bool)
    start = _State(jnp.ones(()), no, no, no, first, first, jnp.zeros(k), jnp.zeros(k), anchor.inverse)
    end = lax.while_loop(lambda state: ~state.finished, advance, start)
    point = space.snap(point_at(end.place), chart)
    probs = objective.manifold.probs(point)
    value = objective.of_probs(probs)
    # Gradients alone cannot tell a minimum from a plateau that a long step has landed on.
    downhill = value <= objective.of_probs(anchor.probs) + anchor.tolerance * anchor.floor
    reached = end.converged & downhill & jnp.all(~chart.payer | (point > 0))
    return Refit(point, jnp.maximum(probs, 0), jnp.where(reached, value, jnp.nan), end.flat)


def expected_hessian(manifold: Manifold, divergence: Divergence, totals: Array, point: Array) -> tuple[Array, ...]:
    """The Hessian for counts that fit the point exactly, with the chart's reaches, the probabilities and the unit."""
    space, groups = manifold.space, manifold.groups
    chart = space.chart(point)
    inside = space.inside(point, chart)
    probs, jacobian = jax.vmap(lambda direction: jax.jvp(manifold.probs, (inside,), (direction,)), 1, (None, 0))(
        chart.basis
    )
    # No resample is nearer to an empty cell than half an observation, however steep the divergence is there.
    shares = jnp.maximum(probs, 0.5 / groups.spread(jnp.maximum(totals, 1)))
    slopes = jax.grad(lambda p: jnp.sum(divergence.terms(shares, p)))
    exact = Objective(manifold, divergence, groups.spread(totals) * jnp.maximum(probs, 0))
    weighted = jacobian * (exact.weights * jax.jvp(slopes, (shares,), (jnp.ones_like(shares),))[1])
    return weighted @ jacobian.T, chart.pick(jnp.maximum(jnp.abs(point), manifold.typical)), probs, exact.unit
