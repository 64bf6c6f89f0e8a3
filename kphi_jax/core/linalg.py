"""Small symmetric systems without LAPACK, whose batched calls cost more than the arithmetic."""

import jax.numpy as jnp
from jax import Array, lax


def diagonal(matrix: Array) -> Array:
    """`jnp.diag` branches on the platform, and so has no scalar form."""
    return jnp.sum(jnp.where(jnp.eye(len(matrix), dtype=bool), matrix, 0), axis=0)


def solve_definite(matrix: Array, rhs: Array) -> tuple[Array, Array]:
    """Solve matrix @ x = rhs by Gauss-Jordan elimination, and say whether the matrix is positive definite.

    If it is not, the vector returned is instead a direction z with z' matrix z ≤ 0.
    """
    k = len(rhs)
    index = jnp.arange(k)

    def eliminate(state: tuple[Array, Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array, Array]:
        j, rows, rhs, definite, direction = state
        here = index == j
        row = lax.dynamic_index_in_dim(rows, j, 0, keepdims=False)
        column = lax.dynamic_index_in_dim(rows, j, 1, keepdims=False)
        pivot, target = (lax.dynamic_index_in_dim(one, j, keepdims=False) for one in (row, rhs))
        # Above the pivot, the column holds the solution of the leading block, which gives the direction.
        direction = jnp.where(definite, jnp.where(index < j, -column, here.astype(float)), direction)
        reciprocal = 1 / pivot
        row, target = row * reciprocal, target * reciprocal
        rows = jnp.where(here[:, None], row, rows - column[:, None] * row)
        return j + 1, rows, jnp.where(here, target, rhs - column * target), definite & (pivot > 0), direction

    start = (jnp.zeros((), int), matrix, rhs, jnp.ones((), bool), jnp.zeros(k))
    _, _, solution, definite, direction = lax.while_loop(lambda state: state[0] < k, eliminate, start)
    return jnp.where(definite, solution, direction), definite
