"""Files that appear whole or not at all, even while other processes write the same ones.

A block's path is a plain string, because pathlib interns every name, and Python 3.12 never frees those.
"""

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


def write_atomically(path: Path | str, data: bytes, *, durable: bool = False, replace: bool = True) -> None:
    """`durable` waits for the disk. Without `replace`, the first of several writers wins."""
    partial = os.path.join(folder := os.path.dirname(path), _PARTIAL + uuid.uuid4().hex)
    try:
        os.makedirs(folder, exist_ok=True)
        with open(partial, "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if not replace:
            with contextlib.suppress(OSError):  # it exists by now, or the file system has no links
                os.link(partial, path)
        if replace or not os.path.exists(path):
            os.replace(partial, path)
    finally:
        remove(partial)


def remove(path: Path | str) -> None:
    """For leftovers, which do no harm if they stay."""
    with contextlib.suppress(OSError):
        os.remove(path)


def read_bytes(path: Path | str) -> bytes:
    """Empty if there is no such file."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read()
    return b""


def names_in(folder: Path | str) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        yield from (entry.name for entry in entries)


def remove_abandoned(folder: Path | str) -> None:
    """Remove what killed writers left behind."""
    for name in names_in(folder):
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):
            if name.startswith(_PARTIAL) and time.time() - os.path.getmtime(path) > _ABANDONED_AFTER:
                os.remove(path)


def write_document(
    path: Path | str, document: Mapping[str, Any], *, durable: bool = True, replace: bool = True
) -> None:
    text = json.dumps({**document, "sha256": digest(document)}, indent=1)
    write_atomically(path, f"{text}\n".encode(), durable=durable, replace=replace)


def read_json(path: Path | str) -> dict[str, Any]:
    """Empty if the file is missing or holds no JSON object."""
    try:
        document = json.loads(read_bytes(path))
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def read_document(path: Path | str) -> dict[str, Any] | None:
    """None if it is missing or damaged."""
    document = read_json(path)
    return document if document.pop("sha256", None) == digest(document) else None
