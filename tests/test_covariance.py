import jax
import numpy as np
import oracle
import pytest
from scipy import stats
from zoo import PAPER, RAO, linkage, redundant, three_alleles, two_alleles, two_samples

import kphi_jax as kp

DIVERGENCES = {"tau_1": kp.KPhi(1), "tau_1.5": kp.KPhi(1.5), "tau_2": kp.KPhi(2), "ML": kp.ML()}
LIMITS = {
    "limit": "weighted_chi2",
    "rao-scott-mean": "rao_scott_a",
    "rao-scott-max": "rao_scott_b",
    "satterthwaite": "rao_scott_c",
}
Z = 4.5  # standard errors


@pytest.mark.parametrize("estimator", DIVERGENCES)
@pytest.mark.parametrize(("name", "model"), [("model4_n197", linkage), ("model6_fitting", three_alleles)])
def test_theorem_1_and_corollary_1_match_the_reference(name, model, estimator):
    case = PAPER["a_fits"][name][f"estimator_{estimator}"]
    fit, k = kp.fit(model, PAPER["a_fits"][name]["counts"], DIVERGENCES[estimator]), len(case["theta_hat"])
    found = {
        "theta_hat": fit.estimates[0, :k],
        "fitted_probs": fit.probs,
        "G": fit.influence[:k],
        "cov_sandwich": fit.cov()[:k, :k],
        "cov_model_based": fit.cov("model")[:k, :k],
    }
    for key, value in found.items():
        np.testing.assert_allclose(value, case[key], rtol=1e-9, err_msg=key)
    for label in ("tau_1", "tau_1.5", "tau_2"):
        statistic, expected = DIVERGENCES[label], case[f"statistic_{label}"]
        assert kp.lack_of_fit(fit, statistic).rho2 == pytest.approx(expected["rho2"], rel=1e-9)
        for method, key in LIMITS.items():
            test = kp.gof(fit, statistic, method=method)
            wanted = [expected["nK"], expected[f"p_{key}"], *expected["eigenvalues"]]
            np.testing.assert_allclose([test.statistic, test.pvalue, *test.weights], wanted, rtol=1e-9)


def test_the_projection_of_remark_2():
    projection = kp.project(three_alleles, [1 / 6] * 6, kp.KPhi(2))
    np.testing.assert_allclose([*projection.params["t"], projection.value], [1 / 3] * 3 + [1 / 54], rtol=1e-12)


@pytest.mark.parametrize("divergence", [kp.ML(), kp.KPhi(1.3), kp.CressieRead(-0.5)])
def test_influence_and_misfit_gradient_against_finite_differences_with_groups(divergence):
    counts = np.array([40, 25, 35, 30, 20]) * 10**6
    moves = np.array([[1, -1, 0, 0, 0], [0, 1, -1, 0, 0], [0, 0, 0, 1, -1]]) * 1000
    fit, up, down = (kp.fit(two_samples, counts + change, divergence) for change in (0, moves, -moves))
    shifts = 2 * moves / np.repeat([1e8, 5e7], [3, 2])
    np.testing.assert_allclose(shifts @ fit.influence[0], up.params["p"] - down.params["p"], rtol=1e-6)
    other = kp.KPhi(2)
    change = kp.lack_of_fit(up, other).estimate - kp.lack_of_fit(down, other).estimate
    np.testing.assert_allclose(shifts @ fit.linear.misfit_gradient(other)[0], change, rtol=1e-6)


def test_joint_covariances_are_those_of_theorem_1():
    fit, q = kp.fit(linkage, RAO, kp.KPhi(2)), np.array(RAO) / 197
    g, sigma = np.array([[1, -1, -1, 1]]), (np.diag(q) - np.outer(q, q)) / 197
    a, b = np.vstack([np.eye(4), g]), np.vstack([np.eye(4), g.T / 4 @ g])
    np.testing.assert_allclose(fit.cov(joint=True), a @ sigma @ a.T, atol=1e-16)
    np.testing.assert_allclose(fit.cov(of="probs", joint=True), b @ sigma @ b.T, atol=1e-16)
    np.testing.assert_allclose(fit.cov(of="probs"), (b @ sigma @ b.T)[4:, 4:], atol=1e-16)


