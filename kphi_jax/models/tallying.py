"""From raw observations to counts, and from sparse cells to pooled ones."""

import math
from typing import Any, NamedTuple

import numpy as np

from kphi_jax.core.limits import check_unlabelled, real_number
from kphi_jax.core.model import label_text
from kphi_jax.models.binning import checked_edges
from kphi_jax.models.tables import Levels, Table


class Pooled(NamedTuple):
    counts: np.ndarray
    edges: np.ndarray


def checked_numbers(given: Any, what: str) -> np.ndarray:
    values = np.asarray(given)
    if values.dtype.kind not in "iuf" or values.ndim == 0:
        raise TypeError(f"{what} must be an array of numbers, not {values.dtype} of shape {values.shape}")
    if np.ma.is_masked(given) or not np.isfinite(values).all():
        raise ValueError(f"{what} must not be missing or infinite")
    return values


def count_places(places: np.ndarray, cells: int) -> np.ndarray:
    """How often each of 0 to cells − 1 occurs along the last axis."""
    rows = math.prod(lead := places.shape[:-1])
    flat = places + cells * np.arange(rows).reshape(*lead, 1)
    return np.bincount(flat.ravel(), minlength=rows * cells).reshape(*lead, cells)


def tally(x: Any, edges: Any) -> np.ndarray:
    """The counts of observations (the last axis) in the cells [edges[i], edges[i + 1]). None may fall outside.

    >>> tally([0, 0, 1, 3, 7], [0, 1, 2, np.inf])
    array([2, 1, 2])
    """
    values, edges = checked_numbers(x, "the observations"), checked_edges(edges)
    # A float32 0.7 lies just under the float64 edge 0.7, but is meant to be on it.
    places = np.searchsorted(edges.astype(values.dtype if values.dtype == np.float32 else float), values, "right") - 1
    if (outside := (places < 0) | (places == len(edges) - 1)).any():
        raise ValueError(
            f"the observation {values[outside][0]:g} is outside the cells, which cover [{edges[0]:g}, {edges[-1]:g})"
        )
    return count_places(places, len(edges) - 1)


def tally_patterns(responses: Any, levels: Levels) -> np.ndarray:
    """The counts of a table's cells, in C order, from a row for each subject with a column for each factor.

    If `levels` is a dict, a DataFrame's columns are picked by its names.

    >>> tally_patterns([["no", 1], ["yes", 0], ["no", 1]], [["no", "yes"], 2])
    array([0, 2, 1, 0])
    """
    table = Table.of(levels)
    if hasattr(responses, "columns") and hasattr(levels, "keys"):
        if absent := [name for name in levels if name not in responses.columns]:
            raise ValueError(f"the responses have no column {absent[0]!r}")
        responses = responses[list(levels)]
    rows = np.asarray(responses, object)
    if rows.ndim != 2 or rows.shape[1] != len(table.names):
        raise ValueError(f"responses must have shape (subjects, {len(table.names)}), not {rows.shape}")
    codes = []
    for name, labels, column in zip(table.names, table.labels, rows.T, strict=True):
        position = {label: i for i, label in enumerate(labels)}
        try:
            codes.append(np.array([position[label_text(value)] for value in column], int))
        except KeyError as error:
            raise ValueError(f"{name} has the response {error}, but its levels are {', '.join(labels)}") from None
    return count_places(np.ravel_multi_index(codes, table.shape), table.size)


def pool(counts: Any, edges: Any, minimum: float = 5, *, expected: Any = None) -> Pooled:
    """Merge neighbouring cells until each holds `minimum`: of the `expected` counts if given, or else of the counts.

    Cells are merged from both ends towards the fullest one. A batch gets one set of edges that suits every row.

    >>> pool([109, 65, 22, 3, 1], [0, 1, 2, 3, 4, np.inf])
    Pooled(counts=array([109,  65,  26]), edges=array([ 0.,  1.,  2., inf]))
    """
    check_unlabelled("counts", counts)
    check_unlabelled("expected", expected)
    counts, edges = checked_numbers(counts, "counts"), checked_edges(edges)
    sizes = counts if expected is None else checked_numbers(expected, "expected")
    for what, values in (("counts", counts), ("expected", sizes)):
        if values.shape[-1] != len(edges) - 1 or (values < 0).any():
            raise ValueError(f"{what} must hold {len(edges) - 1} values, one for each cell, and none negative")
    sizes, minimum = sizes.reshape(-1, len(edges) - 1), real_number("minimum", minimum)
    peak = int(sizes.min(axis=0).argmax())
    left = _runs(sizes[:, :peak], minimum)
    right = sizes.shape[1] - _runs(sizes[:, :peak:-1], minimum)[::-1]
    if (sizes[:, left[-1] : right[0]].sum(axis=1) < minimum).any():  # the middle falls short, and joins a neighbour
        left, right = (left[:-1], right) if len(left) > 1 else (left, right[1:])
    if len(cuts := np.concatenate([left, right])) < 3:
        raise ValueError(f"there are too few observations for 2 cells of at least {minimum:g} each")
    return Pooled(np.add.reduceat(counts, cuts[:-1], axis=-1), edges[cuts])


def _runs(sizes: np.ndarray, minimum: float) -> np.ndarray:
    """0, and the end of each shortest run of cells that reaches the minimum in every row."""
    cuts, held = [0], np.zeros(len(sizes))
    for end, column in enumerate(sizes.T, 1):
        held += column
        if (held >= minimum).all():
            cuts.append(end)
            held[:] = 0
    return np.array(cuts)
