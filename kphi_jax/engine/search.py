"""The search for each row's global minimum: rounds of starts, until they agree."""

from typing import Any, NamedTuple

import jax
import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.lanes import joined, power_of_two, take
from kphi_jax.core.model import Model
from kphi_jax.core.newton import Solution, first_lowest, rounding
from kphi_jax.engine import kernels
from kphi_jax.engine.parallel import parallel_map

_ENOUGH_AGREEMENT = 3
_GROSS_MISFIT = 0.05
_CHEAP = 64


class Found(NamedTuple):
    """The best solution of each row, as NumPy arrays."""

    best: Any  # a Solution
    n_starts: np.ndarray
    n_best: np.ndarray  # starts that reached the best value
    rugged: np.ndarray  # another minimum lies close enough to compete in resamples
    contested: np.ndarray  # another minimum fits so nearly as well that other data could prefer it


def default_rounds(model: Model) -> tuple[int, ...]:
    k = model.space.dimension
    return (4, 12, 48) if k <= 2 else (8, 24, 96)


def search(
    model: Model,
    divergence: Divergence,
    counts: np.ndarray,
    given: np.ndarray,
    rounds: tuple[int, ...],
    heavy: bool,
) -> Found:
    """Fit each row from its `given` starts, of shape (rows, any, size), and from the rounds' numbers of our own."""
    heavy = heavy and len(counts) * (given.shape[1] + rounds[0]) >= kernels.HEAVY_ROWS
    step = power_of_two(2**19 / kernels.hessian_cost(model) / max(rounds[0], 1), 1, 16384)

    def run(first: int) -> Found:
        return _search_chunk(
            model, divergence, counts[first : first + step], given[first : first + step], rounds, heavy
        )

    firsts = range(0, len(counts), step)
    return joined(list(parallel_map(run, firsts, len(firsts), f"fitting {model.name}")))


def _search_chunk(
    model: Model, divergence: Divergence, counts: np.ndarray, given: np.ndarray, rounds: tuple[int, ...], heavy: bool
) -> Found:
    n = counts.sum(axis=1)

    def attempt(rows: Any, starts: np.ndarray) -> Any:
        flat = starts.reshape(len(starts) * starts.shape[1], -1)
        solved = kernels.solve(model, divergence, counts[rows].repeat(starts.shape[1], axis=0), flat, heavy)
        return Solution(*(field.reshape(starts.shape[:2] + field.shape[1:]) for field in solved))

    def own_starts(rows: Any, number: int) -> np.ndarray:
        return kernels.best_candidates(model, divergence, counts[rows], number, heavy)

    def improve(rows: np.ndarray, starts: np.ndarray) -> None:
        better = _elect(attempt(rows, starts), n[rows], take(found, rows))
        for whole, part in zip([*found.best, *found[1:]], [*better.best, *better[1:]], strict=True):
            whole[rows] = part

    everything = slice(None)
    if model.space.dimension == 0:
        return _elect(attempt(everything, np.empty((len(counts), 1, 0))), n)
    first = np.concatenate([given, own_starts(everything, rounds[0])], axis=1) if rounds[0] else given
    found = _elect(attempt(everything, first), n)
    for later, number in enumerate(rounds[1:]):
        if (rows := np.flatnonzero(_in_doubt(model, found, bool(later)))).size:
            improve(rows, own_starts(rows, number))
    if (rows := np.flatnonzero(~found.best.converged & np.isfinite(found.best.value))).size:
        improve(rows, kernels.rescued_starts(model, divergence, counts[rows], found.best.point[rows])[:, None])
    return found


def _in_doubt(model: Model, found: Found, last_round: bool) -> np.ndarray:
    """The rows that deserve more starts. Local minima thrive where a model fits badly."""
    best = found.best
    split, gross = found.n_best < found.n_starts, best.value > _GROSS_MISFIT * best.unit
    odd = gross | model.survey.remote(best.point).any(axis=1)
    doubt = split | odd
    if last_round:
        odd |= found.rugged | (2 * found.n_best < found.n_starts)
        doubt = (found.n_best < _ENOUGH_AGREEMENT) | (gross & split) | (odd & (kernels.hessian_cost(model) <= _CHEAP))
    return ~best.converged | (doubt & (np.abs(best.value) > rounding(0.0, best.unit)))


def _elect(tried: Any, n: np.ndarray, earlier: Found | None = None) -> Found:
    """The lowest of each row's solutions, the earlier rounds' best among them."""
    votes = np.ones(tried.value.shape, int)
    n_starts, rugged, contested = votes.sum(axis=1), np.zeros(len(n), bool), np.zeros(len(n), bool)
    if earlier is not None:
        tried = jax.tree.map(lambda best, new: np.concatenate([best[:, None], new], axis=1), earlier.best, tried)
        votes, n_starts = np.column_stack([earlier.n_best, votes]), n_starts + earlier.n_starts
        rugged, contested = earlier.rugged, earlier.contested
    winner, tied = first_lowest(tried)
    best = take(tried, (np.arange(len(n)), winner))
    # In squared standard deviations of the largest cell: resamples can stray to a minimum that is a few of them away.
    gaps = tried.probs - best.probs[:, None]
    distances = np.einsum("rsm,rsm->rs", gaps, gaps) * (n / np.fmax(best.probs.max(axis=1), 1e-300))[:, None]
    rivals = tried.converged & (distances > 1e-4)
    rugged = rugged | (rivals & (distances < 100)).any(axis=1)
    # About four standard deviations of the difference between two minima.
    noise = 4 * np.sqrt((np.abs(best.value) + best.unit / n) * best.unit / n)
    contested = contested | (rivals & (tried.value < (best.value + noise)[:, None])).any(axis=1)
    return Found(best, n_starts, (votes * (tied & tried.converged)).sum(axis=1), rugged | contested, contested)
