"""Models that the engine was not tuned on, as a user would write them, and vmapped Optimistix for any model."""

import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import peers
from jax.scipy.special import betaln, gammaln

import kphi_jax as kp

UNIT = kp.Interval(0, 1)
EDGES = np.geomspace(300, 12_000, 14)
LEVELS = np.array(list(itertools.product(range(4), range(4), range(3))))
MAIN_EFFECTS = np.array([LEVELS[:, factor] == level for factor, top in enumerate((4, 4, 3)) for level in range(1, top)])
DESIGN = np.column_stack([*MAIN_EFFECTS, LEVELS[:, 0] * LEVELS[:, 1] / 4])
WIDE_DESIGN = np.random.default_rng(0).standard_normal((1000, 50))


@kp.model(f=kp.Simplex(3))
def blood_groups(f):
    a, b, o = f
    return jnp.array([a * a + 2 * a * o, b * b + 2 * b * o, 2 * a * b, o * o])


@kp.model(extra=UNIT, rate=kp.Positive())
def inflated_poisson(extra, rate):
    k = np.arange(8)
    head = jnp.exp(k * jnp.log(rate) - rate - gammaln(k + 1.0))
    return extra * (np.arange(9) == 0) + (1 - extra) * jnp.append(head, 1 - head.sum())


@kp.model(shape=kp.Positive(), scale=kp.Positive())
def weibull_bins(shape, scale):
    return -jnp.diff(jnp.exp(-((EDGES / scale) ** shape)), prepend=1.0, append=0.0)


@kp.model(beta=kp.Real(9))
def three_way_table(beta):
    return jax.nn.softmax(DESIGN @ beta)


@kp.model(groups=[2] * 10, old=UNIT, new=UNIT, guess=kp.Interval(0, 1, size=5))
def recognition_trees(old, new, guess):
    hit, alarm = old + (1 - old) * guess, (1 - new) * guess
    return jnp.stack([hit, 1 - hit, alarm, 1 - alarm], axis=1).ravel()


@kp.model(a=kp.Positive(), b=kp.Positive())
def beta_binomial(a, b):
    k = np.arange(13.0)
    ways = gammaln(13.0) - gammaln(k + 1) - gammaln(13 - k)
    return jnp.exp(ways + betaln(k + a, 12 - k + b) - betaln(a, b))


@kp.model(beta=kp.Real(50))
def wide_table(beta):
    return jax.nn.softmax(WIDE_DESIGN @ beta)


@dataclass(frozen=True)
class Case:
    model: kp.Model
    params: dict
    n: int | list
    divergence: kp.KPhi | kp.ML
    resamples: int

    def fit(self):
        return kp.fit(self.model, self.model.sample(self.params, self.n, rng=0), self.divergence)


SIX = [
    Case(blood_groups, {"f": [0.28, 0.08, 0.64]}, 500, kp.ML(), 1_000_000),
    Case(inflated_poisson, {"extra": 0.25, "rate": 3.2}, 1000, kp.KPhi(1.3), 200_000),
    Case(weibull_bins, {"shape": 1.3, "scale": 4000}, 5000, kp.KPhi(1.8), 200_000),
    Case(three_way_table, {"beta": np.linspace(-0.4, 0.4, 9)}, 3000, kp.ML(), 100_000),
    Case(
        recognition_trees,
        {"old": 0.55, "new": 0.45, "guess": [0.15, 0.3, 0.5, 0.7, 0.85]},
        [120] * 10,
        kp.ML(),
        100_000,
    ),
    Case(beta_binomial, {"a": 2.5, "b": 3.5}, 800, kp.KPhi(2), 100_000),
]
ON_BOUNDARY = Case(inflated_poisson, {"extra": 0.0, "rate": 2.5}, 400, kp.ML(), 200_000)
WIDE = Case(wide_table, {"beta": np.linspace(-0.1, 0.1, 50)}, 10**6, kp.ML(), 4000)


def optimistix_peer(fit, chunk=2000):
    """As `peers.optimistix_vmap`: unconstrained Newton from the estimate. It returns a function of the resamples."""
    space, groups, tau = fit.model.space, fit.model.manifold.groups, getattr(fit.divergence, "tau", None)
    point, sizes = fit.rows.points[0], groups.spread(fit.totals[0])
    basis = space.plain_basis

    def statistic(free, q):
        p = fit.model.function(
            **space.unflatten(point + basis @ (free - point[space.free]) if space.in_simplex.any() else free)
        )
        if tau is None:
            return 2 * jnp.sum(sizes * q * jnp.log(jnp.where(q > 0, q, 1) / p))
        return jnp.sum(sizes * (q - p) * (q ** (tau - 1) - p ** (tau - 1))) / (tau - 1)

    def refit(q):
        solver = optimistix.Newton(peers.TOLERANCE, peers.TOLERANCE)
        gradient = jax.grad(lambda free, q: statistic(free, q) / fit.n)
        return statistic(
            optimistix.root_find(gradient, solver, point[space.free], q, max_steps=12, throw=False).value, q
        )

    @jax.jit
    def run(key):
        probs = jnp.broadcast_to(fit.probs.reshape(len(groups), -1), (chunk, len(groups), groups.sizes[0]))
        return jax.vmap(refit)(jax.random.multinomial(key, fit.totals[0], probs).reshape(chunk, -1) / sizes)

    def one(index):
        with jax.enable_x64(True):
            return np.asarray(run(jax.random.key(index)))

    def resample(count):
        if space.dimension > 2:  # batched LAPACK calls already use XLA's own pool
            return np.concatenate([one(index) for index in range(-(-count // chunk))])
        return peers.on_all_cores(one, count)

    return resample
