"""Error rates and power of the model comparisons, in seeded simulations. docs/selection.md reports the output.

python benchmarks/selection_size.py [section ...] [--replicates 10000]
"""

import argparse
import functools
import inspect
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import stats

import kphi_jax as kp

Row = dict[str, Any]

EDGES = np.array([0, 0.1, 1, 3, np.inf])
MEANLOG, SDLOG = -0.3466, 0.8326
FAMILIES = kp.families.LogNormal(), kp.families.Exponential()
METHODS = ("paper", "nondegenerate")
# The shares of the exponential at which the two families are equally far off, by the judge's tau.
TIED_FOR_K = {1: 0.4797005654732476, 1.5: 0.5311311631733924, 2: 0.5828609080130152}
TIED_FOR_W = {1: 0.5354635189818724, 1.5: 0.5296014419436822, 2: 0.5240258116416896}  # with 10 bins

CELLS, OBSERVATIONS = 30, 5000
# Orthonormal, and orthogonal to the constant.
DIRECTIONS = np.sqrt(2 / CELLS) * np.cos(np.pi * np.outer(np.arange(1, CELLS), np.arange(CELLS) + 0.5) / CELLS)


def percent(events: np.ndarray) -> str:
    return f"{100 * np.mean(events):.2f}"


def winners(result: Any) -> str:
    return f"{percent(result.preferred == 0)} + {percent(result.preferred == 1)} = {percent(result.preferred >= 0)}"


def mixture_samples(rng: np.random.Generator, share: float, shape: tuple[int, int]) -> np.ndarray:
    return np.where(rng.random(shape) < share, rng.exponential(size=shape), rng.lognormal(MEANLOG, SDLOG, shape))


@functools.cache
def binned_models() -> list[kp.Model]:
    return [kp.models.binned(family, EDGES) for family in FAMILIES]


def mixture_fits(rng: np.random.Generator, share: float, n: int, replicates: int) -> list[kp.Fit]:
    cdf = share * stats.expon.cdf(EDGES) + (1 - share) * stats.lognorm.cdf(EDGES, SDLOG, scale=np.exp(MEANLOG))
    counts = rng.multinomial(n, np.diff(cdf), replicates)
    return [kp.fit(model, counts, kp.KPhi(2)) for model in binned_models()]


@functools.cache
def linear_model(first: int, stop: int) -> kp.Model:
    """The uniform distribution, free to move along the directions from `first` up to `stop`."""

    @kp.model(theta=kp.Real(stop - first), start={"theta": 0.0})
    def linear(theta: Any) -> Any:
        cells = jnp.maximum(1 / CELLS + jnp.dot(theta, DIRECTIONS[first:stop]), 1e-6)  # no fit comes near this floor
        return cells / cells.sum()

    return linear


def linear_fits(
    rng: np.random.Generator, moves: dict[int, float], spans: list[tuple[int, int]], replicates: int, divergence: Any
) -> list[kp.Fit]:
    """`moves` places the truth, in standard errors along some of the directions."""
    truth = np.full(CELLS, 1 / CELLS) + sum(c * DIRECTIONS[i] for i, c in moves.items()) / np.sqrt(CELLS * OBSERVATIONS)
    counts = rng.multinomial(OBSERVATIONS, truth, replicates)
    return [kp.fit(linear_model(*span), counts, divergence, n_starts=1) for span in spans]  # the problem is convex


def both_methods(fits: list[kp.Fit], judge: Any = None) -> Row:
    return {method: winners(kp.compare(*fits[:2], judge, method=method)) for method in METHODS}


def kept(fits: list[kp.Fit]) -> Row:
    """For models that are all equally close: how often the one that is kept least often is kept."""
    shares = {method: kp.select(fits, method=method).kept.mean(axis=0).min() for method in METHODS}
    return {f"select keeps, {method}": percent(share) for method, share in shares.items()}


def size_of_k(rng: np.random.Generator, replicates: int) -> Iterator[Row]:
    """False winners (lognormal + exponential) where the two are equally far off."""
    for tau, share in TIED_FOR_K.items():
        for n in (100, 1000, 30_000):
            yield {"tau": tau, "n": n} | both_methods(mixture_fits(rng, share, n, replicates), kp.KPhi(tau))


