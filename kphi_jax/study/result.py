"""The result of a study, and its summaries."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kphi_jax.core.limits import real_number
from kphi_jax.core.portable import called_by_name
from kphi_jax.report.result import Result
from kphi_jax.report.tables import Report
from kphi_jax.study.replicates import Replicates, columns_of
from kphi_jax.study.summaries import Accumulator, Estimate, Mean, Rate, RootMeanSquare, Summary, Uniformity

Score = Callable[..., np.ndarray]  # from a block's outputs, and the truth if there is one, to the values to accumulate
_NO_TRUTH, _AN_OUTPUT = object(), object()


@dataclass(frozen=True, eq=False, repr=False)
class StudyResult(Replicates, Result):
    """The finished replicates of a study. Those in a folder stay there, and are read when they are asked for.

    Each summary has an estimate and its Monte Carlo standard error for each cell. It leaves out replicates that are
    NaN, and counts them. A `truth` is a number or an array, the name of an axis or of an output, or a function that
    takes some of the cell's labels by name.
    """

    _run_notes: tuple[str, ...]

    exported = (
        "path", "seed", "block", "version", "n_replicates", "cells", "n_finished", "complete", "platforms", "notes",
    )  # fmt: skip

    @property
    def path(self) -> Path | None:
        return self._store.path

    @property
    def seed(self) -> int:
        return self._identity.seed

    @property
    def block(self) -> int:
        return self._identity.block

    @property
    def version(self) -> str | int | float | None:
        return self._identity.version

    @property
    def n_replicates(self) -> int:
        return self._plan.n_replicates

    @property
    def platforms(self) -> list[dict[str, str]]:
        """The device and the library versions of the workers that made the stored blocks."""
        return self._store.platforms()

    @property
    def notes(self) -> tuple[str, ...]:
        plan, notes = self._plan, [*self._run_notes, *self._unfinished_note()]
        notes += [f"failed: {failure}" for failure in self.failures[:5]]
        if len(self.failures) > 5:
            notes.append(f"{len(self.failures) - 5:,} more blocks failed: see .failures")
        if len(platforms := self.platforms) > 1:
            differing = [name for name, value in platforms[0].items() if any(p.get(name) != value for p in platforms)]
            notes.append(f"the blocks come from {len(platforms)} platforms, which differ in {', '.join(differing)}")
        if others := set(self._store.keys()) - set(map(plan.key, range(plan.n_cells))):
            notes.append(f"stored cells that this grid leaves out: {len(others):,}")
        return tuple(notes)

    def _unfinished_note(self) -> list[str]:
        missing = self._finished.size - np.count_nonzero(self._finished)
        return [f"the study is unfinished: {missing:,} of {self._finished.size:,} blocks are missing"] * bool(missing)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"path": self.path and str(self.path)}

    def _some_outputs(self) -> list[str]:
        """Those of one block. Printing should neither read a whole study nor fail at another shard's damaged block."""
        with contextlib.suppress(ValueError):
            for _, outputs in self._blocks(int(self._finished.any(axis=1).argmax())):
                return list(outputs)
        return []

    def report(self) -> Report:
        facts = {
            "cells": f"{self._plan.n_cells:,}",
            "replicates": f"{self.n_replicates:,} in each cell, in blocks of {self.block:,}",
            "finished": f"{np.count_nonzero(self._finished):,} of {self._finished.size:,} blocks",
            "seed": self.seed,
            "version": self.version,
            "outputs": ", ".join(self._some_outputs()) or None,
            "folder": self.path,
        }
        axes = self._plan.axes
        grid = {"axis": list(axes), "values": [_listed([one.label for one in levels]) for levels in axes.values()]}
        return Report("Study", {name: fact for name, fact in facts.items() if fact is not None}, [grid], self.notes)

    def rejection_rate(self, pvalue: str = "pvalue", alpha: float = 0.05) -> Summary:
        """The share of p-values that are at most alpha."""
        if not 0 < real_number("alpha", alpha) < 1:
            raise ValueError(f"alpha must lie between 0 and 1, not {alpha}")

        def rejects(values: np.ndarray) -> np.ndarray:
            # In the output's own precision: 0.05 in float32 is above 0.05.
            return _checked_pvalues(pvalue, values) <= float(alpha)

        return self._summary(f"Rejection rate at alpha = {alpha:g}", Rate, rejects, [pvalue])

    def uniformity(self, pvalue: str = "pvalue") -> Summary:
        """The Kolmogorov-Smirnov distance of the p-values from the uniform law, with that test's `pvalue`."""
        title = "Kolmogorov-Smirnov distance from the uniform law"
        return self._summary(title, Uniformity, lambda values: _checked_pvalues(pvalue, values), [pvalue])

    def mean(self, output: str) -> Summary:
        return self._summary("Mean", Mean, np.asarray, [output])

    def bias(self, estimate: str, truth: Any) -> Summary:
        return self._summary("Bias", Mean, np.subtract, [estimate], truth)

    def rmse(self, estimate: str, truth: Any) -> Summary:
        return self._summary("Root mean squared error", RootMeanSquare, np.subtract, [estimate], truth)

    def coverage(self, low: str, high: str, truth: Any) -> Summary:
        """The share of the closed intervals that hold the truth."""
        return self._summary("Coverage", Rate, lambda a, b, true: (a <= true) & (true <= b), [low, high], truth)

    def share(self, output: str, value: Any = True) -> Summary:
        """The share of replicates in which an output has this value, as in `share("converged", False)`."""
        if not np.isscalar(value) or value != value:
            raise TypeError(f"value must be one number, boolean or string, and not NaN, but is {value!r}")
        title = f"Share that is {getattr(value, 'name', value)!s}"
        return self._summary(title, Rate, lambda values: values == value, [output], text=isinstance(value, str))

    def _summary(
        self,
        title: str,
        kind: Callable[[], Accumulator],
        score: Score,
        names: Sequence[str],
        truth: Any = _NO_TRUTH,
        text: bool = False,
    ) -> Summary:
        entries, short, n_finished = [], False, self.n_finished
        if isinstance(truth, str) and truth not in self._plan.axes:
            names, truth = [*names, truth], _AN_OUTPUT
        for cell, labels in enumerate(self.cells):
            totals: dict[str, Accumulator] = defaultdict(kind)
            used, seen = Counter[str](), Counter[str]()
            with np.errstate(invalid="ignore", over="ignore"):  # an infinite value gives an infinite or NaN summary
                for arguments in self._arguments(cell, names, truth, text):
                    scores = score(*arguments).astype(float)
                    known = np.all([np.broadcast_to(one == one, scores.shape) for one in arguments], axis=0)
                    columns = columns_of(names[0], scores).items()
                    for (column, values), kept in zip(columns, columns_of("", known).values(), strict=True):
                        seen[column] += len(values)
                        used[column] += int(kept.sum())
                        if kept.any():
                            totals[column].add(values[kept])
                short |= min(seen.values(), default=0) < n_finished[cell]
                for column in seen or [names[0]]:
                    estimate = totals[column].result() if used[column] else Estimate()
                    entries.append((labels, column, *estimate, used[column], seen[column] - used[column]))
        cells, outputs, *numbers = zip(*entries, strict=True)
        estimates, errors, pvalues, n_used, n_nan = map(np.array, numbers)
        if self._finished.any() and not (n_used + n_nan).any():
            raise self._no_output(next((name for name in names if name not in self.outputs), names[0]))
        notes = self._unfinished_note() + ["replicates that are NaN are left out: see n_nan"] * bool(n_nan.any())
        if short:
            notes.append(f"some finished blocks lack {' or '.join(map(repr, names))}: see n_used")
        by_axis = {name: [labels[name] for labels in cells] for name in self._plan.axes}
        tested = pvalues if kind is Uniformity else None
        return Summary(title, by_axis, list(outputs), estimates, errors, tested, n_used, n_nan, tuple(notes))

    def _arguments(self, cell: int, names: Sequence[str], truth: Any, text: bool) -> Iterator[list[np.ndarray]]:
        """For each block that has the named outputs, those and then the truth."""
        labels, fixed = self._plan.labels(cell), []
        if truth is not _NO_TRUTH and truth is not _AN_OUTPUT:
            given = (
                labels[truth] if isinstance(truth, str) else called_by_name(truth, labels) if callable(truth) else truth
            )
            if np.asarray(given).dtype.kind not in "biuf":
                raise TypeError(f"the truth must be a number or an array of numbers, not {given!r}")
            fixed = [np.asarray(given, float)]
        for _, outputs in self._blocks(cell, names):
            if len(outputs) == len(set(names)):
                arrays = [_checked_kind(name, outputs[name], text) for name in names]
                _check_shapes(names[0], [one.shape[1:] for one in arrays], [one.shape for one in fixed])
                yield [*(one if truth is _NO_TRUTH else one.astype(float) for one in arrays), *fixed]


def _checked_kind(name: str, values: np.ndarray, text: bool) -> np.ndarray:
    if values.dtype.kind not in ("U" if text else "biuf"):
        raise TypeError(f"{name!r} must hold {'strings' if text else 'real numbers'} here, not {values.dtype}")
    return values


def _check_shapes(name: str, rows: list[tuple[int, ...]], fixed: list[tuple[int, ...]]) -> None:
    """Broadcasting could pair a truth with the replicates, in place of the columns."""
    for shape in (*rows, *filter(None, fixed)):
        if shape != rows[0]:
            raise ValueError(f"a row of {name!r} has shape {rows[0]}, but it is compared with shape {shape}")


def _checked_pvalues(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype == bool:
        raise TypeError(f"{name!r} holds booleans, not p-values: use share({name!r})")
    if (outside := values[(values < 0) | (values > 1 + 1e-12)]).size:
        raise ValueError(f"{name!r} holds {outside[0]:g}, which is not a p-value")
    return values


def _listed(labels: list[Any]) -> str:
    return ", ".join(map(str, labels if len(labels) <= 12 else [*labels[:10], "...", labels[-1]]))
