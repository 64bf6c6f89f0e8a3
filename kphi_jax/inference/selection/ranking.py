"""`select`: which of several models cannot be ruled out as the closest to the truth?"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.limits import probability
from kphi_jax.inference.batch import Batch, BatchResult, warn_once
from kphi_jax.inference.fit_result import Fit, check_fit
from kphi_jax.inference.selection.multiplicity import largest_exceeds
from kphi_jax.inference.selection.rivals import COINCIDE, NO_VARIANCE, Misfit, Rivals
from kphi_jax.inference.selection.verdict import normal_tail, weaker
from kphi_jax.report import plots
from kphi_jax.report.tables import Report, listed


@dataclass(frozen=True, eq=False, repr=False)
class Selection(BatchResult):
    """The result of `select`. After the leading axes of the counts, each array has an axis for the models."""

    batch: Batch
    fits: tuple[Fit, ...]
    models: tuple[str, ...]
    divergence: Divergence
    method: str
    penalty: str | None
    alpha: float
    misfits: np.ndarray  # the divergence of the frequencies from each fit
    scores: np.ndarray  # the misfit less its bias, plus any penalty
    ranks: np.ndarray  # by score, from 1 for the best; equal scores share a rank, and a failed fit comes last
    pairwise: np.ndarray  # [..., i, j] is the statistic of compare(fits[i], fits[j])
    pvalues: np.ndarray  # for the claim that no other model is closer, adjusted for their number
    kept: np.ndarray  # False for a model that is ruled out
    notes: tuple[str, ...]

    exported = (
        "models", "divergence", "method", "penalty", "alpha", "params", "misfits", "scores", "ranks", "pairwise",
        "pvalues", "kept", "notes",
    )  # fmt: skip

    @property
    def params(self) -> dict[str, dict[str, Any]]:
        return {name: fit.params for name, fit in zip(self.models, self.fits, strict=True)}

    @property
    def confidence_set(self) -> tuple[str, ...]:
        """For one data set, the names of the models that are kept, best first."""
        if not self.batch.single:
            raise ValueError("each data set of a batch has its own confidence set: see `kept`")
        return tuple(self.models[i] for i in np.argsort(self.ranks, kind="stable") if self.kept[i])

    def _by_model(self) -> dict[str, np.ndarray]:
        return {
            "rank": self.ranks,
            "divergence": self.misfits,
            "score": self.scores,
            "pvalue": self.pvalues,
            "kept": self.kept,
        }

    def columns(self) -> dict[str, np.ndarray]:
        return {
            f"{heading}({name})": self.batch.rows(values)[:, i]
            for heading, values in self._by_model().items()
            for i, name in enumerate(self.models)
        }

    def table(self) -> dict[str, list[Any]]:
        """For one data set, a row for each model, best first."""
        estimates = [
            listed(
                [f"{label}={value:.4g}" for label, value in zip(fit.model.space.labels, fit.estimates[0], strict=True)]
            )
            for fit in self.fits
        ]
        columns: dict[str, Any] = {"model": self.models, "df": [fit.df for fit in self.fits]}
        columns |= self._by_model() | {"estimates": estimates}
        return {heading: [one[i] for i in np.argsort(self.ranks, kind="stable")] for heading, one in columns.items()}

    def plot(self, ax: Any = None) -> Any:
        """For one data set, each model's score, in red if it is ruled out."""
        if not self.batch.single:
            raise ValueError("the plot shows one data set, not a batch")
        labels = [f"{name} (p = {pvalue:.2g})" for name, pvalue in zip(self.models, self.pvalues, strict=True)]
        title = f"Models that are ruled out at level {self.alpha:g} are red"
        return plots.intervals(
            title, f"score by {self.divergence}", labels, self.scores, 0, self.scores, ~self.kept, ax
        )

    def report(self) -> Report:
        title = f"Selection among {len(self.models)} models, by {self.divergence}"
        facts = {"cells": listed(self.fits[0].cells), "method": self.method, "alpha": self.alpha}
        facts |= {"penalty": self.penalty} if self.penalty else {}
        if self.batch.single:
            return Report(title, facts | {"not ruled out": ", ".join(self.confidence_set)}, [self.table()], self.notes)
        first = self.batch.rows((self.ranks == 1) & ~np.isnan(self.scores))
        tally = {
            "model": self.models,
            "ranked first": first.sum(axis=0),
            "kept": self.batch.rows(self.kept).sum(axis=0),
        }
        return Report(f"{title}, for {self.batch.size:,} data sets", facts, [tally], self.notes)


