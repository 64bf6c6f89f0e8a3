"""Log-linear models for contingency tables."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kphi_jax.core.domains import Real
from kphi_jax.core.limits import MAX_PARAMETERS
from kphi_jax.core.model import Model, model
from kphi_jax.models.tables import Levels, Table, check_free_names, level_labels
from kphi_jax.models.tallying import checked_numbers

Columns = dict[str, np.ndarray]  # by parameter: a value for each cell, or a matrix with a row for each cell


def loglinear(levels: Levels, margins: Sequence[Any] | None = None, *, design: Any = None, zeros: Any = None) -> Model:
    """The model in which log p is linear in the parameters. The table's cells are in C order.

    `levels` has an entry for each factor, as a list or a dict by name: its number of levels, or their labels.
    `margins` lists the fitted margins by the factors' names or positions, and implies the lower terms. Each effect
    is a contrast with the first level, and effects that the structural `zeros` (a Boolean table) hide are left out.
    `design` adds columns of your own: a dict of tables by parameter name, or a matrix whose parameter is `beta`.

    >>> loglinear({"sex": ["f", "m"], "dose": 3}, ["sex", "dose"])
    <Model loglinear(sex[m], dose[1], dose[2])>
    """
    table = Table.of(levels)
    if margins is None and design is None:
        raise ValueError("loglinear needs margins, a design or both")
    return _assembled("loglinear", table, _effects(table, [] if margins is None else margins), zeros, design)


def independence(levels: Levels, *, zeros: Any = None) -> Model:
    """All factors are independent of one another. With structural `zeros`, that holds on the other cells."""
    table = Table.of(levels)
    return _assembled("independence", table, _effects(table, table.names), zeros)


def quasi_independence(levels: Any, *, zeros: Any = None) -> Model:
    """Rows and columns of a square table are independent off the diagonal, and each diagonal cell fits exactly."""
    table = _square(levels)
    pairs = _pairs(table, "diagonal", [(i, i) for i in range(table.shape[0])])
    return _assembled("quasi_independence", table, _effects(table, table.names) | pairs, zeros)


def symmetry(levels: Any, *, zeros: Any = None) -> Model:
    """Cell (i, j) of a square table is as likely as cell (j, i). `levels` is their number or their labels."""
    table = _square(levels)
    pairs = list(itertools.combinations_with_replacement(range(table.shape[0]), 2))
    return _assembled("symmetry", table, _pairs(table, "pair", pairs[1:]), zeros)


def quasi_symmetry(levels: Any, *, zeros: Any = None) -> Model:
    """The association in a square table is symmetric, though its margins may differ."""
    table = _square(levels)
    pairs = _pairs(table, "pair", list(itertools.combinations(range(table.shape[0]), 2)))
    return _assembled("quasi_symmetry", table, _effects(table, table.names) | pairs, zeros)


def _square(levels: Any) -> Table:
    # A pair such as (5, 5) is meant as a shape, and would be read as two labels.
    if isinstance(levels, Sequence) and len(levels) == 2 and not all(isinstance(one, str) for one in levels):
        raise ValueError(f"give a square table's levels once, as their number or their names, not {levels!r}")
    labels = level_labels("the levels of a square table", levels)
    return Table.of({"row": labels, "column": labels})


def _check_count(parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise ValueError(f"the model would have at least {parameters:,} parameters, and the limit is {MAX_PARAMETERS}")


def _pairs(table: Table, name: str, pairs: list[tuple[int, int]]) -> Columns:
    _check_count(len(pairs))
    (low, high), labels = np.sort(table.codes, axis=0), table.labels[0]
    names = (labels[i] if name == "diagonal" else f"{labels[i]},{labels[j]}" for i, j in pairs)
    return {f"{name}[{label}]": (low == i) & (high == j) for label, (i, j) in zip(names, pairs, strict=True)}


def _axes(table: Table, margin: Any) -> list[int]:
    axes = set()
    for factor in margin if isinstance(margin, Iterable) and not isinstance(margin, str) else [margin]:
        if factor not in (known := table.names if isinstance(factor, str) else range(len(table.names))):
            raise ValueError(f"a margin names the factor {factor!r}, but the factors are {list(known)}")
        axes.add(known.index(factor))
    return sorted(axes)


def _effects(table: Table, margins: Sequence[Any]) -> Columns:
    if isinstance(margins, str) or not isinstance(margins, Iterable):
        raise TypeError(f"margins must be a list, as in [['A', 'B'], ['C']], not {margins!r}")
    terms: set[tuple[int, ...]] = set()
    for axes in (_axes(table, margin) for margin in margins):
        terms.update(term for order in range(len(axes)) for term in itertools.combinations(axes, order + 1))
        _check_count(sum(math.prod(table.shape[axis] - 1 for axis in term) for term in terms))
    columns, codes = {}, table.codes
    for term in sorted(terms, key=lambda term: (len(term), term)):
        for place in itertools.product(*(range(1, table.shape[axis]) for axis in term)):
            name = ":".join(f"{table.names[a]}[{table.labels[a][i]}]" for a, i in zip(term, place, strict=True))
            columns[name] = np.equal(codes[list(term)].T, place).all(axis=1)
    return columns


def _by_cell(table: Table, what: str, values: np.ndarray, trailing: int = 0) -> np.ndarray:
    lead = values.shape[: values.ndim - trailing]
    if lead not in (table.shape, (table.size,)):
        columns = " and a last axis of columns" * trailing
        raise ValueError(f"{what} must have shape {table.shape} or ({table.size},){columns}, not {values.shape}")
    return values.reshape(table.size, *values.shape[len(lead) :])


def _own_columns(table: Table, design: Any) -> Columns:
    if not isinstance(design, Mapping) and not hasattr(design, "columns"):
        return {"beta": _by_cell(table, "design", checked_numbers(np.asarray(design) * 1, "design"), 1)}
    named = {str(name): np.asarray(design[name]) for name in design}
    return {
        name: _by_cell(table, name, checked_numbers(one * 1 if one.dtype == bool else one, name))
        for name, one in named.items()
    }


def _assembled(name: str, table: Table, effects: Columns, zeros: Any, design: Any = None) -> Model:
    impossible = np.zeros(table.size, bool) if zeros is None else _by_cell(table, "zeros", np.asarray(zeros))
    if impossible.dtype != bool:
        raise TypeError(f"zeros must be Boolean, with True at each structural zero, not {impossible.dtype}")
    if (~impossible).sum() < 2:
        raise ValueError("zeros must leave at least 2 cells")
    own = {} if design is None else _own_columns(table, design)
    check_free_names(own, list(effects))
    matrix = np.column_stack([np.empty((table.size, 0)), *effects.values(), *own.values()])
    _check_count(matrix.shape[1])
    needed = _independent_columns(matrix[~impossible])
    if (redundant := np.flatnonzero(~needed[len(effects) :])).size:
        raise ValueError(
            f"column {redundant[0]} of the design is constant, or a combination of earlier columns and margins: leave "
            "it out (the intercept is implied)"
        )
    sizes = [(effect, None) for effect, kept in zip(effects, needed, strict=False) if kept]
    sizes += [(column, values.shape[1] if values.ndim == 2 else None) for column, values in own.items()]
    return _log_linear(name, table, tuple(sizes), matrix[:, needed].tobytes(), impossible.tobytes())


def _independent_columns(matrix: np.ndarray) -> np.ndarray:
    """The columns that add something to a constant and the columns before them."""
    basis, kept = np.full((1, len(matrix)), len(matrix) ** -0.5), []
    for column in matrix.T:
        rest = column - basis @ column @ basis
        rest -= basis @ rest @ basis  # twice is enough to make it orthogonal
        kept.append(np.linalg.norm(rest) > 1e-10 * np.linalg.norm(column))
        if kept[-1]:
            basis = np.vstack([basis, rest / np.linalg.norm(rest)])
    return np.array(kept, bool)


@functools.lru_cache(maxsize=256)
def _log_linear(
    name: str, table: Table, sizes: tuple[tuple[str, int | None], ...], columns: bytes, zeros: bytes
) -> Model:
    possible = ~np.frombuffer(zeros, bool)
    matrix = np.frombuffer(columns).reshape(table.size, -1)
    matrix = np.where(possible[:, None], matrix, matrix[possible.argmax()])  # so a zero is never the largest cell
    centred = (matrix - matrix[possible].mean(axis=0)) * possible[:, None]
    lengths = np.linalg.norm(centred, axis=0)
    least_squares = np.linalg.pinv(centred / lengths) / lengths[:, None]
    ends = np.cumsum([size or 1 for _, size in sizes], dtype=int)

    def probs(**params: Array) -> Array:
        logs = matrix @ jnp.hstack([np.empty(0), *(params[one] for one, _ in sizes)])
        weights = jnp.exp(logs - lax.stop_gradient(logs.max())) * possible
        return weights * (1 / weights.sum())

    def start(counts: Any) -> dict[str, Any]:
        beta = least_squares @ counts.__array_namespace__().log(counts + 0.5)
        return {one: beta[end - n : end] if n else beta[end - 1] for (one, n), end in zip(sizes, ends, strict=True)}

    probs.__name__ = name
    domains: dict[str, Any] = {one: Real(size) for one, size in sizes}
    return model(cells=table.cells, start=start, **domains)(probs)
