"""Binomials read from alias tables, which all resamples of one data set share.

A cell's number of trials varies from resample to resample. It is split into a multiple of a stride and a remainder,
and a binomial is the sum of the binomials of its parts, so two short lists of tables cover every case.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.groups import Groups
from kphi_jax.core.philox import Stream
from kphi_jax.core.sampling import Chain, follow

MAX_ENTRIES = 2**20
_COLUMN = 2**42  # a column's mass as an integer, so that the running sums of the construction are exact
_TAIL = 41.0  # a chance of exp(-41) is below the resolution of a float64 uniform


class Layout(NamedTuple):
    """Where each cell's tables lie. The last axis of the later fields is (multiples, remainders)."""

    fewest: np.ndarray  # (m,) trials
    stride: np.ndarray  # (m,)
    tables: np.ndarray  # (m, 2): how many
    width: np.ndarray  # (m, 2): entries in each
    first: np.ndarray  # (m, 2): position of the first entry
    lowest: np.ndarray  # (m, 2): the count for which an entry 0 stands

    @property
    def entries(self) -> float:
        return float(np.sum(self.tables * self.width))


def binomial_window(trials: np.ndarray, chance: np.ndarray, tail: Any = _TAIL) -> tuple[np.ndarray, np.ndarray]:
    """The counts that a binomial can take, but for a chance under exp(-tail) on each side (Bernstein)."""
    mean, variance = trials * chance, trials * chance * (1 - chance)
    reach = np.where(variance > 0, tail / 3 + np.sqrt(tail**2 / 9 + 2 * tail * variance), 0)
    return np.maximum(np.floor(mean - reach), 0), np.minimum(np.ceil(mean + reach), trials)


def plan_tables(groups: Groups, chain: Chain) -> Layout:
    """The layout for one data set. It is cheap, and tells whether the tables are worth building."""
    passing = np.where(chain.flipped, chain.chance, 1 - chain.chance)
    reaching = np.concatenate([np.cumprod(np.append(1, passing[span][:-1])) for span in groups.spans])
    fewest, most = binomial_window(groups.spread(groups.totals(chain.arrivals)), reaching)
    lowest, highest = binomial_window(fewest, chain.chance)[0], binomial_window(most, chain.chance)[1]
    stride = 2 ** np.round(np.log2((most - fewest + 1) * (highest - lowest + 1) / 2 + 1) / 3)
    tables = np.stack([(most - fewest) // stride + 1, stride], axis=1)
    width = np.stack([highest - lowest, binomial_window(stride - 1, chain.chance)[1]], axis=1) + 1
    sizes = (tables * width).ravel()
    first = (np.cumsum(sizes) - sizes).reshape(-1, 2)
    return Layout(fewest, stride, tables, width, first, np.stack([lowest, 0 * lowest], axis=1))


def build_tables(layout: Layout, chain: Chain) -> np.ndarray:
    """Every table, end to end. An entry holds its alias above its threshold."""
    masses = []
    for cell, chance in enumerate(chain.chance):
        for part, (least, step) in enumerate([(layout.fewest[cell], layout.stride[cell]), (0, 1)]):
            trials = least + step * np.arange(layout.tables[cell, part])
            masses.append(_masses(trials, chance, layout.lowest[cell, part] + np.arange(layout.width[cell, part])))
    columns = np.concatenate([np.tile(np.arange(block.shape[1]), len(block)) for block in masses])
    thresholds, aliases = _pair_off(np.concatenate([block.ravel() for block in masses]))
    return columns[aliases] * _COLUMN + thresholds


def _masses(trials: np.ndarray, chance: float, counts: np.ndarray) -> np.ndarray:
    """Each row's binomial probabilities as integers that average exactly one column."""
    logs = np.zeros((len(trials), len(counts)))
    with np.errstate(divide="ignore"):
        ratios = np.maximum(trials[:, None] - counts[:-1], 0) * (chance / (1 - chance) / counts[1:])
        np.cumsum(np.log(ratios), axis=1, out=logs[:, 1:])
    mode = np.arange(len(trials)), logs.argmax(axis=1)
    relative = np.exp(logs - logs[mode][:, None])
    total = len(counts) * _COLUMN
    masses = np.rint(relative * (total / relative.sum(axis=1, keepdims=True))).astype(np.int64)
    masses[mode] += total - masses.sum(axis=1)
    return masses


def _pair_off(masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill each light column from the heavy ones in turn. A heavy one that runs short is filled from the next.

    Every table balances exactly, so one pass over all of them never pairs columns of different tables.
    """
    light, heavy = np.flatnonzero(masses < _COLUMN), np.flatnonzero(masses > _COLUMN)
    thresholds, aliases = np.zeros_like(masses), np.arange(len(masses))  # a full column is its own alias
    wanted, spare = np.append(0, np.cumsum(_COLUMN - masses[light])), np.cumsum(masses[heavy] - _COLUMN)
    served = np.searchsorted(wanted, spare)
    thresholds[light], aliases[light] = masses[light], np.repeat(heavy, np.diff(served, prepend=0))
    overdraft = wanted[served] - spare
    short = np.flatnonzero(overdraft)
    thresholds[heavy[short]], aliases[heavy[short]] = _COLUMN - overdraft[short], heavy[short + 1]
    return thresholds, aliases


def multinomial_from_tables(stream: Stream, chain: Chain, layout: Layout, entries: Array) -> Array:
    def read(cell: Array, part: int, table: Array, uniform: Array) -> Array:
        width = layout.width[cell, part]
        position = uniform * width
        column = jnp.floor(position)
        place = layout.first[cell, part] + table * width + column
        entry = entries.at[place.astype(jnp.int32)].get(mode="promise_in_bounds", wrap_negative_indices=False)
        own = (position - column) * _COLUMN < (entry & (_COLUMN - 1)).astype(float)
        return layout.lowest[cell, part] + jnp.where(own, column, (entry >> 42).astype(float))

    def draw(cell: Array, trials: Array) -> Array:
        stride = layout.stride[cell]
        beyond = jnp.clip(trials - layout.fewest[cell], 0, layout.tables[cell, 0] * stride - 1)
        multiple = jnp.floor(beyond * (1 / stride))
        first, second = stream.uniforms(cell)
        return jnp.minimum(read(cell, 0, multiple, first) + read(cell, 1, beyond - multiple * stride, second), trials)

    return follow(chain, draw)
