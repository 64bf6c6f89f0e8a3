"""Primitives that only move data, applied to NumPy arrays of graph nodes."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from kphi_jax.core.lanes.graph import Node, NotScalarizable


def known(array: np.ndarray) -> np.ndarray:
    """The values of an index, which must not depend on the inputs."""
    if any(isinstance(one, Node) for one in array.flat):
        raise NotScalarizable("an index depends on the data")
    return np.array(array.tolist(), int).reshape(array.shape)


def _broadcast(x: np.ndarray, *, shape: tuple, broadcast_dimensions: tuple, **_: Any) -> np.ndarray:
    placed = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.transpose(np.argsort(broadcast_dimensions))
    return np.broadcast_to(x.reshape([placed.get(axis, 1) for axis in range(len(shape))]), shape)


def _pad(x: np.ndarray, value: np.ndarray, *, padding_config: tuple) -> np.ndarray:
    for axis, (before, after, between) in enumerate(padding_config):
        x = np.moveaxis(x, axis, 0)
        padded = np.full((before + len(x) + max(len(x) - 1, 0) * between + after, *x.shape[1:]), value, object)
        places = before + np.arange(len(x)) * (between + 1)
        kept = (places >= 0) & (places < len(padded))
        padded[places[kept]] = x[kept]
        x = np.moveaxis(padded, 0, axis)
    return x


def _window(x: np.ndarray, starts: tuple[np.ndarray, ...], sizes: tuple[int, ...]) -> tuple[Any, ...]:
    firsts = [np.clip(known(start), 0, n - size) for start, n, size in zip(starts, x.shape, sizes, strict=True)]
    return (*(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True)), ...)


def _update(x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    x = x.copy()
    x[_window(x, starts, update.shape)] = update
    return x


MOVES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "copy": lambda x: x,
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window(x, starts, slice_sizes)],
    "dynamic_update_slice": _update,
    "pad": _pad,
    "reshape": lambda x, *, new_sizes, dimensions, **_: (x.transpose(dimensions) if dimensions else x).reshape(
        new_sizes
    ),
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "slice": lambda x, *, start_indices, limit_indices, strides: x[
        (*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)
    ],
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, *, dimensions: x.squeeze(dimensions),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "stop_gradient": lambda x: x,
    "tile": lambda x, *, reps: np.tile(x, reps),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "unstack": lambda x, *, axis: [x.take([i], axis).squeeze(axis) for i in range(x.shape[axis])],
}


def _numbered(array: np.ndarray) -> np.ndarray:
    return np.arange(1.0, array.size + 1).reshape(array.shape)


def gather(eqn: Any, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """JAX itself shows where each element goes, by gathering their numbers."""
    with jax.ensure_compile_time_eval():
        sources = np.asarray(eqn.primitive.bind(_numbered(x), known(indices), **{**eqn.params, "fill_value": 0}))
    if (sources == 0).any():
        raise NotScalarizable("an index is out of bounds")
    return np.asarray(x.ravel()[sources.astype(int) - 1], object)


def scatter_targets(eqn: Any, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    """For each update, the flat position in x that it goes to, or -1 if it is dropped."""
    options = {name: eqn.params[name] for name in ("dimension_numbers", "mode")}

    def add_to_zeros(updates: Any) -> Any:
        return jax.lax.scatter_add(np.zeros(x.shape), known(indices), updates, **options)

    with jax.ensure_compile_time_eval():
        (targets,) = jax.linear_transpose(add_to_zeros, np.zeros(updates.shape))(_numbered(x))
    return np.asarray(targets).astype(int).ravel() - 1
