"""The ready-made models, and the helpers that make counts for them."""

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import kphi_jax as kp
from kphi_jax import families, models

INF = np.inf
BUILDERS = {
    "hardy_weinberg": lambda: models.hardy_weinberg(["M", "N"], inbreeding=True),
    "abo": models.abo,
    "binned": lambda: models.binned(families.ZeroInflated(families.BetaBinomial(4)), np.arange(6)),
    "truncated": lambda: models.binned(families.Lomax(), [1, 2, 4, 8, INF], truncated=True),
    "loglinear": lambda: models.loglinear([2, 3], [0], design=np.arange(6)[:, None] ** 2, zeros=np.arange(6) == 1),
    "quasi_symmetry": lambda: models.quasi_symmetry(3),
    "latent_class": lambda: models.latent_class({"x": 3, "y": ["a", "b"], "z": 2}, 2),
    "eqn": lambda: models.parse_eqn("1 1 p*q\n1 2 p*(1-q)\n1 3 1-p"),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_a_model_is_built_once_and_its_start_is_the_same_in_numpy_and_jax(name):
    model = BUILDERS[name]()
    assert model is BUILDERS[name]()
    counts = np.arange(len(model._cells)) % 4 * 7.0 + 1
    with jax.enable_x64(True):
        traced = jax.jit(model.start, compiler_options={"xla_backend_optimization_level": 0})(counts)
    points = [model.space.checked_points(start, "the start") for start in (traced, model.start(counts))]
    np.testing.assert_allclose(*points, atol=1e-12)


def test_a_second_fit_of_a_rebuilt_model_compiles_nothing(caplog):
    kp.fit(models.binned(families.Poisson(), [0, 1, 2, 3, 4, INF]), [30, 36, 22, 9, 3], kp.ML())
    with jax.log_compiles():
        kp.fit(models.binned(families.Poisson(), np.array([-INF, 0.5, 1.5, 2.5, 3.5, INF])), [9, 8, 5, 2, 1], kp.ML())
    assert "Compiling" not in caplog.text


def test_inbreeding_with_three_alleles():
    model = models.hardy_weinberg(3, inbreeding=True)
    assert model.cells == ("AA", "AB", "BB", "AC", "BC", "CC")
    np.testing.assert_allclose(model.probs(p=[0.5, 0.3, 0.2], f=0.1), [0.275, 0.27, 0.111, 0.18, 0.108, 0.056])
    assert models.hardy_weinberg([120, 124]).cells == ("120/120", "120/124", "124/124")


def test_abo_agrees_with_gene_counting():
    (n_a, n_b, n_ab, _), (a, b, o) = (counts := [186, 38, 13, 284]), [1 / 3] * 3
    for _ in range(100):
        a, b = ((n * (1 + p / (p + 2 * o)) + n_ab) / (2 * sum(counts)) for n, p in ((n_a, a), (n_b, b)))
        o = 1 - a - b
    fit = kp.fit(models.abo(), counts, kp.ML())
    np.testing.assert_allclose(fit.params["p"], [a, b, o], rtol=1e-9)
    assert fit.df == 1


def test_benford():
    np.testing.assert_allclose(models.benford().probs()[[0, 8]], [0.30103, 0.0457575], rtol=1e-6)
    assert models.benford(2).cells[::89] == ("10", "99")


def test_digits_are_those_that_a_number_prints_with():
    leading = np.arange(10, 100)
    written = [[f"{d}e{power}" for d in leading] for power in range(-25, 25)]
    assert np.all(models.tally_digits(np.array(written, float), 2) == 1)
    assert np.all(models.tally_digits(np.array(written, np.float32), 2) == 1)
    assert np.flatnonzero(models.tally_digits([7, 10**18 - 1, -11], 2)).tolist() == [1, 60, 89]


def test_cells_are_labelled_by_their_values():
    assert models.binned(families.Normal(), [-INF, -0.5, 1e6, INF]).cells == (
        "(-inf, -0.5)",
        "[-0.5, 1000000)",
        "[1000000, inf)",
    )
    assert models.binned(families.Binomial(5), [0, 2, 5, INF]).cells == ("0-1", "2-4", "5")


def test_a_deductible_far_in_the_tail():
    model = models.binned(families.Exponential(), [5000, 5001, 5002, INF], truncated=True)
    np.testing.assert_allclose(model.probs(mean=1), -np.diff(np.exp([0, -1, -2, -INF])))


def test_a_zero_truncated_poisson_and_its_limit():
    model = models.binned(families.Poisson(), [1, 2, 3, 4, INF], truncated=True)
    fit = kp.fit(model, [[32, 16, 6, 0], [20, 0, 0, 0]], kp.ML())
    mean = optimize.brentq(lambda mean: mean / -np.expm1(-mean) - 82 / 54, 0.1, 5, xtol=1e-14)
    np.testing.assert_allclose(fit.params["mean"], [mean, 0])
    assert fit.on_boundary.tolist() == [False, True]


def proportional_fit(table, margins, possible):
    """Iterative proportional fitting."""
    fitted = possible.astype(float)
    for _ in range(500):
        for margin in margins:
            others = tuple(set(range(table.ndim)) - set(margin))
            fitted *= table.sum(others, keepdims=True) / np.maximum(fitted.sum(others, keepdims=True), 1e-300)
    return fitted


def test_no_three_way_interaction_with_a_margin_that_is_structurally_zero():
    zeros = np.zeros((2, 3, 3), bool)
    zeros[1, 2] = zeros[0, 0, 0] = True
    table = np.random.default_rng(0).poisson(30, zeros.shape) * ~zeros
    model = models.loglinear({"sex": 2, "age": 3, "vote": 3}, [["sex", "age"], ["vote", "sex"], [1, 2]], zeros=zeros)
    fit = kp.fit(model, table.ravel(), kp.ML())
    np.testing.assert_allclose(fit.expected, proportional_fit(table, [(0, 1), (0, 2), (1, 2)], ~zeros).ravel())
    assert "sex[1]:age[2]" not in fit.params
    assert fit.df == 14 - 1 - 12


def test_symmetry_averages_mirrored_cells_even_if_both_are_empty():
    tables = np.array([[[20, 3, 8], [9, 30, 2], [1, 5, 14]], [[20, 3, 0], [9, 30, 2], [0, 5, 14]]])
    fit = kp.fit(models.symmetry(["low", "mid", "high"]), tables.reshape(2, 9), kp.ML())
    np.testing.assert_allclose(fit.expected, (tables + tables.mT).reshape(2, 9) / 2, atol=1e-7)
    assert fit.df.tolist() == [3, 3]
    assert fit.on_boundary.tolist() == [False, True]


def test_square_tables_have_the_textbook_numbers_of_parameters():
    builders = (models.quasi_independence, models.symmetry, models.quasi_symmetry)
    assert [25 - 1 - build(5).space.dimension for build in builders] == [11, 10, 6]
    assert models.quasi_independence(5, zeros=np.eye(5, dtype=bool)).space.dimension == 8


def test_a_named_column_is_the_log_odds_ratio():
    model = models.loglinear([2, 2], ["A", "B"], design={"both": np.array([[False, False], [False, True]])})
    probs = model.probs(**{"A[1]": 0.3, "B[1]": -1, "both": 2}).reshape(2, 2)
    assert stats.contingency.odds_ratio((probs * 1e9).astype(int), kind="sample").statistic == pytest.approx(np.e**2)


def test_polytomous_classes_are_recovered_in_the_order_of_their_shares():
    truth = {
        "shares": np.array([0.3, 0.7]),
        "A": np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]),
        "B": np.array([[0.9, 0.1], [0.2, 0.8]]),
        "C": np.array([[0.1, 0.1, 0.8], [0.5, 0.4, 0.1]]),
    }
    counts = np.round(1e4 * np.einsum("c,ci,cj,ck->ijk", *truth.values())).ravel()
    fit = kp.fit(models.latent_class([3, 2, 3], 2), counts, kp.ML())
    for name, value in truth.items():
        np.testing.assert_allclose(fit.params[name], value[::-1], atol=1e-7)
    assert fit.df == 18 - 1 - 11


