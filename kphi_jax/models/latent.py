"""Latent class models."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core import vector_math
from kphi_jax.core.domains import Simplex
from kphi_jax.core.limits import MAX_PARAMETERS, whole_number
from kphi_jax.core.model import Model, model
from kphi_jax.models import em
from kphi_jax.models.tables import Levels, Table, check_free_names

_EM_RUNS = 8
_EM_VALUES = 2**13  # in the arrays of all runs together, which leaves a large table one run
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
        return (left.T @ functools.reduce(_crossed, items[half:])).ravel()

    return latent_class


def _crossed(first: Array, second: Array) -> Array:
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)


def _start(table: Table, classes: int) -> Any:
    """The best of several short runs of EM, which cost far less than Newton's method from as many starts."""
    indicators = np.hstack([np.eye(size)[codes] for size, codes in zip(table.shape, table.codes, strict=True)])
    runs = int(np.clip(_EM_VALUES // (classes * table.size), 1, _EM_RUNS))
    # The first run splits the subjects by their total score, and the others at fixed pseudo-random.
    rising = np.concatenate([np.linspace(-1, 1, size) for size in table.shape])
    tilts = np.random.default_rng(0).standard_normal((classes, runs, len(rising)))
    tilts[:, 0] = np.linspace(-1, 1, classes)[:, None] * rising
    ends = np.cumsum(table.shape)

    def start(counts: Any) -> dict[str, Any]:
        xp = counts.__array_namespace__()
        fast: Any = np if xp is np else vector_math

        def tallied(joint: Any) -> Any:
            """From (classes, runs, cells) to each class's expected count of each item's levels."""
            return joint * (counts / (sum(joint) + 1e-300)) @ indicators + 1e-3

        def joint_of(tallies: Any) -> Any:
            sizes = tallies[..., : ends[0]].sum(axis=-1, keepdims=True)
            return sizes / sum(sizes) * fast.exp(fast.log(tallies / sizes) @ indicators.T)

        centred = tilts @ (indicators - counts @ indicators / counts.sum()).T
        tallies = em.iterated(lambda old: tallied(joint_of(old)), tallied(xp.exp(centred - centred.max(axis=0))))
        best = tallies[:, xp.argmax(xp.log(sum(joint_of(tallies)) + 1e-300) @ counts)]
        parts = {
            name: best[:, end - size : end] for name, size, end in zip(table.names, table.shape, ends, strict=True)
        }
        parts |= {"shares": best[:, : ends[0]].sum(axis=1)} if classes > 1 else {}
        return {name: part / part.sum(axis=-1, keepdims=True) for name, part in parts.items()}

    return start
