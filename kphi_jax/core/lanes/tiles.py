"""Compiles a function of one problem into a kernel that works through a buffer of problems, tile by tile."""

import enum
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxpr_as_fun

from kphi_jax.core.lanes.buffers import power_of_two
from kphi_jax.core.lanes.emit import evaluate
from kphi_jax.core.lanes.graph import Graph, NotScalarizable
from kphi_jax.core.lanes.scalarize import Scalarizer, boxed
from kphi_jax.core.lanes.trailing import on_leading_axis

STRIP = 128  # problems in a row that share their second argument
LANES = 64  # LLVM unrolls a shorter loop instead of vectorising it

DRAFT_LANES = 8  # a draft is not vectorised, so more would only add idle work
# Newer XLA breaks a routine up if two of its operations touch this much memory, to run them on separate threads.
_ROUTINE_BYTES = 2**18 if jax.__version_info__ >= (0, 11) else 2**40

Problem = Callable[[Any, Any, Any], Any]


def on_cpu() -> bool:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) == "cpu"


class Effort(enum.IntEnum):
    DRAFT = 0  # compiles in a third of the time, and runs several times slower
    LIGHT = 1  # compiles in half of the time, and some programs run slower
    FULL = 2


def compiler_options(effort: Effort) -> dict[str, Any] | None:
    if not on_cpu():
        return None
    return {
        "xla_cpu_prefer_vector_width": 512,
        "xla_backend_optimization_level": min(int(effort), 1),  # higher levels gain nothing here
        # The engine's own threads fill the cores, so handing small pieces to XLA's pool only costs time.
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_multi_thread_eigen": False,
        "xla_cpu_experimental_ynn_fusion_type": "",
    } | ({"xla_cpu_use_fusion_emitters": False} if effort < Effort.FULL and jax.__version_info__ < (0, 11) else {})


def tiled(
    function: Problem, *, budget: int = 0, plain_lanes: int | None = None, effort: Effort = Effort.FULL
) -> Callable[..., Any]:
    """`kernel(count, each, by_strip, common)` is `function(each[i], by_strip[i // STRIP], common)` for i < count.

    The arguments are pytrees. Buffers keep one length, a power of two, so any count runs on one compilation.
    A function of at most `budget` scalar operations runs in scalar form, and any other under `jax.vmap` on
    `plain_lanes` problems at a time. Leave `plain_lanes` out only for a function that is plain arithmetic already.
    """
    cpu = on_cpu()

    def kernel(count: Array, each: Any, by_strip: Any, common: Any) -> Any:
        capacity = len(jax.tree.leaves(each)[0])
        one = (*jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), (each, by_strip)), common)
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*one)
        by_lane = len(jax.tree.leaves(each if cpu else (each, by_strip)))
        axes = [0 if i < by_lane else None for i in range(len(closed.in_avals))]
        try:
            run, lanes, arithmetic = _in_scalar_form(closed, axes, budget), LANES if effort else DRAFT_LANES, True
        except NotScalarizable:
            lanes, arithmetic = plain_lanes or LANES, plain_lanes is None
            trailing = cpu and lanes == LANES and not arithmetic
            run = on_leading_axis(closed, axes) if trailing else jax.vmap(jaxpr_as_fun(closed), axes)

        def tile(*arguments: Any) -> Any:
            return jax.tree.unflatten(jax.tree.structure(shapes), run(*jax.tree.leaves(arguments)))

        if not cpu:  # an accelerator takes the whole buffer as one tile
            return tile(each, jax.tree.map(lambda a: a.repeat(STRIP, axis=0)[:capacity], by_strip), common)
        stretch = min(_routine_length(one[0], shapes), capacity) if arithmetic else capacity
        sweep = _over_tiles(tile, shapes, stretch, min(lanes, capacity))
        sweep = _as_one_routine(sweep) if arithmetic else sweep
        if stretch < capacity:
            sweep = _sweeping(sweep, shapes, capacity, stretch)
        return sweep(count, each, by_strip, common)

    kernel.__name__ = function.__name__
    return _CompiledOnce(jax.jit(kernel, compiler_options=compiler_options(effort)))


