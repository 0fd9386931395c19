"""Turn dataclasses into the plain values that a model file holds, and back.

A field's name is its key in the file, so renaming a stored field changes the format.
"""

from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def to_plain(value: Any) -> Any:
    """Return `value` with each dataclass replaced by a dict of its constructor's fields."""
    if is_dataclass(value):
        return {f.name: to_plain(getattr(value, f.name)) for f in fields(value) if f.init}
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return value


def from_plain(kind: type[T], plain: Any) -> T:
    """Rebuild a `kind` from `to_plain`'s result, guided by type annotations alone.

    Annotations may nest dataclasses in `list[X]`, `tuple[X, ...]`, `dict[str, X]` and `X | None`.
    """
    return cast(T, _rebuild(kind, plain))


def _rebuild(kind: Any, plain: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if plain is None:
        return None
    if origin in (Union, UnionType):
        present = [argument for argument in arguments if argument is not NoneType]
        return _rebuild(present[0], plain) if len(present) == 1 else plain
    if origin in (list, tuple):
        return origin(_rebuild(arguments[0], item) for item in plain)
    if origin is dict:
        return {key: _rebuild(arguments[1], item) for key, item in plain.items()}
    if isinstance(kind, type) and is_dataclass(kind):
        hints = get_type_hints(kind)
        return kind(**{name: _rebuild(hints[name], item) for name, item in plain.items()})
    return plain
