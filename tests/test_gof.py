import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from scipy import stats
from zoo import PAPER, RAO, binomial, die, linkage, three_alleles, two_alleles, two_samples

import kphi_jax as kp
from kphi_jax.engine.refitter import Refitter

EXACT = PAPER["b_exact_bootstrap_model4_n50"]["cases"]
ESTIMATORS = {"T2": kp.ML(), "T3": kp.KPhi(2)}
SATURATED = kp.model(p=kp.Interval(0, 1))(lambda p: jnp.array([p, 1 - p]))
Z = 4.5  # standard errors


@pytest.mark.parametrize("case", EXACT)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_bootstrap_and_enumeration_match_the_reference_with_ties(case, name):
    fit, expected = kp.fit(linkage, case["counts"], ESTIMATORS[name]), case[name]
    exact, test = kp.gof(fit, kp.KPhi(2), method="exact"), kp.gof(fit, kp.KPhi(2), n_resamples=200_000, rng=0)
    assert test.statistic == pytest.approx(expected["statistic"], rel=1e-10, abs=1e-15)
    assert exact.pvalue == pytest.approx(expected["p_ge"], abs=1e-10) and exact.n_resamples == 23426
    assert abs(test.pvalue - expected["p_ge"]) <= Z * test.mc_error + 1e-12
    assert test.n_failed == exact.n_failed == exact.mc_error == 0


def test_the_pvalue_counts_the_null_distribution():
    test = kp.gof(kp.fit(linkage, RAO, kp.KPhi(2)), n_resamples=999)
    assert test.pvalue == (1 + np.sum(test.null_distribution >= test.statistic - 1e-9)) / 1000
    assert test.mc_error == pytest.approx(np.sqrt(test.pvalue * (1 - test.pvalue) / 999))
    np.testing.assert_array_equal(
        kp.gof(test.fit, n_resamples=999, rng=test.seed).null_distribution, test.null_distribution
    )


def test_refits_of_tiny_samples_find_the_global_minimum():
    """With few heterozygotes, K at tau = 2 has two minima, and the nearer one is often the higher."""
    outcomes = oracle.outcomes(8, 3)
    grid = oracle.two_alleles(np.linspace(0, 1, 20001))
    lowest = 8 * oracle.k_phi(outcomes[:, None] / 8, grid, 2).min(axis=1)
    fit = kp.fit(two_alleles, [1, 4, 3], kp.KPhi(2))
    null = kp.gof(fit, rng=0).null_distribution
    assert np.abs(np.unique(null)[:, None] - lowest).min(axis=1).max() < 1e-6
    exact = kp.gof(fit, method="exact", keep_null=True)
    chances = stats.multinomial.pmf(outcomes, 8, fit.probs)
    assert exact.null_probs @ exact.null_distribution == pytest.approx(chances @ lowest, abs=1e-7)


def test_a_rival_sheet_of_the_model_is_searched():
    """The model doubles back, so half of the resamples fit better far from the estimate."""

    @kp.model(t=kp.Interval(-1, 1))
    def hairpin(t):
        return jnp.array([0.2 + 0.3 * t**2, 0.25 + 0.01 * t, 0.25 - 0.01 * t, 0.3 - 0.3 * t**2])

    fit = kp.fit(hairpin, [330, 262, 240, 168], kp.KPhi(2))
    test = kp.gof(fit, n_resamples=4000, rng=0)
    q = np.random.default_rng(0).multinomial(1000, fit.probs, 4000) / 1000
    grid = hairpin.probs(t=np.linspace(-1, 1, 2001))
    lowest = 1000 * (np.sum(q**2, axis=1) + np.min(np.sum(grid**2, axis=1) - 2 * q @ grid.T, axis=1))
    assert stats.ttest_ind(test.null_distribution, lowest).pvalue > 1e-4


@pytest.mark.parametrize("divergence", [kp.KPhi(1), kp.CressieRead(-2)])
def test_the_size_on_a_sparse_table(divergence):
    samples, model = 2000, binomial(12)
    fit = kp.fit(model, model.sample({"p": 0.1}, 50, size=samples, rng=1), divergence)
    test = kp.gof(fit, n_resamples=199, stop_after=11, rng=2)
    assert abs(np.mean(test.pvalue <= 0.05) - 0.05) < Z * np.sqrt(0.05 * 0.95 / samples)
    assert not test.n_failed.any() and "quadratic rule" in " ".join(test.notes)


def test_a_batch_with_different_sizes_agrees_with_the_exact_test():
    counts = [[[5, 2, 1, 3, 1], [2, 9, 4, 1, 6]], [[9, 0, 0, 0, 2], [3, 1, 4, 0, 0]]]
    fit = kp.fit(two_samples, counts, kp.ML())
    test, exact = kp.gof(fit, n_resamples=3999, rng=0), kp.gof(fit, method="exact")
    assert test.pvalue.shape == (2, 2) and test.null_distribution is None
    assert np.all(np.abs(test.pvalue - exact.pvalue) < Z * np.sqrt(exact.pvalue * (1 - exact.pvalue) / 3999) + 1 / 4000)


