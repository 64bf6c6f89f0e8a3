"""Runs a user's Python file, for the commands."""

import runpy
import sys
from pathlib import Path
from typing import Any


def run_file(path: str | Path) -> dict[str, Any]:
    """The file's globals. It can import its neighbours, and its `if __name__ == "__main__"` part is not run."""
    file = Path(path).resolve()
    if not file.is_file():
        raise ValueError(f"there is no file {path}")
    sys.path.insert(0, str(file.parent))
    try:
        return runpy.run_path(str(file), run_name="__kphi_file__")
    except Exception as error:
        raise ValueError(f"{path} could not be run: {type(error).__name__}: {error}") from error
