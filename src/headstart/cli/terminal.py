"""Printing and progress. Whatever passes through here is shown as text, never as markup."""

import json
import logging
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from headstart._utils.words import printable


def say(text: str = "") -> None:
    """Print a result on standard output."""
    print(printable(text, keep="\n"))


def warn(text: str) -> None:
    """Print a remark or an error on standard error."""
    print(printable(text, keep="\n"), file=sys.stderr)


def shown(value: object) -> str:
    """Return a value on one line, with a float to four significant figures."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"
    return printable(str(value))


def show_json(value: Any) -> None:
    """Print `value`, which may hold NumPy's types, as JSON. NaN and infinity become null."""
    print(json.dumps(_for_json(value), indent=2))


def _for_json(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else str(value)


def show_table(
    title: str,
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    left: Sequence[int] = (0,),
) -> None:
    """Print rows under headers. The columns at the positions `left` are aligned to the left."""
    table = Table(box=None, pad_edge=False)
    for i, header in enumerate(headers):
        table.add_column(
            Text(shown(header)), justify="left" if i in left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(shown(cell)) for cell in row))
    say(f"\n{title}")
    # A file or a pipe has no edge to wrap at.
    Console(width=None if sys.stdout.isatty() else 200).print(table)


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Tell a terminal, as the first loop starts to compile, why the command seems to pause."""
    log, said = logging.getLogger("headstart.compile"), False

    def announce(record: logging.LogRecord) -> bool:
        nonlocal said
        if not said and sys.stderr.isatty():
            warn("Compiling for this computer. It can take half a minute, and later runs skip it.")
        said = True
        return False

    level = log.level
    log.setLevel(logging.INFO)
    log.addFilter(announce)
    try:
        yield
    finally:
        log.removeFilter(announce)
        log.setLevel(level)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal's standard error; yield the function that advances it."""
    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    ) as bar:
        job = bar.add_task(escape(printable(description)), total=total)
        yield lambda amount: bar.advance(job, amount)
