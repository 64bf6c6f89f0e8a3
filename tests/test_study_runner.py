"""Streams, reuse, executors and failures of a study."""

import dataclasses
import functools
import multiprocessing
import os
import pickle
import threading
import tracemalloc
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import kphi_jax as kp
from kphi_jax.study import Study

GRID = {"n": [3, 10], "shift": [0.0, 0.5, 2.0]}


def normal_mean(rng, size, n, shift):
    return {"mean": rng.normal(shift, size=(size, n)).mean(axis=1)}


def study(grid=GRID, trial=normal_mean, **options):
    return Study(trial, grid, **{"n_replicates": 25, "seed": 7, "block": 10, "version": 1} | options)


def logged(calls):
    def trial(rng, size, n, shift):
        calls.append((n, shift, size))
        return normal_mean(rng, size, n, shift)

    return trial


def uniforms(grid, **options):
    def trial(rng, size, **cell):
        return {"u": rng.random(size)}

    return Study(trial, grid, **{"n_replicates": 2, "seed": 1, "block": 2} | options).run()


class Backwards(Executor):
    """Holds its tasks until it has `count`, then runs the last one first."""

    def __init__(self, count):
        self.count, self.held = count, []

    def submit(self, function, *arguments):
        self.held.append((future := Future(), function, arguments))
        if len(self.held) == self.count:
            for waiting, call, given in reversed(self.held):
                waiting.set_result(call(*given))
        return future


def test_the_frame_has_a_row_for_each_replicate_in_grid_order():
    frame = study().run().to_frame()
    assert list(frame) == ["n", "shift", "replicate", "mean"]
    expected = [(n, shift, i) for n in GRID["n"] for shift in GRID["shift"] for i in range(25)]
    assert list(frame[["n", "shift", "replicate"]].itertuples(index=False, name=None)) == expected
    standardised = (frame["mean"] - frame["shift"]) * np.sqrt(frame["n"])
    assert standardised.abs().max() < 4
    assert standardised.round(9).is_unique  # no two blocks or cells share a stream


@pytest.mark.parametrize("executor", [ThreadPoolExecutor(1), ThreadPoolExecutor(5), Backwards(18)])
def test_any_executor_and_order_give_the_same_numbers(executor, tmp_path):
    pd.testing.assert_frame_equal(study().run(tmp_path, executor=executor).to_frame(), study().run().to_frame())


def test_a_process_pool_runs_a_closure_and_keeps_what_it_did_before_it_broke():
    last = GRID["n"][-1]

    def dying(rng, size, n, shift):
        return os._exit(1) if n == last else {"mean": rng.normal(shift, size=(size, n)).mean(axis=1)}

    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.warns(kp.KPhiWarning, match="BrokenProcessPool"):
        result = study(trial=dying).run(executor=pool)
    pd.testing.assert_frame_equal(result.to_frame(), study().run().to_frame(n=3))


def test_a_cell_keeps_its_numbers_in_any_grid_and_with_any_number_type():
    other = study({"shift": np.array([9, 2]), "n": [np.int8(10)]}, n_replicates=13).run()
    np.testing.assert_array_equal(other.values("mean", shift=2), study().run().values("mean", n=10, shift=2)[:13])


def test_another_seed_gives_other_numbers():
    assert not set(uniforms({}, seed=1).values("u")) & set(uniforms({}, seed=2).values("u"))


def test_new_cells_and_replicates_reuse_what_is_stored(tmp_path):
    study({"n": [3], "shift": [0.5]}).run(tmp_path)
    calls = []
    grown = study({"n": [10, 3], "shift": [0.5]}, logged(calls), n_replicates=40).run(tmp_path)
    assert sorted(calls) == [(3, 0.5, 10)] + [(10, 0.5, 10)] * 4
    fresh = study({"n": [10, 3], "shift": [0.5]}, n_replicates=40).run()
    pd.testing.assert_frame_equal(grown.to_frame(), fresh.to_frame())
    calls.clear()
    shrunk = study({"n": [3], "shift": [0.5]}, logged(calls), n_replicates=5).run(tmp_path)
    assert (calls, len(shrunk.to_frame()), shrunk.notes) == ([], 5, ("stored cells that this grid leaves out: 1",))


@pytest.mark.parametrize("shards", [[(0, 4), (1, 4), (2, 4), (3, 4)], ["3/3", "1/3", "2/3"]])
def test_shards_do_each_block_once(shards, tmp_path):
    calls = []
    results = [study(trial=logged(calls)).run(tmp_path, shard=shard) for shard in shards]
    assert len(calls) == 18
    assert [result.complete for result in results] == [False] * (len(shards) - 1) + [True]
    assert len(results[0].to_frame()) == results[0].n_finished.sum() < 150
    pd.testing.assert_frame_equal(results[-1].to_frame(), study().run().to_frame())


