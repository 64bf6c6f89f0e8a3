"""A family of distributions on the line: JAX functions of a value and of named parameters."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.domains import Domain
from kphi_jax.core.limits import real_number
from kphi_jax.core.portable import Portable, as_declared
from kphi_jax.core.precision import float64
from kphi_jax.core.space import Space

Function = Callable[..., Any]


def numpy_unless_traced(function: Function) -> Function:
    """Plain numbers give NumPy float64 whatever JAX's settings are, and tracers are passed through."""

    @functools.wraps(function)
    def wrapped(*arguments: Any, **named: Any) -> Any:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((arguments, named))):
            return function(*arguments, **named)
        with float64(), jax.core.eval_context():
            return jax.tree.map(lambda leaf: np.asarray(leaf)[()], function(*arguments, **named))

    return wrapped


def between(below: Array, above: Array, edges: np.ndarray, support: tuple[float, float]) -> Array:
    """Cell probabilities from both tails at the edges inside the support. The smaller tail is subtracted."""
    first, last = int(edges[0] <= support[0]), int(edges[-1] >= support[1])
    below = jnp.concatenate([np.zeros(first), below, np.ones(last)])
    above = jnp.concatenate([np.ones(first), above, np.zeros(last)])
    inner = slice(first, len(edges) - 1 - last)
    cells = jnp.where((below[1:] < above[:-1])[inner], (below[1:] - below[:-1])[inner], (above[:-1] - above[1:])[inner])
    return jnp.concatenate([below[1 : 1 + first], cells, above[len(edges) - 1 - last : -1]])