def test_likelihood_quantities_for_two_groups():
    counts = np.array([30, 40, 30, 9, 1])
    fit, p = kp.fit(two_samples, counts, kp.ML()), 109 / 210
    expected = np.append(100 * oracle.two_alleles(p), [10 * p, 10 * (1 - p)])
    loglik = counts @ np.log(expected / [100, 100, 100, 10, 10])
    assert (fit.loglik, fit.aic, fit.bic) == pytest.approx((loglik, 2 - 2 * loglik, np.log(110) - 2 * loglik))
    assert fit.cov("observed")[0, 0] == pytest.approx(p * (1 - p) / 210) == fit.cov("model")[0, 0]
    np.testing.assert_allclose(fit.residuals(), (counts - expected) / np.sqrt(expected))
    assert np.sum(fit.residuals("deviance") ** 2) == pytest.approx(2 * counts @ np.log(counts / expected))
    assert kp.gof(fit, method="limit").pvalue == pytest.approx(stats.chi2.sf(2 * counts @ np.log(counts / expected), 2))


def test_standardised_residuals_and_the_limit_law_hold_in_simulation():
    samples = 4000
    fit = kp.fit(two_samples, two_samples.sample({"p": 0.3}, [30_000, 10_000], size=samples, rng=0), kp.KPhi(1.3))
    assert np.all(np.abs(fit.residuals("standardised").var(axis=0) - 1) < Z * np.sqrt(2 / samples))
    assert stats.kstest(kp.gof(fit, kp.KPhi(2), method="limit").pvalue, "uniform").pvalue > 1e-5


def test_a_simplex_has_a_singular_block_and_its_pinned_share_has_no_error():
    assert np.abs(kp.fit(three_alleles, [47, 21, 6, 55, 46, 25], kp.ML()).cov().sum(axis=0)).max() < 1e-18
    fit = kp.fit(three_alleles, [30, 30, 0, 40, 0, 0], kp.ML())
    np.testing.assert_allclose(fit.se["t"], [0.15**0.5 / 10, 0.15**0.5 / 10, np.nan])
    assert fit.on_boundary and not fit.cov_valid and "conditional" in fit.notes[0]
    with pytest.warns(kp.KPhiWarning, match="boundary.*bootstrap"):
        assert np.isnan(kp.gof(fit, method="limit").pvalue)
    with pytest.warns(kp.KPhiWarning, match="boundary"):
        assert np.isnan(kp.lack_of_fit(fit).low)


def test_the_rank_check_names_what_is_not_identified_and_spares_the_rest():
    fit = kp.fit(redundant, [20, 30, 10, 25, 15], kp.ML())
    assert fit.converged and not fit.on_boundary and fit.unidentified == ("a", "b")
    reduced = kp.fit(redundant.fix(b=0), fit.counts, kp.ML())
    assert np.isnan([fit.se["a"], fit.se["b"]]).all() and fit.se["c"] == pytest.approx(reduced.se["c"], rel=1e-7)
    total = kp.confint(fit, of=lambda a, b: a + b)
    assert total.low["value"] == pytest.approx(kp.confint(reduced).low["a"], rel=1e-7)
    with pytest.warns(kp.KPhiWarning, match="identify"):
        assert np.isnan(kp.gof(fit, method="limit").pvalue)


def test_an_empty_cell_counts_as_half_an_observation_in_a_steep_variance():
    counts, tau = np.array([30, 0, 12, 8]), 1.5
    fit = kp.fit(linkage, counts, kp.KPhi(tau))
    p, q, d1, floored = fit.probs, counts / 50, np.array([1, -1, -1, 1]) / 4, np.maximum(counts, 0.5)
    hessian = d1**2 @ (2 * p ** (tau - 2) + (tau - 2) * p ** (tau - 3) * (p - q))
    g, shares = d1 * ((floored / 50) ** (tau - 2) + p ** (tau - 2)) / hessian, floored / floored.sum()
    assert fit.se["theta"] == pytest.approx(np.sqrt((g**2 @ shares - (g @ shares) ** 2) / 50), rel=1e-9)
    assert not fit.cov_valid and "half an observation" in fit.notes[0]
    assert kp.fit(linkage, counts, kp.KPhi(2)).cov_valid


