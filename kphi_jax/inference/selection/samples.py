"""Reads what a user gives `compare_pit`: continuous samples, families and estimators."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kphi_jax.core.family import Family
from kphi_jax.core.limits import is_pandas
from kphi_jax.core.space import SUM_TOLERANCE
from kphi_jax.inference.batch import Batch
from kphi_jax.inference.selection.likelihood import maximum_likelihood

Estimator = Callable[[np.ndarray], Mapping[str, Any]]


def check_continuous(name: str, given: object) -> Family:
    if not isinstance(given, Family):
        hint = " (call it, as in kp.families.Exponential())" if callable(given) else ""
        raise TypeError(f"{name} must be a Family, not {given!r}{hint}")
    if given.discrete:
        raise ValueError(f"{given.name} is discrete, so its transform is not uniform: use compare on binned models")
    return given


def read_samples(given: Any, families: tuple[Family, ...]) -> tuple[np.ndarray, Batch]:
    """Sorted samples of shape (rows, n)."""
    if np.ma.is_masked(given):
        raise ValueError("x must not have missing values, but some are masked")
    try:
        x = np.asarray(given)
    except ValueError:
        raise ValueError("the samples in x have different lengths") from None
    if x.dtype.kind not in "iuf":
        raise TypeError(f"x must hold real numbers, not values of type {x.dtype}")
    if x.ndim == 0 or x.shape[-1] < 2 or not x.size:
        raise ValueError(
            f"x must have shape (..., n), with samples of 2 or more values on the last axis, not {x.shape}"
        )
    batch = Batch(x.shape[:-1], given.index if x.ndim == 2 and is_pandas(given) else None)
    x = np.array(x.reshape(-1, x.shape[-1]), float)
    x.sort(axis=1)
    ends = x[:, [0, -1]]

    def refuse(wrong: np.ndarray, demand: str) -> None:
        if wrong.any():
            row, end = np.argwhere(wrong)[0]
            value = "NaN" if np.isnan(ends[row, end]) else f"{ends[row, end]:g}"
            raise ValueError(f"{demand}, but {'it' if batch.single else f'row {batch.label(row)}'} holds {value}")

    refuse(~np.isfinite(ends), "x must be finite")
    for family in families:
        low, high = family.support
        refuse((ends <= low) | (ends >= high), f"x must lie inside ({low:g}, {high:g}), the support of {family.name}")
    refuse(ends[:, :1] == ends[:, 1:], "x must not be constant")
    return x, batch


@dataclass(frozen=True)
class Contender:
    """A family, and the user's estimator for it, if it is not ML."""

    family: Family
    estimator: Estimator | None = None

    def estimate(self, x: np.ndarray) -> np.ndarray:
        """Points of shape (rows, size), with NaN for an estimate that failed or lies outside the domain."""
        space = self.family.space
        if self.estimator is None:
            points = maximum_likelihood(self.family, x, np.full(x.shape[1], 1 / x.shape[1]))
        else:
            points = self._flattened(self.estimator(x.copy()), len(x))
        inside = np.isfinite(points) & (points >= space.low) & (points <= space.high)
        inside &= ~space.in_simplex | (np.abs(points @ space.same_simplex - 1) <= SUM_TOLERANCE)
        return np.where(inside.all(axis=1, keepdims=True), points, np.nan)

    def _flattened(self, params: Any, rows: int) -> np.ndarray:
        name, domains = self.family.name, self.family.domains
        if not isinstance(params, Mapping) or set(params) != set(domains):
            raise ValueError(f"the estimator for {name} must return a dict with the keys {list(domains)}")
        for key, domain in domains.items():
            # Broadcasting a scalar would silently pool all samples.
            if np.shape(params[key]) != (rows, *domain.shape):
                raise ValueError(
                    f"the estimator for {name} gets samples of shape (rows, n) and must estimate along axis=-1: "
                    f"{key} should have shape {(rows, *domain.shape)}, not {np.shape(params[key])}"
                )
        values = [np.asarray(params[key], float).reshape(rows, -1) for key in domains]
        return self.family.space.flatten_rows(np.concatenate([np.empty((rows, 0)), *values], axis=1))
