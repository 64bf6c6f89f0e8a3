"""A divergence cell by cell. It does not depend on the model, so all models share one compilation."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.lanes import in_batches

_CAPACITIES = (256, 2**15)


@jax.jit
def _derivatives(divergence: Divergence, q: Array, inner_q: Array, p: Array) -> tuple[Array, Array, Array]:
    def total(q: Array, p: Array) -> Array:
        return jnp.sum(divergence.terms(q, p))

    by_p, bend = jax.jvp(lambda p: jax.grad(total, 1)(q, p), (p,), (jnp.ones_like(p),))
    return jax.grad(total)(inner_q, p), by_p, bend


def cell_derivatives(divergence: Divergence, q: np.ndarray, inner_q: np.ndarray, p: np.ndarray) -> list[np.ndarray]:
    """∂d/∂q at `inner_q`, and ∂d/∂p and ∂²d/∂p² at q, for arrays of one shape."""
    flat = q.ravel(), inner_q.ravel(), p.ravel()
    capacity = _CAPACITIES[p.size > 16 * _CAPACITIES[0]]
    parts = in_batches(lambda cells: _derivatives(divergence, *cells), flat, capacity)
    return [values.reshape(p.shape) for values in parts]


def cell_terms(divergence: Divergence, q: np.ndarray, p: np.ndarray) -> np.ndarray:
    """d(q, p), for vectors of one length."""
    return in_batches(lambda cells: divergence(*cells), (q[:, None], p[:, None]), _CAPACITIES[0])


def empty_cell_leaps(divergence: Divergence, n: np.ndarray, p: np.ndarray) -> np.ndarray:
    """How much less each empty cell would add with half an observation, out of n. No variance allows for that."""
    return cell_terms(divergence, np.zeros(len(p)), p) - cell_terms(divergence, 0.5 / n, p)
