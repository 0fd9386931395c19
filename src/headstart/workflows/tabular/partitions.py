"""Learn many files as one batch, each read by whichever worker it falls to.

A plain linear model is a sum over rows, so workers fit it. Any other needs its rows in turn, so
workers only check and parse the files, a few ahead of the process that learns them.
"""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from headstart.errors import HeadstartWarning, InputError, RowError
from headstart.predict.distributed import Batches, Census, fit_in_batch
from headstart.predict.hierarchical.experts import choose_pool, flexible_experts
from headstart.predict.monitoring.monitor import TableMonitor
from headstart.predict.monitoring.records import TableCheck
from headstart.predict.preprocessing.encoder import MAX_COLUMNS
from headstart.storage.store import ModelStore
from headstart.tables.classes import OneClassError, class_key, is_binary
from headstart.tables.dataset import Reading, TableBatch, readings
from headstart.tables.fingerprints import Fingerprint, digest
from headstart.tables.loading import NoRowsError, open_for_learning
from headstart.tables.options import TableOptions
from headstart.tables.readers.grid import chunk_rows
from headstart.tables.schema import LEARNED, Schema
from headstart.workflows.parallel import InProcess, OnDask
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.tabular.batches import joined, naming_rows, part
from headstart.workflows.tabular.learning import (
    LearnOutcome,
    adjust,
    check_settings,
    resumed,
    unapplied,
)
from headstart.workflows.tabular.models import (
    History,
    add_columns,
    learn_batch,
    new_model,
    save_model,
)
from headstart.workflows.tabular.repeats import Repeats, after, batch_hashes, rows_to_skip

_LINES_A_FILE = 2**40  # so that one number names a file and a line in it
_ANY_CLASSES = ("one class", "another")  # with these, a file is read whatever classes it shows


@dataclass(frozen=True)
class Survey:
    """One file that has rows. The model has already learned the first `n_skipped`."""

    path: Path
    schema: Schema
    census: Census
    fingerprint: Fingerprint
    n_dropped: int
    n_skipped: int
    columns: list[Reading]
    notes: list[HeadstartWarning]
    row_word: str


def is_pattern(table: str | os.PathLike[str]) -> bool:
    """Say whether `table` stands for several files, as 'parts/*.parquet' does."""
    return glob.escape(str(table)) != str(table) and not Path(table).exists()


