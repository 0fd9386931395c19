"""Check a setting, and return it as the plain Python value that a model file can hold."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from headstart.errors import InputError


def count(value: object, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number, at least {least}, got {value!r}")
    return int(value)


def choice(value: object, name: str, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(options)}; got {value!r}")
    return value


def non_negative(value: object, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number, at least 0, got {value!r}")
    return float(value)


def positive(value: object, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a positive, finite number, got {value!r}")
    return float(value)


def fraction(value: object, name: str) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a number between 0 and 1, got {value!r}")
    return float(value)


def positive_or(value: object, name: str, words: Collection[str]) -> float | str:
    """Accept a positive number, or one of `words`."""
    if not isinstance(value, str):
        return positive(value, name)
    if value not in words:
        raise InputError(f"{name} must be a number or one of {', '.join(words)}; got {value!r}")
    return value


def several(values: Any) -> list[Any]:
    """Return a collection as a list, and a lone name or number as a list of one."""
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
