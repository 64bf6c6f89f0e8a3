"""The rank check: in which directions is the objective flat, and which parameters move along them?"""

from typing import Any, NamedTuple

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.model import Model
from kphi_jax.engine import kernels


class Inverse(NamedTuple):
    matrix: np.ndarray  # (rows, k, k): the Hessian's inverse, on the free directions that are not flat
    unidentified: np.ndarray  # (rows, parameters)
    rank: np.ndarray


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
    # A parameter is affected if a flat direction moves it by more than rounding error, on its own scale.
    moves = np.sum((local.basis @ (directions * flat[:, None, :])) ** 2, axis=2)
    scales = np.sum(local.basis**2 * (stretch**2 * free)[:, None, :], axis=2)
    broken = (np.abs(local.basis) @ (local.free & ~free)[..., None])[..., 0] > 0
    return Inverse(matrix, (moves > 1e-7 * scales) | broken, free.sum(axis=1) - flat.sum(axis=1))


def escaping(model: Model, divergence: Divergence, counts: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The parameters whose optimum is a limit: they lie far out, where the objective has levelled off."""
    space, survey = model.space, model.survey
    suspect = survey.remote(points) & ~space.on_bound(points)
    if (rows := np.flatnonzero(suspect.any(axis=1))).size:
        flat = invert(kernels.derivatives(model, divergence, counts[rows], points[rows]), counts[rows].sum(axis=1))
        # A parameter that is redundant everywhere is flat wherever it happens to lie.
        centre = space.constrain(survey.centre)
        even = model.probs(**space.unflatten(centre)).clip(0)
        redundant = invert(kernels.derivatives(model, divergence, even[None], centre[None]), np.ones(1)).unidentified
        suspect[rows] &= flat.unidentified & ~redundant
    return suspect