class _CompiledOnce:
    """Threads that call a jitted function for the first time together would each compile it."""

    def __init__(self, jitted: Any) -> None:
        self.jitted, self._lock, self._ready = jitted, threading.Lock(), set[Any]()

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        signature = (structure, jax.config.jax_default_device, *(getattr(leaf, "shape", ()) for leaf in leaves))  # type: ignore[attr-defined]
        if signature in self._ready:
            return self.jitted(*arguments)
        with self._lock:
            results = self.jitted(*arguments)
            self._ready.add(signature)
            return results


def _routine_length(item: Any, result: Any) -> int:
    """The problems in one routine. A result counts twice, since the operation that stores it reads its buffer too."""
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves((item, result, result)))
    return power_of_two(_ROUTINE_BYTES / (size + 1), STRIP, _ROUTINE_BYTES)


def _over_tiles(tile: Problem, shapes: Any, capacity: int, lanes: int) -> Callable[..., Any]:
    def part(_: Array, items: Any, strips: Any, common: Any) -> Any:
        return tile(items, jax.tree.map(lambda a: a[0], strips), common)

    return _sweeping(part, shapes, capacity, lanes)


def _sweeping(part: Callable[..., Any], shapes: Any, capacity: int, length: int) -> Callable[..., Any]:
    """A kernel for `capacity` problems, from one for `length` of them."""
    strips = max(length // STRIP, 1)

    def sweep(count: Array, each: Any, by_strip: Any, common: Any) -> Any:
        def fill(i: Array, results: Any) -> Any:
            first = i * length
            items = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, first, length), each)
            shared = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, lax.div(first, STRIP), strips), by_strip)
            done = part(jnp.minimum(count - first, length), items, shared, common)
            return jax.tree.map(lambda a, new: lax.dynamic_update_slice_in_dim(a, new, first, 0), results, done)

        blank = jax.tree.map(lambda shape: jnp.zeros((capacity, *shape.shape), shape.dtype), shapes)
        return lax.fori_loop(0, lax.div(count + length - 1, length), fill, blank)

    return sweep


def _in_scalar_form(closed: Any, axes: list[int | None], budget: int) -> Callable[..., list[Array]]:
    graph = Graph(budget)
    inputs = [boxed([graph.node("input", (), a.dtype, 0) for _ in range(a.size)], a.shape) for a in closed.in_avals]
    outputs = Scalarizer(graph).call(closed, inputs)

    def run(*arguments: Array) -> list[Array]:
        lanes = len(arguments[0])
        given: dict[Any, Array] = {}
        for nodes, argument, axis in zip(inputs, arguments, axes, strict=True):
            flat = argument.reshape(nodes.size) if axis is None else argument.reshape(lanes, nodes.size)
            given.update((node, lax.index_in_dim(flat, i, -1, keepdims=False)) for i, node in enumerate(nodes.flat))
        values = iter(evaluate([one for output in outputs for one in output.flat], given, lanes))
        return [
            jnp.stack([next(values) for _ in range(aval.size)], axis=1).reshape(lanes, *aval.shape)
            if aval.size
            else jnp.zeros((lanes, *aval.shape), aval.dtype)
            for aval in closed.out_avals
        ]

    return run


def _as_one_routine(sweep: Callable[..., Any]) -> Callable[..., Any]:
    """Have XLA emit one native routine, as it does for its own small loops, instead of dispatching each operation.

    That emitter lacks scatter, sort and library calls, so only plain arithmetic may go this way.
    """

    def marked(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)

        def routine(count: Array, *others: Array) -> Any:
            # The emitter also aborts on an unused argument, so each is read in a case that never arises.
            unused = sum(leaf[(0,) * leaf.ndim].astype(count.dtype) for leaf in others)
            given = iter([jnp.where(count < 0, unused, count), *others])
            return sweep(
                *jax.tree.unflatten(structure, [next(given) if a.size else jnp.zeros(a.shape, a.dtype) for a in leaves])
            )

        results = jax.jit(routine)(*(leaf for leaf in leaves if leaf.size))
        return set_xla_metadata(results, xla_cpu_small_call="true", inlineable="false")

    return marked
