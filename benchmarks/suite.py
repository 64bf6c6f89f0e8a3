"""Every public call on small and large inputs, beside a peer or a stated baseline, in one table.

pip install ".[bench]" && python benchmarks/suite.py [PART ...]
"""

import itertools
import os
import subprocess
import sys
import warnings
from pathlib import Path

import first_answer
import numpy as np
import untuned
from scipy import integrate, optimize, stats
from timing import best_of, duration, header, machine, row, seconds
from yardstick import MODELS

import kphi_jax as kp

RAO = [125, 18, 20, 34]
MANY_ROWS = """
import re, time, numpy as np, kphi_jax as kp
rng = np.random.default_rng(0)
counts = rng.multinomial(rng.integers(50, 5000, 10**6), [0.49, 0.42, 0.09])
for _ in range(2):
    began = time.perf_counter()
    kp.gof(kp.fit(kp.models.hardy_weinberg(), counts, kp.ML()), method="limit")
print(time.perf_counter() - began, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 2**10)
"""


def line(call, ours, peer_name, peer, note=""):
    row(call, duration(ours), peer_name, duration(peer), f"{peer / ours:,.{2 if peer < 10 * ours else 0}f}x", note)


def race(call, ours, peer_name, peer, per=(1, 1), note="", repeats=7):
    mine, theirs = np.divide(best_of([ours, peer], repeats), per)
    line(call, mine, peer_name, theirs, note)


def new_process(*arguments):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    return subprocess.run([sys.executable, *arguments], env=clean, capture_output=True, text=True, check=True).stdout


