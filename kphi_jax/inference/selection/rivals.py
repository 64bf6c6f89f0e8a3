"""Several fits to the same counts, and the sampling error of the differences between their misfits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kphi_jax.core.divergences import ML, Divergence, check_divergence
from kphi_jax.core.limits import one_of
from kphi_jax.inference.covariance import FLOORED
from kphi_jax.inference.fit_result import Fit
from kphi_jax.inference.linear import Linear
from kphi_jax.inference.selection.local_limit import LocalLimit

METHODS = ("nondegenerate", "paper")
COINCIDE = "no winner: the two fits coincide, so the data cannot tell the models apart"
NO_VARIANCE = "no winner: the variance of the difference is 0 or undefined, as when the data fall in very few cells"


class Misfit(NamedTuple):
    """One model's divergence as a function of the standardised frequencies. Without curvature, s is 0."""

    slope: np.ndarray  # (rows, m)
    directions: np.ndarray  # (rows, s, m)
    bends: np.ndarray  # (rows, s, s)
    singular: np.ndarray
    floored: np.ndarray  # (rows, m)
    skewness: np.ndarray  # (rows, m), of the cells' counts
    leap: np.ndarray  # the part of the divergence that half an observation in each empty cell would remove

    @property
    def bias(self) -> np.ndarray:
        """The part of the estimate's bias that comes from fitting. The rest is alike in models that overlap."""
        return np.sum((self.bends @ self.directions) * self.directions, axis=(1, 2)) / 2

    def error_against(self, other: "Misfit") -> np.ndarray:
        """The standard error of the difference, and 0 where it is only rounding error."""
        error, own, theirs = (
            np.linalg.norm(one, axis=1) for one in (self.slope - other.slope, self.slope, other.slope)
        )
        return np.where(error <= 1e-12 * (own + theirs), 0, error)

    def limit_against(self, other: "Misfit", skewed: bool = True) -> LocalLimit:
        """If `skewed`, allow for the standard error's own dependence on the frequencies.

        By the Cornish-Fisher expansion, that acts as a further curvature along the slope: 2/3 of the difference's
        third cumulant over its variance. It vanishes in the limit, but evens out the two tails in small samples.
        """
        slope = self.slope - other.slope
        (rows, own, _), theirs = self.bends.shape, other.bends.shape[1]
        bends = np.zeros((rows, own + theirs + 1, own + theirs + 1))
        bends[:, :own, :own], bends[:, own:-1, own:-1] = self.bends, -other.bends
        if skewed:
            squares = slope**2
            bends[:, -1, -1] = 2 / 3 * np.sum(squares * slope * self.skewness, axis=1) / squares.sum(axis=1) ** 2
        parts = np.concatenate([self.directions, other.directions, slope[:, None]], axis=1), bends
        # LAPACK refuses NaN. The difference of such a row is NaN in any case.
        return LocalLimit.of(*(np.where(np.isfinite(part), part, 0) for part in parts))


