"""What a grid value is, as JSON that is the same in every process and release.

Random streams and stored blocks are found by it, so a change to any description here orphans users' results.
"""

import dataclasses
import enum
import functools
import hashlib
import inspect
import json
import numbers
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import jax
import numpy as np

from kphi_jax.core.divergences import CressieRead, Divergence, KPhi
from kphi_jax.core.family import Family
from kphi_jax.core.model import Model
from kphi_jax.core.space import Space
from kphi_jax.study.source import enclosed, source_text

_MAX_DEPTH = 30


class NoContent(TypeError):
    """The value is of a kind that cannot be recognised again in another process."""


def digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def content(value: Any, depth: int = 0) -> Any:
    """Equal numbers have one content whatever their types, and so have a list, a tuple and an array of them."""
    if depth > _MAX_DEPTH:
        raise NoContent("a value that contains itself")
    of = functools.partial(content, depth=depth + 1)
    if isinstance(value, enum.Enum):
        return {"member": [type(value).__name__, value.name]}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return of(value.tolist())
    if value is None or isinstance(value, bool | str | int):
        return value
    if isinstance(value, numbers.Real):
        return int(number) if (number := float(value)).is_integer() else number
    if isinstance(value, list | tuple | range):
        return [of(one) for one in value]
    if isinstance(value, Mapping):
        return {"mapping": sorted(([of(key), of(one)] for key, one in value.items()), key=digest)}
    if isinstance(value, Divergence):
        return {"divergence": _divergence(value)}
    if isinstance(value, Model):
        return {"model": _model(value)}
    if isinstance(value, Family):
        return {"family": _family(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
        return {"dataclass": [type(value).__name__, of(fields)]}
    if isinstance(value, functools.partial):
        return {"partial": of([value.func, value.args, value.keywords])}
    if isinstance(value, FunctionType):
        return {"function": of([source_text(value), value.__defaults__, value.__kwdefaults__, enclosed(value)])}
    if inspect.ismodule(value):
        return {"module": value.__name__}
    raise NoContent(f"a value of type {type(value).__name__}")


def _divergence(divergence: Divergence) -> list[Any]:
    if isinstance(divergence, CressieRead):
        exponent = content(divergence.power)
    elif isinstance(divergence, KPhi) and divergence.tau is None:
        shares = np.array([[0.01], [0.1], [0.3], [0.6], [0.95]])
        exponent = [f"{value:.7e}" for value in divergence(shares, shares[::-1] / np.sqrt(2))]
    else:
        exponent = content(getattr(divergence, "tau", None))
    return [type(divergence).__name__, exponent, divergence.empty_rule]


def _model(model: Model) -> list[Any]:
    """A model is known by its cells at fixed points, since the text of a ready-made one says nothing of its data."""
    probs = model.probs(**model.space.unflatten(_probes(model.space)))
    return [model.name, model.cells, model.groups, *_behaviour(model.space, probs)]


def _family(family: Family) -> list[Any]:
    x = np.sinh(np.linspace(-12, 12, 96))
    probs = [family.cdf(x, **family.space.unflatten(point)) for point in _probes(family.space)[::4]]
    return [family.name, content(family.support), family.discrete, *_behaviour(family.space, np.array(probs))]


def _probes(space: Space) -> np.ndarray:
    """Points of the domain, near and far."""
    spreads = np.repeat([0.5, 2.0, 6.0, 15.0], 8)[:, None]
    steps = np.arange(1.0, len(spreads) * space.size + 1).reshape(len(spreads), space.size)
    return space.constrain(spreads * np.sin(steps**2))


def _behaviour(space: Space, probs: np.ndarray) -> list[Any]:
    # Rounded, because the last digits depend on the device.
    rounded = np.rint(np.nan_to_num(probs, nan=-1).clip(-1, 2) * 1e7).astype(int)
    return [space.labels, content([space.low, space.high]), digest(rounded.tolist())]


def label(value: Any) -> Any:
    """How the value shows in results: itself if it is a plain one, and otherwise a name."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return label(value.tolist())
    if value is None or isinstance(value, bool | str | int | float):
        return value
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, list | tuple | range):
        return tuple(map(label, value))
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={label(one)}" for key, one in value.items())
    if isinstance(value, functools.partial):
        return f"{label(value.func)}({', '.join(map(str, [*label(value.args), label(value.keywords)])).strip(', ')})"
    return value.name if isinstance(value, Model | Family) else getattr(value, "__name__", None) or repr(value)
