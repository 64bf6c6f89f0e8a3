"""A family's maximum-likelihood estimate on ungrouped samples, with the solver that the multinomial models use."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from kphi_jax.core.chart import Chart
from kphi_jax.core.family import Family
from kphi_jax.core.groups import Groups
from kphi_jax.core.lanes import in_batches, power_of_two
from kphi_jax.core.newton import newton
from kphi_jax.core.objective import Expansion, Manifold, Objective
from kphi_jax.core.survey import Survey, survey
from kphi_jax.inference.selection.pointwise import WIDTH, filled, log_density_derivatives, tails

_MAX_FRUITLESS_SURVEYS = 8


def maximum_likelihood(family: Family, x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Points of shape (rows, size) for samples (rows, n) whose weights (n,) sum to one. NaN where the search fails."""
    if not family.space.size:
        return np.empty((len(x), 0))
    if family.ml is not None:
        if "weights" in inspect.signature(family.ml).parameters:
            return _by_rule(family, family.ml, x, weights)
        if np.all(weights == weights[0]):
            return _by_rule(family, family.ml, x, None)
    points, found = np.full((len(x), family.space.size), np.nan), _survey(family, x[0], weights)
    if family.start(x[0], weights) is not None:
        points = _climb(family, x, weights, _by_rule(family, family.start, x, weights), found.typical)
    # Without a start that works, one sample after another suggests a start, which all unsolved samples then try.
    surveyed, fruitless = np.zeros(len(x), bool), 0
    while fruitless < _MAX_FRUITLESS_SURVEYS and ((pending := np.isnan(points[:, 0])) & ~surveyed).any():
        row = np.argmax(pending & ~surveyed)
        found = _survey(family, x[row], weights) if row else found
        starts = np.tile(family.space.constrain(found.centre), (pending.sum(), 1))
        points[pending], surveyed[row] = _climb(family, x[pending], weights, starts, found.typical), True
        fruitless += np.isnan(points[row, 0])
    return points


def _by_rule(family: Family, rule: Callable[..., Any], x: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """A formula of the family's for each sample. With weights, samples are padded, so many n share a compilation."""
    length = x.shape[1] if weights is None else _rounded_up(x.shape[1], 256, 4)
    extra = () if weights is None else (np.pad(weights, (0, length - len(weights))),)
    try:
        kernel, capacity = _rule_kernel(family, rule), power_of_two(2**16 / length, 1, 256)
        return in_batches(lambda rows: kernel(rows, extra), filled(x, length), capacity)
    except jax.errors.JAXTypeError:  # written in NumPy, so it has to be called row by row
        with np.errstate(all="ignore"):
            return np.stack([family.space.flatten(rule(row, *[weights] * len(extra)), np) for row in x])


def _rounded_up(length: int, least: int, factor: int) -> int:
    return least if length <= least else _rounded_up(length, least * factor, factor)


@functools.lru_cache(maxsize=64)
def _rule_kernel(family: Family, rule: Callable[..., Any]) -> Callable[..., Array]:
    return jax.jit(jax.vmap(lambda x, extra: family.space.flatten(rule(x, *extra)), (0, None)))


def _survey(family: Family, x: np.ndarray, weights: np.ndarray) -> Survey:
    """The parameters that spread the probability most evenly between one sample's deciles, and their scales."""
    deciles = np.unique(np.quantile(x, np.arange(1, 10) / 10, weights=weights, method="inverted_cdf"))

    def cells(points: np.ndarray) -> np.ndarray:
        below, above = tails(family, np.tile(deciles, (len(points), 1)), points)
        inner = np.where(below[:, 1:] < 0.5, np.diff(below), -np.diff(above))
        return np.column_stack([below[:, 0], inner, above[:, -1]])

    return survey(family.space, cells)


class _Likelihood(Objective):
    """Minus the mean log-likelihood of one sample. Its one "probability" is the value itself.

    The sums run over the first `count` strips of a buffer, so that n is no part of the compiled code.
    """

    def __init__(self, family: Family, x: Array, weights: Array, count: Array, typical: Array) -> None:
        self._family, self._x, self._weights, self._count, self.n = family, x, weights, count, count * WIDTH
        self.manifold = Manifold(self._value, family.space, Groups((1,)), np.ones(1, bool), typical)  # type: ignore[arg-type]

    def _total(self, of_strip: Callable[[Array, Array], Any]) -> Any:
        def add(i: Array, sums: Any) -> Any:
            return jax.tree.map(jnp.add, sums, of_strip(self._x[i], self._weights[i]))

        shapes = jax.eval_shape(of_strip, self._x[0], self._weights[0])
        return lax.fori_loop(0, self._count, add, jax.tree.map(jnp.zeros_like, shapes))

    def _value(self, point: Array) -> Array:
        params = self._family.space.unflatten(point)
        return self._total(lambda x, weights: -jnp.sum(weights * self._family.logpdf(x, **params), keepdims=True))

    def of_probs(self, probs: Array) -> Array:
        return probs[0]

    @property
    def unit(self) -> Array:
        return jnp.ones(())

    def expand(self, point: Array, chart: Chart) -> Expansion:
        def of_strip(x: Array, weights: Array) -> tuple[Array, ...]:
            logs, scores, bends = log_density_derivatives(self._family, x, point, chart.basis)
            return tuple(jnp.sum(weights * one, axis=-1) for one in (-logs, -scores, -bends, scores**2))

        value, gradient, hessian, information = self._total(of_strip)
        return Expansion(value, gradient, hessian, jnp.sqrt(information)[:, None])


@functools.lru_cache(maxsize=64)
def _climbing_kernel(family: Family) -> Callable[..., Array]:
    def climb(x: Array, start: Array, weights: Array, count: Array, typical: Array) -> Array:
        solution = newton(_Likelihood(family, x, weights, count, typical), start)
        return jnp.where(solution.converged, solution.point, jnp.nan)

    return jax.jit(jax.vmap(climb, (0, 0, None, None, None)))


def _climb(family: Family, x: np.ndarray, weights: np.ndarray, starts: np.ndarray, typical: np.ndarray) -> np.ndarray:
    length, count = _rounded_up(x.shape[1], 1024, 16), -(-x.shape[1] // WIDTH)
    common = np.pad(weights, (0, length - len(weights))).reshape(-1, WIDTH), count, typical
    kernel, strips = _climbing_kernel(family), filled(x, length).reshape(len(x), -1, WIDTH)
    capacity = power_of_two(2**15 / length, 1, 32)
    return np.array(in_batches(lambda rows: kernel(*rows, *common), (strips, starts), capacity))
