"""What every result can do: print itself, and turn into a dict or a data frame."""

import enum
import importlib
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from kphi_jax.report.tables import Report


def optional(module: str, extra: str) -> Any:
    """Import a package that only an extra installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"this needs {module}, which the extra `{extra}` of kphi-jax installs") from error


def plain(value: Any) -> Any:
    """The value in Python's own numbers, strings, lists and dicts."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [plain(one) for one in value]
    return value if value is None or isinstance(value, str | int | float) else repr(value)


class Result:
    exported: ClassVar[tuple[str, ...]]  # the attributes that `to_dict` gives

    def report(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.report().text()

    def _repr_html_(self) -> str:
        return self.report().html()

    def to_dict(self) -> dict[str, Any]:
        """The result in plain Python values, ready for `json.dumps`."""
        return {name: plain(getattr(self, name)) for name in self.exported}
