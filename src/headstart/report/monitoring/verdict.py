"""The check of a table in plain words, for a page or a terminal."""

from collections.abc import Iterator

from headstart._utils.words import counted
from headstart.predict.monitoring.records import TableCheck
from headstart.report.words import Answer, figure
from headstart.tables.names import quoted


def answer(check: TableCheck) -> Answer:
    """Say whether the table is like those before it."""
    if check.is_far_off:
        causes = " ".join(_sentence(problem) for problem in check.problems)
        return Answer("bad", "This table is far off.", causes)
    rows = f"its {counted(check.n_rows, 'row')}"
    if check.n_checked < check.n_rows:
        rows = f"{check.n_checked:,} of {rows}"
    how = f"The model predicted {rows} before it learned any."
    if check.shifted_columns:
        return Answer("mixed", "This table is not far off, but some columns have shifted.", how)
    return Answer("good", "This table is not far off.", how)


def figures(check: TableCheck) -> list[tuple[str, str, str]]:
    """Return each figure's name, its value for this table, and its usual value."""
    rows = []
    for name, own, usual, spell in (
        (check.metric or "error", check.error, check.usual_error, figure),
        ("bias", check.bias, check.usual_bias, _signed),
        ("in 90% intervals", check.coverage, check.usual_coverage, "{:.0%}".format),
    ):
        if own is not None and usual is not None:
            rows.append((name, spell(own), spell(usual)))
    return rows


def findings(check: TableCheck) -> Iterator[str]:
    """Yield a sentence for each shifted column, and for the most surprising tasks and rows."""
    for shift in check.shifted_columns:
        if shift.note not in check.problems:
            yield _sentence(shift.note)
    if tasks := [task for task in check.surprising_tasks if task.task is not None]:
        named = ", ".join(f"{quoted(task.task)} ({task.surprise:+,.1f})" for task in tasks)
        yield f"The most surprising tasks, in standard errors: {named}."
    for row in check.surprising_rows:
        whose = "" if row.task is None else f", of task {quoted(row.task)},"
        values = (row.target, row.prediction)
        had, predicted = (figure(x) if isinstance(x, float) else quoted(x) for x in values)
        yield _sentence(f"{row.place}{whose} has {had} where {predicted} was predicted")


def _signed(value: float) -> str:
    return ("+" if value > 0 else "") + figure(value) if value else "0"


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:] + ("" if text.endswith("?") else ".")
