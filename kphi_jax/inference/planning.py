"""The power of a test of fit against a known truth, and the sample size that reaches a power."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kphi_jax.core.divergences import Divergence, check_divergence
from kphi_jax.core.groups import Groups
from kphi_jax.core.limits import MAX_OBSERVATIONS, MAX_RESAMPLES, one_of, probability, whole_number
from kphi_jax.core.model import Model, checked_totals, sample_from
from kphi_jax.core.seeds import Purpose, key_for, seed_from
from kphi_jax.inference.batch import Batch, BatchResult, quietly, warn_once
from kphi_jax.inference.fit_result import Fit
from kphi_jax.inference.fitting import fit_rows
from kphi_jax.inference.goodness import METHODS, gof
from kphi_jax.inference.limit import limit_weights
from kphi_jax.inference.misfit import Projection, misfit_variance, project
from kphi_jax.inference.tally import observe
from kphi_jax.inference.weighted_chi2 import weighted_chi2
from kphi_jax.report import plots
from kphi_jax.report.tables import Report, listed

_MAX_SAMPLES = 10**7
_NORMAL_FROM = 1e6  # a noncentrality past which the law is normal, and its series is slow
IN_MODEL = "the truth lies in the model, so the power is the level, whatever n is"


@dataclass(frozen=True, eq=False, repr=False)
class Power(BatchResult):
    """The power at a total of n observations."""

    batch: Batch
    model: str
    cells: tuple[str, ...]
    method: str
    alpha: float
    n: Any
    power: Any
    mc_error: Any
    seed: int | None
    notes: tuple[str, ...]

    exported = ("model", "cells", "method", "alpha", "n", "power", "mc_error", "seed", "notes")
    tabulated = ("n", "power", "mc_error")

    def report(self) -> Report:
        facts = {"cells": listed(self.cells), "method": self.method, "alpha": self.alpha}
        return self.brief(
            f"Power of the test of fit of {self.model}",
            facts | ({} if self.seed is None else {"seed": self.seed}),
            self.notes,
        )

    def plot(self, ax: Any = None, label: str | None = None) -> Any:
        """Power against n, with a curve along the last axis for each row of the others."""
        shape = (-1, *(self.batch.shape[-1:] or (1,)))
        n, power, error = (np.reshape(values, shape) for values in (self.n, self.power, self.mc_error))
        return plots.power_curve(
            f"Power of the test of {self.model} at level {self.alpha:g}", n, power, error, self.alpha, ax, label
        )


def _noncentral_tail(
    critical: np.ndarray, null_mean: np.ndarray, null_variance: np.ndarray, shift: np.ndarray, spread: np.ndarray
) -> np.ndarray:
    """Of a scaled noncentral χ² with the null law's effective df, whose mean and variance have grown as given."""
    from scipy.special import chndtr, ndtr

    mean, variance = null_mean + shift, null_variance + spread
    df = np.minimum(2 * null_mean**2 / null_variance, 2 * mean**2 / variance)  # the second makes it central
    scale = variance / 2 / (mean + np.sqrt(np.maximum(mean**2 - df * variance / 2, 0)))
    centre = np.maximum(mean / scale - df, 0)
    series = 1 - chndtr(critical / scale, df, np.minimum(centre, _NORMAL_FROM))
    return np.where(centre > _NORMAL_FROM, ndtr((mean - critical) / np.sqrt(variance)), series)


