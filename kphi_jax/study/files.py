"""Files that appear whole or not at all, even while other processes write the same ones."""

import contextlib
import json
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kphi_jax.study.content import digest

_PARTIAL = ".partial-"
_ABANDONED_AFTER = 24 * 3600  # seconds; a younger partial file may be another shard's


def write_atomically(path: Path, data: bytes, *, durable: bool = False, replace: bool = True) -> None:
    """`durable` waits for the disk. Without `replace`, the first of several writers wins."""
    partial = path.with_name(_PARTIAL + uuid.uuid4().hex)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if not replace:
            with contextlib.suppress(OSError):  # it exists by now, or the file system has no links
                os.link(partial, path)
        if replace or not path.exists():
            os.replace(partial, path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def names_in(folder: Path) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        yield from (entry.name for entry in entries)


def remove_abandoned(folder: Path) -> None:
    """Remove what killed writers left behind."""
    for name in names_in(folder):
        with contextlib.suppress(OSError):
            if name.startswith(_PARTIAL) and time.time() - (folder / name).stat().st_mtime > _ABANDONED_AFTER:
                (folder / name).unlink()


def write_document(path: Path, document: Mapping[str, Any], *, durable: bool = True, replace: bool = True) -> None:
    text = json.dumps({**document, "sha256": digest(document)}, indent=1)
    write_atomically(path, f"{text}\n".encode(), durable=durable, replace=replace)


def read_json(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or holds no JSON object."""
    try:
        document = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}


def read_document(path: Path) -> dict[str, Any] | None:
    """None if it is missing or damaged."""
    document = read_json(path)
    return document if document.pop("sha256", None) == digest(document) else None
