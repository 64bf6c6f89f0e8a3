"""The ratios C₁ and C₂ of the paper's Tables 6 and 7: the limits of K / √n and W / √n for a known population."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kphi_jax.core.divergences import Divergence, check_divergence
from kphi_jax.core.family import Family
from kphi_jax.core.limits import real_number, whole_number
from kphi_jax.inference.batch import Batch, BatchResult, warn_once
from kphi_jax.inference.misfit import Projection
from kphi_jax.inference.selection import pointwise
from kphi_jax.inference.selection.likelihood import maximum_likelihood
from kphi_jax.inference.selection.rivals import Rivals, distinct
from kphi_jax.inference.selection.samples import check_continuous
from kphi_jax.inference.selection.transform import edge_levels, partitions, transform
from kphi_jax.inference.selection.uniformity import Uniformity
from kphi_jax.report.tables import Report

Density = Callable[[np.ndarray], np.ndarray]

_MAX_BINS = 1000


class _Rule(NamedTuple):
    """A double-exponential quadrature rule."""

    step: float
    reach: float


_RULES = _Rule(1 / 100, 4.0), _Rule(1 / 160, 4.5)  # they must agree


@dataclass(frozen=True, eq=False, repr=False)
class PopulationRatio(BatchResult):
    """`ratio` is `difference / sigma`. In large samples the paper's statistic is about √n times it."""

    batch: Batch
    models: tuple[str, ...]
    divergence: Divergence
    params: tuple[dict[str, Any], ...]  # the limits of each model's estimates
    misfits: np.ndarray
    difference: Any
    sigma: Any
    ratio: Any
    notes: tuple[str, ...]

    tabulated = ("difference", "sigma", "ratio")
    exported = ("models", "divergence", "params", "misfits", *tabulated, "notes")

    def report(self) -> Report:
        title = f"{self.models[0]} against {self.models[1]} in the population, by {self.divergence}"
        return self.brief(title, {}, self.notes, [{"model": self.models, "divergence": self.misfits}])


def _result(
    batch: Batch, described: tuple[Any, ...], misfits: np.ndarray, sigma: np.ndarray, doubts: dict[str, np.ndarray]
) -> PopulationRatio:
    notes = batch.notes(doubts)
    warn_once(notes)
    with np.errstate(invalid="ignore"):
        difference = misfits[:, 0] - misfits[:, 1]
    return PopulationRatio(
        batch, *described, *map(batch.shaped, (misfits, difference, sigma, difference / sigma)), notes
    )  # type: ignore[call-arg]


def population_ratio(
    projection_a: Projection, projection_b: Projection, divergence: Divergence | None = None
) -> PopulationRatio:
    """C₁, from the projections of one population on two models. `divergence` is as in `compare`."""
    given = {"projection_a": projection_a, "projection_b": projection_b}
    for name, one in given.items():
        if not isinstance(one, Projection):
            raise TypeError(f"{name} must be the result of kp.project, not a {type(one).__name__}")
    rivals = Rivals.checked(given, [one.model.name for one in given.values()], divergence, "paper", None)
    error, doubts = rivals.in_chunks(lambda misfits, _: misfits[0].error_against(misfits[1]))
    valid, obstacles = rivals.testable(0, 1, error, error)
    described = rivals.names, rivals.judge, (projection_a.params, projection_b.params)
    sigma = np.where(valid, error * np.sqrt(rivals.n), np.nan)
    return _result(projection_a.batch, described, rivals.values, sigma, doubts | obstacles)


def population_ratio_pit(
    density: Density,
    family_a: Family,
    family_b: Family,
    divergence: Divergence,
    *,
    bins: int,
    support: tuple[float, float] | None = None,
) -> PopulationRatio:
    """C₂, for a population with a smooth `density`, which is a NumPy function, and for maximum-likelihood estimates.

    The density is integrated over `support`: by default, wherever both families live.

    >>> from kphi_jax import KPhi, families
    >>> pair = families.LogNormal(), families.Exponential()
    >>> print(population_ratio_pit(lambda x: np.exp(-x), *pair, KPhi(2), bins=10).ratio.round(6))
    0.128441
    """
    families = check_continuous("family_a", family_a), check_continuous("family_b", family_b)
    check_divergence("divergence", divergence)
    if not callable(density):
        raise TypeError(f"density must be a function of an array of values, not {density!r}")
    bins, ends = whole_number("bins", bins, 2, _MAX_BINS), _checked_support(support, families)
    with np.errstate(all="ignore"):
        (_, _, rough), (points, misfits, variance) = (
            _integrated(density, families, divergence, bins, ends, rule) for rule in _RULES
        )
    pinned = np.array([any(one.space.on_bound(at).any() for one, at in zip(families, points, strict=True))])
    doubts = {
        "sigma is NaN: an estimate's limit is on the boundary": pinned,
        "sigma is NaN: a cell has probability 0, or an information matrix is singular": np.isnan(variance) & ~pinned,
        "sigma is NaN: both families hold the population, or fit it alike": (variance < 1e-18) & ~pinned,
    }
    doubts["sigma is NaN: its integrals do not converge (the variance may be infinite, or the density not smooth)"] = (
        ~np.isclose(rough, variance, rtol=1e-6, atol=1e-18, equal_nan=True) & ~pinned
    )
    sigma = np.where(np.any(list(doubts.values()), axis=0), np.nan, np.sqrt(variance))
    params = tuple(one.space.unflatten(at[0]) for one, at in zip(families, points, strict=True))
    described = distinct([one.name for one in families]), divergence, params
    return _result(Batch(()), described, misfits, sigma, doubts)