def select(
    fits: Sequence[Fit] | Mapping[str, Fit],
    divergence: Divergence | None = None,
    *,
    alpha: float = 0.05,
    method: str = "nondegenerate",
    penalty: str | None = None,
) -> Selection:
    """The models that cannot be ruled out as the closest to the truth, from a list of fits or a dict of them by name.

    A model is ruled out if any other is significantly closer, allowing for how many others there are. A model that
    is closest is kept with probability at least 1 − alpha. The other arguments are those of `compare`.

    >>> import kphi_jax as kp
    >>> counts, edges = [30, 1620, 750, 100], [0, 0.1, 1, 3, np.inf]
    >>> families = kp.families.LogNormal(), kp.families.Exponential()
    >>> select([kp.fit(kp.models.binned(family, edges), counts, kp.KPhi(2)) for family in families]).confidence_set
    ('LogNormal',)
    """
    rivals = Rivals.checked(*_named(fits), divergence, method, penalty)
    alpha, batch, count = probability("alpha", alpha), rivals.fits[0].batch, len(rivals.fits)
    pairs, penalised = list(itertools.combinations(range(count), 2)), rivals.values + rivals.penalties

    def of_chunk(misfits: list[Misfit], part: slice) -> tuple[np.ndarray, ...]:
        scores = penalised[part] - np.column_stack([one.bias for one in misfits])
        statistics, errors = np.zeros((2, len(scores), count, count))
        for i, j in pairs:
            first, second, difference = misfits[i], misfits[j], scores[:, i] - scores[:, j]
            errors[:, i, j] = errors[:, j, i] = error = first.error_against(second)
            guarded = weaker(difference, first.leap - second.leap)
            statistic = first.limit_against(second).statistic(guarded) if rivals.curved else difference / error
            statistics[:, i, j], statistics[:, j, i] = statistic, -statistic
        return scores, statistics, errors

    (scores, statistics, errors), doubts = rivals.in_chunks(of_chunk)
    tested, same, remarks = np.zeros(statistics.shape, bool), np.zeros(statistics.shape, bool), rivals.remarks()
    for i, j in pairs:
        valid, obstacles = rivals.testable(i, j, errors[:, i, j], statistics[:, i, j])
        tested[:, i, j] = tested[:, j, i] = valid
        same[:, i, j] = same[:, j, i] = obstacles[COINCIDE]
        doubts[f"between {rivals.names[i]} and {rivals.names[j]}, {NO_VARIANCE}"] = obstacles[NO_VARIANCE]
        remarks[f"between {rivals.names[i]} and {rivals.names[j]}, {COINCIDE}"] = obstacles[COINCIDE]
    statistics = np.where(tested, statistics, np.nan)
    pvalues = _adjusted(statistics, None if rivals.curved else errors)
    # A rival that coincides is no evidence either way. With no other to test against, nothing speaks against a model.
    pvalues = np.where(np.isnan(pvalues) & same.any(axis=2) & rivals.regular, 1, pvalues)
    scores = np.where(np.isinf(rivals.values), np.inf, scores)
    warn_once(batch.notes(doubts))
    values = rivals.values, scores, _ranks(scores, same & (penalty is None)), statistics, pvalues, ~(pvalues <= alpha)
    described = rivals.fits, rivals.names, rivals.judge, method, penalty, alpha
    return Selection(batch, *described, *map(batch.shaped, values), notes=batch.notes(doubts | remarks))  # type: ignore[misc]


def _named(fits: Any) -> tuple[dict[str, Fit], list[str]]:
    """The fits by what an error message calls them, and the models' names."""
    if not isinstance(fits, Mapping | Sequence):
        raise TypeError(f"fits must be a list of fits or a dict of them by name, not a {type(fits).__name__}")
    items = fits.items() if isinstance(fits, Mapping) else enumerate(fits)
    checked = {f"fits[{key!r}]": check_fit(fit, f"fits[{key!r}]") for key, fit in items}
    if len(checked) < 2:
        raise ValueError(f"select needs at least two fits, not {len(checked)}")
    return checked, list(map(str, fits)) if isinstance(fits, Mapping) else [fit.model.name for fit in fits]


def _adjusted(statistics: np.ndarray, errors: np.ndarray | None) -> np.ndarray:
    """Each model's p-value, from its worst comparison.

    Near an overlap the correlations between comparisons cannot be estimated, so without `errors` none is assumed.
    """
    worst, count = np.fmax.reduce(statistics, axis=2), statistics.shape[1]
    if errors is None:
        return np.minimum((count - 1) * normal_tail(worst), 1)
    pvalues = np.empty_like(worst)
    for i in range(count):
        others = np.delete(np.arange(count), i)
        sides = np.where(np.isnan(statistics[:, i, others]), np.nan, errors[:, i, others])[:, :, None]
        # The law of cosines, in the triangle of three models' slopes.
        correlations = (sides**2 + sides.mT**2 - errors[:, others[:, None], others] ** 2) / (2 * sides * sides.mT)
        pvalues[:, i] = largest_exceeds(worst[:, i], correlations)
    return pvalues


def _ranks(scores: np.ndarray, same: np.ndarray) -> np.ndarray:
    """Fits that coincide have equal misfits, and only a difference in their bias sets them apart."""
    filled = np.where(np.isnan(scores), np.inf, scores)[:, :, None]
    return 1 + np.sum((filled.mT < filled) & ~(same & np.isclose(filled, filled.mT, rtol=1e-6, atol=0)), axis=2)
