"""The starting values that a model computes from the counts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kphi_jax.core.lanes import power_of_two
from kphi_jax.core.model import Model, batched
from kphi_jax.core.tracing import trace

_FEW_ROWS = 64


def starts_from_counts(model: Model, function: Any, counts: np.ndarray) -> np.ndarray:
    """Shape (rows, size). A start that is NaN or outside the domain is no error: the solver drops or clips it."""
    space = model.space

    def compile_function() -> Callable[[np.ndarray], np.ndarray] | None:
        try:
            program = trace(lambda row: space.flatten(function(row)), counts[0])
        except (TypeError, IndexError, AttributeError):
            return None  # written in NumPy, so it is called row by row, where a real error shows again
        return batched(program, power_of_two(2**13 / counts.shape[1], 1, 4096))

    if len(counts) > _FEW_ROWS and (compiled := model.cached(function, compile_function)):
        return compiled(counts)
    with np.errstate(all="ignore"):
        return np.stack([space.flatten(function(row.copy()), np) for row in counts])
