"""Tables 2 to 5, from the results of section_4_1.py, and the population values of Tables 6 and 7."""

import numpy as np
from layout import table
from scipy import stats
from section_4_1 import BINS, DIVERGENCES, EDGES, FAMILIES, MEANLOG, MODELS, SDLOG

import kphi_jax as kp

STATISTICS = ["K", *(f"W, m = {m}" for m in BINS)]
PLAIN = DIVERGENCES[:-1]  # the last one differs from the first only at an empty cell
TAUS = [f"{one.tau:g}" for one in PLAIN]
DECISIONS = {"lognormal": 0, "exponential": 1, "neither": -1}
LOGNORMAL = stats.lognorm(SDLOG, scale=np.exp(MEANLOG))


def c1(eps, divergences):
    probs = np.diff(eps * stats.expon.cdf(EDGES) + (1 - eps) * LOGNORMAL.cdf(EDGES))
    projections = [kp.project(model, probs, kp.KPhi(2)) for model in MODELS]
    return [kp.population_ratio(*projections, one).ratio for one in divergences]


def c2(eps, divergences, m):
    def density(x):
        return eps * stats.expon.pdf(x) + (1 - eps) * LOGNORMAL.pdf(x)

    return [kp.population_ratio_pit(density, *FAMILIES, one, bins=m).ratio for one in divergences]


def write(result, folder):
    sizes, mixtures = (sorted({cell[axis] for cell in result.cells}) for axis in ("n", "eps"))
    shares = [[result.share(name, code).estimate for code in DECISIONS.values()] for name in STATISTICS]
    # The axes are n, ε, statistic, decision and τ; those of the ratios are ε, statistic and τ.
    percent = 100 * np.reshape(shares, (len(STATISTICS), 3, len(sizes), len(mixtures), -1)).transpose(2, 3, 0, 1, 4)
    ratios = np.array([[c1(eps, PLAIN), *(c2(eps, PLAIN, m) for m in BINS)] for eps in mixtures])

    eps, selections = {"ε": mixtures}, []
    for i, n in enumerate(sizes):
        title = f"Table {i + 2}: percentages of selection for n = {n}, by τ"
        axes = eps | {"statistic": STATISTICS, "decision": list(DECISIONS)}
        selections.append(table(title, axes, [*TAUS, "1, 10⁶ rule"], percent[i], ".2f"))

    correct = np.where(ratios < 0, percent[..., 0, :-1], percent[..., 1, :-1])
    predicted = 100 * stats.norm.cdf(np.multiply.outer(np.sqrt(sizes), np.abs(ratios)) - stats.norm.ppf(0.975))
    gaps, axes = np.abs(correct - predicted).mean(axis=(1, 3)), {"n": sizes} | eps
    undefined = [[result.values(f"{name} undefined").sum()] for name in STATISTICS]
    return [
        *selections,
        table("Table 6: C₁, by τ", eps, TAUS, ratios[:, 0], ".4f"),
        table("Table 7: C₂, by τ", eps | {"m": BINS}, TAUS, ratios[:, 1:], ".4f"),
        table("Percentages of correct choices at τ = 2", axes, STATISTICS, correct[..., -1], ".1f"),
        table("Percentages of correct choices, averaged over τ", axes, STATISTICS, correct.mean(axis=-1), ".1f"),
        table("Their mean distance from Φ(√n |C| − 1.96), in points", {"n": sizes}, STATISTICS, gaps, ".1f"),
        table("Undefined statistics, which count as neither", {"statistic": STATISTICS}, ["samples"], undefined, "d"),
    ]
