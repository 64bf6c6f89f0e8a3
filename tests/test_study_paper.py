"""The files in studies/, at a small size, against closed forms and the reference values."""

import importlib
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import kphi_jax as kp

ROOT = Path(__file__).parent.parent
REFERENCE = json.loads((ROOT / "tests" / "data" / "paper_values.json").read_text())

pytestmark = pytest.mark.filterwarnings("ignore::kphi_jax.KPhiWarning")


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "studies")
    return importlib.import_module


def t3(counts):
    """n K_2 at the tau = 2 estimate of model (4), in closed form, and the fitted probabilities."""
    shares = counts / counts.sum(axis=-1, keepdims=True)
    theta = (shares @ [1, -1, -1, 1]).clip(0, 1)[..., None]
    probs = ([2, 1, 1, 0] + theta * [1, -1, -1, 1]) / 4
    return counts.sum(axis=-1) * ((shares - probs) ** 2).sum(axis=-1), probs


def test_section_3_1_against_closed_forms(load, tmp_path):
    section, linkage, seen = load("section_3_1"), kp.models.linkage(), []

    def trial(rng, size, model, n):
        seen.append(linkage.sample({"theta": 0.5}, n, size=size, rng=np.random.default_rng(1)))
        return section.trial(np.random.default_rng(1), size, model, n)

    grid = {"model": {"(4)": linkage, "(6)": linkage}, "n": [200]}
    result = kp.Study(trial, grid, n_replicates=100, seed=0, block=100).run()
    counts, ours = seen[0], result.to_frame(model="(4)")

    observed, probs = t3(counts)
    resampled, _ = t3(np.random.default_rng(2).multinomial(200, probs, (4000, 100)))
    pvalues = (resampled >= observed - 1e-9).mean(axis=0)
    assert np.abs(ours["T3 boot"] - pvalues).max() < 0.07
    assert abs(np.mean(ours["T3 boot"] - pvalues)) < 0.006

    # T3 is the squared length of the residual outside the model's one direction.
    outside = np.eye(4) - np.outer([1, -1, -1, 1], [1, -1, -1, 1]) / 4
    weights = np.array([np.linalg.eigvalsh(outside @ (np.diag(p) - np.outer(p, p)) @ outside)[2:] for p in probs])
    np.testing.assert_allclose(ours["T3 a"], stats.chi2.sf(observed / weights.mean(axis=1), 2), atol=1e-7)
    np.testing.assert_allclose(ours["T3 b"], stats.chi2.sf(observed / weights.max(axis=1), 2), atol=1e-7)

    linear = counts[:, 0] - 2 * (counts[:, 1] + counts[:, 2]) - counts[:, 3]
    ml = linkage.probs(theta=(linear + np.sqrt(linear**2 + 1600 * counts[:, 3])) / 400)
    t1 = 200 * ((counts / 200 - ml) * np.log(counts / 200 / ml)).sum(axis=1)
    np.testing.assert_allclose(ours["T1 asym"], stats.chi2.sf(t1, 2), atol=1e-6)
    assert np.abs(ours["T1 boot"] - ours["T1 asym"]).max() < 0.1
    assert np.abs(ours["T2 boot"] - ours["T2 asym"]).max() < 0.12

    pytest.importorskip("matplotlib")
    first, *_ = load("report_3_1").write(result, tmp_path)
    assert f"| T3 boot | {stats.kstest(ours['T3 boot'], 'uniform').pvalue:.4f} |" in first
    assert len(list(tmp_path.glob("*.png"))) == 2


@pytest.mark.parametrize("eps", [0, 0.25, 0.5, 0.75, 1])
def test_tables_6_and_7_have_the_reference_values(load, eps):
    report, taus = load("report_4_1"), [1, 1.5, 2]
    divergences = [kp.KPhi(tau) for tau in taus]
    first = REFERENCE["d_table6_C1"][f"eps_{eps}"]["estimator_tau_2_as_in_paper"]
    np.testing.assert_allclose(
        report.c1(eps, divergences), [first[f"statistic_tau_{t}"]["ratio"] for t in taus], atol=1e-7
    )
    for m in (4, 10, 20):
        second = REFERENCE["d_table7_C2"][f"eps_{eps}"][f"m_{m}"]
        np.testing.assert_allclose(
            report.c2(eps, divergences, m), [second[f"tau_{t}"]["ratio"] for t in taus], atol=1e-7
        )


def test_section_4_1_has_the_power_that_the_population_values_predict(load):
    result = kp.Study(
        load("section_4_1").trial, {"n": [500], "eps": [0.25, 1]}, n_replicates=400, seed=0, block=400
    ).run()
    at_tau_2 = {
        "K": [
            REFERENCE["d_table6_C1"][f"eps_{eps}"]["estimator_tau_2_as_in_paper"]["statistic_tau_2"]
            for eps in (0.25, 1)
        ],
        "W, m = 10": [REFERENCE["d_table7_C2"][f"eps_{eps}"]["m_10"]["tau_2"] for eps in (0.25, 1)],
    }
    for name, populations in at_tau_2.items():
        for winner, (eps, population) in enumerate(zip((0.25, 1), populations, strict=True)):
            chosen = result.values(name, eps=eps)[:, 10]
            assert np.mean(chosen == winner) == pytest.approx(
                stats.norm.sf(1.96 - 500**0.5 * abs(population["ratio"])), abs=0.12
            )
            assert not np.any(chosen == 1 - winner)
    second, *_ = load("report_4_1").write(result, None)
    assert f"| 1 | K | exponential | {100 * np.mean(result.values('K', eps=1)[:, 0] == 1):.2f} |" in second
