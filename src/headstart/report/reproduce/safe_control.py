"""The report of the comparison of Bou Ammar, Tutunov and Eaton (2015), on one system."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from headstart._results.evaluation import LEAST_SAVING
from headstart._results.reproductions import SystemComparison
from headstart._utils.words import counted
from headstart.report.axes import GREY, legend_above, line_styles, prepared, scale_y
from headstart.report.page import Picture, Section, Table
from headstart.report.words import Answer, figure, less_or_more

_NAMES = {
    "published": "published method",
    "pg_ella": "PG-ELLA",
    "policy_gradient": "eNAC, each task alone",
    "default": "headstart's default",
}


def safe_control_section(comparison: SystemComparison) -> Section:
    rows = [
        [_NAMES.get(name, name), *curves.costs[[0, -1]].tolist(), f"{curves.unsafe_share:.0%}"]
        for name, curves in comparison.methods.items()
    ]
    n_tasks = len(comparison.methods["published"].observations_until_safe)
    return Section(
        name=comparison.system.capitalize(),
        subject=(
            f"{counted(n_tasks, 'plant')}, {counted(comparison.n_visits, 'visit')} to each, "
            f"{counted(comparison.batch, 'episode')} a visit"
        ),
        answer=_answer(comparison),
        pictures=[
            Picture(
                "Cost by visit",
                "The median plant's cost without noise, when there are no limits. Lower is better.",
                partial(_plot_costs, comparison),
            ),
            Picture(
                "Plants that have had a safe policy",
                "Under limits that the common starting policy breaks. Lines may lie on each other.",
                partial(_plot_safety, comparison),
            ),
        ],
        table=Table(
            "The median plant's cost, and the share of all policies outside their limits.",
            ["method", "first cost", "last cost", "unsafe"],
            rows,
        ),
        notes=[
            "The paper gives no time step, costs, step sizes or constraints, so these figures are "
            "not its own. They come from one seed, and no regret bound covers them.",
            "Methods that obey limits start from the projection of the common start onto them.",
        ],
    )


def _answer(comparison: SystemComparison) -> Answer:
    methods = comparison.methods
    own, alone = methods["published"], methods["policy_gradient"]
    saved = float(1 - own.costs[-1] / alone.costs[-1])
    explanation = (
        f"The published method ends with {less_or_more(saved)} cost than each plant learning alone "
        f"by eNAC. Under limits, {own.unsafe_share:.0%} of its policies were unsafe, against "
        f"{alone.unsafe_share:.0%}. headstart's default ends at "
        f"{figure(methods['default'].costs[-1])}, and each plant's own LQR at "
        f"{figure(comparison.least_cost)}."
    )
    if own.unsafe_share:
        return Answer("bad", "The published method broke its limits.", explanation)
    if saved >= LEAST_SAVING:
        return Answer("good", "The published method stays safe, and ends ahead.", explanation)
    place = "behind" if saved <= -LEAST_SAVING else "level"
    return Answer("mixed", f"The published method stays safe, but ends {place}.", explanation)


def _plot_costs(comparison: SystemComparison, *, ax: Axes) -> None:
    prepared(ax, "visits to each plant", "cost")
    for name, style in line_styles(comparison.methods):
        ax.plot(comparison.methods[name].costs, label=_NAMES.get(name, name), **style)
    ax.axhline(comparison.least_cost, color=GREY, lw=1, label="LQR")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    scale_y(ax)
    legend_above(ax, 2)


def _plot_safety(comparison: SystemComparison, *, ax: Axes) -> None:
    prepared(ax, "round", "share of plants")
    rounds = np.arange(1, comparison.n_visits + 2)
    for name, style in line_styles(comparison.methods):
        shares = (comparison.methods[name].observations_until_safe <= rounds[:, None]).mean(axis=1)
        ax.step(rounds, shares, where="post", label=_NAMES.get(name, name), **style)
    ax.set_ylim(-0.03, 1.03)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend_above(ax, 2)
