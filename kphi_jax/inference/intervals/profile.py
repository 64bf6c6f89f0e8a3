"""Profile intervals, scaled by the sandwich, since the rise of n K from its minimum is not χ²₁."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.newton import newton
from kphi_jax.core.objective import Manifold, Objective
from kphi_jax.engine import kernels
from kphi_jax.inference import covariance
from kphi_jax.inference.intervals.targets import Targets
from kphi_jax.inference.intervals.wald import Delta
from kphi_jax.inference.linear import Linear

FROM_MODEL = "where the sandwich fails, as on the boundary, the profile is scaled by the model's variance"
UNFINISHED = "the profile could not be followed to its end, which is NaN"
_STIFFNESS = 30.0  # of the tether, beside the profile's own curvature
_FARTHEST = 1e5  # standard errors, past which a profile that is still low counts as never rising
_MAX_ROUNDS = 60


class _Tethered(Objective):
    """The objective plus a spring that pulls one target towards an aim. Each minimum lies on the profile."""

    def __init__(
        self, manifold: Manifold, divergence: Divergence, counts: Array, spring: Callable[[Array], Array]
    ) -> None:
        super().__init__(manifold, divergence, counts)
        self._spring = spring

    def with_probs(self, point: Array) -> tuple[Array, Array]:
        value, probs = super().with_probs(point)
        return value + self._spring(point), probs


def _tethered_solver(targets: Targets) -> kernels.RowFunction:
    def selected(point: Array, chosen: Array) -> Array:
        return jnp.sum(jnp.where(chosen > 0, targets.function(point), 0))

    # Reverse mode would multiply the other targets' derivatives by 0, and those may be infinite.
    one_of_them = jax.custom_jvp(selected)
    one_of_them.defjvps(lambda change, _, point, chosen: jnp.sum(jax.jacfwd(selected)(point, chosen) * change), None)

    def tethered(manifold: Manifold, row: tuple[Array, ...], divergence: Divergence) -> tuple[Array, ...]:
        counts, start, chosen, aim, stiffness = row

        def target(point: Array) -> Array:
            return one_of_them(point, chosen.astype(float))

        objective = _Tethered(manifold, divergence, counts, lambda point: stiffness / 2 * (target(point) - aim) ** 2)
        solved = newton(objective, start)
        return solved.point, target(solved.point), objective.of_probs(solved.probs), solved.converged

    return tethered


def _just_inside(linear: Linear) -> np.ndarray:
    """Points nearby where the model's variance is not 0."""
    space, survey = linear.model.space, linear.model.survey
    at_infinity = linear.at_limit & ~space.on_bound(linear.points)
    return np.where(at_infinity, space.constrain(survey.centre), survey.just_inside(linear.points, linear.n))


def _scales(delta: Delta) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each target's sandwich variance and its variance by curvature, and where the model had to supply them."""
    linear = delta.linear
    variances, bends = delta.variances, covariance.curvature_variance(linear, delta.slopes)
    lacking = (delta.pinned | delta.unidentified | delta.degenerate) & ~linear.failed[:, None]
    if lacking.any():
        points = _just_inside(linear)
        probs = linear.model.probs_at(points).clip(0)
        inner = Delta(
            Linear(linear.model, linear.divergence, linear.sizes * probs, points, probs, linear.at_limit & False, True),
            delta.targets,
        )
        variances = np.where(lacking, inner.variances, variances)
        bends = np.where(lacking, covariance.curvature_variance(inner.linear, inner.slopes), bends)
    return variances, bends, lacking


