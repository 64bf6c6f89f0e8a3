"""The safeguarded Newton solver: from one start to a certified local minimum, for one data set."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from kphi_jax.core.linalg import diagonal
from kphi_jax.core.objective import Objective
from kphi_jax.core.step import Quadratic, propose_step

MAX_ITERATIONS = 250


class Solution(NamedTuple):
    point: Array
    probs: Array
    value: Array
    converged: Array
    unit: Array


class _Iterate(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    hessian: Array
    sensitivity: Array  # for each direction, the squared length of the probabilities' derivative


class _State(NamedTuple):
    iteration: Array
    best: _Iterate
    trial: Array
    promised: Array  # the decrease that the quadratic model expects at the trial
    length: Array  # of the step to the trial, scaled
    radius: Array
    converged: Array
    nearly: Array  # converged but for a gain so small that a noisy model may be unable to deliver it


def resolution(value: Any, unit: Any) -> Any:
    """The change in the objective below which a fit counts as finished."""
    return 1e-13 * abs(value) + 1e-24 * unit


def rounding(value: Any, unit: Any) -> Any:
    """The difference between two values of the objective that a model's own rounding errors can explain."""
    return 1e-10 * abs(value) + 1e-13 * abs(value * unit) ** 0.5 + 1e-22 * unit


def first_lowest(tried: Any) -> tuple[Any, Any]:
    """Which solution along the last axis wins, and which tie with it. Among equals, the first converged wins."""
    xp = tried.value.__array_namespace__()
    values = xp.where(xp.isnan(tried.value), xp.inf, tried.value)
    lowest = values.min(axis=-1, keepdims=True)
    tied = values <= lowest + 10 * rounding(xp.where(xp.isinf(lowest), 0, lowest), tried.unit)
    count = values.shape[-1]
    return (xp.arange(count) + count * (2 * ~tied + ~tried.converged)).min(axis=-1) % count, tied


def newton(objective: Objective, start: Array) -> Solution:
    """Projected trust-region Newton in the model's own coordinates.

    It converges only where the undamped step promises no gain and the Hessian of the free directions is not indefinite.
    """
    space, unit = objective.manifold.space, objective.unit
    k = space.dimension
    if k == 0:
        probs = objective.manifold.probs(start)
        return Solution(start, probs, objective.of_probs(probs), jnp.ones((), bool), unit)

    def iterate(state: _State) -> _State:
        best, radius = _judge_trial(objective, state, unit)
        after = _next_trial(objective, best, radius, unit)
        level = best.value >= state.best.value - _negligible(objective, best.value, unit)
        # Along a ridge of perfect fits, rounding error keeps promising a little.
        stalled = state.nearly & after.nearly & (after.promised > state.promised / 4)
        stalled &= state.promised < _perfect_fit_noise(objective, unit)
        nearly, radius = after.nearly | (state.nearly & level), jnp.where(stalled, 0, radius)
        return after._replace(iteration=state.iteration + 1, radius=radius, nearly=nearly)

    def unfinished(state: _State) -> Array:
        return ~state.converged & (state.iteration < MAX_ITERATIONS) & (state.radius > 1e-15 * jnp.sqrt(unit))

    start = space.inside(start, space.chart(start))
    zero, no = jnp.zeros(()), jnp.zeros((), bool)
    nowhere = _Iterate(start, zero + jnp.inf, jnp.zeros(k), jnp.eye(k), jnp.zeros(k))
    end = lax.while_loop(unfinished, iterate, _State(zero, nowhere, start, zero, zero, zero + jnp.inf, no, no))
    # The last step is too small to need a test, and it doubles the number of correct digits.
    point, probs, value = _settle(objective, jnp.where(end.converged, end.trial, end.best.point), unit)
    # No divergence goes below zero, so this bounds the error of a fit that is still creeping towards infinity.
    perfect = jnp.abs(value) <= unit * jnp.minimum(1e-8, 1e-6 / objective.n)
    return Solution(point, probs, value, (end.converged | end.nearly | perfect) & jnp.isfinite(value), unit)


def _negligible(objective: Objective, value: Array | float, unit: Array) -> Array:
    """A gain too small to show in a test statistic."""
    return 1e-9 * jnp.abs(value) + unit * jnp.minimum(1e-14, 1e-9 / objective.n)


def _perfect_fit_noise(objective: Objective, unit: Array) -> Array:
    """How far above 0 the search may stall, and so what a move onto a bound may cost."""
    return 1e-4 * _negligible(objective, 0.0, unit)


