"""The folder: its format, what it refuses, and what it survives."""

import errno
import functools
import hashlib
import json
import os
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import kphi_jax as kp
from kphi_jax.study import Study, files

FORMAT_1 = Path(__file__).parent / "data" / "study_format_1"


def draw(rng, size, n):
    return {"x": n + rng.random(size)}


def study(trial=draw, **options):
    return Study(trial, {"n": [1, 2]}, **{"n_replicates": 12, "seed": 5, "block": 4} | options)


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def blocks_in(folder):
    return sorted(folder.glob("blocks/*/*.npz"))


def sha256(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def test_the_files_and_streams_are_as_documented(tmp_path):
    study(version="a").run(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest.pop("sha256") == sha256(manifest)
    assert (manifest["format"], manifest["seed"], manifest["block"], manifest["version"]) == (1, 5, 4, "a")
    key = sha256({"n": sha256(2)})[:32]
    path = tmp_path / "blocks" / key / "00000001.npz"
    stream = np.random.SeedSequence(5, spawn_key=[*np.frombuffer(bytes.fromhex(key), ">u4").tolist(), 1])
    with np.load(path, allow_pickle=False) as block:
        np.testing.assert_array_equal(block["x"], 2 + np.random.default_rng(stream).random(4))
        assert json.loads(block["block.json"])["platform"]["jax"] == jax.__version__
    data, address = path.read_bytes(), f"{sha256([5, 4, 'a', None])}/{key}/1\n"
    assert data[-64:].decode() == hashlib.sha256(address.encode() + data[:-64]).hexdigest()
    assert Study.open(tmp_path).platforms[0]["device"] == jax.devices()[0].device_kind


def test_a_study_stored_in_format_1_opens_and_continues(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "store", tmp_path / "store")
    stored = Study.open(folder)
    frame = stored.to_frame()
    assert frame["count"].tolist() == [10, 11, 10, 20, 21]
    assert frame.loc[0, ["model", "divergence", "probs", "law"]].tolist() == [
        "linkage",
        "KPhi(1.5)",
        (0.25, 0.75),
        "flat",
    ]
    assert [str(failure)[:14] for failure in stored.failures] == ["block 1 of n=2"]
    before = {path: path.read_bytes() for path in blocks_in(folder)}
    continued = runpy.run_path(str(FORMAT_1 / "study.py"))["study"].run(folder)
    assert continued.complete
    assert len(blocks_in(folder)) == 4  # the cells were recognised
    assert all(path.read_bytes() == data for path, data in before.items())
    fresh = runpy.run_path(str(FORMAT_1 / "study.py"))["study"].run()
    pd.testing.assert_frame_equal(fresh.to_frame()[:5], frame)


def draw_again(rng, size, n):
    return {"x": n - rng.random(size)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 6}, "its seed is 5, not 6"),
        ({"block": 3}, "its block is 4, not 3"),
        ({"version": 2}, "its version is None, not 2"),
        ({"trial": draw_again}, r"source text of the trial has changed .*n - rng"),
    ],
)
def test_another_studys_folder_is_refused_and_untouched(options, message, tmp_path):
    study().run(tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match=message):
        study(n_replicates=99, **options).run(tmp_path)
    assert snapshot(tmp_path) == before


def test_a_version_stands_in_for_the_source(tmp_path):
    first = study(version="v1").run(tmp_path)
    before = snapshot(tmp_path)
    pd.testing.assert_frame_equal(study(draw_again, version="v1").run(tmp_path).to_frame(), first.to_frame())
    assert snapshot(tmp_path) == before


class Scaled:
    def __call__(self, rng, size, n, scale=1):
        return {"x": scale * rng.random(size)}


def without_text(expression):
    names = {}
    exec(f"def trial(rng, size, n): return {{'x': {expression}}}", names)
    return names["trial"]


def test_every_kind_of_trial_is_recognised(tmp_path):
    short = study(lambda rng, size, n: {"x": rng.random(size)}, n_replicates=4)
    longer = study(lambda rng, size, n: {"x": rng.random(size)}, n_replicates=8)
    other = study(lambda rng, size, n: {"x": -rng.random(size)}, n_replicates=8)
    kinds = [
        (short, longer, other),
        [study(without_text(f"rng.random(size) + {shift}")) for shift in (1, 1, 2)],
        [study(functools.partial(Scaled(), scale=scale)) for scale in (1, 1, 2)],
    ]
    for number, (first, same, changed) in enumerate(kinds):
        first.run(tmp_path / str(number))
        assert same.run(tmp_path / str(number)).complete
        with pytest.raises(ValueError, match="source text"):
            changed.run(tmp_path / str(number))


