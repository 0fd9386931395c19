"""Printing and progress. Whatever passes through here is shown as text, never as markup."""

import json
import logging
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from headstart._utils.words import printable
from headstart.cli.flags import with_flags


def say(text: str = "") -> None:
    """Print a result on standard output."""
    print(printable(text, keep="\n"))


def warn(text: str) -> None:
    """Print a remark or an error on standard error."""
    print(printable(text, keep="\n"), file=sys.stderr)


def waiting_for(model: object) -> Callable[[], None]:
    """Return what tells the user that another writer holds a model."""
    return lambda: warn(f"Waiting for another writer of {model} to finish.")


@contextmanager
def receipt() -> Iterator[None]:
    """Print what a command has done. If that cannot be shown, it has still been done."""
    try:
        yield
        print(end="", flush=True)
    except OSError as error:
        with suppress(OSError):
            warn(f"Note: the result could not be printed: {error.strerror}.")
        flush_or_discard()


def flush_or_discard() -> None:
    """Drop output that cannot be written, over which Python would change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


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
    return value if value is None or isinstance(value, int) else with_flags(value)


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
    console = Console(width=None if sys.stdout and sys.stdout.isatty() else 200)
    with console.capture() as captured:  # Rich itself would exit with 1 at a closed pipe.
        console.print(table)
    print(captured.get(), end="")


def announcing_compilation() -> AbstractContextManager[None]:
    """Tell a terminal, as the first loop starts to compile, why the command seems to pause."""
    said = False

    def announce(_: object) -> None:
        nonlocal said
        if not said and sys.stderr.isatty():
            warn("Compiling for this computer. It can take half a minute, and later runs skip it.")
        said = True

    return listening("headstart.compile", announce)


@contextmanager
def listening(logger: str, listener: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Hand a logger's records to `listener` alone."""
    log = logging.getLogger(logger)
    level = log.level
    log.setLevel(logging.INFO)
    log.addFilter(listener)  # type: ignore[arg-type]  # Returning None drops the record.
    try:
        yield
    finally:
        log.removeFilter(listener)  # type: ignore[arg-type]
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
