"""Learn many files as one batch, each read by whichever worker it falls to."""

import glob
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from headstart.errors import InputError
from headstart.predict.distributed import Batches, Census, fit_in_batch
from headstart.predict.experts.registry import choose_pool, flexible_experts
from headstart.predict.inputs.encoding import MAX_COLUMNS
from headstart.storage.lock import locked
from headstart.tables.dataset import NoRowsError, open_for_learning
from headstart.tables.fingerprints import Fingerprint, digest
from headstart.tables.options import TableOptions
from headstart.tables.readings import Reading, readings
from headstart.tables.schema import TableSchema
from headstart.workflows.parallel import InProcess, OnDask
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.tabular.learning import LearnOutcome, Repeats, batch_hashes, check_settings
from headstart.workflows.tabular.models import History, new_model, save_model


@dataclass(frozen=True)
class _Survey:
    path: Path
    layout: TableSchema
    census: Census
    fingerprint: Fingerprint
    n_dropped: int
    columns: list[Reading]
    notes: list[str]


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
    repeats: Repeats = "refuse",
    watch: Watch = unwatched,
    on_wait: Callable[[], None] | None = None,
) -> LearnOutcome:
    """Learn the files that match `table` into a new model. Workers must see them at those paths."""
    names = glob.glob(str(table), recursive=True) if is_pattern(table) else [str(table)]  # noqa: PTH207
    files = [Path(name).resolve() for name in sorted(names)]
    experts = experts or "linear"
    check_settings(seed)
    if not files:
        raise InputError(f"no file matches {table}")
    if flexible_experts(choose_pool(experts)):
        raise InputError("only the linear experts can be learned as a batch: drop --experts")
    for flag in ("time", "family", "exposure", "group", "weight"):
        if getattr(options, flag) not in (None, (), "gaussian" if flag == "family" else None):
            raise InputError(f"a batch cannot take --{flag}: learn the files one by one")
    if options.order_by is not None:
        raise InputError("a batch has no order: drop --order-by")
    with locked(path, on_wait=on_wait):
        if Path(path).exists():
            raise InputError(f"a batch starts a new model, and {path} exists: continue it by file")
        with watch("Checking", len(files)) as advance:
            surveys = _survey_all(files, options, engine, advance)
        n_rows = sum(survey.fingerprint.n_rows for survey in surveys)
        if repeats != "learn":
            surveys = _distinct(surveys, refuse=repeats == "refuse")
        layout, census = _joint_layout(surveys), Census()
        for survey in surveys:
            census.include(survey.census)
        columns = [
            *filter(None, [layout.task]),
            *layout.named("number", "date", "category", "empty"),
        ]
        readers = [partial(_read, survey.path, options, layout) for survey in surveys]
        model = new_model(layout, options, experts=experts, random_state=seed)
        with watch("Learning", None):
            fit_in_batch(model, columns, census, readers, engine)
        save_model(model, History(layout, tuple(s.fingerprint for s in surveys)), path)
    return LearnOutcome(
        model=model,
        created=True,
        n_learned=model.n_rows_,
        n_dropped=sum(survey.n_dropped for survey in surveys),
        n_skipped=n_rows - model.n_rows_,
        columns=surveys[0].columns,
        notes=[
            f"the columns are described from {surveys[0].path.name}",
            *dict.fromkeys(note for survey in surveys for note in survey.notes),
        ],
    )


def _survey_all(
    files: list[Path],
    options: TableOptions,
    engine: InProcess | OnDask,
    advance: Callable[[int], None],
) -> list[_Survey]:
    """Check every file. The first that has rows decides how the others are read."""
    waiting, first = iter(files), None
    for file in waiting:
        first = engine.gather([engine.submit(_survey, options, None, file)])[0]
        advance(1)
        if first is not None:
            break
    if first is None:
        raise InputError("none of the files has a row with a target")
    surveys = [first]
    for survey in engine.map(partial(_survey, options, first.layout), waiting):
        surveys += [survey] if survey else []
        advance(1)
    return surveys


def _survey(options: TableOptions, known: TableSchema | None, file: Path) -> _Survey | None:
    try:
        with open_for_learning(file, options, known, most_features=MAX_COLUMNS) as data:
            if data.layout.classes:
                raise InputError("only a numeric target can be learned as a batch")
            census, total = Census(), 0
            for batch in data.batches():
                census.count({name: x for name, x in batch.x.items() if name != data.layout.task})
                total += int(batch_hashes(batch).sum())
            mark = Fingerprint(file.name, data.n_rows, digest(total))
            return _Survey(
                file, data.layout, census, mark, data.n_dropped, readings(data), data.notes
            )
    except NoRowsError:
        return None


def _distinct(surveys: list[_Survey], *, refuse: bool) -> list[_Survey]:
    firsts: dict[str, _Survey] = {}
    for survey in surveys:
        first = firsts.setdefault(survey.fingerprint.digest, survey)
        if refuse and first is not survey:
            raise InputError(
                f"{survey.path} holds the same rows as {first.path}: "
                "give --repeats skip to count them once, or --repeats learn to count them twice"
            )
    return list(firsts.values())


def _joint_layout(surveys: list[_Survey]) -> TableSchema:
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


def _read(file: Path, options: TableOptions, layout: TableSchema) -> Batches:
    with open_for_learning(file, options, layout, most_features=MAX_COLUMNS) as data:
        for batch in data.batches():
            yield batch.x, batch.y
