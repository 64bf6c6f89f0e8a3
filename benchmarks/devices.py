"""The CPU against the machine's accelerators, with a check that their p-values agree: python benchmarks/devices.py"""

import jax
from timing import best_of, duration, header, machine, row
from workloads import WORKLOADS
from yardstick import MODELS, counts_at_theta

import kphi_jax as kp


def measure(name, platform):
    resamples = WORKLOADS[name].resamples * (5 if platform == "cpu" else 500)
    with jax.default_device(platform):
        fit = kp.fit(MODELS[name], counts_at_theta(name) + 3, kp.KPhi(WORKLOADS[name].tau))
        (time,) = best_of([lambda: kp.gof(fit, n_resamples=resamples, keep_null=False)], 2)
        return time / resamples, kp.gof(fit, n_resamples=10**6, rng=0)


if __name__ == "__main__":
    print(machine())
    header("Workload", "Device", "A resample", "Refits a second", "Against the CPU", "p-value")
    for name in MODELS:
        results = {platform: measure(name, platform) for platform in dict.fromkeys(["cpu", jax.default_backend()])}
        for platform, (each, test) in results.items():
            cpu_each, cpu_test = results["cpu"]
            assert abs(test.pvalue - cpu_test.pvalue) <= 5 * cpu_test.mc_error, "the devices disagree"
            row(name, platform, duration(each), f"{1 / each:.2g}", f"{cpu_each / each:.1f}x", f"{test.pvalue:.4f}")
