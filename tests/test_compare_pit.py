import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from scipy import optimize, stats
from zoo import PAPER

import kphi_jax as kp

PAIR = LOGNORMAL, EXPONENTIAL = kp.families.LogNormal(), kp.families.Exponential()
TIED = PAPER["d_eps_where_H02_holds"]["m_10"]["tau_2"]
TAU_2 = kp.KPhi(2)
# Nothing but a distribution function: the density, the start and the estimate all have to be worked out.
BARE_LOGNORMAL = kp.Family(
    lambda x, mu, s: jax.scipy.special.ndtr((jnp.log(x) - mu) / s), support=(0, np.inf), mu=kp.Real(), s=kp.Positive()
)


def mixture(share, shape, seed=0):
    rng = np.random.default_rng(seed)
    return np.where(rng.random(shape) < share, rng.exponential(size=shape), rng.lognormal(-0.3466, 0.8326, shape))


def mixture_density(share):
    return lambda x: share * np.exp(-x) + (1 - share) * stats.lognorm.pdf(x, 0.8326, scale=np.exp(-0.3466))


def by_hand(x, tau, m):
    """W and σ₂, value by value, from the closed forms."""
    n, y, levels = len(x), np.log(x), np.arange(1, m) / m
    mu, s, mean, scores = y.mean(), y.std(), x.mean(), stats.norm.ppf(levels)
    edges = -mean * np.log1p(-levels)
    lognormal = (
        stats.norm.cdf(y, mu, s),
        -stats.norm.pdf(scores) * np.array([np.ones(m - 1), scores]) / s,
        np.array([y - mu, ((y - mu) ** 2 - s**2) / (2 * s)]),
    )
    exponential = stats.expon.cdf(x, scale=mean), -np.array([edges / mean**2 * (1 - levels)]), np.array([x - mean])
    misfits, psi = [], []
    for u, cdf_slopes, influence in (lognormal, exponential):
        cell = np.searchsorted(levels, u)
        shares, z = np.bincount(cell, minlength=m) / n, stats.norm.ppf(u)
        a = (shares - 1 / m) * shares ** (tau - 2) + oracle.v(shares, tau) - oracle.v(1 / m, tau)
        width = 0.9 * min(z.std(ddof=1), stats.iqr(z) / 1.34) * n**-0.2
        ratios = stats.norm.pdf(scores[:, None], z, width).mean(axis=1) / stats.norm.pdf(scores)
        psi.append(a[cell] + cdf_slopes @ (np.diff(a) * ratios) @ influence)
        misfits.append(oracle.k_phi(shares, np.full(m, 1 / m), tau))
    sigma = np.std(psi[0] - psi[1], ddof=1)
    return np.sqrt(n) * (misfits[0] - misfits[1]) / sigma, sigma


def test_the_grid_against_the_closed_forms():
    x = mixture(0.7, (2, 2, 333))
    results = kp.compare_pit_grid(x, *PAIR, [kp.KPhi(tau) for tau in (1, 1.3, 2)], bins=[2, 4, 10])
    assert len(results) == 9
    for (divergence, bins), result in results.items():
        for index in np.ndindex(2, 2):
            found = result.statistic[index], result.sigma[index]
            np.testing.assert_allclose(found, by_hand(x[index], divergence.tau, bins), rtol=1e-8)
    alone = kp.compare_pit(x[1, 0], *PAIR, TAU_2, bins=10)
    assert alone.statistic == pytest.approx(results[TAU_2, 10].statistic[1, 0])
    assert alone.pvalue == pytest.approx(2 * stats.norm.sf(abs(alone.statistic)))
    assert alone.params[1]["mean"] == pytest.approx(x[1, 0].mean())


@pytest.mark.parametrize("share", [0, 0.25, 0.5, 0.75, 1])
def test_table_7(share):
    for bins, by_tau in PAPER["d_table7_C2"][f"eps_{share}"].items():
        for tau, expected in by_tau.items():
            result = kp.population_ratio_pit(mixture_density(share), *PAIR, kp.KPhi(float(tau[4:])), bins=int(bins[2:]))
            np.testing.assert_allclose([result.ratio, result.sigma], [expected["ratio"], expected["sigma"]], rtol=1e-8)


def test_the_population_where_the_families_are_equally_far_off():
    searched = kp.Family(EXPONENTIAL.cdf, logpdf=EXPONENTIAL.logpdf, support=(0, np.inf), mean=kp.Positive())
    result = kp.population_ratio_pit(mixture_density(TIED["eps"]), LOGNORMAL, searched, TAU_2, bins=10)
    assert abs(result.ratio) < 1e-8 and result.sigma == pytest.approx(TIED["sigma"], rel=1e-7)


