"""Pickling for objects that hold a user's functions."""

import functools
import uuid
import weakref
from typing import Any

import cloudpickle

_LIVING: "weakref.WeakValueDictionary[str, Portable]" = weakref.WeakValueDictionary()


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
