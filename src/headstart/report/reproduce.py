"""The published experiments, each as a section of a report."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from headstart._results.evaluation import LEAST_SAVING, is_clear
from headstart._results.reproductions import (
    BY_ELLA,
    EACH_ALONE,
    NO_TRANSFER,
    ORACLE,
    DictionaryExperiment,
    EllaExperiment,
    SystemComparison,
)
from headstart._utils.arrays import Floats
from headstart._utils.words import counted
from headstart.report.axes import BLUE, GREY, legend_above, line_styles, prepared, scale_y
from headstart.report.page import Picture, Section
from headstart.report.words import Answer, Table, figure, less_or_more

_N_POINTS = 30

_NAMES = {
    "published": "published method",
    "pg_ella": "PG-ELLA",
    "policy_gradient": "eNAC, each task alone",
    "default": "headstart's default",
}


def dictionary_section(experiment: DictionaryExperiment) -> Section:
    """The answer is about its last learner, which is the default."""
    problem, figures, curves = experiment.problem, experiment.figures(), experiment.curves
    default = list(curves)[-1]
    own, alone = experiment.totals(default), experiment.totals(NO_TRANSFER)
    saved = float(1 - own.sum() / alone.sum())
    late = {method: figure(figures[method]["late_ratio"]) for method in (default, NO_TRANSFER)}
    explanation = (
        f"The default sampler has {less_or_more(saved)} loss in all than learning each task alone. "
        f"Over the last third of the tasks its loss is {late[default]} times that of an oracle "
        f"that knows the true dictionary; learning alone has {late[NO_TRANSFER]} times."
    )
    means = {method: curves[method].mean(axis=0) for method in [default, NO_TRANSFER, *curves]}
    return Section(
        name=f"The {experiment.name} problem",
        subject=(
            f"{problem.n_tasks} tasks of {problem.n_rows} rows, {problem.n_features} features, "
            f"{problem.n_atoms} atoms; {counted(len(own), 'run')}"
        ),
        answer=_transfer_answer(saved, own, alone, "on this problem", explanation),
        pictures=[
            Picture(
                "Loss on each task",
                "Lower is better. A line falls as its learner finds the shared dictionary.",
                partial(_plot_by_task, means, "loss on a task"),
            ),
            Picture(
                "Loss beyond the oracle's",
                "Summed over the tasks so far. A line levels off once its learner has caught up.",
                partial(
                    _plot_by_task,
                    {m: np.cumsum(means[m] - means[ORACLE]) for m in means},
                    "summed excess loss",
                ),
            ),
        ],
        table=Table(
            "“Late” is the loss over the last third of the tasks, as a ratio to the oracle's.",
            ["method", "total loss", "sd", "late", "worst late"],
            [[method, *each.values()] for method, each in figures.items()],
        ),
        notes=[
            "The experiment follows Alquier, Mai and Pontil (2017), on simulated tasks, and adds "
            "the same learner with no transfer.",
            "The loss is squared error, taken before each row is learned. No regret bound covers "
            "a sampler's run.",
        ],
    )


def ella_section(experiment: EllaExperiment, source: str) -> Section:
    """`source` names the experiment's table."""
    metric, scores, figures = experiment.metric, experiment.scores, experiment.figures()
    # An AUC's distance from 1 is the share of pairs that are ranked wrongly.
    own, alone = (1 - scores[m] if metric == "AUC" else scores[m] for m in (BY_ELLA, EACH_ALONE))
    saved = float(1 - own.sum() / alone.sum()) if alone.any() else 0.0
    better = "Higher" if metric == "AUC" else "Lower"
    listing = ", ".join(f"{each['mean']:.4g} for {method}" for method, each in figures.items())
    notes = [
        "As in Ruvolo and Eaton (2013), half of each task's rows are learned and the rest are "
        "scored. Settings are chosen on part of the first half.",
        "Splits share their rows, so their spread says nothing of another sample of tasks.",
    ]
    if experiment.n_small_tasks:
        notes.append(f"Left out: {counted(experiment.n_small_tasks, 'task')} too small to split.")
    return Section(
        name="ELLA",
        subject=(
            f"{counted(experiment.n_rows, 'row')} of {counted(experiment.n_tasks, 'task')}"
            f" in {source}; {counted(len(own), 'split')}"
        ),
        answer=_transfer_answer(
            saved,
            own,
            alone,
            "ELLA on this table",
            f"ELLA has {less_or_more(saved)} error than learning each task alone. A task's mean "
            f"{metric} is {listing}.",
        ),
        pictures=[
            Picture(
                f"{metric} on each split",
                f"{better} is better. A dot is a split, and a bar is the mean.",
                partial(_plot_scores, scores, metric),
            )
        ],
        table=Table(
            f"A task's mean {metric}, over the splits.",
            ["method", "mean", "sd"],
            [[method, f"{each['mean']:.4g}", each["sd"]] for method, each in figures.items()],
        ),
        notes=notes,
    )


def _transfer_answer(
    saved: float, own: Floats, alone: Floats, where: str, explanation: str
) -> Answer:
    if len(own) < 2:
        return Answer("mixed", f"One run cannot say whether transfer helps {where}.", explanation)
    if not is_clear(saved, own, alone):
        return Answer("mixed", f"Transfer does not clearly help {where}.", explanation)
    if saved < 0:
        return Answer("bad", f"Transfer does not help {where}.", explanation)
    return Answer("good", f"Transfer helps {where}.", explanation)


def _plot_by_task(curves: Mapping[str, Floats], y_label: str, *, ax: Axes) -> None:
    prepared(ax, "task", y_label)
    for method, style in line_styles(curves):
        n_tasks = len(curves[method])
        blocks = np.array_split(np.arange(n_tasks), min(n_tasks, _N_POINTS))
        points = np.array([(1 + tasks.mean(), curves[method][tasks].mean()) for tasks in blocks])
        ax.plot(*points.T, label=method, **style)
    scale_y(ax)
    legend_above(ax, 2, "x-small")


def _plot_scores(scores: Mapping[str, Floats], metric: str, *, ax: Axes) -> None:
    prepared(ax, "", metric)
    for position, each in enumerate(scores.values()):
        ax.scatter(position + np.linspace(-0.15, 0.15, len(each) + 2)[1:-1], each, 14, GREY)
        ax.hlines(each.mean(), position - 0.3, position + 0.3, BLUE, lw=2.4)
    ax.set_xticks(range(len(scores)), list(scores), size="small")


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
        answer=_safety_answer(comparison),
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


def _safety_answer(comparison: SystemComparison) -> Answer:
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
