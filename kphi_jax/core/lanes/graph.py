"""A program as a graph of scalar operations, with constants folded and repeated work shared."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax import lax


class NotScalarizable(Exception):
    """The program is too large for scalar form, or uses a primitive that has none."""


@dataclass(eq=False, slots=True)
class Node:
    """An operation's result. Nodes are numbered so that operands come first."""

    number: int
    primitive: Any  # a JAX primitive, or "input", "carry", "loop" or "result"
    operands: tuple[Any, ...]
    dtype: Any
    depth: int  # of the innermost loop on which it depends
    params: dict[str, Any] = field(default_factory=dict)


Scalar = Any  # a Node, or a NumPy scalar for a constant

_FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs, "sign": np.sign,
    "max": np.maximum, "min": np.minimum, "and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert,
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "is_finite": np.isfinite, "exp": np.exp, "log": np.log, "sqrt": np.sqrt, "floor": np.floor,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else np.fix(a / b),
}  # fmt: skip
# What these count against the budget, since each compiles to many operations.
_EXPANDED = {
    "exp": 8, "polynomial": 8, "log": 12, "log1p": 12, "pow": 20, "erf": 25, "erfc": 25, "lgamma": 50, "digamma": 50,
    "polygamma": 100,
}  # fmt: skip
_COMMUTATIVE = {"add", "mul", "max", "min", "and", "or", "eq", "ne"}


def _is(value: Scalar, constant: float) -> bool:
    return not isinstance(value, Node) and value == constant


def absolute_of(value: Scalar) -> Scalar:
    """x if the value is |x|, and otherwise None."""
    return value.operands[0] if isinstance(value, Node) and value.primitive is lax.abs_p else None


class Graph:
    """Builds nodes, and gives up past a budget."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._made = 0
        self._known: dict[Any, Node] = {}

    def node(self, primitive: Any, operands: Sequence[Scalar], dtype: Any, depth: int, **params: Any) -> Node:
        self._made += _EXPANDED.get(getattr(primitive, "name", ""), 1)
        if self._made > self._budget:
            raise NotScalarizable("too many operations")
        return Node(self._made, primitive, tuple(operands), dtype, depth, params)

    def apply(self, primitive: Any, dtype: np.dtype, *operands: Scalar, **params: Any) -> Scalar:
        name = primitive.name
        nodes = [operand for operand in operands if isinstance(operand, Node)]
        if not nodes and name in _FOLDS:
            with np.errstate(all="ignore"):
                return dtype.type(_FOLDS[name](*operands))
        if (simpler := self._simplify(name, dtype, operands, params)) is not None:
            return simpler
        keys = [one.number if isinstance(one, Node) else (one.dtype, one.tobytes()) for one in operands]
        variant = params.get("y"), params.get("rounding_method")
        key = (name, dtype, frozenset(keys) if name in _COMMUTATIVE else tuple(keys), variant)
        if key not in self._known:
            depth = max((node.depth for node in nodes), default=0)
            self._known[key] = self.node(primitive, operands, dtype, depth, **params)
        return self._known[key]

    def select(self, condition: Scalar, if_true: Scalar, if_false: Scalar) -> Scalar:
        return self.apply(lax.select_n_p, if_true.dtype, condition, if_false, if_true)

    def combine(self, primitive: Any, values: Sequence[Scalar]) -> Scalar:
        return functools.reduce(lambda a, b: self.apply(primitive, a.dtype, a, b), values)

    def _simplify(self, name: str, dtype: np.dtype, operands: Sequence[Scalar], params: dict[str, Any]) -> Scalar:
        """Most of a small array program is selection by constants, and sums and products with 0 or 1."""
        first, last = operands[0], operands[-1]
        if name in _COMMUTATIVE and not isinstance(first, Node):
            first, last = last, first
        constant = not isinstance(first, Node)
        match name:
            case "select_n" if constant:
                return operands[1 + int(first)]
            case "select_n" if all(
                one is last or (not isinstance(last, Node) and _is(one, last)) for one in operands[1:]
            ):
                return last
            case "convert_element_type" if constant or first.dtype == dtype:
                return first.astype(dtype) if constant else first
            case "add" | "sub" | "or" if _is(last, 0):
                return first
            case "mul" | "div" if _is(last, 1):
                return first
            case "mul" | "and" if _is(last, 0):
                return last
            case "div" if _is(first, 0):
                return first
            case "and" | "or" if dtype.kind == "b" and _is(last, 1):
                return first if name == "and" else last
            case "max" | "min" if _is(last, -np.inf if name == "max" else np.inf):
                return first
            case "integer_pow" if params["y"] in (0, 1):
                return first if params["y"] else dtype.type(1)
            case "square" if (inner := absolute_of(first)) is not None:
                return self.apply(lax.square_p, dtype, inner)
            case "pow" if not isinstance(last, Node) and abs(last) <= 64 and last % 1 == 0:
                return self.apply(lax.integer_pow_p, dtype, first, y=int(last))
        return None


def ancestors(roots: Sequence[Scalar], stop: Callable[[Node], bool]) -> list[Node]:
    """The nodes that the roots need, operands first. A node at which to `stop` is listed, but its operands are not."""
    found: dict[int, Node] = {}
    waiting = list(roots)
    while waiting:
        node = waiting.pop()
        if isinstance(node, Node) and node.number not in found:
            found[node.number] = node
            if not stop(node):
                waiting.extend(node.operands)
    return [found[number] for number in sorted(found)]
