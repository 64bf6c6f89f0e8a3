"""The figures behind docs/choosing.md: python benchmarks/choices.py"""

import warnings

import numpy as np
from timing import header, row

import kphi_jax as kp

DIVERGENCES = [kp.ML(), kp.KPhi(1), kp.KPhi(1.3), kp.KPhi(1.6), kp.KPhi(2), kp.CressieRead(-0.5), kp.CressieRead(1)]
SAMPLES = 10_000
linkage = kp.models.linkage()
poisson = kp.models.binned(kp.families.Poisson(), [*range(9), np.inf])


def divergences():
    """Efficiency and bias are population values, so they have no Monte Carlo error."""

    def variance(model, params, divergence):
        return kp.project(model, model.probs(**params), divergence).cov()[0, 0]

    truths = [(linkage, {"theta": 0.6}), (linkage, {"theta": 0.036}), (poisson, {"mean": 1.5})]
    contaminated = 0.98 * poisson.probs(mean=1.5) + 0.02 * np.eye(9)[8]
    header("Divergence", "Efficiency: linkage, θ = 0.6", "θ = 0.036", "Poisson, mean 1.5", "Bias from 2% outliers")
    for divergence in DIVERGENCES:
        efficiencies = [variance(*truth, kp.ML()) / variance(*truth, divergence) for truth in truths]
        bias = kp.project(poisson, contaminated, divergence).params["mean"] / 1.5 - 1
        row(f"`{divergence}`", *(f"{one:.0%}" for one in efficiencies), f"{bias:+.1%}")


def sizes():
    methods = ["bootstrap", "limit", "satterthwaite", "rao-scott-mean", "rao-scott-max"]
    header("Divergence", "n", *methods)
    for divergence in (kp.ML(), kp.KPhi(1), kp.KPhi(2)):
        for n in (30, 1000):
            fit = kp.fit(poisson, poisson.sample({"mean": 1.5}, n, size=SAMPLES, rng=0), divergence)
            tests = [
                kp.gof(fit, n_resamples=199, stop_after=11, rng=1),
                *(kp.gof(fit, method=one) for one in methods[1:]),
            ]
            row(f"`{divergence}`", n, *(f"{np.mean(test.pvalue <= 0.05):.1%}" for test in tests))


def coverage(samples=4000):
    """Counts with twice the Poisson's variance."""
    truth = kp.models.binned(kp.families.NegativeBinomial(), [*range(9), np.inf]).probs(mean=1.5, dispersion=2 / 3)
    methods = ["model", "sandwich", "profile", "percentile", "bca"]
    header("Divergence", "n", *methods)
    for divergence in (kp.ML(), kp.KPhi(2)):
        target = kp.project(poisson, truth, divergence).params["mean"]
        for n in (100, 1000):
            fit = kp.fit(poisson, np.random.default_rng(0).multinomial(n, truth, samples), divergence)
            intervals = [kp.confint(fit, method=method, n_resamples=499, rng=1) for method in methods]
            row(
                f"`{divergence}`",
                n,
                *(f"{np.mean((one.low['mean'] <= target) & (target <= one.high['mean'])):.1%}" for one in intervals),
            )


def powers():
    benford = kp.models.benford(2)
    tilted = benford.probs() * np.linspace(0.9, 1.1, 90)
    truths = [
        ("Linkage against (0.6, 0.1, 0.1, 0.2), τ = 2", linkage, [0.6, 0.1, 0.1, 0.2], [200, 400], kp.KPhi(2)),
        ("Benford's 90 cells, tilted by ±10%, ML", benford, tilted / tilted.sum(), [5000, 12_000], kp.ML()),
    ]
    methods = ["normal", "noncentral", "simulation"]
    header("Case", "n", *methods)
    for name, *arguments in truths:
        results = [kp.power(*arguments, method=method, n_resamples=399, rng=0).power for method in methods]
        for n, *values in zip(arguments[2], *results, strict=True):
            row(name, f"{n:,}", *(f"{value:.1%}" for value in values))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    divergences()
    sizes()
    coverage()
    powers()
