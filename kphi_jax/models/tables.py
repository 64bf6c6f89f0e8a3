"""The factors of a contingency table, and the names that models give to things."""

import itertools
import math
import numbers
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kphi_jax.core.limits import MAX_CELLS, whole_number
from kphi_jax.core.model import label_text

Levels = Sequence[Any] | Mapping[str, Any]
RESERVED = ("cells", "groups", "start", "canonical")  # the decorator's own options


def level_labels(what: str, levels: Any, most: int = MAX_CELLS) -> tuple[str, ...]:
    """A list of labels, or their number, which stands for 0, 1, ..."""
    if isinstance(levels, numbers.Real):
        return tuple(map(str, range(whole_number(what, levels, 2, most))))
    if isinstance(levels, str | set | frozenset) or not isinstance(levels, Iterable):
        raise TypeError(f"{what} must be a number or a list of labels, not {levels!r}")
    labels = tuple(map(label_text, itertools.islice(levels, most + 1)))
    if not 2 <= len(labels) <= most or len(set(labels)) < len(labels):
        raise ValueError(f"{what} must be 2 to {most:,} different labels, not {list(labels[:12])}")
    return labels


class Table(NamedTuple):
    """Named factors with labelled levels. The cells are in C order: the last factor varies fastest."""

    names: tuple[str, ...]
    labels: tuple[tuple[str, ...], ...]

    @classmethod
    def of(cls, levels: Levels) -> "Table":
        if isinstance(levels, str) or not isinstance(levels, Iterable) or not len(levels):
            raise TypeError(
                f"levels must be a list or dict with an entry for each factor, as in [2, 3], not {levels!r}"
            )
        named = levels if isinstance(levels, Mapping) else dict(zip(_letters(len(levels)), levels, strict=True))
        labels = tuple(level_labels(f"the levels of {name}", one) for name, one in named.items())
        table = cls(tuple(map(str, named)), labels)
        if table.size > MAX_CELLS:
            raise ValueError(f"the table has {table.size:,} cells, and the limit is {MAX_CELLS:,}")
        return table

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.labels))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def cells(self) -> dict[str, tuple[str, ...]]:
        return dict(zip(self.names, self.labels, strict=True))

    @property
    def codes(self) -> np.ndarray:
        """Each cell's level of each factor, in shape (factors, cells)."""
        return np.indices(self.shape).reshape(len(self.shape), -1)


def _letters(count: int) -> list[str]:
    return [string.ascii_uppercase[i % 26] * (i // 26 + 1) for i in range(count)]


def check_free_names(names: Iterable[str], taken: Sequence[str] = ()) -> None:
    for name in names:
        if name in (*RESERVED, *taken):
            raise ValueError(f"the name {name!r} is taken, and cannot be a parameter's: choose another")
