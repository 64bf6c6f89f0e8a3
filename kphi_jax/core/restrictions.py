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


def fixing(space: Space, values: Params) -> Restriction:
    """The entries of an array that are left free become a flat parameter of the same name."""
    _check_names(space, values)
    domains, whole, held = dict(space.domains), dict(space.domains), {}
    for name, given in values.items():
        domain = whole[name]
        check_unlabelled(f"the value of {name}", given)
        try:
            held[name] = value = np.array(np.broadcast_to(np.asarray(given, float), domain.shape))
        except (TypeError, ValueError):
            raise ValueError(f"the value of {name} must be numbers of shape {domain.shape}, not {given!r}") from None
        free = np.isnan(value)
        if free.all() or not free.any():
            checked_entries(f"the value of {name}", value, domain)
            del domains[name]
        else:
            domains[name] = _free_part(name, domain, value)

    def widen(params: Params) -> Params:
        full = {name: jnp.array(value) for name, value in held.items()} | dict(params)
        for name in held.keys() & params.keys():
            share = 1 - np.nansum(held[name]) if isinstance(whole[name], Simplex) else 1
            full[name] = jnp.asarray(held[name]).at[np.nonzero(np.isnan(held[name]))].set(share * params[name])
        return full

    def narrow(params: Params) -> Params:
        kept = {name: params[name] for name in domains}
        for name in held.keys() & domains.keys():
            part = (np.zeros(whole[name].shape) + _array(kept[name]))[np.isnan(held[name])]
            kept[name] = part / part.sum() if isinstance(whole[name], Simplex) else part
        return kept

    description = ", ".join(f"{name}={np.array2string(value, precision=6)}" for name, value in held.items())
    return Restriction(domains, widen, narrow, description, tuple((name, one.tobytes()) for name, one in held.items()))


def _array(value: Any) -> Any:
    return value if hasattr(value, "shape") else np.asarray(value)


def _free_part(name: str, domain: Domain, value: np.ndarray) -> Domain:
    free = int(np.isnan(value).sum())
    checked_entries(f"the value of {name}", value[~np.isnan(value)], Interval(domain.low, domain.high))
    if isinstance(domain, Ordered) or (isinstance(domain, Simplex) and value.ndim > 1):
        raise ValueError(f"{name} can only be fixed as a whole, since its entries constrain one another")
    if not isinstance(domain, Simplex):
        return Interval(domain.low, domain.high, free)
    if free < 2 or np.nansum(value) > 1 - SUM_TOLERANCE:
        raise ValueError(f"the shares fixed in {name} leave the others no freedom: give all of them")
    return Simplex(free)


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
