"""The paper's formulas in plain NumPy, written the slow and obvious way."""

import itertools

import numpy as np


def v(x, tau):
    return np.log(x) if tau == 1 else (x ** (tau - 1) - 1) / (tau - 1)


def k_phi(q, p, tau):
    """With the quadratic rule for an empty cell that would make it infinite."""
    q, p = np.broadcast_arrays(np.asarray(q, float), np.asarray(p, float))
    with np.errstate(all="ignore"):
        terms = (q - p) * (v(q, tau) - v(p, tau))
    return np.sum(np.where(q == 0, p**tau, terms) if tau <= 1 else terms, axis=-1)


def kullback(q, p):
    with np.errstate(all="ignore"):
        return np.sum(np.where(q > 0, q * np.log(q / p), 0), axis=-1)


def linkage(t):
    return np.stack([2 + t, 1 - t, 1 - t, t], axis=-1) / 4


def two_alleles(p):
    return np.stack([p * p, 2 * p * (1 - p), (1 - p) ** 2], axis=-1)


def three_alleles(a, b):
    c = np.maximum(1 - a - b, 0)
    return np.stack([a * a, b * b, c * c, 2 * a * b, 2 * a * c, 2 * b * c], axis=-1)


def outcomes(n, m):
    heads = [head for head in itertools.product(range(n + 1), repeat=m - 1) if sum(head) <= n]
    return np.array([(*head, n - sum(head)) for head in heads])


def linkage_t3(counts):
    """Example 1: at tau = 2 the estimate has a closed form."""
    counts = np.asarray(counts)
    n = counts.sum(axis=-1)
    theta = np.clip(counts @ [1, -1, -1, 1] / n, 0, 1)
    return theta, n * np.sum((counts / n[..., None] - linkage(theta)) ** 2, axis=-1)
