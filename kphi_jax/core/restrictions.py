"""Smaller models from a larger one: parameters held at values, or tied to one another."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from kphi_jax.core.domains import Domain, Interval, Ordered, Simplex
from kphi_jax.core.limits import check_unlabelled
from kphi_jax.core.space import SUM_TOLERANCE, Space, checked_entries

Params = Mapping[str, Any]


class Restriction(NamedTuple):
    domains: dict[str, Domain]  # of the smaller model
    widen: Callable[[Params], Params]  # from its parameters to the larger model's
    narrow: Callable[[Params], Params]  # back again, for starting values
    description: str
    key: Hashable

    def applied_to(self, function: Callable[..., Any], start: Any) -> tuple[Callable[..., Any], Any]:
        widen, narrow = self.widen, self.narrow

        def restricted(**params: Any) -> Any:
            return function(**widen(params))

        if start is None:
            return restricted, None
        return restricted, lambda counts: narrow(start(counts) if callable(start) else start)


def _check_names(space: Space, names: Iterable[Any]) -> None:
    for name in names:
        if name not in space.domains:
            raise ValueError(f"the model has no parameter {name!r}: its parameters are {list(space.domains)}")


class _Free(NamedTuple):
    """A parameter of the smaller model: `scale` times its values go to the flat `places` of the parameter `source`."""

    source: str
    places: np.ndarray
    domain: Domain
    scale: Any = 1.0


def fixing(space: Space, values: Params) -> Restriction:
    """The entries of an array that are left free become a parameter of the same name."""
    _check_names(space, values)
    held = {name: _held_values(name, values[name], domain) for name, domain in space.domains.items() if name in values}
    untouched = [name for name in space.domains if name not in held]
    domains: dict[str, Domain] = {}
    free: dict[str, _Free] = {}
    for name, domain in space.domains.items():
        if name not in held:
            domains[name] = domain
            continue
        parts = _free_parts(name, domain, held[name])
        if taken := parts.keys() & {*untouched, *free}:
            raise ValueError(f"the free shares of a simplex need the name {taken.pop()!r}, which a parameter has")
        free.update(parts)
        domains.update({key: one.domain for key, one in parts.items()})

    def widen(params: Params) -> Params:
        flat = {name: jnp.array(value).ravel() for name, value in held.items()}
        for name, one in free.items():
            flat[one.source] = flat[one.source].at[one.places].set(one.scale * params[name])
        filled = {name: value.reshape(held[name].shape) for name, value in flat.items()}
        return {name: params[name] for name in untouched} | filled

    def narrow(params: Params) -> Params:
        kept = {name: params[name] for name in untouched}
        for name, one in free.items():
            part = (np.zeros(held[one.source].shape) + _array(params[one.source])).ravel()[one.places]
            kept[name] = part / part.sum(axis=-1, keepdims=True) if isinstance(one.domain, Simplex) else part
        return kept

    description = ", ".join(f"{name}={_on_one_line(value)}" for name, value in held.items())
    return Restriction(domains, widen, narrow, description, tuple((name, one.tobytes()) for name, one in held.items()))


def _array(value: Any) -> Any:
    return value if hasattr(value, "shape") else np.asarray(value)


def _on_one_line(value: np.ndarray) -> str:
    return " ".join(np.array2string(value, precision=6).split())


def _held_values(name: str, given: Any, domain: Domain) -> np.ndarray:
    """NaN where an entry is free. Shares that the fixed ones leave no freedom are filled in."""
    what = f"the value of {name}"
    check_unlabelled(what, given)
    try:
        value = np.array(np.broadcast_to(np.asarray(given, float), domain.shape))
    except (TypeError, ValueError):
        raise ValueError(f"{what} must be numbers of shape {domain.shape}, not {given!r}") from None
    free = np.isnan(value)
    if free.all() or not free.any():
        checked_entries(what, value, domain)
        return value
    checked_entries(what, value[~free], Interval(domain.low, domain.high))
    if isinstance(domain, Ordered):
        raise ValueError(f"{name} can only be fixed as a whole, since its entries constrain one another")
    if not isinstance(domain, Simplex):
        return value
    left, number = np.maximum(1 - np.nansum(value, axis=-1, keepdims=True), 0), free.sum(axis=-1, keepdims=True)
    filled = np.where(free, left / np.maximum(number, 1), value)
    checked_entries(what, filled, domain)
    return np.where((number == 1) | (left < SUM_TOLERANCE), filled, value)


def _free_parts(name: str, domain: Domain, value: np.ndarray) -> dict[str, _Free]:
    places = np.flatnonzero(np.isnan(value))
    if not places.size:
        return {}
    if not isinstance(domain, Simplex):
        return {name: _Free(name, places, Interval(domain.low, domain.high, len(places)))}
    left, row_of = 1 - np.nansum(value, axis=-1).ravel(), places // value.shape[-1]
    rows, lengths = np.unique(row_of, return_counts=True)
    if np.ptp(lengths):
        parts = {f"{name}_{row}": places[row_of == row] for row in rows}
    else:
        parts = {name: places.reshape(len(rows), -1) if value.ndim > 1 else places}
    return {key: _Free(name, one, Simplex(one.shape), left[one // value.shape[-1]]) for key, one in parts.items()}


def tying(space: Space, others: Mapping[str, str]) -> Restriction:
    """A parameter that stands for several lives where all of their domains overlap. An array may equal a scalar."""
    _check_names(space, [*others, *others.values()])
    domains, sources = {name: one for name, one in space.domains.items() if name not in others}, {}
    for name in others:
        path = [name]
        while path[-1] in others:
            path.append(others[path[-1]])
            if path[-1] in path[:-1]:
                raise ValueError(f"the ties go round in a circle: {' = '.join(path)}")
        sources[name] = path[-1]
        domains[path[-1]] = _overlap(name, space.domains[name], path[-1], domains[path[-1]])
    shapes = {name: space.domains[name].shape for name in others}

    def widen(params: Params) -> Params:
        return {**params, **{name: jnp.broadcast_to(params[source], shapes[name]) for name, source in sources.items()}}

    description = ", ".join(f"{name}={source}" for name, source in sources.items())
    return Restriction(
        domains, widen, lambda params: {name: params[name] for name in domains}, description, description
    )


def _overlap(name: str, domain: Domain, source: str, kept: Domain) -> Domain:
    if domain == kept:
        return kept
    low, high = max(domain.low, kept.low), min(domain.high, kept.high)
    linked = any(isinstance(one, Simplex | Ordered) for one in (domain, kept))
    if linked or kept.shape not in ((), domain.shape) or low >= high:
        raise ValueError(f"{name} cannot be tied to {source}: their domains do not match")
    return Interval(low, high, kept.shape)
