"""Runs a jaxpr on a tile of problems with the lanes as every array's last axis.

`jax.vmap` puts them first, which leaves a model's own short axes as the ones that the CPU would have to vectorise.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Literal

from kphi_jax.core.lanes.scalarize import CALLS, ELEMENTWISE, REDUCTIONS, by_role, literal_value
from kphi_jax.core.vector_math import VECTORIZED, elementwise, stored

_FOLD = 8


class Lanes(NamedTuple):
    """A value that differs between problems. Any other value is shared by all."""

    array: Array


def _wide(value: Any, lanes: int) -> Array:
    if isinstance(value, Lanes):
        return value.array
    return lax.broadcast_in_dim(value, (*jnp.shape(value), lanes), range(jnp.ndim(value)))


def run_trailing(closed: Any, arguments: Sequence[Any], lanes: int) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(atom: Any) -> Any:
        return literal_value(atom) if isinstance(atom, Literal) else values[atom]

    for eqn in jaxpr.eqns:
        results = _equation(eqn, [read(atom) for atom in eqn.invars], lanes)
        values.update(zip(eqn.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def on_leading_axis(closed: Any, axes: Sequence[int | None]) -> Any:
    """The same function as `jax.vmap` of the jaxpr."""

    def run(*arguments: Array) -> list[Array]:
        lanes = len(arguments[0])
        moved = [
            one if axis is None else Lanes(jnp.moveaxis(one, 0, -1)) for one, axis in zip(arguments, axes, strict=True)
        ]
        return [jnp.moveaxis(_wide(result, lanes), -1, 0) for result in run_trailing(closed, moved, lanes)]

    return run


def _equation(eqn: Any, operands: list[Any], lanes: int) -> list[Any]:
    name, params = eqn.primitive.name, eqn.params
    varying = [isinstance(operand, Lanes) for operand in operands]
    if name in CALLS:
        return run_trailing(params[CALLS[name]], operands, lanes)

    def bind(*arrays: Any) -> list[Any]:
        results = eqn.primitive.bind(*arrays, **eqn.primitive.get_bind_params(params))
        return results if eqn.primitive.multiple_results else [results]

    if not any(varying):
        return bind(*operands)
    if name == "while":
        return _while(params, operands, lanes)
    arrays = [operand.array if isinstance(operand, Lanes) else operand for operand in operands]
    shape = (*eqn.outvars[0].aval.shape, lanes) if eqn.outvars else ()
    match name:  # the primitives whose rule under vmap would move the lanes to the front
        case "broadcast_in_dim":
            return [Lanes(lax.broadcast_in_dim(arrays[0], shape, (*params["broadcast_dimensions"], len(shape) - 1)))]
        case "squeeze" | "reshape" if name == "squeeze" or params["dimensions"] is None:
            return [Lanes(arrays[0].reshape(shape))]
        case "transpose":
            return [Lanes(arrays[0].transpose(*params["permutation"], len(shape) - 1))]
        case "concatenate" | "stack":
            join, axis = (jnp.stack, params["axis"]) if name == "stack" else (jnp.concatenate, params["dimension"])
            return [Lanes(join([_wide(operand, lanes) for operand in operands], axis))]
        case "dynamic_slice" if not any(varying[1:]):
            starts = [*arrays[1:], jnp.zeros_like(arrays[1])]
            return [Lanes(lax.dynamic_slice(arrays[0], starts, shape, allow_negative_indices=False))]
        case "dot_general" if all(varying) and all(one.dtype == jnp.float64 and one.size for one in arrays):
            return [Lanes(_product(arrays, params["dimension_numbers"]).reshape(shape))]
        case _ if name in REDUCTIONS and arrays[0].dtype == jnp.float64 and arrays[0].size:
            folded = arrays[0]
            for axis in params["axes"]:
                folded = _fold(REDUCTIONS[name][0], folded, axis)
            return [Lanes(folded.reshape(shape))]
        case _ if name in ELEMENTWISE or name == "add_any":
            wide = [
                jnp.broadcast_to(_wide(one, lanes), shape) if isinstance(one, Lanes) or jnp.ndim(one) else one
                for one in operands
            ]
            result = elementwise(eqn.primitive, wide, params)
            return [Lanes(stored.fun(result) if name in VECTORIZED else result)]
    return list(map(Lanes, jax.vmap(bind, [-1 if one else None for one in varying], -1)(*arrays)))


def _product(arrays: Sequence[Array], dimensions: Any) -> Array:
    """A matrix product for each lane, in shape (batch, left, right, 1, lanes)."""
    left, right = (
        stored.fun(by_role(x, summed, batch, 1)) for x, summed, batch in zip(arrays, *dimensions, strict=True)
    )
    if left.shape[2] > _FOLD:
        return _fold(lax.add_p, left[:, :, None] * right[:, None], 3)
    return sum(left[:, :, None, i : i + 1] * right[:, None, :, i : i + 1] for i in range(left.shape[2]))  # type: ignore[return-value]


def _fold(primitive: Any, array: Array, axis: int) -> Array:
    """Reduce an axis to length 1 by combining slices, since XLA would reduce one lane at a time."""
    leftovers: list[Array] = []
    while (length := array.shape[axis]) > 1:
        array, ways = stored.fun(array), min(length, _FOLD)
        step = length // ways
        leftovers += [lax.slice_in_dim(array, i, i + 1, axis=axis) for i in range(step * ways, length)]
        array = functools.reduce(
            primitive.bind, [lax.slice_in_dim(array, i * step, (i + 1) * step, axis=axis) for i in range(ways)]
        )
    return functools.reduce(primitive.bind, leftovers, array)


def _while(params: dict, operands: list[Any], lanes: int) -> list[Any]:
    tested, split = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    state = operands[split:]

    def goes_on(state: list[Any]) -> Any:
        return run_trailing(params["cond_jaxpr"], [*operands[:tested], *state], lanes)[0]

    def advance(state: list[Any]) -> list[Any]:
        return run_trailing(params["body_jaxpr"], [*operands[tested:split], *state], lanes)

    def widened(state: list[Any], varying: list[bool]) -> list[Any]:
        return [Lanes(_wide(one, lanes)) if varies else one for one, varies in zip(state, varying, strict=True)]

    varying = _varying_carries(params, [isinstance(one, Lanes) for one in operands])
    state = widened(state, varying)
    running = goes_on(state)
    if not isinstance(running, Lanes) and not jnp.ndim(running):  # a counter decides, so no lane has to wait
        return lax.while_loop(goes_on, lambda state: widened(advance(state), varying), state)

    def body(carry: tuple[Array, list[Lanes]]) -> tuple[Array, list[Lanes]]:
        running, state = carry

        def updated(new: Any, old: Lanes) -> Lanes:
            # A loop that was itself vmapped has a test with axes, which lead those of every carry.
            mask = jnp.expand_dims(running, range(running.ndim - 1, old.array.ndim - 1))
            return Lanes(jnp.where(mask, _wide(new, lanes), old.array))

        after = list(map(updated, advance(state), state))
        return _wide(goes_on(after), lanes), after

    return lax.while_loop(
        lambda carry: carry[0].any(), body, (_wide(running, lanes), widened(state, [True] * len(state)))
    )[1]


def _varying_carries(params: dict, varying: list[bool]) -> list[bool]:
    """Which of a loop's carries come to depend on a value that differs between problems."""
    body, split = params["body_jaxpr"].jaxpr, params["cond_nconsts"] + params["body_nconsts"]
    carries = varying[split:]
    while True:
        flags = [*varying[params["cond_nconsts"] : split], *carries]
        reached = {variable for variable, varies in zip(body.invars, flags, strict=True) if varies}
        for eqn in body.eqns:
            if any(not isinstance(atom, Literal) and atom in reached for atom in eqn.invars):
                reached.update(eqn.outvars)
        after = [
            was or (not isinstance(out, Literal) and out in reached)
            for was, out in zip(carries, body.outvars, strict=True)
        ]
        if after == carries:
            return carries
        carries = after