def test_classes_keep_their_order_across_resamples():
    """With nearly equal shares, about half of the refits end with the other class as the larger."""
    model, item = models.latent_class([2] * 4, 2), [[0.9, 0.1], [0.2, 0.8]]
    counts = np.round(2000 * model.probs(shares=[0.502, 0.498], **dict.fromkeys("ABCD", item)))
    interval = kp.confint(kp.fit(model, counts, kp.ML()), method="percentile", n_resamples=499, rng=0)
    assert interval.low["shares"][0] >= 0.5 >= interval.high["shares"][1]


def test_equal_shares_are_ordered_by_the_first_item():
    model, items = models.latent_class([2, 2], 2), [0.2, 0.8, 0.9, 0.1, 0.4, 0.6, 0.3, 0.7]
    points = np.array([[0.5 + tilt, 0.5 - tilt, *items] for tilt in (1e-12, -1e-12)])
    assert model.in_canonical_order(points)[:, 2].tolist() == [0.9, 0.9]


def test_tally_is_closed_on_the_left_and_takes_a_batch():
    assert models.tally([[0, 1, 1.5], [2, 2, 9]], [0, 1, 2, INF]).tolist() == [[1, 2, 0], [0, 0, 3]]
    assert models.tally(np.float32([0.7]), [0, 0.7, 1]).tolist() == [0, 1]


