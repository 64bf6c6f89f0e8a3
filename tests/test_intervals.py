import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from scipy import optimize, stats
from zoo import RAO, linkage, three_alleles, two_alleles

import kphi_jax as kp

Z = 4.5  # standard errors
CRITICAL = stats.chi2.isf(0.05, 1)
INBRED = np.array([0.3, 0.2, 0.5])  # far too few heterozygotes, so the model-based variance is too small


def covers(interval, name, truth):
    return np.mean((interval.low[name] <= truth) & (truth <= interval.high[name]))


@pytest.mark.parametrize("method", ["sandwich", "profile", "percentile", "bca", "model"])
def test_coverage_under_a_wrong_model(method):
    samples = 2000
    fit = kp.fit(two_alleles, np.random.default_rng(0).multinomial(2000, INBRED, samples), kp.ML())
    coverage = covers(kp.confint(fit, method=method, n_resamples=499, rng=1), "p", 0.4)
    # The true variance of the allele count is 1 + f times the model's.
    expected = 2 * stats.norm.cdf(1.959964 / np.sqrt(2 - 0.2 / 0.48)) - 1 if method == "model" else 0.95
    assert abs(coverage - expected) < Z * np.sqrt(expected * (1 - expected) / samples)


def test_lack_of_fit_covers_the_divergence_of_the_projection():
    samples, divergence = 2000, kp.KPhi(2)
    fit = kp.fit(two_alleles, np.random.default_rng(0).multinomial(5000, INBRED, samples), divergence)
    truth = optimize.minimize_scalar(lambda p: oracle.k_phi(INBRED, oracle.two_alleles(p), 2), bounds=(0, 0.5)).fun
    interval = kp.lack_of_fit(fit)
    assert abs(np.mean((interval.low < truth) & (truth < interval.high)) - 0.95) < Z * np.sqrt(0.0475 / samples)


def test_lack_of_fit_allows_for_chance_when_there_are_many_cells():
    samples, benford = 2000, kp.models.benford(2)
    truth = 0.9 * benford.probs() + 0.1 / 90
    found = kp.lack_of_fit(kp.fit(benford, np.random.default_rng(0).multinomial(5000, truth, samples), kp.ML()))
    distance = stats.entropy(truth, benford.probs())
    assert np.mean((found.low <= distance) & (distance <= found.high)) > 0.95 - Z * np.sqrt(0.0475 / samples)
    assert np.mean(found.low > 0) > 0.05 and "chance alone" in found.notes[0]


def test_wald_intervals_and_the_delta_method():
    fit, theta = kp.fit(linkage, RAO, kp.KPhi(2)), 121 / 197
    margin = stats.norm.isf(0.05) * np.sqrt((1 - theta**2) / 197)
    interval = kp.confint(fit, 0.9)
    assert (interval.low["theta"], interval.high["theta"]) == pytest.approx((theta - margin, theta + margin))
    both = kp.confint(
        fit, 0.9, of=lambda params: {"log": jnp.log(params["theta"]), "pair": params["theta"] * np.array([1, -2])}
    )
    assert both.high["log"] == pytest.approx(np.log(theta) + margin / theta)
    np.testing.assert_allclose(both.low["pair"], [theta - margin, -2 * (theta + margin)])


def test_no_interval_leaves_the_domain():
    fit = kp.fit(linkage, [11, 4, 5, 1], kp.KPhi(2))
    assert kp.confint(fit).low["theta"] == kp.confint(fit, of=lambda theta: theta**2).low["value"] == 0
    assert kp.confint(fit, method="profile").low["theta"] == 0


def test_the_profile_of_a_function_against_constrained_minimisation():
    counts = np.array([47, 21, 6, 55, 46, 25])
    q, fit = counts / 200, kp.fit(three_alleles, counts, kp.KPhi(1.5))
    a, b, _ = fit.params["t"]

    def misfit(a, b):
        return oracle.k_phi(q, oracle.three_alleles(a, b), 1.5)

    def rise(ratio):
        along = optimize.minimize_scalar(
            lambda b: misfit(ratio * b, b), bounds=(0.1, 0.95 / (1 + ratio)), options={"xatol": 1e-10}
        )
        return along.fun - misfit(a, b)

    slope = np.array([1 / b, -a / b**2, 0])
    curvature = (rise(a / b + 1e-3) + rise(a / b - 1e-3)) / 1e-6
    allowed = curvature / 2 * CRITICAL * (slope @ fit.cov() @ slope)
    expected = [optimize.brentq(lambda r: rise(r) - allowed, *ends) for ends in ((1, a / b), (a / b, 3))]
    interval = kp.confint(fit, method="profile", of=lambda t: t[0] / t[1])
    assert [interval.low["value"], interval.high["value"]] == pytest.approx(expected, rel=1e-5)


