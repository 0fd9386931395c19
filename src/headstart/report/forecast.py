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

from headstart._results.backtest import Backtest, HorizonScores, TaskForecast
from headstart._results.evaluation import LAST_SEASON, LAST_VALUE, LEVEL, Comparison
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
from headstart.report.page import Change, Picture, Section, Table, Tile
from headstart.report.words import (
    Answer,
    beside_outside,
    bracketed,
    figure,
    less_or_more,
    method_name,
    metric_words,
    visible,
)
from headstart.tables.keys import TaskKey

LEAST_COVERAGE = 0.85  # of 90% intervals: below it, misses are half again as frequent as promised

_INK = "#1c2530"
_SCALES = {"plain": "effect on {}", "log": "effect on log {}", "link": "effect on the link's scale"}

_EXAMPLES = {
    "typical": ("A typical forecast", "Half of the old tasks had a worse one, for their spread."),
    "good": ("A good forecast", "One old task in ten had a better one."),
    "worst": ("The worst forecast", "No old task had a larger error, for its spread."),
    "new": ("A typical new task", "The model was never given the grey rows."),
    "named": ("As you asked", "This is from the last cut-off."),
}


def answer(found: Backtest) -> Answer:
    """Say whether the forecasts beat the simple ones, and by how much."""
    if found.old is None:
        return Answer(
            "mixed",
            "There is nothing to compare yet.",
            f"The table's times are too few for a forecast {steps_ahead(found.horizon)} ahead.",
        )
    overall = found.old.overall
    reach = f"1 to {steps_ahead(found.horizon)}" if found.horizon > 1 else steps_ahead(1)
    figures = f"From {reach} ahead, headstart has {_against(overall)}."
    figures += beside_outside(found.outside)
    if found.new is not None:
        figures += (
            f" On a new task with {counted(found.n_given, 'row')}, it has "
            f"{_against(found.new.overall)}."
        )
    if found.old.coverage is not None and found.old.coverage < LEAST_COVERAGE:
        figures += f" Its 90% intervals held only {found.old.coverage:.0%} of the targets."
    rivals = [baseline for baseline in overall.saved if not found.beats(baseline)]
    for name, span in found.outside.items():
        if span.saved[name] <= 0 and span.clear[name]:
            return Answer("bad", f"The forecasts do not beat “{visible(name)}”.", figures)
    if not rivals:
        names = " and ".join(map(method_name, overall.saved))
        return Answer("good", f"The forecasts beat {names}.", figures)
    rival = min(rivals, key=overall.saved.__getitem__)
    if overall.saved[rival] <= 0:
        return Answer("bad", f"The forecasts do not beat {method_name(rival)}.", figures)
    return Answer("mixed", f"The forecasts do not clearly beat {method_name(rival)}.", figures)


def steps_ahead(horizon: int) -> str:
    return counted(horizon, "step")


def error_table(found: Backtest) -> tuple[list[str], list[list[object]]]:
    """Return headers and rows. A difference that is not clear is in brackets."""
    assert found.old is not None
    baselines, has_intervals = list(found.old.overall.saved), found.old.coverage is not None
    names = [method_name(baseline).removeprefix("the ") for baseline in baselines]
    headers = ["", "headstart", *names, *(f"vs {name}" for name in names)]

    def row(title: str, span: Comparison, coverage: float | None) -> list[object]:
        return [
            title,
            *(span.errors.get(method, "") for method in ["headstart", *baselines]),
            *(
                bracketed(span.saved[b], span.clear[b]) if b in span.saved else ""
                for b in baselines
            ),
            *([f"{coverage:.0%}"] if has_intervals else []),
        ]

    rows = []
    for kind, scores in scored(found).items():
        prefix = "" if found.new is None else f"{kind}, "
        for horizon, span in scores.by_horizon.items() if found.horizon > 1 else ():
            title = f"{prefix}{steps_ahead(horizon)}"
            rows.append(row(title, span, scores.coverage_by_horizon.get(horizon)))
        rows.append(row(f"{prefix}all steps", scores.overall, scores.coverage))
    return headers + ["coverage"] * has_intervals, rows


def accuracy_table(found: Backtest) -> Table:
    methods = [method_name(name).removeprefix("the ") for name in found.accuracy[0].wape]
    rows = [
        [f"{each.tasks}, by {each.span}", *(f"{x:.1%}" for x in each.wape.values())]
        for each in found.accuracy
    ]
    rows.append(["bias", *(f"{x:+.1%}" for x in found.accuracy[0].bias.values())])
    caption = "WAPE of the old tasks: the errors' sizes over what came. Bias keeps their signs"
    return Table(caption, ["total of", *methods], rows)


def scored(found: Backtest) -> dict[str, HorizonScores]:
    kinds = {"old tasks": found.old, "new tasks": found.new}
    return {kind: scores for kind, scores in kinds.items() if scores is not None}


def remarks(found: Backtest) -> Iterator[str]:
    """Yield what the figures cover."""
    if cutoffs := found.cutoffs:
        span = f"from {cutoffs[0]} to {cutoffs[-1]}" if len(cutoffs) > 1 else f"at {cutoffs[0]}"
        yield (
            f"In “{found.time}”, a step is {found.step}. The table was cut "
            f"{counted(len(cutoffs), 'time')}, {span}, and each forecast used only the rows up to "
            "its cut-off."
        )
    if found.new is not None:
        yield (
            "A fifth of the tasks stand for new ones: they were kept from the model, but for "
            f"the {counted(found.n_given, 'row')} before a cut-off."
        )
    if found.season is not None:
        yield f"The last season repeats the value from {found.season:.4g} steps before."
    elif found.old is not None:
        yield "No season fits in the tasks' past, so there is no last season to compare with."
    if found.future_columns:
        yield (
            f"The forecasts were given the true future values of "
            f"{', '.join(found.future_columns)}. If you would not know those ahead, these errors "
            "are too low: name them as past ones."
        )
    if found.family is not None:
        yield f"The family is {found.family}."
    yield from found.notes


def _against(span: Comparison) -> str:
    text = f"{less_or_more(span.saved[LAST_VALUE])} error than the last value"
    if LAST_SEASON in span.saved:
        text += f" and {less_or_more(span.saved[LAST_SEASON])} than the last season"
    return text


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


def task_forecast(backtest: Backtest, task: Any) -> TaskForecast:
    """Return the last forecast of a task, which is named by its id or by a tuple of its ids."""
    label = TaskKey(("", "")).label(task)
    if label not in backtest.by_task:
        raise InputError(f"the last cut-off has no forecast for a task {task!r}", value=task)
    return backtest.by_task[label]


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
