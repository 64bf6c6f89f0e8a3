"""What a worker does: run the trial for one block, and check and pack what it returns."""

import functools
import importlib.metadata
import platform
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle
import jax
import numpy as np

from kphi_jax.engine.parallel import as_worker
from kphi_jax.study.block_file import Address, encode
from kphi_jax.study.grid import REPLICATE, Plan, pick
from kphi_jax.study.outcome import Failed, Finished

_UNPACKING = threading.Lock()


def block_generator(seed: int, key: str, number: int) -> np.random.Generator:
    """The block's own stream. This recipe is part of the format, since stored blocks are continued with it."""
    words = [int(key[first : first + 8], 16) for first in range(0, 32, 8)]
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(*words, number))))


@dataclass(frozen=True)
class Job:
    trial: Callable[..., Any]
    values: Mapping[str, tuple[Any, ...]]
    plan: Plan
    seed: int
    study: str
    x64: bool  # the caller's setting, which neither a new thread nor another process inherits

    def run(self, cell: int, number: int) -> Finished | Failed:
        plan, key = self.plan, self.plan.key(cell)
        try:
            with jax.enable_x64(self.x64):
                returned = self.trial(block_generator(self.seed, key, number), plan.block, **pick(self.values, cell))
                outputs, here = checked_outputs(returned, plan), this_platform()
            header = {"cell": plan.labels(cell), "number": number, "platform": here}
            return Finished(encode(Address(self.study, key, number), outputs, header), here)
        except (Exception, SystemExit) as error:
            return Failed.by(error)

    def packed(self) -> bytes:
        try:
            return cloudpickle.dumps(self)
        except Exception as error:
            raise TypeError(f"the trial or a grid value cannot be sent to other processes: {error}") from error


def run_study_block(job: Job | bytes, run: str, cell: int, number: int) -> Finished | Failed:
    """What an executor is given. `run` keeps dask, which merges equal calls, from serving an earlier run's failure."""
    if isinstance(job, bytes):
        try:
            with _UNPACKING:
                job = _unpacked(job)
        except Exception as error:
            return Failed.by(error)
    with as_worker(threading.Event()):
        return job.run(cell, number)


@functools.lru_cache(maxsize=4)
def _unpacked(payload: bytes) -> Job:
    """Kept from one block to the next, and with it whatever the trial has compiled."""
    return cloudpickle.loads(payload)


def checked_outputs(returned: Any, plan: Plan) -> dict[str, np.ndarray]:
    if not isinstance(returned, Mapping) or not returned:
        raise TypeError(f"the trial must return a dict of arrays, with at least one, not {returned!r:.80}")
    outputs = {}
    for name, given in returned.items():
        if not isinstance(name, str) or not name.isprintable() or not name:
            raise TypeError(f"the trial's outputs must be named by printable strings, not {name!r}")
        if name in plan.axes or name == REPLICATE:
            raise ValueError(f"the trial's output {name!r} needs another name, since the results have such a column")
        values = np.asarray(given.astype(float).filled(np.nan) if np.ma.is_masked(given) else given)
        if values.dtype == object and all(isinstance(one, str) for one in values.flat):
            values = values.astype(str)
        if values.dtype.kind not in "biufcU":
            raise TypeError(f"the trial's output {name!r} must hold numbers, booleans or strings, not {values.dtype}")
        if values.shape[:1] != (plan.block,):
            raise ValueError(f"the trial's output {name!r} must have size={plan.block} rows, not shape {values.shape}")
        outputs[name] = values
    return outputs


def this_platform() -> dict[str, str]:
    """What the last digits of a result depend on."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    device = chosen if hasattr(chosen, "device_kind") else jax.devices(chosen)[0]
    return {"device": device.device_kind, "machine": platform.machine(), "float": default_float(), **library_versions()}


def default_float() -> str:
    """The precision of the user's own JAX code. The library's is always float64."""
    return jax.dtypes.canonicalize_dtype(float).name


@functools.cache
def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("kphi-jax", "jax", "jaxlib", "numpy", "scipy"):
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            versions[name] = "unknown"
    return versions
