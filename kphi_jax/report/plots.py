"""Plots from plain arrays. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kphi_jax.report.result import optional
from kphi_jax.report.tables import shown

_BARS, _LINE, _MARK = "#b8c7d9", "#1f4e79", "#c0392b"
_MOST_LABELS = 40


def _axes(ax: Any, title: str, x: str, y: str) -> Any:
    if ax is None:
        ax = optional("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    ax.set_title(shown(title), parse_math=False)
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def rootogram(title: str, cells: Sequence[str], observed: Any, expected: Any, residuals: Any, ax: Any = None) -> Any:
    """Bars of √observed hang from √expected, so a misfit shows as a gap at the baseline (Tukey, 1977)."""
    ax, places = _axes(ax, title, "cell", "square root of the count"), np.arange(len(cells))
    top, length = np.sqrt(expected), np.sqrt(observed)
    colours = np.where(np.abs(residuals) > 2, "#e6a8a1", _BARS)
    ax.bar(places, length, bottom=top - length, color=colours)
    ax.plot(places, top, "o-", color=_LINE, markersize=4, label="expected (numbers: Pearson residuals)")
    ax.axhline(0, color="black", linewidth=0.8)
    ax.use_sticky_edges = False
    ax.margins(y=0.15)
    few = len(cells) <= _MOST_LABELS // 2
    for place in places[few | (np.abs(residuals) > 2)][:_MOST_LABELS]:
        position = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center"}
        ax.annotate(f"{residuals[place]:+.1f}", (place, top[place]), fontsize="small", **position)
    ticks = places[:: -(-len(cells) // _MOST_LABELS)]
    labels = [shown(cells[tick]) for tick in ticks]
    ax.set_xticks(ticks, labels, parse_math=False, rotation=90 if sum(map(len, labels)) > 50 else 0)
    ax.legend(frameon=False)
    return ax


def null_distribution(title: str, observed: float, values: Any, weights: Any, limit: Any, ax: Any = None) -> Any:
    """The resampled statistics, if any, and the limit law, if any, which has `sf` and `isf`."""
    ax, right = _axes(ax, title, "statistic", "density"), 0.0
    if values is not None:
        finite = np.isfinite(values)
        values, weights = (
            values[finite],
            (np.full(len(values), 1 / len(values)) if weights is None else weights)[finite],
        )
        right = np.quantile(values, 0.998, weights=weights, method="inverted_cdf") if len(values) else 0.0
    elif limit is not None:
        right = limit.isf(0.002)
    edges = np.linspace(0, max(right, min(1.1 * observed, 3 * right)) or 1, 61)
    if values is not None:
        ax.hist(np.maximum(values, 0), edges, weights=weights / edges[1], color=_BARS, label="refitted resamples")
    if limit is not None:
        ax.plot(edges[1:] - edges[1] / 2, -np.diff(limit.sf(edges)) / edges[1], color=_LINE, label="limit law")
    beyond = observed > edges[-1]
    ax.axvline(
        min(observed, edges[-1]),
        color=_MARK,
        linestyle=":" if beyond else "-",
        label=f"observed: {observed:.4g}" + " (off the scale)" * bool(beyond),
    )
    ax.legend(frameon=False)
    return ax


def calibration(pvalues: Any, ax: Any = None, *, label: str | None = None) -> Any:
    """The share of p-values at or below each level, less that level. 95% of uniform sets stay in the grey band.

    Draw several sets on one `ax` with a `label` for each. NaN is left out.
    """
    ordered = np.sort(np.asarray(pvalues, float), axis=None)
    ordered = ordered[~np.isnan(ordered)]
    if not ordered.size or ordered[0] < 0 or ordered[-1] > 1:
        raise ValueError("pvalues must hold at least one number, and all must lie in [0, 1]")
    ax = _axes(ax, "Calibration of p-values", "level", "rejection rate less level")
    if not ax.has_data():
        margin = 1.358 / np.sqrt(ordered.size)  # Kolmogorov's 5% point
        ax.axhspan(-margin, margin, color="0.92")
        ax.axhline(0, color="black", linewidth=0.8)
    levels = np.linspace(0, 1, 1001)
    ax.plot(levels, np.searchsorted(ordered, levels, "right") / ordered.size - levels, label=label)
    if label is not None:
        ax.legend(frameon=False)
    return ax


def power_curve(
    title: str, n: Any, power: Any, error: Any, alpha: float, ax: Any = None, label: str | None = None
) -> Any:
    """Arrays of shape (curves, sizes), with bars of two Monte Carlo errors."""
    ax = _axes(ax, title, "observations", "power")
    if not ax.has_data():
        ax.axhline(alpha, color="0.6", linewidth=0.8, linestyle="--")
    for index, curve in enumerate(zip(n, power, error, strict=True)):
        x, y, spread = (values[np.argsort(curve[0])] for values in curve)
        name = label if len(n) == 1 else f"{label or 'row'} {index}"
        ax.errorbar(x, y, 2 * spread if spread.any() else None, marker="o", markersize=3, label=name)
    ax.set_ylim(0, 1.02)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(frameon=False)
    return ax


def intervals(
    title: str, x: str, labels: Sequence[str], centres: Any, low: Any, high: Any, marked: Any, ax: Any = None
) -> Any:
    """One horizontal interval for each label, against a line at 0. The `marked` ones are red."""
    ax, places = _axes(ax, title, x, ""), np.arange(len(labels))
    colours = np.where(marked, _MARK, _LINE)
    ax.hlines(places, low, high, colours)
    ax.scatter(centres, places, c=colours, zorder=3)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(places, map(shown, labels), parse_math=False)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    return ax
