"""Latent class models."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.domains import Simplex
from kphi_jax.core.limits import MAX_PARAMETERS, whole_number
from kphi_jax.core.model import Model, model
from kphi_jax.models.tables import Levels, Table, check_free_names

_EM_STEPS = 15
_TIE = 1e-7  # shares that agree to this are equal, and the solver's error must not order their classes


def latent_class(levels: Levels, classes: int) -> Model:
    """Items that are independent within each of some unobserved classes. Response patterns are in C order.

    `levels` has an entry for each item, as a list or a dict by name: its number of levels, or their labels. The
    parameters are the classes' `shares`, and for each item an array of shape (classes, levels). Classes come in the
    order of falling share, in fits and resamples alike.

    >>> latent_class([2, 2, 3], classes=2)
    <Model latent_class(shares, A, B, C)>
    """
    table = Table.of(levels)
    check_free_names(table.names, ["shares"])
    return _latent_class(table, whole_number("classes", classes, 1, MAX_PARAMETERS))


@functools.cache
def _latent_class(table: Table, classes: int) -> Model:
    names = table.names
    domains: dict[str, Any] = {"shares": Simplex(classes)} if classes > 1 else {}
    domains |= {name: Simplex((classes, size)) for name, size in zip(names, table.shape, strict=True)}
    if (entries := sum(domain.size for domain in domains.values())) > MAX_PARAMETERS:
        raise ValueError(f"the model would have {entries:,} probabilities, and the limit is {MAX_PARAMETERS}")

    def canonical(**params: Array) -> dict[str, Array]:
        first_levels = [-jnp.round(params[name][:, 0] / _TIE) for name in reversed(names)]
        order = jnp.lexsort([*first_levels, -jnp.round(params["shares"] / _TIE)])
        return {name: value[order] for name, value in params.items()}

    @model(cells=table.cells, start=_start(table, classes), canonical=canonical if classes > 1 else None, **domains)
    def latent_class(**params: Array) -> Array:
        # Two half tables keep the arrays, and so the derivatives, small until the last product.
        items, half = [params[name] for name in names], len(names) // 2
        left = functools.reduce(_crossed, items[:half], params.get("shares", jnp.ones(1))[:, None])
        return _crossed(left, functools.reduce(_crossed, items[half:])).sum(axis=0)

    return latent_class


def _crossed(first: Array, second: Array) -> Array:
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)


def _start(table: Table, classes: int) -> Any:
    """Split the subjects by their total score, and take some steps of EM from there."""
    indicators = np.hstack([np.eye(size)[codes] for size, codes in zip(table.shape, table.codes, strict=True)])
    scores = (table.codes.T / (np.array(table.shape) - 1)).mean(axis=1)
    ends = np.cumsum(table.shape)

    def start(counts: Any) -> dict[str, Any]:
        xp, n = counts.__array_namespace__(), counts.sum()
        deviations = scores - counts @ scores / n
        standard = deviations / (counts @ deviations**2 / n + 1e-3) ** 0.5
        logs = -((standard - np.linspace(-1, 1, classes)[:, None]) ** 2)
        for _ in range(_EM_STEPS):
            odds = xp.exp(logs - logs.max(axis=0))
            members = odds / odds.sum(axis=0) * (counts + 0.1 / table.size) + 1e-12
            sizes = members.sum(axis=1, keepdims=True)
            responses = members @ indicators / sizes
            logs = xp.log(sizes) + xp.log(responses) @ indicators.T
        items = zip(table.names, table.shape, ends, strict=True)
        shares = {"shares": sizes[:, 0] / sizes.sum()} if classes > 1 else {}
        return shares | {name: responses[:, end - size : end] for name, size, end in items}

    return start
