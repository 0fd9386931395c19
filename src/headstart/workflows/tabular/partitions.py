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

from headstart._utils.arrays import Bools
from headstart.errors import HeadstartWarning, InputError, RowError, Setting
from headstart.predict import LifelongRegressor
from headstart.predict.distributed import Batches, Census, fit_in_batch
from headstart.predict.hierarchical.experts import choose_pool, flexible_experts
from headstart.predict.ledger import Digest, Ledger
from headstart.predict.monitoring.records import TableCheck
from headstart.predict.pipeline import Pipeline
from headstart.predict.preprocessing.encoder import MAX_COLUMNS
from headstart.tables.classes import OneClassError, class_key, is_binary
from headstart.tables.dataset import Reading, TableBatch, readings
from headstart.tables.loading import NoRowsError, open_for_learning
from headstart.tables.options import TableOptions
from headstart.tables.readers.grid import chunk_rows
from headstart.tables.schema import LEARNED, Schema
from headstart.workflows.parallel import InProcess, OnDask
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
    """One file that has rows. Those that are `kept` are to be learned, by default all."""

    path: Path
    schema: Schema
    census: Census
    n_rows: int
    n_dropped: int
    columns: list[Reading]
    notes: list[HeadstartWarning]
    row_word: str
    kept: Bools | None = None


def is_pattern(table: str | os.PathLike[str]) -> bool:
    """Say whether `table` stands for several files, as 'parts/*.parquet' does."""
    return glob.escape(str(table)) != str(table) and not Path(table).exists()


def learn_partitions(
    table: str | os.PathLike[str],
    path: str | os.PathLike[str],
    options: TableOptions,
    engine: InProcess | OnDask,
    settings: LearnSettings | None = None,
    *,
    watch: Watch = unwatched,
    on_wait: Callable[[], None] | None = None,
) -> LearnOutcome:
    """Learn the files that match `table` into the model at `path`, which is created or continued.

    Workers must see the files at those paths. The model's file changes once, or not at all.
    """
    names = glob.glob(str(table), recursive=True) if is_pattern(table) else [str(table)]  # noqa: PTH207
    files = [Path(name).resolve() for name in sorted(names)]
    if str(table) == "-":
        raise InputError("a batch cannot read standard input: name files that the workers can see")
    if not files:
        raise InputError(f"no file matches {table}")
    if options.order_by is not None:
        raise InputError(
            "a batch goes in the order of its files' names: drop ", Setting("order_by")
        )
    with updating_file(path, options, settings or LearnSettings(), on_wait) as update:
        with watch("Checking", len(files)) as advance:
            surveys = survey_all(files, options, update.known, engine, advance)
        schema, experts = joint_schema(surveys), update.settings.experts
        is_plain = update.before is None and _is_plain(schema, options, experts)
        if is_plain:
            options = replace(options, family="gaussian")
            update.settings = replace(update.settings, experts=experts or "linear")
        update.begin(schema, options, str(table))
        options = replace(options, kind=None, classes=())  # the schema has settled these
        fresh = _screened(update, surveys, options, engine)
        intake, census = update.intake, Census.of(survey.census for survey in surveys)
        if is_plain and not intake.n_repeated and census.adds_up(schema.named(*LEARNED)):
            assert isinstance(update.model, LifelongRegressor)
            readers = [partial(_columns_of, options, schema, survey) for survey in fresh]
            with watch("Learning", None):
                fit_in_batch(update.model, schema, census, readers, engine)
            ledger = replace(
                intake.ledger, tables=Ledger.start(update.model.pipeline.model.encoder).tables
            )
            intake.pipeline = replace(update.model.pipeline, ledger=ledger)
            intake.n_learned = intake.n_rows
        elif intake.n_repeated + intake.n_left_out < intake.n_rows:
            with watch("Learning", intake.n_rows - intake.n_repeated) as advance:
                _learn_in_turn(update, fresh, options, engine, advance)
        notes: list[HeadstartWarning | str] = [
            f"the columns are described from {surveys[0].path.name}",
            *{str(note): note for survey in surveys for note in survey.notes}.values(),
        ]
        n_dropped = sum(survey.n_dropped for survey in surveys)
        outcome = update.commit(_name(surveys), surveys[0].columns, notes, n_dropped)
    return replace(outcome, check=outcome.check and _in_own_files(outcome.check))


def _screened(
    update: Update, surveys: list[Survey], options: TableOptions, engine: InProcess | OnDask
) -> list[Survey]:
    """Compare each file with the model, and with the files before it."""
    schema, n_rows = update.schema, sum(survey.n_rows for survey in surveys)
    with open_for_learning(surveys[0].path, options, schema, most_features=MAX_COLUMNS) as data:
        first = data.batch(next(data.chunks()))
        with data.naming_lines(first.lines):
            update.expect(first, n_rows, partial(_place, surveys))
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
    update: Update,
    surveys: list[Survey],
    options: TableOptions,
    engine: InProcess | OnDask,
    advance: Callable[[int], None],
) -> None:
    """Learn in batches of one size, so that it does not matter where one file ends."""
    schema = update.schema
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
                update.learn(batch)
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
        yield from map(data.batch, only(data, survey.kept))


def survey_all(
    files: list[Path],
    options: TableOptions,
    known: Schema | None,
    engine: InProcess | OnDask,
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
        if survey := engine.gather([engine.submit(_survey, options, None, file)])[0]:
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


def _survey(options: TableOptions, known: Schema | None, file: Path) -> Survey | None:
    try:
        with open_for_learning(file, options, known, most_features=MAX_COLUMNS) as data:
            census, used = Census(), data.schema.named(*LEARNED)
            for batch in data.batches():
                census.count({name: x for name, x in batch.x.items() if name in used})
            return Survey(
                file,
                data.schema,
                census,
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
