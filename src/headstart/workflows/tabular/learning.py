"""Learn a table into a model file, which is created or continued."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from headstart._utils.settings import count
from headstart.errors import HeadstartWarning, InputError
from headstart.predict.hierarchical.reduction.columns import MOST_NARROW
from headstart.predict.hierarchical.reservoir import LEAST_CEILING, LEAST_ROWS_A_TASK
from headstart.predict.monitoring.monitor import TableMonitor
from headstart.predict.monitoring.records import TableCheck
from headstart.predict.preprocessing.encoder import MAX_COLUMNS
from headstart.storage.files import MAX_MODEL_BYTES, check_size
from headstart.storage.store import ModelStore
from headstart.tables.dataset import Dataset, Reading, readings
from headstart.tables.fingerprints import Fingerprint, digest
from headstart.tables.loading import open_for_learning
from headstart.tables.options import TableOptions
from headstart.tables.readers.grid import Chunk
from headstart.tables.schema import Schema
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.tabular.maintenance import correction_notes
from headstart.workflows.tabular.models import (
    History,
    add_columns,
    check_unchanged,
    learn_batch,
    new_columns,
    new_model,
    open_model,
    save_model,
)
from headstart.workflows.tabular.repeats import Repeats, batch_hashes, rows_to_skip


@dataclass(frozen=True, kw_only=True)
class LearnOutcome:
    """What one call did, and the model as it was saved.

    Attributes
    ----------
    check
        How the table compares with the model before it. None if there was no row to learn.
    is_refused : bool
        Whether the table was far off and `strict` kept it out. The model is then as it was.
    before, known
        The model and its schema just before the table, or None if it is new.
    """

    model: Any
    created: bool
    n_learned: int
    n_dropped: int
    n_skipped: int
    columns: list[Reading]
    notes: list[HeadstartWarning | str]
    check: TableCheck | None = None
    is_refused: bool = False
    before: Any = None
    known: Schema | None = None


def learn_file(
    table: str | os.PathLike[str],
    path: str | os.PathLike[str],
    options: TableOptions,
    *,
    experts: str | Sequence[str] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    repeats: Repeats = "refuse",
    strict: bool = False,
    add: Sequence[str] = (),
    max_kept_rows: int | None = None,
    watch: Watch = unwatched,
    on_wait: Callable[[], None] | None = None,
) -> LearnOutcome:
    """Learn `table` into the model at `path`. The file changes once, at the end, or not at all."""
    check_settings(seed, n_jobs, max_kept_rows)
    with ModelStore(path, on_wait=on_wait).transaction(undoable=True), ExitStack() as stack:
        model, history, added = resumed(path, experts, options, add)
        known, earlier = (history.schema, history.learned) if history else (None, ())
        with watch("Checking", None) as advance:
            data = stack.enter_context(
                open_for_learning(table, options, known, most_features=MAX_COLUMNS, advance=advance)
            )
        n_skipped = rows_to_skip(data, earlier, repeats, added)
        _check_room(data)
        notes: list[HeadstartWarning | str] = [*data.notes, *data.advice]
        n_new, check, before = data.n_rows - n_skipped, None, model
        if model is None:
            model = new_model(data.schema, options, experts=experts or "all", random_state=seed)
        if n_new:
            with watch("Learning", n_new) as advance:
                adjust(model, n_jobs, max_kept_rows)
                add_columns(model, data.schema, added, data.grid.label)
                monitor = TableMonitor(model, n_new, f"{data.grid.row_word} {{}}".format)
                fingerprint = _learn(model, data, n_skipped, monitor, advance)
                check, before = monitor.finish(fingerprint.name), monitor.before
        is_refused = strict and check is not None and check.is_far_off
        if n_new and not is_refused:
            if repeats != "learn" and not n_skipped:
                notes += correction_notes(data, fingerprint.name, earlier, model)
            save_model(model, History(data.schema, (*earlier, fingerprint)), path)
    return LearnOutcome(
        model=before if is_refused else model,
        created=history is None,
        n_learned=0 if is_refused else n_new,
        n_dropped=data.n_dropped,
        n_skipped=n_skipped,
        columns=readings(data),
        notes=[*notes, *(check.notes if check else []), *unapplied(n_new, added, max_kept_rows)],
        check=check,
        is_refused=is_refused,
        before=before,
        known=known,
    )


def resumed(
    path: str | os.PathLike[str],
    experts: str | Sequence[str] | None,
    options: TableOptions,
    add: Sequence[str],
) -> tuple[Any, History | None, list[str]]:
    """Return the model at `path` and its history, if there is one and the settings are its own.

    Also return the columns of `add` that the model lacks, which the history's schema then has.
    """
    if not Path(path).exists():
        return None, None, []
    model, history = open_model(path)
    if experts not in (None, model.experts):
        raise InputError(f"{path} was started with the experts {model.experts}: drop --experts")
    check_unchanged(model, options)
    added = new_columns(history.schema, add)
    return model, replace(history, schema=history.schema.with_columns(added)), added


def adjust(model: Any, n_jobs: int | None, max_kept_rows: int | None) -> None:
    """Apply the settings that any call may change. A ceiling holds until another is given."""
    model.set_params(n_jobs=n_jobs, max_kept_rows=max_kept_rows or model.max_kept_rows)


def unapplied(n_new: int, added: Sequence[str], max_kept_rows: int | None) -> list[str]:
    if n_new or not (added or max_kept_rows):
        return []
    return [f"with no row to learn, {'--add-column' if added else '--max-kept-rows'} did nothing"]


def check_settings(seed: int, n_jobs: int | None = None, max_kept_rows: int | None = None) -> None:
    if n_jobs == 0 or not 0 <= seed < 2**32:
        raise InputError("--jobs cannot be 0, and --seed runs from 0 to 4294967295")
    if max_kept_rows is not None:
        count(max_kept_rows, "--max-kept-rows", LEAST_CEILING)


def _check_room(data: Dataset) -> None:
    """Refuse, before it is learned, a table whose tasks alone would pass the limit on size.

    A task keeps a row of floats for each of its rows, up to a square, and does so for each class.
    Of a wide table it may keep far fewer, and the classes share them.
    """
    width, n_classes = len(data.schema.named("number", "date")) + 2, len(data.schema.classes)
    is_wide = width - 2 > MOST_NARROW and not data.schema.time
    row_bytes = 8 * width * (n_classes if n_classes > 2 and not is_wide else 1)
    if not data.ids or data.n_rows * row_bytes <= MAX_MODEL_BYTES:
        return
    sizes: Counter[object] = Counter()
    for chunk in data.chunks():
        sizes.update(data.task_ids(chunk).to_list())
    n_kept = sum(min(size, LEAST_ROWS_A_TASK if is_wide else width) for size in sizes.values())
    check_size(n_kept * row_bytes, f"a model of {data.grid.label}")


def _learn(
    model: Any, data: Dataset, n_skipped: int, monitor: TableMonitor, advance: Callable[[int], None]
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
            learn_batch(model, data.schema, batch)
        monitor.add(batch.x, batch.y, batch.weight, batch.lines)
        total += int(batch_hashes(batch).sum())
        advance(len(batch.y))

    return Fingerprint(Path(data.grid.label).name, data.n_rows, digest(total))
