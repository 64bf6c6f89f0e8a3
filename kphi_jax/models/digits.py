"""Benford's law for leading digits."""

import functools
import math
from typing import Any

import numpy as np

from kphi_jax.core.limits import whole_number
from kphi_jax.core.model import Model, model
from kphi_jax.models.tallying import checked_numbers, count_places

MAX_DIGITS = 5


def benford(digits: int = 1) -> Model:
    """The first `digits` significant digits are d with probability log₁₀(1 + 1/d). There are no parameters."""
    return _benford(whole_number("digits", digits, 1, MAX_DIGITS))


@functools.cache
def _benford(digits: int) -> Model:
    leading = np.arange(10 ** (digits - 1), 10**digits)

    @model(cells=leading.tolist())
    def benford() -> np.ndarray:
        return np.log1p(1 / leading) / math.log(10)

    return benford


def tally_digits(x: Any, digits: int = 1) -> np.ndarray:
    """Counts for `benford(digits)` along the last axis. Signs are ignored, and 7 has the first two digits 70.

    The digits are those that the number prints with, since logarithms would put 0.3 or 1100 in the cell below.

    >>> tally_digits([0.3, 1100, -19, 9.99])
    array([2, 0, 1, 0, 0, 0, 0, 0, 1])
    """
    digits, values = whole_number("digits", digits, 1, MAX_DIGITS), checked_numbers(x, "the observations")
    if not values.all():
        raise ValueError("0 has no leading digit: leave the zeros out")
    distinct, which = np.unique(values.ravel(), return_inverse=True)
    texts = (str(value).partition("e")[0].replace(".", "").lstrip("-0") for value in distinct)
    leading = np.array([int(text[:digits].ljust(digits, "0")) for text in texts], int)
    return count_places(leading[which].reshape(values.shape) - 10 ** (digits - 1), 9 * 10 ** (digits - 1))
