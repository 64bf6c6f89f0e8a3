"""`fit`: from counts to a `Fit`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kphi_jax.core.checks import check_values
from kphi_jax.core.divergences import Divergence, check_divergence
from kphi_jax.core.limits import MAX_STARTS, whole_number
from kphi_jax.core.model import Model
from kphi_jax.core.space import SUM_TOLERANCE
from kphi_jax.core.status import Status
from kphi_jax.engine.kernels import HEAVY_ROWS
from kphi_jax.engine.search import default_rounds, search
from kphi_jax.engine.starts import starts_from_counts
from kphi_jax.inference.batch import Batch, warn_once
from kphi_jax.inference.counts import check_model, read_counts
from kphi_jax.inference.fit_result import Fit, FitRows
from kphi_jax.inference.identification import escaping


def fit(
    model: Model,
    counts: Any,
    divergence: Divergence,
    *,
    start: Mapping[str, Any] | None = None,
    n_starts: int | None = None,
) -> Fit:
    """Fit a model to counts of shape (..., m) by minimising a divergence over the closed domain.

    The search starts from several points, and from more if they disagree. `start` adds a point of your own, and
    `n_starts` fixes the number in all, so `n_starts=1` with a `start` gives the local minimum nearest to it.

    >>> from kphi_jax import KPhi, models
    >>> print(fit(models.linkage(), [125, 18, 20, 34], KPhi(2)).params["theta"].round(4))
    0.6142
    """
    check_divergence("divergence", divergence)
    rows, batch = read_counts(check_model(model), counts)
    result = Fit(model, divergence, batch, fit_rows(model, rows, divergence, batch, start, n_starts))
    warn_once(batch.notes(result.rows.failures()))
    return result


def fit_rows(
    model: Model,
    counts: np.ndarray,
    divergence: Divergence,
    batch: Batch,
    start: Any = None,
    n_starts: int | None = None,
) -> FitRows:
    """Fit checked counts, or probabilities. A row that fails has a status and NaN."""
    observed = counts.sum(axis=1) > 0
    # A row without data borrows a stand-in, which keeps the arrays whole.
    usable = counts if observed.all() else np.where(observed[:, None], counts, model.manifold.possible)
    given = _given_starts(model, usable, batch, start)
    rounds = default_rounds(model)
    if n_starts is not None:
        given = given[:, : whole_number("n_starts", n_starts, 1, MAX_STARTS)]
        rounds = (int(n_starts) - given.shape[1],)
    best, tried, agreed, rugged, contested = search(model, divergence, usable, given, rounds, len(counts) >= HEAVY_ROWS)

    status = np.full(len(counts), Status.CONVERGED, np.int8)
    status[~best.converged] = Status.NOT_CONVERGED
    status[~np.isfinite(best.value) & (model.space.size > 0)] = Status.INFINITE
    leaking = (np.abs(model.manifold.groups.totals(best.probs) - 1) > SUM_TOLERANCE).any(axis=1)
    status[leaking & np.isfinite(best.value)] = Status.INVALID_MODEL
    status[~observed] = Status.NO_DATA
    if batch.single and status[0] == Status.INVALID_MODEL:
        check_values(model.name, model.space, model.manifold.groups, model.cells, best.point, best.probs)
    failed = status != Status.CONVERGED
    points, probs = (
        np.where(failed[:, None], np.nan, values) for values in (model.in_canonical_order(best.point), best.probs)
    )
    at_limit = model.space.on_bound(points) | escaping(model, divergence, counts, points)
    return FitRows(
        counts, points, probs, status, at_limit, tried * observed, agreed * ~failed, rugged, contested & ~failed
    )


def _given_starts(model: Model, counts: np.ndarray, batch: Batch, start: Any) -> np.ndarray:
    """The call's start and then the model's, in shape (rows, 0 to 2, size)."""
    starts = [np.empty((len(counts), 0, model.space.size))]
    for one in (start, model.start):
        if callable(one):
            starts.append(starts_from_counts(model, one, counts)[:, None])
        elif one is not None:
            points = model.space.checked_points(one, "the start for")
            starts.append(batch.rows(np.broadcast_to(points, (*batch.shape, model.space.size)))[:, None])
    return np.concatenate(starts, axis=1)
