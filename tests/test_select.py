import json
import pickle

import numpy as np
import pytest
from scipy import stats
from test_compare import CELLS, DIRECTIONS, N, inbred, linear_fits, margin, random_mating

import kphi_jax as kp
from kphi_jax.inference.selection.multiplicity import largest_exceeds

COUNTS = [90, 20, 90, 50, 50]
SPANS = [(0, 1), (1, 21), (0, 2)]


def fixed_model(probs):
    return kp.model()(lambda: probs)


def mating_fits(counts):
    models = {"random": random_mating, "inbred": inbred, "skewed": inbred.fix(p=0.45)}
    return {name: kp.fit(model, counts, kp.ML()) for name, model in models.items()}


def test_pvalues_are_those_of_compare_adjusted():
    fits = mating_fits(COUNTS)
    result = kp.select(fits)
    for i, fit in enumerate(fits.values()):
        others = [kp.compare(fit, other).statistic for other in fits.values() if other is not fit]
        np.testing.assert_allclose(np.delete(result.pairwise[i], i), others, atol=1e-12)
        assert result.pvalues[i] == pytest.approx(min(2 * stats.norm.sf(max(others)), 1))
    assert result.confidence_set == ("inbred", "skewed")
    np.testing.assert_array_equal(result.ranks, [3, 1, 2])


def test_the_papers_method_uses_the_joint_normal_law():
    counts, cells = np.array([30, 45, 25]), np.array([[0.4, 0.3, 0.3], [0.3, 0.5, 0.2], [0.25, 0.4, 0.35]])
    result = kp.select([kp.fit(fixed_model(probs), counts, kp.ML()) for probs in cells], method="paper")
    for i in range(3):
        ratios = np.log(np.delete(cells, i, axis=0) / cells[i])
        covariance = np.cov(ratios, fweights=counts, ddof=0)
        deviations = np.sqrt(np.diag(covariance))
        worst = np.max(ratios @ counts / deviations) / 10
        law = stats.multivariate_normal(cov=covariance / np.outer(deviations, deviations))
        assert result.pvalues[i] == pytest.approx(1 - law.cdf([worst, worst]), abs=1e-5)


def test_the_bound_on_the_largest_normal_variable():
    rng = np.random.default_rng(0)
    loadings = rng.standard_normal((5, 3)) + 1
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    simulated = np.mean((rng.standard_normal((400_000, 3)) @ loadings.T).max(axis=1) > 2)
    matrices = np.stack([loadings @ loadings.T, np.ones((5, 5)), np.full((5, 5), np.nan)])
    bound, identical, unknown = largest_exceeds(np.full(3, 2.0), matrices)
    assert simulated - margin(simulated, 400_000) < bound < 1.1 * simulated
    np.testing.assert_allclose([identical, unknown], np.array([1, 5]) * stats.norm.sf(2))


@pytest.mark.parametrize("moves", [[0], [3, 0, 3], [8, 0, 8]])
def test_a_closest_model_is_kept_at_and_near_an_overlap(moves):
    fits = linear_fits(moves, SPANS, 1000)
    result = kp.select(fits)
    assert result.kept.mean(axis=0).min() >= 0.95 - margin(0.05, 1000)
    assert result.kept[result.ranks == 1].all()
    assert kp.select(fits, method="paper").kept[:, 0].mean() < 0.92


def test_a_model_that_is_further_off_is_dropped():
    kept = kp.select(linear_fits([10], SPANS, 300)).kept.mean(axis=0)
    assert kept[1] < 0.05 and kept[[0, 2]].min() > 0.95


@pytest.mark.parametrize("method", ["paper", "nondegenerate"])
def test_the_adjustment_is_needed_and_enough(method):
    # Four fixed models, equally far from the uniform truth in orthogonal directions.
    counts = np.random.default_rng(1).multinomial(N, np.full(CELLS, 1 / CELLS), 4000)
    fits = [kp.fit(fixed_model(1 / CELLS + 0.03 * direction), counts, kp.KPhi(2)) for direction in DIRECTIONS[:4]]
    result = kp.select(fits, method=method)
    assert 0.035 < 1 - result.kept.mean() < 0.05 + margin(0.05, 4000)
    assert np.mean(np.nanmax(result.pairwise, axis=2) > stats.norm.isf(0.05)) > 0.1


def test_a_penalty_gives_the_criterions_ranking():
    fits = list(mating_fits([86, 20, 94, 48, 52]).values())
    result = kp.select(fits, method="paper", penalty="bic")
    np.testing.assert_allclose(600 * (result.scores - result.scores[0]), [fit.bic - fits[0].bic for fit in fits])
    np.testing.assert_array_equal(result.ranks, [3, 2, 1])
    np.testing.assert_array_equal(kp.select(fits, method="paper").ranks, [3, 1, 2])


def test_copies_of_one_fit_are_all_kept():
    fit = mating_fits(COUNTS)["inbred"]
    result = kp.select([fit] * 3)
    assert result.kept.all() and (result.pvalues == 1).all() and (result.ranks == 1).all()
    assert "coincide" in repr(result)


def test_a_model_that_cannot_be_tested_is_kept_with_a_reason():
    with pytest.warns(kp.KPhiWarning):
        fits = mating_fits([COUNTS, [0] * 5, [50, 0, 0, 9, 0]])
    with pytest.warns(kp.KPhiWarning, match="no observations.*boundary") as caught:
        result = kp.select(fits)
    assert len(caught) == 1
    np.testing.assert_array_equal(result.kept, [[False, True, True], [True] * 3, [True] * 3])
    assert np.isnan(result.pvalues[1:]).all()
    assert list(result.to_frame()["kept(random)"]) == [False, True, True]
    assert "ranked first" in repr(result)
    with pytest.raises(ValueError, match="kept"):
        _ = result.confidence_set


def test_the_table_and_exports():
    result = kp.select(mating_fits(COUNTS))
    assert result.table()["model"] == ["inbred", "skewed", "random"]
    assert "p=0.5" in repr(result) and "skewed" in result._repr_html_()
    assert json.loads(json.dumps(result.to_dict()))["params"]["inbred"]["p"] == pytest.approx(0.5)
    assert pickle.loads(pickle.dumps(result)).confidence_set == result.confidence_set


def test_bad_input():
    fits = list(mating_fits(COUNTS).values())
    with pytest.raises(ValueError, match="at least two"):
        kp.select(fits[:1])
    with pytest.raises(TypeError, match="list of fits"):
        kp.select(fits[0])
    with pytest.raises(TypeError, match=r"fits\[3\]"):
        kp.select([*fits, inbred])
    with pytest.raises(ValueError, match=r"fits\[3\] are fits to different counts"):
        kp.select([*fits, kp.fit(inbred, [1] * 5, kp.ML())])
