"""`Study`: a trial, a grid of conditions and a seed."""

import inspect
import logging
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np

from kphi_jax.core.limits import MAX_STORED_VALUES, whole_number
from kphi_jax.engine.parallel import progress
from kphi_jax.inference.batch import warn_once
from kphi_jax.study import dispatch
from kphi_jax.study.grid import MAX_BLOCKS, Plan, read_grid
from kphi_jax.study.identity import identify
from kphi_jax.study.inventory import Shard, take_inventory
from kphi_jax.study.job import Job, default_float
from kphi_jax.study.outcome import Failed, Failure, Finished
from kphi_jax.study.result import StudyResult
from kphi_jax.study.store import FolderStore, MemoryStore, Store

MAX_SEED = 2**128


class Study:
    """A Monte Carlo study: `n_replicates` of a trial in each cell of a grid.

    `trial(rng, size, **cell)` returns a dict of arrays with `size` rows, and draws all it needs from the NumPy
    Generator `rng`. `grid` is a dict of lists, and its cells are all their combinations. The trial is always called
    for whole blocks of `block` replicates, whose streams depend only on the seed, the cell's content and the block's
    number. A folder knows its study by the seed, the block size and `version`, or without one, by the trial's text.

    >>> def trial(rng, size, n):
    ...     return {"mean": rng.normal(size=(size, n)).mean(axis=1)}
    >>> result = Study(trial, {"n": [4, 100]}, n_replicates=2000, seed=1).run()
    >>> result.rmse("mean", truth=0).estimate.round(1)
    array([0.5, 0.1])
    """

    def __init__(
        self,
        trial: Callable[..., Mapping[str, Any]],
        grid: Mapping[str, Any],
        *,
        n_replicates: int,
        seed: int,
        block: int = 1000,
        version: str | int | float | None = None,
    ) -> None:
        block = whole_number("block", block, 1, MAX_STORED_VALUES)
        n_replicates = whole_number("n_replicates", n_replicates, 1, MAX_BLOCKS * MAX_STORED_VALUES)
        self._values, axes = read_grid(grid)
        self._plan = Plan(axes, n_replicates, block)
        self._trial = _checked_trial(trial, list(axes))
        # Read now, because the file may have been edited by the time of the run.
        self._identity = identify(trial, whole_number("seed", seed, 0, MAX_SEED), block, version)

    def __repr__(self) -> str:
        name, plan = getattr(self._trial, "__name__", "trial"), self._plan
        return f"<Study {name}({', '.join(plan.axes)}): {plan.n_cells:,} cells of {plan.n_replicates:,} replicates>"

    def run(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        executor: Executor | None = None,
        shard: str | tuple[int, int] | None = None,
        in_flight: int | None = None,
    ) -> StudyResult:
        """Run the blocks that the folder `path` lacks, saving each as it ends. Without a path they stay in memory.

        By default the blocks run on this process's cores or GPUs. `executor` is any `concurrent.futures.Executor`,
        which gets at most `in_flight` blocks at a time: by default 4 for each worker of a pool, and 1,024 for a
        cluster. `shard=(i, n)` does the i-th of n parts, counted from 0 or from 1.

        A block that fails is listed in the result's `failures`, with a warning. If none succeeds, that is an error.
        """
        if executor is not None and (not hasattr(executor, "submit") or hasattr(executor, "get_executor")):
            raise TypeError(
                "executor must be a concurrent.futures.Executor (with dask, pass client.get_executor()), not a "
                + type(executor).__name__
            )
        if shard is not None and path is None:
            raise ValueError("a shard needs a path, where its blocks meet those of the other shards")
        window = None if in_flight is None else whole_number("in_flight", in_flight, 1, MAX_BLOCKS)
        part, identity, plan = Shard() if shard is None else Shard.read(shard), self._identity, self._plan
        store: Store = MemoryStore() if path is None else FolderStore(path)
        notes = list(store.claim(identity, plan)) if isinstance(store, FolderStore) else []
        finished, damaged = take_inventory(store, identity.digest, plan, part)
        trouble = self._run_missing(store, finished, part, executor, window)
        if trouble and not part.of(finished).any():
            raise ValueError(f"no block of the study succeeded: {'; '.join(trouble)}")
        warn_once((*notes, *trouble))
        if damaged:
            notes.append(f"blocks that were found damaged and run again: {damaged:,}")
        return StudyResult(store, identity, plan, finished, tuple(notes))

    def _run_missing(
        self, store: Store, finished: np.ndarray, part: Shard, executor: Executor | None, in_flight: int | None
    ) -> list[str]:
        """Marks the blocks in `finished` as they are saved, and says what went wrong."""
        identity, plan = self._identity, self._plan
        job = Job(self._trial, self._values, plan, identity.seed, identity.digest, default_float() == "float64")
        count, tasks = part.of(finished).size - int(part.of(finished).sum()), part.missing(finished)
        first: Failure | None = None
        n_failed, trouble = 0, []

        def deliver(task: dispatch.Task, outcome: Finished | Failed) -> None:
            nonlocal first, n_failed
            cell, number = task
            store.save(plan.key(cell), number, outcome)
            finished[task] = isinstance(outcome, Finished)
            if isinstance(outcome, Failed):
                n_failed += 1
                if first is None:
                    first = Failure(plan.labels(cell), number, *outcome)
                    # Said at once, since the run may go on for hours. A warning could be set to end it.
                    logging.getLogger("kphi_jax").warning("The study goes on without %s%s", first, first.place)
            advance()

        with progress(count, "study") as advance:
            if executor is None:
                dispatch.run_here(job, tasks, count, deliver)
            elif count and (refusal := dispatch.run_on(executor, in_flight, job, tasks, deliver)):
                trouble.append(f"the executor took no more blocks ({refusal})")
        if first is not None:
            trouble.append(f"{n_failed:,} of {count:,} blocks failed, first {first}{first.place}")
        return trouble

    @staticmethod
    def open(path: str | os.PathLike[str]) -> StudyResult:
        """A stored study, finished or not, with the grid of its latest run. It needs no code, and changes nothing."""
        store = FolderStore(path)
        identity = store.identity()
        plan = store.plan(identity.block)
        finished, damaged = take_inventory(store, identity.digest, plan, Shard())
        notes = (f"damaged blocks, which are left out until the study is run again: {damaged:,}",) if damaged else ()
        warn_once(notes)
        return StudyResult(store, identity, plan, finished, notes)


def _checked_trial(trial: Any, names: list[str]) -> Callable[..., Any]:
    if not callable(trial):
        raise TypeError(f"trial must be a function trial(rng, size, **cell), not {trial!r}")
    try:
        inspect.signature(trial, follow_wrapped=False).bind(None, None, **dict.fromkeys(names))
    except TypeError as error:
        raise TypeError(f"the trial must take ({', '.join(['rng', 'size', *names])}): {error}") from None
    except ValueError:
        pass  # compiled code may have no signature
    return trial
