"""Studies in several processes: the command with shards, kill -9, and a real dask cluster."""

import argparse
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

from kphi_jax.loading import run_file
from kphi_jax.study import Study, command

STUDY = """
import os, signal, time
from pathlib import Path
from kphi_jax.study import Study

def trial(rng, size, n):
    if "KILL_AT" in os.environ and n == 3:
        while len(list(Path(os.environ["KILL_AT"]).rglob("*.npz"))) < 8:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    if str(n) == os.environ.get("FAIL_AT"):
        raise ArithmeticError("as asked")
    return {"x": rng.normal(n, size=size)}

study = Study(trial, {"n": [1, 2, 3]}, n_replicates=20, seed=4, block=5)
"""

CLUSTER = """
import os, signal, sys, uuid
from pathlib import Path
import jax, jax.numpy as jnp, numpy as np
from distributed import Client, LocalCluster
import kphi_jax as kp
from kphi_jax.study import Study

folder = Path(sys.argv[1])

@kp.model(p=kp.Interval(0, 1))
def coin(p):
    (folder / f"trace-{os.getpid()}-{uuid.uuid4().hex}").touch()
    return jnp.array([p, 1 - p])

@jax.jit
def doubled(x):
    (folder / f"jit-{os.getpid()}-{uuid.uuid4().hex}").touch()
    return 2 * x

def trial(rng, size, n):
    heads = coin.sample({"p": 0.3}, n, size=size, rng=rng)[:, 0]
    return {"heads": doubled(heads), "pid": np.full(size, os.getpid())}

def deadly(rng, size, n):
    if n == 20 or (n == 30 and not (folder / "died").exists()):
        (folder / ("died" if n == 30 else "doomed")).touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return {"x": rng.random(size)}

if __name__ == "__main__":
    study = Study(trial, {"n": [10, 20, 30]}, n_replicates=80, seed=1, block=10)
    options = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50)
    options["scheduler_kwargs"] = {"allowed_failures": 1, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(local_directory=folder, **options) as cluster, Client(cluster) as client:
        study.run(folder / "dask", executor=client.get_executor())
        risky = Study(deadly, {"n": [10, 20, 30, 40]}, n_replicates=10, seed=1, block=10)
        risky.run(folder / "deadly", executor=client.get_executor(), in_flight=1)
    study.run(folder / "local")
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(STUDY)
    return tmp_path / "mine.py"


def start(*arguments, **environment):
    line = [sys.executable, "-m", "kphi_jax", "study", *map(str, arguments)]
    return subprocess.Popen(line, env=os.environ | environment, stdout=subprocess.DEVNULL)


def run_here(*arguments):
    command.add_arguments(parser := argparse.ArgumentParser())
    return command.run(parser.parse_args(map(str, arguments)))


def test_shards_write_to_one_folder_at_the_same_time(file, tmp_path):
    shards = [start(file, "--out", tmp_path / "out", "--shard", f"{i}/3") for i in range(3)]
    assert [shard.wait(120) for shard in shards] == [0, 0, 0]
    expected = run_file(file)["study"].run().to_frame()
    file.unlink()
    pd.testing.assert_frame_equal(Study.open(tmp_path / "out").to_frame(), expected)


def test_after_kill_9_only_the_missing_blocks_are_run(file, tmp_path, capsys):
    out = tmp_path / "out"
    assert start(file, "--out", out, KILL_AT=str(out)).wait(120) == -signal.SIGKILL
    assert "def trial(rng, size, n):" in (out / "manifest.json").read_text()
    assert Study.open(out).n_finished.tolist() == [20, 20, 0]
    saved = {path: path.stat().st_mtime_ns for path in out.rglob("*.npz")}
    assert run_here(file, "--out", out) == 0
    assert "12 of 12 blocks" in capsys.readouterr().out
    assert saved == {path: path.stat().st_mtime_ns for path in saved}
    pd.testing.assert_frame_equal(Study.open(out).to_frame(), run_file(file)["study"].run().to_frame())


def test_the_command_fails_if_a_block_does(file, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FAIL_AT", "2")
    assert run_here(file, "--out", tmp_path / "out") == 1
    printed = capsys.readouterr()
    assert "block 3 of n=2: ArithmeticError: as asked" in printed.out
    assert "in trial" in printed.err


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("del study", "defines no Study"),
        ("a, b = study, Study(trial, {'n': [1]}, n_replicates=1, seed=1); del study", "a, b"),
    ],
)
def test_the_command_needs_one_study(ending, message, file, tmp_path):
    file.write_text(STUDY + ending)
    with pytest.raises(ValueError, match=message):
        run_here(file, "--out", tmp_path / "out")


@pytest.fixture(scope="module")
def cluster_run(tmp_path_factory):
    pytest.importorskip("distributed")
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "script.py").write_text(CLUSTER)
    finished = subprocess.run(
        [sys.executable, folder / "script.py", folder], capture_output=True, text=True, timeout=300
    )
    assert finished.returncode == 0, finished.stderr
    return folder


def test_dask_workers_give_the_local_numbers_and_compile_once(cluster_run):
    remote, local = (Study.open(cluster_run / name).to_frame() for name in ("dask", "local"))
    pd.testing.assert_frame_equal(remote.drop(columns="pid"), local.drop(columns="pid"))
    assert len(remote) == 240
    assert not set(remote["pid"]) & set(local["pid"])
    for pid in set(remote["pid"]):
        assert [len(list(cluster_run.glob(f"{kind}-{pid}-*"))) for kind in ("trace", "jit")] == [1, 1]


def test_a_dead_dask_worker_costs_only_the_block_that_keeps_killing_it(cluster_run):
    result = Study.open(cluster_run / "deadly")
    assert (cluster_run / "died").exists()
    assert result.n_finished.tolist() == [10, 0, 10, 10]
    assert [(one.cell, one.error[:12]) for one in result.failures] == [({"n": 20}, "KilledWorker")]
