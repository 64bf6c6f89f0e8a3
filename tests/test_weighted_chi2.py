import pickle
import tracemalloc

import mpmath
import numpy as np
import pytest
from scipy import special, stats
from zoo import PAPER

from kphi_jax import weighted_chi2


def paired_sf(weights, x):
    """With every weight taken twice the terms are exponential, and partial fractions give the tail."""
    with mpmath.workdps(400):
        w = [mpmath.mpf(one) for one in weights]
        side = [a for a in w if (a > 0) == (x >= 0)]
        tail = sum(mpmath.exp(-x / (2 * a)) * mpmath.fprod(a / (a - b) for b in w if b != a) for a in side)
        return tail if x >= 0 else 1 - tail


def two_scales_sf(large, small, many, x):
    """P(large χ²₂ + small χ²_many > x) for large > small > 0, by tilting the gamma law."""
    shrink = 1 - small / large
    tilted = np.exp(-x / (2 * large) - many / 2 * np.log(shrink)) * stats.chi2.cdf(x / small * shrink, many)
    return stats.chi2.sf(x / small, many) + tilted


def spread_weights(rng, rows, r):
    signs = np.where(rng.random((rows, r)) < rng.choice([0, 0.3, 1], (rows, 1)), -1, 1)
    return signs * 10 ** (rng.uniform(-1, 1, (rows, r)) * rng.choice([0.1, 2, 6], (rows, 1)))


