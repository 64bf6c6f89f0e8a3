"""Families against SciPy and mpmath, and the cells that `binned` makes of them."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import optimize, stats

import kphi_jax as kp
from kphi_jax import families, models
from kphi_jax.families import Family

INF = np.inf
SIZES, COUNTS = [0, 1e-7, 0.5, 1, 2, 7, 60, 61, INF], [0, 1, 2, 3, 7, 30, 31, INF]
CASES = {
    "exponential": (families.Exponential(), {"mean": 1.5}, stats.expon(scale=1.5), SIZES),
    "weibull": (families.Weibull(), {"shape": 1.3, "scale": 2}, stats.weibull_min(1.3, scale=2), SIZES),
    "lognormal": (families.LogNormal(), {"meanlog": 0.2, "sdlog": 0.5}, stats.lognorm(0.5, scale=np.exp(0.2)), SIZES),
    "gamma": (families.Gamma(), {"shape": 2.5, "scale": 0.8}, stats.gamma(2.5, scale=0.8), SIZES),
    "lomax": (families.Lomax(), {"sigma": 2, "xi": 0.25}, stats.lomax(4, scale=8), SIZES),
    "lomax limit": (families.Lomax(), {"sigma": 2, "xi": 0}, stats.expon(scale=2), SIZES),
    "normal": (families.Normal(), {"mean": 1, "sd": 2}, stats.norm(1, 2), [-INF, -40, -39, 0, 1, 2, 50, 51, INF]),
    "beta": (families.Beta(), {"a": 3, "b": 7.5}, stats.beta(3, 7.5), [0, 1e-6, 0.2, 0.5, 0.999, 0.9999, 1]),
    "poisson": (families.Poisson(), {"mean": 1.2}, stats.poisson(1.2), COUNTS),
    "poisson, many values": (families.Poisson(), {"mean": 40}, stats.poisson(40), [0, 3, 39, 40, 41, 50, 120, INF]),
    "poisson, wide cells": (families.Poisson(), {"mean": 1e4}, stats.poisson(1e4), [0, 9000, 1e4, 10_100, 11e3, INF]),
    "geometric": (families.Geometric(), {"prob": 0.8}, stats.geom(0.8, loc=-1), COUNTS),
    "negative binomial": (
        families.NegativeBinomial(), {"mean": 1, "dispersion": 0.5}, stats.nbinom(2, 2 / 3), COUNTS
    ),
    "negative binomial, heavy": (
        families.NegativeBinomial(), {"mean": 90, "dispersion": 2.5}, stats.nbinom(0.4, 0.4 / 90.4),
        [0, 1, 2, 80, 400, 3000, 9000, INF],
    ),
    "negative binomial limit": (families.NegativeBinomial(), {"mean": 3, "dispersion": 0}, stats.poisson(3), COUNTS),
    "binomial": (families.Binomial(12), {"prob": 0.1}, stats.binom(12, 0.1), [0, 1, 2, 5, 12, 13]),
    "binomial, many": (families.Binomial(500), {"prob": 0.3}, stats.binom(500, 0.3), [0, 50, 150, 151, 300, 501]),
    "beta-binomial": (
        families.BetaBinomial(9), {"prob": 0.4, "correlation": 1 / 6}, stats.betabinom(9, 2, 3), [0, 1, 2, 5, 9, 10]
    ),
    "beta-binomial, many": (
        families.BetaBinomial(80), {"prob": 0.4, "correlation": 1 / 6}, stats.betabinom(80, 2, 3), [0, 1, 30, 80, 81]
    ),
}  # fmt: skip


def exact_cells(law, edges, discrete):
    x = np.array(edges, float) - discrete
    return np.where(law.cdf(x[1:]) < 0.5, np.diff(law.cdf(x)), -np.diff(law.sf(x)))


def compiled(function, *arguments):
    """One quick compilation, in place of one for each operation."""
    with jax.enable_x64(True):
        return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})(*arguments)


@pytest.mark.parametrize("name", CASES)
def test_tails_density_and_cells_match_scipy(name):
    family, params, law, edges = CASES[name]
    edges = np.array(edges, float)
    x = np.append(edges[1:-1], [edges[0] - 1, edges[-1] + 1, edges[2] + 0.5])

    def everything(params):
        cells = family.cells(edges, **params), family.cells(edges[2:-1], **params)
        return *family.tails(x, **params), family.logpdf(x, **params), *cells

    below, above, logs, cells, inner = map(np.asarray, compiled(everything, jax.tree.map(float, params)))
    np.testing.assert_allclose(below, law.cdf(x), rtol=1e-10)
    np.testing.assert_allclose(above, law.sf(x), rtol=1e-10)
    finite = np.isfinite(x)
    np.testing.assert_allclose(logs[finite], (law.logpmf if family.discrete else law.logpdf)(x[finite]), rtol=1e-10)
    assert np.all(logs[~finite] == -INF)
    exact = exact_cells(law, edges, family.discrete)
    np.testing.assert_allclose(cells, exact, rtol=1e-10)
    np.testing.assert_allclose(inner / inner.sum(), exact[2:-1] / exact[2:-1].sum(), rtol=1e-10)


@pytest.mark.parametrize("name", [name for name in CASES if "," not in name and "limit" not in name])
def test_starts_are_near_the_truth(name):
    family, params, law, _ = CASES[name]
    start = family.start(law.rvs(20_000, random_state=0))
    assert start == pytest.approx(params, rel=0.15)


@pytest.mark.parametrize("name", ["exponential", "lognormal", "normal", "poisson", "geometric", "binomial"])
def test_closed_forms_have_a_score_of_zero(name):
    family, _, law, _ = CASES[name]
    x = law.rvs(50, random_state=1).astype(float)
    score = compiled(jax.grad(lambda params: family.logpdf(x, **params).sum()), family.ml(x))
    assert max(abs(float(one)) for one in score.values()) < 1e-10


@pytest.mark.parametrize("edges", [[0, 1, 2, 14, INF], [0, 1, 2, 40, INF], [0, 1, 2, 170, INF]])
def test_negative_binomial_slopes_at_the_poisson_limit(edges):
    """The score for the dispersion at 0 is ((k − μ)² − k) / 2."""
    edges, mean, k = np.array(edges), 2.5, np.arange(400)
    slopes = compiled(jax.jacfwd(lambda d: families.NegativeBinomial().cells(edges, mean=mean, dispersion=d)), 1e-30)
    exact = stats.poisson.pmf(k, mean) * ((k - mean) ** 2 - k) / 2
    np.testing.assert_allclose(slopes, np.add.reduceat(exact, edges[:-1].astype(int)), rtol=1e-9, atol=1e-300)


def test_lomax_curvature_at_the_exponential_limit():
    second = compiled(jax.hessian(lambda xi: families.Lomax().sf(3.0, sigma=2.0, xi=xi)), 1e-30)
    with mpmath.workdps(60):
        exact = mpmath.diff(lambda xi: (1 + 1.5 * xi) ** (-1 / xi), mpmath.mpf("1e-20"), 2)
    assert float(second) == pytest.approx(float(exact), rel=1e-12)


def test_zero_inflation():
    family, law = families.ZeroInflated(families.Binomial(4)), stats.binom(4, 0.5)
    masses, params = 0.7 * law.pmf(range(5)) + [0.3, 0, 0, 0, 0], {"inflation": 0.3, "prob": 0.5}
    x, edges = np.arange(5.0), np.array([0.0, 1, 3])
    logs, below, cells = compiled(
        lambda p: (family.logpdf(x, **p), family.cdf(x, **p), family.cells(edges, **p)), params
    )
    np.testing.assert_allclose(np.exp(logs), masses)
    np.testing.assert_allclose(below, masses.cumsum())
    np.testing.assert_allclose(cells, [masses[0], masses[1:3].sum()])


def logistic_cdf(x, centre, scale):
    return jax.nn.sigmoid((x - centre) / scale)


LOGISTIC = Family(
    logistic_cdf, sf=lambda x, centre, scale: logistic_cdf(-x, -centre, scale), centre=kp.Real(), scale=kp.Positive()
)


def test_a_missing_density_is_derived_in_both_tails():
    x = [-90, 0.3, 90]
    np.testing.assert_allclose(LOGISTIC.logpdf(x, centre=1, scale=2), stats.logistic.logpdf(x, 1, 2), rtol=1e-12)
    halving = Family(sf=lambda x, q: q ** (x + 1), support=(0, INF), discrete=True, q=kp.Interval(0, 1))
    np.testing.assert_allclose(halving.logpdf([0, 99, 1.5], q=0.5), np.array([1, 100, INF]) * np.log(0.5))


def test_a_users_family_is_fitted_without_a_start():
    edges, counts = [-INF, 150, 160, 170, 185, INF], np.array([7, 25, 41, 30, 4])
    fit = kp.fit(models.binned(LOGISTIC, edges), counts, kp.ML())
    best = optimize.minimize(
        lambda p: -counts @ np.log(exact_cells(stats.logistic(*p), edges, False)),
        [165, 5],
        method="Nelder-Mead",
        tol=1e-11,
    )
    np.testing.assert_allclose([fit.params["centre"], fit.params["scale"]], best.x, rtol=1e-6)


def test_families_travel_to_another_process():
    script = "import pickle, sys; print(*(f.cdf(1, **p) for f, p in pickle.load(sys.stdin.buffer)))"
    own = Family(lambda x, rate: 1 - jnp.exp(-rate * x), support=(0, INF), rate=kp.Positive())
    inflated = families.ZeroInflated(families.Geometric())
    sent = pickle.dumps([(own, {"rate": 2}), (inflated, {"inflation": 0.5, "prob": 0.5})])
    printed = subprocess.run([sys.executable, "-c", script], input=sent, capture_output=True, check=True, timeout=120)
    assert list(map(float, printed.stdout.split())) == pytest.approx([1 - np.exp(-2), 0.875])
    assert pickle.loads(sent)[1][0] is inflated


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda: Family(scale=kp.Positive()), TypeError, "needs cdf"),
        (lambda: Family(logistic_cdf, centre=kp.Real()), TypeError, "scale"),
        (lambda: Family(logistic_cdf, centre=0, scale=kp.Positive()), TypeError, "centre.*domain"),
        (lambda: Family(lambda x: x, support=(1, 0)), ValueError, "low < high"),
        (lambda: Family(lambda x: x, support=(0.5, 4), discrete=True), ValueError, "whole numbers"),
        (lambda: families.Normal().cdf(0, mean=0, sd=-1), ValueError, "sd must lie in"),
        (lambda: families.Normal().cdf(0, mu=0, sd=1), ValueError, "mean"),
        (lambda: families.Binomial(0), ValueError, "trials"),
        (lambda: families.BetaBinomial(10**6), ValueError, "10,000"),
        (lambda: families.ZeroInflated(families.Gamma()), ValueError, "counts"),
        (lambda: families.ZeroInflated(families.Poisson), TypeError, "Family"),
    ],
)
def test_bad_input_names_the_cause(build, error, cause):
    with pytest.raises(error, match=cause):
        build()
