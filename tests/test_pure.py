import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from zoo import PAPER, RAO, die, linkage, two_alleles

import kphi_jax as kp


@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-12), (False, 1e-6)])
def test_estimate_under_jit_vmap_and_grad(x64, tolerance):
    def allele_frequency(counts):
        return kp.core.estimate(two_alleles, counts, kp.ML(), n_starts=4).params["p"]

    with jax.enable_x64(x64):
        counts = jnp.array([[30.0, 40, 30], [10, 20, 0]])
        values, gradients = jax.jit(jax.vmap(jax.value_and_grad(allele_frequency)))(counts)
    np.testing.assert_allclose(values, [0.5, 2 / 3], rtol=tolerance)
    np.testing.assert_allclose(gradients, [[0.005, 0, -0.005], [1 / 90, -1 / 180, -1 / 45]], atol=tolerance / 10)


def test_a_jitted_estimate_can_be_transformed_later_without_x64():
    @kp.model(mean=kp.Real(), sd=kp.Positive())
    def normal(mean, sd):
        return jnp.diff(jax.scipy.special.ndtr((np.array([-1, 0, 1]) - mean) / sd), prepend=0.0, append=1.0)

    counts = np.array([[10, 30, 40, 20], [25, 25, 25, 25]])
    with jax.enable_x64(False):
        found = jax.vmap(jax.jit(lambda row: kp.core.estimate(normal, row, kp.KPhi(1.5), n_starts=2).params))(counts)
    np.testing.assert_allclose(found["sd"][1], 1 / stats.norm.ppf(0.75), rtol=1e-6)


def test_second_derivatives_and_the_derivative_in_tau():
    def theta(shift, divergence):
        return kp.core.estimate(linkage, jnp.array(RAO) + shift * jnp.eye(4)[3], divergence, n_starts=1).params["theta"]

    def refit(shift, tau):
        return kp.fit(linkage, np.array(RAO) * 100 + [0, 0, 0, shift], kp.KPhi(tau)).params["theta"]

    with jax.enable_x64(True):
        both = jax.jit(lambda d: (jax.grad(jax.grad(theta))(0.0, d), jax.grad(theta, 1)(0.0, d).tau))
        curvature, by_tau = map(float, both(kp.KPhi(1.3)))
    assert curvature == pytest.approx((refit(1, 1.3) - 2 * refit(0, 1.3) + refit(-1, 1.3)) * 1e4, rel=1e-4)
    assert by_tau == pytest.approx((refit(0, 1.3001) - refit(0, 1.2999)) / 2e-4, rel=1e-6)


def test_influence_matches_the_reference():
    case = PAPER["a_fits"]["model4_n197"]["estimator_tau_1.5"]
    with jax.enable_x64(True):
        found = jax.jit(lambda t: kp.core.influence(linkage, {"theta": t}, RAO, kp.KPhi(1.5)))(case["theta_hat"][0])
    np.testing.assert_allclose(found, case["G"], rtol=1e-10)


def test_estimate_marks_a_row_without_data():
    found = jax.jit(jax.vmap(lambda counts: kp.core.estimate(die, counts, kp.KPhi(2))))(
        jnp.array([[0, 0, 0], [5, 5, 0]])
    )
    assert found.converged.tolist() == [False, True]
    np.testing.assert_allclose(found.value, [np.nan, 0.08], rtol=1e-6)


@pytest.mark.parametrize("x64", [True, False])
def test_resample_is_multinomial(x64):
    with jax.enable_x64(x64):
        draw = jax.jit(jax.vmap(lambda key: kp.core.resample(key, [0.3, 0, 0.7, 0.5, 0.5], [60, 3], groups=[3, 2])))
        counts = np.asarray(draw(jax.random.split(jax.random.key(0), 20_000)))
    assert (counts[:, 0] + counts[:, 2] == 60).all() and not counts[:, 1].any()
    assert abs(counts[:, 0].mean() - 18) < 4.5 * np.sqrt(12.6 / 20_000)
    assert stats.chisquare(np.bincount(counts[:, 3]), [2500, 7500, 7500, 2500]).pvalue > 1e-5