def _checked_support(support: Any, families: Sequence[Family]) -> tuple[float, float]:
    widest = max(one.support[0] for one in families), min(one.support[1] for one in families)
    if support is not None and np.shape(support) != (2,):
        raise ValueError(f"support must be a pair (low, high), not {support!r}")
    low, high = widest if support is None else (real_number("an end of the support", end) for end in support)
    if not widest[0] <= low < high <= widest[1]:
        raise ValueError(f"the population's support ({low:g}, {high:g}) must be an interval inside both families'")
    return low, high


def _integrated(
    density: Density,
    families: Sequence[Family],
    divergence: Divergence,
    bins: int,
    ends: tuple[float, float],
    rule: _Rule,
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """The estimates' limits, the two divergences and σ₂². The population is a weighted sample of quadrature nodes."""
    x, weights = _nodes(density, [ends[0], 0.0, ends[1]] if np.isinf(ends).all() else ends, rule)
    points = [maximum_likelihood(family, x, weights) for family in families]
    cuts, levels = list(ends), edge_levels([bins])
    for family, at in zip(families, points, strict=True):
        if not np.isfinite(at).all():
            raise ValueError(
                f"no maximum of the expected log-likelihood of {family.name} was found (a family without a logpdf "
                "of its own can underflow far out in the population's tails)"
            )
        guesses = x[:, np.searchsorted(weights.cumsum(), levels)]
        cuts += list(pointwise.quantiles(family, levels, guesses, at)[0][0].clip(*ends))
    # An integrand jumps at each edge of a cell, so the rule starts afresh there.
    x, weights = _nodes(density, np.unique(cuts).tolist(), rule)

    def inside(values: np.ndarray) -> np.ndarray:
        return np.where((ends[0] < values) & (values < ends[1]), density(values), 0)

    pair = [transform(family, x, weights, at, levels, inside) for family, at in zip(families, points, strict=True)]
    (partition,) = partitions(pair, weights, [bins])
    table = Uniformity(partition.counts, 1.0)
    slopes = np.where((partition.counts == 0) & divergence.steep_at_empty, np.nan, table.slopes(divergence))
    return points, table.divergences(divergence), partition.variance(slopes)


def _nodes(density: Density, cuts: Sequence[float], rule: _Rule) -> tuple[np.ndarray, np.ndarray]:
    """The rule between each two cuts: sorted nodes of shape (1, n), and their probabilities."""
    t = np.arange(-rule.reach, rule.reach + rule.step / 2, rule.step)
    growth = np.exp(np.pi / 2 * np.sinh(t))
    spacing = rule.step * np.pi / 2 * np.cosh(t) * growth
    nodes, lengths = [], []
    for low, high in itertools.pairwise(cuts):
        if np.isfinite(high - low):
            piece, length = low + (high - low) * (growth / (1 + growth)), (high - low) * spacing / (1 + growth) ** 2
        else:
            piece, length = low + growth if np.isfinite(low) else high - growth, spacing
        kept = (low < piece) & (piece < high)
        nodes.append(piece[kept])
        lengths.append(length[kept])
    order = np.argsort(x := np.concatenate(nodes))
    x, weights = x[order], (np.concatenate(lengths) * np.nan_to_num(np.asarray(density(x), float)))[order]
    if (weights < 0).any() or not abs(weights.sum() - 1) < 1e-7:
        raise ValueError(
            f"the density must not be negative and must integrate to 1, but gives {weights.sum():.8g} over "
            f"({cuts[0]:g}, {cuts[-1]:g}): pass a support that holds it tightly"
        )
    kept = weights > 1e-200
    return x[None, kept], weights[kept] / weights[kept].sum()
