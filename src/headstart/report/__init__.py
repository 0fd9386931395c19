"""Self-contained HTML reports, and the plots in them. Each plot draws on a matplotlib axis."""

from typing import TYPE_CHECKING

from headstart._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from headstart.report.control.plots import plot_costs, plot_margins, plot_trajectories
    from headstart.report.prediction.plots import (
        plot_basis,
        plot_coverage,
        plot_errors,
        plot_regret,
        plot_unusual_tasks,
        plot_weights,
    )
    from headstart.report.prediction.section import write_report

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

_HOMES = {
    **dict.fromkeys(__all__, "headstart.report.prediction.plots"),
    **dict.fromkeys(
        ["plot_costs", "plot_margins", "plot_trajectories"], "headstart.report.control.plots"
    ),
    "write_report": "headstart.report.prediction.section",
}
__getattr__, __dir__ = lazy_exports(__name__, _HOMES)
