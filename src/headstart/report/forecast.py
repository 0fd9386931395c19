"""A `Backtest` as a section of a report: the answer in words, and its plots.

Each plot draws on `ax`, by default pyplot's current axis, and returns it.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, DateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from headstart._results.backtest import Backtest
from headstart._results.evaluation import LEVEL, Comparison
from headstart._utils.words import counted
from headstart.errors import InputError
from headstart.report.axes import (
    BLUE,
    GREY,
    ORANGE,
    PINK,
    legend_above,
    line_styles,
    prepared,
    scale_y,
)
from headstart.report.page import Change, Picture, Section, Tile
from headstart.report.verdicts.forecast import (
    LEAST_COVERAGE,
    accuracy_table,
    answer,
    error_table,
    remarks,
    scored,
    steps_ahead,
    task_forecast,
)
from headstart.report.words import (
    Table,
    figure,
    method_name,
    metric_words,
    visible,
)

_INK = "#1c2530"
_SCALES = {"plain": "effect on {}", "log": "effect on log {}", "link": "effect on the link's scale"}

_EXAMPLES = {
    "typical": ("A typical forecast", "Half of the old tasks had a worse one, for their spread."),
    "good": ("A good forecast", "One old task in ten had a better one."),
    "worst": ("The worst forecast", "No old task had a larger error, for its spread."),
    "new": ("A typical new task", "The model was never given the grey rows."),
    "named": ("As you asked", "This is from the last cut-off."),
}


def plot_horizon_errors(backtest: Backtest, *, new: bool = False, ax: Axes | None = None) -> Axes:
    """Draw the error by steps ahead, beside the baselines', for the old tasks or the `new` ones."""
    if (scores := backtest.new if new else backtest.old) is None:
        raise InputError(f"this backtest has no forecasts for {'new' if new else 'old'} tasks")
    ax = prepared(ax, "steps ahead", backtest.metric)
    for method, style in line_styles(scores.overall.errors):
        errors = [span.errors[method] for span in scores.by_horizon.values()]
        label = method_name(method).removeprefix("the ")
        ax.plot(list(scores.by_horizon), errors, marker="o", ms=3, label=label, **style)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    scale_y(ax)
    legend_above(ax)
    return ax


def plot_horizon_coverage(backtest: Backtest, *, ax: Axes | None = None) -> Axes:
    """Draw how often 90% intervals held the target, by steps ahead."""
    lines = {kind: each.coverage_by_horizon for kind, each in scored(backtest).items()}
    if not any(lines.values()):
        raise InputError("this backtest has no intervals")
    ax = prepared(ax, "steps ahead", "targets inside their interval")
    for kind, style in line_styles(lines):
        ax.plot(
            list(lines[kind]), list(lines[kind].values()), marker="o", ms=3, label=kind, **style
        )
    ax.axhline(LEVEL, color=GREY, ls="--", label="the aim")
    ax.set_ylim(min(0.5, *(min(line.values()) - 0.03 for line in lines.values())), 1.02)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    legend_above(ax)
    return ax


