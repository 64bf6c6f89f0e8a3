"""Tables 2 to 5, from the results of section_4_1.py, and the population values of Tables 6 and 7."""

import numpy as np
from layout import table
from scipy import stats
from section_4_1 import BINS, DIVERGENCES, EDGES, FAMILIES, MEANLOG, MODELS, SDLOG

import kphi_jax as kp

STATISTICS = ["K", *(f"W, m = {m}" for m in BINS)]
TAUS = [f"{one.tau:g}" + ", 10⁶ rule" * (one.empty_rule == "paper") for one in DIVERGENCES]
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
    shape = len(sizes), len(mixtures), len(TAUS)
    percent = {
        (name, decision): 100 * result.share(name, code).estimate.reshape(shape)
        for name in STATISTICS
        for decision, code in DECISIONS.items()
    }
    tables = []
    for i, n in enumerate(sizes):
        rows = [
            [eps, name, decision, *(f"{value:.2f}" for value in values[i, j])]
            for j, eps in enumerate(mixtures)
            for (name, decision), values in percent.items()
        ]
        title = f"Table {i + 2}: percentages of selection for n = {n}, by τ"
        tables.append(table(title, ["ε", "statistic", "decision", *TAUS], rows))

    plain, taus = DIVERGENCES[:-1], TAUS[:-1]  # a population has no empty cell
    first = [[eps, *(f"{value:.4f}" for value in c1(eps, plain))] for eps in mixtures]
    second = [[eps, m, *(f"{value:.4f}" for value in c2(eps, plain, m))] for eps in mixtures for m in BINS]
    undefined = [[name, result.values(f"{name} undefined").sum()] for name in STATISTICS]
    return [
        *tables,
        table("Table 6: C₁, by τ", ["ε", *taus], first),
        table("Table 7: C₂, by τ", ["ε", "m", *taus], second),
        table("Samples in which a statistic is undefined, which count as no decision", ["", "samples"], undefined),
    ]
