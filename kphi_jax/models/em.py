"""What the starts by EM share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

from kphi_jax.core import vector_math

STEPS = 20


def products(values: Any, powers: np.ndarray) -> Any:
    """For each column of powers, the product of the positive values along the last axis, raised to them."""
    xp: Any = np if isinstance(values, np.ndarray) else vector_math
    return xp.exp(xp.log(values) @ powers)


def iterated(step: Callable[[Any], Any], state: Any) -> Any:
    """The state after STEPS steps: at once for a NumPy array, and as a loop that is compiled once for a JAX one."""
    if not isinstance(state, np.ndarray):
        return lax.while_loop(lambda at: at[0] < STEPS, lambda at: (at[0] + 1, step(at[1])), (0, state))[1]
    for _ in range(STEPS):
        state = step(state)
    return state
