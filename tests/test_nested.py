import json
import pickle

import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from scipy import special, stats
from test_compare import margin

import kphi_jax as kp


@kp.model(groups=[2, 2], a=kp.Interval(0, 1), b=kp.Interval(0, 1))
def two_coins(a, b):
    return jnp.array([a, 1 - a, b, 1 - b])


@kp.model(p=kp.Interval(0, 1), f=kp.Interval(0, 1))
def inbreeding(p, f):
    mixed = p * (1 - p) * (1 - f)
    return jnp.array([p - mixed, 2 * mixed, 1 - p - mixed])


@kp.model(shares=kp.Simplex(3))
def anything(shares):
    return shares


ONE_COIN, EQUILIBRIUM = two_coins.tie(b="a"), inbreeding.fix(f=0)


def fits(small, large, counts, divergence=None):
    return [kp.fit(model, counts, divergence or kp.ML()) for model in (small, large)]


def test_the_limit_for_ml_is_the_likelihood_ratio_test():
    table = np.array([[30, 70], [22, 18]])
    expected = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood")
    result = kp.compare_nested(*fits(ONE_COIN, two_coins, table.ravel()), method="limit")
    np.testing.assert_allclose([result.statistic, result.pvalue, *result.weights], [*expected[:2], 1], rtol=1e-8)
    assert result.df == 1 and result.rejected and result.seed is None


def test_the_limits_weights_against_the_saturated_model():
    probs, counts = np.array([0.5, 0.3, 0.2]), np.array([40, 35, 25])
    result = kp.compare_nested(*fits(anything.fix(shares=probs), anything, counts, kp.KPhi(2)), method="limit")
    np.testing.assert_allclose(result.weights, np.linalg.eigvalsh(np.diag(probs) - np.outer(probs, probs))[:0:-1], 1e-8)
    assert result.statistic == pytest.approx(100 * np.sum((counts / 100 - probs) ** 2))


def test_the_bootstrap_against_every_outcome_with_the_restriction_on_the_boundary():
    def drop(counts):
        p = (2 * counts[..., :1] + counts[..., 1:2]) / 40
        expected = 20 * np.concatenate([p * p, 2 * p * (1 - p), (1 - p) ** 2], axis=-1)
        deviance = 2 * np.sum(special.rel_entr(counts, expected), axis=-1)
        return np.where(counts[..., 1] < expected[..., 1], deviance, 0), expected / 20

    observed, outcomes = np.array([[6, 7, 7], [9, 5, 6], [3, 14, 3]]), np.array(oracle.outcomes(20, 3))
    statistics, probs = drop(observed)
    exact = np.array(
        [
            stats.multinomial.pmf(outcomes, 20, p) @ (drop(outcomes)[0] >= statistic - 1e-9)
            for statistic, p in zip(statistics, probs, strict=True)
        ]
    )
    result = kp.compare_nested(*fits(EQUILIBRIUM, inbreeding, observed), n_resamples=20_000, rng=0)
    np.testing.assert_allclose(result.statistic, statistics, atol=1e-9)
    assert np.all(np.abs(result.pvalue - exact) <= 3.3 * result.mc_error + 1e-9)
    assert result.pvalue[2] == 1 and not result.n_failed.any()


def test_the_limit_refuses_a_restriction_on_the_boundary():
    with pytest.warns(kp.KPhiWarning, match="larger model's boundary.*bootstrap"):
        result = kp.compare_nested(*fits(EQUILIBRIUM, inbreeding, [40, 25, 35]), method="limit")
    assert result.statistic > 10 and np.isnan(result.pvalue) and not result.rejected


def test_the_limit_refuses_a_parameter_that_the_restriction_hides():
    @kp.model(size=kp.Interval(-0.1, 0.1), mix=kp.Interval(-1, 2))
    def cone(size, mix):
        return 1 / 3 + size * jnp.array([mix, 1 - mix, -1])

    with pytest.warns(kp.KPhiWarning, match="identified|boundary"):
        result = kp.compare_nested(*fits(cone.fix(size=0, mix=0.5), cone, [36, 35, 29], kp.KPhi(2)), method="limit")
    assert np.isnan(result.pvalue)


@pytest.mark.parametrize("method", ["bootstrap", "limit"])
def test_size_with_another_divergence(method):
    rng = np.random.default_rng(1)
    heads = rng.binomial([600, 250], 0.3, (3000, 2))
    counts = np.stack([heads, [600, 250] - heads], axis=2).reshape(-1, 4)
    result = kp.compare_nested(*fits(ONE_COIN, two_coins, counts, kp.KPhi(2)), method=method, n_resamples=99, rng=2)
    assert result.rejected.mean() == pytest.approx(0.05, abs=margin(0.05, 3000))


@pytest.mark.parametrize("method", ["bootstrap", "limit"])
def test_bad_rows_do_not_end_the_batch(method):
    with pytest.warns(kp.KPhiWarning):
        pair = fits(ONE_COIN, two_coins, [[30, 70, 22, 18], [0, 0, 0, 0], [10, 10, 5, 5]])
    with pytest.warns(kp.KPhiWarning, match="no observations") as caught:
        result = kp.compare_nested(*pair, method=method, n_resamples=999, rng=0)
    assert len(caught) == 1
    assert result.pvalue[0] < 0.02 and np.isnan(result.pvalue[1]) and result.pvalue[2] == 1
    assert list(result.to_frame()["rejected"]) == [True, False, False]


def test_a_larger_model_that_holds_only_some_of_the_fits():
    pair = fits(EQUILIBRIUM, inbreeding.fix(p=0.5), [[30, 40, 30], [60, 30, 10]])
    with pytest.warns(kp.KPhiWarning, match="cannot reproduce"):
        assert np.isnan(kp.compare_nested(*pair, n_resamples=99, rng=0).pvalue[1])


def test_the_seed_repeats_the_result_which_prints_and_pickles():
    pair = fits(ONE_COIN, two_coins, [30, 70, 15, 25])
    result = kp.compare_nested(*pair)
    assert kp.compare_nested(*pair, rng=result.seed).pvalue == result.pvalue
    assert "two_coins[b=a] within two_coins" in repr(result)
    assert json.loads(json.dumps(pickle.loads(pickle.dumps(result)).to_dict()))["pvalue"] == result.pvalue


def test_bad_input():
    counts = [30, 70, 22, 18]
    small, large = fits(ONE_COIN, two_coins, counts)
    cases = [
        (ValueError, "smaller model comes first", lambda: kp.compare_nested(large, small)),
        (ValueError, "use compare", lambda: kp.compare_nested(*fits(EQUILIBRIUM, inbreeding.fix(p=0.5), [60, 30, 10]))),
        (ValueError, "different counts", lambda: kp.compare_nested(small, kp.fit(two_coins, [1] * 4, kp.ML()))),
        (ValueError, "one divergence", lambda: kp.compare_nested(small, kp.fit(two_coins, counts, kp.KPhi(2)))),
        (ValueError, "method", lambda: kp.compare_nested(small, large, method="exact")),
        (ValueError, "n_resamples", lambda: kp.compare_nested(small, large, n_resamples=0)),
        (TypeError, "fit_small", lambda: kp.compare_nested(ONE_COIN, large)),
    ]
    for error, message, call in cases:
        with pytest.raises(error, match=message):
            call()


def test_a_restriction_on_the_boundary_never_gets_a_limit_law():
    """The larger model fits the smaller one perfectly there, so the solver can stop a rounding error inside."""
    edges = [0, 0.25, 0.5, 1, 1.5, 2.5, np.inf]
    small, large = (kp.models.binned(family, edges) for family in (kp.families.Exponential(), kp.families.Lomax()))
    counts = small.sample({"mean": 1}, np.random.default_rng(0).integers(50, 5000, 5000), rng=0)
    with pytest.warns(kp.KPhiWarning, match="boundary"):
        test = kp.compare_nested(kp.fit(small, counts, kp.ML()), kp.fit(large, counts, kp.ML()), method="limit")
    assert np.isnan(test.pvalue).all()
