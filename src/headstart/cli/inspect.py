"""`headstart inspect`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headstart.cli.flags import Switch
from headstart.cli.terminal import say, show_json, show_table, shown

_MOST_LINES = 30


def inspect(file: Path, /, *, json: Switch = False) -> None:
    """Show what a model file holds.

    Parameters
    ----------
    file
        A model file of any kind, or a folder of shards.
    json
        Print all of it as JSON, with kind, n_tasks and n_rows.
    """
    from headstart.storage.store import ModelStore, load

    if file.is_dir():
        from headstart.workflows.sharded.maintenance import shards_summary

        summary = shards_summary(file)
    else:
        summary = ModelStore(file).summary()
    if summary.get("groups") and summary["n_tasks"] and not file.is_dir():
        from headstart.workflows.tabular.models import grouping_of

        if grouping := grouping_of(load(file)):
            summary |= {"variances": grouping.variances, "extreme_effects": grouping.effects}
    if json:
        show_json(summary)
        return
    tables = summary.pop("tables", None)
    _show(summary)
    if tables:
        _show_history(tables, "log loss" if "classes" in summary else "RMSE")


def _show_history(tables: list[dict[str, Any]], metric: str) -> None:
    rows = [
        [
            table["name"] or "(from Python)",
            f"{table['n_rows']:,}",
            *("" if table[key] is None else table[key] for key in ("error", "bias")),
            "" if table["coverage"] is None else f"{table['coverage']:.0%}",
            "far off" * table["is_far_off"],
        ]
        for table in tables[-_MOST_LINES:]
    ]
    headers = ["table", "rows", metric, "bias", "coverage", ""]
    show_table("tables, each predicted before it was learned", headers, rows)
    if len(tables) > _MOST_LINES:
        say(f"  and {len(tables) - _MOST_LINES:,} earlier ones, which --json shows")


def _show(entries: Mapping[str, Any], title: str = "") -> None:
    """Print the plain entries first, then a section for each nested one."""
    plain = [(key, value) for key, value in entries.items() if not _is_nested(value)]
    if plain and title:
        say(f"\n{title}")
    width = max((len(shown(key)) for key, _ in plain[:_MOST_LINES]), default=0)
    for key, value in plain[:_MOST_LINES]:
        say(f"{'  ' if title else ''}{shown(key):{width}}  {shown(value)}")
    _say_rest(len(plain))
    for key, value in entries.items():
        if _is_nested(value) and value:
            _show_nested(value, f"{title}: {key}" if title else key)


def _show_nested(value: Any, title: str) -> None:
    if isinstance(value, Mapping):
        if not all(isinstance(item, Mapping) for item in value.values()):
            _show(value, title)
            return
        value = [{"": key, **item} for key, item in value.items()]
    items = value[:_MOST_LINES]
    if all(isinstance(item, Mapping) for item in items):
        headers = list(dict.fromkeys(key for item in items for key in item))
        show_table(title, headers, [[item.get(key, "") for key in headers] for item in items])
    else:
        say(f"\n{title}")
        for item in items:
            say(f"  {shown(item)}")
    _say_rest(len(value))


def _is_nested(value: object) -> bool:
    return isinstance(value, Mapping | list | tuple)


def _say_rest(n_lines: int) -> None:
    if n_lines > _MOST_LINES:
        say(f"  and {n_lines - _MOST_LINES:,} more, which --json shows")
