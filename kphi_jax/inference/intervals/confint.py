"""`confint` and its result."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from kphi_jax.core.limits import MAX_RESAMPLES, one_of, probability, whole_number
from kphi_jax.core.seeds import seed_from
from kphi_jax.core.space import labels_of
from kphi_jax.inference.batch import Batch, BatchResult, warn_once
from kphi_jax.inference.covariance import CONTESTED, linear_for
from kphi_jax.inference.fit_result import Fit, check_fit
from kphi_jax.inference.intervals.profile import profile
from kphi_jax.inference.intervals.resampled import resampled
from kphi_jax.inference.intervals.targets import targets_for
from kphi_jax.inference.intervals.wald import wald
from kphi_jax.report.tables import Report, listed

METHODS = ("sandwich", "model", "profile", "percentile", "bca")
_NOT_FINITE = (
    "a function that is infinite or undefined at the estimate has no interval: profile one that is finite there, such "
    "as its reciprocal or exponential, and transform the ends"
)


@dataclass(frozen=True, eq=False, repr=False)
class ConfidenceIntervals(BatchResult):
    """`estimate`, `low` and `high` are dicts by the name of the parameter or function."""

    batch: Batch
    model: str
    cells: tuple[str, ...]
    method: str
    confidence_level: float
    estimate: dict[str, Any]
    low: dict[str, Any]
    high: dict[str, Any]
    flagged: Any  # a note applies to this row
    n_failed: Any
    seed: int | None
    notes: tuple[str, ...]

    exported = (
        "model",
        "cells",
        "method",
        "confidence_level",
        "estimate",
        "low",
        "high",
        "flagged",
        "n_failed",
        "seed",
        "notes",
    )

    def _flat(self) -> tuple[list[str], list[np.ndarray]]:
        labels = labels_of({name: np.shape(value)[len(self.batch.shape) :] for name, value in self.estimate.items()})
        parts = (self.estimate, self.low, self.high)
        return labels, [
            np.hstack([np.reshape(value, (self.batch.size, -1)) for value in part.values()]) for part in parts
        ]

    def columns(self) -> dict[str, np.ndarray]:
        labels, parts = self._flat()
        patterns = ("{}", "low({})", "high({})")
        return {
            pattern.format(label): part[:, j]
            for j, label in enumerate(labels)
            for pattern, part in zip(patterns, parts, strict=True)
        }

    def report(self) -> Report:
        title = f"{100 * self.confidence_level:g}% {self.method} intervals for {self.model}"
        facts = {"cells": listed(self.cells)} | ({} if self.seed is None else {"seed": str(self.seed)})
        if not self.batch.single:
            return self.summary(title, facts, self.notes)
        labels, (estimate, low, high) = self._flat()
        return Report(title, facts, [{"": labels, "estimate": estimate[0], "low": low[0], "high": high[0]}], self.notes)


def confint(
    fit: Fit,
    confidence_level: float = 0.95,
    *,
    method: str = "sandwich",
    of: Any = None,
    n_resamples: int = 9999,
    rng: Any = None,
) -> ConfidenceIntervals:
    """Confidence intervals for the parameters, or for `of`, a JAX function that takes some of them by name.

    `method` is "sandwich", "model", "profile", "percentile" or "bca". All but "model" hold if the model is wrong, for
    the parameters of its best approximation to the truth. No interval leaves the domain.

    >>> from kphi_jax import KPhi, fit, models
    >>> interval = confint(fit(models.linkage(), [125, 18, 20, 34], KPhi(2)), of=lambda theta: 1 - theta**0.5)
    >>> print(interval.low["value"].round(3), interval.high["value"].round(3))
    0.146 0.287
    """
    batch, level = check_fit(fit).batch, probability("confidence_level", confidence_level)
    one_of("method", method := method.lower() if isinstance(method, str) else method, METHODS)
    n_resamples, seed = whole_number("n_resamples", n_resamples, 2, MAX_RESAMPLES), seed_from(rng)
    targets, z = targets_for(fit.model, of), NormalDist().inv_cdf((1 + level) / 2)
    n_failed, resampling = np.zeros(batch.size, int), method in ("percentile", "bca")
    if resampling:
        ends, reasons, n_failed = resampled(fit, targets, z, method == "bca", n_resamples, seed)
    elif method == "profile":
        ends, reasons = fit.in_chunks(lambda linear, _: profile(linear, targets, z))
    else:
        ends, reasons = fit.in_chunks(lambda linear, _: wald(linear_for(linear, method), targets, z))
    reasons = fit.rows.failures() | reasons | {CONTESTED: fit.rows.contested & (not resampling)}
    estimates = targets.values(fit.rows.points)
    if not resampling:
        reasons[_NOT_FINITE] = fit.rows.converged & ~np.isfinite(estimates).all(axis=1)
    warn_once(notes := batch.notes(reasons))
    estimate, low, high = (
        {name: batch.shaped(values) for name, values in targets.by_name(flat).items()}
        for flat in (estimates, ends[..., 0], ends[..., 1])
    )
    flagged = batch.shaped(np.any(list(reasons.values()), axis=0))
    return ConfidenceIntervals(
        batch,
        fit.model.name,
        fit.cells,
        method,
        level,
        estimate,
        low,
        high,
        flagged,
        batch.shaped(n_failed),
        seed if resampling else None,
        notes,
    )