class _Planner:
    """The power of one test against each of several truths."""

    def __init__(
        self,
        truth: Projection,
        statistic: Divergence | None,
        alpha: float,
        method: str,
        test: str,
        n_samples: int,
        n_resamples: int,
        rng: Any,
    ) -> None:
        one_of("method", method, ("noncentral", "normal", "simulation"))
        one_of("test", test, METHODS)
        self.truth, self.method, self.test, self.alpha = truth, method, test, probability("alpha", alpha)
        self.statistic = truth.divergence if statistic is None else check_divergence("statistic", statistic)
        self.n_samples = whole_number("n_samples", n_samples, 1, _MAX_SAMPLES)
        self.n_resamples, self.seed = whole_number("n_resamples", n_resamples, 1, MAX_RESAMPLES), seed_from(rng)
        if np.any(truth.rows.converged & (truth.df <= 0).ravel() & ~truth.rows.on_boundary):
            raise ValueError(f"the model {truth.model.name} is saturated, so there is no test of its fit")
        factor = self.statistic.statistic_factor
        weights, reasons = limit_weights(truth, self.statistic)
        rho2, more_reasons = misfit_variance(truth, self.statistic)
        self.misfit, self.spread = factor * truth.divergence_values(self.statistic), factor * np.sqrt(rho2)
        self.null_mean, self.null_variance = weights.sum(axis=1), 2 * np.sum(weights**2, axis=1)
        self.critical = np.asarray(weighted_chi2(weights).isf(self.alpha))
        self.in_model = self.misfit <= 1e-20 * observe(truth, (self.statistic,)).units[:, 0]
        irregular = np.any([*reasons.values(), *more_reasons.values()], axis=0) & ~self.in_model
        self.reasons = truth.rows.failures() | {IN_MODEL: self.in_model}
        if method != "simulation":
            self.reasons["the approximation does not hold at this projection; use method='simulation'"] = irregular
        self.untested = np.zeros(truth.batch.size, bool)

    def power(self, rows: np.ndarray, totals: np.ndarray) -> np.ndarray:
        if self.method == "simulation":
            return np.array([self._simulate(*pair) for pair in zip(rows, totals, strict=True)])
        return self._approximate(rows, totals.sum(axis=1))

    def _approximate(self, rows: np.ndarray, n: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        mean, variance, critical = n * self.misfit[rows], n * self.spread[rows] ** 2, self.critical[rows]
        with np.errstate(all="ignore"):
            if self.method == "normal":
                power = ndtr((mean - critical) / np.sqrt(variance))
            else:
                power = _noncentral_tail(critical, self.null_mean[rows], self.null_variance[rows], mean, variance)
        return np.where(self.in_model[rows], self.alpha, power)

    def _simulate(self, row: int, totals: np.ndarray) -> float:
        model, divergence, groups = self.truth.model, self.truth.divergence, self.truth.model.manifold.groups
        probs = groups.frequencies(self.truth.rows.counts[row])[0]
        counts = sample_from(
            groups, probs, totals.squeeze(), self.n_samples, key_for(self.seed, Purpose.SIMULATE)
        ).astype(float)
        batch = Batch((self.n_samples,))
        # A row that has this many exceedances cannot be rejected, so stopping it changes no decision.
        stop = math.floor(self.alpha * (self.n_resamples + 1)) + 1 if self.test == "bootstrap" else None
        with quietly():
            fitted = Fit(model, divergence, batch, fit_rows(model, counts, divergence, batch))
            pvalues = gof(
                fitted, self.statistic, method=self.test, n_resamples=self.n_resamples, rng=self.seed, stop_after=stop
            ).pvalue
        self.untested[row] |= np.isnan(pvalues).any()
        return float(np.mean(pvalues <= self.alpha))

    def totals(self, rows: np.ndarray, n: np.ndarray) -> np.ndarray:
        """n divided among the groups by their shares, in whole numbers."""
        return np.diff(np.round(np.cumsum(self.truth.totals[rows], axis=1) * n[:, None]), prepend=0)

    def approximate_size(self, target: float) -> np.ndarray:
        """By bisection, for all rows at once. It is infinite if no size will do, and NaN where the power is."""
        rows = np.arange(len(self.misfit))
        low, high = np.zeros(len(rows)), np.full(len(rows), float(MAX_OBSERVATIONS))
        utmost = self._approximate(rows, high)
        while (high - low > 1).any():
            middle = np.clip(np.floor(np.sqrt(low * high)), low + 1, high - 1)
            enough, open_rows = self._approximate(rows, middle) >= target, high - low > 1
            low, high = np.where(open_rows & ~enough, middle, low), np.where(open_rows & enough, middle, high)
        return np.where(utmost >= target, high, utmost * np.inf)

    def simulated_size(self, row: int, guess: float, target: float) -> float:
        """Bracket and bisect, to 1% of n, which is finer than the Monte Carlo error allows."""
        low, high, n = 0.0, math.inf, guess if math.isfinite(guess) else 100.0
        while math.isinf(high) or high - low > max(1, 0.01 * high):
            if n > MAX_OBSERVATIONS:
                return math.inf
            rows = np.array([row])
            low, high = (low, n) if self.power(rows, self.totals(rows, np.array([n])))[0] >= target else (n, high)
            n = math.ceil(1.5 * low) if math.isinf(high) else (low + high) // 2 if low else math.floor(high / 1.5)
        return high

    def result(self, batch: Batch, rows: np.ndarray, n: np.ndarray, power: np.ndarray) -> Power:
        simulated, model = self.method == "simulation", self.truth.model
        reasons = self.reasons | {"some simulated samples gave no p-value, and count as not rejected": self.untested}
        reasons = {reason: holds[rows] for reason, holds in reasons.items()}
        if not simulated:
            reasons["the approximation falls below alpha, which is given instead"] = power < self.alpha
            power = np.maximum(power, self.alpha)
        warn_once(notes := batch.notes(reasons))
        error = np.sqrt(power * (1 - power) / self.n_samples) * simulated
        n, power, error = map(batch.shaped, (n.astype(np.int64) if np.all(n <= MAX_OBSERVATIONS) else n, power, error))
        return Power(
            batch,
            model.name,
            model.cells,
            self.method,
            self.alpha,
            n,
            power,
            error,
            self.seed if simulated else None,
            notes,
        )


def power(
    model: Model,
    probs: Any,
    n: Any,
    divergence: Divergence,
    statistic: Divergence | None = None,
    *,
    alpha: float = 0.05,
    method: str = "noncentral",
    shares: Any = None,
    test: str = "bootstrap",
    n_samples: int = 2000,
    n_resamples: int = 999,
    rng: Any = None,
) -> Power:
    """The chance that `gof` rejects the model at level `alpha`, if the true probabilities are `probs`.

    `n`, the total number of observations, is broadcast with the leading axes of `probs`; groups divide it by `shares`.
    "normal" uses Corollary 1(c), and "noncentral" also allows for the misfit that chance adds, which is large if there
    are many cells. "simulation" runs `gof(method=test)` on `n_samples` samples.

    >>> from kphi_jax import KPhi, models
    >>> power(models.linkage(), [0.6, 0.1, 0.1, 0.2], [200, 400], KPhi(2)).power.round(2)
    array([0.45, 0.73])
    """
    sizes = checked_totals(Groups((1,)), n)[..., 0]
    if not sizes.size or not sizes.all():
        raise ValueError(f"n must be at least 1, not {n!r}")
    with quietly():
        truth = project(model, probs, divergence, shares=shares)
    planner = _Planner(truth, statistic, alpha, method, test, n_samples, n_resamples, rng)
    rows, sizes = np.broadcast_arrays(np.arange(truth.batch.size).reshape(truth.batch.shape), sizes)
    batch = truth.batch if rows.shape == truth.batch.shape else Batch(rows.shape)
    rows, sizes = rows.ravel(), sizes.ravel()
    return planner.result(batch, rows, sizes, planner.power(rows, planner.totals(rows, sizes)))


def sample_size(
    model: Model,
    probs: Any,
    divergence: Divergence,
    statistic: Divergence | None = None,
    *,
    power: float = 0.8,
    alpha: float = 0.05,
    method: str = "noncentral",
    shares: Any = None,
    test: str = "bootstrap",
    n_samples: int = 2000,
    n_resamples: int = 999,
    rng: Any = None,
) -> Power:
    """The smallest total `n` at which the test reaches `power`, and the power there. Options are as in `power`."""
    target = probability("power", power)
    with quietly():
        truth = project(model, probs, divergence, shares=shares)
    planner = _Planner(truth, statistic, alpha, method, test, n_samples, n_resamples, rng)
    if target <= planner.alpha:
        raise ValueError(f"power must be above alpha, but {target:g} is not above {alpha:g}")
    if method == "simulation" and test == "bootstrap" and alpha * (n_resamples + 1) < 1:
        raise ValueError(f"with {n_resamples} resamples, no p-value is as small as alpha={alpha:g}")
    rows, sizes = np.arange(truth.batch.size), planner.approximate_size(target)
    if method == "simulation":
        for row in rows[truth.rows.converged & ~planner.in_model]:
            sizes[row] = planner.simulated_size(row, sizes[row], target)
    reached, finite = np.where(planner.in_model, alpha, np.nan), rows[sizes <= MAX_OBSERVATIONS]
    reached[finite] = planner.power(finite, planner.totals(finite, sizes[finite]))
    return planner.result(truth.batch, rows, sizes, reached)
