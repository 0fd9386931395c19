"""Whole jobs, from a file to a result. They return plain records and print nothing."""

from typing import TYPE_CHECKING

from headstart._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from headstart._results.evaluation import Evaluation
    from headstart.workflows.evaluation.comparison import evaluate

__all__ = ["Evaluation", "evaluate"]

_HOMES = {
    "Evaluation": "headstart._results.evaluation",
    "evaluate": "headstart.workflows.evaluation.comparison",
}
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