def plot_forecast(
    backtest: Backtest, kind: str = "typical", *, task: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw the forecast and 90% band of a `task`, or a "typical", "good", "worst" or "new" one."""
    example = next((each for each in backtest.examples if each.kind == kind), None)
    if (example := example if task is None else task_forecast(backtest, task)) is None:
        raise InputError(f"this backtest has no example of a {kind} task")
    ax = prepared(ax, backtest.time, backtest.target)
    times, values = _on_axis(ax, example.times), example.values
    cut = len(values) - len(example.prediction)
    given, ahead = slice(cut - example.n_given, cut), times[cut:]
    if given.start:
        ax.plot(times[: given.start + 1], values[: given.start + 1], color="#c5cad1", lw=1)
    ax.plot(times[given], values[given], color=_INK, lw=1.2, marker="o", ms=2, label="learned")
    # The band opens from the last row, so that a forecast of one step has one too.
    low, high = (np.append(values[cut - 1], edge) for edge in (example.low, example.high))
    ax.fill_between(times[cut - 1 :], low, high, color=BLUE, alpha=0.18, lw=0)
    ax.plot(ahead, example.prediction, color=BLUE, lw=2.2, marker="o", ms=2.5, label="forecast")
    ax.plot(ahead, values[cut:], "o", color=ORANGE, ms=4, label="what came", zorder=4)
    legend_above(ax)
    return ax


def plot_season(backtest: Backtest, season: int = 0, *, ax: Axes | None = None) -> Axes:
    """Draw one cycle of a season that tasks share, and the shapes in which they differ most."""
    if season >= len(backtest.shapes):
        raise InputError(f"this backtest found {len(backtest.shapes)} seasons")
    shape = backtest.shapes[season]
    effect = _SCALES[shape.scale if backtest.family else "link"].format(backtest.target)
    ax = prepared(ax, backtest.time, effect)
    times = _on_axis(ax, shape.times)
    if times.dtype.kind == "M":  # a cycle has no year, and a week no month
        days = np.ptp(times) / np.timedelta64(1, "D")
        form = "%H:%M" if days < 1 else "%a" if days < 7 else "%d %b" if days < 180 else "%b"
        if days < 366:
            ax.xaxis.set_major_formatter(DateFormatter(form))  # type: ignore[no-untyped-call]
    ax.axhline(0, color=GREY, lw=0.6)
    ax.plot(times, shape.mean, color=BLUE, lw=2.4, label="average task", zorder=3)
    for k, (direction, colour) in enumerate(zip(shape.directions, (ORANGE, PINK), strict=False), 1):
        ax.plot(times, direction, color=colour, lw=1.3, ls="--", label=f"direction {k}")
    legend_above(ax)
    return ax


def _on_axis(ax: Axes, times: NDArray[Any]) -> NDArray[Any]:
    """Return times as matplotlib draws them, and give `ax` ticks that suit them."""
    if times.dtype == object:  # with a zone: draw what the local clock showed
        times = np.array([moment.replace(tzinfo=None) for moment in times], "M8[us]")
    if times.dtype.kind == "M":
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        return times
    if times.dtype.kind == "m":
        ax.set_xlabel(f"{ax.get_xlabel()}, in hours")
        times = times / np.timedelta64(1, "h")
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=times.dtype.kind == "i", steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter("{x:.10g}")  # a year takes no comma
    return times


def forecast_section(found: Backtest, source: str = "") -> Section:
    """`source` names the table."""
    size = f"{counted(found.n_rows, 'row')} of {counted(found.n_tasks, 'task')}"
    season = ", and the last season its row from one season before" if found.season else ""
    key = (
        f"The last value repeats a task's latest row{season}. A grey figure is under 2%, or could "
        f"be chance. Error is {metric_words(found.metric)}."
    )
    caption = f"Error is {found.metric}. A change in brackets is under 2%, or could be chance."
    compared = found.old is not None
    return Section(
        name="Forecast",
        subject=f"{found.target}, on {size}{f' in {source}' if source else ''}",
        answer=answer(found),
        tiles=list(_tiles(found)),
        key=key if compared else "",
        pictures=list(_pictures(found)),
        table=Table(caption, *error_table(found)) if compared else None,
        further_tables=[accuracy_table(found)] if found.accuracy else [],
        notes=list(remarks(found)),
    )


def _tiles(found: Backtest) -> Iterator[Tile]:
    if (old := found.old) is None:
        return
    for horizon in dict.fromkeys([min(old.by_horizon), max(old.by_horizon)]):
        yield _tile(f"{steps_ahead(horizon)} ahead", old.by_horizon[horizon], found.metric)
    if found.new is not None:
        title = f"A new task with {counted(found.n_given, 'row')}"
        yield _tile(title, found.new.overall, found.metric)
    if old.coverage is not None:
        tone = "good" if old.coverage >= LEAST_COVERAGE else "bad"
        held = Change(f"{old.coverage:.0%}", "of the targets fell inside", tone)
        yield Tile(
            "90% intervals", [held], f"Of {counted(old.n_forecasts, 'forecast')} for old tasks"
        )


def _tile(title: str, span: Comparison, metric: str) -> Tile:
    changes = [
        Change.of(saved, span.clear[baseline], f"error than {method_name(baseline)}")
        for baseline, saved in span.saved.items()
    ]
    own, *others = map(figure, span.errors.values())
    return Tile(title, changes, f"{metric} {own}, against {' and '.join(others)}")


def _pictures(found: Backtest) -> Iterator[Picture]:
    for example in found.examples:
        title, caption = _EXAMPLES[example.kind]
        yield Picture(
            f"{title}: {visible(example.task, 40)}" if found.n_tasks > 1 else "The last forecast",
            f"{caption if found.n_tasks > 1 else ''} The band is the 90% interval.",
            partial(plot_forecast, found, task=example.task),
        )
    if found.old is not None:
        yield Picture(
            "Error by horizon, on old tasks",
            "Lower is better. The model had learned all of these tasks' earlier rows.",
            partial(plot_horizon_errors, found),
        )
    if found.new is not None:
        yield Picture(
            "Error by horizon, on new tasks",
            f"The model had only {counted(found.n_given, 'row')} of each, and the other tasks.",
            partial(plot_horizon_errors, found, new=True),
        )
    if found.old is not None and found.old.coverage is not None:
        yield Picture(
            "Can the intervals be trusted?",
            "How often a 90% interval held its target."
            + " With whole numbers it should hold more." * (found.family in ("count", "binomial")),
            partial(plot_horizon_coverage, found),
        )
    for k, shape in enumerate(found.shapes):
        yield Picture(
            f"The shared season of {shape.period:.4g} steps",
            "A new task starts from the average. Each direction is a typical way in which tasks' "
            "own seasons differ from it.",
            partial(plot_season, found, k),
        )
