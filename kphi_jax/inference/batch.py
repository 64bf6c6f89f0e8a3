"""The leading axes of a call. Inside the library there is always exactly one, of rows."""

import math
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kphi_jax.report.result import Result, optional
from kphi_jax.report.tables import Report, Table

_QUIET = ContextVar("quiet", default=False)


class KPhiWarning(UserWarning):
    """Part of a result is NaN or is less reliable than it looks. The result's `notes` say the same."""


@dataclass(frozen=True, eq=False)
class Batch:
    shape: tuple[int, ...]
    index: Any = None  # of the user's DataFrame

    @property
    def single(self) -> bool:
        return not self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def shaped(self, by_row: np.ndarray) -> Any:
        """A read-only view with the user's leading axes, or a scalar."""
        view = by_row.reshape(self.shape + by_row.shape[1:])
        view.flags.writeable = False
        return view[()]

    def rows(self, shaped: Any) -> np.ndarray:
        return np.reshape(shaped, (self.size, *np.shape(shaped)[len(self.shape) :]))

    def notes(self, reasons: Mapping[str, np.ndarray]) -> tuple[str, ...]:
        """Each reason that holds for any row, with the rows in a batch."""
        found = {reason: np.flatnonzero(holds) for reason, holds in reasons.items() if np.any(holds)}
        return tuple(reason if self.single else f"{self._name(rows)}: {reason}" for reason, rows in found.items())

    def label(self, row: int) -> str:
        if self.index is not None:
            return str(self.index[row])
        return str(tuple(map(int, np.unravel_index(row, self.shape))) if len(self.shape) > 1 else row)

    def _name(self, rows: np.ndarray) -> str:
        first = ", ".join(map(self.label, rows[:3]))
        return f"{len(rows):,} of {self.size:,} rows ({first}{', ...' if len(rows) > 3 else ''})"

    def frame(self, columns: Table) -> Any:
        pandas, index = optional("pandas", "pandas"), self.index
        if len(self.shape) > 1:
            index = pandas.MultiIndex.from_product([range(length) for length in self.shape])
        return pandas.DataFrame(columns, index=index)


@contextmanager
def quietly() -> Iterator[None]:
    """For calls that the library makes itself. Unlike `warnings.catch_warnings`, it leaves other threads alone."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def warn_once(notes: tuple[str, ...]) -> None:
    """One warning for a whole call, which points at the user's line."""
    if notes and not _QUIET.get():
        level, frame = 1, sys._getframe()
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(("kphi_jax.", "functools")):
            level, frame = level + 1, frame.f_back
        warnings.warn("; ".join(notes), KPhiWarning, stacklevel=level)


class BatchResult(Result):
    """A result with values for each data set."""

    batch: Batch
    tabulated: ClassVar[tuple[str, ...]]  # the attributes that hold one number for each data set

    def columns(self) -> dict[str, np.ndarray]:
        """The scalar results, with an entry for each row."""
        return {name: self.batch.rows(getattr(self, name)) for name in self.tabulated}

    def brief(
        self, title: str, facts: Mapping[str, Any], notes: tuple[str, ...], tables: Sequence[Table] = ()
    ) -> Report:
        """The columns as further facts for one data set, and as a summary for a batch."""
        if not self.batch.single:
            return self.summary(title, facts, notes)
        return Report(title, {**facts, **{name: values[0] for name, values in self.columns().items()}}, tables, notes)

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each data set."""
        return self.batch.frame(self.columns())

    def summary(self, title: str, facts: Mapping[str, Any], notes: tuple[str, ...]) -> Report:
        """How a batch prints: the spread of each column."""
        numeric = {
            name: values[~np.isnan(values)] for name, values in self.columns().items() if values.dtype.kind == "f"
        }
        levels = {"min": 0, "25%": 0.25, "median": 0.5, "75%": 0.75, "max": 1}
        table: dict[str, list[Any]] = {"": list(numeric), "rows": [len(values) for values in numeric.values()]}
        for heading, level in levels.items():
            table[heading] = [np.quantile(v, level, method="nearest") if len(v) else np.nan for v in numeric.values()]
        return Report(f"{title}, for {self.batch.size:,} data sets", facts, [table], notes)
