"""The outcome of a test between two models, and how it prints."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.inference.batch import Batch, BatchResult
from kphi_jax.report import plots
from kphi_jax.report.tables import MAX_ROWS, Report, Table


def critical_value(alpha: float) -> float:
    return -NormalDist().inv_cdf(alpha / 2)


def normal_tail(z: np.ndarray) -> np.ndarray:
    from scipy import special

    return special.ndtr(-z)


def weaker(difference: np.ndarray, leap: np.ndarray) -> np.ndarray:
    """Whichever of the difference with and without its empty cells' leap is nearer to 0, and 0 if they disagree."""
    return np.clip(0, np.minimum(difference, difference - leap), np.maximum(difference, difference - leap))


class Evidence(NamedTuple):
    """For each row: a statistic on the standard normal scale, and the interval that excludes 0 when it rejects."""

    statistic: np.ndarray
    low: np.ndarray
    high: np.ndarray
    error: np.ndarray  # the first-order standard error of the difference

    @classmethod
    def normal(cls, difference: np.ndarray, error: np.ndarray, alpha: float, leap: Any = 0.0) -> "Evidence":
        margin = critical_value(alpha) * error
        with np.errstate(all="ignore"):
            return cls(weaker(difference, leap) / error, difference - margin, difference + margin, error).widened(leap)

    def widened(self, leap: Any) -> "Evidence":
        """With an interval that also covers the difference less the empty cells' leap."""
        return self._replace(low=self.low - np.maximum(leap, 0), high=self.high - np.minimum(leap, 0))

    def fields(self, batch: Batch, n: Any, alpha: float, valid: np.ndarray) -> dict[str, Any]:
        """What every `Decision` holds, with NaN and no winner in the rows that are not `valid`."""
        statistic, low, high, error = (np.where(valid, values, np.nan) for values in self)
        preferred = np.where(np.abs(statistic) > critical_value(alpha), statistic > 0, -1)
        pvalue, sigma = 2 * normal_tail(np.abs(statistic)), error * np.sqrt(n)
        values = {"statistic": statistic, "pvalue": pvalue, "sigma": sigma, "low": low, "high": high}
        winner = {0: 0, 1: 1}.get(preferred[0]) if batch.single else batch.shaped(preferred)
        shaped = {name: batch.shaped(by_row) for name, by_row in values.items()}
        return shaped | {"batch": batch, "alpha": alpha, "preferred": winner}


@dataclass(frozen=True, eq=False, repr=False)
class Decision(BatchResult):
    """Which of two models is closer to the truth, if the data can tell. Negative values favour the first."""

    batch: Batch
    models: tuple[str, ...]
    divergence: Divergence
    alpha: float
    misfits: np.ndarray  # (..., 2): each model's divergence
    difference: Any
    low: Any  # with `high`, the interval for the population's difference at the level 1 − alpha
    high: Any
    sigma: Any  # the paper's σ₁ or σ₂, not divided by √n
    statistic: Any
    pvalue: Any
    preferred: Any  # 0, 1 or None; in a batch, -1 stands for None
    notes: tuple[str, ...]

    tabulated = ("difference", "low", "high", "sigma", "statistic", "pvalue")
    exported: ClassVar[tuple[str, ...]] = ("models", "divergence", "alpha", "misfits", *tabulated, "preferred", "notes")

    def columns(self) -> dict[str, np.ndarray]:
        return super().columns() | {"preferred": self.batch.rows(-1 if self.preferred is None else self.preferred)}

    def plot(self, ax: Any = None) -> Any:
        """The interval for the difference, in red if it names a winner. A batch shows its first rows."""
        shown = {name: values[:MAX_ROWS] for name, values in self.columns().items()}
        labels = [""] if self.batch.single else list(map(self.batch.label, range(len(shown["low"]))))
        title = f"{self.models[0]} (left) against {self.models[1]} (right)"
        meaning = f"difference in {self.divergence}, with its {100 * (1 - self.alpha):g}% interval"
        return plots.intervals(
            title, meaning, labels, shown["difference"], shown["low"], shown["high"], shown["preferred"] >= 0, ax
        )

    def described(self, facts: dict[str, Any], tables: list[Table]) -> Report:
        title, facts = f"{self.models[0]} against {self.models[1]}, by {self.divergence}", facts | {"alpha": self.alpha}
        if not self.batch.single:
            tally = np.bincount(self.batch.rows(self.preferred) % 3, minlength=3)
            outcomes = (*(f"{name} preferred" for name in self.models), "cannot tell")
            return self.summary(title, facts | dict(zip(outcomes, tally, strict=True)), self.notes)
        facts |= {name: getattr(self, name) for name in self.tabulated}
        facts["preferred"] = "cannot tell" if self.preferred is None else self.models[self.preferred]
        return Report(title, facts, [{"model": self.models, "divergence": self.misfits}, *tables], self.notes)
