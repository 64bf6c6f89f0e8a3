"""Finds, without any data, where a model's parameters matter and on what scale, and scatters starts there."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kphi_jax.core.space import Space

CANDIDATES = 16  # for each start: the one that fits the data best is used
_LINEAR_MOVES = np.outer(10 ** np.linspace(-15, 15, 63), [1, -1]).ravel()
_LOG_MOVES = np.outer(np.linspace(0, 1, 64)[1:] ** 1.5 * 25, [1, -1]).ravel()
_WORTHWHILE = 0.02  # a gain in the mean log-probability of a cell
_MAX_SWEEPS = 40


@dataclass(frozen=True)
class Survey:
    """`centre` is in the coordinates that `Space.constrain` takes. The cells are about their most even there."""

    space: Space
    centre: np.ndarray
    typical: np.ndarray

    def scatter(self, count: int, spreads: tuple[float, ...]) -> np.ndarray:
        """Fixed pseudo-random points: uniform on bounded domains, and around the centre on the others."""
        space, rng = self.space, np.random.default_rng(count)
        shape = (count, space.size)
        units = np.where(space.unbounded, self.typical, 1)
        spread = np.where(rng.random((count, 1)) < 0.5, rng.choice(spreads, (count, 1)), rng.choice(spreads, shape))
        around = self.centre + units * spread * rng.standard_normal(shape)
        uniform = np.where(space.in_simplex, -rng.gumbel(size=shape), rng.logistic(size=shape))
        # A model that does all its changing in a corner of its interval needs starts in that corner too.
        cornered = (np.abs(self.centre) > 3) & ~space.in_simplex & (rng.random((count, 1)) < 0.75)
        return space.constrain(np.where(space.bounded & ~cornered, uniform, around))

    def remote(self, points: np.ndarray) -> np.ndarray:
        """Which entries lie far out on an unbounded domain, or far towards its one bound."""
        space, centre = self.space, self.space.constrain(self.centre)
        inward = np.minimum(points - space.low, space.high - points) < self.typical / 5
        return ~space.bounded & ((np.abs(points - centre) > 4 * self.typical) | inward)

    def just_inside(self, points: np.ndarray, n: np.ndarray) -> np.ndarray:
        """About two observations' worth towards the centre, so that no bound leaves a cell empty."""
        return points + 4 / (n[:, None] + 4) * (self.space.constrain(self.centre) - points)

    def regions(self, count: int) -> np.ndarray:
        """Candidates of shape (count, CANDIDATES, size), in separate regions so that the starts differ."""
        points = self.scatter(count * CANDIDATES, (0.2, 1, 1, 3))
        return _partition(points, self.space.free, 0).reshape(count, CANDIDATES, self.space.size)


def _partition(points: np.ndarray, axes: np.ndarray, depth: int) -> np.ndarray:
    if len(points) == CANDIDATES:
        return points
    ordered = points[np.argsort(points[:, axes[depth % len(axes)]])]
    halves = np.split(ordered, [len(points) // CANDIDATES // 2 * CANDIDATES])
    return np.concatenate([_partition(half, axes, depth + 1) for half in halves])


def survey(space: Space, evaluate: Callable[[np.ndarray], np.ndarray]) -> Survey:
    """Scan one coordinate at a time over many orders of magnitude, for the point where no cell is starved."""
    real = space.unbounded

    def probs_at(places: np.ndarray) -> np.ndarray:
        return evaluate(space.constrain(places))

    def scan(centre: np.ndarray, entry: int) -> tuple[np.ndarray, np.ndarray]:
        places = np.tile(centre, (len(_LOG_MOVES) + 1, 1))
        places[1:, entry] += _LINEAR_MOVES if real[entry] else _LOG_MOVES
        return places, probs_at(places)

    # A lopsided first point, since symmetric ones hide what the parameters do.
    centre = 0.1 + 0.5 * (np.arange(1, space.size + 1) * (np.sqrt(5) - 1) / 2 % 1)
    if not space.bounded.all():
        logs = np.append(0, _LOG_MOVES)[:, None]
        rescaled = np.where(space.bounded, centre, np.where(real, centre * np.exp(logs), centre + logs))
        centre = rescaled[_first_good(probs_at(rescaled))]
    changes = {}
    for _ in range(_MAX_SWEEPS):
        before = centre
        for entry in space.free.tolist():
            places, probs = scan(centre, entry)
            changes[entry] = np.nan_to_num(np.abs(probs[1:] - probs[0]).sum(axis=1), nan=2, posinf=2)
            centre = places[_first_good(probs)]
        if np.array_equal(centre, before):
            break

    point = space.constrain(centre)
    typical = np.minimum(
        space.high - space.low, np.where(space.bounded, 4, 1) * np.minimum(point - space.low, space.high - point)
    )
    for entry in np.flatnonzero(real).tolist():
        felt = changes[entry] >= min(0.5, changes[entry].max() / 2)
        typical[entry] = abs(_LINEAR_MOVES[felt.argmax()]) if changes[entry].any() else 1
    return Survey(space, centre, np.where(space.in_simplex | (typical <= 0), 1, typical))


def _first_good(probs: np.ndarray) -> int:
    """The earliest row, and so the smallest move, that brings most of the gain over row 0 that any row brings."""
    with np.errstate(all="ignore"):
        mass = np.maximum(np.abs(probs).sum(axis=1, keepdims=True), 1)
        evenness = np.nan_to_num(np.log(np.maximum(probs / mass, 1e-300)).mean(axis=1), nan=-1000)
    gains = evenness - evenness[0]
    enough = gains.max() - min(0.1 * gains.max(), 0.5)
    return int(np.argmax(gains >= enough)) if gains.max() > _WORTHWHILE else 0
