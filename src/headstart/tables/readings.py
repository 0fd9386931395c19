"""Say how each column of a table was read."""

from dataclasses import dataclass

from headstart.tables.dataset import Dataset
from headstart.tables.memory.names import listed
from headstart.tables.parsing.cells import DURATION
from headstart.tables.parsing.profiling import MOST_LABELS, ColumnReader

_UNITS = {"": "", "%": "percentages, as fractions", DURATION: "lengths of time, in days"}


@dataclass(frozen=True)
class Reading:
    """One column: `kind` is its role, or else number, date, category, empty or ignored."""

    column: str
    kind: str
    n_missing: int
    detail: str


def readings(data: Dataset) -> list[Reading]:
    """Return a line for the task, the target and each of the other columns."""
    lines = [Reading(data.task.name, "task", 0, "")] if data.task else []
    if (target := data.target) is not None:
        classes = data.layout.classes
        detail = f"classes {listed(classes)}" if classes else _detail(target) or "a number"
        lines.append(Reading(target.name, "target", data.n_dropped, detail))
    if (time := data.time) is not None:
        lines.append(Reading(time.name, "time", 0, _time_detail(time)))
    if (weight := data.weight) is not None:
        lines.append(Reading(weight.name, "weight", 0, _detail(weight)))
    role = dict.fromkeys(data.layout.groups, "group") | {data.layout.exposure or "": "exposure"}
    return lines + [
        Reading(r.name, role.get(r.name, r.kind), r.n_missing, _detail(r)) for r in data.features
    ]


def _time_detail(reader: ColumnReader) -> str:
    if reader.kind == "date":
        return "; ".join(["dates", *(reader.styles if len(reader.styles) == 1 else [])])
    return "lengths of time" if reader.unit == DURATION else ""


def _detail(reader: ColumnReader) -> str:
    parts = [reader.remark, "" if reader.by_task is None else "one value a task"]
    if reader.kind == "category":
        count = len(reader.labels)
        many = f"over {MOST_LABELS:,}" if count > MOST_LABELS else count
        parts.append(f"{many} {'value' if count == 1 else 'values'}: {listed([*reader.labels], 3)}")
    elif reader.kind == "number":
        parts.append("decimal comma" if reader.styles == ["comma"] else "")
        parts.append(_UNITS.get(reader.unit, f"in {reader.unit}"))
    elif reader.kind == "date":
        parts += ["days since 1970", *(reader.styles if len(reader.styles) == 1 else [])]
    return "; ".join(filter(None, parts))
