"""`compare_pit`: which of two families is closer to a continuous sample (Theorem 5)?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kphi_jax.core.divergences import Divergence, check_divergence
from kphi_jax.core.family import Family
from kphi_jax.core.limits import MAX_CELLS, MAX_RESAMPLES, check_storable, one_of, probability, whole_number
from kphi_jax.core.seeds import seed_from
from kphi_jax.inference.batch import Batch, warn_once
from kphi_jax.inference.covariance import FLOORED
from kphi_jax.inference.selection.pit_variance import Fitted, bootstrap_variances, fit_samples
from kphi_jax.inference.selection.rivals import COINCIDE, distinct
from kphi_jax.inference.selection.samples import Contender, Estimator, check_continuous, read_samples
from kphi_jax.inference.selection.uniformity import Uniformity
from kphi_jax.inference.selection.verdict import Decision, Evidence
from kphi_jax.report.tables import Report

Estimators = Sequence[Estimator | None]

_NO_VARIANCE = "no winner: the variance of the difference is 0 or undefined (is a family's information singular?)"
_TIES = "the sample has many equal values, but the test presumes a continuous one: use compare on binned models"


@dataclass(frozen=True, eq=False, repr=False)
class PitComparison(Decision):
    """The result of `compare_pit`. `statistic` is the paper's W. With empty cells, the verdict can be more cautious."""

    n: int
    bins: int
    variance: str
    params: tuple[dict[str, Any], ...]  # each family's estimates
    counts: np.ndarray  # (..., 2, bins): how each family's transform spreads the sample
    n_resamples: int | None
    seed: int | None

    exported = (*Decision.exported, "n", "bins", "variance", "params", "counts", "n_resamples", "seed")

    def report(self) -> Report:
        facts = {"observations": self.n, "bins": self.bins, "variance": self.variance}
        if not self.batch.single:
            return self.described(facts, [])
        estimates = {
            f"{name}: {key}{list(index) if index else ''}": value
            for name, params in zip(self.models, self.params, strict=True)
            for key, values in params.items()
            for index, value in np.ndenumerate(values)
        }
        cells = [f"({i / self.bins:.3g}, {(i + 1) / self.bins:.3g}]" for i in range(self.bins)]
        counts = {"F(x) in": cells} | dict(zip(self.models, self.counts, strict=True))
        return self.described(facts, [{"parameter": list(estimates), "estimate": list(estimates.values())}, counts])


def compare_pit(
    x: Any,
    family_a: Family,
    family_b: Family,
    divergence: Divergence,
    *,
    bins: int,
    alpha: float = 0.05,
    variance: str = "kernel",
    estimators: Estimators = (None, None),
    n_resamples: int = 499,
    rng: Any = None,
) -> PitComparison:
    """Test which family's fitted distribution function spreads samples of shape (..., n) more evenly over `bins`.

    The families must not overlap. Each is fitted by maximum likelihood, unless its entry in `estimators` is a
    function from samples of shape (rows, n) to a dict of parameters with that many rows. Such an estimator has no
    known influence function, and needs `variance="bootstrap"`. Only the bootstrap uses `n_resamples` and `rng`.

    >>> from kphi_jax import KPhi, families
    >>> x = np.random.default_rng(0).exponential(size=2000)
    >>> compare_pit(x, families.LogNormal(), families.Exponential(), KPhi(2), bins=10).preferred
    1
    """
    options = {"alpha": alpha, "variance": variance, "estimators": estimators, "n_resamples": n_resamples, "rng": rng}
    (result,) = compare_pit_grid(x, family_a, family_b, [divergence], bins=[bins], **options).values()
    return result


