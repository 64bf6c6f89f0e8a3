"""Turns a jaxpr on small arrays into a graph of scalar operations."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import Literal

from kphi_jax.core.lanes import moves
from kphi_jax.core.lanes.graph import Graph, Node, NotScalarizable, Scalar, ancestors

ELEMENTWISE = {
    "abs", "add", "and", "atan2", "ceil", "clamp", "convert_element_type", "cos", "cosh", "digamma", "div", "eq",
    "erf", "erf_inv", "erfc", "exp", "exp2", "expm1", "floor", "ge", "gt", "integer_pow", "is_finite", "le", "lgamma",
    "log", "log1p", "logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "polygamma", "pow", "rem", "rsqrt",
    "select_n", "sign", "sin", "sinh", "sqrt", "square", "sub", "tan", "tanh", "atan",
    # Newer JAX builds its special functions from these.
    "cospi", "one_minus_square", "polynomial", "round", "shift_left", "shift_right_arithmetic", "shift_right_logical",
    "sinpi", "xor",
}  # fmt: skip
REDUCTIONS = {
    "reduce_sum": (lax.add_p, 0), "reduce_prod": (lax.mul_p, 1), "reduce_max": (lax.max_p, -np.inf),
    "reduce_min": (lax.min_p, np.inf), "reduce_and": (lax.and_p, True), "reduce_or": (lax.or_p, False),
}  # fmt: skip
_RUNNING = {"cumsum": lax.add_p, "cumprod": lax.mul_p, "cummax": lax.max_p, "cummin": lax.min_p}
_SCATTERS = {"scatter": None, "scatter-add": lax.add_p, "scatter_add": lax.add_p}
CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_MAX_ARRAY = 8192
_MAX_UNROLLED = 64


def boxed(values: Sequence[Scalar], shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(values, object, len(values)).reshape(shape)


def literal_value(literal: Any) -> np.ndarray:
    return np.asarray(literal.val, literal.aval.dtype)


def by_role(x: Any, summed: Sequence[int], batch: Sequence[int], trailing: int = 0) -> Any:
    """One side of a `dot_general` in shape (batch, kept, summed), with any `trailing` axes after those."""
    rank = x.ndim - trailing
    kept = [axis for axis in range(rank) if axis not in (*summed, *batch)]
    sizes = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, kept, summed)]
    return x.transpose([*batch, *kept, *summed, *range(rank, x.ndim)]).reshape(*sizes, *x.shape[rank:])


def _constant(value: Any, dtype: Any = None) -> np.ndarray:
    array = np.asarray(value, dtype)
    return boxed(list(array.ravel()), array.shape)


def _unboxed(arrays: Sequence[np.ndarray]) -> list[Scalar]:
    return [one for array in arrays for one in array.flat]


def _like(values: Sequence[Scalar], arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    ends = np.cumsum([array.size for array in arrays])
    return [boxed(values[end - array.size : end], array.shape) for end, array in zip(ends, arrays, strict=True)]


class Scalarizer:
    """Interprets jaxprs on NumPy arrays of nodes. `NotScalarizable` means that plain `vmap` has to do."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._running: list[Scalar] = [np.True_]  # for each enclosing loop, whether this problem is still in it

    def call(self, closed: Any, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        jaxpr = closed.jaxpr
        for variable in (*jaxpr.constvars, *(out for eqn in jaxpr.eqns for out in eqn.outvars)):
            if variable.aval.size > _MAX_ARRAY or getattr(variable.aval.dtype, "kind", "?") not in "fiub":
                raise NotScalarizable("an array is too large, or not of real numbers")
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        values.update((v, _constant(c, v.aval.dtype)) for v, c in zip(jaxpr.constvars, closed.consts, strict=True))

        def read(atom: Any) -> np.ndarray:
            return _constant(literal_value(atom)) if isinstance(atom, Literal) else values[atom]

        for eqn in jaxpr.eqns:
            results = self._equation(eqn, [read(atom) for atom in eqn.invars])
            values.update(zip(eqn.outvars, results if eqn.primitive.multiple_results else [results], strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _equation(self, eqn: Any, operands: list[np.ndarray]) -> Any:
        name, params = eqn.primitive.name, eqn.params
        if name in CALLS:
            return self.call(params[CALLS[name]], operands)
        if name == "while":
            return self._while(params, operands)
        if name in moves.MOVES:
            return moves.MOVES[name](*operands, **params)
        if eqn.primitive.multiple_results:
            raise NotScalarizable(name)
        shape, dtype = eqn.outvars[0].aval.shape, eqn.outvars[0].aval.dtype
        if name in ELEMENTWISE or (name == "bitcast_convert_type" and operands[0].shape == shape):
            return self._map(eqn.primitive, dtype, operands, params)
        if name == "add_any":
            return self._map(lax.add_p, dtype, operands, {})
        if name in REDUCTIONS:
            return self._reduce(*REDUCTIONS[name], dtype, operands[0], params["axes"])
        if name in _RUNNING:
            return self._accumulate(_RUNNING[name], dtype, operands[0], params["axis"], params["reverse"])
        if name in _SCATTERS:
            return self._scatter(eqn, _SCATTERS[name], *operands)
        match name:
            case "iota":
                return _constant(np.indices(shape)[params["dimension"]], dtype)
            case "gather":
                return moves.gather(eqn, *operands)
            case "dot_general":
                return self._dot(dtype, operands, params["dimension_numbers"]).reshape(shape)
        raise NotScalarizable(name)

    def _map(self, primitive: Any, dtype: Any, operands: Sequence[np.ndarray], params: dict) -> np.ndarray:
        operands = np.broadcast_arrays(*operands)
        apply = functools.partial(self.graph.apply, primitive, dtype, **params)
        return boxed(list(map(apply, *(operand.flat for operand in operands))), operands[0].shape)

    def _reduce(self, primitive: Any, neutral: Any, dtype: Any, x: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        x = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
        shape = x.shape[: x.ndim - len(axes)]
        runs = (list(x[(*index, ...)].flat) or [dtype.type(neutral)] for index in np.ndindex(shape))
        return boxed([self.graph.combine(primitive, run) for run in runs], shape)

    def _accumulate(self, primitive: Any, dtype: Any, x: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
        step = np.frompyfunc(functools.partial(self.graph.apply, primitive, dtype), 2, 1)
        flipped = (axis,) if reverse else ()
        return np.flip(step.accumulate(np.flip(x, flipped), axis=axis), flipped)

    def _dot(self, dtype: Any, operands: Sequence[np.ndarray], dimensions: tuple) -> np.ndarray:
        sides = [
            by_role(self._map(lax.convert_element_type_p, dtype, [x], {}), *axes)
            for x, *axes in zip(operands, *dimensions, strict=True)
        ]
        if sides[0].size * sides[1].shape[1] > 4 * _MAX_ARRAY:
            raise NotScalarizable("a matrix product is too large")
        products = self._map(lax.mul_p, dtype, [sides[0][:, :, None], sides[1][:, None]], {})
        return self._reduce(lax.add_p, 0, dtype, products, [3])

    def _scatter(self, eqn: Any, merge: Any, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        result = x.flatten()
        for target, update in zip(moves.scatter_targets(eqn, x, indices, updates), updates.flat, strict=True):
            if target >= 0:
                result[target] = update if merge is None else self.graph.combine(merge, [result[target], update])
        return result.reshape(x.shape)

    def _while(self, params: dict, operands: list[np.ndarray]) -> list[np.ndarray]:
        """Unroll a loop whose trip count is known. Any other runs until every problem in the tile has left it."""
        graph, split = self.graph, params["cond_nconsts"] + params["body_nconsts"]
        state = operands[split:]
        if params["cond_jaxpr"].out_avals[0].shape:
            raise NotScalarizable("a loop was vmapped")

        def goes_on(state: list[np.ndarray]) -> Scalar:
            return self.call(params["cond_jaxpr"], [*operands[: params["cond_nconsts"]], *state])[0][()]

        def advance(state: list[np.ndarray]) -> list[np.ndarray]:
            return self.call(params["body_jaxpr"], [*operands[params["cond_nconsts"] : split], *state])

        depth = len(self._running)
        carries = [graph.node("carry", (), one.dtype, depth) for one in (np.True_, *_unboxed(state))]
        inner = _like(carries[1:], state)
        if len(ancestors([goes_on(inner)], lambda node: False)) == 2 and not isinstance(goes_on(state), Node):
            unrolled = state  # the test looks at one counter alone
            for _ in range(_MAX_UNROLLED):
                if isinstance(test := goes_on(unrolled), Node):
                    break
                if not test:
                    return unrolled
                unrolled = advance(unrolled)

        firsts = [graph.combine(lax.and_p, [self._running[-1], goes_on(state)]), *_unboxed(state)]
        self._running.append(carries[0])
        after = advance(inner)
        self._running.pop()
        nexts = [graph.combine(lax.and_p, [carries[0], goes_on(after)])]
        nexts += [graph.select(carries[0], new, old) for new, old in zip(_unboxed(after), carries[1:], strict=True)]
        borrowed = [node for node in ancestors(nexts, lambda node: node.depth < depth) if node.depth < depth]
        loop = graph.node("loop", [*firsts, *borrowed], None, depth - 1, carries=carries, nexts=nexts)
        results = [graph.node("result", [loop], one.dtype, depth - 1, position=i) for i, one in enumerate(carries)]
        return _like(results[1:], state)