class Family(Portable):
    """A distribution with a domain for each parameter, for `models.binned` and `compare_pit`.

    `cdf(x, **params)` is an elementwise JAX function, and is called only inside the `support`. Add `sf`, which is
    1 − cdf, for accurate upper tails; or give `tails`, which returns the two together. `logpdf` is derived if it is
    left out. A `discrete` family lives on the whole numbers of its support, both ends included.

    `start` is a dict, or a function `(x, weights)` of values and their shares that returns one. `ml(x)` is the
    maximum-likelihood estimate where that has a closed form. `cells(edges, **params)` is a better way to the
    probabilities of [edges[i], edges[i + 1]), if there is one: its edges are a NumPy array within the support, and
    where they do not cover it, any common factor may be left out.

    >>> from kphi_jax import Positive
    >>> rayleigh = Family(lambda x, scale: -jnp.expm1(-(x / scale) ** 2 / 2), support=(0, np.inf), scale=Positive())
    >>> rayleigh.cdf([-1, 2], scale=2).round(4)
    array([0.    , 0.3935])
    """

    def __init__(
        self,
        cdf: Function | None = None,
        *,
        sf: Function | None = None,
        tails: Function | None = None,
        logpdf: Function | None = None,
        cells: Function | None = None,
        support: tuple[float, float] = (-math.inf, math.inf),
        discrete: bool = False,
        start: Mapping[str, Any] | Function | None = None,
        ml: Function | None = None,
        name: str | None = None,
        **domains: Domain,
    ) -> None:
        cdf, sf, tails, logpdf, cells, ml = map(as_declared, (cdf, sf, tails, logpdf, cells, ml))
        functions = {"cdf": cdf, "sf": sf, "tails": tails, "logpdf": logpdf, "cells": cells}
        self.name: str = name or str(getattr(cdf or sf or tails, "__name__", "family")).replace("<lambda>", "family")
        self.domains, self.discrete, self.ml = _checked_domains(domains, functions), bool(discrete), ml
        self.support = _checked_support(support, self.discrete)
        self.space, self.has_start = Space(domains), start is not None
        self._cdf, self._sf, self._tails, self._logpdf, self._cells, self._start = cdf, sf, tails, logpdf, cells, start
        if start is not None and not callable(start):
            self.space.checked_points(start, "the start for")
        others = {"support": support, "discrete": discrete, "start": start, "ml": ml, "name": name}
        super().__init__(functions | others | domains)

    @functools.cached_property
    def _payload(self) -> bytes:
        return cloudpickle.dumps((functools.partial(Family, **self._arguments[0]), ()))  # the options are keywords

    def __repr__(self) -> str:
        return f"<Family {self.name}({', '.join(self.domains)})>"

    @property
    def span(self) -> tuple[float, float]:
        """The outermost edges of cells [a, b) that cover the support."""
        return self.support[0], self.support[1] + self.discrete

    @numpy_unless_traced
    def tails(self, x: Any, /, **params: Any) -> tuple[Any, Any]:
        """P(X ≤ x) and P(X > x)."""
        x, (low, high) = jnp.asarray(x, float), self.support
        x = jnp.floor(x) if self.discrete else x
        under, over = x < low if self.discrete else x <= low, x >= high
        below, above = self._inner_tails(jnp.where(under | over, self._inner_point, x), self._arrays(params))
        return jnp.where(under | over, 1.0 * over, below), jnp.where(under | over, 1.0 * under, above)

    def cdf(self, x: Any, /, **params: Any) -> Any:
        return self.tails(x, **params)[0]

    def sf(self, x: Any, /, **params: Any) -> Any:
        return self.tails(x, **params)[1]

    @numpy_unless_traced
    def logpdf(self, x: Any, /, **params: Any) -> Any:
        """The log of the density, or of a discrete family's probability. It is −inf outside the support."""
        x, (low, high), params = jnp.asarray(x, float), self.support, self._arrays(params)
        outside = (x < low) | (x > high) | jnp.isinf(x) | (self.discrete & (jnp.floor(x) < x))
        x = jnp.where(outside, self._inner_point, x)
        if self._logpdf is not None:
            return jnp.where(outside, -np.inf, self._logpdf(x, **params))
        if self.discrete:
            (below, above), (before, after) = self.tails(x, **params), self.tails(x - 1, **params)
            rise, fall = below - before, after - above
        else:
            (below, above), (rise, fall) = jax.jvp(lambda x: self._inner_tails(x, params), (x,), (jnp.ones_like(x),))
            fall = -fall
        return jnp.where(outside, -np.inf, jnp.log(jnp.where(below < above, rise, fall)))

    def cells(self, edges: np.ndarray, /, **params: Any) -> Array:
        """Values in proportion to the probabilities of [edges[i], edges[i + 1]), for rising edges within `span`."""
        if self._cells is not None:
            return self._cells(edges, **params)
        inside = edges[(edges > self.span[0]) & (edges < self.span[1])]
        return between(*self._inner_tails(jnp.asarray(inside - self.discrete), params), edges, self.span)

    def start(self, x: Any, weights: Any = None) -> Mapping[str, Any] | None:
        """Rough parameters for a sample, or for values with weights. None if the family has no rule for them."""
        if not callable(self._start):
            return self._start
        x = x if hasattr(x, "__array_namespace__") else np.asarray(x, float)
        weights = np.ones(len(x)) if weights is None else weights
        return self._start(x, weights / weights.sum())

    def _inner_tails(self, x: Array, params: Mapping[str, Any]) -> tuple[Array, Array]:
        if self._tails is not None:
            return self._tails(x, **params)
        given: list[Any] = [one and one(x, **params) for one in (self._cdf, self._sf)]
        below, above = given
        return 1 - above if below is None else below, 1 - below if above is None else above

    @property
    def _inner_point(self) -> float:
        """Stands in for values outside the support, where a formula or its derivative may be NaN."""
        low, high = self.support
        if math.isfinite(high - low):
            return low if self.discrete else (low + high) / 2
        return low + 1 if math.isfinite(low) else min(high - 1, 0.0)

    def _arrays(self, params: Mapping[str, Any]) -> dict[str, Array]:
        if set(params) != set(self.domains):
            raise ValueError(f"the parameters of {self.name} are {list(self.domains)}, but {list(params)} were given")
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(dict(params))):
            self.space.checked_points(params, "the parameter")
        return {name: jnp.asarray(value, float) for name, value in params.items()}


def _checked_domains(domains: dict[str, Domain], functions: Mapping[str, Function | None]) -> dict[str, Domain]:
    for name, domain in domains.items():
        if not isinstance(domain, Domain):
            raise TypeError(f"{name} is no option of Family, so it needs a domain such as Positive(), not {domain!r}")
    if (functions["tails"] is None) == (functions["cdf"] is None and functions["sf"] is None):
        raise TypeError("a Family needs cdf, sf or both; or else tails, which returns the two together")
    for role, function in functions.items():
        try:
            if function is not None:
                inspect.signature(function).bind(0.0, **domains)
        except TypeError as error:
            raise TypeError(
                f"{role} must be a function of a value and the parameters {list(domains)}: {error}"
            ) from None
    return domains


def _checked_support(support: Any, discrete: bool) -> tuple[float, float]:
    if np.shape(support) != (2,):
        raise ValueError(f"support must be a pair (low, high), not {support!r}")
    low, high = (real_number("an end of the support", end) for end in support)
    if not low < high:
        raise ValueError(f"support needs low < high, not {support!r}")
    if discrete and any(math.isfinite(end) and end % 1 for end in (low, high)):
        raise ValueError(f"the support of a discrete family must end at whole numbers, not {support!r}")
    return low, high
