"""Learn many files as one batch, each read by whichever worker it falls to.

A model in one file needs its rows in turn, so workers only check and parse the files, a few ahead
of the process that learns them. The result is that of one file with all their rows.
"""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np

from headstart._utils.arrays import Bools
from headstart.errors import HeadstartWarning, InputError, RowError, Setting
from headstart.predict.ledger import Digest
from headstart.predict.monitoring.records import TableCheck
from headstart.predict.pipeline import Pipeline
from headstart.predict.preprocessing.encoder import MAX_COLUMNS
from headstart.tables.classes import OneClassError, class_key, is_binary
from headstart.tables.dataset import Reading, TableBatch, readings
from headstart.tables.loading import NoRowsError, open_for_learning
from headstart.tables.options import TableOptions
from headstart.tables.readers.grid import chunk_rows
from headstart.tables.schema import Schema
from headstart.tables.time_column import TimeColumn
from headstart.workflows.parallel import Engine, InProcess
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.tabular.batches import joined, naming_rows, part
from headstart.workflows.tabular.learning import (
    LearnOutcome,
    LearnSettings,
    Update,
    identified,
    only,
    updating_file,
)

_LINES_A_FILE = 2**40  # so that one number names a file and a line in it
_ANY_CLASSES = ("one class", "another")  # with these, a file is read whatever classes it shows


@dataclass(frozen=True)
class Survey:
    """A batch's file with this `number`. The rows that are `kept` are learned, by default all."""

    path: Path
    schema: Schema
    n_rows: int
    n_dropped: int
    columns: list[Reading]
    notes: list[HeadstartWarning]
    row_word: str
    number: int = 0
    kept: Bools | None = None


@dataclass(frozen=True)
class Partitions:
    """The files of a batch that have rows, checked, and how all of them are to be read."""

    surveys: list[Survey]
    schema: Schema
    options: TableOptions

    @classmethod
    def survey(
        cls,
        files: list[Path],
        options: TableOptions,
        known: Schema | None,
        engine: Engine,
        watch: Watch,
    ) -> Self:
        with watch("Checking", len(files)) as advance:
            surveys = _survey_all(files, options, known, engine, advance)
        numbered = [replace(survey, number=k) for k, survey in enumerate(surveys)]
        return cls(numbered, _joint_schema(surveys), replace(options, kind=None, classes=()))

    @property
    def name(self) -> str:
        n_more = len(self.surveys) - 1
        return self.surveys[0].path.name + (f" and {n_more:,} more" if n_more else "")

    @property
    def n_rows(self) -> int:
        return sum(survey.n_rows for survey in self.surveys)

    @property
    def n_dropped(self) -> int:
        return sum(survey.n_dropped for survey in self.surveys)

    @property
    def notes(self) -> list[HeadstartWarning | str]:
        first = [f"the columns are described from {self.surveys[0].path.name}"]
        notes = {str(note): note for survey in self.surveys for note in survey.notes}
        return [*first * (len(self.surveys) > 1), *notes.values()]

    @property
    def place(self) -> Callable[[int], str]:
        """Gives the words for a row's number, and is small enough to send to workers."""
        return partial(_place, [(survey.row_word, survey.path.name) for survey in self.surveys])

    def in_own_files(self, check: TableCheck) -> TableCheck:
        rows = [replace(row, row=row.row % _LINES_A_FILE) for row in check.surprising_rows]
        return replace(check, surprising_rows=rows)

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Restate the refusal of a row, which has its number in the batch, by its file and line."""
        try:
            yield
        except RowError as error:
            number, error.row = divmod(error.row, _LINES_A_FILE)
            opening = open_for_learning(
                self.surveys[number].path, self.options, self.schema, most_features=MAX_COLUMNS
            )
            with opening as data, data.naming_lines():
                raise


def is_pattern(table: str | os.PathLike[str]) -> bool:
    """Say whether `table` stands for several files, as 'parts/*.parquet' does."""
    return glob.escape(str(table)) != str(table) and not Path(table).exists()


def files_of(table: str | os.PathLike[str], options: TableOptions) -> list[Path]:
    """Return a batch's files. A folder with folders in it is one table of partitioned Parquet."""
    if str(table) == "-":
        raise InputError("a batch cannot read standard input: name files that the workers can see")
    if options.order_by is not None:
        raise InputError(
            "a batch goes in the order of its files' names: drop ", Setting("order_by")
        )
    names = glob.glob(str(table), recursive=True) if is_pattern(table) else [str(table)]  # noqa: PTH207
    if Path(table).is_dir():
        inside = [x for x in Path(table).iterdir() if not x.name.startswith((".", "_"))]
        names = names if any(x.is_dir() for x in inside) else list(map(str, inside))
    if not names:
        raise InputError(f"no file matches {table}")
    return [Path(name).resolve() for name in sorted(names)]


def learn_partitions(
    table: str | os.PathLike[str],
    path: str | os.PathLike[str],
    options: TableOptions,
    engine: Engine,
    settings: LearnSettings | None = None,
    *,
    watch: Watch = unwatched,
    on_wait: Callable[[], None] | None = None,
) -> LearnOutcome:
    """Learn the files that match `table` into the model at `path`, which is created or continued.

    Workers must see the files at those paths. The model's file changes once, or not at all.
    """
    files = files_of(table, options)
    with updating_file(path, options, settings or LearnSettings(), on_wait) as update:
        batch = Partitions.survey(files, options, update.known, engine, watch)
        update.begin(batch.schema, options, str(table))
        fresh, intake = _screened(update, batch, engine), update.intake
        if intake.n_repeated + intake.n_left_out < intake.n_rows:
            with (
                watch("Learning", intake.n_rows - intake.n_repeated) as advance,
                batch.naming_lines(),
            ):
                _learn_in_turn(update, fresh, batch.options, engine, advance)
        outcome = update.commit(batch.name, batch.surveys[0].columns, batch.notes, batch.n_dropped)
    return replace(outcome, check=outcome.check and batch.in_own_files(outcome.check))


