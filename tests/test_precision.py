"""A model's NumPy constants are shared with the user's own float32 code, and neither side may disturb the other."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import kphi_jax as kp

COUNTS = [10, 20, 30, 45, 70]


def by_month(kind):
    years, order = 2000 + np.arange(5) / 12, np.array([4, 3, 2, 1, 0])
    return {
        "array": lambda b: jax.nn.softmax(b * (jnp.asarray(years) - 2000)),
        "typed": lambda b: jax.nn.softmax(b * (jnp.asarray(years, float) - 2000)),
        "operand": lambda b: jax.nn.softmax(b * years - b * 2000),
        "nested": jax.jit(lambda b: jax.nn.softmax(b * (jnp.asarray(years) - 2000))),
        "index": lambda b: jax.nn.softmax(-b * jnp.arange(5) / 12)[order],
    }[kind]


@pytest.mark.parametrize("kind", ["array", "typed", "operand", "index"])
def test_the_users_jit_and_ours_do_not_share_constants(kind):
    first, second = by_month(kind), by_month(kind)
    expected = kp.fit(kp.model(b=kp.Real())(first), COUNTS, kp.ML())
    assert expected.params["b"] == pytest.approx(5.392959, abs=1e-6)
    assert first(jnp.ones(())).dtype == jax.jit(first)(1.0).dtype == np.float32
    jitted = jax.jit(second)
    jitted(1.0)
    assert kp.fit(kp.model(b=kp.Real())(second), COUNTS, kp.ML()).params == expected.params
    assert jitted(1.0).dtype == np.float32


def test_a_model_that_the_user_has_jitted_and_called():
    jitted = by_month("nested")
    jitted(1.0)
    assert kp.fit(kp.model(b=kp.Real())(jitted), COUNTS, kp.ML()).params["b"] == pytest.approx(5.392959, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "counts"),
    [
        (kp.models.hardy_weinberg(), [30.0, 40, 20]),
        (kp.models.independence([2, 2]), [3.0, 4, 5, 6]),
        (kp.models.abo().fix(p=[0.3, None, None]), [45.0, 13, 6, 36]),
        (kp.models.binned(kp.families.Exponential(), [0, 1, 2, np.inf]), [50.0, 30, 20]),
    ],
)
def test_the_pure_layer_takes_ready_made_models(model, counts):
    fit = kp.fit(model, [counts] * 200, kp.ML())  # enough rows to compile the model's start too

    def first_cell(counts):
        return kp.core.estimate(model, counts, kp.ML(), n_starts=2).probs[0]

    value, slopes = jax.jit(jax.value_and_grad(first_cell))(jnp.array(counts))
    step = 1e-4 * np.eye(len(counts))
    up, down = (
        kp.project(model, one / one.sum(1)[:, None], kp.ML()).probs[:, 0] for one in (counts + step, counts - step)
    )
    assert value == pytest.approx(fit.probs[0, 0], rel=1e-5)
    np.testing.assert_allclose(slopes, (up - down) / 2e-4, atol=1e-6)
