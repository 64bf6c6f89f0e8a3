"""Hands blocks to threads or to an executor, a few at a time, and delivers each outcome as soon as it is there."""

import functools
import itertools
import queue
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor

from kphi_jax.engine.parallel import in_worker, worker_pool
from kphi_jax.study.job import Job, run_study_block
from kphi_jax.study.outcome import Failed, Finished

Task = tuple[int, int]  # a cell and a block's number
Deliver = Callable[[Task, Finished | Failed], None]

DEFAULT_IN_FLIGHT = 1024  # for an executor that does not tell its size, as a cluster may grow at any time


def run_here(job: Job, tasks: Iterator[Task], count: int, deliver: Deliver) -> None:
    if count <= 1 or in_worker():  # a lone block leaves the cores to the library calls in its trial
        for task in tasks:
            deliver(task, job.run(*task))
        return
    with worker_pool() as (submit, workers):
        _keep_busy(functools.partial(submit, job.run), 4 * workers, tasks, deliver)


def run_on(executor: Executor, in_flight: int | None, job: Job, tasks: Iterator[Task], deliver: Deliver) -> str | None:
    """If the executor broke down and took no more blocks, the reason."""
    sent, run = job if isinstance(executor, ThreadPoolExecutor) else job.packed(), uuid.uuid4().hex
    workers = getattr(executor, "_max_workers", None)
    window = in_flight or (4 * workers if isinstance(workers, int) else DEFAULT_IN_FLIGHT)

    def submit(cell: int, number: int) -> Future:
        return executor.submit(run_study_block, sent, run, cell, number)

    return _keep_busy(submit, window, tasks, deliver)


def _keep_busy(submit: Callable[..., Future], window: int, tasks: Iterator[Task], deliver: Deliver) -> str | None:
    pending: dict[Future, Task] = {}
    ended: queue.SimpleQueue[Future] = queue.SimpleQueue()
    refusal = None
    try:
        while True:
            for task in itertools.islice(tasks, 0 if refusal else window - len(pending)):
                try:
                    future = submit(*task)
                except Exception as error:  # the blocks under way may still arrive
                    refusal = Failed.by(error).error
                    break
                pending[future] = task
                future.add_done_callback(ended.put)
                if not ended.empty():
                    break  # saving comes before filling a wide window
            if not pending:
                return refusal
            future = ended.get()
            deliver(pending[future], _outcome(future))
            del pending[future]
    except KeyboardInterrupt:
        for future, task in pending.items():
            if future.done() and isinstance(outcome := _outcome(future, (BaseException,)), Finished):
                deliver(task, outcome)
        raise
    finally:
        for future in pending:
            future.cancel()


def _outcome(future: Future, caught: tuple[type[BaseException], ...] = (Exception,)) -> Finished | Failed:
    """The trial's own errors come as outcomes, so an exception here is the executor's, such as a dead worker."""
    if future.cancelled():
        return Failed.by(CancelledError("the executor cancelled the block"))
    try:
        return future.result()
    except caught as error:
        return Failed.by(error)
