"""The pure layer: functions of one data set that users can jit, vmap and differentiate."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from kphi_jax.core.divergences import Divergence, check_divergence
from kphi_jax.core.groups import Groups
from kphi_jax.core.influence import ALMOST_EMPTY, local_derivatives
from kphi_jax.core.limits import MAX_STARTS, whole_number
from kphi_jax.core.model import Model
from kphi_jax.core.newton import first_lowest, newton
from kphi_jax.core.objective import Manifold, Objective
from kphi_jax.core.philox import Stream
from kphi_jax.core.precision import in_float64
from kphi_jax.core.sampling import chain_of, multinomial


class Estimate(NamedTuple):
    """Everything but `converged` is NaN if no minimum was confirmed."""

    params: dict[str, Array]
    probs: Array
    value: Array  # of the divergence
    converged: Array


def estimate(
    model: Model,
    counts: ArrayLike,
    divergence: Divergence,
    *,
    start: Mapping[str, Any] | None = None,
    n_starts: int = 16,
) -> Estimate:
    """The minimum-divergence fit to one vector of counts or frequencies, from `n_starts` starts, `start` among them.

    Its derivatives in the counts, of any order, come from the condition that the gradient is zero at the minimum.
    """
    manifold, space = model.manifold, model.space
    check_divergence("divergence", divergence)
    own = whole_number("n_starts", n_starts, 1, MAX_STARTS) - (start is not None)
    candidates: Any = model.candidates(own) if own and space.size else (None, None)
    points, candidate_probs = candidates

    @jax.custom_jvp
    @in_float64
    def minimiser(counts: Array, divergence: Divergence, start: Any) -> Array:
        objective = Objective(manifold, divergence, counts)
        starts = [space.flatten(start or {})[None]] if start is not None or points is None else []
        if points is not None:
            values = jnp.nan_to_num(jax.vmap(jax.vmap(objective.of_probs))(candidate_probs), nan=jnp.inf)
            # `argmin` is lowered under the caller's setting, which fails for float64 if that is 32 bits.
            lowest = jnp.where(values == values.min(axis=1, keepdims=True), jnp.arange(values.shape[1]), 0).max(axis=1)
            starts.append(jnp.asarray(points)[jnp.arange(own), lowest])
        solved = jax.vmap(lambda one: newton(objective, one))(jnp.concatenate(starts))
        best = first_lowest(solved)[0]
        valid = solved.converged[best] & jnp.all(counts >= 0) & (counts.sum() > 0)
        return jnp.append(solved.point[best], 0.0) + jnp.where(valid, 0, jnp.nan)

    @minimiser.defjvp
    def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        marked = minimiser(*primals)
        by_counts, by_exponent = _sensitivities(manifold, primals[0], primals[1], marked[:-1])
        tangent = by_counts @ tangents[0] + sum(by_exponent * one for one in jax.tree.leaves(tangents[1]))
        return marked, jnp.append(tangent, 0.0)

    counts = _one_vector(model, counts)
    marked = minimiser(counts, jax.tree.map(lambda leaf: jnp.asarray(leaf, float), divergence), start)
    params = space.unflatten(marked[:-1])
    params = params if model.canonical is None else dict(model.canonical(**params))
    probs = jnp.asarray(model.function(**params)) + marked[-1]
    frequencies, weights = manifold.groups.frequencies(counts)
    value = jnp.sum(weights * (divergence.terms(frequencies, probs) + divergence.penalties(frequencies, probs)))
    return Estimate(params, probs, value + marked[-1], ~jnp.isnan(marked[-1]))


def influence(model: Model, params: Mapping[str, Any], counts: ArrayLike, divergence: Divergence) -> Array:
    """G = −H⁻¹M at an estimate: its derivative in the frequencies, with a row for each parameter, a simplex in full.

    A parameter on its bound is held there, and has a row of zeros.
    """
    manifold = model.manifold

    @in_float64
    def compute(params: Mapping[str, Any], counts: Array, divergence: Divergence) -> Array:
        local = local_derivatives(manifold, divergence, counts, manifold.space.flatten(params))
        return manifold.space.embedding @ local.respond(local.mixed)

    return compute(params, _one_vector(model, counts), divergence)


def resample(key: Array, probs: ArrayLike, n: ArrayLike, groups: Sequence[int] | None = None) -> Array:
    """One exact multinomial draw. With `groups`, n has an entry for each. `vmap` over keys for many."""

    @in_float64
    def draw(words: Array, probs: Array, n: Array) -> Array:
        stream = Stream(words.astype(jnp.uint64), jnp.zeros((), jnp.uint64), jnp.zeros((), jnp.uint64))
        chain = chain_of(Groups(tuple(groups or probs.shape)), probs, jnp.atleast_1d(n).astype(float))
        return multinomial(stream, chain).astype(jnp.int64)

    return draw(jax.random.bits(key, (2,), jnp.uint32), jnp.asarray(probs, float), jnp.asarray(n))


def _one_vector(model: Model, counts: ArrayLike) -> Array:
    vector = jnp.asarray(counts, float)
    if vector.shape != (len(model.cells),):
        raise ValueError(f"counts must have shape ({len(model.cells)},), not {vector.shape}: use jax.vmap for a batch")
    return vector


def _sensitivities(manifold: Manifold, counts: Array, divergence: Divergence, point: Array) -> tuple[Array, Array]:
    """The estimate's derivatives in the counts and in the divergence's exponent."""

    @in_float64
    def compute(counts: Array, divergence: Divergence, point: Array) -> tuple[Array, Array]:
        local = local_derivatives(manifold, divergence, counts, point)
        probs = manifold.probs(manifold.space.inside(point, manifold.space.chart(point)))

        def gradient(counts: Array, divergence: Divergence) -> Array:
            return local.jacobian @ jax.grad(Objective(manifold, divergence, counts).of_probs)(probs)

        filled = counts if divergence.steep_at_empty else counts + ALMOST_EMPTY
        by_counts, by_exponent = jax.jacfwd(gradient, (0, 1))(filled, divergence)
        by_exponent = sum(jax.tree.leaves(by_exponent), jnp.zeros(len(by_counts)))
        return local.respond(by_counts), local.respond(by_exponent[:, None])[:, 0]

    return compute(counts, divergence, point)
