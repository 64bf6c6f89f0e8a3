"""Samples seen through two fitted distribution functions, and the variance σ₂² of Theorem 5.

Each value moves the difference of the divergences by ψ = a[its cell] + d′IF, less the same for the second family.
IF is the estimator's influence function, and d says how the estimate moves the divergence by moving the cells' edges.
Only a and d depend on the divergence, so all that touches the samples is done once, and kept as a `Partition`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kphi_jax.core.family import Family
from kphi_jax.inference.selection import pointwise


class Transform(NamedTuple):
    """One family fitted to sorted samples."""

    below: np.ndarray  # (rows, n): F(x)
    influence: np.ndarray  # (rows, k, n), NaN unless the information is positive definite
    levels: np.ndarray  # every i / bins that is wanted, in order
    drift: np.ndarray  # (rows, levels, k): minus the derivative in θ of the true probability below F⁻¹(level)


class Partition(NamedTuple):
    """Sorted samples, cut wherever either family's cell changes: into 2 bins − 1 pieces."""

    counts: np.ndarray  # (rows, 2, bins): the weight in each family's cells
    shares: np.ndarray  # (rows, pieces)
    cells: np.ndarray  # (rows, 2, pieces): the cell of each family that a piece lies in
    drifts: tuple[np.ndarray, ...]  # for each family, (rows, bins − 1, k)
    sums: np.ndarray  # (rows, k + r, pieces): of the weighted influences of both families
    moments: np.ndarray  # (rows, k + r, k + r): their covariance

    def variance(self, slopes: np.ndarray) -> np.ndarray:
        """σ₂², from the divergence's derivatives a and b in shape (rows, 2, bins). It is 0 if lost in rounding."""
        signed = slopes * np.array([1.0, -1.0])[:, None]
        direct = np.take_along_axis(signed, self.cells, axis=2).sum(axis=1)
        direct -= np.sum(self.shares * direct, axis=1, keepdims=True)
        steps = np.diff(signed)
        d = np.concatenate([steps[:, [i]] @ drift for i, drift in enumerate(self.drifts)], axis=2)
        squares = np.sum(self.shares * direct**2, axis=1) + (d @ self.moments @ d.mT)[:, 0, 0]
        total = squares + 2 * np.sum((d @ self.sums)[:, 0] * direct, axis=1)
        return np.where(total <= 1e-13 * squares + 1e-24 * np.max(slopes**2, axis=(1, 2)), 0, total)


def edge_levels(bins: Sequence[int]) -> np.ndarray:
    return np.unique(np.concatenate([np.arange(1, m) / m for m in bins]))


def count_up_to(rising: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """(rows, levels): how many values of each sorted row are at most each level. One binary search for all."""
    n, found = rising.shape[1], np.zeros((len(rising), len(levels)), int)
    for power in reversed(range(n.bit_length())):
        further = np.minimum(found + 2**power, n)
        found = np.where(np.take_along_axis(rising, further - 1, axis=1) <= levels, further, found)
    return found


def kernel_ratios(below: np.ndarray, above: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The true density over the fitted one at F⁻¹(levels), by a normal kernel on the scale z = Φ⁻¹(F(x)).

    There the sample is standard normal if the family is right, and has no boundary whatever the support is.
    """
    from scipy import special

    z = np.copysign(special.ndtri(np.maximum(np.minimum(below, above), 1e-300)), below - above)
    n = z.shape[1]
    places = (n - 1) * np.array([0.25, 0.75])
    first = places.astype(int)
    quartiles = z[:, first] + (places - first) * (z[:, first + 1] - z[:, first])
    deviation, robust = z.std(axis=1, ddof=1), (quartiles[:, 1] - quartiles[:, 0]) / 1.34
    width = 0.9 * np.where(robust > 0, np.minimum(deviation, robust), deviation)[:, None] * n**-0.2
    z *= np.sqrt(0.5) / width
    centres, scratch = special.ndtri(levels), np.empty_like(z)
    sums = np.empty((len(z), len(levels)))
    for i, centre in enumerate(centres):
        np.subtract(z, centre * np.sqrt(0.5) / width, out=scratch)
        np.square(scratch, out=scratch)
        np.minimum(scratch, 700, out=scratch)  # exp is slow where it underflows
        sums[:, i] = np.exp(np.negative(scratch, out=scratch), out=scratch).sum(axis=1)
    return sums / (n * width) * np.exp(centres**2 / 2)


def transform(
    family: Family,
    x: np.ndarray,
    weights: np.ndarray,
    points: np.ndarray,
    levels: np.ndarray,
    density: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Transform:
    """For ML estimates. The true `density` is estimated unless it is given."""
    below, above = pointwise.tails(family, x, points)
    if not family.space.size:
        return Transform(below, np.empty((len(x), 0, x.shape[1])), levels, np.empty((len(x), len(levels), 0)))
    guesses = np.take_along_axis(x, np.maximum(count_up_to(below, levels) - 1, 0), axis=1)
    edges, log_fitted, slopes = pointwise.quantiles(family, levels, guesses, points)
    ratios = kernel_ratios(below, above, levels) if density is None else density(edges) * np.exp(-log_fitted)
    # The information is the observed one and not Fisher's, because the family may be wrong.
    scores, information = pointwise.scores_and_information(family, x, weights, points)
    return Transform(below, _inverse(information) @ scores, levels, ratios[..., None] * slopes)


def _inverse(information: np.ndarray) -> np.ndarray:
    """NaN for a matrix that is not clearly positive definite, whatever the parameters' units are."""
    stretch = np.einsum("rii->ri", information) ** -0.5
    scaling = stretch[:, :, None] * stretch[:, None]
    values, vectors = np.linalg.eigh(np.nan_to_num(information * scaling, posinf=0, neginf=0))
    return (vectors / np.where(values > 1e-11, values, np.nan)[:, None]) @ vectors.mT * scaling


def partitions(pair: Sequence[Transform], weights: np.ndarray, bins: Sequence[int]) -> list[Partition]:
    """One for each number of bins. Cell i is (i / bins, (i + 1) / bins]. `counts` are in the units of `weights`."""
    total = weights.sum()
    influence = np.concatenate([one.influence for one in pair], axis=1)
    influence -= (influence @ weights / total)[..., None]
    weighted = influence * (weights / total)
    moments = weighted @ influence.mT
    running = np.concatenate([np.zeros((*weighted.shape[:2], 1)), weighted.cumsum(axis=2)], axis=2)
    mass, levels = np.append(0, weights.cumsum()), pair[0].levels
    every_cut = np.stack([count_up_to(one.below, levels) for one in pair], axis=1)

    def partition(m: int) -> Partition:
        chosen = np.searchsorted(levels, edge_levels([m]))
        cuts = every_cut[..., chosen]
        flat = cuts.reshape(len(cuts), -1)
        order = np.argsort(flat, axis=1, kind="stable")
        ends = np.take_along_axis(flat, order, axis=1)
        passed = np.stack([order < m - 1, order >= m - 1], axis=1).cumsum(axis=2)
        return Partition(
            np.diff(mass[cuts], prepend=0, append=mass[-1]),
            np.diff(mass[ends], prepend=0, append=mass[-1]) / total,
            np.pad(passed, ((0, 0), (0, 0), (1, 0))),
            tuple(one.drift[:, chosen] for one in pair),
            np.diff(np.take_along_axis(running, ends[:, None], axis=2), prepend=0, append=running[..., -1:]),
            moments,
        )

    return [partition(m) for m in bins]