@dataclasses.dataclass
class Setting:
    size: int


def power(exponent):
    return lambda x: x**exponent


def tilted(tilt):
    return kp.model(p=kp.Interval(0, 0.5))(lambda p: jnp.array([p * tilt, 1 - p * tilt]))


def test_values_that_look_alike_are_different_cells():
    values = [1, True, "1", None, (1,), {"a": 1}, {"a": 2}, 1 + 1e-15, float("inf"), float("nan"), Setting(1)]
    values += [Setting(2), power(2), power(3), functools.partial(power, 1), kp.Status.NO_DATA, kp.ML()]
    values += [kp.KPhi(1), kp.KPhi(1, empty="paper"), kp.KPhi(1.0000001), kp.CressieRead(1), tilted(1), tilted(1.01)]
    values += [kp.KPhi.from_phi(power(2)), kp.KPhi.from_phi(power(3)), kp.families.Exponential()]
    result = uniforms({"value": values})
    assert len(set(result.values("u"))) == 2 * len(values)
    assert len({repr(cell) for cell in result.cells}) == len(values)
    rebuilt = uniforms({"value": [tilted(1.01), kp.KPhi(1.0000001), Setting(2), power(3)]})
    for value in (tilted(1.01), kp.KPhi(1.0000001), Setting(2), power(3)):
        np.testing.assert_array_equal(rebuilt.values("u", value=value), result.values("u", value=value))


def test_named_values_reach_the_trial_and_may_be_anything():
    def trial(rng, size, source):
        return {"kind": np.full(size, type(source).__name__)}

    frame = Study(trial, {"source": {"a": object(), "b": [1]}}, n_replicates=1, seed=0, block=1).run().to_frame()
    assert frame[["source", "kind"]].values.tolist() == [["a", "object"], ["b", "list"]]
    assert uniforms({"p": {"a": [0.5]}}).values("u")[0] != uniforms({"p": {"a": [0.6]}}).values("u")[0]


def test_a_trial_that_raises_costs_only_its_own_blocks(tmp_path, caplog):
    def fragile(rng, size, n, shift):
        if (n, shift) == (10, 0.5):
            raise ZeroDivisionError("too bad")
        return normal_mean(rng, size, n, shift)

    with pytest.warns(kp.KPhiWarning, match=r"3 of 18 blocks failed, first block \d of n=10, shift=0.5: Zero.*at line"):
        result = study(trial=fragile).run(tmp_path)
    assert len(caplog.messages) == 1
    for seen in (result, Study.open(tmp_path)):
        assert [(one.cell, one.block) for one in seen.failures] == [({"n": 10, "shift": 0.5}, i) for i in range(3)]
        assert "in fragile" in seen.failures[0].traceback
        assert seen.n_finished.tolist() == [25, 25, 25, 25, 0, 25]
        assert "too bad" in repr(seen)
    calls = []
    mended = study(trial=logged(calls)).run(tmp_path)
    assert (len(calls), mended.failures, list(tmp_path.rglob("*.failed.json"))) == (3, (), [])
    pd.testing.assert_frame_equal(mended.to_frame(), study().run().to_frame())


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (np.zeros(10), "must return a dict"),
        ({}, "must return a dict"),
        ({"x": np.zeros(9)}, "must have size=10 rows"),
        ({"x": 1.0}, "must have size=10 rows"),
        ({"x": [None] * 10}, "numbers, booleans or strings"),
        ({1: np.zeros(10)}, "printable strings"),
        ({"n": np.zeros(10)}, "needs another name"),
    ],
)
def test_a_malformed_output_is_named(returned, message):
    with pytest.raises(ValueError, match=f"no block of the study succeeded.*{message}"):
        study(trial=lambda rng, size, n, shift: returned).run()


def test_outputs_keep_their_types_and_shapes():
    def trial(rng, size, k):
        return {
            "a/b": np.arange(size * k, dtype=np.uint8).reshape(size, k),
            "word": np.array(["α"] * size, object),
            "masked": np.ma.masked_equal(np.arange(size), 0),
            "device": jnp.ones(size, bool),
        }

    result = pickle.loads(pickle.dumps(Study(trial, {"k": [1, 2]}, n_replicates=2, seed=0, block=3).run()))
    assert result.values("a/b", k=2).dtype == np.uint8
    frame = result.to_frame()
    np.testing.assert_array_equal(frame["a/b[1]"], [np.nan, np.nan, 1, 3])
    np.testing.assert_array_equal(frame["masked"], [np.nan, 1, np.nan, 1])
    assert (frame["word"].tolist(), frame["device"].dtype) == (["α"] * 4, bool)
    with pytest.raises(ValueError, match="have shapes"):
        result.values("a/b")


