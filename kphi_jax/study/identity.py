"""What makes two runs the same study, so that one may use the other's blocks."""

import contextlib
import difflib
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType
from typing import Any

from kphi_jax.core.divergences import Divergence
from kphi_jax.core.family import Family
from kphi_jax.core.model import Model
from kphi_jax.study.content import NoContent, content, digest
from kphi_jax.study.source import enclosed, globals_used, source_text


@dataclass(frozen=True)
class Identity:
    seed: int
    block: int
    version: str | int | float | None
    source: str
    surroundings: Mapping[str, str]  # a digest of each constant, model and neighbouring function that the trial uses

    @cached_property
    def digest(self) -> str:
        return digest([self.seed, self.block, content(self.version), self.source if self.version is None else None])

    def differences(self, stored: "Identity") -> list[str]:
        """Why this study may not use a folder that `stored` made."""
        found = [
            f"its {name} is {getattr(stored, name)!r}, not {getattr(self, name)!r}"
            for name in ("seed", "block", "version")
            if getattr(stored, name) != getattr(self, name)
        ]
        if self.version is None and stored.version is None and self.source != stored.source:
            lines = difflib.unified_diff(stored.source.splitlines(), self.source.splitlines(), n=0, lineterm="")
            changed = [f"{line[0]} {line[1:].strip()[:100]}" for line in list(lines)[2:] if line[0] in "+-"]
            found.append(f"the source text of the trial has changed ({' | '.join(changed[:4])})")
        return found

    def doubts(self, stored: "Identity") -> tuple[str, ...]:
        """Changes around the trial. They may be as harmless as a log file's name, so they are no ground for refusal."""
        changed = [name for name, known in self.surroundings.items() if stored.surroundings.get(name, known) != known]
        if not changed:
            return ()
        return (
            f"the trial uses {', '.join(changed)}, which changed after this folder was begun: if that changes the "
            "results, the folder now mixes old and new blocks, so run in a new one",
        )


def identify(trial: Callable[..., Any], seed: int, block: int, version: Any) -> Identity:
    if isinstance(version, bool) or not isinstance(version, str | int | float | None) or version != version:
        raise TypeError(f"version must be a string, a number or None, not {version!r}")
    bound = []
    while isinstance(trial, functools.partial):
        bound += [f"# {name} = {_known(value)}" for name, value in [*enumerate(trial.args), *trial.keywords.items()]]
        trial = trial.func
    function = inspect.unwrap(trial)
    owner = getattr(function, "__self__", function)
    function = getattr(function, "__func__", function)
    if not isinstance(function, FunctionType):
        function = inspect.unwrap(type(function).__call__)
    if not isinstance(function, FunctionType):
        if version is None:
            raise TypeError(f"the trial {trial!r} has no source text to be recognised by: pass version=")
        return Identity(seed, block, version, "", {})
    surroundings: dict[str, str] = {}
    if version is None:
        attributes = {f"self.{name}": value for name, value in getattr(owner, "__dict__", {}).items()}
        _survey(function, attributes, surroundings)
    return Identity(seed, block, version, "\n".join([source_text(function), *bound]), surroundings)


def _known(value: Any) -> str:
    with contextlib.suppress(NoContent, ValueError):  # a faulty model is for the trial to report
        known = content(value)
        return repr(known) if len(repr(known)) <= 80 else digest(known)
    return f"a {type(value).__name__}"


def _survey(function: FunctionType, others: Mapping[str, Any], found: dict[str, str]) -> None:
    defaults = {name: one.default for name, one in inspect.signature(function).parameters.items()}
    for name, value in {**defaults, **globals_used(function), **enclosed(function), **others}.items():
        if name in found or name.startswith(("__", "self.__")):
            continue
        if isinstance(value, FunctionType) and value.__module__ == function.__module__:
            found[name] = digest(source_text(value))
            _survey(value, {}, found)
        elif isinstance(value, str | int | float | tuple | Divergence | Model | Family) or _is_small_table(value):
            found[name] = _known(value)


def _is_small_table(value: Any) -> bool:
    """An array, list or dict. An empty one is a log or a cache, which is bound to change."""
    size = len(value) if isinstance(value, list | dict) else getattr(value, "size", 0)
    return isinstance(size, int) and 0 < size <= 100_000
