import functools
import json
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from zoo import PAPER

import kphi_jax as kp
from kphi_jax.inference.selection.local_limit import LocalLimit

EDGES = np.array([0, 0.1, 1, 3, np.inf])
BINNED = [kp.models.binned(family, EDGES) for family in (kp.families.LogNormal(), kp.families.Exponential())]
COUNTS = [3, 162, 75, 10]
CELLS, N = 30, 5000
DIRECTIONS = np.sqrt(2 / CELLS) * np.cos(np.pi * np.outer(np.arange(1, CELLS), np.arange(CELLS) + 0.5) / CELLS)
REFERENCE_FITS = [("estimator_tau_2_as_in_paper", 2, tau) for tau in (1, 1.5, 2)] + [
    ("estimator_tau_same_as_statistic", tau, tau) for tau in (1, 1.5)
]


def binned_fits(counts, tau=2):
    return [kp.fit(model, counts, kp.KPhi(tau)) for model in BINNED]


@functools.cache
def linear_model(first, stop):
    @kp.model(theta=kp.Real(stop - first), start={"theta": 0.0})
    def linear(theta):
        cells = jnp.maximum(1 / CELLS + jnp.dot(theta, DIRECTIONS[first:stop]), 1e-6)
        return cells / cells.sum()

    return linear


def linear_fits(moves, spans, replicates, seed=0):
    """`moves` places the truth, in standard errors along the first directions."""
    truth = 1 / CELLS + np.array(moves) @ DIRECTIONS[: len(moves)] / np.sqrt(CELLS * N)
    counts = np.random.default_rng(seed).multinomial(N, truth, replicates)
    return [kp.fit(linear_model(*span), counts, kp.KPhi(2), n_starts=1) for span in spans]


def margin(rate, replicates):
    return 3.3 * np.sqrt(rate * (1 - rate) / replicates)


@kp.model(groups=[3, 2], p=kp.Interval(0, 1))
def random_mating(p):
    return jnp.array([p * p, 2 * p * (1 - p), (1 - p) ** 2, p, 1 - p])


@kp.model(groups=[3, 2], p=kp.Interval(0, 1))
def inbred(p):
    mixed = p * (1 - p)
    return jnp.array([p - mixed / 2, mixed, 1 - p - mixed / 2, p, 1 - p])


@pytest.mark.parametrize(("key", "estimator", "judge"), REFERENCE_FITS)
def test_the_papers_statistic(key, estimator, judge):
    (case,) = PAPER["e_K_statistic"]["cases"]
    expected = case[key][f"statistic_tau_{judge}"]
    result = kp.compare(*binned_fits(case["counts"], estimator), kp.KPhi(judge), method="paper")
    found = [result.statistic, result.sigma, result.difference, *result.misfits]
    wanted = [expected[name] for name in ("K", "sigma", "numerator", "K_lognormal", "K_exponential")]
    np.testing.assert_allclose(found, wanted, rtol=1e-8)
    assert result.pvalue == pytest.approx(2 * stats.norm.cdf(expected["K"]), rel=1e-7)
    interval = stats.norm.interval(0.95, expected["numerator"], expected["sigma"] / np.sqrt(250))
    np.testing.assert_allclose([result.low, result.high], interval, rtol=1e-7)
    assert result.preferred == 0


@pytest.mark.parametrize(("key", "estimator", "judge"), REFERENCE_FITS)
def test_table_6(key, estimator, judge):
    table = [one for name, one in PAPER["d_table6_C1"].items() if name != "note"]
    projections = [kp.project(model, [one["pi"] for one in table], kp.KPhi(estimator)) for model in BINNED]
    result = kp.population_ratio(*projections, kp.KPhi(judge))
    for name in ("ratio", "sigma"):
        np.testing.assert_allclose(
            getattr(result, name), [one[key][f"statistic_tau_{judge}"][name] for one in table], 1e-8
        )


@pytest.mark.parametrize("estimators", [(kp.ML(), kp.ML()), (kp.KPhi(2), kp.ML())])
def test_sigma_and_bias_against_refits_with_two_groups(estimators):
    sizes, judge, step = np.array([3e9] * 3 + [1e9] * 2), kp.ML(), 1e-3
    truth = np.array([0.2, 0.35, 0.45, 0.4, 0.6])
    spread = np.where(np.equal.outer(sizes, sizes), np.diag(truth) - np.outer(truth, truth), 0) * (4e9 / sizes)
    variances, axes = np.linalg.eigh(spread)
    moves = step * (axes * np.sqrt(variances.clip(0))).T[2:]
    counts = np.round(sizes * np.vstack([truth, truth + moves, truth - moves]))
    fits = [kp.fit(model, counts, one) for model, one in zip((random_mating, inbred), estimators, strict=True)]
    losses = [np.sum(counts * np.log(counts / fit.expected), axis=1) / 4e9 for fit in fits]
    centre, up, down = np.split(losses[0] - losses[1], [1, 4])
    result = kp.compare(*fits, judge)
    assert result.sigma[0] == pytest.approx(np.linalg.norm(up - down) / (2 * step), rel=1e-4)
    if estimators[0] == judge:  # otherwise the correction leaves out a term in proportion to the misfit
        assert 4e9 * result.bias[0] == pytest.approx(np.sum(up + down - 2 * centre) / (2 * step**2), rel=1e-2)