def test_patterns_are_picked_from_a_frame_by_name():
    frame = pd.DataFrame({"id": [7, 8, 9], "y": [2.0, 1.0, 2.0], "x": ["b", "a", "b"]})
    assert models.tally_patterns(frame, {"x": ["a", "b"], "y": [1, 2]}).tolist() == [1, 0, 0, 2]


@given(st.lists(st.integers(0, 12), min_size=2, max_size=9))
def test_pooled_cells_reach_the_minimum_and_keep_every_observation(counts):
    edges, sums = np.arange(len(counts) + 1), np.cumsum(counts)
    if not np.any((sums >= 5) & (sums[-1] - sums >= 5)):
        with pytest.raises(ValueError, match="too few"):
            models.pool(counts, edges)
        return
    pooled, cuts = models.pool(counts, edges)
    assert pooled.min() >= 5
    assert pooled.tolist() == models.tally(edges[:-1].repeat(counts), cuts).tolist()


def test_pooling_by_expected_counts():
    pooled = models.pool([[9, 0, 9, 9], [1, 2, 3, 4]], range(5), expected=[2, 3, 20, 5])
    assert (pooled.counts.tolist(), pooled.edges.tolist()) == ([[9, 9, 9], [3, 3, 4]], [0, 2, 3, 4])


@pytest.mark.parametrize(
    ("build", "error", "cause"),
    [
        (lambda: models.hardy_weinberg(1), ValueError, "alleles"),
        (lambda: models.hardy_weinberg(["A", "A"]), ValueError, "different"),
        (lambda: models.hardy_weinberg(inbreeding=0.1), TypeError, "fix"),
        (lambda: models.benford(6), ValueError, "digits"),
        (lambda: models.binned(families.Gamma, [0, 1, INF]), TypeError, "call it"),
        (lambda: models.binned(families.Gamma(), [1, 2, INF]), ValueError, "below 1 is left out"),
        (lambda: models.binned(families.Gamma(), [0, 2, 2, INF]), ValueError, "increasing"),
        (lambda: models.binned(families.Gamma(), [0, np.nan, INF]), ValueError, "increasing"),
        (lambda: models.binned(families.Gamma(), [0, INF]), ValueError, "2 cells"),
        (lambda: models.binned(families.Gamma(), [-1, 0, 1, INF]), ValueError, r"no values in the cell \[-1, 0\)"),
        (lambda: models.binned(families.Poisson(), [0, 0.2, 0.7, INF]), ValueError, "no values"),
        (lambda: models.binned(families.Binomial(3), range(4)), ValueError, "from 3 up is left out"),
        (lambda: models.loglinear([2, 2]), ValueError, "margins"),
        (lambda: models.loglinear([2, 2], [[0, 2]]), ValueError, "factor 2"),
        (lambda: models.loglinear([2, 2], design=np.ones((4, 1))), ValueError, "intercept"),
        (lambda: models.loglinear([2, 2], design=np.eye(3)), ValueError, "shape"),
        (lambda: models.loglinear([2] * 16, [range(16)]), ValueError, "limit is 500"),
        (lambda: models.independence([2, 2], zeros=[0, 1, 0, 0]), TypeError, "Boolean"),
        (lambda: models.independence([400, 400]), ValueError, "limit is 100,000"),
        (lambda: models.symmetry(300), ValueError, "limit is 500"),
        (lambda: models.symmetry([5, 5]), ValueError, "once"),
        (lambda: models.symmetry((4, 5)), ValueError, "once"),
        (lambda: models.latent_class(4, 2), TypeError, "each factor"),
        (lambda: models.latent_class([2, 2], 0), ValueError, "classes"),
        (lambda: models.latent_class({"shares": 2}, 2), ValueError, "taken"),
        (lambda: models.latent_class([2] * 10, 30), ValueError, "limit is 500"),
        (lambda: models.tally([0.5, 2], [0, 1, 2]), ValueError, "2 is outside"),
        (lambda: models.tally([0.5, np.nan], [0, 1, 2]), ValueError, "missing"),
        (lambda: models.tally_digits([1, 0]), ValueError, "no leading digit"),
        (lambda: models.tally_patterns([[1, 2]], [2, 2]), ValueError, "B has the response '2'"),
        (lambda: models.pool([1, 2], [0, 1, 2, 3]), ValueError, "3 values"),
    ],
)
def test_bad_input_names_the_cause(build, error, cause):
    with pytest.raises(error, match=cause):
        build()
