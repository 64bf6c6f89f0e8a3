"""Runs a scalar graph on a tile of problems: each scalar becomes a vector with one lane for each problem."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from kphi_jax.core.lanes.graph import Node, Scalar, absolute_of, ancestors
from kphi_jax.core.vector_math import VECTORIZED, elementwise, stored, upper_tail

_CHEAP = {
    "abs", "add", "and", "convert_element_type", "eq", "ge", "gt", "integer_pow", "is_finite", "le", "lt", "max",
    "min", "mul", "ne", "neg", "not", "or", "select_n", "square", "sub",
}  # fmt: skip
_STORE_COST = 12  # of keeping a value in memory, in cheap operations
_ORIGINS = ("input", "carry", "loop", "result")


def evaluate(roots: Sequence[Scalar], given: dict[Node, Any], lanes: int) -> list[Array]:
    """The roots' values, each of shape (lanes,). A given value has that shape too, or is a scalar shared by all."""
    nodes = [node for node in ancestors(roots, given.__contains__) if node not in given]
    shared = _worth_storing(nodes, roots)
    values = dict(given)

    def read(scalar: Scalar) -> Any:
        return values[scalar] if isinstance(scalar, Node) else scalar

    def widen(value: Any) -> Array:
        return value if value.shape else lax.broadcast(value, (lanes,))

    for node in nodes:
        operands = [read(operand) for operand in node.operands]
        if node.primitive == "loop":
            wanted = {one.params["position"] for one in nodes if one.primitive == "result" and one.operands[0] is node}
            value: Any = _loop(node, wanted, lambda scalar: widen(read(scalar)), values, lanes)
        elif node.primitive == "result":
            value = operands[0][node.params["position"]]
        elif (
            node.primitive is lax.erfc_p
            and node.dtype == jnp.float64
            and (inner := absolute_of(node.operands[0])) in values
        ):
            value = upper_tail(values[inner])  # `ndtr` takes erf(x) and erfc(|x|), which then share their work
        else:
            value = elementwise(node.primitive, operands, node.params)
        values[node] = stored.fun(value) if node in shared and value.shape else value
    return [widen(read(root)) for root in roots]


def _loop(
    node: Node, wanted: set[int], read: Callable[[Scalar], Array], values: dict[Node, Any], lanes: int
) -> dict[int, Array]:
    """The final carries by position. Only those that the wanted ones, or the test at position 0, depend on are run."""
    carries, nexts = node.params["carries"], node.params["nexts"]
    borrowed = {outer: values[outer] for outer in node.operands[len(carries) :]}
    live: list[int] = []
    reached = wanted | {0}
    while len(reached) > len(live):
        live = sorted(reached)
        used = set(ancestors([nexts[i] for i in live], borrowed.__contains__))
        reached |= {i for i, carry in enumerate(carries) if carry in used}

    def body(state: list[Array]) -> list[Array]:
        return evaluate(
            [nexts[i] for i in live], borrowed | {carries[i]: one for i, one in zip(live, state, strict=True)}, lanes
        )

    finals = lax.while_loop(lambda state: jnp.any(state[0]), body, [read(node.operands[i]) for i in live])
    return dict(zip(live, finals, strict=True))


def _worth_storing(nodes: list[Node], roots: Sequence[Scalar]) -> set[Node]:
    """The values that are cheaper to store than to compute again for each result that needs them."""
    arithmetic = [node for node in nodes if node.primitive not in _ORIGINS]
    uses = Counter(operand for node in nodes for operand in node.operands if isinstance(operand, Node))

    def pays(node: Node, copies: int) -> bool:
        return node.dtype == jnp.float64 and (copies - 1) * cost[node] >= _STORE_COST

    # Forwards: what each value costs, given that its dear and shared operands will be stored.
    cost: dict[Node, int] = {}
    for node in arithmetic:
        inlined = [one for one in node.operands if isinstance(one, Node) and one in cost and not pays(one, uses[one])]
        cost[node] = (1 if node.primitive.name in _CHEAP else _STORE_COST) + sum(cost[one] for one in inlined)

    # Backwards: how many of XLA's fused loops would each compute it.
    results = [*roots, *(one for node in nodes if node.primitive == "loop" for one in node.operands)]
    needed_by: dict[Node, set[Node]] = {one: {one} for one in results if isinstance(one, Node)}
    shared = set()
    for node in reversed(arithmetic):
        owners = needed_by[node]
        if pays(node, len(owners)):
            owners = {node}
            if node.primitive.name in _CHEAP or node.primitive.name in VECTORIZED:  # XLA stores the others itself
                shared.add(node)
        for operand in node.operands:
            if isinstance(operand, Node):
                needed_by.setdefault(operand, set()).update(owners)
    return shared
