"""`gof`: does the model fit?"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kphi_jax.core.divergences import Divergence, check_divergence
from kphi_jax.core.limits import MAX_RESAMPLES, check_storable, whole_number
from kphi_jax.core.seeds import seed_from
from kphi_jax.inference.batch import Batch, BatchResult, warn_once
from kphi_jax.inference.fit_result import Fit
from kphi_jax.inference.tally import bootstrap_tally, observe
from kphi_jax.report.tables import Report


@dataclass(frozen=True, eq=False, repr=False)
class GofResult(BatchResult):
    fit: Fit
    batch: Batch
    divergence: Divergence
    method: str
    statistic: Any
    pvalue: Any
    mc_error: Any
    n_resamples: int
    n_failed: Any
    null_distribution: np.ndarray | None
    seed: int
    notes: tuple[str, ...]

    exported = ("divergence", "method", "statistic", "pvalue", "mc_error", "n_resamples", "n_failed", "seed", "notes")

    def columns(self) -> dict[str, np.ndarray]:
        return {name: self.batch.rows(getattr(self, name)) for name in ("statistic", "pvalue", "mc_error", "n_failed")}

    def report(self) -> Report:
        title = f"Goodness of fit of {self.fit.model.name}"
        return Report(title, {name: getattr(self, name) for name in self.exported[:-1]}, [], self.notes)


def gof(
    fit: Fit,
    statistic: Divergence | None = None,
    *,
    method: str = "bootstrap",
    n_resamples: int = 9999,
    keep_null: bool | None = None,
    rng: Any = None,
) -> GofResult:
    chosen = fit.divergence if statistic is None else check_divergence("statistic", statistic)
    n_resamples, seed, batch = whole_number("n_resamples", n_resamples, 1, MAX_RESAMPLES), seed_from(rng), fit.batch
    keep = batch.single if keep_null is None else keep_null
    check_storable("the null distribution", keep * batch.size * n_resamples, "pass keep_null=False")
    observed = observe(fit, (chosen,))
    tally = bootstrap_tally(fit, (chosen,), observed, np.flatnonzero(fit.rows.converged), n_resamples, seed, keep)
    pvalue = np.where(fit.rows.converged, (1 + tally.exceedances[:, 0]) / (n_resamples + 1), np.nan)
    notes = batch.notes(fit.rows.failures())
    warn_once(notes)
    shaped = batch.shaped
    null = None if tally.null is None else shaped(tally.null[..., 0])
    error = np.sqrt(pvalue * (1 - pvalue) / n_resamples)
    return GofResult(
        fit,
        batch,
        chosen,
        method,
        shaped(observed.values[:, 0]),
        shaped(pvalue),
        shaped(error),
        n_resamples,
        shaped(tally.n_failed),
        null,
        seed,
        notes,
    )
