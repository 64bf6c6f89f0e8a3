"""The rank check: in which directions is the objective flat, and which parameters move along them?"""

from typing import Any, NamedTuple

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.model import Model
from kphi_jax.engine import kernels


class Inverse(NamedTuple):
    matrix: np.ndarray  # (rows, k, k): the Hessian's inverse, on the free directions that are not flat
    rank: np.ndarray
    flat: np.ndarray  # (rows, k, k): its columns span the flat directions
    scale: np.ndarray  # (rows, k): of each free direction, in which those columns have length 1
    broken: np.ndarray  # (rows, k): free, but with a curvature that is not finite

    def moves(self, slopes: np.ndarray) -> np.ndarray:
        """For slopes (rows, any, k): whether a flat direction changes that quantity by more than rounding error."""
        slopes = np.where((self.scale > 0)[:, None] | self.broken[:, None], slopes, 0)
        along, in_all = (np.sum(part**2, axis=2) for part in (slopes @ self.flat, slopes * self.scale[:, None]))
        return (along > 1e-7 * in_all) | ((slopes != 0) & self.broken[:, None]).any(axis=2)


def invert(local: Any, n: np.ndarray) -> Inverse:
    """A direction is flat if its curvature is lost in rounding, or would give an absurd standard error."""
    k = local.free.shape[1]
    free = local.free & np.isfinite(local.hessian.diagonal(0, 1, 2))
    both = free[:, :, None] & free[:, None, :]
    hessian = np.where(both, np.nan_to_num(local.hessian, posinf=0, neginf=0), 0)
    least = 1e-10 * np.abs(hessian.diagonal(0, 1, 2)) + np.minimum(1e-9, 1e-4 / n)[:, None] * local.stiffness
    stretch = np.where(free, least, 1) ** -0.5
    values, vectors = np.linalg.eigh(hessian * stretch[:, :, None] * stretch[:, None, :] + 1e9 * np.eye(k) * ~both)
    flat = values < 1
    directions = vectors * (stretch * free)[:, :, None]
    matrix = (directions / np.where(flat, np.inf, values)[:, None, :]) @ directions.mT
    rank = free.sum(axis=1) - flat.sum(axis=1)
    return Inverse(matrix, rank, directions * flat[:, None, :], stretch * free, local.free & ~free)


def escaping(model: Model, divergence: Divergence, counts: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The parameters whose optimum is a limit: they lie far out, where the objective has levelled off."""
    space, survey = model.space, model.survey
    suspect = survey.remote(points) & ~space.on_bound(points)

    def unidentified(counts: np.ndarray, points: np.ndarray) -> np.ndarray:
        local = kernels.derivatives(model, divergence, counts, points)
        return invert(local, counts.sum(axis=1)).moves(local.basis)

    if (rows := np.flatnonzero(suspect.any(axis=1))).size:
        # A parameter that is redundant everywhere is flat wherever it happens to lie.
        centre = space.constrain(survey.centre)[None]
        suspect[rows] &= unidentified(counts[rows], points[rows]) & ~unidentified(
            model.probs_at(centre).clip(0), centre
        )
    return suspect
