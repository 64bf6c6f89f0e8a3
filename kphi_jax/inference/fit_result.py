"""The result of `fit`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.model import Model
from kphi_jax.core.status import Status
from kphi_jax.inference.batch import Batch, BatchResult
from kphi_jax.report.tables import Report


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

    @property
    def converged(self) -> np.ndarray:
        return self.status == Status.CONVERGED

    @property
    def on_boundary(self) -> np.ndarray:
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

    exported = (
        "divergence", "cells", "counts", "params", "probs", "expected", "df", "status", "converged", "on_boundary",
        "n_starts", "n_best", "notes",
    )  # fmt: skip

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
        return self.batch.shaped(np.where(self.totals.any(axis=1), free_cells - self.model.space.dimension, 0))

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
    def notes(self) -> tuple[str, ...]:
        return self.batch.notes(self.rows.failures() | self.empty_cell_notes(self.divergence))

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
        rows = self.rows
        named = dict(zip(self.model.space.labels, self.estimates.T, strict=True))
        statuses = np.array([status.name for status in Status])[rows.status]
        return named | {"status": statuses, "on_boundary": rows.on_boundary}

    def cell_table(self) -> dict[str, Any]:
        return {"cell": self.cells, "observed": self.counts, "expected": self.expected}

    def report(self) -> Report:
        rows, title = self.rows, f"Fit of {self.model.name} by {self.divergence}"
        if not self.batch.single:
            facts = {
                "cells": ", ".join(self.cells[:20]),
                "converged": rows.converged.sum(),
                "on the boundary": rows.on_boundary.sum(),
            }
            return self.summary(title, facts, self.notes)
        labels = self.model.space.labels
        pinned = [
            label for label, held in zip(labels, self.model.space.affected(rows.at_limit[0]), strict=True) if held
        ]
        facts = {
            "observations": self.n,
            "degrees of freedom": self.df,
            "convergence": f"converged ({self.n_best} of {self.n_starts} starts)"
            if self.converged
            else self.status.message,
            "boundary": ", ".join(pinned) or "no",
        }
        return Report(
            title, facts, [{"parameter": labels, "estimate": self.estimates[0]}, self.cell_table()], self.notes
        )
