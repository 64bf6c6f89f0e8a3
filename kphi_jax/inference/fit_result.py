"""The result of `fit`."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.lanes import joined, power_of_two, take
from kphi_jax.core.limits import check_storable
from kphi_jax.core.model import Model
from kphi_jax.core.status import Status
from kphi_jax.engine import kernels
from kphi_jax.engine.parallel import parallel_map
from kphi_jax.inference.batch import Batch, BatchResult
from kphi_jax.inference.covariance import CONTESTED, UNIDENTIFIED, Verdict, covariance_of, standard_errors
from kphi_jax.inference.linear import Linear
from kphi_jax.inference.residuals import log_likelihood, residuals_of
from kphi_jax.report import plots
from kphi_jax.report.tables import Report, listed


class FitRows(NamedTuple):
    """A fit with one row for each data set, and the parameters flat."""

    counts: np.ndarray
    points: np.ndarray
    probs: np.ndarray
    status: np.ndarray
    at_limit: np.ndarray  # for each parameter: on its bound, or on its way to infinity
    n_starts: np.ndarray
    n_best: np.ndarray
    rugged: np.ndarray
    contested: np.ndarray

    @property
    def converged(self) -> np.ndarray:
        return self.status == Status.CONVERGED

    @property
    def on_boundary(self) -> Any:
        return self.at_limit.any(axis=1)

    def failures(self) -> dict[str, np.ndarray]:
        return {f"the result is NaN: {status.message}": self.status == status for status in Status if status}


@dataclass(frozen=True, eq=False, repr=False)
class Fit(BatchResult):
    """A fitted model. Every value has the leading axes of the counts."""

    model: Model
    divergence: Divergence
    batch: Batch
    rows: FitRows

    exported: ClassVar[tuple[str, ...]] = (
        "divergence", "cells", "counts", "params", "se", "probs", "expected", "df", "loglik", "aic", "bic", "status",
        "converged", "on_boundary", "cov_valid", "n_starts", "n_best", "notes",
    )  # fmt: skip
    population: ClassVar[bool] = False

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # without what is cached

    @property
    def cells(self) -> tuple[str, ...]:
        return self.model.cells

    @property
    def counts(self) -> np.ndarray:
        return self.batch.shaped(self.rows.counts.astype(np.int64))

    @property
    def n(self) -> Any:
        return self.counts.sum(axis=-1)

    @property
    def params(self) -> dict[str, Any]:
        return self.by_name(self.estimates)

    @cached_property
    def estimates(self) -> np.ndarray:
        """The parameters end to end, in shape (rows, parameters)."""
        return self.model.space.values(self.rows.points)

    @property
    def probs(self) -> np.ndarray:
        return self.batch.shaped(self.rows.probs)

    @property
    def expected(self) -> np.ndarray:
        return self.batch.shaped(self.rows.probs * self.model.manifold.groups.spread(self.totals))

    @cached_property
    def totals(self) -> np.ndarray:
        """The observations in each group, in shape (rows, groups)."""
        return self.model.manifold.groups.totals(self.rows.counts)

    @property
    def df(self) -> Any:
        """Cells less groups less parameters. Structural zeros and groups without observations are left out."""
        manifold = self.model.manifold
        free_cells = (self.totals > 0) @ (manifold.groups.totals(manifold.possible) - 1)
        return self.batch.shaped(np.where(self.totals.any(axis=1), free_cells - self._parameters_in_play, 0))

    @cached_property
    def _parameters_in_play(self) -> np.ndarray:
        """For each row, the number of parameters less those that only its groups without observations depend on."""
        model, space = self.model, self.model.space
        counted = np.full(self.batch.size, space.dimension)
        partial = np.flatnonzero((self.totals == 0).any(axis=1) & self.totals.any(axis=1))
        if len(partial) and space.dimension:
            slopes = model.d1(**space.unflatten(model.survey.scatter(1, (0.5,))[0]))
            slopes = slopes / np.maximum(np.abs(slopes).max(axis=1, keepdims=True), 1e-300)
            patterns, pattern_of = np.unique(self.totals[partial] > 0, axis=0, return_inverse=True)
            ranks = np.linalg.matrix_rank(slopes * model.manifold.groups.spread(patterns)[:, None], 1e-9)
            counted[partial] -= (np.linalg.matrix_rank(slopes, 1e-9) - ranks)[pattern_of.ravel()]
        return counted

    @property
    def status(self) -> Any:
        return Status(self.rows.status[0]) if self.batch.single else self.batch.shaped(self.rows.status)

    @property
    def converged(self) -> Any:
        return self.batch.shaped(self.rows.converged)

    @property
    def on_boundary(self) -> Any:
        """Whether any parameter is on a bound of its domain, or has its optimum at infinity."""
        return self.batch.shaped(self.rows.on_boundary)

    @property
    def n_starts(self) -> Any:
        return self.batch.shaped(self.rows.n_starts)

    @property
    def n_best(self) -> Any:
        """How many of the starts reached the best value."""
        return self.batch.shaped(self.rows.n_best)

    @property
    def value(self) -> Any:
        """The divergence of the frequencies from the fitted probabilities."""
        return self.batch.shaped(self.divergence_values(self.divergence))

    def divergence_values(self, divergence: Divergence) -> np.ndarray:
        """For each row, a divergence of the frequencies from the fit, with groups weighted by their sizes."""
        statistic, _ = kernels.measure(self.model, divergence, self.rows.counts, np.nan_to_num(self.rows.probs))
        n = np.where(self.rows.converged, self.totals.sum(axis=1), np.nan)
        return np.maximum(statistic, 0) / (divergence.statistic_factor * n)

    @property
    def loglik(self) -> Any:
        """Σ N log p at this estimate, without the multinomial coefficient. Only an ML fit maximises it."""
        return self.batch.shaped(log_likelihood(self.rows.counts, self.rows.probs))

    @property
    def aic(self) -> Any:
        return 2 * self.batch.shaped(self._parameters_in_play) - 2 * self.loglik

    @property
    def bic(self) -> Any:
        return self.batch.shaped(self._parameters_in_play) * np.log(np.maximum(self.n, 1)) - 2 * self.loglik

    def residuals(self, kind: str = "pearson") -> np.ndarray:
        """Of the kind "pearson", "deviance" or "standardised". The last has variance 1 if the model is true."""
        return self.batch.shaped(self.in_chunks(lambda linear, _: residuals_of(linear, kind)))

    @cached_property
    def linear(self) -> Linear:
        """The derivatives of all rows at once. `in_chunks` needs less memory."""
        return self.linear_of(slice(None))

    def linear_of(self, part: slice | np.ndarray) -> Linear:
        rows = take(self.rows, part)
        return Linear(self.model, self.divergence, rows.counts, rows.points, rows.probs, rows.at_limit, self.population)

    def in_chunks(self, function: Callable[[Linear, slice], Any]) -> Any:
        """A function of the derivatives, applied to a few rows at a time, with the arrays that it returns joined."""
        m = len(self.cells)
        step = power_of_two(2**19 / (m * max(m, self.model.space.size)), 1, 2**15)
        if self.batch.size <= step:
            return function(self.linear, slice(None))
        parts = [slice(first, first + step) for first in range(0, self.batch.size, step)]
        return joined(
            list(parallel_map(lambda part: function(self.linear_of(part), part), parts, len(parts), "derivatives"))
        )

    @property
    def influence(self) -> np.ndarray:
        """G of Theorem 1, of shape (parameters, m): the derivative of the estimate in the frequencies."""
        influence = self.in_chunks(
            lambda one, _: np.where((one.pinned | one.unidentified)[..., None], np.nan, one.influence)
        )
        return self.batch.shaped(influence)

    def cov(self, kind: str = "sandwich", *, of: str = "params", joint: bool = False) -> np.ndarray:
        """The covariance of the parameters, flattened in the order declared, or with `of="probs"` of the fitted cells.

        "sandwich" holds whether or not the model is true. "model" assumes that it is, and so does "observed", the
        inverse observed information of an ML fit. With `joint`, the m frequencies come first.
        """
        side = (len(self.model.space.labels) if of == "params" else len(self.cells)) + joint * len(self.cells)
        check_storable("the covariance", self.batch.size * side**2, "fit fewer rows at a time")
        return self.batch.shaped(self.in_chunks(lambda linear, _: covariance_of(linear, kind, of, joint)))

    @cached_property
    def _errors(self) -> tuple[np.ndarray, Verdict]:
        return self.in_chunks(lambda linear, _: standard_errors(linear))

    @property
    def se(self) -> dict[str, Any]:
        """Sandwich standard errors. `notes` gives the reason for a NaN."""
        return self.by_name(self._errors[0])

    @property
    def cov_valid(self) -> Any:
        """Whether Theorem 1 covers the whole covariance, with no caveat."""
        return self.batch.shaped(
            self.rows.converged & ~np.any([self.rows.contested, *self._errors[1].reasons.values()], axis=0)
        )

    @property
    def identified(self) -> dict[str, Any]:
        """The rank check: False for each parameter that can change without changing the fit."""
        return self.by_name(~self._errors[1].unidentified)

    @property
    def unidentified(self) -> tuple[str, ...]:
        """The names of the parameters that fail the rank check, in any row."""
        return tuple(compress(self.model.space.labels, self._errors[1].unidentified.sum(axis=0)))

    @property
    def notes(self) -> tuple[str, ...]:
        reasons = {
            reason + (f" ({', '.join(self.unidentified)})" if reason == UNIDENTIFIED else ""): rows
            for reason, rows in self._errors[1].reasons.items()
        }
        return self.batch.notes(
            self.rows.failures() | self.empty_cell_notes(self.divergence) | reasons | {CONTESTED: self.rows.contested}
        )

    def empty_cell_notes(self, divergence: Divergence) -> dict[str, np.ndarray]:
        manifold, counts = self.model.manifold, self.rows.counts
        ruled = ((counts == 0) & manifold.possible & manifold.groups.spread(self.totals > 0)).any(axis=1)
        return {
            f"{divergence} used the {divergence.empty_rule} rule for an empty cell": ruled
            & bool(divergence.empty_rule),
            "there are observations in a cell that the model rules out": counts[:, ~manifold.possible].any(axis=1),
        }

    def by_name(self, flat: np.ndarray) -> dict[str, Any]:
        """From an array of shape (rows, parameters) to a dict like `params`."""
        return {name: self.batch.shaped(values) for name, values in self.model.space.by_name(flat).items()}

    def columns(self) -> dict[str, np.ndarray]:
        labels, rows = self.model.space.labels, self.rows
        facts = {
            name: self.batch.rows(getattr(self, name)) for name in ("n", "df", "loglik", "on_boundary", "cov_valid")
        }
        facts["status"] = np.array([status.name for status in Status])[rows.status]
        errors = {f"se({label})": values for label, values in zip(labels, self._errors[0].T, strict=True)}
        # A parameter may be called n or df, and then it keeps its name.
        facts = {name + "_" * (name in labels): values for name, values in facts.items()}
        return dict(zip(labels, self.estimates.T, strict=True)) | errors | facts

    def cell_table(self) -> dict[str, Any]:
        return {"cell": self.cells, "observed": self.counts, "expected": self.expected, "residual": self.residuals()}

    def plot(self, ax: Any = None) -> Any:
        """A hanging rootogram of observed against expected counts, with the residuals."""
        if not self.batch.single:
            raise ValueError("a rootogram shows one data set, not a batch")
        title = f"{self.model.name}, fitted by {self.divergence}"
        return plots.rootogram(title, self.cells, self.counts, self.expected, self.residuals(), ax)

    def verdicts(self) -> dict[str, Any]:
        """Convergence, boundary and covariance are three separate facts."""
        if not self.batch.single:
            counted = {
                "converged": self.converged,
                "on the boundary": self.on_boundary,
                "covariance valid": self.cov_valid,
            }
            return {name: f"{flags.sum():,} of {flags.size:,}" for name, flags in counted.items()}
        pinned = ", ".join(compress(self.model.space.labels, self.model.space.affected(self.rows.at_limit[0])))
        agreement = f" ({self.n_best} of {self.n_starts} starts reached this minimum)" * bool(self.model.space.size)
        return {
            "convergence": self.status.message + agreement * bool(self.converged),
            "boundary": f"yes: {pinned}" if pinned else "no",
            "covariance": "valid" if self.cov_valid else "see the notes",
        }

    def report(self) -> Report:
        title = f"Fit of {self.model.name} by {self.divergence}"
        if not self.batch.single:
            return self.summary(title, {"cells": listed(self.cells)} | self.verdicts(), self.notes)
        facts = {"observations": self.n, "degrees of freedom": self.df, "log-likelihood": self.loglik}
        estimates = {
            "parameter": self.model.space.labels,
            "estimate": self.estimates[0],
            "std. error": self._errors[0][0],
        }
        return Report(title, facts | self.verdicts(), [estimates, self.cell_table()], self.notes)


def check_fit(given: object, name: str = "fit") -> Fit:
    if not isinstance(given, Fit) or given.population:
        raise TypeError(f"{name} must be the result of kp.fit, not a {type(given).__name__}")
    return given