def learn_partitions(
    table: str | os.PathLike[str],
    path: str | os.PathLike[str],
    options: TableOptions,
    engine: InProcess | OnDask,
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
    """Learn the files that match `table` into the model at `path`, which is created or continued.

    Workers must see the files at those paths. The model's file changes once, or not at all.
    """
    names = glob.glob(str(table), recursive=True) if is_pattern(table) else [str(table)]  # noqa: PTH207
    files = [Path(name).resolve() for name in sorted(names)]
    check_settings(seed, n_jobs, max_kept_rows)
    if str(table) == "-":
        raise InputError("a batch cannot read standard input: name files that the workers can see")
    if not files:
        raise InputError(f"no file matches {table}")
    if options.order_by is not None:
        raise InputError("a batch goes in the order of its files' names: drop --order-by")
    with ModelStore(path, on_wait=on_wait).transaction(undoable=True):
        model, history, added = resumed(path, experts, options, add)
        with watch("Checking", len(files)) as advance:
            surveys = survey_all(files, options, history, repeats, engine, advance, added)
        fresh, schema = without_repeats(surveys, repeats), joint_schema(surveys)
        n_learned = sum(survey.fingerprint.n_rows - survey.n_skipped for survey in fresh)
        is_plain = model is None and _is_plain(schema, options, experts)
        if is_plain:
            options, experts = replace(options, family="gaussian"), experts or "linear"
        if model is None:
            model = new_model(schema, options, experts=experts or "all", random_state=seed)
        census = Census.of(survey.census for survey in fresh)
        options = replace(options, kind=None, classes=())  # the schema has settled these
        adjust(model, n_jobs, max_kept_rows)
        add_columns(model, schema, added if fresh else (), str(table))
        monitor = TableMonitor(model, n_learned, partial(_place, fresh))
        if is_plain and census.adds_up(schema.named(*LEARNED)):
            readers = [partial(_columns_of, options, schema, survey) for survey in fresh]
            with watch("Learning", None):
                fit_in_batch(model, schema, census, readers, engine)
        elif fresh:
            with watch("Learning", n_learned) as advance:
                _learn_in_turn(model, fresh, options, schema, engine, monitor, advance)
        check = _in_own_files(monitor.finish(_name(fresh))) if fresh else None
        is_refused = strict and check is not None and check.is_far_off
        if fresh and not is_refused:
            learned = *(history.learned if history else ()), *(s.fingerprint for s in fresh)
            save_model(model, History(schema, learned), path)
    return LearnOutcome(
        model=monitor.before if is_refused else model,
        created=history is None,
        n_learned=0 if is_refused else n_learned,
        n_dropped=sum(survey.n_dropped for survey in fresh),
        n_skipped=sum(survey.fingerprint.n_rows for survey in surveys) - n_learned,
        columns=surveys[0].columns,
        notes=[
            f"the columns are described from {surveys[0].path.name}",
            *{str(note): note for survey in surveys for note in survey.notes}.values(),
            *(check.notes if check else ()),
            *unapplied(n_learned, added, max_kept_rows),
        ],
        check=check,
        is_refused=is_refused,
    )


def _name(surveys: list[Survey]) -> str:
    return surveys[0].path.name + (f" and {len(surveys) - 1:,} more" if surveys[1:] else "")


def _place(surveys: list[Survey], number: int) -> str:
    file, line = divmod(number, _LINES_A_FILE)
    return f"{surveys[file].row_word} {line} of {surveys[file].path.name}"


def _in_own_files(check: TableCheck) -> TableCheck:
    rows = [replace(row, row=row.row % _LINES_A_FILE) for row in check.surprising_rows]
    return replace(check, surprising_rows=rows)


def _is_plain(schema: Schema, options: TableOptions, experts: str | Sequence[str] | None) -> bool:
    """Say whether nothing asks for more than the linear experts with normal noise."""
    roles = schema.classes, schema.time, schema.exposure, schema.groups, schema.weight
    is_simple = not any(roles) and len(schema.task_names) < 2
    is_linear = not flexible_experts(choose_pool(experts or "linear"))
    return is_linear and is_simple and options.family in (None, "gaussian")


def _learn_in_turn(
    model: Any,
    surveys: list[Survey],
    options: TableOptions,
    schema: Schema,
    engine: InProcess | OnDask,
    monitor: TableMonitor,
    advance: Callable[[int], None],
) -> None:
    """Learn in batches of one size, so that it does not matter where one file ends."""
    files = engine.map(partial(_parsed, options, schema), surveys, one_a_worker=True)
    batches = (
        replace(batch, lines=batch.lines + number * _LINES_A_FILE)
        for number, parsed in enumerate(files)
        for batch in parsed
    )
    size = chunk_rows(len(schema.columns) + 2)
    try:
        # A forecaster needs all times at once: a later file may hold earlier ones.
        for batch in (
            [_all_times(batches, surveys, schema.time_names[0])]
            if schema.time
            else _cut(batches, size)
        ):
            with naming_rows(batch):
                learn_batch(model, schema, batch)
            monitor.add(batch.x, batch.y, batch.weight, batch.lines)
            advance(len(batch.y))
    except RowError as error:
        number, error.row = divmod(error.row, _LINES_A_FILE)
        opening = open_for_learning(
            surveys[number].path, options, schema, most_features=MAX_COLUMNS
        )
        with opening as data, data.naming_lines():
            raise


def _all_times(batches: Iterable[TableBatch], surveys: list[Survey], time: str) -> TableBatch:
    listed = list(batches)
    for batch in listed:
        if batch.x[time].dtype.kind != listed[0].x[time].dtype.kind and batch.lines is not None:
            raise InputError(
                f"{surveys[batch.lines[0] // _LINES_A_FILE].path} and {surveys[0].path} hold "
                f"different kinds of time in {time!r}: write them in one way"
            )
    return joined(listed)


def _cut(batches: Iterable[TableBatch], size: int) -> Iterator[TableBatch]:
    waiting: list[TableBatch] = []
    for batch in batches:
        waiting.append(batch)
        while sum(len(each.y) for each in waiting) > size:
            whole = joined(waiting)
            yield part(whole, slice(size))
            waiting = [part(whole, slice(size, None))]
    yield joined(waiting)


def _parsed(options: TableOptions, schema: Schema, survey: Survey) -> list[TableBatch]:
    return list(_read(options, schema, survey))


def _columns_of(options: TableOptions, schema: Schema, survey: Survey) -> Batches:
    return ((batch.x, batch.y) for batch in _read(options, schema, survey))


def _read(options: TableOptions, schema: Schema, survey: Survey) -> Iterator[TableBatch]:
    with open_for_learning(survey.path, options, schema, most_features=MAX_COLUMNS) as data:
        yield from map(data.batch, after(data, survey.n_skipped))


def survey_all(
    files: list[Path],
    options: TableOptions,
    history: History | None,
    repeats: Repeats,
    engine: InProcess | OnDask,
    advance: Callable[[int], None],
    added: Sequence[str] = (),
) -> list[Survey]:
    """Check every file. With no `history`, the first that has rows decides how all are read."""
    surveys, n_done = [], 0
    if history is None:
        try:
            first = _first(files, options, engine)
        except OneClassError:
            first = None
        if first is None or (first.schema.classes and len(files) > 1):
            first = _first(files, _with_all_classes(files, options, first, engine), engine)
        surveys, history, n_done = [first], History(first.schema), files.index(first.path) + 1
        advance(n_done)
    for survey in engine.map(
        partial(_survey, options, history, repeats, added=added), files[n_done:]
    ):
        surveys += [survey] if survey else []
        advance(1)
    if not surveys:
        raise _no_rows()
    return surveys


def without_repeats(surveys: list[Survey], repeats: Repeats) -> list[Survey]:
    """Return the files that have rows to learn. Of those with the same rows, only the first has."""
    if repeats == "learn":
        return surveys
    firsts: dict[str, Survey] = {}
    for survey in surveys:
        first = firsts.setdefault(survey.fingerprint.digest, survey)
        if repeats == "refuse" and first is not survey:
            raise InputError(
                f"{survey.path} holds the same rows as {first.path}: "
                "give --repeats skip to count them once, or --repeats learn to count them twice"
            )
    return [survey for survey in firsts.values() if survey.n_skipped < survey.fingerprint.n_rows]


def joint_schema(surveys: Sequence[Survey]) -> Schema:
    """Return the first schema, with each empty column as the first file to fill it has it."""
    columns = {column.name: column for column in surveys[0].schema.columns}
    for survey in surveys:
        for column in survey.schema.columns:
            if column.name in columns and columns[column.name].kind == "empty":
                columns[column.name] = column
            elif column.by_task and column.name in columns:
                by_task = (columns[column.name].by_task or {}) | column.by_task
                columns[column.name] = replace(columns[column.name], by_task=by_task)
    return replace(surveys[0].schema, columns=tuple(columns.values()))


def _first(files: list[Path], options: TableOptions, engine: InProcess | OnDask) -> Survey:
    for file in files:
        if survey := engine.gather([engine.submit(_survey, options, None, "learn", file)])[0]:
            return survey  # type: ignore[no-any-return]
    raise _no_rows()


def _with_all_classes(
    files: list[Path], options: TableOptions, first: Survey | None, engine: InProcess | OnDask
) -> TableOptions:
    """Return the options that name every file's classes, of which the first may show only some."""
    lenient = replace(options, classes=_ANY_CLASSES)
    schema = _first(files, lenient, engine).schema
    found = engine.map(partial(_labels, replace(options, classes=(), kind=None), schema), files)
    labels = tuple(dict.fromkeys(label for each in found for label in each))
    if first is not None and first.schema.target and first.schema.target.kind == "number":
        if not is_binary(set(map(class_key, labels))):  # the first file only had 0s and 1s
            return replace(options, kind="regression")
        if set(map(class_key, labels)) <= set(map(class_key, first.schema.classes)):
            return options
    return replace(options, classes=(*labels, *options.classes))


def _labels(options: TableOptions, schema: Schema, file: Path) -> list[str]:
    try:
        with open_for_learning(
            file, options, schema, most_features=MAX_COLUMNS, takes_new_classes=True
        ) as data:
            return list(data.target.labels) if data.target else []
    except NoRowsError:
        return []


def _survey(
    options: TableOptions,
    history: History | None,
    repeats: Repeats,
    file: Path,
    added: Sequence[str] = (),
) -> Survey | None:
    known, earlier = (history.schema, history.learned) if history else (None, ())
    try:
        with open_for_learning(file, options, known, most_features=MAX_COLUMNS) as data:
            census, total, used = Census(), 0, data.schema.named(*LEARNED)
            for batch in data.batches():
                census.count({name: x for name, x in batch.x.items() if name in used})
                total += int(batch_hashes(batch).sum())
            return Survey(
                file,
                data.schema,
                census,
                Fingerprint(file.name, data.n_rows, digest(total)),
                data.n_dropped,
                rows_to_skip(data, earlier, repeats, added),
                readings(data),
                data.notes,
                data.grid.row_word,
            )
    except NoRowsError:
        return None


def _no_rows() -> InputError:
    return InputError("none of the files has a row with a target")