def test_the_callers_precision_reaches_the_workers():
    def trial(rng, size):
        return {"x": jnp.ones(size)}

    for wide in (True, False):
        with jax.enable_x64(wide):
            values = Study(trial, {}, n_replicates=4, seed=0, block=1).run().values("x")
        assert values.dtype == (np.float64 if wide else np.float32)


def test_an_interrupted_run_keeps_its_blocks(tmp_path):
    calls = []

    def interrupted(rng, size, n, shift):
        if len(calls) == 5:
            raise KeyboardInterrupt
        return logged(calls)(rng, size, n, shift)

    with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor(1) as pool:
        study(trial=interrupted).run(tmp_path, executor=pool)
    calls.clear()
    resumed = study(trial=logged(calls)).run(tmp_path)
    assert len(calls) == 13
    pd.testing.assert_frame_equal(resumed.to_frame(), study().run().to_frame())


def test_an_executor_that_breaks_down_leaves_what_it_finished():
    class Tiring(ThreadPoolExecutor):
        taken = 0

        def submit(self, *call):
            self.taken += 1
            if self.taken > 4:
                raise RuntimeError("closed")
            return super().submit(*call)

    with pytest.warns(kp.KPhiWarning, match="took no more blocks .RuntimeError: closed"), Tiring(2) as pool:
        assert study().run(executor=pool).n_finished.tolist() == [25, 10, 0, 0, 0, 0]


def test_the_driver_holds_no_finished_blocks(tmp_path):
    def peak(blocks):
        big = Study(lambda rng, size: {"x": np.ones(size)}, {}, n_replicates=blocks * 10_000, seed=0, block=10_000)
        tracemalloc.start()
        with ThreadPoolExecutor(1) as pool:
            big.run(tmp_path / str(blocks), executor=pool)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    assert peak(400) < 400 * 80_000 / 4


def test_library_calls_give_the_same_numbers_alone_and_in_workers():
    def trial(rng, size, model):
        fit = kp.fit(model, model.sample({"theta": 0.5}, 60, size=size, rng=rng), kp.KPhi(2))
        return {"theta": fit.params["theta"], "pvalue": kp.gof(fit, n_resamples=99, rng=rng).pvalue}

    alone, shared = (
        Study(trial, {"model": [kp.models.linkage()]}, n_replicates=count, seed=3, block=200).run()
        for count in (200, 600)
    )
    pd.testing.assert_frame_equal(alone.to_frame(), shared.to_frame()[:200])
    rate = shared.rejection_rate(alpha=0.2)
    assert abs(rate.estimate[0] - 0.2) < 4 * rate.mc_error[0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"grid": [1]}, TypeError, "dict of lists"),
        ({"grid": {"n": 3, "shift": [0]}}, TypeError, "must be a list"),
        ({"grid": {"n": "abc", "shift": [0]}}, TypeError, "must be a list"),
        ({"grid": {"n": {1, 2}, "shift": [0]}}, TypeError, "must be a list"),
        ({"grid": {"n": [], "shift": [0]}}, ValueError, "no values"),
        ({"grid": {"n": [1, 1.0], "shift": [0]}}, ValueError, "twice"),
        ({"grid": {"n": [object()], "shift": [0]}}, TypeError, "name the values"),
        ({"grid": {"replicate": [1]}}, ValueError, "cannot be named"),
        ({"grid": {"n": [1]}}, TypeError, "missing a required argument: 'shift'"),
        ({"grid": {"n": range(10**9), "shift": [0]}}, ValueError, "limit is 100,000"),
        ({"trial": 3}, TypeError, "must be a function"),
        ({"seed": None}, TypeError, "seed"),
        ({"seed": -1}, ValueError, "seed"),
        ({"block": 0}, ValueError, "block"),
        ({"n_replicates": 2.5}, ValueError, "n_replicates"),
        ({"n_replicates": 10**11}, ValueError, "larger block"),
        ({"version": [1]}, TypeError, "version"),
    ],
)
def test_a_bad_study_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        study(**options)


def test_bad_run_options_are_refused_before_anything_is_written(tmp_path):
    for shard in ("1", "a/b", (5, 4), (-1, 4), (0, 0), 3):
        with pytest.raises(ValueError, match="shard"):
            study().run(tmp_path, shard=shard)
    with pytest.raises(TypeError, match="get_executor"):
        study().run(tmp_path, executor=4)
    with pytest.raises(ValueError, match="needs a path"):
        study().run(shard=(0, 2))
    assert not list(tmp_path.iterdir())


def test_a_trial_that_cannot_travel_is_named():
    lock = threading.Lock()
    with pytest.raises(TypeError, match="cannot be sent to other processes"):
        study(trial=lambda rng, size, n, shift: lock).run(executor=Backwards(1))
