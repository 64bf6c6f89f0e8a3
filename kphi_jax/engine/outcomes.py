"""Lists the possible vectors of counts, in any stretch of their order, without holding them all."""

import math

import numpy as np

from kphi_jax.core.groups import Groups


def log_outcomes(groups: Groups, possible: np.ndarray, totals: np.ndarray) -> float:
    """The log of the number of ways to spread each group's observations over its possible cells."""
    sizes = groups.totals(possible)
    return sum(math.log(math.comb(int(n + size - 1), int(size - 1))) for n, size in zip(totals, sizes, strict=True))


class Outcomes:
    """The vectors with the given group totals whose counts lie from `lowest` to `highest`, in lexicographic order."""

    def __init__(self, groups: Groups, totals: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> None:
        from scipy.special import gammaln

        self._lowest, self._room = lowest.astype(np.int64), (highest - lowest).astype(np.int64)
        spare = (totals - groups.totals(lowest)).astype(np.int64)
        self._arrivals = np.where(groups.opening, groups.spread(spare), 0)
        # _before[j][s]: the ways to fill the cells after j with fewer than s spare observations.
        self._before: list[np.ndarray] = []
        self.count = 1
        for span, total in zip(groups.spans[::-1], spare[::-1], strict=True):
            left = np.arange(total + 1)
            ways = self.count * (left == 0)
            for room in self._room[span][::-1]:
                self._before.insert(0, before := np.append(0, np.cumsum(ways)))
                ways = before[left + 1] - before[np.maximum(left - room, 0)]
            self.count = int(ways[total])
        # Only ratios of probabilities are used, so constants are left out.
        self._log_factorials = [
            gammaln(low + np.arange(room + 1.0) + 1) - gammaln(low + 1.0)
            for low, room in zip(self._lowest, self._room, strict=True)
        ]
        self._rest = np.concatenate(
            [np.cumsum(self._room[span][::-1])[::-1] - self._room[span] for span in groups.spans]
        )

    def stretch(self, first: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The outcomes numbered first to stop, as counts above `lowest` in shape (m, outcomes), and −log Π count!."""
        left, begins, logs = np.zeros(1, np.int64), np.zeros(1, np.int64), np.zeros(1)
        levels: list[tuple[np.ndarray | None, np.ndarray]] = []
        for before, arrivals, room, rest, log_factorials in zip(
            self._before, self._arrivals, self._room, self._rest, self._log_factorials, strict=True
        ):
            left = left + arrivals
            if rest == 0:  # the later cells of the group have no room, so this one takes what is left
                parents, extra, left = None, left, np.zeros_like(left)
            else:
                least = np.maximum(left - room, 0)  # that can be left for the later cells
                offsets = begins - before[least]
                most = np.minimum(left, rest)
                # Only the first and the last prefix reach out of the stretch.
                least[0] = max(least[0], np.searchsorted(before, first - offsets[0], "right") - 1)
                most[-1] = min(most[-1], np.searchsorted(before, stop - offsets[-1]) - 1)
                children = most - least + 1
                parents = np.repeat(np.arange(len(left)), children)
                after = np.arange(len(parents)) - (np.cumsum(children) - children - least)[parents]
                extra, left, begins, logs = (
                    left[parents] - after,
                    after,
                    offsets[parents] + before[after],
                    logs[parents],
                )
            logs = logs - log_factorials[extra]
            levels.append((parents, extra))
        extras, line = np.empty((len(levels), stop - first)), None
        for cell, (parents, extra) in reversed(list(enumerate(levels))):
            extras[cell] = extra if line is None else extra[line]
            if parents is not None:
                line = parents if line is None else parents[line]
        return extras, logs