def profile(linear: Linear, targets: Targets, z: float) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Ends of shape (rows, targets, 2): where the profile has risen by as much as z sandwich errors would raise it."""
    model, delta = linear.model, Delta(linear, targets)
    variances, bends, lacking = _scales(delta)
    solver = model.cached(("tethered", targets), lambda: _tethered_solver(targets))
    ends = np.full((*variances.shape, 2), np.nan)
    usable = (variances > 0) & (bends > 0) & np.isfinite(delta.estimates)
    row, target, side = np.nonzero(usable[..., None] & np.ones(2, bool))
    if len(row):
        curvature = 1 / (linear.n[row] * bends[row, target])
        reach = z * np.sqrt(variances[row, target]) * (2 * side - 1)
        chosen = np.arange(variances.shape[1]) == target[:, None]

        def solve(lanes: np.ndarray, starts: np.ndarray, distances: np.ndarray) -> Any:
            aims = delta.estimates[row, target][lanes] + distances * reach[lanes]
            each = (linear.counts[row[lanes]], starts, chosen[lanes], aims, _STIFFNESS * curvature[lanes])
            return kernels.over_rows(model, solver, each, linear.divergence, heavy=len(row) >= kernels.HEAVY_ROWS)

        # On a bound, a target such as a square has no slope for the tether to pull by.
        starts = np.where(lacking[row, target, None], _just_inside(linear)[row], linear.points[row])
        ends[row, target, side] = _follow(solve, linear.points[row], starts, reach, curvature * reach**2 / 2)
    reasons = {
        FROM_MODEL: lacking.any(axis=1) | linear.at_limit.any(axis=1),
        covariance.FLOORED: linear.floored().any(axis=1),
        UNFINISHED: (np.isnan(ends).any(axis=2) & np.isfinite(delta.estimates)).any(axis=1),
    }
    # The tether reaches a bound only to rounding error, and an endless profile stops at the domain's end.
    return (targets.attainable(ends, linear.points, ends) if type(targets) is Targets else ends), reasons


def _follow(
    solve: Callable[..., Any], fitted: np.ndarray, points: np.ndarray, reach: np.ndarray, rise: np.ndarray
) -> np.ndarray:
    """Move each lane's aim outwards, in units of `reach`, until the objective has gone up by `rise`."""
    lanes = np.arange(len(points))
    _, reached, floor, _ = map(np.array, solve(lanes, fitted, np.zeros(len(lanes))))
    ends = np.full(len(lanes), np.nan)
    # The root of the rise is nearly linear in the aim. Each end of the bracket holds an aim and that root less 1.
    inner, outer = np.tile([0.0, -1.0], (len(lanes), 1)), np.full((len(lanes), 2), np.inf)
    distances, was_inside = np.full(len(lanes), 1 + 1 / _STIFFNESS), np.zeros(len(lanes), bool)
    for _ in range(_MAX_ROUNDS):
        found, value, level, converged = solve(lanes, points[lanes], distances[lanes])
        miss = np.where(converged, np.sqrt(np.maximum(level - floor[lanes], 0) / rise[lanes]) - 1, np.inf)
        inside, distance, open_ended = miss < 0, distances[lanes], np.isinf(outer[lanes, 0])
        moved = (value - reached[lanes]) / reach[lanes]
        walled = inside & open_ended & (moved <= 1e-9 * (distance - inner[lanes, 0]))
        endless = inside & ~walled & (distance > _FARTHEST)
        pinched = outer[lanes, 0] - inner[lanes, 0] < 1e-9 * distance
        finished = walled | (np.abs(miss) < 1e-9) | (pinched & np.isfinite(outer[lanes, 1]) & converged)
        ends[lanes[finished]] = value[finished]
        ends[lanes[endless]] = np.where(moved > 1e-3 * distance, np.inf * reach[lanes], value)[endless]

        # The Illinois rule: an end of the bracket that has stood still twice has its weight halved.
        outer[lanes[inside & was_inside[lanes]], 1] /= 2
        inner[lanes[~inside & ~was_inside[lanes]], 1] /= 2
        was_inside[lanes] = inside
        ahead = inside & (moved > 1e-9 * distance)
        points[lanes[ahead]], reached[lanes[ahead]] = found[ahead], value[ahead]
        for end, replaced in ((inner, inside), (outer, ~inside)):
            end[lanes[replaced]] = np.column_stack([distance, miss])[replaced]
        if not (lanes := lanes[~finished & ~endless]).size:
            break
        (near, short), (far, over) = inner[lanes].T, outer[lanes].T
        with np.errstate(invalid="ignore"):
            between = near + (far - near) * np.where(np.isinf(over), 0.5, short / (short - over))
        distances[lanes] = np.where(np.isinf(far), near * np.clip(1.02 / np.maximum(1 + short, 1e-3), 1.5, 4), between)
    return ends
