"""`compare`: which of two fitted models is closer to the truth (Theorem 4)?"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.limits import probability
from kphi_jax.inference.batch import warn_once
from kphi_jax.inference.fit_result import Fit, check_fit
from kphi_jax.inference.selection.rivals import Misfit, Rivals
from kphi_jax.inference.selection.verdict import Decision, Evidence, critical_value, weaker
from kphi_jax.report.tables import Report, listed


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Decision):
    """The result of `compare`. `difference` is that of the `misfits`, plus any penalty, less `bias`."""

    cells: tuple[str, ...]
    method: str
    penalty: str | None
    bias: Any

    exported = (*Decision.exported, "cells", "method", "penalty", "bias")

    def report(self) -> Report:
        penalty = {"penalty": self.penalty} if self.penalty else {}
        return self.described({"cells": listed(self.cells), "method": self.method} | penalty, [])


def compare(
    fit_a: Fit,
    fit_b: Fit,
    divergence: Divergence | None = None,
    *,
    alpha: float = 0.05,
    method: str = "nondegenerate",
    penalty: str | None = None,
) -> Comparison:
    """Test whether two models, fitted to the same counts, are equally far from the truth. Both may be wrong.

    `divergence` measures the distance, and may be left out when both fits used the same one. The default method
    holds its level for disjoint, overlapping and nested models. `method="paper"` gives the K of Theorem 4, which
    needs models that are well apart. For ML, `penalty` may be "aic" or "bic".

    >>> import kphi_jax as kp
    >>> counts, edges = [3, 162, 75, 10], [0, 0.1, 1, 3, np.inf]
    >>> families = kp.families.LogNormal(), kp.families.Exponential()
    >>> fits = [kp.fit(kp.models.binned(family, edges), counts, kp.KPhi(2)) for family in families]
    >>> result = compare(*fits, method="paper")
    >>> print(result.statistic.round(4), result.preferred)
    -4.2423 0
    """
    fits = {name: check_fit(fit, name) for name, fit in (("fit_a", fit_a), ("fit_b", fit_b))}
    rivals = Rivals.checked(fits, [fit.model.name for fit in fits.values()], divergence, method, penalty)
    alpha, batch, scores = probability("alpha", alpha), fit_a.batch, rivals.values + rivals.penalties

    def of_chunk(misfits: list[Misfit], part: slice) -> tuple[Evidence, np.ndarray, np.ndarray]:
        first, second = misfits
        bias = first.bias - second.bias
        difference = scores[part, 0] - scores[part, 1] - bias
        error = first.error_against(second)
        if not rivals.curved:
            return Evidence.normal(difference, error, alpha), difference, bias
        limit, leap = first.limit_against(second), first.leap - second.leap
        low, high = limit.interval(difference, critical_value(alpha))
        return Evidence(limit.statistic(weaker(difference, leap)), low, high, error).widened(leap), difference, bias

    (evidence, difference, bias), doubts = rivals.in_chunks(of_chunk)
    valid, obstacles = rivals.testable(0, 1, evidence.error, evidence.statistic)
    doubts |= obstacles
    warn_once(batch.notes(doubts))
    return Comparison(
        **evidence.fields(batch, rivals.n, alpha, valid),
        models=rivals.names,
        divergence=rivals.judge,
        misfits=batch.shaped(rivals.values),
        difference=batch.shaped(difference),
        notes=batch.notes(doubts | rivals.remarks()),
        cells=fit_a.cells,
        method=method,
        penalty=penalty,
        bias=batch.shaped(bias),
    )
