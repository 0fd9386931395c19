from .evaluation.comparison import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
