import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy.special import ndtr
from scipy import optimize, stats
from zoo import PAPER, linkage, three_alleles, two_alleles, two_samples

import kphi_jax as kp
from kphi_jax.engine import kernels


@given(st.lists(st.integers(0, 10**6), min_size=4, max_size=4).filter(any))
def test_example_1_has_a_closed_form(counts):
    theta, _ = oracle.linkage_t3(counts)
    fit = kp.fit(linkage, counts, kp.KPhi(2))
    assert fit.params["theta"] == pytest.approx(theta, abs=1e-12)
    assert fit.on_boundary == (theta in (0, 1))


@given(st.lists(st.integers(0, 50), min_size=6, max_size=6).filter(any))
def test_ml_allele_frequencies_are_gene_counts(counts):
    copies = np.array([[2, 0, 0, 1, 1, 0], [0, 2, 0, 1, 0, 1], [0, 0, 2, 0, 1, 1]]) @ counts
    np.testing.assert_allclose(kp.fit(three_alleles, counts, kp.ML()).params["t"], copies / copies.sum(), atol=1e-11)


@pytest.mark.parametrize("search", [{}, {"start": {"t": [1 / 3] * 3}, "n_starts": 1}])
def test_example_2_gives_a_minimum_and_not_the_saddle(search):
    example = PAPER["c_example2"]
    fit = kp.fit(three_alleles, [40, 40, 5, 5, 5, 5], kp.KPhi(2), **search)
    np.testing.assert_allclose(sorted(fit.params["t"][:2]), sorted(example["projections"][0]), atol=1e-10)
    assert fit.value == pytest.approx(example["K_at_projections"], rel=1e-12)


def test_a_start_on_the_saddle_itself_is_left():
    saddle = PAPER["c_example2"]["symmetric_stationary_point"]
    fit = kp.fit(three_alleles, [40, 40, 5, 5, 5, 5], kp.KPhi(2), start={"t": [*saddle, 1 - sum(saddle)]}, n_starts=1)
    assert fit.value == pytest.approx(PAPER["c_example2"]["K_at_projections"], rel=1e-12)


@pytest.mark.parametrize("tau", [0.5, 1, 1.2, 2, 3])
def test_every_tiny_sample_is_at_least_as_good_as_a_fine_grid(tau):
    counts = np.concatenate([oracle.outcomes(n, 3) for n in (1, 2, 3, 7)] + [[[1000, 0, 1], [1, 0, 10**6]]])
    q = counts / counts.sum(axis=1, keepdims=True)
    on_grid = oracle.k_phi(q[:, None], oracle.two_alleles(np.linspace(0, 1, 5001)), tau).min(axis=1)
    fit = kp.fit(two_alleles, counts, kp.KPhi(tau))
    assert np.all(oracle.k_phi(q, fit.probs, tau) <= on_grid + 1e-12)


def test_lopsided_samples_of_three_alleles_against_a_grid():
    counts = np.concatenate([oracle.outcomes(n, 6) for n in (1, 2, 4)])
    a, b = np.meshgrid(*[np.linspace(0, 1, 121)] * 2)
    grid = oracle.three_alleles(a[a + b <= 1], b[a + b <= 1])
    q = counts / counts.sum(axis=1, keepdims=True)
    fit = kp.fit(three_alleles, counts, kp.KPhi(2))
    assert np.all(oracle.k_phi(q, fit.probs, 2) <= oracle.k_phi(q[:, None], grid, 2).min(axis=1) + 1e-12)


def test_a_minute_interior_minimum_is_not_taken_for_the_boundary():
    fit = kp.project(linkage, [0.3, 0.3, 0.35, 0.05], kp.KPhi(1.9))
    assert fit.params["theta"] == pytest.approx(1.4e-11, rel=0.04, abs=0)
    assert not fit.on_boundary


@pytest.mark.parametrize(("origin", "unit"), [(0, 0.001), (1e7, 5000)])
def test_the_fit_does_not_depend_on_units(origin, unit):
    edges, counts = np.array([-1.5, -0.5, 0.2, 1, 2]), np.array([9, 21, 30, 22, 14, 4])

    def misfit(x):
        return oracle.kullback(counts / 100, np.diff(stats.norm.cdf(edges, *x), prepend=0, append=1))

    mean, sd = optimize.minimize(misfit, [0, 1], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-15}).x
    normal = kp.model(mean=kp.Real(), sd=kp.Positive())(
        lambda mean, sd: jnp.diff(ndtr((origin + unit * edges - mean) / sd), prepend=0.0, append=1.0)
    )
    params = kp.fit(normal, counts, kp.ML()).params
    assert ((params["mean"] - origin) / unit, params["sd"] / unit) == pytest.approx((mean, sd), abs=1e-6)


def test_groups_are_weighted_by_their_sizes():
    fit = kp.fit(two_samples, [[30, 40, 30, 9, 1], [30, 40, 30, 0, 0]], kp.ML())
    np.testing.assert_allclose(fit.params["p"], [109 / 210, 0.5], rtol=1e-12)
    assert fit.df.tolist() == [2, 1]


def test_an_optimum_at_infinity_is_flagged():
    logistic = kp.model(b=kp.Real())(lambda b: jax.nn.softmax(b * np.arange(3)))
    fit = kp.fit(logistic, [[0, 0, 9], [1, 2, 4]], kp.ML())
    assert fit.on_boundary.tolist() == [True, False] and np.isnan(fit.se["b"]).tolist() == [True, False]
    assert fit.params["b"][1] == pytest.approx(np.log(2), rel=1e-12)


def test_a_formula_without_a_value_on_the_bound_takes_its_limit():
    def geometric(rate):
        head = jnp.exp(np.arange(3) * jnp.log(rate)) * (1 - rate)
        return jnp.append(head, rate**3)

    fit = kp.fit(kp.model(rate=kp.Interval(0, 1))(geometric), [7, 0, 0, 0], kp.ML())
    assert fit.params["rate"] == 0 and fit.probs == pytest.approx([1, 0, 0, 0])
    assert kp.gof(fit, n_resamples=99, rng=0).pvalue == 1


def test_the_rescue_leads_close_to_the_minimum():
    start = kernels.rescued_starts(two_alleles, kp.ML(), np.array([[10.0, 40, 50]]), np.array([[1.0]]))
    assert start[0, 0] == pytest.approx(0.3, abs=1e-6)


def test_a_minimum_at_a_kink_is_reported_as_a_failure():
    kinked = kp.model(t=kp.Interval(0, 1))(
        lambda t: jnp.array([0.5, 0.3, 0.2]) + jnp.abs(t - 0.3) * np.array([0.2, -0.2, 0])
    )
    with pytest.warns(kp.KPhiWarning, match="no minimum was confirmed"):
        fit = kp.fit(kinked, [[10, 80, 10], [60, 20, 20]], kp.KPhi(2))
    assert fit.status.tolist() == [kp.Status.NOT_CONVERGED, kp.Status.CONVERGED]
    assert np.isnan(fit.params["t"][0]) and fit.params["t"][1] == pytest.approx(0.8)


def test_a_large_batch_agrees_with_single_fits():
    counts = np.random.default_rng(0).multinomial(12, [0.3, 0.3, 0.4], 5000)
    np.testing.assert_allclose(kp.fit(two_alleles, counts, kp.ML()).params["p"], counts @ [2, 1, 0] / 24, atol=1e-12)
