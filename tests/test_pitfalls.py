"""Small inputs on which other tools go wrong."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special

import kphi_jax as kp
from kphi_jax import families, models

HW, PEARSON, INF = models.hardy_weinberg(), kp.CressieRead(1), np.inf


def ml(model, counts, **options):
    return kp.fit(model, counts, kp.ML(), **options)


def constant(probs):
    return kp.model()(lambda: probs)


def test_the_tail_is_not_left_out():
    counts = [30, 36, 22, 9, 3]
    fit = ml(models.binned(families.Poisson(), [0, 1, 2, 3, 4, INF]), counts)
    assert fit.params["mean"] == pytest.approx(1.19846223561, abs=1e-10)
    assert kp.gof(fit, method="limit").statistic == pytest.approx(0.0611691, abs=1e-7)
    assert fit.df == 3
    with pytest.raises(ValueError, match=r"from 5 up is left out.*truncated=True"):
        models.binned(families.Poisson(), range(6))
    with pytest.raises(ValueError, match=r"sum to 0\.9925.*0\.0075 is missing"):
        ml(constant(np.array([0.3, 0.36, 0.22, 0.0875, 0.025])), counts)


def test_probabilities_are_neither_repaired_nor_refused_for_rounding():
    with pytest.raises(ValueError, match=r"sum to 0\.9"):
        ml(constant(np.array([0.5, 0.3, 0.1])), [5, 3, 1])
    sample = constant(np.array([0.6, 0.4, 0], np.float32)).sample({}, 10**12, size=200, rng=0)
    assert not sample[:, 2].any()
    assert np.all(sample.sum(axis=1) == 10**12)


@pytest.mark.parametrize(
    ("power", "statistic"),
    [(1, 5.0666667), (2 / 3, 5.8360116), (0, 8.9786305), (-0.5, 16.938765), (-2, 4 / 12 + 4 / 8 + 4)],
)
def test_an_empty_cell_gives_no_nan(power, statistic):
    """At power −2 the occupied cells add Neyman's terms, and the empty one Pearson's."""
    assert 40 * kp.CressieRead(power)([0.6, 0.4, 0], [0.5, 0.3, 0.2]) == pytest.approx(statistic, rel=1e-7)


def test_degrees_of_freedom_count_the_estimates():
    fit = ml(HW, [30, 40, 30])
    test = kp.gof(fit, PEARSON, method="limit")
    assert (test.statistic, fit.df, test.pvalue) == pytest.approx((4, 1, 0.0455003), abs=1e-7)


def test_a_saturated_model_has_estimates_and_no_test():
    fit = ml(models.hardy_weinberg(inbreeding=True), [30, 40, 30])
    assert (fit.params["f"], fit.df) == pytest.approx((0.2, 0))
    with pytest.warns(kp.KPhiWarning, match="saturated"):
        assert np.isnan(kp.gof(fit).pvalue)


def test_labelled_counts_in_another_order():
    counts = pd.Series(["AA"] * 25 + ["AB"] * 50 + ["BB"] * 25).value_counts()
    assert kp.gof(ml(HW, counts), PEARSON, method="limit").statistic == pytest.approx(0, abs=1e-12)
    assert ml(HW, {"BB": 7, "AA": 3}).counts.tolist() == [3, 0, 7]
    with pytest.raises(ValueError, match="'BA' is unknown"):
        ml(HW, {"AA": 1, "BA": 2})
    with pytest.raises(ValueError, match="'AA' is repeated"):
        ml(HW, pd.Series([1, 2, 3], ["AA", "AB", "AA"]))


def test_a_bootstrap_p_value_is_never_zero():
    assert kp.gof(ml(HW, [500, 0, 500]), n_resamples=999, rng=0).pvalue == 1 / 1000


def test_ties_are_kept():
    assert kp.gof(ml(HW, [5, 2, 1]), PEARSON, method="exact").pvalue == pytest.approx(0.4301723, abs=1e-7)


def test_integers_do_not_overflow():
    test = kp.gof(ml(HW, [2500100000, 4999800000, 2500100000]), PEARSON, n_resamples=999, rng=0)
    assert test.statistic == pytest.approx(16, rel=1e-7)
    assert (test.n_failed, test.pvalue) == (0, 1 / 1000)
    assert test.null_distribution.mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("x64", [False, True])
def test_the_users_precision_neither_matters_nor_changes(x64):
    with jax.enable_x64(x64):
        test = kp.gof(ml(HW, [36006000, 47988000, 16006000]), method="limit")
        assert jax.config.jax_enable_x64 == x64
    assert test.statistic == pytest.approx(6.249913, abs=1e-6)


def test_tail_cells_do_not_cancel():
    probs = models.binned(families.Normal(), [-INF, -10, -9, 9, 10, INF]).probs(mean=0, sd=1)
    np.testing.assert_allclose(probs[[1, 3]], 1.1285122e-19, rtol=1e-7)


def test_the_gamma_has_the_derivatives_that_jax_lacks():
    """Dental claims from Klugman, Panjer and Willmot (1998)."""
    edges = [0, 25, 50, 100, 150, 250, 500, 1000, 1500, 2500, 4000, INF]
    fit = ml(models.binned(families.Gamma(), edges), [30, 31, 57, 42, 65, 84, 45, 10, 11, 3, 0])
    assert fit.params["shape"] == pytest.approx(0.82418416, abs=1e-8)
    assert fit.cov("observed")[0, 0] ** 0.5 == pytest.approx(0.05629265, abs=1e-8)


@pytest.mark.parametrize("name", ["gammainc", "betainc"])
def test_jaxs_own_function_gets_our_replacement_named(name):
    @kp.model(shape=kp.Interval(0.5, 5))
    def own(shape):
        below = getattr(jax.scipy.special, name)(shape, *[0.5] * (1 + (name == "betainc")))
        return jnp.array([below, 1 - below])

    with pytest.raises(ValueError, match=rf"{name}.*kphi_jax\.families"):
        ml(own, [3, 4])


def test_a_finite_value_has_a_finite_gradient():
    fit = ml(HW, [50, 0, 0])
    assert fit.params["p"].tolist() == [1, 0]
    assert fit.on_boundary
    assert kp.gof(fit, n_resamples=99, rng=0).statistic == 0
    slopes = models.binned(families.Weibull(), [0, 1, 2, INF]).d1(shape=1, scale=1)
    np.testing.assert_allclose(slopes[:, [0, 2]], [[0, -2 * np.log(2) / np.e**2], [-1 / np.e, 2 / np.e**2]], atol=1e-15)


def test_the_optimum_is_a_limit():
    counts = [10, 40, 60, 40, 10, 2, 0]
    fit = ml(models.binned(families.NegativeBinomial(), [*range(7), INF]), counts)
    assert fit.params == pytest.approx({"mean": np.average(range(7), weights=counts), "dispersion": 0})
    assert fit.on_boundary
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kp.KPhiWarning)
        interval = kp.confint(fit)
    assert np.isnan(interval.low["dispersion"])
    assert np.isfinite(interval.low["mean"])


def best_of_em(counts, patterns, classes, starts):
    """The highest log-likelihood that EM reaches from many random starts."""
    rng = np.random.default_rng(0)
    shares, yes = np.full((starts, classes, 1), 1 / classes), rng.random((starts, classes, patterns.shape[1]))
    for _ in range(1500):
        joint = shares * np.exp(np.log(yes + 1e-300) @ patterns.T + np.log(1 - yes + 1e-300) @ (1 - patterns.T))
        members = joint / joint.sum(axis=1, keepdims=True) * counts
        sizes = members.sum(axis=2, keepdims=True)
        shares, yes = sizes / counts.sum(), np.minimum(members @ patterns / sizes, 1)
    return np.log(joint.sum(axis=1)) @ counts


def test_latent_classes_on_a_sparse_table_reach_the_global_optimum():
    rng, model = np.random.default_rng(3), models.latent_class([2] * 6, 3)
    yes = rng.beta(0.4, 0.4, (3, 6))
    counts = models.tally_patterns(1 * (rng.random((100, 6)) < yes[rng.choice(3, 100)]), [2] * 6)
    reached = best_of_em(counts[counts > 0], np.argwhere(counts.reshape([2] * 6)), 3, 100)
    assert reached.min() < reached.max() - 0.5
    fit = ml(model, counts)
    assert fit.loglik == pytest.approx(reached.max(), abs=1e-6)
    assert 1 <= fit.n_best <= fit.n_starts
    assert f"{fit.n_best} of {fit.n_starts} starts" in str(fit)
    assert np.all(np.diff(fit.params["shares"]) <= 0)


def test_a_tree_model_is_not_caught_on_a_bound():
    """Without false alarms, g = 0 is a local optimum, but Dn = 1 fits perfectly."""
    model = models.parse_eqn(
        "".join(
            f"o{i} h{i} Do+(1-Do)*g{i}\no{i} m{i} (1-Do)*(1-g{i})\nn{i} f{i} (1-Dn)*g{i}\nn{i} c{i} 1-(1-Dn)*g{i}\n"
            for i in range(3)
        )
    )
    counts = np.array([6, 4, 0, 50, 24, 6, 0, 30, 47, 3, 0, 10])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kp.KPhiWarning)
        fit = ml(model, counts)
    totals = counts.reshape(-1, 2).sum(axis=1).repeat(2)
    assert fit.loglik == pytest.approx(special.xlogy(counts, counts / totals).sum(), abs=1e-9)


def test_one_bad_row_does_not_end_the_batch():
    rows = [[30, 40, 30], [0, 0, 0], [50, 0, 0], [25, 50, 25]]
    with pytest.warns(kp.KPhiWarning) as caught:
        fit = ml(HW, rows)
    assert len(caught) == 1
    assert fit.status.tolist() == [kp.Status.CONVERGED, kp.Status.NO_DATA, kp.Status.CONVERGED, kp.Status.CONVERGED]
    assert fit.on_boundary.tolist() == [False, False, True, False]
    for row in (0, 3):
        np.testing.assert_array_equal(fit.params["p"][row], ml(HW, rows[row]).params["p"])
