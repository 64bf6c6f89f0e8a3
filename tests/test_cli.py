import json
import subprocess
import sys

import pytest

from kphi_jax.cli import main

MODEL_FILE = """
import kphi_jax as kp

@kp.model(cells=["low", "high"])
def fair():
    return [0.5, 0.5]

broken = kp.model()(lambda: undefined)
"""


def test_the_main_job_in_a_new_process():
    command = [sys.executable, "-m", "kphi_jax", "gof", "linkage", "125", "18", "20", "34", "--tau", "2"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "0.614213" in done.stdout and "pvalue" in done.stdout


def test_json_and_the_number_of_alleles(capsys):
    assert main(["gof", "hardy_weinberg", "20", "31", "15", "26", "12", "0", "--ml", "--json", "--seed", "1"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert dict(zip(result["cells"], result["counts"], strict=True))["AC"] == 26
    assert result["params"]["p"] == pytest.approx([97 / 208, 73 / 208, 38 / 208])
    assert result["statistic"] == pytest.approx(11.4074500659) and result["seed"] == 1
    assert abs(result["pvalue"] - 0.0118) < 4.5 * result["mc_error"]


def test_json_has_null_for_nan(capsys):
    main(["gof", "linkage", "10", "20", "20", "0", "--tau", "2", "--json"])
    assert json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["se"] == {"theta": None}


def test_a_model_from_a_file(tmp_path, capsys):
    (tmp_path / "coins.py").write_text(MODEL_FILE)
    assert main(["gof", f"{tmp_path}/coins.py:fair", "9", "1", "--ml", "--method", "exact"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["low", "9"] in [line[:2] for line in lines] and ["pvalue", f"{22 / 1024:.6g}"] in lines
    assert main(["gof", f"{tmp_path}/coins.py:loaded", "9", "1", "--ml"]) == 2
    assert "its models: fair" in capsys.readouterr().err
    assert main(["gof", f"{tmp_path}/coins.py:broken", "9", "1", "--ml"]) == 2
    assert "NameError" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("linkage 125 -18 20 34 --tau 2", "negative"),
        ("linkage .6 .1 .1 .2 --tau 2", "proportions"),
        ("linkage 125 x 20 34 --tau 2", "'x'"),
        ("linkage 125 nan 20 34 --tau 2", "missing"),
        ("linkage 125 18 20 --tau 2", "4 cells"),
        ("linkage 0 0 0 0 --ml", "no observations"),
        ("linkage 125 18 20 34", "--tau"),
        ("linkage 125 18 20 34 --tau 2 --ml", "not allowed"),
        ("linkage 125 18 20 34 --tau 0", "positive"),
        ("linkage 125 18 20 34 --tau 2 --resamples 0", "n_resamples"),
        ("hardy_weinberg 1 2 3 4 --ml", "3, 6, 10"),
        ("poisson 1 2 3 --ml", "unknown"),
        ("nowhere.py:model 1 2 3 --ml", "no file"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause, capsys):
    assert main(["gof", *arguments.split()]) == 2
    out, err = capsys.readouterr()
    assert not out and len(err.splitlines()) == 1 and cause in err
