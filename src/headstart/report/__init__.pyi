from .control.plots import plot_costs, plot_margins, plot_trajectories
from .prediction.plots import (
    plot_basis,
    plot_coverage,
    plot_errors,
    plot_regret,
    plot_unusual_tasks,
    plot_weights,
)
from .prediction.section import write_report

__all__ = [
    "plot_basis",
    "plot_costs",
    "plot_coverage",
    "plot_errors",
    "plot_margins",
    "plot_regret",
    "plot_trajectories",
    "plot_unusual_tasks",
    "plot_weights",
    "write_report",
]
