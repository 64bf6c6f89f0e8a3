"""The finished replicates of a study, read from its store a block at a time."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kphi_jax.core.limits import check_storable
from kphi_jax.report.result import optional
from kphi_jax.study.block_file import Address, decode, is_intact
from kphi_jax.study.grid import REPLICATE, Plan, describe_cell
from kphi_jax.study.identity import Identity
from kphi_jax.study.outcome import Failure
from kphi_jax.study.store import Store


def columns_of(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """An output of shape (rows, 2) has the columns name[0] and name[1]."""
    return {f"{name}{list(place) if place else ''}": values[:, *place] for place in np.ndindex(values.shape[1:])}


@dataclass(frozen=True, eq=False, repr=False)
class Replicates:
    _store: Store
    _identity: Identity
    _plan: Plan
    _finished: np.ndarray  # (cells, blocks), as it was when the result was made

    @property
    def cells(self) -> list[dict[str, Any]]:
        """The labels of each cell, in grid order."""
        return [self._plan.labels(cell) for cell in range(self._plan.n_cells)]

    @property
    def n_finished(self) -> np.ndarray:
        """The replicates that each cell has."""
        plan = self._plan
        surplus = plan.blocks_per_cell * plan.block - plan.n_replicates
        return self._finished.sum(axis=1) * plan.block - self._finished[:, -1] * surplus

    @property
    def complete(self) -> bool:
        return bool(self._finished.all())

    @cached_property
    def failures(self) -> tuple[Failure, ...]:
        """The missing blocks whose last attempt failed, in grid order."""
        plan = self._plan
        return tuple(
            Failure(plan.labels(cell), number, *failed)
            for cell in np.flatnonzero(~self._finished.all(axis=1)).tolist()
            for number, failed in sorted(self._store.failures(plan.key(cell)))
            if number < plan.blocks_per_cell and not self._finished[cell, number]
        )

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names that the trial returned, in the first finished block of each cell."""
        firsts = (next(self._blocks(cell), (None, {}))[1] for cell in range(self._plan.n_cells))
        return tuple(dict.fromkeys(name for outputs in firsts for name in outputs))

    def _blocks(
        self, cell: int, wanted: Collection[str] | None = None
    ) -> Iterator[tuple[range, dict[str, np.ndarray]]]:
        """The replicates' numbers and the outputs, for each finished block."""
        plan, key = self._plan, self._plan.key(cell)
        for number in map(int, np.flatnonzero(self._finished[cell])):
            data, rows = self._store.read(key, number), plan.rows(number)
            if not is_intact(Address(self._identity.digest, key, number), data):
                raise ValueError(
                    f"block {number} of {describe_cell(plan.labels(cell))} in {self._store.path} is damaged or gone: "
                    "run the study again to restore it"
                )
            yield rows, {name: values[: len(rows)] for name, values in decode(data, wanted).items()}

    def _no_output(self, name: str) -> ValueError:
        return ValueError(f"the trial did not return {name!r}; its outputs are {list(self.outputs)}")

    def values(self, output: str, /, **cell: Any) -> np.ndarray:
        """One output's finished replicates, for the cells that have the given values, end to end in grid order."""
        cells = list(self._plan.find(cell))
        parts: list[np.ndarray] = []
        for _, outputs in (block for one in cells for block in self._blocks(one, [output])):
            if output not in outputs:
                raise self._no_output(output)
            parts.append(part := outputs[output])
            if len(parts) == 1:
                check_storable("the array", int(self.n_finished[cells].sum()) * part[0].size, "choose fewer cells")
            if part.shape[1:] != parts[0].shape[1:]:
                raise ValueError(f"the rows of {output!r} have shapes {parts[0].shape[1:]} and {part.shape[1:]}")
        return np.concatenate(parts) if parts else np.empty(0)

    def to_frame(self, **cell: Any) -> Any:
        """A pandas DataFrame with a row for each finished replicate, in grid order, of all cells or of those given.

        Its columns are the cell's values, `replicate` and the outputs. A column that some cells lack is NaN there.
        """
        pandas, plan = optional("pandas", "pandas"), self._plan
        cells = list(plan.find(cell))
        counts = self.n_finished[cells]
        parts: list[dict[str, np.ndarray]] = []
        for rows, outputs in (block for one in cells for block in self._blocks(one)):
            parts.append({REPLICATE: np.arange(rows.start, rows.stop)})
            for name, values in outputs.items():
                if clash := (columns := columns_of(name, values)).keys() & parts[-1].keys():
                    raise ValueError(f"two of the trial's outputs have the column {min(clash)}")
                parts[-1] |= columns
            if len(parts) == 1:
                size = int(counts.sum()) * (len(plan.axes) + len(parts[0]))
                check_storable("the frame", size, "choose cells, as in to_frame(n=50), or use the summaries")
        labels = pandas.DataFrame([plan.labels(one) for one in cells], index=range(len(cells)))
        labels = labels.iloc[np.repeat(np.arange(len(cells)), counts)].reset_index(drop=True)
        return pandas.concat([labels, pandas.DataFrame(_joined(parts), copy=False)], axis=1)


def _joined(parts: list[dict[str, np.ndarray]]) -> Mapping[str, np.ndarray]:
    columns = {REPLICATE: np.empty(0, int)}
    for name in dict.fromkeys(name for part in parts for name in part):
        pieces = [part[name] if name in part else np.full(len(part[REPLICATE]), np.nan) for part in parts]
        # NumPy would turn the numbers among strings into strings.
        mixed = len({piece.dtype.kind == "U" for piece in pieces}) > 1
        columns[name] = np.concatenate(pieces, dtype=object if mixed else None)
    return columns