def test_a_sandwich_of_zero_is_not_passed_off_as_a_standard_error():
    fit = kp.fit(two_alleles, [0, 50, 0], kp.ML())
    assert np.isnan(fit.se["p"]) and fit.cov("model")[0, 0] == pytest.approx(0.0025)


def test_a_perfect_fit_has_no_interval_for_its_lack_of_fit():
    with pytest.warns(kp.KPhiWarning, match="fits exactly"):
        assert np.isnan(kp.lack_of_fit(kp.fit(two_alleles, [25, 50, 25], kp.ML())).high)


def test_a_batch_too_large_for_one_chunk():
    counts = np.random.default_rng(0).multinomial(400, [0.3, 0.4, 0.3], 40_000)
    fit, q = kp.fit(two_alleles, counts, kp.ML()), counts / 400
    p = q @ [1, 0.5, 0]
    np.testing.assert_allclose(fit.se["p"], np.sqrt((q @ [1, 0.25, 0] - p**2) / 400), rtol=1e-9)


def test_observations_in_a_cell_that_the_model_rules_out_count_in_the_lack_of_fit():
    coin = kp.model(t=kp.Interval(0, 1))(lambda t: t * np.array([1, -1, 0]) + np.array([0, 1, 0]))
    found = kp.lack_of_fit(kp.fit(coin, [40, 40, 20], kp.KPhi(2)))
    assert (found.estimate, found.rho2) == pytest.approx((1.5 * 0.2**2, (3 * 0.2) ** 2 * 0.2 * 0.8))


def test_fitted_cells_have_no_variance_where_their_parameters_have_none():
    assert np.isnan(kp.fit(linkage, [10, 20, 20, 0], kp.KPhi(2)).cov(of="probs")).all()
    separate = kp.model(groups=[3, 3], p=kp.Interval(0, 1, size=2))(lambda p: two_alleles.probs(p=p).T.ravel())
    fit = kp.fit(separate, [30, 40, 30, 0, 0, 0], kp.ML())
    assert np.isnan(fit.cov(of="probs").diagonal()).tolist() == [False] * 3 + [True] * 3
    assert fit.df == 1 and fit.aic == pytest.approx(2 - 2 * fit.loglik)


@pytest.mark.parametrize("x", [np.arange(60.0, 68), np.arange(1950.0, 2021, 10)])
def test_covariates_that_are_not_centred(x):
    design = np.vander(x, 3)
    n, y = np.array([59, 60, 62, 56, 63, 59, 62, 60]), np.array([6, 13, 18, 28, 52, 53, 61, 60])
    logit = kp.model(groups=[2] * 8, b=kp.Real(3))(
        lambda b: jax.nn.sigmoid((design @ b)[:, None] * np.array([1, -1])).ravel()
    )
    fit = kp.fit(logit, np.column_stack([y, n - y]).ravel(), kp.ML())
    inverse_root = np.linalg.pinv(design * np.sqrt(n * fit.probs[::2] * fit.probs[1::2])[:, None])
    assert fit.cov_valid and not fit.on_boundary
    np.testing.assert_allclose(fit.cov("observed"), inverse_root @ inverse_root.T, rtol=1e-4)


def test_a_table_is_on_the_boundary_when_a_margin_is_empty():
    counts = np.random.default_rng(0).multinomial(12, np.outer([0.2, 0.3, 0.5], [0.15, 0.35, 0.5]).ravel(), 90)
    tables = counts.reshape(-1, 3, 3)
    empty = (tables.sum(axis=1) == 0).any(axis=1) | (tables.sum(axis=2) == 0).any(axis=1)
    assert empty.any() and np.array_equal(kp.fit(kp.models.independence([3, 3]), counts, kp.ML()).on_boundary, empty)
