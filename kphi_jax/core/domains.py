"""The closed sets on which parameters live."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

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

    @property
    def parts(self) -> tuple["Domain", ...]:
        """The boxes and simplexes in which the solver moves this parameter."""
        return (self,)

    def values(self, entries: Any) -> Any:
        """The parameter's flat values from the solver's entries. The map is linear, and takes NumPy or JAX arrays."""
        return entries

    def entries(self, values: Any) -> Any:
        """The inverse of `values`."""
        return values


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


class Ordered(Domain):
    """`size` numbers from `low` to `high`, each at least as large as the one before. The solver moves their gaps."""

    def __init__(self, size: int, low: float = -math.inf, high: float = math.inf) -> None:
        box = Interval(low, high, whole_number("size", size, 2, MAX_PARAMETERS))
        super().__init__(box.low, box.high, box.shape)

    @property
    def parts(self) -> tuple[Domain, ...]:
        if math.isfinite(self.high - self.low):
            return (Simplex(self.size + 1),)
        gaps, end = Positive(self.size - 1), Interval(self.low, self.high)
        return (gaps, end) if math.isfinite(self.high) else (end, gaps)

    def values(self, entries: Any) -> Any:
        rising = np.tri(self.size).T
        if math.isfinite(self.high - self.low):
            return self.low + (self.high - self.low) * (entries[..., :-1] @ rising)
        return entries @ (np.vstack([-rising.T[:-1], rising.T[-1]]) if math.isfinite(self.high) else rising)

    def entries(self, values: Any) -> Any:
        xp, first, last = values.__array_namespace__(), values[..., :1], values[..., -1:]
        gaps = values[..., 1:] - values[..., :-1]
        if math.isfinite(self.high - self.low):
            return xp.concatenate([first - self.low, gaps, self.high - last], axis=-1) / (self.high - self.low)
        return xp.concatenate([gaps, last] if math.isfinite(self.high) else [first, gaps], axis=-1)
