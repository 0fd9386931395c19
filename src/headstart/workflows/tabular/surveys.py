"""Check the files of a batch, each on whichever worker it falls to, and agree how to read them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from headstart.errors import InputError
from headstart.predict.distributed import Census
from headstart.predict.preprocessing.encoder import MAX_COLUMNS
from headstart.tables.fingerprints import Fingerprint, digest
from headstart.tables.loading import NoRowsError, open_for_learning
from headstart.tables.options import TableOptions
from headstart.tables.parsing.classes import OneClassError, class_key, is_binary
from headstart.tables.readings import Reading, readings
from headstart.tables.schema import TableSchema
from headstart.workflows.parallel import InProcess, OnDask
from headstart.workflows.tabular.models import History
from headstart.workflows.tabular.repeats import Repeats, batch_hashes, rows_to_skip

_ANY_CLASSES = ("one class", "another")  # with these, a file is read whatever classes it shows


@dataclass(frozen=True)
class Survey:
    """One file that has rows. The model has already learned the first `n_skipped`."""

    path: Path
    layout: TableSchema
    census: Census
    fingerprint: Fingerprint
    n_dropped: int
    n_skipped: int
    columns: list[Reading]
    notes: list[str]
    row_word: str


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
        if first is None or (first.layout.classes and len(files) > 1):
            first = _first(files, _with_all_classes(files, options, first, engine), engine)
        surveys, history, n_done = [first], History(first.layout), files.index(first.path) + 1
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


def joint_layout(surveys: Sequence[Survey]) -> TableSchema:
    """Return the first layout, with each empty column as the first file to fill it has it."""
    columns = {column.name: column for column in surveys[0].layout.columns}
    for survey in surveys:
        for column in survey.layout.columns:
            if column.name in columns and columns[column.name].kind == "empty":
                columns[column.name] = column
            elif column.by_task and column.name in columns:
                by_task = (columns[column.name].by_task or {}) | column.by_task
                columns[column.name] = replace(columns[column.name], by_task=by_task)
    return replace(surveys[0].layout, columns=tuple(columns.values()))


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
    layout = _first(files, lenient, engine).layout
    found = engine.map(partial(_labels, replace(options, classes=(), kind=None), layout), files)
    labels = tuple(dict.fromkeys(label for each in found for label in each))
    if first is not None and first.layout.target and first.layout.target.kind == "number":
        if not is_binary(set(map(class_key, labels))):  # the first file only had 0s and 1s
            return replace(options, kind="regression")
        if set(map(class_key, labels)) <= set(map(class_key, first.layout.classes)):
            return options
    return replace(options, classes=(*labels, *options.classes))


def _labels(options: TableOptions, layout: TableSchema, file: Path) -> list[str]:
    try:
        with open_for_learning(
            file, options, layout, most_features=MAX_COLUMNS, takes_new_classes=True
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
    known, earlier = (history.layout, history.learned) if history else (None, ())
    try:
        with open_for_learning(file, options, known, most_features=MAX_COLUMNS) as data:
            census, total, others = Census(), 0, (data.layout.task, data.layout.time)
            for batch in data.batches():
                census.count({name: x for name, x in batch.x.items() if name not in others})
                total += int(batch_hashes(batch).sum())
            return Survey(
                file,
                data.layout,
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
