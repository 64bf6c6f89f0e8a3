"""The rewritten programs against `jax.vmap`, and the vectorised functions against NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special

from kphi_jax.core import vector_math
from kphi_jax.core.lanes import LANES, tiled, tiles
from kphi_jax.core.precision import float64

MATRIX = np.arange(12.0).reshape(3, 4) % 5
PICK = np.array([3, 0, 0, 2])


def moving(x):
    grid = jnp.concatenate([x[::-1], jnp.pad(x[1:3], 1), jnp.tile(x[::3], 2)]).reshape(3, 4).T
    return jnp.stack(jnp.split(grid.ravel() * x[1], 2), axis=1) ** 2


def indexing(x):
    return jnp.zeros(5).at[PICK].add(x * x[PICK]).at[np.array([1, 4])].set(jnp.sin(x[:2]))


def reducing(x):
    table = jnp.outer(x, jnp.cumsum(x))
    return jnp.einsum("ij,jk->ki", MATRIX, table).max(axis=1) * jnp.prod(table, axis=0) + lax.cumprod(x, reverse=True)


def multiplying(x):
    wide = jnp.outer(x, jnp.tile(x, 3))
    return (wide @ jnp.sin(wide).T).ravel()[:8] + jnp.einsum(
        "bi,ibj->jb", x.reshape(2, 2), wide[:, :4].reshape(2, 2, 4)
    ).ravel()


def elementary(x):
    return (
        jax.nn.softmax(x) * jax.scipy.special.ndtr(x - 1)
        + x ** x[0] * jnp.log1p(x)
        + x ** np.arange(4) / jnp.log(x + 1)
    )


def looping(x):
    def halve(state):
        inner = lax.while_loop(lambda y: y > x[0], lambda y: y / 3, state[1].sum())
        return state[0] + inner, state[1] / 2

    counted = lax.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, s[1] * x[s[0]]), (0, x))[1]
    return lax.while_loop(lambda state: state[1].max() > 0.1, halve, (0.0, x))[0] + counted


def vmapped_loop(x):
    return jax.vmap(looping)(jnp.stack([x, 2 * x, x[::-1]]))


def with_gradient(function):
    return lambda x: (function(x), jax.grad(lambda x: jnp.sum(jnp.cos(function(x))))(x))


def unknown(x):
    return jnp.sort(x) + jnp.linalg.solve(jnp.diag(x) + 1, x) + lax.scan(lambda c, y: (c * y, c), 1.0, x)[1]


@pytest.mark.parametrize("budget", [0, 10_000])
@pytest.mark.parametrize(
    "function",
    [*map(with_gradient, [moving, indexing, reducing, multiplying, elementary]), looping, vmapped_loop, unknown],
)
def test_kernels_agree_with_vmap(function, budget, monkeypatch):
    scalar, evaluate = [], tiles.evaluate
    monkeypatch.setattr(tiles, "evaluate", lambda *arguments: scalar.append(True) or evaluate(*arguments))
    points = np.random.default_rng(0).uniform(0.2, 1.5, (256, 4))
    with float64():
        kernel = tiled(lambda x, strip, common: function(x * strip + common[0]), budget=budget, plain_lanes=LANES)
        found = kernel(200, points, np.array([1.0, 0.5]), (0.1, 7))  # the 7 goes unused
        expected = jax.jit(jax.vmap(function))(points * np.repeat([1.0, 0.5], 128)[:, None] + 0.1)
    assert bool(scalar) == (budget > 0 and function not in (vmapped_loop, unknown))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(ours)[:200], np.asarray(theirs)[:200], rtol=1e-8, atol=1e-11)


WIDE = np.concatenate([10 ** np.linspace(-300, 300, 2001), np.linspace(0.5, 2, 2001), [0, np.inf, np.nan]])


@pytest.mark.parametrize(
    ("name", "reference", "x", "tolerance"),
    [
        ("log", np.log, np.append(WIDE, -1), 5e-16),
        (
            "exp",
            np.exp,
            np.append(np.linspace(-708, 709.7, 9001), [0, 1e-20, 720, -800, np.inf, -np.inf, np.nan]),
            5e-16,
        ),
        ("log1p", np.log1p, np.concatenate([WIDE, -WIDE]), 7e-16),
        ("erf", special.erf, np.concatenate([WIDE, -WIDE]), 3e-15),
        ("erfc", special.erfc, np.linspace(-6, 3, 4001), 5e-15),
        ("erfc", special.erfc, np.append(np.linspace(3, 26, 4001), [50, np.inf, np.nan]), 2e-13),
    ],
)
def test_vectorised_functions(name, reference, x, tolerance):
    with float64(), np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(vector_math.VECTORIZED[name])(x), reference(x), rtol=tolerance)


@pytest.mark.parametrize(
    ("name", "reference"),
    [("lgamma", special.gammaln), ("digamma", special.digamma), ("trigamma", lambda x: special.polygamma(1, x))],
)
def test_vectorised_gamma_functions(name, reference):
    x = np.concatenate([10 ** np.linspace(-100, 100, 2001), np.linspace(-30.123, 30, 4001), [np.nan]])
    with float64():
        np.testing.assert_allclose(jax.jit(vector_math.VECTORIZED[name])(x), reference(x), rtol=1e-12, atol=1e-14)
        assert not np.isfinite(vector_math.VECTORIZED[name](jnp.array([0.0, -3.0]))).any()


def test_vectorised_power():
    x, y = np.meshgrid([0, 1e-9, 0.3, 1, 7, -1, -2.5, np.inf, np.nan], [0, 1, 2, 3, -2, 0.5, -0.7, 11.3])
    with float64(), np.errstate(all="ignore"):
        np.testing.assert_allclose(jax.jit(vector_math.power)(x, y), x**y, rtol=1e-13)
