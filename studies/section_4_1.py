"""Section 4.1 of the paper: how often do K and W choose the lognormal model, the exponential, or neither?

kphi study studies/section_4_1.py --out results/section_4_1
"""

from statistics import NormalDist

import numpy as np

import kphi_jax as kp

MEANLOG, SDLOG = -0.3466, 0.8326  # the mean and the variance are then 1, like the exponential's
EDGES = [0, 0.1, 1, 3, np.inf]
CRITICAL = NormalDist().inv_cdf(0.975)  # the paper decides by the statistic alone
BINS = [4, 10, 15, 20]
DIVERGENCES = [kp.KPhi(tenths / 10) for tenths in range(10, 21)] + [kp.KPhi(1, empty="paper")]
FAMILIES = kp.families.LogNormal(), kp.families.Exponential()
MODELS = [kp.models.binned(family, EDGES) for family in FAMILIES]


def trial(rng, size, n, eps):
    x = rng.lognormal(MEANLOG, SDLOG, (size, n))
    exponential = rng.random((size, n)) < eps
    x[exponential] = rng.exponential(size=exponential.sum())

    counts = np.diff([np.count_nonzero(x <= edge, axis=1) for edge in EDGES], axis=0).T
    fits = [kp.fit(model, counts, kp.KPhi(2)) for model in MODELS]
    k = [kp.compare(*fits, divergence, method="paper") for divergence in DIVERGENCES]
    w = kp.compare_pit_grid(x, *FAMILIES, DIVERGENCES, bins=BINS)

    out = {}
    for name, tests in {"K": k, **{f"W, m = {m}": [w[one, m] for one in DIVERGENCES] for m in BINS}}.items():
        # A column for each divergence: 0 is the lognormal, 1 the exponential, and -1 no decision.
        statistics = np.column_stack([test.statistic for test in tests])
        out[name] = np.where(np.abs(statistics) > CRITICAL, statistics > 0, -1).astype(np.int8)
        out[f"{name} undefined"] = np.isnan(statistics).any(axis=1)
    return out


study = kp.Study(trial, {"n": [100, 250, 500, 1000], "eps": [0, 0.25, 0.5, 0.75, 1]}, n_replicates=10_000, seed=41)
