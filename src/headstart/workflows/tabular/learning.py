"""Learn a table into a model file, which is created or continued."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from headstart.errors import InputError
from headstart.predict.inputs.encoding import MAX_COLUMNS
from headstart.storage.files import MAX_MODEL_BYTES, check_size
from headstart.storage.lock import locked
from headstart.tables.dataset import Dataset, TableBatch
from headstart.tables.fingerprints import Fingerprint, Hashes, digest, row_hashes
from headstart.tables.formats.grid import Chunk
from headstart.tables.loading import open_for_learning
from headstart.tables.memory.names import quoted
from headstart.tables.options import TableOptions
from headstart.tables.readings import Reading, readings
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.tabular.models import (
    History,
    check_unchanged,
    learn_batch,
    new_model,
    open_model,
    save_model,
)
from headstart.workflows.tabular.undoing import correction_notes

Repeats = Literal["refuse", "skip", "learn"]


@dataclass(frozen=True, kw_only=True)
class LearnOutcome:
    """What one call did, and the model as it was saved."""

    model: Any
    created: bool
    n_learned: int
    n_dropped: int
    n_skipped: int
    columns: list[Reading]
    notes: list[str]


def learn_file(
    table: str | os.PathLike[str],
    path: str | os.PathLike[str],
    options: TableOptions,
    *,
    experts: str | Sequence[str] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    repeats: Repeats = "refuse",
    watch: Watch = unwatched,
    on_wait: Callable[[], None] | None = None,
) -> LearnOutcome:
    """Learn `table` into the model at `path`. The file changes once, at the end, or not at all."""
    check_settings(seed, n_jobs)
    with locked(path, on_wait=on_wait), ExitStack() as stack:
        model, history = resumed(path, experts, options)
        known, earlier = (history.layout, history.learned) if history else (None, ())
        with watch("Checking", None) as advance:
            data = stack.enter_context(
                open_for_learning(table, options, known, most_features=MAX_COLUMNS, advance=advance)
            )
        n_skipped = rows_to_skip(data, earlier, repeats)
        _check_room(data)
        notes = data.notes + data.advice
        if model is None:
            model = new_model(data.layout, options, experts=experts or "all", random_state=seed)
        if n_skipped < data.n_rows:
            with watch("Learning", data.n_rows - n_skipped) as advance:
                model.set_params(n_jobs=n_jobs)
                fingerprint = _learn(model, data, n_skipped, advance)
            if repeats != "learn" and not n_skipped:
                notes += correction_notes(fingerprint.name, earlier)
            save_model(model, History(data.layout, (*earlier, fingerprint)), path, undoable=True)
    return LearnOutcome(
        model=model,
        created=history is None,
        n_learned=data.n_rows - n_skipped,
        n_dropped=data.n_dropped,
        n_skipped=n_skipped,
        columns=readings(data),
        notes=notes,
    )


def resumed(
    path: str | os.PathLike[str], experts: str | Sequence[str] | None, options: TableOptions
) -> tuple[Any, History | None]:
    """Return the model at `path` and its history, if there is one and the settings are its own."""
    if not Path(path).exists():
        return None, None
    model, history = open_model(path)
    if experts not in (None, model.experts):
        raise InputError(f"{path} was started with the experts {model.experts}: drop --experts")
    check_unchanged(model, options)
    return model, history


def rows_to_skip(data: Dataset, earlier: Sequence[Fingerprint], repeats: Repeats) -> int:
    """Return how many rows at the table's start have been learned before, or refuse it."""
    repeated = None if repeats == "learn" else _learned_start(data, earlier)
    # With a time, a row that comes again counts once, so there is nothing to choose.
    if repeated is not None and repeats == "refuse" and data.time is None:
        raise _refusal(data, repeated)
    return repeated.n_rows if repeated else 0


def check_settings(seed: int, n_jobs: int | None = None) -> None:
    if n_jobs == 0 or not 0 <= seed < 2**32:
        raise InputError("--jobs cannot be 0, and --seed runs from 0 to 4294967295")


def _check_room(data: Dataset) -> None:
    """Refuse, before it is learned, a table whose tasks alone would pass the limit on size.

    A task keeps a row of floats for each of its rows, up to a square, and does so for each class.
    """
    width, n_classes = len(data.layout.named("number", "date")) + 2, len(data.layout.classes)
    row_bytes = 8 * width * (n_classes if n_classes > 2 else 1)
    if data.task is None or data.n_rows * row_bytes <= MAX_MODEL_BYTES:
        return
    sizes: Counter[object] = Counter()
    for chunk in data.chunks():
        sizes.update(data.task.read(chunk.columns[data.task.position]).to_list())
    n_kept = sum(min(size, width) for size in sizes.values())
    check_size(n_kept * row_bytes, f"a model of {data.grid.label}")


def _learn(
    model: Any, data: Dataset, n_skipped: int, advance: Callable[[int], None]
) -> Fingerprint:
    """Learn all but the first `n_skipped` rows, and return the whole table's fingerprint."""
    total = 0

    def fresh() -> Iterator[Chunk]:
        nonlocal total
        n_left = n_skipped
        for chunk in data.chunks():
            old, new = chunk.split(n_left)
            n_left -= len(old.rows)
            if len(old.rows):
                total += int(batch_hashes(data.batch(old)).sum())
            if len(new.rows):
                yield new

    for batch in data.batches(fresh()):
        with data.naming_lines(batch.lines):
            learn_batch(model, data.layout, batch)
        total += int(batch_hashes(batch).sum())
        advance(len(batch.y))

    return Fingerprint(Path(data.grid.label).name, data.n_rows, digest(total))


def batch_hashes(batch: TableBatch) -> Hashes:
    weight = {} if batch.weight is None else {" ": batch.weight}  # no column has such a name
    return row_hashes({**batch.x, "": batch.y, **weight})


def _learned_start(data: Dataset, earlier: Sequence[Fingerprint]) -> Fingerprint | None:
    """Return the longest of the `earlier` tables that this one starts with."""
    waiting = sorted((f for f in earlier if f.n_rows <= data.n_rows), key=lambda f: -f.n_rows)
    found, n_read, total = None, 0, 0
    chunks = data.chunks()
    while waiting:
        sums = batch_hashes(data.batch(next(chunks))).cumsum()
        while waiting and waiting[-1].n_rows <= n_read + len(sums):
            candidate = waiting.pop()
            if digest(total + int(sums[candidate.n_rows - n_read - 1])) == candidate.digest:
                found = candidate
        n_read, total = n_read + len(sums), total + int(sums[-1])
    return found


def _refusal(data: Dataset, repeated: Fingerprint) -> InputError:
    label, name = data.grid.label, quoted(repeated.name)
    if repeated.n_rows == data.n_rows:
        return InputError(
            f"the model has already learned the rows of {label}, from {name}: "
            "give --repeats learn to count them twice"
        )
    return InputError(
        f"the model has already learned the first {repeated.n_rows:,} rows of {label}, from "
        f"{name}: give --repeats skip to learn only the rest, or --repeats learn for all"
    )