def test_the_bias_of_true_models_fitted_by_another_divergence():
    # n K is then a quadratic form, whose mean is the sum of the weights of Corollary 1(b).
    probs = BINNED[1].probs(mean=1.0)
    counts = np.round(1e10 * probs)
    fits = [kp.fit(BINNED[1], counts, kp.KPhi(tau)) for tau in (1, 2)]
    means = [kp.gof(fit, kp.KPhi(2), method="limit").weights.sum() for fit in fits]
    with pytest.warns(kp.KPhiWarning, match="coincide"):
        assert 1e10 * kp.compare(*fits, kp.KPhi(2)).bias == pytest.approx(means[0] - means[1], rel=1e-6)


def test_the_default_agrees_with_the_paper_for_models_far_apart():
    probs = np.array(PAPER["d_table6_C1"]["eps_0.5"]["pi"])
    fits = binned_fits(np.round(1e9 * probs))
    default, paper = kp.compare(*fits), kp.compare(*fits, method="paper")
    assert default.high - default.low == pytest.approx(paper.high - paper.low, rel=1e-3)
    assert default.sigma == pytest.approx(paper.sigma)


@pytest.mark.parametrize("method", ["paper", "nondegenerate"])
def test_size_where_the_models_are_equally_far_off(method):
    share = PAPER["d_eps_where_H01_holds"]["statistic_tau_2"]["eps"]
    cdf = share * stats.expon.cdf(EDGES) + (1 - share) * stats.lognorm.cdf(EDGES, 0.8326, scale=np.exp(-0.3466))
    counts = np.random.default_rng(1).multinomial(30_000, np.diff(cdf), 3000)
    result = kp.compare(*binned_fits(counts), method=method)
    assert np.mean(result.preferred >= 0) == pytest.approx(0.05, abs=margin(0.05, 3000))


@pytest.mark.parametrize(
    ("moves", "spans", "papers_rate"),
    [
        ([0], [(0, 1), (0, 2)], 0),
        ([0], [(0, 1), (1, 21)], 0.5),
        ([3, 3], [(0, 1), (1, 21)], 0.2),
        ([8, 8], [(0, 1), (1, 21)], 0.07),
    ],
)
@pytest.mark.filterwarnings("ignore:.*coincide")
def test_few_false_winners_at_and_near_an_overlap(moves, spans, papers_rate):
    fits = linear_fits(moves, spans, 1000)
    result = kp.compare(*fits)
    assert np.mean(result.preferred >= 0) <= 0.05 + margin(0.05, 1000)
    assert np.mean(kp.compare(*fits, method="paper").preferred >= 0) >= papers_rate
    assert abs(result.difference.mean()) < 3.3 * result.difference.std() / np.sqrt(1000)


def test_power_and_coverage_near_an_overlap():
    result = kp.compare(*linear_fits([6], [(0, 1), (1, 21)], 1000))
    truth = -36 / (CELLS * N)
    assert np.mean(result.preferred == 0) > 0.5
    assert np.mean((result.low < truth) & (truth < result.high)) >= 0.95 - margin(0.05, 1000)
    np.testing.assert_array_equal(result.preferred == 0, result.high < 0)
    np.testing.assert_array_equal(result.preferred >= 0, result.pvalue < 0.05)


@pytest.mark.parametrize("curvatures", [[1, 0], [1, -1], [1, 0.3, -3], [1] * 20, [-1] + [0.05] * 20])
def test_each_tail_holds_its_level_in_the_local_limit(curvatures):
    rng, bends, draws = np.random.default_rng(2), np.array(curvatures, float)[:, None], 10_000
    for slope in (0, 1, 3, 10, 100):
        z, true = rng.standard_normal((len(bends), draws)), slope * np.eye(len(bends))[:, :1]
        limit = LocalLimit(true + bends * z, np.broadcast_to(bends, z.shape))
        statistic = limit.statistic(np.sum(true * z + bends * (z**2 - 1) / 2, axis=0))
        for level in (0.25, 0.025, 0.002):
            rates = np.mean(np.array([statistic, -statistic]) > stats.norm.isf(level), axis=1)
            assert rates.max() <= level + margin(level, draws)
            assert slope < 100 or rates.min() >= level - margin(level, draws) - 0.1 * level


