"""Sizes past which a call is refused at once, and the checks of options."""

import numbers
from typing import Any

MAX_CELLS = 100_000
MAX_PARAMETERS = 500
MAX_OBSERVATIONS = 2**53  # float64 holds every whole number up to here
MAX_STARTS = 10_000
MAX_RESAMPLES = 10**12
MAX_STORED_VALUES = 2**30  # 8 GiB in one returned array


def whole_number(name: str, value: object, least: int, most: int) -> int:
    """The option as an int. Whole-valued floats such as 1e6 are fine."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= float(value) <= most or value % 1:
        raise ValueError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)  # type: ignore[call-overload]


def real_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if value != value:
        raise ValueError(f"{name} must be a number, not NaN")
    return float(value)


def check_storable(what: str, values: int, remedy: str) -> None:
    if values > MAX_STORED_VALUES:
        raise ValueError(f"{what} would hold {values:,} values, and the limit is {MAX_STORED_VALUES:,}: {remedy}")


def probability(name: str, value: object) -> float:
    """A level such as alpha, strictly between 0 and 1."""
    if not 0 < (number := real_number(name, value)) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}")
    return number


def one_of(name: str, value: object, options: tuple[str, ...]) -> None:
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def is_pandas(value: object) -> bool:
    """Tells a Series or a DataFrame without importing pandas."""
    return hasattr(value, "to_numpy") and hasattr(value, "axes")


def check_unlabelled(what: str, value: Any) -> None:
    """For values that are taken by position, where labels in another order would go unnoticed."""
    if is_pandas(value) and list(labels := value.axes[-1]) != list(range(len(labels))):
        raise ValueError(f"{what} is read by position, not by its labels: put it in order, and pass its .to_numpy()")
