"""Awkward problems for every ready-made model, and the bootstrap's level: python benchmarks/hard.py [fits] [levels]"""

import itertools
import sys
import warnings

import numpy as np
from scipy import optimize
from timing import header, machine, row

import kphi_jax as kp
from kphi_jax import families, models

AMOUNTS, COUNTS = [0, 50, 100, 250, 500, 1500, np.inf], [0, 1, 2, 3, 4, 6, np.inf]
TREES = "\n".join(
    f"old{i} hit{i} old\nold{i} hit{i} (1-old)*g{i}\nold{i} miss{i} (1-old)*(1-g{i})\n"
    f"new{i} alarm{i} (1-new)*g{i}\nnew{i} reject{i} new\nnew{i} reject{i} (1-new)*(1-g{i})"
    for i in range(3)
)
# Each with its number of problems for a divergence.
MODELS = [
    (models.linkage(), 8000),
    (models.hardy_weinberg(), 8000),
    (models.hardy_weinberg(3, inbreeding=True), 4000),
    (models.abo(), 8000),
    (models.benford(), 3000),
    (models.binned(families.Normal(), [-np.inf, *AMOUNTS]), 2000),
    (models.binned(families.LogNormal(), AMOUNTS), 2000),
    (models.binned(families.Exponential(), AMOUNTS), 3000),
    (models.binned(families.Weibull(), AMOUNTS), 2000),
    (models.binned(families.Gamma(), AMOUNTS), 100),
    (models.binned(families.Lomax(), AMOUNTS), 1000),
    (models.binned(families.Beta(), np.linspace(0, 1, 6)), 100),
    (models.binned(families.Poisson(), COUNTS), 2000),
    (models.binned(families.Geometric(), COUNTS), 3000),
    (models.binned(families.NegativeBinomial(), COUNTS), 200),
    (models.binned(families.Binomial(5), range(7)), 3000),
    (models.binned(families.BetaBinomial(5), range(7)), 1000),
    (models.binned(families.ZeroInflated(families.Poisson()), COUNTS), 500),
    (models.independence([3, 3]), 400),
    (models.quasi_symmetry(3), 100),
    (models.latent_class([2] * 4, 2), 100),
    (models.parse_eqn(TREES), 400),
]
DIVERGENCES = [kp.ML(), kp.KPhi(2), kp.KPhi(1), kp.CressieRead(1), kp.KPhi(1.5), kp.CressieRead(-0.5), kp.KPhi(1.2)]
DIVERGENCES += [kp.CressieRead(-2), kp.KPhi(0.5), kp.KPhi(3), kp.CressieRead(2 / 3)]
CHECKED = 5  # problems of each model and divergence that SciPy solves too
MANY_STARTS = 200

LEVELS = [
    (models.hardy_weinberg(3), {"p": [0.6, 0.3, 0.1]}, 60, kp.KPhi(1.5)),
    (models.benford(), {}, 40, kp.ML()),
    (models.binned(families.LogNormal(), AMOUNTS), {"meanlog": 5.2, "sdlog": 1.2}, 100, kp.KPhi(2)),
    (models.binned(families.Poisson(), COUNTS), {"mean": 1.2}, 80, kp.KPhi(1)),
    (models.independence([3, 3]), None, 150, kp.ML()),
    (
        models.latent_class([2] * 4, 2),
        {"shares": [0.6, 0.4]} | dict.fromkeys("ABCD", ((0.8, 0.2), (0.2, 0.8))),
        600,
        kp.ML(),
    ),
    (models.parse_eqn(TREES), {"old": 0.5, "new": 0.4, "g0": 0.2, "g1": 0.5, "g2": 0.8}, [300] * 6, kp.ML()),
]


