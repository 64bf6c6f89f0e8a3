import pickle

import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from zoo import linkage

import kphi_jax as kp

shares = st.lists(st.floats(0.001, 1), min_size=4, max_size=4).map(lambda x: np.array(x) / sum(x))


@given(shares, shares, st.sampled_from([0.3, 0.99, 1, 1.01, 1.2, 1.5, 2, 3.5]))
def test_k_phi_follows_its_definition(q, p, tau):
    assert kp.KPhi(tau)(q, p) == pytest.approx(oracle.k_phi(q, p, tau), rel=1e-9, abs=1e-15)


@given(shares, shares, st.sampled_from([-2, -1, -0.9, -0.5, 0, 2 / 3, 1, 2]))
def test_cressie_read_matches_scipy(q, p, power):
    expected = stats.power_divergence(q, p, lambda_=power).statistic / 2
    assert kp.CressieRead(power)(q, p) == pytest.approx(expected, rel=1e-9, abs=1e-14)


@pytest.mark.parametrize("tau", [0.5, 1, 1.2, 2])
def test_empty_cells_follow_the_quadratic_rule(tau):
    q, p = [0.6, 0.4, 0, 0], [0.5, 0.3, 0.2, 0]
    assert kp.KPhi(tau)(q, p) == pytest.approx(oracle.k_phi(q, p, tau), rel=1e-12)


def test_cressie_read_uses_the_pearson_term_of_an_empty_cell_where_it_would_be_infinite():
    q, p = np.array([0.6, 0.4, 0]), np.array([0.5, 0.3, 0.2])
    neyman = np.sum((q[:2] - p[:2]) ** 2 / q[:2]) + p[2]
    assert 2 * kp.CressieRead(-2)(q, p) == pytest.approx(neyman)


def test_an_observed_cell_of_probability_zero():
    q, p = [0.5, 0.5], [1, 0]
    assert kp.ML()(q, p) == kp.KPhi(1)(q, p) == np.inf
    assert kp.KPhi(1.5)(q, p) == pytest.approx(oracle.k_phi(q, p, 1.5))


def test_nothing_cancels_near_special_exponents_or_near_a_perfect_fit():
    q, p = np.array([0.2, 0.8]), np.array([0.3, 0.7])
    assert kp.KPhi(1 + 1e-12)(q, p) == pytest.approx(kp.KPhi(1)(q, p), rel=1e-10)
    for power in (0, -1):
        assert kp.CressieRead(power + 1e-12)(q, p) == pytest.approx(kp.CressieRead(power)(q, p), rel=1e-10)
    assert kp.ML()([0.5 + 2**-26, 0.5 - 2**-26], [0.5, 0.5]) == pytest.approx(2**-51, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("phi", "tau"), [(lambda x: x * jnp.log(x), 1), (lambda x: x**2 - x, 2), (lambda x: (x**1.01 - x) / 0.01, 1.01)]
)
def test_a_users_phi_agrees_with_the_built_in_family_on_empty_cells_too(phi, tau):
    q, p = [0.6, 0.4, 0], [0.5, 0.3, 0.2]
    own = pickle.loads(pickle.dumps(kp.KPhi.from_phi(phi)))
    assert own(q, p) == pytest.approx(oracle.k_phi(q, p, tau), rel=1e-9)


def test_a_users_phi_goes_through_the_solver():
    counts = np.array([[125, 18, 20, 34], [33, 9, 8, 0], [10, 20, 20, 0]])
    fit = kp.fit(linkage, counts, kp.KPhi.from_phi(lambda x: 1e-12 * (x**2 - x)))
    np.testing.assert_allclose(fit.params["theta"], oracle.linkage_t3(counts)[0], atol=1e-9)


def test_fits_under_both_rules_for_an_empty_cell():
    printed = kp.fit(linkage, [33, 9, 8, 0], kp.KPhi(1, empty="paper"))
    assert printed.params["theta"] == pytest.approx(0.488, abs=5e-4)
    assert printed.value == pytest.approx(1e6, abs=1)
    grid = np.linspace(0, 0.9, 9001)
    ours = grid[oracle.k_phi([0.66, 0.18, 0.16, 0], oracle.linkage(grid), 1).argmin()]
    assert kp.fit(linkage, [33, 9, 8, 0], kp.KPhi(1)).params["theta"] == pytest.approx(ours, abs=1e-4)


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: kp.KPhi(0), ValueError, "positive"),
        (lambda: kp.KPhi(float("nan")), ValueError, "NaN"),
        (lambda: kp.KPhi("2"), TypeError, "number"),
        (lambda: kp.KPhi(1, empty="half"), ValueError, "quadratic"),
        (lambda: kp.CressieRead(np.inf), ValueError, "finite"),
        (lambda: kp.KPhi.from_phi(lambda x: -(x**2)), ValueError, "increasing"),
        (lambda: kp.KPhi.from_phi(lambda x: x * np.log(x)), TypeError, "jax.numpy"),
        (lambda: kp.KPhi(2)([0.5, 0.5], [0.2, 0.3, 0.5]), ValueError, "2 cells"),
    ],
)
def test_bad_divergences(make, error, cause):
    with pytest.raises(error, match=cause):
        make()
