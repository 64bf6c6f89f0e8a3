"""Reads a user's counts: checks them, and aligns labelled ones with the model's cells."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kphi_jax.core.limits import MAX_OBSERVATIONS, is_pandas
from kphi_jax.core.model import Model, label_text
from kphi_jax.inference.batch import Batch
from kphi_jax.report.tables import listed


def check_model(given: object) -> Model:
    if not isinstance(given, Model):
        hint = " (call it, or decorate it with @kp.model)" if callable(given) else ""
        raise TypeError(f"model must be a Model, not {given!r}{hint}")
    return given


def read_counts(model: Model, given: Any) -> tuple[np.ndarray, Batch]:
    """Counts as floats of shape (rows, m)."""
    values, batch = read_cells(model, given, "counts")
    if (fractional := values != np.floor(values)).any():
        shares = np.allclose(model.manifold.groups.totals(values[fractional.any(axis=1)][0]), 1, atol=0.02)
        hint = " (these look like proportions: multiply them by the number of observations)" if shares else ""
        raise ValueError(f"counts must be whole numbers, but {_first(model, batch, values, fractional)}{hint}")
    counts = values.astype(float)
    # Sums in float64 cannot tell 2**53 from the next whole number.
    large = counts.sum(axis=1) >= MAX_OBSERVATIONS
    if any(sum(map(int, row)) > MAX_OBSERVATIONS for row in values[large]):
        raise ValueError("counts must add up to at most 2**53 (about 9e15)")
    if batch.single and not counts.any():
        raise ValueError("there are no observations: every count is zero")
    return counts, batch


def read_cells(model: Model, given: Any, what: str) -> tuple[np.ndarray, Batch]:
    """Finite numbers that are not negative, of shape (rows, m), in the order of the model's cells."""
    values, index = _in_cell_order(model, given, what)
    m = len(model.cells)
    if values.shape[-1:] != (m,):
        found = f"there are {len(values)} {what}" if values.ndim == 1 else f"{what} has shape {values.shape}"
        hint = "; flatten a table with .ravel()" if values.size == m else ""
        raise ValueError(f"the model {model.name} has {m} cells ({listed(model.cells)}), but {found}{hint}")
    batch = Batch(values.shape[:-1], index)
    if not batch.size:
        raise ValueError(f"there are no observations: {what} has shape {values.shape}")
    values = values.reshape(-1, m)
    for fault, wrong in [("missing", np.isnan(values)), ("infinite", np.isinf(values)), ("negative", values < 0)]:
        if wrong.any():
            raise ValueError(f"{what} must not be {fault}, but {_first(model, batch, values, wrong)}")
    return values, batch


def _in_cell_order(model: Model, given: Any, what: str) -> tuple[np.ndarray, Any]:
    """The values, aligned if they have labels, and the index of their rows if they have one."""
    if isinstance(given, list | tuple) and any(isinstance(row, Mapping) or is_pandas(row) for row in given):
        return _numbers([_in_cell_order(model, row, what)[0] for row in given], what), None
    if isinstance(given, Mapping):
        indexes = [column.index for column in given.values() if is_pandas(column)]
        if not all(index.equals(indexes[0]) for index in indexes):
            raise ValueError(f"the Series in {what} have different indexes: join them in a DataFrame")
        values = np.moveaxis(_numbers(list(given.values()), what), 0, -1)
        return _aligned(values, given, model.cells), indexes[0] if indexes else None
    if not is_pandas(given):
        return _numbers(given, what), None
    labels, index = given.axes[-1], given.index if given.ndim == 2 else None
    values = _numbers(given.to_numpy(na_value=np.nan) if np.any(given.isna()) else given.to_numpy(), what)
    unnamed = type(labels).__name__ == "RangeIndex" and list(labels) == list(range(len(model.cells)))
    if unnamed and set(map(str, labels)) != set(model.cells):
        return values, index
    if labels.nlevels > 1 and sorted(names := list(map(str, labels.names))) == sorted(model.factors):
        labels = labels.reorder_levels([names.index(factor) for factor in model.factors])
    return _aligned(values, labels, model.cells), index


def _numbers(given: Any, what: str) -> np.ndarray:
    if np.ma.is_masked(given):
        raise ValueError(f"{what} must not be missing, but some are masked")
    try:
        values = np.asarray(given)
    except ValueError:
        raise ValueError(f"the rows of {what} have different lengths") from None
    if values.dtype.kind in "iuf":
        return values
    for one in values.ravel().tolist():
        if one is not None and (isinstance(one, bool) or not isinstance(one, numbers.Real)):
            raise TypeError(f"{what} must be numbers, but one is {one!r} (non-numeric)")
    return values.astype(float)


def _aligned(values: np.ndarray, labels: Iterable[Any], cells: Sequence[str]) -> np.ndarray:
    """A cell without a label counts zero."""
    position = {cell: i for i, cell in enumerate(cells)}
    places: dict[str, int] = {}
    for label in map(label_text, labels):
        if label not in position:
            raise ValueError(f"the label {label!r} is unknown: the model's cells are {listed(cells)}")
        if label in places:
            raise ValueError(f"the label {label!r} is repeated")
        places[label] = position[label]
    aligned = np.zeros((*values.shape[:-1], len(cells)), values.dtype)
    aligned[..., list(places.values())] = values
    return aligned


def _first(model: Model, batch: Batch, values: np.ndarray, wrong: np.ndarray) -> str:
    row, cell = np.argwhere(wrong)[0]
    value = "NaN" if np.isnan(values[row, cell]) else values[row, cell]
    return f"cell {model.cells[cell]}{'' if batch.single else f' of row {batch.label(row)}'} is {value}"