def test_populations_without_a_ratio():
    with pytest.raises(ValueError, match="integrate to 1"):
        kp.population_ratio_pit(lambda x: 2 * np.exp(-x), *PAIR, TAU_2, bins=4)
    with pytest.warns(kp.KPhiWarning, match="infinite"):
        assert np.isnan(kp.population_ratio_pit(stats.lomax(1.8).pdf, *PAIR, TAU_2, bins=4).ratio)
    with pytest.warns(kp.KPhiWarning, match="alike"):
        assert np.isnan(kp.population_ratio_pit(stats.expon.pdf, EXPONENTIAL, EXPONENTIAL, TAU_2, bins=4).ratio)


def test_size_where_the_families_are_equally_far_off():
    result = kp.compare_pit(mixture(TIED["eps"], (3000, 2000)), *PAIR, TAU_2, bins=10)
    assert np.mean(result.preferred >= 0) == pytest.approx(0.05, abs=3.3 * np.sqrt(0.05 * 0.95 / 3000))
    assert result.sigma.mean() == pytest.approx(TIED["sigma"], rel=0.03)  # without the edges' drift it is 0.040


@pytest.mark.parametrize(("share", "winner"), [(0, 0), (1, 1)])
def test_the_true_family_wins(share, winner):
    assert kp.compare_pit(mixture(share, 3000), *PAIR, TAU_2, bins=10).preferred == winner


@pytest.mark.parametrize("n", [50, 777])
def test_a_bare_family_gives_the_same_on_any_scale(n):
    x = mixture(0.5, (4, n)) * np.array([[1], [1e9], [1e-9], [100]])
    bare, known = (kp.compare_pit(x, family, EXPONENTIAL, TAU_2, bins=5) for family in (BARE_LOGNORMAL, LOGNORMAL))
    np.testing.assert_allclose(bare.params[0]["s"], np.log(x).std(axis=1), rtol=1e-7)
    np.testing.assert_allclose(bare.statistic, known.statistic, rtol=1e-6)


def test_samples_far_apart_each_find_their_own_start():
    centres = np.array([0, 10, -12, 20, -25])[:, None]
    x = np.exp(centres + 0.1 * np.random.default_rng(2).standard_normal((5, 100)))
    result = kp.compare_pit(x, BARE_LOGNORMAL, EXPONENTIAL, TAU_2, bins=5)
    np.testing.assert_allclose(result.params[0]["mu"], np.log(x).mean(axis=1), rtol=1e-7)


def test_a_numerical_estimate_and_a_fit_on_the_boundary():
    rng = np.random.default_rng(1)
    x = np.stack([rng.pareto(3, 400), rng.uniform(size=400)])
    with pytest.warns(kp.KPhiWarning, match="boundary.*bootstrap"):
        result = kp.compare_pit(x, kp.families.Lomax(), LOGNORMAL, TAU_2, bins=5)
    best = optimize.minimize(
        lambda p: -stats.genpareto.logpdf(x[0], p[1], scale=p[0]).sum(), [0.3, 0.3], method="Nelder-Mead", tol=1e-10
    )
    np.testing.assert_allclose([result.params[0][name][0] for name in ("sigma", "xi")], best.x, rtol=1e-5)
    assert result.params[0]["xi"][1] == 0
    np.testing.assert_array_equal(np.isnan(result.pvalue), [False, True])


def test_a_family_without_parameters_and_a_closed_form_in_numpy():
    standard = kp.Family(lambda x: -jnp.expm1(-x), support=(0, np.inf))
    plain = kp.Family(
        lambda x, mean: -jnp.expm1(-x / mean),
        support=(0, np.inf),
        ml=lambda x: {"mean": float(np.sum(np.asarray(x))) / len(x)},
        mean=kp.Positive(),
    )
    x = 1.5 * mixture(1, 1500)
    result = kp.compare_pit(x, standard, plain, TAU_2, bins=4)
    np.testing.assert_array_equal(result.counts[0], np.histogram(stats.expon.cdf(x), 4, (0, 1))[0])
    assert result.preferred == 1
    assert result.sigma == pytest.approx(kp.compare_pit(x, standard, EXPONENTIAL, TAU_2, bins=4).sigma)


def test_the_bootstrap_with_the_users_estimator():
    def by_median(x):
        return {"mean": np.median(x, axis=-1) / np.log(2)}

    options = {"bins": 4, "variance": "bootstrap", "estimators": (None, by_median)}
    x = mixture(0.3, (400, 2000))
    result = kp.compare_pit(x[:8], *PAIR, TAU_2, n_resamples=100, rng=0, **options)
    np.testing.assert_allclose(result.params[1]["mean"], np.median(x[:8], axis=1) / np.log(2))
    differences = kp.compare_pit(x, *PAIR, TAU_2, n_resamples=3, rng=0, **options).difference
    assert result.sigma.mean() == pytest.approx(np.sqrt(2000) * differences.std(), rel=0.25)
    drawn = kp.compare_pit(x[0], *PAIR, TAU_2, n_resamples=20, **options)
    assert kp.compare_pit(x[0], *PAIR, TAU_2, n_resamples=20, rng=drawn.seed, **options).sigma == drawn.sigma