@pytest.mark.parametrize("case", PAPER["f_weighted_chi2_tail"]["cases"])
def test_reference_tails(case):
    law, mirrored = weighted_chi2(case["weights"]), weighted_chi2(-np.array(case["weights"]))
    assert law.sf(case["x"]) == pytest.approx(case["sf"], rel=1e-9, abs=0)
    assert mirrored.cdf(-case["x"]) == pytest.approx(case["sf"], rel=1e-9, abs=0)
    assert law.isf(case["sf"]) == pytest.approx(case["x"], rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("r", [1, 2, 4, 12])
def test_spread_weights_of_either_sign_against_partial_fractions(r):
    rng = np.random.default_rng(r)
    weights, levels = spread_weights(rng, 40, r), 10 ** -(30 * rng.random(40) ** 3)
    law = weighted_chi2(np.repeat(weights, 2, axis=1))
    x = law.isf(levels)
    exact = np.array([float(paired_sf(*pair)) for pair in zip(weights, x, strict=True)])
    np.testing.assert_allclose(law.sf(x), exact, rtol=1e-9)
    np.testing.assert_allclose(levels, exact, rtol=1e-8)


@pytest.mark.parametrize("many", [3, 41, 2001])
def test_one_large_weight_beside_many_small_ones(many):
    small, x = 0.3 / many, np.array([0.25, 0.3, 0.4, 1, 5, 120])
    law = weighted_chi2([1, 1, *[small] * many])
    np.testing.assert_allclose(law.sf(x), two_scales_sf(1, small, many, x), rtol=1e-9)


def test_a_large_negative_weight_beside_many_small_positive_ones():
    # Here a contour that merely leans towards the sign of x would meet an integrand that grows by hundreds of digits.
    many, small, x = 1000, 0.002, np.array([0.1, 1, 1.9, 2.3, 3])
    grown = 1 + small
    tilted = np.exp(x / 2 - many / 2 * np.log(grown)) * stats.chi2.sf(x / small * grown, many)
    exact = stats.chi2.sf(x / small, many) - tilted
    np.testing.assert_allclose(weighted_chi2([-1, -1, *[small] * many]).sf(x), exact, rtol=1e-8)


@pytest.mark.parametrize(("above", "below"), [(1, 1), (1, 2), (3, 50), (300, 1)])
def test_ratios_at_zero_follow_the_f_law(above, below):
    ratios = 10.0 ** np.arange(-12, 13, 3)
    weights = np.column_stack([np.ones((len(ratios), above)), -np.outer(ratios, np.ones(below))])
    exact = special.betainc(below / 2, above / 2, 1 / (1 + ratios))
    exact = np.where(exact > 0.5, special.betaincc(above / 2, below / 2, ratios / (1 + ratios)), exact)
    np.testing.assert_allclose(weighted_chi2(weights).sf(0), exact, rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize("x", [2e3, 1e6, 1e15, 1e40, 1e300])
def test_logsf_goes_on_where_sf_underflows(x):
    assert weighted_chi2([1.0]).logsf(x) == pytest.approx(np.log(2) + special.log_ndtr(-np.sqrt(x)), rel=1e-12)
    expected = float(mpmath.log(paired_sf([1, 0.5, -3], x)))
    assert weighted_chi2([1, 1, 0.5, 0.5, -3, -3]).logsf(x) == pytest.approx(expected, rel=1e-12)


def test_the_lower_tail_near_zero():
    assert weighted_chi2([1, 4]).cdf(1e-200) == pytest.approx(1e-200 / 4, rel=1e-9, abs=0)
    assert weighted_chi2([-1, -4]).isf(1e-200) == pytest.approx(-4e-200, rel=1e-8, abs=0)
    assert weighted_chi2([-2] * 4).logsf(-1e-250) == pytest.approx(2 * np.log(1e-250 / 4) - np.log(2), rel=1e-11)


def test_equal_weights_are_chi_squared():
    law, x, p = weighted_chi2([0, 2.5, 2.5, 0, 2.5]), np.array([0.01, 7, 300]), np.array([1e-40, 0.3, 0.999])
    np.testing.assert_allclose(law.sf(x), stats.chi2.sf(x / 2.5, 3), rtol=1e-12)
    np.testing.assert_allclose(law.cdf(x), stats.chi2.cdf(x / 2.5, 3), rtol=1e-12)
    np.testing.assert_allclose(law.isf(p), 2.5 * stats.chi2.isf(p, 3), rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-250, 1e250])
def test_the_scale_does_not_matter(scale):
    weights, x = np.array([0.6, 0.3, -0.1]), np.array([-1, 0.5, 40])
    np.testing.assert_allclose(weighted_chi2(scale * weights).sf(scale * x), weighted_chi2(weights).sf(x), rtol=1e-10)


def test_rows_broadcast_and_do_not_affect_one_another():
    rows = [[0.6, 0.3, 0.1], [2, 0, 0], [1, np.nan, 1], [1, -1, 0], [np.inf, 1, 1]]
    law, x = weighted_chi2(rows), np.array([[0.5], [3], [np.nan]])
    for method, argument in (("sf", x), ("cdf", x), ("logsf", x), ("isf", x / 4)):
        values = getattr(law, method)(argument)
        assert values.shape == (3, 5)
        assert np.isnan(values[2]).all() and np.isnan(values[:, [2, 4]]).all()
        for i in (0, 1, 3):
            alone = getattr(weighted_chi2(np.trim_zeros(rows[i])), method)(argument[:2, 0])
            np.testing.assert_allclose(values[:2, i], alone, rtol=1e-9)
    assert isinstance(weighted_chi2([1, 2]).sf(1), float)
    assert law.sf(np.empty((0, 1))).shape == (0, 5)


def test_the_ends_of_the_support():
    x = [-np.inf, -1, 0, np.inf]
    np.testing.assert_array_equal(weighted_chi2([1, 2]).sf(x), [1, 1, 1, 0])
    np.testing.assert_array_equal(weighted_chi2([-1, -2]).cdf([-np.inf, 0, 1]), [0, 1, 1])
    np.testing.assert_array_equal(weighted_chi2([[1, 2], [1, -2], [-1, -2]]).isf(1), [0, -np.inf, -np.inf])
    np.testing.assert_array_equal(weighted_chi2([[1, 2], [1, -2], [-1, -2]]).isf(0), [np.inf, np.inf, 0])
    for nothing in ([], [0, 0]):
        np.testing.assert_array_equal(weighted_chi2(nothing).sf(x), [1, 1, 0, 0])
        assert weighted_chi2(nothing).isf(0.3) == 0


def test_memory_stays_bounded_when_x_is_broadcast():
    law, x = weighted_chi2(np.linspace(0.1, 1, 200)), np.linspace(50, 200, 10_000)
    tracemalloc.start()
    tails = law.sf(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12e6  # one copy of the weights for each x would take 16e6
    assert np.all(np.diff(tails) < 1e-12)


def test_it_keeps_its_own_weights_and_pickles():
    weights = np.array([0.6, 0.4])
    law = weighted_chi2(weights)
    before = law.sf(1)
    weights[0] = 9
    assert pickle.loads(pickle.dumps(law)).sf(1) == before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: weighted_chi2(2.0), ValueError, "shape"),
        (lambda: weighted_chi2(["a"]), TypeError, "real numbers"),
        (lambda: weighted_chi2([1, 2]).sf(1j), TypeError, "real numbers"),
        (lambda: weighted_chi2(np.ones((3, 2))).sf([1, 2]), ValueError, "broadcast"),
        (lambda: weighted_chi2([1, 2]).isf(5), ValueError, "probability"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
