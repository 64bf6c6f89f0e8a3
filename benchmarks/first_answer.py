"""From import to a p-value in a new process: `python first_answer.py kphi` or `scipy`."""

import sys

COUNTS = [47, 21, 6, 55, 46, 25]


def with_kphi():
    import jax.numpy as jnp

    import kphi_jax as kp

    @kp.model(f=kp.Simplex(3))
    def three_alleles(f):
        a, b, c = f
        return jnp.array([a * a, b * b, c * c, 2 * a * b, 2 * a * c, 2 * b * c])

    return kp.gof(kp.fit(three_alleles, COUNTS, kp.KPhi(1.5)), rng=0).pvalue


def scipy_fit(q, start):
    import numpy as np
    from scipy.optimize import minimize

    def probs(t):
        a, b, c = t[0], t[1], max(1 - t[0] - t[1], 0)
        return np.array([a * a, b * b, c * c, 2 * a * b, 2 * a * c, 2 * b * c])

    def statistic(t):
        p = probs(t)
        return 400 * np.sum((q - p) * (np.sqrt(q) - np.sqrt(p)))

    best = minimize(statistic, start, method="SLSQP", bounds=[(0, 1)] * 2)
    return best.fun, best.x, probs(best.x)


def with_scipy():
    import numpy as np

    observed, theta, p = scipy_fit(np.array(COUNTS) / 200, [0.3, 0.3])
    resamples = np.random.default_rng(0).multinomial(200, p, 9999) / 200
    return (1 + sum(scipy_fit(q, theta)[0] >= observed for q in resamples)) / 10_000


if __name__ == "__main__":
    print({"kphi": with_kphi, "scipy": with_scipy}[sys.argv[1]]())
