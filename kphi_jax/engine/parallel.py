"""Spreads tasks over the cores or accelerators, in order, with bounded memory, a progress bar and a prompt stop."""

import itertools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import jax

from kphi_jax.core.lanes import on_cpu
from kphi_jax.core.precision import float64

Task = TypeVar("Task")
Result = TypeVar("Result")

PATIENCE = 2.0  # seconds before a bar appears
_worker = threading.local()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _places() -> list[Any]:
    """A device for each worker thread. A device that the user has made the default is the only one used."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    devices = [chosen] if hasattr(chosen, "platform") else list(jax.local_devices(backend=chosen))
    devices[0] = chosen  # naming the device that is the default anyway would compile everything again
    # Several threads keep an accelerator busy while each handles its results.
    workers = max(cores(), len(devices)) if on_cpu() else 4 * len(devices)
    return list(itertools.islice(itertools.cycle(devices), workers))


def in_worker() -> bool:
    return getattr(_worker, "stop", None) is not None


def check_stopped() -> None:
    """Called between kernels, so that Ctrl-C does not wait for a long task."""
    if in_worker() and _worker.stop.is_set():
        raise CancelledError


@contextmanager
def as_worker(stop: threading.Event) -> Iterator[None]:
    """Calls made in here stay on this thread and show no bar, since whoever started it shares out the cores."""
    outer, _worker.stop = getattr(_worker, "stop", None), stop
    try:
        yield
    finally:
        _worker.stop = outer


@contextmanager
def worker_pool() -> Iterator[tuple[Callable[..., Future], int]]:
    """A function that submits work to one thread for each core or device, and the number of those threads."""
    places, stop = _places(), threading.Event()
    unclaimed, mine = deque(places), threading.local()

    def run(function: Callable[..., Any], *arguments: Any) -> Any:
        with as_worker(stop), jax.default_device(mine.device):
            return function(*arguments)

    pool = ThreadPoolExecutor(len(places), "kphi", lambda: setattr(mine, "device", unclaimed.popleft()))
    try:
        yield (lambda *call: pool.submit(run, *call)), len(places)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def progress(total: int, label: str) -> Iterator[Callable[[], None]]:
    """A function to call after each of `total` steps. The bar appears only if the work turns out to be long."""
    began, done, bar = 0.0, 0, None

    def advance() -> None:
        nonlocal began, done, bar
        began, done = began or time.monotonic(), done + 1  # the first step includes compilation
        if bar is not None:
            bar.update()
        elif time.monotonic() - began > PATIENCE and done < total:
            from tqdm import tqdm

            interval = 0.2 if sys.stderr.isatty() else 5
            bar = tqdm(desc=label, total=total, initial=done, unit="block", leave=False, mininterval=interval)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()


def parallel_map(function: Callable[[Task], Result], tasks: Iterable[Task], count: int, label: str) -> Iterator[Result]:
    """The results for `count` tasks, in order and in float64. Only a few tasks are under way at any time."""

    def run(task: Task) -> Result:
        check_stopped()
        with float64():
            return function(task)

    if count <= 1 or in_worker():
        yield from map(run, tasks)
        return
    with worker_pool() as (submit, workers), progress(count, label) as advance:
        submitted = (submit(run, task) for task in tasks)
        pending = deque(itertools.islice(submitted, 4 * workers))
        while pending:
            result = pending.popleft().result()
            pending.extend(itertools.islice(submitted, 1))
            advance()
            yield result
