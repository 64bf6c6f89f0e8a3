import dataclasses
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from zoo import RAO, linkage, two_alleles

import kphi_jax as kp

K2 = kp.KPhi(2)


@pytest.mark.parametrize(
    ("counts", "error", "cause"),
    [
        ([125, -18, 20, 34], ValueError, "negative, but cell Ab is -18"),
        ([0.6, 0.1, 0.1, 0.2], ValueError, "proportions"),
        ([[1, 2, 3, 4], [1, 2.5, 3, 4]], ValueError, "whole numbers, but cell Ab of row 1"),
        ([125, np.nan, 20, 34], ValueError, "missing"),
        ([125, None, 20, 34], ValueError, "missing"),
        (np.ma.array(RAO, mask=[0, 1, 0, 0]), ValueError, "missing"),
        ([125, np.inf, 20, 34], ValueError, "infinite"),
        (["125", "18", "20", "34"], TypeError, "must be numbers"),
        ([True, False, True, True], TypeError, "must be numbers"),
        ([1j, 2, 3, 4], TypeError, "must be numbers"),
        ([125, 18, 20], ValueError, "4 cells .* 3 counts"),
        ([[1, 2], [3, 4]], ValueError, "flatten"),
        (5, ValueError, "4 cells"),
        ([[1, 2, 3, 4], [1, 2]], ValueError, "different lengths"),
        ([0, 0, 0, 0], ValueError, "no observations"),
        (np.zeros((0, 4)), ValueError, "no observations"),
        ([2**53, 1, 0, 0], ValueError, r"2\*\*53"),
        ([10**30, 1, 0, 0], ValueError, r"2\*\*53"),
    ],
)
def test_bad_counts(counts, error, cause):
    with pytest.raises(error, match=cause):
        kp.fit(linkage, counts, K2)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64, np.float16, np.float32, object])
def test_any_dtype_of_whole_numbers_is_fine(dtype):
    assert kp.fit(linkage, np.array(RAO, dtype), K2).params["theta"] == pytest.approx(121 / 197, rel=1e-14)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda fit: kp.fit(linkage, RAO, 2), TypeError, "divergence"),
        (lambda fit: kp.fit(linkage, RAO, kp.ML), TypeError, "divergence"),
        (lambda fit: kp.fit(kp.models.linkage, RAO, K2), TypeError, "call it"),
        (lambda fit: kp.fit(linkage, RAO, K2, n_starts=0), ValueError, "n_starts"),
        (lambda fit: kp.fit(linkage, RAO, K2, start={"theta": 3}), ValueError, "start"),
        (lambda fit: kp.fit(linkage, RAO, K2, start=0.5), TypeError, "dict"),
        (lambda fit: kp.gof(RAO), TypeError, "kp.fit"),
        (lambda fit: kp.gof(fit, method="boot"), ValueError, "'bootstrap'"),
        (lambda fit: kp.gof(fit, n_resamples=0), ValueError, "n_resamples"),
        (lambda fit: kp.gof(fit, n_resamples=9.5), ValueError, "n_resamples"),
        (lambda fit: kp.gof(fit, n_resamples=10**11), ValueError, "keep_null=False"),
        (lambda fit: kp.gof(fit, rng=-1), ValueError, "rng"),
        (lambda fit: kp.gof(fit, rng="seed"), TypeError, "rng"),
        (lambda fit: kp.gof(fit, []), ValueError, "empty"),
        (lambda fit: kp.gof(fit, method="limit", stop_after=5), ValueError, "stop_after"),
        (lambda fit: kp.confint(fit, 95), ValueError, "between 0 and 1"),
        (lambda fit: kp.confint(fit, of=lambda rho: rho + 1), TypeError, "theta"),
        (lambda fit: kp.confint(fit, of=lambda theta: np.sqrt(theta)), TypeError, "jax.numpy"),
        (lambda fit: fit.cov("observed"), ValueError, "ML"),
        (lambda fit: fit.residuals("raw"), ValueError, "pearson"),
        (lambda fit: kp.project(linkage, RAO, K2), ValueError, "sum to one"),
    ],
)
def test_bad_options(call, error, cause):
    with pytest.raises(error, match=cause):
        call(kp.fit(linkage, RAO, K2))


