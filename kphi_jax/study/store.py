"""Where blocks are kept: in a folder, in the format that docs/studies.md defines, or in memory."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kphi_jax.study import files
from kphi_jax.study.content import digest, label
from kphi_jax.study.grid import Level, Plan
from kphi_jax.study.identity import Identity
from kphi_jax.study.job import library_versions
from kphi_jax.study.outcome import Failed, Finished

KIND, FORMAT = "kphi-jax study", 1
_MANIFEST, _GRID = "manifest.json", "grid.json"
_BLOCK, _FAILURE = ".npz", ".failed.json"


class MemoryStore:
    path = None

    def __init__(self) -> None:
        self._cells: dict[str, dict[int, Finished | Failed]] = {}
        self._platforms: dict[str, dict[str, str]] = {}

    def save(self, key: str, number: int, outcome: Finished | Failed) -> None:
        if isinstance(outcome, Finished):
            outcome = outcome._replace(platform=self._platforms.setdefault(digest(outcome.platform), outcome.platform))
        self._cells.setdefault(key, {})[number] = outcome

    def keys(self) -> Iterator[str]:
        return iter(self._cells)

    def numbers(self, key: str) -> Iterator[int]:
        return (number for number, one in self._cells.get(key, {}).items() if isinstance(one, Finished))

    def read(self, key: str, number: int) -> bytes:
        outcome = self._cells[key][number]
        return outcome.data if isinstance(outcome, Finished) else b""

    def failures(self, key: str) -> Iterator[tuple[int, Failed]]:
        return ((number, one) for number, one in self._cells.get(key, {}).items() if isinstance(one, Failed))

    def platforms(self) -> list[dict[str, str]]:
        return list(self._platforms.values())


class FolderStore:
    def __init__(self, path: Any) -> None:
        try:
            self.path = Path(path).expanduser().absolute()
        except TypeError:
            raise TypeError(f"path must name a folder, not {path!r}") from None
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file, and a study needs a folder")
        self._recorded: list[dict[str, str]] = []

    def claim(self, identity: Identity, plan: Plan) -> tuple[str, ...]:
        """Begin or continue the study here, and say what is doubtful. Another study's folder is left untouched."""
        # Listed first: a shard that starts at the same moment writes the manifest before anything else.
        present = [name for name in files.names_in(self.path) if not name.startswith(".") and name != "lost+found"]
        if not (self.path / _MANIFEST).exists():
            if present:
                raise ValueError(f"{self.path} holds {min(present)} but no study: name an empty or a new folder")
            manifest = {"kind": KIND, "format": FORMAT, **dataclasses.asdict(identity), "made_by": library_versions()}
            files.write_document(self.path / _MANIFEST, manifest, replace=False)
        stored = self.identity()
        if differences := identity.differences(stored):
            raise ValueError(f"{self.path} belongs to a different study: {'; '.join(differences)}. Use a new folder")
        axes = [{"name": name, "levels": [one._asdict() for one in levels]} for name, levels in plan.axes.items()]
        grid = {"axes": axes, "n_replicates": plan.n_replicates}
        if digest(files.read_document(self.path / _GRID)) != digest(grid):
            files.write_document(self.path / _GRID, grid)
        for folder in (str(self.path), *map(self._folder, self.keys())):
            files.remove_abandoned(folder)
        return identity.doubts(stored)

    def identity(self) -> Identity:
        path = self.path / _MANIFEST
        if not path.exists():
            raise ValueError(f"there is no study in {self.path}: it has no {_MANIFEST}")
        # Before the checksum, whose recipe a later format may change.
        if (raw := files.read_json(path)).get("kind") == KIND and raw.get("format") != FORMAT:
            raise ValueError(
                f"the study in {self.path} has format {raw.get('format')}, and this release reads format {FORMAT}: "
                "upgrade kphi-jax"
            )
        if (manifest := files.read_document(path)) is None or manifest.get("kind") != KIND:
            raise ValueError(
                f"{path} is damaged, or is not a study's. To save the results, begin the same study in a new folder, "
                "and copy its manifest here"
            )
        return Identity(**{field.name: manifest[field.name] for field in dataclasses.fields(Identity)})

    def plan(self, block: int) -> Plan:
        """The grid of the latest run."""
        if (grid := files.read_document(self.path / _GRID)) is None:
            raise ValueError(f"{self.path / _GRID} is missing or damaged: running the study again restores it")
        axes = {
            axis["name"]: tuple(Level(label(one["label"]), one["digest"]) for one in axis["levels"])
            for axis in grid["axes"]
        }
        return Plan(axes, grid["n_replicates"], block)

    def _folder(self, key: str) -> str:
        return os.path.join(self.path, "blocks", key)

    def _file(self, key: str, number: int, ending: str) -> str:
        return os.path.join(self._folder(key), f"{number:08d}{ending}")

    def _numbers(self, key: str, ending: str) -> Iterator[int]:
        pattern = re.compile("[0-9]{8}" + re.escape(ending))
        return (int(name[:8]) for name in files.names_in(self._folder(key)) if pattern.fullmatch(name))

    def save(self, key: str, number: int, outcome: Finished | Failed) -> None:
        try:
            if isinstance(outcome, Failed):
                files.write_document(self._file(key, number, _FAILURE), outcome._asdict(), durable=False)
                return
            if outcome.platform not in self._recorded:
                files.write_document(
                    self.path / "platforms" / f"{digest(outcome.platform)[:16]}.json", outcome.platform
                )
                self._recorded.append(outcome.platform)
            # No wait for the disk: a block that a power cut spoils fails its checksum, and is done again.
            files.write_atomically(self._file(key, number, _BLOCK), outcome.data)
            files.remove(self._file(key, number, _FAILURE))
        except OSError as error:
            advice = "the blocks saved so far are kept, and the next run does the rest"
            raise OSError(error.errno, f"cannot write to {self.path} ({error.strerror or error}): {advice}") from error

    def keys(self) -> Iterator[str]:
        return (name for name in files.names_in(self.path / "blocks") if re.fullmatch("[0-9a-f]{32}", name))

    def numbers(self, key: str) -> Iterator[int]:
        return self._numbers(key, _BLOCK)

    def read(self, key: str, number: int) -> bytes:
        return files.read_bytes(self._file(key, number, _BLOCK))

    def failures(self, key: str) -> Iterator[tuple[int, Failed]]:
        for number in self._numbers(key, _FAILURE):
            if (record := files.read_document(self._file(key, number, _FAILURE))) is not None:
                yield number, Failed(record["error"], record["traceback"])

    def platforms(self) -> list[dict[str, str]]:
        paths = sorted((self.path / "platforms").glob("*.json"))
        return [record for record in map(files.read_document, paths) if record is not None]


Store = MemoryStore | FolderStore
