from .control import plot_costs, plot_margins, plot_trajectories
from .forecast import plot_forecast, plot_horizon_coverage, plot_horizon_errors, plot_season
from .prediction import (
    plot_basis,
    plot_coverage,
    plot_errors,
    plot_explanation,
    plot_group_effects,
    plot_importances,
    plot_regret,
    plot_unusual_tasks,
    plot_variances,
    plot_weights,
)
from .writing import write_report

__all__ = [
    "plot_basis",
    "plot_costs",
    "plot_coverage",
    "plot_errors",
    "plot_explanation",
    "plot_forecast",
    "plot_group_effects",
    "plot_horizon_coverage",
    "plot_horizon_errors",
    "plot_importances",
    "plot_margins",
    "plot_regret",
    "plot_season",
    "plot_trajectories",
    "plot_unusual_tasks",
    "plot_variances",
    "plot_weights",
    "write_report",
]