def test_a_changed_constant_around_the_trial_is_warned_of(tmp_path):
    def made(scale):
        def helper(values):
            return scale * values

        return study(lambda rng, size, n: {"x": helper(rng.random(size))})

    made(1).run(tmp_path)
    assert made(1).run(tmp_path).notes == ()
    with pytest.warns(kp.KPhiWarning, match="uses scale, which changed"):
        made(2).run(tmp_path)


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, other: b"",
        lambda data, other: data[: len(data) // 2],
        lambda data, other: flipped(data, data.index(b"NUMPY") + 130),
        lambda data, other: flipped(data, len(data) - 90),
        lambda data, other: other,
    ],
)
def test_a_damaged_block_is_noticed_and_redone(damage, tmp_path):
    earlier = study().run(tmp_path)
    victim, neighbour, *_ = blocks_in(tmp_path)
    original = victim.read_bytes()
    victim.write_bytes(damage(original, neighbour.read_bytes()))
    untouched = [path.stat().st_mtime_ns for path in blocks_in(tmp_path)[1:]]
    with pytest.raises(ValueError, match="damaged or gone"):
        earlier.mean("x")
    assert "6 of 6 blocks" in repr(earlier)
    with pytest.warns(kp.KPhiWarning, match="damaged blocks"):
        assert len(Study.open(tmp_path).to_frame()) == 20
    assert study().run(tmp_path).notes == ("blocks that were found damaged and run again: 1",)
    assert victim.read_bytes() == original
    assert [path.stat().st_mtime_ns for path in blocks_in(tmp_path)[1:]] == untouched


def test_a_full_disk_loses_nothing_that_was_saved(tmp_path, monkeypatch):
    def filling(path, mode):
        if mode == "wb" and len(blocks_in(tmp_path)) == 2:
            Path(path).write_bytes(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        return open(path, mode)

    monkeypatch.setattr(files, "open", filling, raising=False)
    with pytest.raises(OSError, match=r"No space left.*saved so far are kept") as raised:
        study().run(tmp_path)
    monkeypatch.undo()
    assert (raised.value.errno, list(tmp_path.rglob(".*"))) == (errno.ENOSPC, [])
    assert Study.open(tmp_path).n_finished.sum() == 8
    pd.testing.assert_frame_equal(study().run(tmp_path).to_frame(), study().run().to_frame())


def test_only_old_partial_files_are_removed(tmp_path):
    study().run(tmp_path)
    old, young = (blocks_in(tmp_path)[0].with_name(f".partial-{name}") for name in "ab")
    old.touch(), young.touch(), os.utime(old, (0, 0))
    assert study().run(tmp_path).complete
    assert (old.exists(), young.exists()) == (False, True)


def test_of_two_studies_that_start_at_once_one_gets_the_folder(tmp_path):
    for attempt in range(10):
        with ThreadPoolExecutor(2) as pool:
            runs = [pool.submit(study(seed=seed).run, tmp_path / str(attempt)) for seed in (0, 1)]
        (winner,) = (seed for seed, run in enumerate(runs) if run.exception() is None)
        stored = Study.open(tmp_path / str(attempt))
        assert (stored.seed, stored.complete) == (winner, True)


def test_a_file_system_without_links_works(tmp_path, monkeypatch):
    def unsupported(*paths):
        raise OSError(errno.EPERM, "no links")

    monkeypatch.setattr(os, "link", unsupported)
    assert study().run(tmp_path).complete


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "has format 2.*upgrade"),
        ('"seed": 5', '"seed": 6', "damaged"),
        ("{", "", "damaged"),
    ],
)
def test_a_later_or_damaged_manifest_is_refused(old, new, message, tmp_path):
    study().run(tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    before = snapshot(tmp_path)
    for attempt in (Study.open, study().run):
        with pytest.raises(ValueError, match=message):
            attempt(tmp_path)
    assert snapshot(tmp_path) == before


def test_a_damaged_grid_is_restored_by_a_run(tmp_path):
    study().run(tmp_path)
    grid = tmp_path / "grid.json"
    grid.write_text(grid.read_text().replace('"label": 2', '"label": 3'))
    with pytest.raises(ValueError, match=r"grid.json is missing or damaged"):
        Study.open(tmp_path)
    study().run(tmp_path)
    assert Study.open(tmp_path).cells == [{"n": 1}, {"n": 2}]


def test_other_peoples_files_are_no_study(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(ValueError, match=r"holds thesis.tex but no study"):
        study().run(tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        study().run(tmp_path / "thesis.tex")
    with pytest.raises(ValueError, match="there is no study"):
        Study.open(tmp_path / "absent")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_blocks_from_two_platforms_are_noted(tmp_path, monkeypatch):
    study().run(tmp_path, shard=(0, 2))
    here = Study.open(tmp_path).platforms[0]
    monkeypatch.setattr("kphi_jax.study.job.this_platform", lambda: here | {"device": "abacus"})
    assert study().run(tmp_path).notes == ("the blocks come from 2 platforms, which differ in device",)


def test_folders_of_one_study_are_merged_by_copying(tmp_path):
    for number in (0, 1):
        study().run(tmp_path / str(number), shard=(number, 2))
    shutil.copytree(tmp_path / "1" / "blocks", tmp_path / "0" / "blocks", dirs_exist_ok=True)
    pd.testing.assert_frame_equal(Study.open(tmp_path / "0").to_frame(), study().run().to_frame())