def test_a_failed_estimate_spoils_only_its_row():
    x, estimators = mixture(1, (2, 200)) * np.array([[1], [100]]), (None, lambda x: {"mean": 9 - x.mean(axis=-1)})
    with pytest.warns(kp.KPhiWarning, match="1 of 2 rows.*no estimate"):
        result = kp.compare_pit(x, *PAIR, TAU_2, bins=4, variance="bootstrap", estimators=estimators, rng=0)
    np.testing.assert_array_equal(result.preferred, [0, -1])


def test_a_family_against_itself_has_no_winner():
    with pytest.warns(kp.KPhiWarning, match="coincide"):
        result = kp.compare_pit(mixture(1, 200), LOGNORMAL, BARE_LOGNORMAL, TAU_2, bins=5)
    assert result.preferred is None and np.isnan(result.statistic)


def test_empty_cells_ties_and_outliers():
    x = mixture(0, 40)
    with pytest.warns(kp.KPhiWarning, match="half an observation"):
        results = kp.compare_pit_grid(x, *PAIR, [kp.KPhi(1), kp.KPhi(1.3)], bins=[20])
    assert all(np.isfinite(result.statistic) for result in results.values())
    assert "quadratic rule" in repr(results[kp.KPhi(1), 20])
    with pytest.warns(kp.KPhiWarning, match="equal values"):
        kp.compare_pit(np.ceil(mixture(1, 500)), *PAIR, TAU_2, bins=5)
    assert np.isfinite(kp.compare_pit(np.append(mixture(1, 2000), 1e9), *PAIR, TAU_2, bins=5).statistic)


@pytest.mark.filterwarnings("ignore:.*half an observation")
def test_empty_cells_do_not_make_false_winners():
    x = mixture(0.4833, (2000, 100))  # the two families are then all but equally far off
    result = kp.compare_pit(x, *PAIR, kp.KPhi(1.1), bins=20)
    assert np.mean(np.abs(result.statistic) > 1.96) > 0.2
    assert np.mean(result.preferred >= 0) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / len(x))
    assert np.array_equal(result.preferred >= 0, (result.low > 0) | (result.high < 0))


def test_new_sizes_and_exponents_compile_nothing(caplog):
    def run(n, tau, bins):
        for family in (LOGNORMAL, BARE_LOGNORMAL):
            kp.compare_pit(mixture(0.5, (bins, n)), family, EXPONENTIAL, kp.KPhi(tau), bins=bins)

    run(300, 1.3, 4)
    with jax.log_compiles():
        run(1000, 1.7, 9)
    assert not [record for record in caplog.records if "Compiling" in record.getMessage()]


def test_the_result_prints_exports_and_pickles():
    result = kp.compare_pit(mixture(1, 300), *PAIR, TAU_2, bins=4)
    assert "LogNormal: sdlog" in repr(result) and "(0.75, 1]" in result._repr_html_()
    assert json.loads(json.dumps(pickle.loads(pickle.dumps(result)).to_dict()))["sigma"] == result.sigma
    assert kp.compare_pit(mixture(1, (3, 300)), *PAIR, TAU_2, bins=4).to_frame().shape == (3, 7)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": [1, 2, np.nan, 4]}, ValueError, "NaN"),
        ({"x": [1, 2, np.inf, 4]}, ValueError, "finite"),
        ({"x": [[1, 2, 3], [1, -2, 3]]}, ValueError, "support of LogNormal, but row 1 holds -2"),
        ({"x": [0, 1, 2]}, ValueError, "support"),
        ({"x": [3, 3, 3]}, ValueError, "constant"),
        ({"x": [[1], [2], [3]]}, ValueError, "last axis"),
        ({"x": [[1, 2], [3]]}, ValueError, "lengths"),
        ({"x": ["1", "2"]}, TypeError, "real numbers"),
        ({"x": np.ma.masked_equal([1, 2, 3], 2)}, ValueError, "masked"),
        ({"bins": 1}, ValueError, "bins"),
        ({"bins": 9}, ValueError, "more than the 4 values"),
        ({"family_a": kp.families.Poisson()}, ValueError, "discrete"),
        ({"family_b": kp.families.Exponential}, TypeError, "call it"),
        ({"divergence": 2}, TypeError, "divergence"),
        ({"variance": "plug-in"}, ValueError, "variance"),
        ({"alpha": 0}, ValueError, "alpha"),
        ({"estimators": np.mean}, TypeError, "pair"),
        ({"estimators": (None, np.mean)}, ValueError, "bootstrap"),
        ({"estimators": (None, np.mean), "variance": "bootstrap"}, ValueError, "dict"),
        ({"estimators": (None, lambda x: {"mean": x.mean()}), "variance": "bootstrap"}, ValueError, "axis=-1"),
    ],
)
def test_bad_input(changes, error, message):
    arguments = {"x": [1, 2, 3, 4], "family_a": LOGNORMAL, "family_b": EXPONENTIAL, "divergence": TAU_2, "bins": 2}
    with pytest.raises(error, match=message):
        kp.compare_pit(**arguments | changes)