def test_exact_groups_against_plain_enumeration():
    counts = np.array([(*a, *b) for a in oracle.outcomes(8, 3) for b in oracle.outcomes(4, 2)])

    def g2(c):
        p = (c @ [2, 1, 0, 1, 0]) / 20
        return 16 * oracle.kullback(c[..., :3] / 8, oracle.two_alleles(p)) + 8 * oracle.kullback(
            c[..., 3:] / 4, np.stack([p, 1 - p], -1)
        )

    seen = np.array([5, 2, 1, 1, 3])
    chances = stats.multinomial.pmf(counts[:, :3], 8, oracle.two_alleles(0.65)) * stats.binom.pmf(counts[:, 3], 4, 0.65)
    expected = chances[g2(counts) >= g2(seen) - 1e-9].sum()
    assert kp.gof(kp.fit(two_samples, seen, kp.ML()), method="exact").pvalue == pytest.approx(expected, rel=1e-10)


def test_exact_rows_share_a_table_and_keep_tiny_pvalues():
    counts = np.array([[60, 10, 12, 18], [5, 60, 0, 35], [60, 10, 12, 18], [30, 30, 30, 10]])
    fit, outcomes = kp.fit(linkage, counts, kp.KPhi(2)), oracle.outcomes(100, 4)
    table, seen = oracle.linkage_t3(outcomes)[1], oracle.linkage_t3(counts)[1]
    expected = [
        stats.multinomial.pmf(outcomes[table >= t - 1e-9], 100, p).sum() for t, p in zip(seen, fit.probs, strict=True)
    ]
    assert min(expected) < 1e-15
    np.testing.assert_allclose(kp.gof(fit, method="exact").pvalue, expected, rtol=1e-9)


def test_too_many_outcomes_are_refused():
    with pytest.raises(ValueError, match="bootstrap"):
        kp.gof(kp.fit(linkage, [10**6] * 4, kp.KPhi(2)), method="exact")


def test_several_statistics_share_resamples_and_are_adjusted_by_min_p():
    fit, statistics = kp.fit(die, [14, 3, 8], kp.CressieRead(1)), [kp.KPhi(2), kp.ML(), kp.CressieRead(1)]
    outcomes = oracle.outcomes(25, 3)
    q, chances = outcomes / 25, stats.multinomial.pmf(outcomes, 25, fit.probs)
    values = [oracle.k_phi(q, fit.probs, 2), oracle.kullback(q, fit.probs), np.sum((q - fit.probs) ** 2 / fit.probs, 1)]
    each = np.array([(value >= value[:, None] - 1e-12) @ chances for value in values])
    seen = each[:, (outcomes == [14, 3, 8]).all(axis=1)][:, 0]
    adjusted = chances[each.min(axis=0) <= seen.min() + 1e-12].sum()

    exact, test = kp.gof(fit, statistics, method="exact"), kp.gof(fit, statistics, n_resamples=50_000, rng=0)
    np.testing.assert_allclose([*exact.pvalues, exact.pvalue], [*seen, adjusted], rtol=1e-9)
    assert seen.min() < adjusted and abs(test.pvalue - adjusted) < Z * test.mc_error
    np.testing.assert_allclose(
        test.null_distribution[:, 1], kp.gof(fit, kp.ML(), n_resamples=50_000, rng=0).null_distribution
    )


def test_stop_after_is_besag_and_cliffords_rule():
    fit = kp.fit(linkage, [RAO, [125, 10, 28, 34], [125, 0, 60, 34], [60, 14, 22, 9]], kp.KPhi(2))
    full = kp.gof(fit, n_resamples=1999, keep_null=True, rng=3)
    early = kp.gof(fit, n_resamples=1999, stop_after=20, rng=3)
    for row, null in enumerate(full.null_distribution):
        hits = np.flatnonzero(null >= full.statistic[row] - 1e-9) + 1
        expected = (20 / hits[19], hits[19]) if len(hits) >= 20 else (full.pvalue[row], 1999)
        assert (early.pvalue[row], early.n_resamples[row]) == expected
    assert early.n_resamples.min() < 100 and early.n_resamples.max() == 1999


def test_failed_refits_are_counted_and_exceed(monkeypatch):
    refit = Refitter.__call__
    monkeypatch.setattr(Refitter, "__call__", lambda *call: np.where(np.arange(128)[:, None] < 7, np.nan, refit(*call)))
    with pytest.warns(kp.KPhiWarning, match="refits failed"):
        test = kp.gof(kp.fit(two_alleles, [500, 0, 500], kp.ML()), n_resamples=99, rng=0)
    assert (test.n_failed, test.pvalue) == (7, 0.08)


def test_an_infinite_statistic_is_rejected():
    fit = kp.fit(linkage, [100, 60, 60, 1], kp.KPhi(2))
    test = kp.gof(fit, kp.ML(), n_resamples=999, rng=0)
    assert fit.probs[3] == 0 and (test.statistic, test.pvalue) == (np.inf, 0.001)


@pytest.mark.parametrize("method", ["bootstrap", "exact", "limit"])
def test_a_saturated_model_has_estimates_but_no_test(method):
    fit = kp.fit(SATURATED, [3, 9], kp.ML())
    with pytest.warns(kp.KPhiWarning, match="saturated"):
        assert np.isnan(kp.gof(fit, method=method).pvalue)
    assert fit.params["p"] == pytest.approx(0.25)


def test_the_null_distribution_for_huge_counts_is_the_limit_law():
    counts = three_alleles.sample({"t": [0.5, 0.3, 0.2]}, 10**15, rng=0)
    test = kp.gof(kp.fit(three_alleles, counts, kp.ML()), rng=0)
    assert test.n_failed == 0 and stats.kstest(test.null_distribution, "chi2", (3,)).pvalue > 1e-4