def test_the_margin_is_the_highest_point_of_a_ball():
    rng = np.random.default_rng(3)
    slopes, bends = rng.standard_normal((2, 2, 20))
    slopes[0, :5], bends[0, :5] = 0, 5  # the highest point is then in a direction without slope
    limit, angles = LocalLimit(slopes, bends), np.linspace(0, 2 * np.pi, 20_001)[:, None, None]
    circle = 2 * np.concatenate([np.cos(angles), np.sin(angles)], axis=1)
    highest = np.sum(circle * slopes + bends * circle**2 / 2, axis=1).max(axis=0)
    expected = np.maximum(highest, 2 * np.linalg.norm(slopes, axis=0)) + bends.max(axis=0).clip(0) / 2
    np.testing.assert_allclose(limit.upper_margin(2), expected, rtol=1e-6)
    np.testing.assert_allclose(limit.statistic(-expected), -2, rtol=1e-6)


@pytest.mark.parametrize("method", ["paper", "nondegenerate"])
def test_exchanging_the_models_changes_only_the_sign(method):
    fits = binned_fits(COUNTS)
    one, other = kp.compare(*fits, method=method), kp.compare(*fits[::-1], method=method)
    np.testing.assert_allclose([one.statistic, one.low, -one.pvalue], [-other.statistic, -other.high, -other.pvalue])
    assert (one.preferred, other.preferred) == (0, 1)
    assert kp.compare(*fits, method=method, alpha=one.pvalue * 0.99).preferred is None


def test_for_ml_it_is_vuongs_test_and_takes_a_penalty():
    counts = np.array([30, 35, 35, 20, 25])
    fits = [kp.fit(model, counts, kp.ML()) for model in (random_mating, inbred.fix(p=0.45))]
    ratios = np.log(fits[1].probs / fits[0].probs)
    variance = sum(
        np.cov(ratios[part], fweights=counts[part], ddof=0) * counts[part].sum() for part in (slice(3), slice(3, 5))
    )
    assert kp.compare(*fits, method="paper").statistic == pytest.approx(counts @ ratios / np.sqrt(variance))
    for penalty in ("aic", "bic"):
        gap = (getattr(fits[0], penalty) - getattr(fits[1], penalty)) / 2
        assert kp.compare(*fits, method="paper", penalty=penalty).statistic == pytest.approx(gap / np.sqrt(variance))
        # The default puts its own estimate of the bias in place of the criterion's 1/2 for each parameter.
        result = kp.compare(*fits, penalty=penalty)
        assert 145 * (result.difference + result.bias) == pytest.approx(gap - 0.5)
        assert 145 * result.bias == pytest.approx(-0.5, abs=0.15)


@pytest.mark.parametrize("method", ["paper", "nondegenerate"])
def test_fits_that_coincide_have_no_winner(method):
    fit = binned_fits(COUNTS)[0]
    with pytest.warns(kp.KPhiWarning, match="coincide"):
        result = kp.compare(fit, fit, method=method)
    assert result.preferred is None and np.isnan([result.statistic, result.pvalue, result.low]).all()
    assert "coincide" in repr(result) and "LogNormal (1)" in repr(result)


def test_zero_inflation_that_vanishes_gives_no_winner():
    @kp.model(mean=kp.Interval(0.1, 10), zeros=kp.Interval(0, 1))
    def inflated(mean, zeros):
        head = (1 - zeros) * jnp.exp(-mean) * jnp.array([1, mean, mean**2 / 2, mean**3 / 6]) + zeros * np.eye(4)[0]
        return jnp.append(head, 1 - head.sum())

    fits = [kp.fit(model, [10, 40, 40, 10, 0], kp.KPhi(2)) for model in (inflated.fix(zeros=0), inflated)]
    with pytest.warns(kp.KPhiWarning, match="boundary.*coincide"):
        assert kp.compare(*fits).preferred is None


