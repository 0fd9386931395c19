"""Lifelong learning for prediction and control: each new task starts ahead."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headstart._loading import load

__all__ = ["load"]

# Exports are lazy, so that `headstart --help` loads neither numba nor scikit-learn.
_HOMES = {
    "load": "headstart._loading",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'headstart' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