def compare_pit_grid(
    x: Any,
    family_a: Family,
    family_b: Family,
    divergences: Iterable[Divergence],
    *,
    bins: Iterable[int],
    alpha: float = 0.05,
    variance: str = "kernel",
    estimators: Estimators = (None, None),
    n_resamples: int = 499,
    rng: Any = None,
) -> dict[tuple[Divergence, int], PitComparison]:
    """`compare_pit` for every `(divergence, bins)`, at little more than the cost of one.

    It is meant for simulations: the p-values are not adjusted for trying several.
    """
    families = check_continuous("family_a", family_a), check_continuous("family_b", family_b)
    judges = [check_divergence("divergence", one) for one in _several("divergences", divergences)]
    sizes = [whole_number("bins", one, 2, MAX_CELLS) for one in _several("bins", bins)]
    alpha, contenders = probability("alpha", alpha), _contenders(families, estimators, variance)
    (samples, batch), names = read_samples(x, families), distinct([family.name for family in families])
    n, by_kernel = samples.shape[1], variance == "kernel"
    if max(sizes) > n:
        raise ValueError(f"bins={max(sizes)} is more than the {n} values in a sample, which is the last axis of x")
    check_storable("the cell counts", batch.size * 2 * sum(sizes), "pass fewer samples at a time")
    resampling: dict[str, Any] = {"n_resamples": None, "seed": None}
    if not by_kernel:
        resampling = {"n_resamples": whole_number("n_resamples", n_resamples, 2, MAX_RESAMPLES), "seed": seed_from(rng)}

    fitted = fit_samples(samples, contenders, sizes, by_kernel)
    usable, shared = _obstacles(fitted, families, names, by_kernel)
    if not by_kernel:
        variances, n_failed = bootstrap_variances(samples, contenders, judges, sizes, **resampling)
        shared["some resamples could not be refitted, and are left out of the variance"] = usable & (n_failed > 0)
    params = tuple(_by_name(batch, *pair) for pair in zip(families, fitted.points, strict=True))
    results, warned = {}, dict(shared)
    for i, m in enumerate(sizes):
        table, tied = Uniformity(fitted.counts[i], n), _heavily_tied(samples, m)
        empty = (table.counts == 0).any(axis=(1, 2)) & ~fitted.failed.any(axis=1)
        counts = batch.shaped(np.where(fitted.failed[..., None], 0, table.counts).astype(np.int64))
        for j, judge in enumerate(judges):
            misfits = np.where(fitted.failed, np.nan, table.divergences(judge))
            with np.errstate(invalid="ignore"):
                squared = fitted.partitions[i].variance(table.slopes(judge)) if by_kernel else variances[:, i, j]
            # The kernel's sample variance takes the divisor n − 1.
            error, difference = np.sqrt(squared / (n - by_kernel)), misfits[:, 0] - misfits[:, 1]
            valid = usable & (error > 0) & np.isfinite(error)
            floored = empty & (by_kernel and judge.leaps_at_empty)
            doubts = {_NO_VARIANCE: usable & ~valid, _TIES: tied, FLOORED: floored}
            warned |= {reason: warned.get(reason, False) | rows for reason, rows in doubts.items()}
            ruled = {f"{judge} used the {judge.empty_rule} rule for an empty cell": empty & bool(judge.empty_rule)}
            leap = table.leaps(judge) @ [1, -1] if by_kernel else 0.0  # resamples show the leaps themselves
            verdict = Evidence.normal(difference, error, alpha, leap).fields(batch, n, alpha, valid)
            results[judge, m] = PitComparison(
                **verdict | {"statistic": batch.shaped(difference / np.where(valid, error, np.nan))},
                **resampling,
                models=names,
                divergence=judge,
                misfits=batch.shaped(misfits),
                difference=batch.shaped(difference),
                notes=batch.notes(shared | doubts | ruled),
                n=n,
                bins=m,
                variance=variance,
                params=params,
                counts=counts,
            )
    warn_once(batch.notes(warned))
    return results


def _several(name: str, given: Any) -> list[Any]:
    if not isinstance(given, Iterable):
        raise TypeError(f"{name} must be a list, not {given!r}")
    if not (values := list(given)):
        raise ValueError(f"{name} must not be empty")
    return values


def _contenders(families: tuple[Family, ...], estimators: Any, variance: str) -> list[Contender]:
    one_of("variance", variance, ("kernel", "bootstrap"))
    paired = isinstance(estimators, Sequence) and len(estimators) == 2
    if not paired or not all(one is None or callable(one) for one in estimators):
        raise TypeError(f"estimators must be a pair of functions, with None for maximum likelihood, not {estimators!r}")
    if variance == "kernel" and any(one is not None for one in estimators):
        raise ValueError('the kernel variance is that of maximum likelihood: pass variance="bootstrap" with estimators')
    return [Contender(*pair) for pair in zip(families, estimators, strict=True)]


def _obstacles(
    fitted: Fitted, families: tuple[Family, ...], names: tuple[str, ...], by_kernel: bool
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The rows that can be tested, and the doubts that hold for every divergence and number of bins."""
    usable, doubts = ~fitted.coincide, {COINCIDE: fitted.coincide}
    for family, name, points, failed in zip(families, names, fitted.points, fitted.failed.T, strict=True):
        pinned = family.space.on_bound(points).any(axis=1)
        remedy = (
            'the kernel variance does not hold: use variance="bootstrap"' if by_kernel else "the test is unreliable"
        )
        doubts[f"the result is NaN: {name} has no estimate inside its domain (does it need a start or a logpdf?)"] = (
            failed
        )
        doubts[f"the fit of {name} is on the boundary, where {remedy}"] = pinned
        usable = usable & ~failed & ~(pinned & by_kernel)
    return usable, doubts


def _heavily_tied(samples: np.ndarray, bins: int) -> np.ndarray:
    """Whether one value is repeated so often that it moves a cell's count by more than its standard deviation."""
    run = int(np.sqrt(samples.shape[1] / bins))
    return (samples[:, run:] == samples[:, :-run]).any(axis=1)


def _by_name(batch: Batch, family: Family, points: np.ndarray) -> dict[str, Any]:
    return {name: batch.shaped(values) for name, values in family.space.unflatten(points).items()}
