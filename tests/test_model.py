import math

import cloudpickle
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammainc, ndtr
from zoo import die, linkage, three_alleles, two_samples

import kphi_jax as kp

UNIT = kp.Interval(0, 1)


def test_derivatives_match_those_worked_by_hand():
    a, b, c = 0.5, 0.3, 0.2
    d1 = [[2 * a, 0, -2 * c, 2 * b, 2 * (c - a), -2 * b], [0, 2 * b, -2 * c, 2 * a, -2 * a, 2 * (c - b)]]
    mixed = [0, 0, 2, 2, -2, -2]
    np.testing.assert_allclose(three_alleles.d1(t=[a, b, c]), d1, atol=1e-15)
    np.testing.assert_allclose(
        three_alleles.d2(t=[a, b, c]), [[[2, 0, 2, 0, -4, 0], mixed], [mixed, [0, 2, 2, 0, 0, -4]]]
    )


def test_probs_takes_a_batch_and_gives_float64():
    probs = linkage.probs(theta=[0.1, 1])
    np.testing.assert_allclose(probs, [[0.525, 0.225, 0.225, 0.025], [0.75, 0, 0, 0.25]], rtol=1e-15)


def test_a_model_without_parameters():
    fit = kp.fit(die, [48, 35, 17], kp.CressieRead(1))
    assert (fit.params, fit.se, fit.df, fit.cov().shape) == ({}, {}, 2, (0, 0))
    assert kp.gof(fit, rng=0).statistic == pytest.approx(4 / 50 + 25 / 30 + 9 / 20)


def test_sample_broadcasts_and_keeps_group_totals():
    counts = two_samples.sample({"p": [0, 0.5, 1]}, [10, 7], size=(2, 3), rng=1)
    assert counts.shape == (2, 3, 5)
    assert (counts[..., :3].sum(-1) == 10).all() and (counts[..., 3:].sum(-1) == 7).all()
    assert counts[0, 0].tolist() == [0, 0, 10, 0, 7] and counts[1, 2].tolist() == [10, 0, 0, 7, 0]
    assert linkage.sample({"theta": 0.5}, [3, 0, 9]).sum(-1).tolist() == [3, 0, 9]


@pytest.mark.parametrize(
    ("options", "function", "error", "cause"),
    [
        ({"t": UNIT, "cells": "abc"}, lambda t: jnp.array([t, 1 - t]), ValueError, "2 cells, but cells= has 3"),
        ({"t": UNIT, "groups": [2, 2]}, lambda t: jnp.array([t, 1 - t]), ValueError, "adds up to 4"),
        ({"t": UNIT}, lambda t: jnp.array([[t, 1 - t]]), ValueError, r"shape \(1, 2\)"),
        ({"t": UNIT}, lambda t: jnp.array([t - 0.5, 1.5 - t]), ValueError, "cell 0 .* negative"),
        ({}, lambda: [0.5, 0.3, 0.1], ValueError, "sum to 0.9, .*0.1 is missing"),
        ({"t": UNIT}, lambda t: jnp.array([t, 1 - t, t, 1 - t]), ValueError, "groups="),
        ({"t": UNIT}, lambda t: jnp.array([jnp.sqrt(t - 0.5), 1 - jnp.sqrt(t - 0.5)]), ValueError, "NaN"),
        ({"t": UNIT}, lambda t: [math.sqrt(t), 1 - math.sqrt(t)], TypeError, "jax.numpy"),
        ({"t": UNIT}, lambda t: jnp.array([jnp.round(t), 1 - jnp.round(t)]), ValueError, "always 0"),
        (
            {"s": kp.Positive()},
            lambda s: jnp.diff(ndtr(np.array([-np.inf, 1, np.inf]) / s)),
            ValueError,
            "derivative .* NaN",
        ),
        (
            {"a": kp.Positive()},
            lambda a: jnp.array([gammainc(a, 1.0), 1 - gammainc(a, 1.0)]),
            ValueError,
            "gammainc.*kphi_jax",
        ),
        ({"t": UNIT}, lambda u: jnp.array([u, 1 - u]), TypeError, "do not match"),
        ({"t": (0, 1)}, lambda t: jnp.array([t, 1 - t]), TypeError, "needs a domain"),
        ({"t": UNIT, "start": {"t": 2}}, lambda t: jnp.array([t, 1 - t]), ValueError, r"\[0, 1\]"),
        ({"t": UNIT, "cells": "aa"}, lambda t: jnp.array([t, 1 - t]), ValueError, "repeated"),
        ({"t": kp.Real(400), "u": kp.Real(400)}, lambda t, u: t, ValueError, "limit is 500"),
    ],
)
def test_a_faulty_model_is_refused_with_its_fault(options, function, error, cause):
    with pytest.raises(error, match=cause):
        kp.fit(kp.model(**options)(function), [1, 2], kp.ML())


def test_the_users_function_runs_once():
    calls = []

    @kp.model(t=UNIT)
    def counted(t):
        calls.append(t)
        return jnp.array([t / 2, t / 2, 1 - t])

    kp.gof(kp.fit(counted, [3, 4, 5], kp.KPhi(2)), n_resamples=9, rng=0)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: linkage.probs(theta=1.5), r"\[0, 1\]"),
        (lambda: linkage.probs(rho=0.5), "parameters are"),
        (lambda: three_alleles.probs(t=[0.5, 0.3, 0.1]), "sum to one"),
        (lambda: linkage.sample({"theta": 0.5}, 2.5), "whole"),
        (lambda: linkage.sample({"theta": 0.5}, 2**53 + 2), "2\\*\\*53"),
        (lambda: linkage.sample({"theta": 0.5}, 5, size=(10**6, 10**6)), "limit"),
        (lambda: two_samples.sample({"p": 0.5}, 10), "one entry for each"),
        (lambda: kp.Interval(1, 0), "low < high"),
        (lambda: kp.Simplex(1), "at least 2"),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_an_index_past_the_end_is_refused():
    counted_from_one = kp.model(t=kp.Interval(0, 1, size=2))(lambda t: jnp.array([t[1], t[2], 2 - t[1] - t[2]]) / 2)
    with pytest.raises(ValueError, match="past the end"):
        counted_from_one.probs(t=[0.2, 0.4])
    assert jnp.arange(2)[5] == 1  # the user's own JAX is as it was


def test_models_made_in_a_loop_keep_their_own_values():
    source = "models = []\nfor k in (1, 2):\n    models.append(declare(lambda t: jnp.array([t / k, 1 - t / k])))"
    exec(source, names := {"declare": kp.model(t=kp.Interval(0, 1)), "jnp": jnp})
    enclosing = [names["declare"](lambda t: jnp.array([t / k, 1 - t / k])) for k in (1, 2)]  # noqa: B023
    for models in (names["models"], enclosing):
        assert [model.probs(t=0.5)[0] for model in models] == [0.5, 0.25]
        sent = [cloudpickle.loads(cloudpickle.dumps(model.function)) for model in models]
        assert [function(0.5)[0] for function in sent] == [0.5, 0.25]
