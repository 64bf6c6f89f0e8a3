"""Refits resamples: a cheap pass for all, Newton's method for the stragglers, and an audit for local minima."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.lanes import LANES, STRIP, on_cpu, padded, take, tiled
from kphi_jax.core.model import Model
from kphi_jax.core.nearby import Anchor, expected_hessian, refit_nearby
from kphi_jax.core.objective import Manifold, Objective, statistic
from kphi_jax.engine import kernels, resident
from kphi_jax.engine.audit import Audit
from kphi_jax.engine.resampler import Block, strip_sums, wanted

_HEAVY_RESAMPLES = 100_000


class Centres(NamedTuple):
    """For each data set, the fit around which its resamples lie."""

    points: np.ndarray
    totals: np.ndarray  # (rows, groups)
    rugged: np.ndarray


class Refitter:
    """Gives the `statistics` of each resample at its own estimate, or with `statistics=None` the estimate itself."""

    def __init__(
        self,
        model: Model,
        divergence: Divergence,
        statistics: tuple[Divergence, ...] | None,
        centres: Centres,
        n_resamples: int,
    ) -> None:
        self.model, self.divergence, self.statistics, self.centres = model, divergence, statistics, centres
        # The estimator's own statistic is flat at the minimum. Anything else is first order in the solver's error.
        self._own = statistics == (divergence,)
        self._heavy = len(centres.points) * n_resamples >= _HEAVY_RESAMPLES
        self._n_resamples, self._lock = n_resamples, threading.Lock()
        self._anchors = functools.lru_cache(maxsize=4)(self._build_anchors)

    def rehearse(self, strips: int) -> None:
        """The first worker to come compiles the cheap pass, while the next goes on to compile the sampler."""
        space, m = self.model.space, len(self.model.cells)
        if self.model.first_time((self._own, jax.tree.structure((self.divergence, self.statistics)))):
            shapes = (space.size,), (m,), (space.dimension,) * 2, (space.dimension,), (), ()
            anchors: Any = (np.zeros((strips, *shape)) for shape in shapes)
            self._cheap_pass(0, np.zeros((strips * STRIP, m)), Anchor(*anchors))

    def __call__(self, block: Block, counts: Any) -> Any:
        """Readings of shape (strips, STRIP, width), left on the device, with NaN for a refit that failed.

        Like the counts, they may have more strips than the block.
        """
        rows, row_of = np.unique(block.rows, return_inverse=True)
        with self._lock:
            anchors = self._anchors(tuple(rows.tolist()))
        anchors = padded(take(anchors, row_of), len(counts) // STRIP)
        readings, values, doubtful = self._cheap_pass(block.size, counts, anchors)
        doubtful, row_sizes = resident.in_strips(doubtful), np.bincount(row_of, block.lengths)[row_of]
        doubts = resident.by_strip(_count_marks, doubtful, block.lengths)
        # Where many resamples misbehave, the others are not above suspicion either.
        rugged = self.centres.rugged[block.rows] | (np.bincount(row_of, doubts)[row_of] > 0.1 * row_sizes)
        if (strips := np.flatnonzero(rugged | (doubts > 0))).size:
            marks = (resident.fetch(doubtful, strips) | rugged[strips, None]) & wanted(block.lengths[strips])
            strip, lane = np.nonzero(marks)
            strips, places = strips[strip], strips[strip] * STRIP + lane
            counts, values = resident.fetch(counts, places), resident.fetch(values, places)
            revised, better = self._audit(counts, values, block.rows[strips], row_sizes[strips])
            readings = resident.patched(readings, places[revised], better) if revised.any() else readings
        return resident.in_strips(readings)

    def _cheap_pass(self, count: int, counts: Any, anchors: Anchor) -> Any:
        kernel = self.model.cached(("nearby", self._own, self.statistics is None, on_cpu()), self._build_kernel)
        return kernel(count, counts, anchors, (self.divergence, self.statistics))

    def _audit(
        self, counts: np.ndarray, values: np.ndarray, rows: np.ndarray, row_sizes: np.ndarray
    ) -> tuple[np.ndarray, Any]:
        """Which of the doubtful resamples get a new reading, and those readings."""
        audit = Audit(self.model, self.divergence, counts, self.centres.points[rows], values, self._heavy)
        audit.search_for_lower(rows, row_sizes, self._n_resamples)
        revised = audit.revised
        return revised, self._read(*take((counts, audit.points, audit.probs), revised)) if revised.any() else None

    def _read(self, counts: np.ndarray, points: np.ndarray, probs: np.ndarray) -> np.ndarray:
        if self.statistics is None:
            return points
        values = [kernels.measure(self.model, one, counts, np.nan_to_num(probs))[0] for one in self.statistics]
        return np.where(np.isnan(probs[:, :1]), np.nan, np.column_stack(values))

    def _build_kernel(self) -> Callable[..., Any]:
        manifold, own = self.model.manifold, self._own

        def nearby(counts: Array, anchor: Anchor, common: tuple[Divergence, Any]) -> tuple[Array, Array, Array]:
            divergence, statistics = common
            refit = refit_nearby(Objective(manifold, divergence, counts), anchor)
            reading = refit.point
            if statistics is not None:
                chosen = (divergence,) if own else statistics  # the same object, so the work is shared
                reading = jnp.stack([statistic(one, manifold.groups, counts, refit.probs) for one in chosen])
            return reading, refit.value, refit.flat | ~jnp.isfinite(refit.value)

        return tiled(nearby, budget=kernels.SCALAR_BUDGET, plain_lanes=LANES if len(self.model.cells) <= 512 else 8)

    def _build_anchors(self, rows: tuple[int, ...]) -> Anchor:
        points, totals, _ = take(self.centres, list(rows))
        hessians, reaches, probs, units = kernels.over_rows(
            self.model, _expected_hessian, (totals, points), self.divergence
        )
        n, k = totals.sum(axis=1), self.model.space.dimension
        floors = units / n
        with np.errstate(all="ignore"):
            stretch = np.einsum("rii->ri", hessians) ** -0.5
            scaling = stretch[:, :, None] * stretch[:, None, :]
            inverses = (
                np.linalg.inv(np.nan_to_num(hessians * scaling, posinf=0, neginf=0) + 1e-13 * np.eye(k)) * scaling
            )
            errors = np.sqrt(np.einsum("rii->ri", inverses) * floors[:, None])
            # Where the data hardly pin a parameter down, gradients alone prove nothing: every refit is a straggler.
            usable = np.all((errors < 2 * reaches) & (errors < 1e4 * stretch * np.sqrt(floors[:, None])), axis=1)
        inverses[~usable] = np.nan
        offsets = np.nan_to_num(0.02 * stretch * np.sqrt(floors[:, None]), posinf=0) * np.sin(
            np.arange(1.0, k + 1) ** 2
        )
        tolerances = np.maximum(1e-10 if self._own else 1e-19, 1e-29 * n * probs.shape[1])
        return Anchor(points, probs, inverses, offsets, floors, tolerances)


def _expected_hessian(manifold: Manifold, row: tuple[Array, Array], divergence: Divergence) -> tuple[Array, ...]:
    return expected_hessian(manifold, divergence, *row)


def _count_marks(marks: Any, lengths: Any) -> Any:
    return strip_sums(marks & wanted(lengths))