def _screened(update: Update, batch: Partitions, engine: Engine) -> list[Survey]:
    """Compare each file with the model, and with the files before it."""
    surveys, schema, options = batch.surveys, batch.schema, batch.options
    with open_for_learning(surveys[0].path, options, schema, most_features=MAX_COLUMNS) as data:
        first = data.batch(next(data.chunks()))
        with data.naming_lines(first.lines):
            update.expect(first, batch.n_rows, batch.place)
    identify = partial(_identified, update.intake.before, options, schema, update.added)
    workers = engine if update.before is None else InProcess()  # A fitted model is dear to send.
    return [
        replace(survey, kept=update.intake.screen(digest, survey.path.name, n_known))
        for survey, (digest, n_known) in zip(surveys, workers.map(identify, surveys), strict=True)
    ]


def _identified(
    pipeline: Pipeline, options: TableOptions, schema: Schema, added: list[str], survey: Survey
) -> tuple[Digest, int]:
    with open_for_learning(survey.path, options, schema, most_features=MAX_COLUMNS) as data:
        return identified(pipeline, data, added)


def _place(files: list[tuple[str, str]], number: int) -> str:
    file, line = divmod(number, _LINES_A_FILE)
    return f"{files[file][0]} {line} of {files[file][1]}"


def _learn_in_turn(
    update: Update,
    surveys: list[Survey],
    options: TableOptions,
    engine: Engine,
    advance: Callable[[int], None],
) -> None:
    """Learn in batches of one size, so that it does not matter where one file ends."""
    schema = update.schema
    files = engine.map(partial(_parsed, options, schema), surveys, one_a_worker=True)
    batches: Iterable[TableBatch] = chain.from_iterable(files)
    size = chunk_rows(len(schema.columns) + 2)
    if schema.time is None:
        batches = _cut(batches, size)
    else:
        is_ledger = getattr(update.model, "absent", None) == "zero"  # whose steps must come whole
        whole = _all_times(batches, surveys, schema.time_names[0])
        batches = _by_time(whole, schema.time, len(whole.y) if is_ledger else size)
    for batch in batches:
        with naming_rows(batch):
            update.learn(batch)
        advance(len(batch.y))


def _all_times(batches: Iterable[TableBatch], surveys: list[Survey], time: str) -> TableBatch:
    listed = list(batches)
    for batch in listed:
        if batch.x[time].dtype.kind != listed[0].x[time].dtype.kind and batch.lines is not None:
            raise InputError(
                f"{surveys[batch.lines[0] // _LINES_A_FILE].path} and {surveys[0].path} hold "
                f"different kinds of time in {time!r}: write them in one way"
            )
    return joined(listed)


def _by_time(whole: TableBatch, time: TimeColumn, size: int) -> Iterator[TableBatch]:
    """Yield about `size` rows at a time, as one file would: in order, with no time in two parts."""
    with naming_rows(whole):
        instants = time.stamps([whole.x[name] for name in time.names])[:, 0]
    order = np.argsort(instants, kind="stable")
    cuts = instants[order].searchsorted(instants[order[size::size]])
    return (part(whole, rows) for rows in np.split(order, cuts) if len(rows))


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
    return list(read_partition(options, schema, survey))


def read_partition(options: TableOptions, schema: Schema, survey: Survey) -> Iterator[TableBatch]:
    """Yield a file's rows, each with its number in the batch."""
    with open_for_learning(survey.path, options, schema, most_features=MAX_COLUMNS) as data:
        for chunk in only(data, survey.kept):
            yield replace(data.batch(chunk), lines=chunk.rows + survey.number * _LINES_A_FILE)


def _survey_all(
    files: list[Path],
    options: TableOptions,
    known: Schema | None,
    engine: Engine,
    advance: Callable[[int], None],
) -> list[Survey]:
    """Check every file. With no `known` schema, the first with rows decides how all are read."""
    surveys, n_done = [], 0
    if known is None:
        try:
            first = _first(files, options, engine)
        except OneClassError:
            first = None
        if first is None or (first.schema.classes and len(files) > 1):
            first = _first(files, _with_all_classes(files, options, first, engine), engine)
        surveys, known, n_done = [first], first.schema, files.index(first.path) + 1
        advance(n_done)
    for survey in engine.map(partial(_survey, options, known), files[n_done:]):
        surveys += [survey] if survey else []
        advance(1)
    if not surveys:
        raise _no_rows()
    return surveys


def _joint_schema(surveys: Sequence[Survey]) -> Schema:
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


def _first(files: list[Path], options: TableOptions, engine: Engine) -> Survey:
    for file in files:
        if survey := next(engine.map(partial(_survey, options, None), [file])):
            return survey  # type: ignore[no-any-return]
    raise _no_rows()


def _with_all_classes(
    files: list[Path], options: TableOptions, first: Survey | None, engine: Engine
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


def _survey(options: TableOptions, known: Schema | None, file: Path) -> Survey | None:
    try:
        with open_for_learning(file, options, known, most_features=MAX_COLUMNS) as data:
            return Survey(
                file,
                data.schema,
                data.n_rows,
                data.n_dropped,
                readings(data),
                data.notes,
                data.grid.row_word,
            )
    except NoRowsError:
        return None


def _no_rows() -> InputError:
    return InputError("none of the files has a row with a target")
