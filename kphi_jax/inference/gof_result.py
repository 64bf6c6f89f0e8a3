"""The result of `gof`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.inference.batch import Batch, BatchResult
from kphi_jax.inference.fit_result import Fit
from kphi_jax.inference.limit import limit_weights
from kphi_jax.inference.weighted_chi2 import weighted_chi2
from kphi_jax.report import plots
from kphi_jax.report.tables import Report, listed


@dataclass(frozen=True, eq=False, repr=False)
class GofResult(BatchResult):
    """A test of fit. With a list of statistics, `statistic`, `pvalues` and the null distribution gain a last axis."""

    fit: Fit
    divergence: Divergence | tuple[Divergence, ...]
    method: str
    statistic: Any  # n K, or 2 n D for a power divergence
    pvalue: Any  # with several statistics, adjusted for having tried them all
    pvalues: Any  # of each statistic alone
    mc_error: Any  # the standard error of `pvalue` that is due to resampling
    n_resamples: Any  # that were used, or the number of outcomes of an exact test
    n_failed: Any  # refits, which count as exceedances
    null_distribution: np.ndarray | None
    null_probs: np.ndarray | None  # of an exact test's null distribution
    weights: np.ndarray | None  # of the χ² limit, for the methods that use it
    seed: int | None
    notes: tuple[str, ...]

    exported = (
        "divergence", "method", "cells", "statistic", "df", "pvalue", "pvalues", "mc_error", "n_resamples", "n_failed",
        "weights", "on_boundary", "seed", "notes",
    )  # fmt: skip

    @property
    def batch(self) -> Batch:  # type: ignore[override]
        return self.fit.batch

    @property
    def cells(self) -> tuple[str, ...]:
        return self.fit.cells

    @property
    def df(self) -> Any:
        return self.fit.df

    @property
    def status(self) -> Any:
        return self.fit.status

    @property
    def on_boundary(self) -> Any:
        return self.fit.on_boundary

    def columns(self) -> dict[str, np.ndarray]:
        rows = self.batch.rows
        columns = {"statistic": rows(self.statistic)}
        if isinstance(self.divergence, tuple):
            columns = {}
            for j, one in enumerate(self.divergence):
                columns |= {f"statistic {one}": rows(self.statistic)[:, j], f"pvalue {one}": rows(self.pvalues)[:, j]}
        extras = {"bootstrap": ("mc_error", "n_resamples", "n_failed"), "exact": ("n_resamples", "n_failed")}
        return columns | {name: rows(getattr(self, name)) for name in ("df", "pvalue", *extras.get(self.method, ()))}

    def report(self) -> Report:
        facts = {"cells": listed(self.cells), "estimator": self.fit.divergence, "measured by": self.divergence}
        facts |= {"method": self.method} | ({} if self.seed is None else {"seed": self.seed})
        return self.brief(f"Goodness of fit of {self.fit.model.name}", facts, self.notes)

    def plot(self, ax: Any = None) -> Any:
        """The null distribution, the limit law and the observed statistic. For a batch, the p-values' calibration."""
        if not self.batch.single:
            return plots.calibration(self.pvalue, ax, label=self.method)
        if isinstance(self.divergence, tuple):
            raise ValueError("the plot shows one statistic, not a list of them")
        weights = limit_weights(self.fit, self.divergence)[0][0]
        limit = None if np.isnan(weights).any() else weighted_chi2(weights)
        title = f"{self.fit.model.name}, {self.divergence}: p = {self.pvalue:.3g} ({self.method})"
        return plots.null_distribution(title, self.statistic, self.null_distribution, self.null_probs, limit, ax)
