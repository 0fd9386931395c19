"""Lifelong learning for prediction and control: each new task starts ahead."""

from typing import TYPE_CHECKING

from headstart._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from headstart._loading import load
    from headstart.predict import LifelongClassifier, LifelongRegressor

__all__ = ["LifelongClassifier", "LifelongRegressor", "load"]

_HOMES = {
    "LifelongClassifier": "headstart.predict",
    "LifelongRegressor": "headstart.predict",
    "load": "headstart._loading",
}
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
