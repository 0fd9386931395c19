"""Printing and progress. Whatever passes through here is shown as text, never as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text


def _plain(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str = "") -> None:
    """Print a result on standard output."""
    print(_plain(text))


def warn(text: str) -> None:
    """Print a remark or an error on standard error."""
    print(_plain(text), file=sys.stderr)


def show_json(value: Any) -> None:
    """Print `value`, which may hold NumPy arrays and scalars, as JSON."""
    print(json.dumps(value, indent=2, default=lambda array: array.tolist()))


def show_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows under headers, with floats to four significant figures."""
    table = Table(box=None, pad_edge=False)
    for i, header in enumerate(headers):
        table.add_column(Text(_plain(header)), justify="right" if i else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{c:.4g}" if isinstance(c, float) else _plain(str(c))) for c in row))
    say(f"\n{title}")
    Console().print(table)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal's standard error; yield the function that advances it."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        job = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(job, amount)
