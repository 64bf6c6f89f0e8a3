"""The JAX settings under which the library computes, whatever the user's own are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp


@contextmanager
def float64() -> Iterator[None]:
    """Compute in float64 with JAX's default promotion rules. A new thread has to enter this again."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),  # NaN marks rejected trial points and unfinished rows
        jax.debug_infs(False),
    ):
        yield


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """For the pure layer: compute in float64, and hand back the precision that the caller's JAX setting allows."""

    def widened(leaf: Any) -> Any:
        leaf = jnp.asarray(leaf)
        return leaf.astype(float) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf

    def wrapped(*arguments: Any) -> Any:
        narrow = {kind: jax.dtypes.canonicalize_dtype(dtype) for kind, dtype in {"f": float, "i": int}.items()}
        with float64():
            results = function(*jax.tree.map(widened, arguments))
            return jax.tree.map(lambda leaf: leaf.astype(narrow.get(leaf.dtype.kind, leaf.dtype)), results)

    return wrapped
