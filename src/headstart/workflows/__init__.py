"""Whole jobs, from a file to a result. They return plain records and print nothing."""

from typing import TYPE_CHECKING

from headstart._lazy import lazy_exports

if TYPE_CHECKING:
    from headstart._findings import Evaluation
    from headstart.workflows.evaluation import evaluate

__all__ = ["Evaluation", "evaluate"]

_HOMES = {"Evaluation": "headstart._findings", "evaluate": "headstart.workflows.evaluation"}
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