def awkward_counts(rng, cells, size):
    """A fifth each: tiny n, sparse tables, all in one cell, gross misfit, and huge n."""
    kind = np.arange(size) % 5
    probs = rng.gamma(np.where(kind == 1, 0.2, 1)[:, None], size=(size, cells)) + 1e-300
    probs[kind == 2] = np.eye(cells)[rng.integers(cells, size=np.sum(kind == 2))]
    digits = rng.uniform(*np.array([(0, 0.8), (1, 2), (0, 6), (2, 4), (9, 15)])[kind].T)
    return rng.multinomial(np.round(10**digits).astype(int), probs / probs.sum(axis=1, keepdims=True))


def scipy_minimum(model, counts, divergence, rng, starts=8):
    """L-BFGS-B in unbounded coordinates. It shares the model's probabilities and the divergence's value with us."""
    space, groups = model.space, model.manifold.groups
    q, weights = groups.frequencies(counts.astype(float))
    units = np.where(space.unbounded, model.manifold.typical, 1)

    def value_and_slope(x):
        steps = np.vstack([np.zeros(space.size), 1e-6 * np.eye(space.size), -1e-6 * np.eye(space.size)])
        probs = model.probs_at(space.constrain(model.survey.centre + units * (x + steps))).clip(0)
        values = np.nan_to_num(
            sum(weights[span][0] * divergence(q[span], probs[:, span]) for span in groups.spans), nan=1e9, posinf=1e9
        )
        return values[0], (values[1 : space.size + 1] - values[space.size + 1 :]) / 2e-6

    options = {"jac": True, "method": "L-BFGS-B", "bounds": [(-20, 20)] * space.size, "options": {"maxfun": 60}}
    return min(optimize.minimize(value_and_slope, rng.normal(0, 1.5, space.size), **options).fun for _ in range(starts))


def above(values, minima):
    return np.flatnonzero(values > np.multiply(minima, 1 + 1e-6) + 1e-12)


def fits():
    checks = ["Checked by SciPy", "Above its minimum", f"Checked by {MANY_STARTS} starts", "Above their minimum"]
    header("Model", "Divergences", "Problems", "Unsolved", *checks)
    rng, turns, totals = np.random.default_rng(0), itertools.cycle(DIVERGENCES), np.zeros(6, int)
    for model, size in MODELS:
        found, used = np.zeros(6, int), [next(turns), next(turns)]
        for divergence in used:
            counts = awkward_counts(rng, len(model.cells), size)
            fit = kp.fit(model, counts, divergence)
            solved = np.flatnonzero(fit.converged & bool(model.space.size))
            few, many = solved[:CHECKED], solved[: min(size // 2, 500)]
            faults = {"unsolved": np.flatnonzero(~fit.converged), "above SciPy": [], "above many starts": []}
            if solved.size:
                by_scipy = [scipy_minimum(model, counts[i], divergence, rng) for i in few]
                by_starts = kp.fit(model, counts[many], divergence, n_starts=MANY_STARTS).value
                faults["above SciPy"] = few[above(fit.value[few], by_scipy)]
                faults["above many starts"] = many[above(fit.value[many], by_starts)]
            for what, rows in faults.items():
                for i in rows:
                    print(f"{what}: {model.name}, {divergence}, {counts[i].tolist()}, {fit.value[i]}", file=sys.stderr)
            found += np.ravel([[size, len(few), len(many)], list(map(len, faults.values()))], order="F")
        row(model.name, ", ".join(map(str, used)), *found)
        totals += found
    row("All", "", *totals)
    print(f"\nSolved: {100 * (1 - totals[1] / totals[0]):.3f}%")


def levels(samples=4000):
    header("Model", "n", "Divergence", "Rejected at 5%", "Standard error", "Failed refits")
    for model, params, n, divergence in LEVELS:
        counts = model.sample(params or dict.fromkeys(model.space.domains, -0.4), n, size=samples, rng=1)
        test = kp.gof(kp.fit(model, counts, divergence), n_resamples=199, stop_after=11, rng=2)
        error = np.sqrt(0.05 * 0.95 / samples)
        row(
            model.name,
            np.sum(n),
            divergence,
            f"{np.mean(test.pvalue <= 0.05):.2%}",
            f"{error:.2%}",
            test.n_failed.sum(),
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine())
    for part in (fits, levels):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
