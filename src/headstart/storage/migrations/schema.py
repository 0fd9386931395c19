"""Migration of a predictor's schema.

Format 2 had two: the estimator's, of positions, and the commands', which lay in `metadata_`.
"""

import ast
import re
from typing import Any
from uuid import UUID

import numpy as np

Plain = dict[str, Any]

_CODES = {
    "%Y%m%d": {"unit": "day", "base": 10_000},
    "%Y%m": {"unit": "months", "base": 100, "per_year": 12},
    "%G%V": {"unit": "week", "base": 100},
}
_SPELLINGS = ("weight", "missing", "separator", "decimal", "dates")
_ZONE = re.compile(r"(?:[A-Z][\w+-]*/)+[A-Z][\w+-]*|^(UTC|[A-Z][a-z]+|[A-Z]{3}(\d[A-Z]{3})?)$")


def from_format_2(state: Plain) -> Plain:
    """Join the two schemas. It takes the state as format 2 laid it out, and changes no more."""
    learned, files = state["learned"], state["metadata"].get("tables")
    layout = files.pop("layout", {}) if isinstance(files, dict) else {}
    old, engine = learned["schema"], learned["engine"]
    pool = engine["state"] if engine["tag"] == "pool" else engine["dynamic"]["pool"]["state"]
    sources = {source["name"]: source for source in pool["encoder"]["sources"]}
    names, time = old["names"], old.get("time")
    task, exposure = (None if old.get(x) is None else names[old[x]] for x in ("task", "exposure"))
    left_out = {names[j] for j in old.get("left_out", ())}
    columns = {column["name"]: _spec(column) for column in layout.get("columns", ())}
    for name in names:
        if name in left_out:
            columns[name] = {"name": name, "kind": "ignored"}
        elif name not in (task, time and time["name"]):
            is_text = sources.get(name, {"is_text": False})["is_text"]
            kind = "category" if is_text else "empty" if is_text is None else "number"
            if columns.get(name, {"kind": "empty"})["kind"] in ("empty", "ignored"):
                columns[name] = {"name": name, "kind": kind}
    for index in learned["tasks"], *(source["levels"] for source in sources.values()):
        known = set(index["labels"])
        index["labels"] = [x if _label(x) in known else _label(x) for x in index["labels"]]
    learned["schema"] = {
        "names": names,
        "is_named": old["named"],
        "feature_names": [name for name in names if name not in (task, exposure, *left_out)],
        "columns": list(columns.values()),
        "task": task and {"names": [task], "types": ["text"]},
        "time": time and _time(time, engine["dynamic"]["history"]["time"]),
        "exposure": exposure,
        "groups": [name for name, source in sources.items() if source.get("is_group")],
        "target": layout.get("target") and _spec(layout["target"]),
    } | {name: layout[name] for name in _SPELLINGS if name in layout}
    return state


def _spec(column: Plain) -> Plain:
    """A category's labels are now read from the model."""
    return {key: value for key, value in column.items() if key != "labels"}


def _time(time: Plain, stamps: Any) -> Plain:
    zone = time.get("zone")
    if zone:  # a fixed offset is no key of the database
        zone = match[0] if (match := _ZONE.search(zone)) else ""
    if zone == "" and np.array_equal(stamps[:, 0], stamps[:, 1]):
        zone = "UTC"  # as Parquet was read, whatever its zone, and must go on being read
    return {
        "name": time["name"],
        "kind": time["kind"],
        "zone": zone,
        "order": time.get("order"),
        "code": _CODES.get(time.get("digits") or ""),
        "span": [float(stamps[:, 0].min()), float(stamps[:, 0].max())],
    }


def _label(text: str | None) -> str | None:
    """Sixteen bytes were spelled as Python does, and are now a UUID. '@a is now read as @a."""
    if text and re.match(r"'([\t\r]|\s*[=+\-@])", text):
        return text[1:]
    if not text or not re.fullmatch(r"""b(['"]).*\\x[89a-f].*\1""", text):
        return text
    try:
        return str(UUID(bytes=ast.literal_eval(text)))
    except (SyntaxError, ValueError):
        return text
