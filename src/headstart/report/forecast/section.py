"""The part of a report that shows a `Backtest`."""

from collections.abc import Iterator
from functools import partial

from headstart._results.backtest import Backtest
from headstart._results.evaluation import Comparison
from headstart._utils.words import counted
from headstart.report.forecast import plots
from headstart.report.forecast.verdict import (
    LEAST_COVERAGE,
    answer,
    error_table,
    remarks,
    steps_ahead,
)
from headstart.report.page import Change, Picture, Section, Table, Tile
from headstart.report.words import figure, method_name, metric_words, visible

_EXAMPLES = {
    "typical": ("A typical forecast", "Half of the old tasks had a worse one, for their spread."),
    "good": ("A good forecast", "One old task in ten had a better one."),
    "worst": ("The worst forecast", "No old task had a larger error, for its spread."),
    "new": ("A typical new task", "The model was never given the grey rows."),
}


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
            partial(plots.plot_forecast, found, example.kind),
        )
    if found.old is not None:
        yield Picture(
            "Error by horizon, on old tasks",
            "Lower is better. The model had learned all of these tasks' earlier rows.",
            partial(plots.plot_horizon_errors, found),
        )
    if found.new is not None:
        yield Picture(
            "Error by horizon, on new tasks",
            f"The model had only {counted(found.n_given, 'row')} of each, and the other tasks.",
            partial(plots.plot_horizon_errors, found, new=True),
        )
    if found.old is not None and found.old.coverage is not None:
        yield Picture(
            "Can the intervals be trusted?",
            "How often a 90% interval held its target."
            + " With whole numbers it should hold more." * (found.family in ("count", "binomial")),
            partial(plots.plot_horizon_coverage, found),
        )
    for k, shape in enumerate(found.shapes):
        yield Picture(
            f"The shared season of {shape.period:.4g} steps",
            "A new task starts from the average. Each direction is a typical way in which tasks' "
            "own seasons differ from it.",
            partial(plots.plot_season, found, k),
        )
