"""What the starts by EM share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax

STEPS = 20


def iterated(step: Callable[[Any], Any], state: Any) -> Any:
    """The state after STEPS steps: at once for a NumPy array, and as a loop that is compiled once for a JAX one."""
    if not isinstance(state, np.ndarray):
        return lax.while_loop(lambda at: at[0] < STEPS, lambda at: (at[0] + 1, step(at[1])), (0, state))[1]
    for _ in range(STEPS):
        state = step(state)
    return state