def against_optimistix(case, label="", chunk=2000):
    cold, fit = seconds(case.fit)
    more, test = seconds(lambda: kp.gof(fit, n_resamples=case.resamples, rng=0))
    peer, count = untuned.optimistix_peer(fit, chunk), max(case.resamples // 10 // chunk, 1) * chunk
    agreement = stats.ks_2samp(test.null_distribution[:count].round(8), peer(count).round(8), nan_policy="omit").pvalue
    size = f"{len(fit.cells)} cells, k = {fit.model.space.dimension}, {case.divergence}"
    note = f"KS p {agreement:.2f}, {test.n_failed} failed, first call {duration(cold + more)}"
    calls = (lambda: kp.gof(fit, n_resamples=case.resamples)), "Optimistix", (lambda: peer(count))
    race(f"A resample of {case.model.name}{label} ({size})", *calls, (case.resamples, count), note)


def any_model():
    for case in untuned.SIX:
        against_optimistix(case)


def hard_models():
    against_optimistix(untuned.ON_BOUNDARY, " at its bound, which the peer ignores")
    against_optimistix(untuned.WIDE, chunk=100)


def first():
    script = str(Path(first_answer.__file__))
    calls = [lambda who=who: new_process(script, who) for who in ("kphi", "scipy")]
    command = ["-m", "kphi_jax", "gof", "linkage", *map(str, RAO), "--tau", "2"]
    ours, script_time, from_shell = best_of([*calls, lambda: new_process(*command)], 2)
    line("First answer, three alleles, 9,999 resamples", ours, "SciPy script", script_time)
    line("`kphi gof linkage`", from_shell, "the same script", script_time)


def small_calls():
    model, counts = MODELS["three_alleles"], np.array(first_answer.COUNTS)
    fit = kp.fit(model, counts, kp.KPhi(1.5))
    starts = np.random.default_rng(0).dirichlet([3] * 3, fit.n_starts)[:, :2]
    peer = (
        f"SciPy from {fit.n_starts} starts",
        lambda: [first_answer.scipy_fit(counts / 200, start) for start in starts],
    )

    def fresh():
        return kp.Fit(fit.model, fit.divergence, fit.batch, fit.rows)  # without cached derivatives

    calls = {
        "`fit`": lambda: kp.fit(model, counts, kp.KPhi(1.5)),
        '`gof(method="limit")`': lambda: kp.gof(fresh(), method="limit"),
        "`gof`, 99 resamples": lambda: kp.gof(fit, n_resamples=99),
        "`confint`": lambda: kp.confint(fresh()),
        "`lack_of_fit`": lambda: kp.lack_of_fit(fresh()),
        "`power`": lambda: kp.power(model, counts / 200, 500, kp.KPhi(1.5)),
    }
    for name, call in calls.items():
        race(f"One {name}", call, *peer, repeats=30)


def many_rows():
    def one_row(counts):
        def deviance(p):
            return 2 * np.sum(
                counts * np.log(counts / (counts.sum() * np.array([p * p, 2 * p * (1 - p), (1 - p) ** 2])))
            )

        return stats.chi2.sf(
            optimize.minimize(lambda p: deviance(p[0]), [0.5], method="SLSQP", bounds=[(1e-6, 1 - 1e-6)]).fun, 1
        )

    rows = np.random.default_rng(0).multinomial(np.arange(500, 5000, 10), [0.49, 0.42, 0.09])
    ours, megabytes = map(float, new_process("-W", "ignore", "-c", MANY_ROWS).split())
    peer = best_of([lambda: [one_row(counts) for counts in rows]], 2)[0] / len(rows)
    line("A row of a million: `fit` and the limit test", ours / 10**6, "SciPy loop", peer, f"peak {megabytes:.0f} MB")


def growth():
    model, divergence, truth = MODELS["three_alleles"], kp.KPhi(1.5), {"t": [0.5, 0.3, 0.2]}

    def tenfold(what, sizes, make):
        times = best_of([make(size) for size in sizes], 2)
        steps = ", ".join(f"{later / earlier:.1f}" for earlier, later in itertools.pairwise(times))
        row(
            f"Growth with {what}, {sizes[0]:.0e} to {sizes[-1]:.0e}",
            duration(times[-1]),
            "",
            "",
            "",
            f"each tenfold step: {steps}",
        )

    def bootstrap(n, resamples):
        fit = kp.fit(model, model.sample(truth, n, rng=0), divergence)
        return lambda: kp.gof(fit, n_resamples=resamples, keep_null=False)

    def fitting(rows):
        counts = model.sample(truth, 200, size=rows, rng=0)
        return lambda: kp.fit(model, counts, divergence)

    tenfold("resamples", [10**j for j in range(2, 9)], lambda size: bootstrap(200, size))
    tenfold("rows", [10**j for j in range(7)], fitting)
    tenfold("n", [10**j for j in range(1, 10)], lambda n: bootstrap(n, 10**6))


def other_calls():
    linkage, rng = kp.models.linkage(), np.random.default_rng(0)
    fit = kp.fit(linkage, [125, 18, 20, 37], kp.ML())
    as_many = "bootstrap, as many resamples", lambda: kp.gof(fit, n_resamples=1_373_701)
    race('`gof(method="exact")`, 4 cells, n = 200', lambda: kp.gof(fit, method="exact"), *as_many)

    sizes, probs = rng.integers(50, 5000, 10**6), linkage.probs(theta=0.5)
    race(
        "`sample`, a row of a million",
        lambda: linkage.sample({"theta": 0.5}, sizes),
        "NumPy",
        lambda: rng.multinomial(sizes, probs),
        (10**6,) * 2,
    )

    def theta_hat(cells):
        counts = np.bincount(cells, minlength=4)
        return optimize.minimize_scalar(lambda t: -counts @ np.log([2 + t, 1 - t, 1 - t, t]), bounds=(0, 1)).x

    cells = np.repeat(np.arange(4), fit.counts)
    peer = "`scipy.stats.bootstrap`", lambda: stats.bootstrap([cells], theta_hat, n_resamples=1999, vectorized=False)
    race("BCa interval, 1,999 resamples", lambda: kp.confint(fit, method="bca", n_resamples=1999), *peer)

    def rise(t):
        return 2 * (fit.loglik - fit.counts @ np.log(np.array([2 + t, 1 - t, 1 - t, t]) / 4)) - 3.84

    batch = kp.fit(linkage, linkage.sample({"theta": 0.6}, 200, size=10_000, rng=0), kp.ML())
    roots = "SciPy `brentq`", lambda: [optimize.brentq(rise, end, fit.params["theta"]) for end in (0.01, 0.99)]
    race("Profile interval", lambda: kp.confint(fit, method="profile"), *roots)
    race("Profile interval, a row of 10,000", lambda: kp.confint(batch, method="profile"), *roots, (10_000, 1))

    def imhof(weights, x):
        def integrand(u):
            return np.sin((np.arctan(weights * u).sum() - x * u) / 2) / (u * np.prod(1 + (weights * u) ** 2) ** 0.25)

        return 0.5 + integrate.quad(integrand, 0, np.inf)[0] / np.pi

    weights = rng.uniform(0.1, 1, (20_000, 6))
    race(
        "`weighted_chi2.sf`, a row of 20,000",
        lambda: kp.weighted_chi2(weights).sf(5),
        "Imhof by `quad`",
        lambda: imhof(weights[0], 5),
        (20_000, 1),
    )


def selection():
    edges, samples = [0, 0.1, 1, 3, np.inf], np.random.default_rng(0).gamma(1.3, size=(10_000, 250))
    families = kp.families.LogNormal(), kp.families.Exponential(), kp.families.Weibull()
    counts = np.diff((samples[..., None] < edges).sum(axis=1))
    models = [kp.models.binned(family, edges) for family in families]
    fits = [kp.fit(model, counts, kp.KPhi(2)) for model in models]
    fitting = "our two fits", lambda: [kp.fit(model, counts, kp.KPhi(2)) for model in models[:2]]
    each = (len(counts),) * 2
    race("`compare`, a row of 10,000", lambda: kp.compare(*fits[:2]), *fitting, each, repeats=1)
    race("`select` of three, a row of 10,000", lambda: kp.select(fits), *fitting, each, repeats=1)
    by_scipy = (
        "SciPy's two ML fits",
        lambda: (stats.lognorm.fit(samples[0], floc=0), stats.expon.fit(samples[0], floc=0)),
    )
    race(
        "`compare_pit`, a row of 10,000",
        lambda: kp.compare_pit(samples, *families[:2], kp.KPhi(2), bins=10),
        *by_scipy,
        (len(samples), 1),
        repeats=1,
    )
    small, large = (kp.fit(model, counts[0], kp.ML()) for model in models[1:])
    race(
        "`compare_nested`, 9,999 resamples",
        lambda: kp.compare_nested(small, large),
        "our two `gof` calls",
        lambda: (kp.gof(small), kp.gof(large)),
    )


PARTS = [first, any_model, hard_models, small_calls, many_rows, growth, other_calls, selection]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine())
    header("Call", "kphi_jax", "Peer", "Peer's time", "Ratio", "Notes")
    for part in PARTS:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
