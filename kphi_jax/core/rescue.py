"""The last resort for a data set on which Newton's method failed."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from kphi_jax.core.objective import Objective

_STEPS = 200


def rescue(objective: Objective, start: Array) -> Array:
    """A better start, from L-BFGS in unbounded coordinates. Only Newton's method can certify where it leads."""
    import optax  # slow to import, and seldom needed

    space, typical = objective.manifold.space, objective.manifold.typical
    units = jnp.where(space.unbounded, typical, 1.0)

    def loss(coordinates: Array) -> Array:
        return objective(space.constrain(coordinates * units)) / objective.unit

    solver = optax.lbfgs(linesearch=optax.scale_by_backtracking_linesearch(max_backtracking_steps=30))

    def advance(_: Array, state: tuple) -> tuple:
        coordinates, memory = state
        value, gradient = jax.value_and_grad(loss)(coordinates)
        update, memory = solver.update(gradient, memory, coordinates, value=value, grad=gradient, value_fn=loss)
        return jnp.where(loss(coordinates + update) <= value, coordinates + update, coordinates), memory

    # A bound is at infinity in these coordinates, with no gradient to leave it by.
    inset = 1e-4 * typical
    first = space.unconstrain(optax.projections.projection_box(start, space.low + inset, space.high - inset)) / units
    return space.constrain(lax.fori_loop(0, _STEPS, advance, (first, solver.init(first)))[0] * units)
