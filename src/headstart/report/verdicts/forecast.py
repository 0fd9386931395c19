"""What a `Backtest` says, in words and tables."""

from collections.abc import Iterator
from typing import Any

from headstart._results.backtest import Backtest, HorizonScores, TaskForecast
from headstart._results.evaluation import LAST_SEASON, LAST_VALUE, Comparison
from headstart._utils.words import counted
from headstart.errors import InputError
from headstart.report.words import (
    Answer,
    Table,
    beside_outside,
    bracketed,
    less_or_more,
    method_name,
    visible,
)
from headstart.tables.keys import TaskKey

LEAST_COVERAGE = 0.85  # of 90% intervals: below it, misses are half again as frequent as promised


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


def task_forecast(backtest: Backtest, task: Any) -> TaskForecast:
    """Return the last forecast of a task, which is named by its id or by a tuple of its ids."""
    label = TaskKey(("", "")).label(task)
    if label not in backtest.by_task:
        raise InputError(f"the last cut-off has no forecast for a task {task!r}", value=task)
    return backtest.by_task[label]
