"""Sums of series and continued fractions, of whatever length they need, that JAX can differentiate in any mode."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

MAX_TERMS = 25_000
_TOLERANCE = 1e-17

Step = Callable[[Array, Array], tuple[Array, Array, Array]]


def sum_terms(step: Step, inverse: Array, wanted: Any = True) -> Array:
    """1 + t₁ + t₂ + ..., or NaN if that takes over MAX_TERMS terms. Entries that are not `wanted` hold no one up.

    `step(n, inverse)` gives the numerator and denominator of tₙ / tₙ₋₁ from the inverse of the last denominator,
    which is all that Steed's form of a continued fraction needs. A fraction stops dead at a whole-number shape, but its
    derivatives go on: so the third value is the numerator's size with that vanishing factor counted as at least 1.
    """

    def pending(state: tuple[Array, ...]) -> Array:
        *_, total, size, size_before = state  # a fraction's terms can be small and large by turns
        return size + size_before > _TOLERANCE * jnp.abs(total)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        n, inverse, term, total, size, _ = state
        numerator, denominator, bound = step(n, inverse)
        inverse = 1 / denominator
        term = term * (numerator * inverse)
        return n + 1, inverse, term, total + term, size * jnp.abs(lax.stop_gradient(bound * inverse)), size

    ones = jnp.ones_like(inverse)
    first = (jnp.ones((), ones.dtype), inverse, ones, ones, *[lax.stop_gradient(ones * wanted)] * 2)
    last = lax.while_loop(lambda state: jnp.any(pending(state)) & (state[0] <= MAX_TERMS), advance, first)
    return last[3] * jnp.where(pending(last), np.nan, 1)


def differentiable(function: Callable[..., Any]) -> Callable[..., Any]:
    """An elementwise function of arrays of one shape, whose loop reverse mode could not pass.

    Its partial derivatives are taken forwards, once, however many directions the caller differentiates in.
    """

    @functools.cache  # the solver differentiates a model many times, and tracing a loop is slow
    def with_partials(moving: tuple[int, ...]) -> Callable[..., Any]:
        def both(*arguments: Array) -> tuple[Any, Any]:
            def of_moving(*moved: Array) -> Any:
                return function(*(dict(enumerate(arguments)) | dict(zip(moving, moved, strict=True))).values())

            def along(direction: Any) -> tuple[Any, Any]:
                point = [arguments[i] for i in moving]
                return jax.jvp(of_moving, point, [jnp.full_like(one, direction[j]) for j, one in enumerate(point)])

            value, partials = jax.vmap(along, out_axes=(None, 0))(np.eye(len(moving)))
            return value, [jax.tree.map(operator.itemgetter(j), partials) for j in range(len(moving))]

        return differentiable(both)

    def rule(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        moving = tuple(i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero))

        def combined(*partials: Array) -> Any:
            return sum(partial * tangents[i] for partial, i in zip(partials, moving, strict=True))

        value, partials = with_partials(moving)(*primals)
        return value, jax.tree.map(combined, *partials)

    wrapped = jax.custom_jvp(jax.jit(function))
    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped
