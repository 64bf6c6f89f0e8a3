import numpy as np
import oracle
import pytest
from scipy import stats
from zoo import linkage, two_alleles, two_samples

import kphi_jax as kp

INBRED = np.array([0.28, 0.44, 0.28])
PEARSON = kp.CressieRead(1)


def exact_power(n):
    """Of Pearson's test with the chi-squared limit, over all outcomes."""
    counts = oracle.outcomes(n, 3)[1:-1]
    expected = n * oracle.two_alleles(counts @ [1, 0.5, 0] / n)
    rejected = np.sum((counts - expected) ** 2 / expected, axis=1) >= stats.chi2.isf(0.05, 1)
    return stats.multinomial.pmf(counts[rejected], n, INBRED).sum()


def test_the_normal_approximation_follows_corollary_1():
    # X² = n f², and for equal allele frequencies the estimate of f has variance (1 − f²) / n.
    f, n = 0.12, np.array([300, 900])
    expected = stats.norm.cdf((n * f**2 - stats.chi2.isf(0.05, 1)) / (2 * f * np.sqrt(n * (1 - f**2))))
    np.testing.assert_allclose(
        kp.power(two_alleles, INBRED, n, kp.ML(), PEARSON, method="normal").power, expected, rtol=1e-8
    )


@pytest.mark.parametrize(("digits", "divergence"), [(1, kp.ML()), (2, kp.ML()), (2, kp.KPhi(2))])
def test_the_default_holds_with_many_cells(digits, divergence):
    benford, samples = kp.models.benford(digits), 4000
    null = benford.probs()
    truth, rng = 0.9 * null + 0.1 / len(null), np.random.default_rng(0)
    n = kp.sample_size(benford, truth, divergence).n
    chance, shifted = (divergence(rng.multinomial(n, one, samples) / n, null) for one in (null, truth))
    # The simulated critical value at most doubles the standard error.
    assert abs(np.mean(shifted > np.quantile(chance, 0.95)) - 0.8) < 4.5 * 2 * np.sqrt(0.16 / samples)


def test_the_sample_size_is_the_smallest_that_reaches_the_power():
    truths = [[0.28, 0.44, 0.28, 0.5, 0.5], [0.25, 0.5, 0.25, 0.6, 0.4]]
    plan = kp.sample_size(two_samples, truths, kp.ML(), power=0.9, shares=[3, 1])
    below, at = kp.power(two_samples, truths, [plan.n - 1, plan.n], kp.ML(), shares=[3, 1]).power
    assert np.all((below < 0.9) & (at >= 0.9)) and np.array_equal(at, plan.power)


def test_simulated_power_and_sample_size_against_enumeration():
    options = {"method": "simulation", "test": "limit", "n_samples": 4000, "rng": 0}
    simulated = kp.power(two_alleles, INBRED, 300, kp.ML(), PEARSON, **options)
    assert abs(simulated.power - exact_power(300)) < 4.5 * simulated.mc_error
    plan = kp.sample_size(two_alleles, INBRED, kp.ML(), PEARSON, power=0.6, **options)
    assert abs(exact_power(int(plan.n)) - 0.6) < 4.5 * plan.mc_error + 0.01


def test_the_simulated_bootstrap_has_its_level_when_the_model_is_true():
    with pytest.warns(kp.KPhiWarning, match="lies in the model"):
        level = kp.power(linkage, oracle.linkage(0.5), 500, kp.KPhi(2), method="simulation", n_resamples=199, rng=0)
    assert abs(level.power - 0.05) < 4.5 * np.sqrt(0.0475 / 2000)
    with pytest.warns(kp.KPhiWarning, match="lies in the model"):
        assert kp.sample_size(linkage, oracle.linkage(0.5), kp.KPhi(2)).n == np.inf


def test_the_normal_approximation_is_withheld_on_the_boundary():
    with pytest.warns(kp.KPhiWarning, match="simulation"):
        assert np.isnan(kp.power(linkage, [0.3, 0.3, 0.3, 0.1], 100, kp.KPhi(2)).power)