def test_intervals_on_the_boundary():
    fit = kp.fit(two_alleles, [50, 0, 0], kp.ML())
    found = {}
    for method in ("sandwich", "profile", "percentile", "bca"):
        with pytest.warns(kp.KPhiWarning, match="boundary"):
            interval = kp.confint(fit, method=method, n_resamples=99, rng=0)
        assert interval.flagged
        found[method] = [interval.low["p"], interval.high["p"]]
    assert np.isnan(found["sandwich"] + found["bca"]).all() and found["percentile"] == [1, 1]
    assert found["profile"] == pytest.approx([np.exp(-CRITICAL / 200), 1], rel=1e-8)


@pytest.mark.parametrize("method", ["percentile", "BCa"])
def test_resampled_intervals_against_scipy(method):
    counts = [2, 14, 184]
    alleles, resamples = np.repeat([1, 0.5, 0], counts), 40_000
    theirs = stats.bootstrap([alleles], np.mean, method=method, n_resamples=resamples, rng=0).confidence_interval
    ours = kp.confint(kp.fit(two_alleles, counts, kp.ML()), method=method, n_resamples=resamples, rng=0)
    # Estimates lie on a lattice of 1/400, which is ten times the Monte Carlo error of these quantiles.
    assert [ours.low["p"], ours.high["p"]] == pytest.approx(theirs, abs=1.01 / 400)


def test_resamples_reach_a_distant_minimum_that_fits_almost_as_well():
    fit = kp.fit(two_alleles, [50050, 0, 49950], kp.KPhi(2))
    interval = kp.confint(fit, method="percentile", n_resamples=999, rng=0)
    assert (interval.low["p"], interval.high["p"]) == pytest.approx((0.5 - 12**-0.5, 0.5 + 12**-0.5), abs=0.005)
    assert not fit.cov_valid and "another minimum" in fit.notes[0]


@kp.model(groups=[2, 2], a=kp.Interval(0, 1), b=kp.Interval(0, 1))
def two_arms(a, b):
    return jnp.array([a, 1 - a, b, 1 - b])


def largest_ratio(cases, size):
    """Of b / a by the likelihood ratio test, for arms of one size with no case in the second."""

    def deviance(ratio):
        def loss(a):
            return -stats.binom.logpmf(cases, size, a) - size * np.log1p(-a * ratio)

        best = optimize.minimize_scalar(loss, bounds=(1e-6, 0.9), options={"xatol": 1e-12}).fun
        return 2 * (best + stats.binom.logpmf(cases, size, cases / size))

    return optimize.brentq(lambda ratio: deviance(ratio) - CRITICAL, 1e-6, 1)


@pytest.mark.parametrize(("cases", "size"), [(10, 50), (30, 1000)])
def test_functions_that_a_bound_pins(cases, size):
    def several(a, b):
        return {"ratio": b / a, "efficacy": 1 - b / a, "square": b**2, "root": jnp.sqrt(b) * a, "inverse": a / b}

    fit, top = kp.fit(two_arms, [cases, size - cases, 0, size], kp.ML()), largest_ratio(cases, size)
    with pytest.warns(kp.KPhiWarning, match="boundary.*infinite or undefined"):
        wald, found = (kp.confint(fit, method=method, of=several) for method in ("sandwich", "profile"))
    assert np.isnan([*wald.low.values(), *wald.high.values(), found.low["inverse"], found.high["inverse"]]).all()
    square = (-np.expm1(-CRITICAL / (2 * size))) ** 2
    for name, ends in {"ratio": [0, top], "efficacy": [1 - top, 1], "square": [0, square]}.items():
        assert [found.low[name], found.high[name]] == pytest.approx(ends, rel=1e-6, abs=1e-12)
    assert (
        found.low["root"] < 1e-9 and cases / size * square**0.25 < found.high["root"] < 2 * cases / size * square**0.25
    )


def test_an_undefined_function_is_no_failed_refit():
    with pytest.warns(kp.KPhiWarning, match="undefined in some resamples"):
        found = kp.confint(kp.fit(two_arms, [1, 49, 1, 49], kp.ML()), method="percentile", of=lambda a, b: a / b, rng=0)
    assert (found.n_failed, found.low["value"], found.high["value"]) == (0, 0, np.inf)


def test_an_index_past_the_end_is_refused():
    with pytest.raises(ValueError, match="past the end"):
        kp.confint(kp.fit(three_alleles, [47, 21, 6, 55, 46, 25], kp.KPhi(1.5)), of=lambda t: t[3])
