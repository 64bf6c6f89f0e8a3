"""Speed on batches of data sets, and what the study runner adds in time and memory.

python benchmarks/batches.py [batch] [overhead] [memory]
"""

import argparse
import gc
import tempfile
import time
import tracemalloc

import numpy as np
from workloads import WORKLOADS

import kphi_jax as kp
from kphi_jax.engine.parallel import cores

ROWS, RESAMPLES = 2000, 999
WORK = WORKLOADS["three_alleles"]
MODEL, DIVERGENCE, TRUTH = kp.models.hardy_weinberg(3), kp.KPhi(WORK.tau), {"p": [1 / 3, 1 / 3, 1 / 3]}


def interleaved(repeats, **contenders):
    """Each contender's wall and CPU seconds in each round, after one that compiles. Turns even out other load."""
    seconds = {name: [] for name in contenders}
    for seed in range(repeats + 1):
        for name, run in contenders.items():
            began = time.perf_counter(), time.process_time()
            run(seed)
            seconds[name].append(np.subtract((time.perf_counter(), time.process_time()), began))
    return {name: np.array(times[1:]) for name, times in seconds.items()}


def fit_and_test(counts, rng):
    return kp.gof(kp.fit(MODEL, counts, DIVERGENCE), n_resamples=RESAMPLES, rng=rng)


def batch(repeats):
    """Each row has its own n, so no two rows can share sampling tables."""
    import peers

    counts = MODEL.sample(TRUTH, WORK.n // 2 + np.arange(ROWS), rng=0)
    near = MODEL.sample(TRUTH, np.random.default_rng(0).integers(WORK.n // 2, 3 * WORK.n // 2, ROWS), rng=0)
    resamples = ROWS * RESAMPLES
    seconds = interleaved(
        repeats,
        peer=lambda seed: peers.numba_by_hand("three_alleles", resamples, seed),
        near=lambda seed: fit_and_test(near, seed),
        distinct=lambda seed: fit_and_test(counts, seed),
    )
    peer = np.median(seconds["peer"][:, 0])
    print(f"fit and gof of three_alleles: {ROWS:,} rows with {RESAMPLES} resamples each (target: 2x the peer)")
    print(f"  Numba peer, n = {WORK.n}:          {peer / resamples * 1e9:6.0f} ns a resample")
    for name, rows in {"near": near, "distinct": counts}.items():
        ours, test, n = np.median(seconds[name][:, 0]), fit_and_test(rows, 0), rows.sum(axis=1)
        print(
            f"  kphi_jax, n = {n.min()} to {n.max():<5,}:  {ours / resamples * 1e9:6.0f} ns a resample, "
            f"{peer / ours:.2f}x; {test.n_failed.sum()} failed refits, size {np.mean(test.pvalue <= 0.05):.1%}"
        )


def trial(rng, size, n):
    test = fit_and_test(MODEL.sample(TRUTH, n, size=size, rng=rng), rng)
    return {"pvalue": test.pvalue, "estimate": test.fit.params["p"], "converged": test.fit.converged}


def overhead(repeats):
    """Against the same trial called directly, which also uses every core, and stores nothing."""
    sizes, replicates = [100, 200], 10_000

    def bare(seed, size):
        rng = np.random.default_rng(seed)
        return [trial(rng, size, n) for n in sizes for _ in range(replicates // size)]

    def stored(seed):
        with tempfile.TemporaryDirectory() as folder:
            assert kp.Study(trial, {"n": sizes}, n_replicates=replicates, seed=seed).run(folder).complete

    seconds = interleaved(
        repeats, whole=lambda seed: bare(seed, replicates), blocks=lambda seed: bare(seed, 1000), stored=stored
    )
    print(f"the runner: {len(sizes)} cells of {replicates:,} replicates, {RESAMPLES} resamples (target: adds under 5%)")
    print(f"  Study.run(folder): {np.median(seconds['stored'][:, 0]):.2f} s")
    for name, calls in {"whole": "one call for each cell", "blocks": "one call for each block"}.items():
        wall, cpu = (seconds["stored"] / seconds[name] - 1).T
        print(
            f"  bare, {calls}: {np.median(seconds[name][:, 0]):.2f} s; the runner adds {np.median(wall):+.1%} "
            f"(rounds: {wall.min():+.1%} to {wall.max():+.1%}), and {np.median(cpu):+.1%} in CPU time"
        )
    began = time.perf_counter()
    run_trivial(2000)
    print(f"  a block whose trial only draws 1,000 numbers: {(time.perf_counter() - began) / 2000 * 1e6:.0f} µs")


def run_trivial(blocks):
    with tempfile.TemporaryDirectory() as folder:
        study = kp.Study(lambda rng, size: {"x": rng.random(size)}, {}, n_replicates=1000 * blocks, seed=0)
        assert study.run(folder).complete
        return tracemalloc.get_traced_memory()[1]  # before the folder's removal lists it


def memory(repeats):
    print("the driver's peak of Python and NumPy memory while it runs blocks of 8 kB (target: flat)")
    run_trivial(10)
    for blocks in (100, 1000, 10_000, 30_000):
        gc.collect()
        tracemalloc.start()
        print(f"  {blocks:6,} blocks: {run_trivial(blocks) / 1e6:.2f} MB")
        tracemalloc.stop()


def main():
    parts = {part.__name__: part for part in (batch, overhead, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    print(f"{cores()} cores; medians of {arguments.repeats} rounds")
    for name in arguments.parts or parts:
        parts[name](arguments.repeats)


if __name__ == "__main__":
    main()
