"""Holding on to a user's functions: as they were declared, and across processes."""

import builtins
import contextlib
import dis
import functools
import inspect
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

import cloudpickle

_READS, _WRITES = ("LOAD_GLOBAL", "LOAD_NAME"), ("STORE_GLOBAL", "STORE_DEREF")
_LIVING: "weakref.WeakValueDictionary[str, Portable]" = weakref.WeakValueDictionary()


def as_declared(function: Any) -> Any:
    """A copy that keeps today's values of the outer variables it reads, so that models made in a loop differ."""
    if not isinstance(function, FunctionType):
        return function
    code, outer = function.__code__, function.__globals__
    steps = list(_instructions(code))
    read, written = ({one.argval for one in steps if one.opname in kinds} for kinds in (_READS, _WRITES))
    if read <= outer.keys() | vars(builtins).keys() and not written & outer.keys():  # else some are still to come
        outer = {name: value for name, value in outer.items() if name in read or name.startswith("__")}
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name in cells.keys() - written:
        with contextlib.suppress(ValueError):  # not assigned yet
            cells[name] = CellType(cells[name].cell_contents)
    copy = FunctionType(code, outer, function.__name__, function.__defaults__, tuple(cells.values()))
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update(vars(function))
    return copy


def called_by_name(function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    """Call it with those of the values that it asks for."""
    arguments = inspect.signature(function).parameters
    takes_all = any(one.kind is one.VAR_KEYWORD for one in arguments.values())
    return function(**{name: value for name, value in values.items() if takes_all or name in arguments})


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


class Portable:
    """Pickles its constructor's arguments by value, so lambdas and functions from notebooks travel too.

    Unpickling the same object again in one process gives the same instance, with its compiled code.
    """

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments
        self._adopt(uuid.uuid4().hex)

    def _adopt(self, token: str) -> None:
        self._token = token
        _LIVING[token] = self

    @functools.cached_property
    def _payload(self) -> bytes:
        return cloudpickle.dumps((type(self), self._arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._token, self._payload)


@functools.lru_cache(maxsize=256)  # keeps a worker's copy alive from one task to the next
def _restore(token: str, payload: bytes) -> Portable:
    if (known := _LIVING.get(token)) is not None:
        return known
    kind, arguments = cloudpickle.loads(payload)
    restored = kind(*arguments)
    restored._adopt(token)
    return restored
