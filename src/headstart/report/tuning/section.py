"""The parts of a report that show tuned loops: all of them at a glance, then each in turn."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

from headstart._utils.words import counted
from headstart.control.pid.advice import STEPS
from headstart.control.pid.results import TunedLoop, Tuning
from headstart.report.page import Change, Picture, Section, Tile
from headstart.report.tuning import plots, verdict
from headstart.report.words import Answer, Table, figure

_MOST_DRAWN = 100  # loops: each adds about 50 kB and a sixth of a second
_CHARACTERISTIC = (
    "A flat run is output spent to no effect. A sticking valve draws a loop with corners, a limit "
    "a knee, and a lag alone a smooth oval."
)
_CYCLE = (
    "A sticking valve makes a square or triangular wave. A cycle from outside, or from too much "
    "gain, is usually a sinusoid."
)


def tuning_sections(result: Tuning, source: str, most_drawn: int = _MOST_DRAWN) -> list[Section]:
    subject = f"{counted(len(result.loops), 'PID loop')}, {source}"
    headers, settings = verdict.settings_table(result)
    more, predictions = verdict.prediction_table(result, "→")
    by_name, blank = {row[0]: row[1:] for row in predictions}, [""] * (len(more) - 1)
    rows = [
        [*row[:2], loop.diagnosis, *row[2:5], *row[6:], *by_name.get(row[0], blank)]
        for row, loop in zip(settings, result.worst_first, strict=True)
    ]
    caption = f"Worst loops first, before → after. Kp is kp. {verdict.units(result)} {verdict.KEY}"
    summary = Section(
        name="Control",
        subject=subject,
        answer=verdict.answer(result),
        tiles=list(_tiles(result)),
        table=Table(
            caption, [*headers[:2], "diagnosis", *headers[2:5], *headers[6:], *more[1:]], rows
        ),
        notes=list(_notes(result)),
    )
    shown = [loop for loop in result.worst_first if loop.outcome.series is not None]
    if not shown:
        return [summary]
    words = (
        "Each has its log beside the model's replay of it. A loop with a fault or a cycle also has "
        "its measurement against its output, and one with settings its response to a step."
    )
    if len(shown) > most_drawn:
        words += f" These are the first {most_drawn:,} of {len(shown):,}."
    details = Section(
        name="Each loop",
        subject=subject,
        answer=Answer("", "Loop by loop, worst first", words),
        pictures=[each for loop in shown[:most_drawn] for each in _pictures(loop, result)],
    )
    return [summary, details]


def _tiles(result: Tuning) -> Iterator[Tile]:
    counts, n = Counter(loop.advice.verdict for loop in result.loops), len(result.loops)
    n_sick, faults = (
        sum(bool(loop.diagnoses) for loop in result.loops),
        verdict.fault_counts(result),
    )
    change = Change(f"{n_sick:,} of {n:,}", "loops show a fault", "bad" if n_sick else "good")
    listed = ", ".join(f"{name}: {count:,}" for name, count in faults.items())
    yield Tile("Health", [change], listed or "none was found in the logs")
    if (saved := verdict.median_saved(result)) is not None:
        words = f"in the median of {counted(counts['retune'], 'loop')} to retune"
        yield Tile("Predicted error", [Change.of(saved, True, words)], STEPS[result.goal.aim])
    known = [loop.advice.before.margins.peak for loop in result.loops if loop.advice.before]
    limit = result.goal.max_sensitivity
    if known:
        n_past = sum(peak > limit for peak in known)
        change = Change(f"{n_past:,} of {len(known):,}", "loops are past the limit today", "")
        yield Tile("Robustness", [change], f"the limit is a sensitivity peak of {limit:g}")
    n_lacking = sum(loop.advice.after is None for loop in result.loops)
    tone = "mixed" if n_lacking else "good"
    change = Change(f"{n - n_lacking:,} of {n:,}", "loops have settings to use", tone)
    yield Tile("Evidence", [change], "a fault or a log that says too little gets none")


def _notes(result: Tuning) -> Iterator[str]:
    yield (
        "The settings are for u = kp e + ki ∫e dt - kd dy/dt, with e = set point - measurement, "
        "in the log's units, and dy/dt smoothed with the time constant under filter. A controller "
        "that works in percent of span needs them converted."
    )
    yield (
        "Errors, overshoots and margins are predictions of a linear model, fitted near the logged "
        "operating point. They are not guarantees: try new settings with a small step first."
    )
    yield from result.notes
    for loop in result.worst_first:
        if loop.outcome.series is None:
            yield f"{loop.name} was not tuned: {loop.advice.reason}."
            yield from (f"{loop.name}: {verdict.finding(each)}" for each in loop.diagnoses)
        yield from (f"{loop.name}: {note}." for note in loop.outcome.notes)


def _pictures(loop: TunedLoop, result: Tuning) -> Iterator[Picture]:
    advice, period = loop.advice, loop.outcome.period
    caption = reason = verdict.sentence(advice.reason)
    title: str = "the fit" if advice.after else advice.verdict
    if loop.diagnoses:
        title, caption = loop.diagnosis, " ".join(map(verdict.finding, loop.diagnoses))
    elif advice.after is not None and loop.fit is not None:
        caption = (
            f"The model reproduces {min(max(loop.fit, 0), 0.999):.1%} of the measurement's "
            f"variance. Its response is in doubt by {max(advice.doubt, 0.01):.0%}."
        )
    yield Picture(
        f"{loop.name}: {title}", caption, partial(plots.plot_fit, loop, result.in_seconds)
    )
    if loop.diagnoses or math.isfinite(period):
        plot = partial(plots.plot_characteristic, loop)
        yield Picture(f"{loop.name}: measurement against output", _CHARACTERISTIC, plot)
    if math.isfinite(period):
        plot = partial(plots.plot_cycle, loop, result.in_seconds)
        caption = f"The period is {figure(period)}{' s' * result.in_seconds}. {_CYCLE}"
        yield Picture(f"{loop.name}: the cycle", caption, plot)
    if advice.after is not None:
        plot = partial(plots.plot_response, loop, result.in_seconds)
        yield Picture(f"{loop.name}: {advice.verdict}", reason, plot)
