"""How far the truth is from a model: known exactly (`project`), or estimated with an interval (`lack_of_fit`)."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from kphi_jax.core.divergences import Divergence, check_divergence
from kphi_jax.core.limits import probability
from kphi_jax.core.model import Model
from kphi_jax.core.space import SUM_TOLERANCE
from kphi_jax.engine import kernels
from kphi_jax.inference.batch import Batch, BatchResult, warn_once
from kphi_jax.inference.counts import check_model, read_cells
from kphi_jax.inference.covariance import FLOORED
from kphi_jax.inference.fit_result import Fit, check_fit
from kphi_jax.inference.fitting import fit_rows
from kphi_jax.report.tables import Report, listed

_INFLATED = "chance alone explains much of the estimate, so the interval reaches further down than the normal limit's"


@dataclass(frozen=True, eq=False, repr=False)
class Projection(Fit):
    """A fit to a population: `params` is θ₀, `value` its divergence, and `cov()` n times the limit covariance."""

    population = True
    exported = ("divergence", "cells", "truth", "params", "probs", "value", "status", "on_boundary", "notes")

    @property
    def truth(self) -> np.ndarray:
        return self.batch.shaped(self.model.manifold.groups.frequencies(self.rows.counts)[0])

    @property
    def counts(self) -> np.ndarray:
        return self.batch.shaped(self.rows.counts)

    def report(self) -> Report:
        title = f"Projection on {self.model.name} by {self.divergence}"
        if not self.batch.single:
            return self.summary(title, {"cells": listed(self.cells)} | self.verdicts(), self.notes)
        values = {"parameter": self.model.space.labels, "value": self.estimates[0]}
        cells = {"cell": self.cells, "truth": self.truth, "projection": self.probs}
        return Report(title, {"divergence": self.value} | self.verdicts(), [values, cells], self.notes)


def project(model: Model, probs: Any, divergence: Divergence, *, shares: Any = None, **search: Any) -> Projection:
    """The member of the model that is nearest to known probabilities of shape (..., m).

    With groups, `shares` gives their relative sizes, which are equal by default. `start` and `n_starts` work as
    in `fit`.

    >>> from kphi_jax import KPhi, models
    >>> print(project(models.linkage(), [0.6, 0.1, 0.1, 0.2], KPhi(2)).params["theta"].round(6))
    0.6
    """
    check_divergence("divergence", divergence)
    values, batch = read_cells(check_model(model), probs, "probabilities")
    groups = model.manifold.groups
    sums = groups.totals(values.astype(float))
    if (wrong := np.abs(sums - 1) > SUM_TOLERANCE).any():
        raise ValueError(
            f"the probabilities must sum to one{' in each group' * (len(groups) > 1)}, not {sums[wrong][0]:.8g}"
        )
    sizes = np.ones(len(groups)) if shares is None else np.asarray(shares, float)
    if sizes.shape != (len(groups),) or not np.all((sizes > 0) & np.isfinite(sizes)):
        raise ValueError(f"shares must be {len(groups)} positive numbers, one for each group, not {shares!r}")
    masses = values * groups.spread(sizes / sizes.sum() / sums)
    result = Projection(model, divergence, batch, fit_rows(model, masses, divergence, batch, **search))
    warn_once(batch.notes(result.rows.failures()))
    return result


@dataclass(frozen=True, eq=False, repr=False)
class LackOfFit(BatchResult):
    """`estimate` is the divergence itself, not n times it, and `rho2` is the variance of √n times it."""

    batch: Batch
    model: str
    cells: tuple[str, ...]
    divergence: Divergence
    confidence_level: float
    estimate: Any
    rho2: Any
    low: Any
    high: Any
    notes: tuple[str, ...]

    exported = ("model", "cells", "divergence", "confidence_level", "estimate", "rho2", "low", "high", "notes")
    tabulated = ("estimate", "rho2", "low", "high")

    def report(self) -> Report:
        facts = {"cells": listed(self.cells), "confidence level": self.confidence_level}
        return self.brief(f"Lack of fit of {self.model}, by {self.divergence}", facts, self.notes)


def misfit_variance(fit: Fit, statistic: Divergence) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """ρ² of Corollary 1(c) for each row, and the reasons for its NaNs."""
    rho2 = fit.in_chunks(lambda one, _: one.n * one.variance(one.misfit_gradient(statistic)[:, None], statistic)[:, 0])
    values = fit.divergence_values(statistic)
    _, unit = kernels.measure(fit.model, statistic, fit.rows.counts, np.nan_to_num(fit.rows.probs))
    reasons = {
        "the normal limit does not hold at a fit on the boundary": fit.rows.on_boundary,
        "the divergence is infinite": np.isinf(values),
        "the model fits exactly, so the normal limit is degenerate": values <= 1e-20 * unit,
        "the counts fall in so few cells that the variance is 0": (rho2 <= 1e-20 * unit * values)
        & (values > 1e-20 * unit),
    }
    return np.where(np.any(list(reasons.values()), axis=0), np.nan, rho2), reasons


def lack_of_fit(fit: Fit, statistic: Divergence | None = None, confidence_level: float = 0.95) -> LackOfFit:
    """An interval for the divergence of the true probabilities from the model (Corollary 1(c)).

    It presumes that the model is wrong, so it is no test of fit: for that, use `gof`.
    """
    chosen = check_fit(fit).divergence if statistic is None else check_divergence("statistic", statistic)
    level, batch = probability("confidence_level", confidence_level), check_fit(fit).batch
    estimate, (rho2, reasons) = fit.divergence_values(chosen), misfit_variance(fit, chosen)
    error = np.sqrt(rho2 / np.maximum(fit.totals.sum(axis=1), 1))
    margin = NormalDist().inv_cdf((1 + level) / 2) * error
    floored, leap, chance = fit.in_chunks(
        lambda linear, _: (linear.floored(chosen).any(axis=1), linear.leap(chosen), linear.chance_misfit(chosen))
    )
    # The limit ignores the misfit that chance alone adds. Up to half a standard error, that does the level little harm.
    excess = np.maximum(chance - error / 2, 0)
    low = np.maximum(estimate - margin - excess - np.maximum(leap, 0), 0)
    doubts = (
        fit.rows.failures() | {f"no interval: {reason}": rows for reason, rows in reasons.items()} | {FLOORED: floored}
    )
    warn_once(batch.notes(doubts))
    values = map(batch.shaped, (estimate, rho2, low, estimate + margin))
    notes = batch.notes(doubts | fit.empty_cell_notes(chosen) | {_INFLATED: excess > 0})
    return LackOfFit(batch, fit.model.name, fit.cells, chosen, level, *values, notes=notes)  # type: ignore[misc]