VERBS = [
    lambda fit: fit,
    lambda fit: kp.gof(fit, n_resamples=99, rng=0),
    lambda fit: kp.gof(fit, [kp.ML(), K2], n_resamples=99, keep_null=True, rng=0),
    lambda fit: kp.gof(fit, method="exact"),
    lambda fit: kp.gof(fit, method="limit"),
    kp.lack_of_fit,
    *(
        lambda fit, method=method: kp.confint(fit, method=method, n_resamples=99, rng=0)
        for method in ("model", "profile", "bca")
    ),
]


@pytest.mark.parametrize("verb", VERBS)
def test_a_bad_row_harms_no_other_and_the_call_warns_once(verb):
    good = [[30, 40, 30], [25, 40, 35]]
    with pytest.warns(kp.KPhiWarning, match=r"1 of 3 rows \(2\).*no observations") as caught:
        fit = kp.fit(two_alleles, [*good, [0, 0, 0]], kp.ML())
        caught.clear() if verb is not VERBS[0] else None
        result = verb(fit)
    assert len(caught) == 1 and caught[0].filename == __file__
    frame, clean = result.to_frame(), verb(kp.fit(two_alleles, good, kp.ML())).to_frame()
    assert frame[:2].equals(clean) and frame.iloc[2].isna().any()
    assert "3 data sets" in repr(result)


@pytest.mark.parametrize("verb", VERBS)
def test_results_are_frozen_and_pickle_and_export(verb):
    result = verb(kp.fit(two_alleles, [30, 40, 30], kp.ML()))
    copy = pickle.loads(pickle.dumps(result))
    assert json.dumps(copy.to_dict()) == json.dumps(result.to_dict())
    assert "AB" in repr(copy) and "AB" in copy._repr_html_()
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.notes = ()


def test_a_fit_does_not_share_memory_with_the_users_counts():
    counts = np.array(RAO, float)
    fit = kp.fit(linkage, counts, K2)
    counts[:] = 0
    assert fit.counts.tolist() == RAO


def test_labels_stay_text():
    hostile = kp.model(cells=["<script>alert(1)</script>", "a\nb"])(lambda: [0.5, 0.5])
    fit = kp.fit(hostile, [3, 4], K2)
    assert "<script>" not in fit._repr_html_() and "&lt;script&gt;" in fit._repr_html_()
    assert "a\\nb" in repr(fit)


@pytest.mark.parametrize("rows", [1, 70])
def test_a_start_function_may_use_numpy_and_cannot_change_the_data(rows):
    def start(counts):
        counts[counts == 0] = 0.5
        counts /= counts.sum()
        return {"theta": counts[3]}

    assert (kp.fit(linkage, [RAO] * rows, K2, start=start).counts == RAO).all()


def test_labels_are_never_dropped():
    genotypes = kp.models.hardy_weinberg()
    rows = [pd.Series({"AB": 50, "AA": 20, "BB": 30}), {"BB": 9, "AA": 7}, [1, 2, 3]]
    assert kp.fit(genotypes, rows, kp.ML()).counts.tolist() == [[20, 50, 30], [7, 0, 9], [1, 2, 3]]
    answers = pd.DataFrame({"c": [0, 0, 0, 1, 1], "r": [0, 1, 1, 1, 1]}).value_counts()
    table = kp.models.independence({"r": 2, "c": 2})
    for model in (table, table.fix(**{"r[1]": 0})):
        assert kp.fit(model, answers, kp.ML()).counts.tolist() == [1, 0, 2, 2]
    by_locus = pd.Series({"x": 5, "y": 8})
    assert kp.fit(genotypes, dict.fromkeys(genotypes.cells, by_locus), kp.ML()).to_frame().index.tolist() == ["x", "y"]
    with pytest.raises(ValueError, match="different indexes"):
        kp.fit(genotypes, {"AA": by_locus, "AB": by_locus[::-1]}, kp.ML())
    shares, tallied = pd.Series({"B": 0.7, "A": 0.3}), pd.Series([0] * 6 + [1] * 9).value_counts()
    for call in (
        lambda: genotypes.fix(p=shares),
        lambda: genotypes.probs(p=shares),
        lambda: kp.models.pool(tallied, [0, 1, 2]),
    ):
        with pytest.raises(ValueError, match="by position"):
            call()


def test_an_empty_batch_of_parameters():
    assert kp.models.linkage().probs(theta=np.empty(0)).shape == (0, 4)
