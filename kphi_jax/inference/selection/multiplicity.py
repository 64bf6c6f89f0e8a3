"""The chance that the largest of several standard normal variables exceeds a value."""

import numpy as np

from kphi_jax.inference.selection.verdict import normal_tail


def largest_exceeds(z: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """An upper bound that is exact for one or two variables, from correlations of shape (rows, count, count).

    It is the bound of Hunter and Worsley: Bonferroni's sum, less the chance that both ends of an edge exceed z, for
    each edge of the spanning tree with the highest correlations. A NaN correlation takes nothing off.
    """
    from scipy import special

    rows, count, _ = correlations.shape
    links, every = np.nan_to_num(correlations, nan=-1).clip(-1, 1), np.arange(rows)
    total, nearest, joined = normal_tail(z), links[:, 0], np.tile(np.arange(count) == 0, (rows, 1))
    for _ in range(count - 1):
        newcomer = np.where(joined, -np.inf, nearest).argmax(axis=1)
        link = nearest[every, newcomer]
        with np.errstate(divide="ignore"):
            total = total + 2 * special.owens_t(z, np.sqrt((1 - link) / (1 + link)))  # it exceeds, its neighbour not
        joined[every, newcomer] = True
        nearest = np.maximum(nearest, links[every, newcomer])
    return np.minimum(total, 1)
