from .evaluation.comparison import Backtest, Evaluation, evaluate

__all__ = ["Backtest", "Evaluation", "evaluate"]