def test_bad_rows_do_not_end_the_batch():
    counts = np.array(
        [[30, 35, 35, 20, 25], [0] * 5, [50, 0, 0, 9, 0], [0, 50, 0, 0, 0], [90, 20, 90, 50, 50], [1] * 5]
    )
    with pytest.warns(kp.KPhiWarning):
        fits = [kp.fit(model, counts.reshape(2, 3, 5), kp.ML()) for model in (random_mating, inbred)]
    with pytest.warns(kp.KPhiWarning, match="no observations.*boundary.*variance") as caught:
        result = kp.compare(*fits)
    assert len(caught) == 1
    np.testing.assert_array_equal(result.preferred, [[-1, -1, -1], [-1, 1, -1]])
    np.testing.assert_array_equal(np.isnan(result.pvalue), [[False, True, True], [True, False, False]])
    alone = kp.compare(*(kp.fit(model, counts[4], kp.ML()) for model in (random_mating, inbred)))
    assert result.statistic[1, 1] == pytest.approx(alone.statistic)
    assert list(result.to_frame()["preferred"]) == [-1, -1, -1, -1, 1, -1]
    assert "cannot tell" in repr(result)


def test_an_empty_cell_under_the_quadratic_rule():
    counts, judge = np.array([0, 69, 27, 4]), kp.KPhi(1)

    def difference(seen):
        shares = np.append(0, seen / seen.sum())
        fitted = [kp.project(model, shares, kp.KPhi(2)).probs for model in BINNED]
        return judge(shares, fitted[0]) - judge(shares, fitted[1])

    slopes = optimize.approx_fprime(counts[1:] / 100, difference, 1e-6)
    with pytest.warns(kp.KPhiWarning, match="empty cell"):
        result = kp.compare(*binned_fits(counts), judge, method="paper")
    assert result.sigma == pytest.approx(np.sqrt(np.cov(slopes, fweights=counts[1:], ddof=0)), rel=0.25)
    assert any("quadratic rule" in note for note in result.notes)


def test_the_result_prints_exports_and_pickles():
    result = kp.compare(*binned_fits(COUNTS))
    assert "[0.1, 1)" in repr(result) and "LogNormal" in result._repr_html_()
    assert json.loads(json.dumps(result.to_dict()))["preferred"] == 0
    assert pickle.loads(pickle.dumps(result)).pvalue == result.pvalue
    assert result.to_frame().shape == (1, 7)


def test_bad_input():
    a, b = binned_fits(COUNTS)
    ungrouped = kp.fit(kp.model()(lambda: np.full(5, 0.2)), [1] * 5, kp.ML())
    cases = [
        (ValueError, "different counts", lambda: kp.compare(a, binned_fits([4, 162, 75, 10])[1])),
        (ValueError, "different counts", lambda: kp.compare(a, binned_fits([COUNTS])[1])),
        (ValueError, "different groups", lambda: kp.compare(ungrouped, kp.fit(inbred, [1] * 5, kp.ML()))),
        (ValueError, "different divergences", lambda: kp.compare(a, binned_fits(COUNTS, 1)[1])),
        (TypeError, "fit_b", lambda: kp.compare(a, BINNED[1])),
        (TypeError, "divergence", lambda: kp.compare(a, b, 2)),
        (ValueError, "alpha", lambda: kp.compare(a, b, alpha=5)),
        (ValueError, "method", lambda: kp.compare(a, b, method="vuong")),
        (ValueError, "penalty", lambda: kp.compare(a, b, penalty="hqc")),
        (ValueError, "ML", lambda: kp.compare(a, b, penalty="aic")),
        (TypeError, "kp.project", lambda: kp.population_ratio(a, b)),
    ]
    for error, message, call in cases:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.filterwarnings("ignore:.*half an observation")
@pytest.mark.parametrize("judge", [kp.KPhi(1.02), kp.KPhi(1.2), kp.CressieRead(-0.9)])
def test_empty_cells_do_not_make_false_winners(judge):
    tilt = 0.5 * (-1) ** np.arange(20)  # two mirror images, which are equally far from an even truth
    pair = [kp.model()(lambda sign=sign: (1 + sign * tilt) / 20) for sign in (1, -1)]
    counts = np.random.default_rng(0).multinomial(40, np.full(20, 0.05), 4000)
    fits = [kp.fit(model, counts, kp.KPhi(2)) for model in pair]
    limit = 0.05 + 3 * np.sqrt(0.05 * 0.95 / len(counts))
    assert np.mean(kp.compare(*fits, judge, method="paper").preferred >= 0) > 0.2
    result = kp.compare(*fits, judge)
    assert np.mean(result.preferred >= 0) < limit and np.mean(~kp.select(fits, judge).kept[:, 0]) < limit
    assert np.array_equal(result.preferred >= 0, (result.low > 0) | (result.high < 0))
    lopsided = [kp.fit(model, 12 * (tilt > 0) + (np.arange(20) > 9), kp.KPhi(2)) for model in pair]
    assert kp.compare(*lopsided, judge).preferred == 0
