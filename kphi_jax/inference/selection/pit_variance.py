"""The two estimators of σ₂: from the influence function with a kernel, and by the bootstrap."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.lanes import joined
from kphi_jax.core.seeds import Purpose
from kphi_jax.engine.parallel import parallel_map
from kphi_jax.inference.selection import pointwise
from kphi_jax.inference.selection.samples import Contender
from kphi_jax.inference.selection.transform import Partition, edge_levels, partitions, transform
from kphi_jax.inference.selection.uniformity import Uniformity, cell_counts

_VALUES_PER_CHUNK = 2**17


class Fitted(NamedTuple):
    """Both families fitted to each sample. The lists with counts or partitions follow the numbers of bins."""

    points: list[np.ndarray]
    failed: np.ndarray  # (rows, 2)
    coincide: np.ndarray
    counts: list[np.ndarray]  # (rows, 2, bins)
    partitions: list[Partition]  # for the kernel estimator alone


def _fitted(x: np.ndarray, contenders: Sequence[Contender], bins: Sequence[int], with_kernel: bool) -> Fitted:
    points, n = [one.estimate(x) for one in contenders], x.shape[1]
    fits = [(one.family, at) for one, at in zip(contenders, points, strict=True)]
    with np.errstate(all="ignore"):
        if with_kernel:
            pair = [transform(family, x, np.full(n, 1 / n), at, edge_levels(bins)) for family, at in fits]
            belows, pieces = [one.below for one in pair], partitions(pair, np.ones(n), bins)
            counts = [piece.counts for piece in pieces]
        else:
            belows, pieces = [pointwise.tails(family, x, at)[0] for family, at in fits], []
            counts = [np.stack([cell_counts(below, m) for below in belows], axis=1) for m in bins]
        failed = [np.isnan(below.sum(axis=1) + at.sum(axis=1)) for below, at in zip(belows, points, strict=True)]
        coincide = np.abs(belows[0] - belows[1]).max(axis=1) < 1e-5 / np.sqrt(n)
    return Fitted(points, np.column_stack(failed), coincide, counts, pieces)


def _chunks(rows: int, n: int) -> range:
    return range(0, rows, max(_VALUES_PER_CHUNK // n, 1))


def fit_samples(x: np.ndarray, contenders: Sequence[Contender], bins: Sequence[int], with_kernel: bool) -> Fitted:
    firsts = _chunks(*x.shape)

    def of_chunk(first: int) -> Fitted:
        return _fitted(x[first : first + firsts.step], contenders, bins, with_kernel)

    return joined(list(parallel_map(of_chunk, firsts, len(firsts), "fitting")))


def bootstrap_variances(
    x: np.ndarray,
    contenders: Sequence[Contender],
    divergences: Sequence[Divergence],
    bins: Sequence[int],
    n_resamples: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """σ₂² in shape (rows, bins, divergences), and the number of each row's resamples that could not be refitted."""
    (rows, n), firsts = x.shape, _chunks(len(x) * n_resamples, x.shape[1])

    def of_chunk(first: int) -> tuple[Any, ...]:
        owners = np.arange(first, min(first + firsts.step, firsts.stop)) // n_resamples
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(int(Purpose.RESAMPLE), first)))
        resamples = x.take(owners[:, None] * n + rng.integers(n, size=(len(owners), n)))
        fitted = _fitted(resamples, contenders, bins, with_kernel=False)
        tables = [Uniformity(counts, n) for counts in fitted.counts]
        differences = np.array([[table.divergences(one) @ [1, -1] for one in divergences] for table in tables])
        kept = ~fitted.failed.any(axis=1)
        return owners[kept], np.moveaxis(differences, -1, 0)[kept]

    # Sums are taken around one of the row's own resamples, so that a constant difference has no variance at all.
    centres = np.zeros((rows, len(bins), len(divergences)))
    sums, squares, used = np.zeros_like(centres), np.zeros_like(centres), np.zeros(rows, int)
    for owners, differences in parallel_map(of_chunk, firsts, len(firsts), "resampling"):
        fresh = used[owners] == 0
        centres[owners[fresh]] = differences[fresh]
        for totals, values in (
            (sums, deviations := differences - centres[owners]),
            (squares, deviations**2),
            (used, 1),
        ):
            np.add.at(totals, owners, values)
    count = np.where(used > 1, used, np.nan)[:, None, None]
    return n * np.maximum(squares - sums**2 / count, 0) / (count - 1), n_resamples - used
