"""Section 3.1 of the paper: which approximations to the null law of T1, T2 and T3 give uniform p-values?

kphi study studies/section_3_1.py --out results/section_3_1
"""

import numpy as np
from scipy.stats import chi2

import kphi_jax as kp

B = 1000
TRUTH = {"linkage": {"theta": 0.5}, "hardy_weinberg": {"p": [1 / 3, 1 / 3, 1 / 3]}}
LIMITS = {"asym": "limit", "a": "rao-scott-mean", "b": "rao-scott-max", "c": "satterthwaite"}


def trial(rng, size, model, n):
    counts = model.sample(TRUTH[model.name], n, size=size, rng=rng)
    k1, k2 = kp.KPhi(1, empty="paper"), kp.KPhi(2)
    by_ml, by_k2 = kp.fit(model, counts, kp.ML()), kp.fit(model, counts, k2)

    # T1 and T2 have the same estimator, and so can share their resamples.
    t1, t2 = kp.gof(by_ml, [k1, k2], n_resamples=B, rng=rng).pvalues.T
    t3 = kp.gof(by_k2, n_resamples=B, rng=rng).pvalue
    # The paper takes exceedances / B, where gof takes (1 + exceedances) / (B + 1).
    out = {f"T{i} boot": (np.rint(p * (B + 1)) - 1) / B for i, p in enumerate([t1, t2, t3], 1)}

    out["T1 asym"] = kp.gof(by_ml, k1, method="limit").pvalue
    for name, fit in {"T2": by_ml, "T3": by_k2}.items():
        tests = {short: kp.gof(fit, k2, method=method) for short, method in LIMITS.items()}
        out |= {f"{name} {short}": test.pvalue for short, test in tests.items()}
        out[f"{name} c as printed"] = satterthwaite_as_printed(tests["c"].statistic, tests["c"].weights)
    return out | {"converged": by_ml.converged & by_k2.converged, "on_boundary": by_ml.on_boundary | by_k2.on_boundary}


def satterthwaite_as_printed(statistic, weights):
    """The paper divides the weights' variance by their mean, where its square belongs."""
    inflation = 1 + weights.var(axis=1) / weights.mean(axis=1)
    return chi2.sf(statistic / (weights.mean(axis=1) * inflation), weights.shape[1] / inflation)


grid = {"model": {"(4)": kp.models.linkage(), "(6)": kp.models.hardy_weinberg(3)}, "n": [50, 100, 200]}
study = kp.Study(trial, grid, n_replicates=10_000, seed=31)