def _judge_trial(objective: Objective, state: _State, unit: Array) -> tuple[_Iterate, Array]:
    """Keep the trial point or the best one so far, and adapt the trust radius."""
    space, best = objective.manifold.space, state.best
    chart = space.chart(state.trial)
    value, gradient, hessian, jacobian = objective.expand(state.trial, chart)
    trial = _Iterate(state.trial, value, gradient, hessian, jnp.sum(jacobian**2, axis=1))

    # Some divergences rise steeply at a bound. Newton would need dozens of steps to creep away from there.
    came_from = chart.pick(best.point - state.trial)
    landed = chart.pick(space.on_bound(state.trial)) > 0
    overshot = landed & (gradient * came_from < 0) & (jnp.abs(gradient) < 1e-6 * diagonal(hessian) * jnp.abs(came_from))
    noise = rounding(value, unit)
    gain = best.value - value
    overshot = jnp.any(overshot) & (state.promised > noise)
    usable = jnp.isfinite(value + jnp.sum(gradient) + jnp.sum(hessian)) & ~overshot
    accepted = usable & (gain + noise >= 1e-4 * state.promised)

    radius = jnp.where(gain + noise > 0.7 * state.promised, jnp.maximum(state.radius, 3 * state.length), state.radius)
    radius = jnp.where(accepted & (gain + noise > 0.2 * state.promised), radius, 0.3 * state.length)
    radius = jnp.where(accepted & (state.iteration == 0), 4 * jnp.sqrt(jnp.abs(value) + 1e-12 * unit), radius)
    return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), trial, best), radius


def _next_trial(objective: Objective, best: _Iterate, radius: Array, unit: Array) -> _State:
    space = objective.manifold.space
    chart = space.chart(best.point)
    size = jnp.abs(best.value) + 1e-16 * unit
    # All three terms change with a parameter's unit as its curvature does, so the unit drops out.
    reach = chart.pick(jnp.maximum(jnp.abs(best.point), objective.manifold.typical))
    stretch = lax.rsqrt(jnp.abs(diagonal(best.hessian)) + 0.01 * (unit * best.sensitivity + size / reach**2))
    below, above = chart.pick(best.point - space.inner_low), chart.pick(space.inner_high - best.point)
    model = Quadratic(
        best.gradient * stretch,
        best.hessian * (stretch * stretch[:, None]),
        -below / stretch,
        above / stretch,
        ((below <= 0) & (best.gradient > 0)) | ((above <= 0) & (best.gradient < 0)),
        chart.spending(best.point) * stretch,
    )
    scaled_step, undamped = propose_step(model, radius, jnp.sqrt(size))
    promised, step = model.decrease(scaled_step), scaled_step * stretch

    # Near a steep bound the promised gain is no guide, until the step is small beside the distance to that bound.
    sloped = best.gradient**2 > (1e-9 * unit) ** 2 * best.sensitivity + (resolution(best.value, unit) / reach) ** 2
    creeping = jnp.any(
        sloped & (jnp.abs(step) > 0.01 * jnp.minimum(below, above) + 1e-15 * jnp.abs(chart.pick(best.point)))
    )
    trusted = undamped & ~creeping & jnp.isfinite(best.value)
    converged = trusted & (promised <= resolution(best.value, unit))
    nearly = trusted & (promised <= _negligible(objective, best.value, unit))
    # A step that was cut at a bound must not stop a rounding error short of it.
    cut = (scaled_step <= model.down) | (scaled_step >= model.up)
    trial = space.inside(best.point + chart.put(jnp.where(cut, step * (1 + 1e-14), step)), chart)
    return _State(jnp.zeros(()), best, trial, promised, jnp.sqrt(jnp.sum(scaled_step**2)), radius, converged, nearly)


def _settle(objective: Objective, point: Array, unit: Array) -> tuple[Array, Array, Array]:
    """Move onto the bounds themselves, including those that a flat objective approaches but never reaches."""
    manifold = objective.manifold
    chart = manifold.space.chart(point)
    pinned, nearby = (manifold.space.snap(point, chart, within) for within in (0.0, 1e-5 * manifold.typical))
    values, probs = jax.vmap(objective.with_probs)(jnp.stack([point, pinned, nearby]))
    # A formula such as 0 * log(0) has no value on the bound, and then its value just inside stands for the limit.
    exact = values[1] <= values[0] + rounding(values[0], unit)
    value, pinned_probs = jnp.where(exact, values[1], values[0]), jnp.where(exact, probs[1], probs[0])
    as_good = values[2] <= value + resolution(value, unit) + _perfect_fit_noise(objective, unit)
    final_probs = jnp.maximum(jnp.where(as_good, probs[2], pinned_probs), 0)
    return jnp.where(as_good, nearby, pinned), final_probs, jnp.where(as_good, values[2], value)
