"""Turn dataclasses into the plain values that a model file holds, and back.

A field's name is its key in the file, so renaming a stored field changes the format. A field with
a default may be absent. Where a field may hold one of several dataclasses, each of them declares
`tag: ClassVar[str]`, which is stored beside its fields. A tag is looked up in a closed list: the
members of the field's union, or the registry of its base class. A file never names a module.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")

_TAG = "tag"
_REGISTRIES: dict[Any, Mapping[str, Any]] = {}


class UnknownPartError(Exception):
    """A stored field or tag that this release does not have, so a later release wrote it."""


def store_by_tag(base: Any, registry: Mapping[str, Any]) -> None:
    """Let fields annotated with `base`, a class or protocol, hold the dataclasses in `registry`.

    `registry` maps tags to classes. It is read at each load, so members may be added later.
    """
    _REGISTRIES[base] = registry


def to_plain(value: Any) -> Any:
    """Return `value` with each dataclass replaced by a dict of its tag and constructor's fields."""
    if is_dataclass(value):
        kind: Any = type(value)
        names, tag = _stored_fields(kind), _tag_of(kind)
        plain = {name: to_plain(getattr(value, name)) for name in names}
        return plain if tag is None else {_TAG: tag, **plain}
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return value


def from_plain(kind: type[T], plain: Any) -> T:
    """Rebuild a `kind` from `to_plain`'s result, guided by type annotations alone.

    Annotations may nest dataclasses in lists, tuples, `dict[str, X]` and unions.

    Raises
    ------
    UnknownPartError
        For a field or a tag that this release does not have.
    """
    return cast(T, _rebuild(kind, plain))


def refuse_unknown(plain: Mapping[str, Any], known: Collection[str]) -> None:
    """Check the keys of a stored dict that is read by hand, as `from_plain` checks a record's."""
    for name in plain:
        if name not in known:
            raise UnknownPartError(f"the field {name!r}")


def tagged_members(kind: Any) -> Mapping[str, Any]:
    """Return the classes, by tag, that a field annotated with `kind` may hold."""
    if get_origin(kind) in (Union, UnionType):
        return {tag: cls for part in get_args(kind) for tag, cls in tagged_members(part).items()}
    if kind in _REGISTRIES:
        return _REGISTRIES[kind]
    tag = _tag_of(kind) if _is_record(kind) else None
    return {} if tag is None else {tag: kind}


def _rebuild(kind: Any, plain: Any) -> Any:
    if not isinstance(plain, dict | list | tuple):
        return plain
    origin, arguments = get_origin(kind), get_args(kind)
    if members := isinstance(plain, dict) and tagged_members(kind):
        if plain[_TAG] not in members:
            raise UnknownPartError(f"the part {plain[_TAG]!r}")
        return _record(members[plain[_TAG]], {k: v for k, v in plain.items() if k != _TAG})
    if origin in (Union, UnionType):
        present = [argument for argument in arguments if argument is not NoneType]
        if len(present) > 1 and isinstance(plain, dict) and any(map(_is_record, present)):
            raise TypeError(f"the dataclasses in {kind} need tags")
        return _rebuild(present[0], plain) if len(present) == 1 else plain
    if origin is tuple and arguments[-1] is not Ellipsis:
        return tuple(_rebuild(*pair) for pair in zip(arguments, plain, strict=True))
    if origin in (list, tuple, Sequence):
        items = [_rebuild(arguments[0], item) for item in plain]
        return tuple(items) if origin is tuple else items
    if origin in (dict, Mapping):
        return {key: _rebuild(arguments[1], item) for key, item in dict(plain).items()}
    return _record(kind, dict(plain)) if _is_record(kind) else plain


def _record(kind: Any, plain: dict[str, Any]) -> Any:
    # Within a format fields are only added, so a record that lacks one is damaged, not newer.
    if missing := _required_fields(kind) - plain.keys():
        raise KeyError(min(missing))
    refuse_unknown(plain, _stored_fields(kind))
    hints = _hints(kind)
    return kind(**{name: _rebuild(hints[name], item) for name, item in plain.items()})


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and is_dataclass(kind)


@cache
def _tag_of(kind: Any) -> str | None:
    if _TAG in _stored_fields(kind) or not hasattr(kind, _TAG):
        return None
    if _TAG not in vars(kind):
        raise TypeError(f"{kind.__name__} needs a tag of its own, or it would load as its parent")
    return str(kind.tag)


@cache
def _stored_fields(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind) if field.init)


@cache
def _required_fields(kind: Any) -> frozenset[str]:
    return frozenset(
        field.name
        for field in fields(kind)
        if field.init and field.default is MISSING and field.default_factory is MISSING
    )


@cache
def _hints(kind: Any) -> dict[str, Any]:
    return get_type_hints(kind)
