"""`fix`, `tie`, ordered parameters and labelled counts."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import kphi_jax as kp
from kphi_jax import families, models


def coins(domain):
    """Three coins, each in a group of its own."""
    return kp.model(groups=[2, 2, 2], p=domain)(lambda p: jnp.stack([p, 1 - p], axis=1).ravel())


@kp.model(groups=[2, 2, 2], a=kp.Interval(0, 1), b=kp.Interval(0, 0.5), c=kp.Interval(0.2, 1))
def named(a, b, c):
    return jnp.array([a, 1 - a, b, 1 - b, c, 1 - c])


COINS, HW = coins(kp.Interval(0, 1, 3)), models.hardy_weinberg()
TOSSES = [4, 6, 6, 24, 14, 6]  # heads: 0.4, 0.2 and 0.7


def test_fixing_some_entries_of_an_array():
    fit = kp.fit(COINS.fix(p=[None, 0.5, None]), TOSSES, kp.ML())
    np.testing.assert_allclose(fit.params["p"], [0.4, 0.7])
    np.testing.assert_allclose(fit.se["p"], np.sqrt([0.4 * 0.6 / 10, 0.7 * 0.3 / 20]))
    assert (fit.df, fit.probs[2]) == (1, 0.5)


def test_fixing_one_share_of_a_simplex_scales_the_others():
    model = models.hardy_weinberg(3).fix(p=[None, None, 0.2])
    np.testing.assert_allclose(model.probs(p=[0.25, 0.75]), models.hardy_weinberg(3).probs(p=[0.2, 0.6, 0.2]))


def test_shares_that_have_no_freedom_left_are_filled_in():
    np.testing.assert_allclose(HW.fix(p=[0.3, None]).probs(), [0.09, 0.42, 0.49])
    assert models.hardy_weinberg(3).fix(p=[None, 1, None]).probs().tolist() == [0, 0, 1, 0, 0, 0]


def test_a_diagnostic_test_without_false_positives():
    whole = models.latent_class([2, 2, 2], 2)
    others = {"shares": [0.7, 0.3], "B": [[0.9, 0.1], [0.2, 0.8]], "C": [[0.8, 0.2], [0.1, 0.9]]}
    counts = np.round(1e4 * whole.probs(A=[[1, 0], [0.4, 0.6]], **others))
    fit = kp.fit(whole.fix(A=[[None, 0], [None, None]]), counts, kp.ML())
    for name, value in (others | {"A": [[0.4, 0.6]]}).items():
        np.testing.assert_allclose(fit.params[name], value, atol=1e-7)
    assert (fit.df, fit.on_boundary) == (1, False)


def test_rows_with_different_numbers_of_free_shares_become_parameters_of_their_own():
    whole, others = models.latent_class([3, 2], 2), {"shares": [0.7, 0.3], "B": [[0.9, 0.1], [0.2, 0.8]]}
    model = whole.fix(A=[[None, 0.2, None], [None] * 3])
    np.testing.assert_allclose(
        model.probs(A_0=[0.25, 0.75], A_1=[0.1, 0.5, 0.4], **others),
        whole.probs(A=[[0.2, 0.2, 0.6], [0.1, 0.5, 0.4]], **others),
    )


def test_fixing_everything_leaves_a_simple_hypothesis():
    fit = kp.fit(HW.fix(p=[0.5, 0.5]), [30, 50, 20], kp.ML())
    assert (fit.params, fit.df) == ({}, 2)
    assert kp.gof(fit, kp.CressieRead(1), method="limit").pvalue == pytest.approx(np.exp(-1))


def test_fixing_a_family_at_its_limit():
    poisson = models.binned(families.Lomax(), [0, 1, 3, np.inf]).fix(xi=0)
    np.testing.assert_allclose(poisson.probs(sigma=2), -np.diff(np.exp(-np.array([0, 1, 3, np.inf]) / 2)))


def test_tied_parameters_pool_their_data_within_the_overlap_of_their_domains():
    fit = kp.fit(named.tie(c="b", b="a"), [TOSSES, [9, 1, 9, 1, 9, 1], [0, 9, 0, 9, 1, 9]], kp.ML())
    np.testing.assert_allclose(fit.params["a"], [24 / 60, 0.5, 0.2])
    assert fit.on_boundary.tolist() == [False, True, True]
    assert fit.df.tolist() == [2, 2, 2]


def test_restrictions_chain_pickle_and_are_built_once():
    model = named.tie(b="a").fix(c=0.7)
    assert model is named.tie(b="a").fix(c=0.7)
    assert model is not named.tie(b="a").fix(c=0.7000001)
    assert pickle.loads(pickle.dumps(model)) is model
    np.testing.assert_allclose(model.probs(a=0.1), [0.1, 0.9, 0.1, 0.9, 0.7, 0.3])


def test_tied_items_of_latent_classes():
    model, item = models.latent_class([2, 2], 2), [[0.9, 0.1], [0.3, 0.7]]
    tied = model.tie(B="A").probs(shares=[0.5, 0.5], A=item)
    np.testing.assert_allclose(tied, [0.45, 0.15, 0.15, 0.25])


@pytest.mark.parametrize(
    ("restrict", "cause"),
    [
        (lambda: named.fix(d=1), "no parameter 'd'"),
        (lambda: named.fix(b=0.6), r"b must lie in \[0, 0.5\]"),
        (lambda: named.fix(a=np.nan), "a must"),
        (lambda: COINS.fix(p=[0.1, 0.2]), "shape"),
        (lambda: HW.fix(p=[0.3, 0.3]), "sum to one"),
        (lambda: models.hardy_weinberg(3).fix(p=[0.6, 0.6, None]), "sum to one"),
        (lambda: coins(kp.Ordered(3, 0, 1)).fix(p=[0.1, None, None]), "as a whole"),
        (lambda: named.tie(a="z"), "no parameter 'z'"),
        (lambda: named.tie(a="b", b="a"), "circle"),
        (lambda: models.hardy_weinberg(inbreeding=True).tie(p="f"), "do not match"),
    ],
)
def test_a_bad_restriction_names_the_cause(restrict, cause):
    with pytest.raises(ValueError, match=cause):
        restrict()


def test_ordered_parameters_pool_adjacent_violators():
    fit = kp.fit(coins(kp.Ordered(3, 0, 1)), [TOSSES, [1, 9, 6, 24, 14, 6]], kp.ML())
    np.testing.assert_allclose(fit.params["p"], [[0.25, 0.25, 0.7], [0.1, 0.2, 0.7]])
    assert fit.on_boundary.tolist() == [True, False]
    np.testing.assert_allclose(fit.se["p"][1], np.sqrt([0.09 / 10, 0.16 / 30, 0.21 / 20]))
    assert np.isnan(fit.se["p"][0]).tolist() == [True, True, False]


@pytest.mark.parametrize("domain", [kp.Ordered(3), kp.Ordered(3, high=5), kp.Ordered(3, low=-5)])
def test_ordered_thresholds_with_an_open_end(domain):
    @kp.model(cuts=domain)
    def ordinal(cuts):
        return jnp.diff(1 / (1 + jnp.exp(-cuts)), prepend=0, append=1)

    np.testing.assert_allclose(ordinal.probs(cuts=np.log([1 / 9, 1, 4])), [0.1, 0.4, 0.3, 0.2])
    with pytest.raises(ValueError, match="rising order"):
        ordinal.probs(cuts=[0, -1, 2])


def test_a_data_frame_is_aligned_and_keeps_its_index():
    frame = pd.DataFrame({"BB": [10, 40], "AA": [40, 10], "AB": [50, 50]}, pd.Index(["rs1", "rs2"], name="snp"))
    table = kp.fit(HW, frame, kp.ML()).to_frame()
    pd.testing.assert_index_equal(table.index, frame.index)
    np.testing.assert_allclose(table["p[0]"], [0.65, 0.35])


def test_a_dict_of_lists_is_a_batch():
    assert kp.fit(HW, {"BB": [1, 2], "AA": [3, 4]}, kp.ML()).counts.tolist() == [[3, 0, 1], [4, 0, 2]]


def test_value_counts_of_a_table_align_by_their_tuples():
    people = pd.DataFrame({"sex": list("mmffm"), "dose": [1, 0, 0, 0, 1]})
    model = models.independence({"sex": ["f", "m"], "dose": 2})
    assert kp.fit(model, people.value_counts(), kp.ML()).counts.tolist() == [2, 0, 1, 2]


def test_numbers_as_labels_are_not_positions():
    model = kp.model(cells=[2, 1, 0])(lambda: np.array([0.5, 0.3, 0.2]))
    assert kp.fit(model, pd.Series([7, 8, 9]), kp.ML()).counts.tolist() == [9, 8, 7]
    assert kp.fit(model, {0.0: 7, 2: 9}, kp.ML()).counts.tolist() == [9, 0, 7]


def test_a_missing_count_in_a_frame_is_named():
    frame = pd.DataFrame({"AA": [1, 2], "AB": [3, None], "BB": [1, 1]}, ["x", "y"]).astype("Int64")
    with pytest.raises(ValueError, match=r"missing.*AB of row '?y"):
        kp.fit(HW, frame, kp.ML())
