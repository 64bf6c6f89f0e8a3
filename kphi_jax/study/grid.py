"""The conditions of a study, and how their replicates fall into blocks."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from kphi_jax.study.content import NoContent, content, digest, label

MAX_GRID_CELLS = 100_000
MAX_BLOCKS = 10**7  # each is a file
REPLICATE = "replicate"


class Level(NamedTuple):
    """One value of one axis."""

    label: Any
    digest: str


@dataclass(frozen=True)
class Plan:
    """All that has to be known of a grid to find its blocks and label their rows. It holds none of the user's code."""

    axes: Mapping[str, tuple[Level, ...]]
    n_replicates: int
    block: int

    def __post_init__(self) -> None:
        if self.n_cells * self.blocks_per_cell > MAX_BLOCKS:
            raise ValueError(
                f"the study has {self.n_cells * self.blocks_per_cell:,} blocks, and the limit is {MAX_BLOCKS:,}: "
                "pass a larger block="
            )

    @property
    def n_cells(self) -> int:
        return math.prod(map(len, self.axes.values()))

    @property
    def blocks_per_cell(self) -> int:
        return -(-self.n_replicates // self.block)

    def rows(self, number: int) -> range:
        """The replicates that a block supplies. The last block's surplus is cut."""
        return range(number * self.block, min((number + 1) * self.block, self.n_replicates))

    def labels(self, cell: int) -> dict[str, Any]:
        return {name: level.label for name, level in pick(self.axes, cell).items()}

    def key(self, cell: int) -> str:
        """Names the cell by its content alone, wherever it stands in whichever grid."""
        return digest({name: level.digest for name, level in pick(self.axes, cell).items()})[:32]

    def find(self, wanted: Mapping[str, Any]) -> Iterator[int]:
        """The cells, in grid order, that have these values or labels."""
        if unknown := wanted.keys() - self.axes.keys():
            raise ValueError(f"the grid has no axis {min(unknown)!r}; its axes are {list(self.axes)}")
        fits = [
            _matches(name, levels, wanted[name]) if name in wanted else [True] * len(levels)
            for name, levels in self.axes.items()
        ]
        return (cell for cell, found in enumerate(itertools.product(*fits)) if all(found))


def _matches(name: str, levels: Sequence[Level], value: Any) -> list[bool]:
    known, shown = digest(content(value)), digest(content(label(value)))
    for found in ([known == one.digest for one in levels], [shown == digest(content(one.label)) for one in levels]):
        if any(found):
            return found
    raise ValueError(f"the grid has no {name}={label(value)!r}; it has {[one.label for one in levels][:20]}")


def pick(axes: Mapping[str, Sequence[Any]], cell: int) -> dict[str, Any]:
    """One entry of each axis. In grid order, the last axis changes fastest."""
    places = {}
    for name in reversed(list(axes)):
        cell, places[name] = divmod(cell, len(axes[name]))
    return {name: values[places[name]] for name, values in axes.items()}


def describe_cell(labels: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in labels.items()) or "the only cell"


def read_grid(grid: Any) -> tuple[dict[str, tuple[Any, ...]], dict[str, tuple[Level, ...]]]:
    """For each axis, the values to pass to the trial and their levels."""
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a dict of lists, such as {{'n': [50, 100]}}, not a {type(grid).__name__}")
    if (cells := math.prod(_length(name, axis) for name, axis in grid.items())) > MAX_GRID_CELLS:
        raise ValueError(f"the grid has {cells:,} cells, and the limit is {MAX_GRID_CELLS:,}")
    values = {name: tuple(axis.values() if isinstance(axis, Mapping) else axis) for name, axis in grid.items()}
    return values, {name: _levels(name, axis) for name, axis in grid.items()}


def _length(name: Any, axis: Any) -> int:
    if not isinstance(name, str):
        raise TypeError(f"the grid's keys must be names of the trial's arguments, not {name!r}")
    if name == REPLICATE:
        raise ValueError(f"an axis cannot be named {REPLICATE!r}, which is the column that numbers the replicates")
    if isinstance(axis, str | bytes | Set) or not hasattr(axis, "__len__") or getattr(axis, "ndim", 1) == 0:
        raise TypeError(f"grid[{name!r}] must be a list of values or a dict of named values, not {axis!r}")
    if not len(axis):
        raise ValueError(f"grid[{name!r}] has no values")
    return len(axis)


def _levels(name: str, axis: Any) -> tuple[Level, ...]:
    if isinstance(axis, Mapping):
        levels = [_named_level(title, value) for title, value in axis.items()]
    else:
        try:
            levels = [Level(label(value), known) for value in axis for known in [digest(content(value))]]
        except NoContent as error:
            raise TypeError(
                f"grid[{name!r}] holds {error}, which a later run could not recognise: name the values, as in "
                f"{{{name!r}: {{'first': ..., 'second': ...}}}}"
            ) from None
    contents, labels = Counter(one.digest for one in levels), Counter(repr(one.label) for one in levels)
    if repeated := [one.label for one in levels if contents[one.digest] > 1]:
        raise ValueError(f"grid[{name!r}] has the value {repeated[0]!r} twice")
    return tuple(
        Level(f"{one.label} #{one.digest[:6]}", one.digest) if labels[repr(one.label)] > 1 else one for one in levels
    )


def _named_level(title: Any, value: Any) -> Level:
    try:
        known = content(value)
    except NoContent:
        known = None  # the name alone stands for it
    return Level(label(title), digest({"named": [content(title), known]}))
