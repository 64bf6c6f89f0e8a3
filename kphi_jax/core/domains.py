"""The closed sets on which parameters live."""

import math
from dataclasses import dataclass

from kphi_jax.core.limits import MAX_PARAMETERS, real_number, whole_number

Size = int | tuple[int, ...] | None


def _shape(size: Size) -> tuple[int, ...]:
    sizes = () if size is None else size if isinstance(size, tuple) else (size,)
    return tuple(whole_number("size", one, 1, MAX_PARAMETERS) for one in sizes)


@dataclass(frozen=True)
class Domain:
    """An array of the given shape whose entries lie in [low, high]."""

    low: float
    high: float
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Real(Domain):
    """Any real number, or an array of `size` of them."""

    def __init__(self, size: Size = None) -> None:
        super().__init__(-math.inf, math.inf, _shape(size))


class Positive(Domain):
    """A number that is 0 or more, or an array of `size` of them."""

    def __init__(self, size: Size = None) -> None:
        super().__init__(0.0, math.inf, _shape(size))


class Interval(Domain):
    """A number from `low` to `high`, both included, or an array of `size` of them. One end may be infinite."""

    def __init__(self, low: float, high: float, size: Size = None) -> None:
        low, high = real_number("low", low), real_number("high", high)
        if not low < high:
            raise ValueError(f"an Interval needs low < high, not low={low:g} and high={high:g}")
        super().__init__(low, high, _shape(size))


class Simplex(Domain):
    """`size` shares that are 0 or more and sum to one. With a tuple, each run along the last axis sums to one."""

    def __init__(self, size: int | tuple[int, ...]) -> None:
        shape = _shape(size)
        if not shape or shape[-1] < 2:
            raise ValueError(f"a Simplex needs at least 2 shares, not size={size!r}")
        super().__init__(0.0, 1.0, shape)
