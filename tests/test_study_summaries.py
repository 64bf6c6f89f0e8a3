"""Summaries against direct formulas, and their errors against the spread of repeated studies."""

import json
import pickle

import numpy as np
import pytest
from scipy import stats

from kphi_jax.study import Study


def z_test(rng, size, mu):
    mean = rng.normal(mu, 0.5, size)
    return {
        "mean": mean,
        "pair": np.stack([mean, 1e9 + mean], axis=1),
        "pvalue": 2 * stats.norm.sf(np.abs(mean) / 0.5),
        "low": mean - 0.98,
        "high": mean + 0.98,
        "target": np.full(size, mu),
        "positive": mean > 0,
        "sign": np.where(mean > 0, "plus", "minus"),
    }


@pytest.fixture(scope="module")
def result():
    return Study(z_test, {"mu": [0, 1]}, n_replicates=4100, seed=2, block=500).run()


def given(**outputs):
    size = len(next(iter(outputs.values())))
    return Study(lambda rng, size: outputs, {}, n_replicates=size, seed=0, block=size).run()


def test_the_estimates_are_the_direct_ones(result):
    frame = result.to_frame()
    cells = frame.assign(error=frame["mean"] - frame["mu"], rejected=frame["pvalue"] <= 0.1).groupby("mu")
    for truth in ("mu", "target", lambda mu: mu):
        np.testing.assert_allclose(result.bias("mean", truth).estimate, cells["error"].mean())
    np.testing.assert_allclose(result.bias("mean", "mu").mc_error, cells["error"].sem())
    np.testing.assert_allclose(
        result.rmse("mean", "mu").estimate, cells["error"].agg(lambda e: np.hypot.reduce(e)) / 4100**0.5
    )
    np.testing.assert_array_equal(result.rejection_rate(alpha=0.1).estimate, cells["rejected"].mean())
    np.testing.assert_array_equal(result.share("positive").estimate, cells["positive"].mean())
    np.testing.assert_array_equal(result.share("sign", "minus").estimate, result.share("positive", False).estimate)
    ordered = np.sort(result.values("pvalue", mu=0))
    distance = np.max(np.abs(ordered - (np.arange(4100) + 0.5) / 4100)) + 0.5 / 4100
    uniformity = result.uniformity()
    assert uniformity.estimate[0] == pytest.approx(distance)
    assert uniformity.pvalue[0] == pytest.approx(stats.kstwobign.sf(distance * 4100**0.5), abs=0.01)
    assert uniformity.pvalue[1] < 1e-100


def test_the_errors_match_the_spread_of_repeated_studies():
    repeated = Study(
        lambda rng, size, copy: z_test(rng, size, 0.5), {"copy": range(300)}, n_replicates=400, seed=1, block=200
    ).run()
    power = stats.norm.sf(1.959964 - 1) + stats.norm.cdf(-1.959964 - 1)
    for summary, truth in [
        (repeated.rejection_rate(), power),
        (repeated.bias("mean", 0.25), 0.25),
        (repeated.rmse("mean", 0), 0.5**0.5),
        (repeated.coverage("low", "high", 0.5), 0.95),
    ]:
        assert summary.mc_error.mean() == pytest.approx(summary.estimate.std(), rel=0.15)
        assert summary.estimate.mean() == pytest.approx(truth, abs=4 * summary.mc_error.mean() / 300**0.5)
    distance = repeated.uniformity()
    assert distance.mc_error.mean() == pytest.approx(distance.estimate.std(), rel=0.25)


def test_each_column_is_summarised_and_a_large_mean_cancels_nothing(result):
    frame = result.bias("pair", lambda mu: [mu, 0]).to_frame()
    assert frame[["mu", "output"]].values.tolist() == [[0, "pair[0]"], [0, "pair[1]"], [1, "pair[0]"], [1, "pair[1]"]]
    np.testing.assert_allclose(frame["estimate"], [0, 1e9, 0, 1e9 + 1], rtol=0, atol=0.03)
    np.testing.assert_allclose(frame["mc_error"][1::2], frame["mc_error"][::2], rtol=1e-6)


def test_nan_is_left_out_and_counted():
    summary = given(pvalue=np.array([0.05, np.nan, 0.9, 0.01], np.float32)).rejection_rate()
    assert (summary.estimate[0], summary.n_used[0], summary.n_nan[0]) == (2 / 3, 3, 1)
    assert "NaN are left out" in repr(summary)
    intervals = given(low=[0, np.nan, -np.inf, 2], high=[1, 2, np.inf, 3]).coverage("low", "high", 1)
    assert (intervals.estimate[0], intervals.n_nan[0]) == (2 / 3, 1)
    assert np.isnan(given(x=[np.nan]).mean("x").estimate[0])
    assert given(x=[1, np.inf]).rmse("x", 0).estimate[0] == np.inf
    assert given(x=np.uint8([1]), y=np.uint8([3])).bias("x", "y").estimate[0] == -2


def test_an_unfinished_cell_is_nan_and_noted(tmp_path):
    summary = Study(z_test, {"mu": [0, 1]}, n_replicates=5, seed=2, block=5).run(tmp_path, shard="1/2").mean("mean")
    assert (np.isnan(summary.estimate).tolist(), summary.n_used.tolist()) == ([True, False], [0, 5])
    assert summary.notes == ("the study is unfinished: 1 of 2 blocks are missing",)


def test_blocks_that_lack_an_output_are_noted(tmp_path):
    Study(lambda rng, size: {"x": np.ones(size)}, {}, n_replicates=2, seed=0, block=2, version=1).run(tmp_path)
    wider = Study(lambda rng, size: {"x": [1, 1], "y": ["a", "b"]}, {}, n_replicates=4, seed=0, block=2, version=1)
    result = wider.run(tmp_path)
    assert result.share("y", "a").notes == ("some finished blocks lack 'y': see n_used",)
    assert result.to_frame()["y"].isna().tolist() == [True, True, False, False]


def test_results_export_themselves(result):
    summary = pickle.loads(pickle.dumps(result.rejection_rate()))
    assert json.loads(json.dumps(summary.to_dict()))["cells"] == {"mu": [0, 1]}
    assert json.loads(json.dumps(result.to_dict()))["n_finished"] == [4100, 4100]
    assert "<table>" in result._repr_html_()


@pytest.mark.parametrize(
    ("ask", "error", "message"),
    [
        (lambda result: result.mean("absent"), ValueError, "did not return 'absent'; its outputs are .'mean'"),
        (lambda result: result.bias("mean", "nu"), ValueError, "did not return 'nu'"),
        (lambda result: result.bias("mean", None), TypeError, "truth must be a number"),
        (lambda result: result.bias("mean", np.zeros(500)), ValueError, "compared with shape"),
        (lambda result: result.bias("pair", "target"), ValueError, "compared with shape"),
        (lambda result: result.rejection_rate("mean"), ValueError, "not a p-value"),
        (lambda result: result.rejection_rate("positive"), TypeError, "use share"),
        (lambda result: result.rejection_rate(alpha=5), ValueError, "alpha"),
        (lambda result: result.mean("sign"), TypeError, "real numbers"),
        (lambda result: result.values("mean", mu=3), ValueError, "no mu=3"),
        (lambda result: result.to_frame(nu=3), ValueError, "no axis 'nu'"),
    ],
)
def test_a_bad_question_is_named(result, ask, error, message):
    with pytest.raises(error, match=message):
        ask(result)
