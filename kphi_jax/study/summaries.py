"""Estimates with Monte Carlo standard errors, from values that arrive block by block."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from kphi_jax.report.result import Result, optional
from kphi_jax.report.tables import Report


class Estimate(NamedTuple):
    estimate: float = np.nan
    mc_error: float = np.nan
    pvalue: float = np.nan


class Accumulator(Protocol):
    def add(self, values: np.ndarray) -> None: ...

    def result(self) -> Estimate: ...


class Mean:
    """Merges the blocks' centred sums of squares, which a large mean cannot cancel."""

    def __init__(self) -> None:
        self._count, self._total, self._squares = 0, 0.0, 0.0

    def add(self, values: np.ndarray) -> None:
        count, total = len(values), values.sum()
        self._squares += np.sum((values - total / count) ** 2)
        if self._count:
            self._squares += (total / count - self._total / self._count) ** 2 / (1 / count + 1 / self._count)
        self._count, self._total = self._count + count, self._total + total

    def result(self) -> Estimate:
        count = self._count
        return Estimate(self._total / count, np.sqrt(self._squares / (count - 1) / count) if count > 1 else np.nan)


class Rate(Mean):
    def result(self) -> Estimate:
        rate = super().result().estimate
        return Estimate(rate, np.sqrt(rate * (1 - rate) / self._count))


class RootMeanSquare(Mean):
    def add(self, values: np.ndarray) -> None:
        super().add(values**2)

    def result(self) -> Estimate:
        square, error, _ = super().result()
        return Estimate(np.sqrt(square), error / (2 * np.sqrt(square)) if square else error)  # the delta method


class Uniformity:
    """The Kolmogorov-Smirnov distance. Its error is that of the empirical distribution where the gap is widest."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []

    def add(self, values: np.ndarray) -> None:
        self._parts.append(values)

    def result(self) -> Estimate:
        from scipy.stats import kstest

        values = np.concatenate(self._parts)
        test = kstest(values, "uniform")
        height = np.clip(test.statistic_location + test.statistic_sign * test.statistic, 0, 1)
        return Estimate(test.statistic, np.sqrt(height * (1 - height) / len(values)), test.pvalue)


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Result):
    """One entry for each cell in grid order, or for an output with more axes, for each of its columns in each cell."""

    title: str
    cells: dict[str, list[Any]]  # for each axis of the grid, its label in each entry
    output: list[str]
    estimate: np.ndarray
    mc_error: np.ndarray
    pvalue: np.ndarray | None  # of the test of uniformity
    n_used: np.ndarray
    n_nan: np.ndarray  # replicates left out because a value was NaN
    notes: tuple[str, ...]

    exported = ("title", "cells", "output", "estimate", "mc_error", "pvalue", "n_used", "n_nan", "notes")

    def columns(self) -> dict[str, Any]:
        names = ("output", "estimate", "mc_error", "pvalue", "n_used", "n_nan")
        own = {name: values for name in names if (values := getattr(self, name)) is not None}
        return {f"cell_{name}" if name in own else name: labels for name, labels in self.cells.items()} | own

    def to_frame(self) -> Any:
        """A pandas DataFrame. An axis with the name of one of the summary's columns gets the prefix `cell_`."""
        return optional("pandas", "pandas").DataFrame(self.columns())

    def report(self) -> Report:
        return Report(self.title, {}, [self.columns()], self.notes)
