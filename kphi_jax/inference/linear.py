"""A fit to first order: the influence matrix G, and the variances and limit weights that follow from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.influence import variance_frequencies
from kphi_jax.core.model import Model
from kphi_jax.engine import kernels
from kphi_jax.engine.cells import cell_derivatives, empty_cell_leaps
from kphi_jax.inference.identification import Inverse, invert

MAX_LIMIT_CELLS = 5000  # the limit's weights are the eigenvalues of an m x m matrix


@dataclass(frozen=True, eq=False)
class Linear:
    """Every array has a leading axis of rows. k counts the free directions of each row's own chart.

    Directions that are pinned at a bound or flat are held still, so the arrays are finite. The flags tell of that.
    """

    model: Model
    divergence: Divergence
    counts: np.ndarray
    points: np.ndarray  # NaN for a failed fit, and then so is everything derived
    probs: np.ndarray
    at_limit: np.ndarray
    population: bool = False  # the counts are probabilities, so a zero among them is no accident

    @cached_property
    def under_model(self) -> "Linear":
        """The same with P(θ̂) in place of the frequencies everywhere (Remark 1)."""
        return Linear(
            self.model, self.divergence, self.sizes * self.probs, self.points, self.probs, self.at_limit, True
        )

    @cached_property
    def sizes(self) -> np.ndarray:
        """(rows, m): the number of observations in each cell's group."""
        groups = self.model.manifold.groups
        return groups.spread(groups.totals(self.counts))

    @cached_property
    def n(self) -> np.ndarray:
        return self.counts.sum(axis=1)

    @cached_property
    def failed(self) -> np.ndarray:
        return np.isnan(self.probs[:, 0])

    @cached_property
    def local(self) -> Any:
        stand_in = self.model.space.constrain(self.model.survey.centre)
        counts, points = (np.where(self.failed[:, None], *pair) for pair in ((1, self.counts), (stand_in, self.points)))
        return kernels.derivatives(self.model, self.divergence, counts, points)

    @cached_property
    def inverse(self) -> Inverse:
        return invert(self.local, np.where(self.failed, 1, self.n))

    @cached_property
    def jacobian(self) -> np.ndarray:
        """(rows, k, m): D₁."""
        return np.where(self.local.free[:, :, None], self.local.jacobian, 0)

    @cached_property
    def response(self) -> np.ndarray:
        """(rows, k, m): G = −H⁻¹M, along the chart's directions."""
        response = -self.inverse.matrix @ np.where(self.local.free[:, :, None], self.local.mixed, 0)
        return np.where(self.failed[:, None, None], np.nan, response)

    @cached_property
    def basis(self) -> np.ndarray:
        """(rows, parameters, k): how the parameters' values move along the directions."""
        return self.model.space.embedding @ self.local.basis

    @cached_property
    def influence(self) -> np.ndarray:
        """(rows, parameters, m): G."""
        return self.basis @ self.response

    @property
    def projection(self) -> np.ndarray:
        """(rows, m, m): J = D₁′G, the derivative of the fitted probabilities in the frequencies."""
        return self.jacobian.mT @ self.response

    @cached_property
    def pinned(self) -> np.ndarray:
        """(rows, parameters): on a bound, or with its optimum at infinity."""
        return self.model.space.affected(self.at_limit)

    @cached_property
    def unidentified(self) -> np.ndarray:
        """(rows, parameters): the parameters that a flat direction moves."""
        return self.inverse.moves(self.basis) & ~self.pinned & ~self.failed[:, None]

    @cached_property
    def singular(self) -> np.ndarray:
        return (self.inverse.rank < self.local.free.sum(axis=1)) & ~self.failed

    def floored(self, *others: Divergence) -> np.ndarray:
        """(rows, m): the empty cells that count as half an observation in a variance with these divergences."""
        steep = any(one.steep_at_empty for one in (self.divergence, *others)) and not self.population
        return (self.counts == 0) & (self.sizes > 0) & (self.probs > 0) & steep

    def shares(self, *others: Divergence) -> np.ndarray:
        """(rows, m): the π of Σ."""
        return self.model.manifold.groups.frequencies(self.counts + 0.5 * self.floored(*others))[0]

    def centred(self, by_cell: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Rows of coefficients (rows, any, m), less each group's mean."""
        groups = self.model.manifold.groups
        return by_cell - groups.spread(groups.totals(by_cell * shares[:, None]))

    def root(self, by_cell: np.ndarray, *others: Divergence) -> np.ndarray:
        """R such that R R′ is the covariance of `by_cell @ frequencies`, for coefficients of shape (rows, any, m).

        That is A Σ A′ / n for one group. `others` are the further divergences that the coefficients came from.
        """
        shares = self.shares(*others)
        by_cell = np.where((shares == 0)[:, None] & ~self.failed[:, None, None], 0, by_cell)
        return self.centred(by_cell, shares) * np.sqrt(shares / np.where(self.sizes > 0, self.sizes, 1))[:, None]

    def covariance(self, by_cell: np.ndarray, *others: Divergence) -> np.ndarray:
        root = self.root(by_cell, *others)
        return root @ root.mT

    def variance(self, by_cell: np.ndarray, *others: Divergence) -> np.ndarray:
        return np.sum(self.root(by_cell, *others) ** 2, axis=2)

    def misfit_gradient(self, statistic: Divergence) -> np.ndarray:
        """(rows, m): the a of Corollary 1(c), the derivative of the divergence at the fit in the frequencies."""
        groups = self.model.manifold.groups
        frequencies, weights = groups.frequencies(self.counts)
        inner = variance_frequencies(groups, statistic, self.counts)
        by_q, by_p, _ = cell_derivatives(statistic, frequencies, inner, self.probs)
        # The term that a rule gives an empty cell does not depend on its frequency.
        ruled = (self.counts == 0) & ((self.probs == 0) | bool(statistic.empty_rule))
        by_q, by_p = np.where(ruled, 0, weights * by_q), np.where(self.probs == 0, 0, weights * by_p)
        return by_q + ((self.jacobian @ by_p[:, :, None]).mT @ self.response)[:, 0]

    def leap(self, statistic: Divergence) -> np.ndarray:
        """(rows,): how far the divergence at the fit would fall if each empty cell held half an observation."""
        leaps = np.zeros(self.counts.shape)
        if statistic.leaps_at_empty and (empty := self.floored(statistic)).any():
            leaps[empty] = empty_cell_leaps(statistic, self.sizes[empty], self.probs[empty])
        return np.sum(leaps * self.model.manifold.groups.frequencies(self.counts)[1], axis=1)

    def curvatures(self, statistic: Divergence) -> np.ndarray:
        """(rows, m): c such that the test statistic is about Σ c (q − p)² near a perfect fit."""
        bend = cell_derivatives(statistic, self.probs, self.probs, self.probs)[2]
        return np.where(self.probs == 0, 0, statistic.statistic_factor * self.sizes * bend / 2)

    def residual_variances(self) -> np.ndarray:
        """(rows, m): of the frequencies less the fitted probabilities, if the model is true."""
        true = self.under_model
        shares, root = true.shares(), true.root(true.response)
        per_observation = shares / np.where(true.sizes > 0, true.sizes, np.inf)
        shared = np.sum(true.jacobian * root, axis=1) * np.sqrt(per_observation)
        return (
            per_observation * (1 - shares)
            - 2 * shared
            + np.sum(true.jacobian * (root @ root.mT @ true.jacobian), axis=1)
        )

    def chance_misfit(self, statistic: Divergence) -> np.ndarray:
        """(rows,): the mean of the divergence at the fit, if the model is true."""
        total = np.sum(self.curvatures(statistic) * self.residual_variances(), axis=1)
        return total / (statistic.statistic_factor * np.where(self.failed, np.nan, self.n))

    def _residual_root(self) -> np.ndarray:
        """(rows, m, m): `root` of the frequencies less the fitted probabilities, if the model is true."""
        if (m := self.probs.shape[1]) > MAX_LIMIT_CELLS:
            raise ValueError(f"this limit law takes {MAX_LIMIT_CELLS:,} cells at most, not {m:,}: use the bootstrap")
        return self.under_model.root(np.eye(m) - self.under_model.projection)

    def null_weights(self, statistic: Divergence, df: np.ndarray) -> np.ndarray:
        """(rows, most df): the weights of Corollary 1(b), largest first, and 0 past a row's own df."""
        kept = np.arange(max(df.max(), 0)) < df[:, None]
        if statistic.efficient and self.divergence.efficient:
            return kept.astype(float)  # Remark 3
        root = np.nan_to_num(np.sqrt(self.curvatures(statistic))[:, :, None] * self._residual_root())
        if kept.shape[1] == 1:
            return kept * np.sum(root**2, axis=(1, 2))[:, None]
        return kept * np.maximum(np.linalg.eigvalsh(root @ root.mT)[:, ::-1][:, : kept.shape[1]], 0)