def size_of_w(rng: np.random.Generator, replicates: int) -> Iterator[Row]:
    """False winners (lognormal + exponential) of compare_pit with 10 bins."""
    for tau, share in TIED_FOR_W.items():
        for n in (100, 1000, 5000):
            result = kp.compare_pit(mixture_samples(rng, share, (replicates, n)), *FAMILIES, kp.KPhi(tau), bins=10)
            yield {"tau": tau, "n": n, "kernel": winners(result), "mean sigma": f"{result.sigma.mean():.4f}"}
    x = mixture_samples(rng, TIED_FOR_W[2], (replicates // 5, 1000))
    result = kp.compare_pit(x, *FAMILIES, kp.KPhi(2), bins=10, variance="bootstrap", n_resamples=100, rng=rng)
    yield {
        "tau": 2,
        "n": 1000,
        "samples": len(x),
        "bootstrap": winners(result),
        "mean sigma": f"{result.sigma.mean():.4f}",
    }
    x = rng.exponential(size=(replicates // 5, 1000))
    result = kp.compare_pit(x, kp.families.Weibull(), FAMILIES[1], kp.KPhi(2), bins=10)
    yield {"overlap": "Weibull against the true exponential", "samples": len(x), "kernel": winners(result)}


def nested(rng: np.random.Generator, replicates: int) -> Iterator[Row]:
    """False winners (smaller + larger) when both models are true. select also gets a third model that is true."""
    for divergence in (kp.KPhi(2), kp.ML()):
        for extra in (1, 20):
            fits = linear_fits(rng, {}, [(0, 1), (0, 1 + extra), (1, 6)], replicates, divergence)
            yield {"by": divergence, "extra": extra} | both_methods(fits) | kept(fits)


def near_overlap(rng: np.random.Generator, replicates: int) -> Iterator[Row]:
    """False winners (1 parameter + 20 others), with the truth c standard errors along a direction of each model.

    select also gets a third model, with 5 parameters, that is as far off as they are.
    """
    for c in (0, 1, 2, 3, 4, 6, 10, 20):
        fits = linear_fits(rng, {0: c, 1: c}, [(0, 1), (1, 21), (1, 6)], replicates, kp.KPhi(2))
        yield {"c": c} | both_methods(fits) | kept(fits)


def power(rng: np.random.Generator, replicates: int) -> Iterator[Row]:
    """Winners (first + second) when one model is closer."""
    for share, truth in ((0, "lognormal"), (1, "exponential")):
        for n in (100, 250, 1000):
            yield {"truth": truth, "n": n} | both_methods(mixture_fits(rng, share, n, replicates))
    cases = {
        "1 against 1 extra": ([(0, 1), (0, 2)], 1),
        "1 against 20 extra": ([(0, 1), (0, 21)], 1),
        "1 against 20 others, the 20 closer": ([(0, 1), (1, 21)], 1),
        "1 against 20 others, the 1 closer": ([(0, 1), (1, 21)], 0),
    }
    for name, (spans, direction) in cases.items():
        for c in (3, 6):
            yield {"models": name, "c": c} | both_methods(
                linear_fits(rng, {direction: c}, spans, replicates, kp.KPhi(2))
            )


def restrictions(rng: np.random.Generator, replicates: int) -> Iterator[Row]:
    """The size of compare_nested: the exponential within the Weibull, and on the boundary of the Lomax."""
    edges = np.array([0, 0.25, 0.5, 1, 1.5, 2.5, np.inf])
    counts = rng.multinomial(500, np.diff(stats.expon.cdf(edges)), replicates)
    small = kp.fit(kp.models.binned(FAMILIES[1], edges), counts, kp.KPhi(2))
    for family in (kp.families.Weibull(), kp.families.Lomax()):
        large = kp.fit(kp.models.binned(family, edges), counts, kp.KPhi(2))
        row = {"within": family.name}
        for method in ("bootstrap", "limit"):
            result = kp.compare_nested(small, large, method=method, n_resamples=199, rng=rng)
            row[method] = "NaN" if np.isnan(result.pvalue).all() else percent(result.rejected)
        yield row


def seconds(call: Callable[[], Any]) -> str:
    call()  # compiles
    began = time.process_time()
    call()
    return f"{time.process_time() - began:.3f}"


def speed(rng: np.random.Generator, replicates: int) -> Iterator[Row]:
    """CPU seconds for all replicates, after compilation and without the fits of binned models."""
    fits, x = mixture_fits(rng, 0.5, 1000, replicates), mixture_samples(rng, 0.5, (replicates, 1000))
    taus, weights = [kp.KPhi(1 + i / 10) for i in range(11)], rng.random((100 * replicates, 3))
    calls = {
        "compare, paper": lambda: kp.compare(*fits, method="paper"),
        "compare": lambda: kp.compare(*fits),
        "compare_pit, n = 1000": lambda: kp.compare_pit(x, *FAMILIES, taus[-1], bins=10),
        "compare_pit_grid, 11 x 4": lambda: kp.compare_pit_grid(x, *FAMILIES, taus, bins=[4, 10, 15, 20]),
        f"weighted_chi2, {len(weights):,} rows of 3": lambda: kp.weighted_chi2(weights).sf(3.0),
    }
    for name, call in calls.items():
        yield {"call": name, "seconds": seconds(call)}


def sparse(rng: np.random.Generator, replicates: int) -> Iterator[Row]:
    """False winners of compare_pit with 100 values in 20 bins, where the families are all but equally far off."""
    x, taus = mixture_samples(rng, 0.4833, (replicates // 5, 100)), [kp.KPhi(tau) for tau in (1, 1.1, 1.2, 1.5, 2)]
    grids = {
        variance: kp.compare_pit_grid(x, *FAMILIES, taus, bins=[20], variance=variance, n_resamples=100, rng=rng)
        for variance in ("kernel", "bootstrap")
    }
    for tau in taus:
        yield {"by": tau, "samples": len(x)} | {variance: winners(grid[tau, 20]) for variance, grid in grids.items()}


SECTIONS = {
    one.__name__: one for one in (size_of_k, size_of_w, nested, near_overlap, power, restrictions, speed, sparse)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--replicates", type=int, default=10_000)
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")
    warnings.simplefilter("ignore", kp.KPhiWarning)  # small samples have empty cells
    print(f"Rates are in percent. One of 5 has a standard error of {100 * np.sqrt(0.0475 / options.replicates):.2f}.")
    for seed, (name, section) in enumerate(SECTIONS.items()):
        if name in (options.sections or SECTIONS):
            print(f"\n{name}: {inspect.getdoc(section)}")
            for row in section(np.random.default_rng(seed), options.replicates):
                print("  " + " | ".join(f"{heading}: {value}" for heading, value in row.items()), flush=True)


if __name__ == "__main__":
    main()
