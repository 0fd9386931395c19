from .evaluation.comparison import Backtest, Comparison, Evaluation, HorizonScores, evaluate

__all__ = ["Backtest", "Comparison", "Evaluation", "HorizonScores", "evaluate"]
