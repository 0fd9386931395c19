"""Pickles that outlast a release.

A pickle names a class by its public path, so the class is free to move. A model's pickle holds its
plain state and its format, and goes through the migrations as a file does.
"""

import copyreg
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

from headstart.errors import ModelFileError
from headstart.storage.migrations import FORMAT, migrate
from headstart.storage.migrations.pickles import as_envelope

Class = TypeVar("Class", bound=type)

_KEPT_ATTRIBUTES = ("_metadata_request", "_sklearn_output_config", "_file_stamps")


def public(module: str) -> Callable[[Class], Class]:
    """Have pickles name a class by its path in `module`, which exports it.

    Setting its `__module__` would do so too, but `inspect` and doctest would lose its source.
    """

    def register(cls: Class) -> Class:
        def reduce(instance: Any) -> tuple[Any, ...]:
            _, (_, *arguments), *rest = instance.__reduce_ex__(2)
            return _new, (f"{module}.{cls.__name__}", *arguments), *rest

        copyreg.pickle(cls, reduce)
        return cls

    return register


def _new(path: str, *arguments: Any) -> Any:
    """Start an instance of the class at a public path. Pickles call this as `headstart._new`."""
    module, _, name = path.rpartition(".")
    cls = getattr(import_module(module), name)
    return cls.__new__(cls, *arguments)


_new.__module__ = "headstart"


class PickledAsState:
    """Pickles a model that has `_state` and `_from_state`, and opens its earlier pickles."""

    def _callables(self) -> dict[str, Any]:
        """Return the user's code that `_from_state` asks for, which only a pickle can hold."""
        return {}

    def __getstate__(self: Any) -> dict[str, Any]:
        kind, own, callables = _kind_of(self), vars(self), self._callables()
        plain = object.__new__(kind)  # A subclass may have settings that `kind` does not take.
        vars(plain).update(own)
        state = plain._state() if getattr(plain, "__sklearn_is_fitted__", lambda: True)() else None
        others = {k: v for k, v in own.items() if not k.startswith("_") or k in _KEPT_ATTRIBUTES}
        for name in getattr(kind, "__dataclass_fields__", ()):
            others.pop(name, None)
        if type(self) is not kind:  # A user's subclass may have private attributes of its own.
            ours = vars(kind() if state is None else kind._from_state(state, **callables))
            others |= {name: value for name, value in own.items() if name not in ours}
        return {"format": FORMAT, "state": state, "attributes": others, "callables": callables}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        from headstart.storage.files import interpreting

        kind = _kind_of(self)
        pickled = as_envelope(kind.__name__, pickled)
        if (version := pickled["format"]) > FORMAT:
            raise ModelFileError(f"this pickle has format {version}: upgrade headstart")
        with interpreting("this pickle"):
            if pickled["state"] is None:
                model = kind()
            else:
                state = migrate(kind.__name__, version, _writable(pickled["state"]))
                model = kind._from_state(state, **pickled.get("callables", {}))
        vars(self).update(vars(model) | pickled["attributes"])


def _kind_of(model: object) -> Any:
    return next(cls for cls in type(model).__mro__ if cls.__module__.startswith("headstart."))


def _writable(value: Any) -> Any:
    """Return a state as a file would give it, with arrays of its own: joblib may map them."""
    import numpy as np

    if isinstance(value, np.ndarray | np.generic):
        return np.array(value) if isinstance(value, np.ndarray) else value.item()
    if isinstance(value, list | tuple):
        return [_writable(item) for item in value]
    if isinstance(value, dict):
        return {key: _writable(item) for key, item in value.items()}
    return value
