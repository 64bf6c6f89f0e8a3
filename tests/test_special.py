"""The incomplete gamma and beta functions against SciPy's values and mpmath's derivatives."""

import itertools

import jax
import mpmath
import numpy as np
import pytest
from scipy import special

from kphi_jax.families import betainc, gammainc, gammaincc

SHAPES = np.array([1e-12, 1e-4, 0.049, 0.05, 0.5, 1, 2, 3.7, 9, 10, 55.5, 1e3, 1e5])


def test_gamma_values_in_both_tails():
    a = SHAPES[:, None]
    near_the_mean = np.abs(a + np.sqrt(a) * np.array([-6, -1, 0, 1, 6, 20])) + 1e-3
    x = np.hstack([near_the_mean, a + 2.499, a + 2.501, 0 * a + [1e-200, 1e-9, 0.3, 2, 40, 600]])
    np.testing.assert_allclose(gammainc(a, x), special.gammainc(a, x), rtol=2e-11, atol=1e-290)
    np.testing.assert_allclose(gammaincc(a, x), special.gammaincc(a, x), rtol=2e-11, atol=1e-290)


def test_beta_values():
    a, b, x = SHAPES[1:, None, None], SHAPES[1:, None], np.array([1e-30, 1e-4, 0.1, 0.499, 0.5, 0.8, 1 - 1e-9])
    np.testing.assert_allclose(betainc(a, b, x), special.betainc(a, b, x), rtol=1e-9, atol=1e-250)


def test_ends_and_invalid_arguments():
    np.testing.assert_array_equal(gammainc(2, [0, np.inf, -1, np.nan]), [0, 1, np.nan, np.nan])
    np.testing.assert_array_equal(gammaincc([2, 2, -1, np.nan], [0, np.inf, 1, 1]), [1, 0, np.nan, np.nan])
    np.testing.assert_array_equal(betainc([2, 2, 2, 0], 3, [0, 1, 1.5, 0.5]), [0, 1, np.nan, np.nan])


def test_a_shape_past_the_limit_gives_nan_and_no_wrong_number():
    assert gammainc(5e6, 5e6) == pytest.approx(special.gammainc(5e6, 5e6), rel=1e-10)
    assert np.isnan(gammainc(1e10, 1e10))


def derivatives(function, points, outer=jax.jacfwd):
    def gradient(point):
        return (jax.grad(lambda point: function(*point))(point),) * 2

    with jax.enable_x64(True):
        second, first = jax.jit(jax.vmap(outer(gradient, has_aux=True)))(np.array(points, float))
    return np.asarray(first), np.asarray(second)


def check_derivatives(function, exact, points, outer):
    units = np.eye(len(points[0]), dtype=int)
    with mpmath.workdps(40):
        for point, first, second in zip(points, *derivatives(function, points, outer), strict=True):
            expected = [float(mpmath.diff(exact, point, unit.tolist())) for unit in units]
            np.testing.assert_allclose(first, expected, rtol=1e-10)
            expected = [float(mpmath.diff(exact, point, (i + j).tolist())) for i, j in itertools.product(units, units)]
            np.testing.assert_allclose(second.ravel(), expected, rtol=1e-8, atol=1e-11 * np.abs(expected).max())


def test_gamma_derivatives_where_the_fraction_ends_and_at_tiny_shapes():
    points = [(0.82, 0.06), (1, 4), (2, 9), (3, 1), (1e-9, 0.5), (0.01, 7), (150.5, 140), (4.5, 200)]
    check_derivatives(gammaincc, lambda a, x: mpmath.gammainc(a, x, regularized=True), points, jax.jacfwd)


def test_beta_derivatives_in_reverse_mode_twice():
    points = [(0.5, 0.7, 0.2), (2, 1, 0.3), (1, 3, 0.9), (2, 2, 0.5), (40, 25.5, 0.58), (30, 3, 0.01)]
    check_derivatives(betainc, lambda a, b, x: mpmath.betainc(a, b, 0, x, regularized=True), points, jax.jacrev)


def test_edges_at_zero_and_infinity_have_zero_derivatives():
    with jax.enable_x64(True):
        slopes = jax.jit(jax.jacrev(lambda a: gammainc(a, np.array([0, np.inf]))))(0.5)
    np.testing.assert_array_equal(slopes, 0)
