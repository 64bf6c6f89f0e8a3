"""What the benchmarks share: a clock, a table, and the machine's name."""

import os
import platform
import time
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"


def seconds(call):
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def best_of(calls, repeats=5):
    """Each call's best warm time. They take turns, so that a noisy moment hits all alike."""
    for call in calls:
        call()
    return [min(times) for times in zip(*([seconds(call)[0] for call in calls] for _ in range(repeats)), strict=True)]


def duration(value):
    for unit, size in [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)]:
        if value >= size or unit == "ns":
            return f"{float(f'{value / size:.3g}'):g} {unit}"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def machine():
    import jax

    info = Path("/proc/cpuinfo")
    names = [
        line.split(":")[1].strip()
        for line in (info.read_text() if info.exists() else "").splitlines()
        if "model name" in line
    ]
    devices = {device.device_kind for device in jax.local_devices()}
    return f"{(names or [platform.processor()])[0]}, {os.cpu_count()} cores, devices {devices}, JAX {jax.__version__}"