def check_same_counts(fits: Mapping[str, Fit]) -> None:
    (first_name, first), *others = fits.items()
    for name, fit in others:
        if first.batch.shape != fit.batch.shape or not np.array_equal(first.rows.counts, fit.rows.counts):
            reordered = first.cells != fit.cells and set(first.cells) == set(fit.cells)
            hint = " (the models list their cells in different orders)" if reordered else ""
            raise ValueError(f"{first_name} and {name} are fits to different counts{hint}")
        if first.model.groups != fit.model.groups:
            raise ValueError(
                f"{first_name} and {name} divide the cells into different groups: "
                f"{first.model.groups} and {fit.model.groups}"
            )


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Names that tell the models apart in a printed result."""
    return tuple(f"{name} ({i})" if names.count(name) > 1 else name for i, name in enumerate(names))


def fit_doubts(fit: Fit, name: str) -> dict[str, np.ndarray]:
    return {f"for {name}, {reason}": rows for reason, rows in fit.rows.failures().items()}


@dataclass(frozen=True, eq=False)
class Rivals:
    fits: tuple[Fit, ...]
    names: tuple[str, ...]
    judge: Divergence
    curved: bool = False  # whether to go to second order
    penalty: str | None = None

    @classmethod
    def checked(
        cls, fits: Mapping[str, Fit], names: Sequence[str], judge: Divergence | None, method: str, penalty: str | None
    ) -> "Rivals":
        """The keys of `fits` are what an error message calls them."""
        one_of("method", method, METHODS)
        check_same_counts(fits)
        estimators = list(dict.fromkeys(fit.divergence for fit in fits.values()))
        if judge is None and len(estimators) > 1:
            raise ValueError(f"the fits used different divergences, {estimators}: pass the one to judge them by")
        judge = estimators[0] if judge is None else check_divergence("divergence", judge)
        if penalty is not None:
            one_of("penalty", penalty, ("aic", "bic"))
            if {judge, *estimators} != {ML()}:
                raise ValueError(f"penalty={penalty!r} belongs to the likelihood: fit and judge every model by ML()")
        return cls(tuple(fits.values()), distinct(names), judge, method == "nondegenerate", penalty)

    @cached_property
    def n(self) -> np.ndarray:
        totals = self.fits[0].totals.sum(axis=1)
        return np.where(totals > 0, totals, np.nan)

    @cached_property
    def values(self) -> np.ndarray:
        """(rows, models): the divergence of the frequencies from each fit."""
        return np.column_stack([fit.divergence_values(self.judge) for fit in self.fits])

    @cached_property
    def penalties(self) -> np.ndarray:
        """(rows, models). Of the penalty for a parameter, 1/2 undoes the bias, and that is not to be done twice."""
        each = np.log(self.n) / 2 if self.penalty == "bic" else 1.0
        sizes = [fit.model.space.dimension for fit in self.fits]
        return np.outer((each - self.curved / 2) / self.n, sizes) * (self.penalty is not None)

    @cached_property
    def regular(self) -> np.ndarray:
        """(rows, models): where the limit theory covers a fit."""
        return np.isfinite(self.values) & ~np.column_stack([fit.rows.on_boundary for fit in self.fits])

    def coincide(self, first: int, second: int) -> np.ndarray:
        """Whether two fits differ by no more than the solver's error."""
        roots = [np.sqrt(self.fits[i].rows.probs) for i in (first, second)]
        weights = self.fits[0].model.manifold.groups.frequencies(self.fits[0].rows.counts)[1]
        least = 1e-14 if self.fits[0].population else np.maximum(1e-8 / self.n, 1e-24)
        return np.sum(weights * (roots[0] - roots[1]) ** 2, axis=1) < least

    def testable(
        self, first: int, second: int, error: np.ndarray, statistic: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The rows in which a pair's statistic means something, and what is amiss with the pair itself."""
        regular, same = self.regular[:, first] & self.regular[:, second], self.coincide(first, second)
        usable = (error > 0) & np.isfinite(error) & np.isfinite(statistic)
        return regular & ~same & usable, {COINCIDE: same, NO_VARIANCE: regular & ~same & ~usable}

    def in_chunks(self, function: Callable[[list[Misfit], slice], Any]) -> tuple[Any, dict[str, np.ndarray]]:
        """A function of every model's `Misfit`, a few rows at a time, and the reasons to doubt the result."""

        def of_chunk(_: Linear, part: slice) -> Any:
            linears = [fit.linear if part == slice(None) else fit.linear_of(part) for fit in self.fits]
            # One covariance of the frequencies serves all models, even if some rule out a cell that others allow.
            common = replace(linears[0], probs=np.nan_to_num([linear.probs for linear in linears]).max(axis=0))
            with np.errstate(all="ignore"):
                misfits = [self._misfit(linear, common) for linear in linears]
                return function(misfits, part), [one.singular for one in misfits], misfits[0].floored.any(axis=1)

        results, singular, floored = self.fits[0].in_chunks(of_chunk)
        doubts: dict[str, np.ndarray] = {}
        for i, (fit, name) in enumerate(zip(self.fits, self.names, strict=True)):
            doubts |= fit_doubts(fit, name) | {
                f"{name} cannot be tested: its fit is on the boundary, where the limit law does not hold (hold the "
                "pinned parameters with Model.fix, or use the bootstrap of compare_nested)": fit.rows.on_boundary,
                f"{name} cannot be tested: its {self.judge} divergence is infinite": np.isinf(self.values[:, i]),
                f"the Hessian of {name} is singular, and the test holds only if the parameters that the data cannot "
                "identify are redundant everywhere": singular[i] & self.regular[:, i],
            }
        return results, doubts | {FLOORED: floored}

    def remarks(self) -> dict[str, np.ndarray]:
        """What belongs in the notes, but is no cause for a warning."""
        found: dict[str, np.ndarray] = {}
        for fit in self.fits:
            for divergence in (self.judge, fit.divergence):
                for remark, rows in fit.empty_cell_notes(divergence).items():
                    found[remark] = found.get(remark, False) | rows
        return found

    def _misfit(self, linear: Linear, common: Linear) -> Misfit:
        involved = (self.judge, *(fit.divergence for fit in self.fits))
        rows, m = linear.probs.shape
        directions, bends = self._curvature(linear) if self.curved else (np.empty((rows, 0, m)), np.empty((rows, 0, 0)))
        by_cell = np.concatenate([linear.misfit_gradient(self.judge)[:, None], directions], axis=1)
        root = common.root(by_cell, *involved)
        skewness = np.maximum(common.counts, 0.5) ** -0.5
        leap = linear.leap(self.judge) if self.curved else np.zeros(rows)
        return Misfit(root[:, 0], root[:, 1:], bends, linear.singular, common.floored(*involved), skewness, leap)

    def _curvature(self, linear: Linear) -> tuple[np.ndarray, np.ndarray]:
        """M′G + G′M + G′HG, with the judge's H and M and the estimator's G, as directions′ bends directions.

        The misfit's Hessian has two more terms. One is diagonal, and the same for models that overlap. The other has
        the judge's gradient in the parameters as a factor, which is 0 for the estimator's own divergence and for a
        model that is true.
        """
        own = linear.divergence == self.judge
        local = (linear if own else replace(linear, divergence=self.judge)).local
        hessian = np.where(local.free[:, :, None] & local.free[:, None], local.hessian, 0)
        if own:
            return linear.response, -hessian  # since M = −HG
        identity = np.broadcast_to(np.eye(hessian.shape[1]), hessian.shape)
        directions = np.concatenate([linear.response, np.where(local.free[:, :, None], local.mixed, 0)], axis=1)
        return directions, np.block([[hessian, identity], [identity, 0 * identity]])
