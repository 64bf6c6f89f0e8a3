"""Traces a user's function once, in float64, apart from whatever the user's own JAX code does in float32.

JAX remembers its conversion of a NumPy array for as long as any traced program holds it, and hands it out under either
precision. So the user's program could round our constants, and ours could break the user's.
"""

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from kphi_jax.core.precision import float64

_INDEX_CHECK = "jax_check_static_indices"
_settings_found: list[bool] = []  # by each trace that is under way
_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Program:
    """A function of one array. `shapes` is the tree that it returns, with a shape and a type at each leaf."""

    closed: Any
    shapes: Any

    def __call__(self, argument: Any) -> Any:
        return jax.tree.unflatten(jax.tree.structure(self.shapes), jaxpr_as_fun(self.closed)(argument))


def trace(function: Callable[[Any], Any], example: np.ndarray) -> Program:
    try:
        program = _with_own_constants(function, example)
        if not _holds_float32(program.closed):
            return program
        del program  # it holds them too
    except TypeError as error:
        if "int32" not in str(error) and "float32" not in str(error):
            raise
    jax.clear_caches()  # releases the conversions that the user's jitted functions hold
    gc.collect()
    return _with_own_constants(function, example)


def _with_own_constants(function: Callable[[Any], Any], example: np.ndarray) -> Program:
    with float64(), _checking_indices():
        # The lambda dies with this call, and JAX's cached trace with it.
        closed, shapes = jax.make_jaxpr(lambda argument: function(argument), return_shape=True)(example)
    copies = [np.array(one) if isinstance(one, np.ndarray) else one for one in closed.consts]
    return Program(ClosedJaxpr(closed.jaxpr, copies), shapes)


def _holds_float32(closed: Any) -> bool:
    inner = (one for eqn in closed.jaxpr.eqns for one in eqn.params.values() if isinstance(one, ClosedJaxpr))
    narrow = (isinstance(one, np.ndarray) and one.dtype == np.float32 for one in closed.consts)
    return any(narrow) or any(map(_holds_float32, inner))


@contextlib.contextmanager
def _checking_indices() -> Iterator[None]:
    """JAX would read `p[2]` of two values as `p[1]`. The option against that has no public form for one thread."""
    with _lock:
        _settings_found.append(jax.config.values[_INDEX_CHECK])
        jax.config.update(_INDEX_CHECK, True)
    try:
        yield
    finally:
        with _lock:
            jax.config.update(_INDEX_CHECK, _settings_found.pop())
