"""Runs a function of one problem over many problems, as `jax.vmap` does, but laid out for speed."""

from kphi_jax.core.lanes.buffers import in_batches, joined, padded, power_of_two, take
from kphi_jax.core.lanes.tiles import DRAFT_LANES, LANES, STRIP, Effort, compiler_options, on_cpu, tiled

__all__ = [
    "DRAFT_LANES",
    "LANES",
    "STRIP",
    "Effort",
    "compiler_options",
    "in_batches",
    "joined",
    "on_cpu",
    "padded",
    "power_of_two",
    "take",
    "tiled",
]
