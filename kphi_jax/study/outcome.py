"""What comes back from a block: its bytes, or why there are none."""

import re
import traceback
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kphi_jax.study.grid import describe_cell


class Finished(NamedTuple):
    data: bytes
    platform: dict[str, str]


class Failed(NamedTuple):
    """Text, because an exception may not survive pickling."""

    error: str
    traceback: str

    @classmethod
    def by(cls, error: BaseException) -> "Failed":
        return cls(f"{type(error).__name__}: {error}"[:2000], "".join(traceback.format_exception(error))[-20_000:])


@dataclass(frozen=True)
class Failure:
    """A block whose trial raised, or whose worker died. The next run tries it again."""

    cell: dict[str, Any]
    block: int
    error: str
    traceback: str = field(repr=False)

    def __str__(self) -> str:
        return f"block {self.block} of {describe_cell(self.cell)}: {self.error}"

    @property
    def place(self) -> str:
        """The line of the trial that it came from, to be appended to a message."""
        frames = re.findall(r'File "(.+)", line (\d+)', self.traceback.rpartition("most recent call last")[2])
        return " (at line {1} of {0})".format(*frames[1]) if frames[1:] and "self.trial(" in self.traceback else ""
