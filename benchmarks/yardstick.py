"""A warm `kp.gof` against hand-derived Numba, vmapped Optimistix and a SciPy loop, on four workloads.

pip install ".[bench]" && python benchmarks/yardstick.py
"""

import numpy as np
import peers
import workloads
from scipy import stats
from timing import best_of, duration, header, machine, row, seconds

import kphi_jax as kp

MODELS = {
    "linkage": kp.model(t=kp.Interval(0, 1, size=1))(workloads.linkage),
    "three_alleles": kp.model(t=kp.Simplex(3))(workloads.three_alleles),
    "lognormal_bins": kp.model(mu=kp.Real(), sigma=kp.Positive())(
        lambda mu, sigma: workloads.lognormal_bins([mu, sigma])
    ),
    "two_classes": kp.model(t=kp.Interval(0, 1, size=9))(workloads.two_classes),
}


def counts_at_theta(name):
    """The counts nearest to the workload's expectation, so that we resample from about the peers' θ."""
    return np.diff(np.round(np.cumsum(peers.null_probs(name)) * workloads.WORKLOADS[name].n), prepend=0)


def compare(name):
    work = workloads.WORKLOADS[name]
    size = work.resamples
    cold, fit = seconds(lambda: kp.fit(MODELS[name], counts_at_theta(name), kp.KPhi(work.tau)))
    more, test = seconds(lambda: kp.gof(fit, n_resamples=size, rng=0))
    calls = [
        lambda: kp.gof(fit, n_resamples=size),
        lambda: peers.numba_by_hand(name, size, 1),
        lambda: peers.optimistix_vmap(name, size // 5, 1),
        lambda: peers.scipy_loop(name, 100, 1),
    ]
    times = best_of(calls)
    ours, numba, optimistix, scipy = np.divide(times, [size, size, size // 5, 100])
    # Rounding merges the ties of a lattice statistic, which the two solvers split differently.
    nulls = [np.round(values[:20_000], 8) for values in (test.null_distribution, calls[1](), calls[2]())]
    agreement = min(stats.ks_2samp(nulls[0], other, nan_policy="omit").pvalue for other in nulls[1:])
    assert agreement > 1e-4, f"the null distributions of {name} differ"
    ratios = [f"{duration(peer)} ({peer / ours:,.{int(peer < 100 * ours)}f}x)" for peer in (numba, optimistix, scipy)]
    row(name, f"{size:,}", duration(ours), *ratios, f"{agreement:.2f}", test.n_failed, duration(cold + more - times[0]))
    return numba / ours


if __name__ == "__main__":
    print(machine())
    header("Workload", "Resamples", "kphi_jax", "Numba", "Optimistix", "SciPy", "KS p", "Failed", "Compiling")
    print(f"\nGeometric mean against Numba: {stats.gmean([compare(name) for name in MODELS]):.1f}x")
