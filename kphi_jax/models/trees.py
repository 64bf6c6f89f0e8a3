"""Multinomial processing trees: from branches to a model."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from kphi_jax.core.domains import Interval
from kphi_jax.core.model import Model, model
from kphi_jax.core.space import SUM_TOLERANCE
from kphi_jax.models import em
from kphi_jax.models.equations import Expression, evaluate, factors, names

_EM_RUNS = 16
_MAX_EM_BRANCHES = 2000  # its matrices are dense


class Branch(NamedTuple):
    tree: str
    category: str
    expression: Expression


def _parameters(branches: Iterable[Branch]) -> list[str]:
    return sorted({name for branch in branches for name in names(branch.expression)})


def wrong_total(branches: Sequence[Branch]) -> str | None:
    """How a tree's branches fail to sum to one, if they do."""
    parameters = _parameters(branches)
    for point in np.random.default_rng(0).uniform(0.1, 0.9, (4, len(parameters))).round(3).tolist():
        values = dict(zip(parameters, point, strict=True))
        total = sum(evaluate(branch.expression, values) for branch in branches)
        if branches and not abs(total - 1) <= SUM_TOLERANCE:
            at = ", ".join(f"{name}={value}" for name, value in values.items())
            return f"sum to {total:.7g}{at and ' at '}{at}, not to one"
    return None


def _ordered(labels: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(labels))
    return sorted(distinct, key=int) if all(label.isdecimal() for label in distinct) else distinct


def _cells(branches: Sequence[Branch]) -> list[list[tuple[str, str]]]:
    """For each tree, its pairs of tree and category."""
    categories: dict[str, list[str]] = {}
    for branch in branches:
        categories.setdefault(branch.tree, []).append(branch.category)
    trees = [[(tree, one) for one in _ordered(categories[tree])] for tree in _ordered(categories)]
    labels = [category for tree in trees for _, category in tree]
    numbered_throughout = len(set(labels)) == len(labels) and all(map(str.isdecimal, labels))
    if numbered_throughout and not all(map(str.isdecimal, categories)):
        trees.sort(key=lambda tree: int(tree[0][1]))
    return trees


@functools.lru_cache(maxsize=256)
def processing_trees(branches: tuple[Branch, ...]) -> Model:
    trees, parameters = _cells(branches), _parameters(branches)
    position = {cell: i for i, cell in enumerate(cell for tree in trees for cell in tree)}
    places = np.array([position[branch.tree, branch.category] for branch in branches])
    categories = [category for _, category in position]
    domains: dict[str, Any] = dict.fromkeys(parameters, Interval(0, 1))

    @model(
        cells=categories if len(set(categories)) == len(categories) else list(position),
        groups=list(map(len, trees)),
        start=_start(branches, parameters, places),
        **domains,
    )
    def mpt(**params: Array) -> Array:
        paths: list[list[Any]] = [[] for _ in position]
        for place, branch in zip(places, branches, strict=True):
            paths[place].append(evaluate(branch.expression, params))
        return jnp.array([functools.reduce(operator.add, cell) for cell in paths])

    return mpt


def _start(branches: Sequence[Branch], parameters: list[str], places: np.ndarray) -> Any:
    """The best of some short runs of EM, if every branch is a product of numbers, parameters and their complements."""
    if len(branches) > _MAX_EM_BRANCHES:
        return None
    links: dict[Expression, int] = {name: i for i, name in enumerate(parameters)}
    links |= {("+", 1.0, ("-", name)): len(parameters) + i for i, name in enumerate(parameters)}
    powers, constants = np.zeros((len(links), len(branches))), np.ones((len(branches), 1))
    products = [list(factors(branch.expression)) for branch in branches]
    link_at = np.full((max(map(len, products)), len(branches)), len(links))  # a short branch is padded with ones
    for column, product in enumerate(products):
        for depth, factor in enumerate(product):
            if factor in links:
                link_at[depth, column] = links[factor]
                powers[links[factor], column] += 1
            elif any(names(factor)):
                return None
            else:
                constants[column] *= evaluate(factor, {})
    members = np.eye(places.max() + 1)[:, places]

    # Local optima lie on the faces of the cube, so all runs but the first begin near one.
    firsts = np.random.default_rng(0).beta(0.3, 0.3, (len(parameters), _EM_RUNS)).clip(0.01, 0.99)
    firsts[:, 0] = 0.5

    def start(counts: Any) -> dict[str, Any]:
        xp = counts.__array_namespace__()

        def paths_at(theta: Any) -> Any:
            chances = xp.concatenate([theta, 1 - theta, xp.ones((1, _EM_RUNS))])
            return functools.reduce(operator.mul, (chances[link] for link in link_at), constants)

        def step(theta: Any) -> Any:
            paths = paths_at(theta)
            taken = powers @ (paths * (counts[:, None] / (members @ paths + 1e-300))[places]) + 1e-3
            successes, failures = xp.split(taken, 2)
            return successes / (successes + failures)

        theta = em.iterated(step, xp.asarray(firsts))
        best = xp.argmax(counts @ xp.log(members @ paths_at(theta) + 1e-300))
        return dict(zip(parameters, theta[:, best], strict=True))

    return start if parameters else None
