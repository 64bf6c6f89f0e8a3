"""Textbook tables, against fits recomputed without JAX in 40-digit arithmetic."""

import numpy as np
import pytest

import kphi_jax as kp
from kphi_jax import families, models


def check(model, counts, g2, df, estimates, errors, entries=slice(None)):
    fit = kp.fit(model, counts, kp.ML())
    expected = fit.expected[fit.counts > 0]
    assert 2 * fit.counts[fit.counts > 0] @ np.log(fit.counts[fit.counts > 0] / expected) == pytest.approx(g2, abs=1e-6)
    assert fit.df == df
    np.testing.assert_allclose(fit.estimates[0, entries], estimates, rtol=1e-7)
    np.testing.assert_allclose(np.diag(fit.cov("observed"))[entries] ** 0.5, errors, rtol=1e-6)


def test_fishers_maize():
    check(models.linkage(), [1997, 906, 904, 32], 2.01872139337, 2, [0.0357123022406], [0.00602812039])


def test_horse_kicks():
    """Von Bortkiewicz (1898)."""
    model = models.binned(families.Poisson(), [0, 1, 2, 3, 4, np.inf])
    check(model, [109, 65, 22, 3, 1], 0.613803540052, 3, [0.610663040413], [0.0552893303])


def test_cholera_in_households():
    """McKendrick (1926)."""
    model = models.binned(families.ZeroInflated(families.Poisson()), [0, 1, 2, 3, 4, np.inf])
    check(model, [168, 32, 16, 6, 1], 0.362851768159, 2, [0.604793746816, 0.978355048294], [0.0606836483, 0.165007623])


def test_may_in_the_federalist_papers():
    """Mosteller and Wallace (1963). The size 1.15502772541 has the standard error 0.352998923."""
    model, size = models.binned(families.NegativeBinomial(), [*range(7), np.inf]), 1.15502772541
    estimates, errors = [0.658732436059, 1 / size], [0.062944833, 0.352998923 / size**2]
    check(model, [156, 63, 29, 8, 4, 1, 1], 1.04659579163, 4, estimates, errors)


def test_dental_claims_above_a_deductible_in_another_unit(unit=1e9):
    """Klugman, Panjer and Willmot (1998), without the claims below 50."""
    edges = unit * np.array([50, 100, 150, 250, 500, 1000, 1500, 2500, 4000, np.inf])
    model, counts = models.binned(families.Weibull(), edges, truncated=True), [57, 42, 65, 84, 45, 10, 11, 3, 0]
    check(model, counts, 7.67834102639, 6, [0.702124907345, 223.865740679 * unit], [0.0609705741, 34.8201379 * unit])


def test_occupational_mobility():
    """Hauser (1980)."""
    table = [
        [1414, 521, 302, 643, 40],
        [724, 524, 254, 703, 48],
        [798, 648, 856, 1676, 108],
        [756, 914, 771, 3325, 237],
        [409, 357, 441, 1611, 1832],
    ]
    estimates, errors = [-0.4213094152, -1.408801928], [0.03257154, 0.034124116]
    check(models.quasi_symmetry(5), np.ravel(table), 27.44793499, 6, estimates, errors, [0, -1])


def test_role_conflict():
    """Stouffer and Toby (1951), as analysed by Goodman (1974)."""
    counts = [20, 2, 9, 2, 6, 1, 4, 1, 38, 7, 24, 6, 25, 6, 23, 42]
    estimates, errors = [0.720753872145, 0.286412051757, 0.00680667630018], [0.0580925709, 0.0403588464, 0.0253242972]
    check(models.latent_class([2] * 4, 2), counts, 2.71992187166, 6, estimates, errors, [0, 2, 4])
