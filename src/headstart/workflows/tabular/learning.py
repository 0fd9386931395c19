"""Learn a table into a model file, which is created or continued."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from headstart._utils.arrays import Bools
from headstart.errors import FarOffError, HeadstartWarning, InputError, Setting
from headstart.predict.hierarchical.reduction.columns import MOST_NARROW
from headstart.predict.hierarchical.reservoir import LEAST_CEILING, LEAST_ROWS_A_TASK
from headstart.predict.intake import Intake, Policy, Repeats
from headstart.predict.ledger import Digest
from headstart.predict.monitoring.records import TableCheck
from headstart.predict.pipeline import Batch, Pipeline
from headstart.predict.preprocessing.encoder import MAX_COLUMNS
from headstart.storage.files import MAX_MODEL_BYTES, check_size
from headstart.storage.store import ModelStore
from headstart.tables.dataset import Dataset, Reading, TableBatch, readings
from headstart.tables.fingerprints import n_learned_rows
from headstart.tables.frames import read_column
from headstart.tables.loading import open_for_learning
from headstart.tables.options import TableOptions
from headstart.tables.readers.grid import Chunk
from headstart.tables.schema import Schema
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.tabular.batches import joined
from headstart.workflows.tabular.models import (
    Estimator,
    add_columns,
    check_unchanged,
    columns_of,
    new_columns,
    new_model,
    open_model,
)


@dataclass(frozen=True, kw_only=True)
class LearnSettings:
    """What one call says, beyond how to read its table. `experts` and `seed` start a model."""

    experts: str | Sequence[str] | None = None
    seed: int = 0
    n_jobs: int | None = None
    repeats: Repeats = "refuse"
    strict: bool = True
    add: Sequence[str] = ()
    max_kept_rows: int | None = None

    def __post_init__(self) -> None:
        if self.n_jobs == 0:
            raise InputError(Setting("n_jobs"), " cannot be 0")
        if not 0 <= self.seed < 2**32:
            raise InputError(Setting("random_state"), " runs from 0 to 4294967295")
        if self.max_kept_rows is not None and self.max_kept_rows < LEAST_CEILING:
            raise InputError(Setting("max_kept_rows"), f" must be at least {LEAST_CEILING:,}")


@dataclass(frozen=True, kw_only=True)
class LearnOutcome:
    """What one call did, and the model as it was saved.

    Attributes
    ----------
    n_learned, n_corrected
        The rows that the model took in, and those that replaced or removed an earlier one.
    n_dropped, n_skipped, n_left_out
        Rows with no target; that had been learned; and of a forgotten task or too long ago.
    check
        How the table compares with the model before it. None if there was no row to learn.
    refusal
        Why a table that is far off was kept out. The model is then as it was.
    before, known
        The model and its schema just before the table, or None if it is new.
    kept
        Which of a single file's rows were new, or None for all.
    totals
        The tasks and rows of a model in shards, of which `model` is only the shared part.
    """

    model: Estimator
    n_learned: int
    n_corrected: int
    n_dropped: int
    n_skipped: int
    n_left_out: int
    columns: list[Reading]
    notes: list[HeadstartWarning | str]
    check: TableCheck | None
    refusal: FarOffError | None
    before: Estimator | None
    known: Schema | None
    kept: Bools | None = None
    totals: tuple[int, int] | None = None

    @property
    def size(self) -> tuple[int, int]:
        """The tasks and the rows that are now held."""
        return self.totals or (self.model.n_tasks_, self.model.n_rows_)


class Update:
    """A model file on its way through one table, which may lie in many files.

    `known` is the model's schema with the columns that are `added`, or None if it is new.
    """

    model: Estimator
    intake: Intake

    def __init__(self, store: ModelStore, options: TableOptions, settings: LearnSettings) -> None:
        self.path, self.settings, self.added = store.path, settings, list[str]()
        self.before: Estimator | None = None
        self.known: Schema | None = None
        if store.exists():
            self.before, schema = open_model(store.path)
            if settings.experts not in (None, self.before.experts):
                started = f"{self.path} was started with the experts {self.before.experts}: drop "
                raise InputError(started, Setting("experts"))
            check_unchanged(self.before, options)
            self.added = new_columns(schema, settings.add)
            self.known = schema.with_columns(self.added)

    def begin(self, schema: Schema, options: TableOptions, table: str) -> None:
        """Make the model that will learn, with the settings that this call changes."""
        settings, self.schema = self.settings, schema
        self.model = copy(self.before) or new_model(
            schema, options, experts=settings.experts or "all", random_state=settings.seed
        )
        ceiling = settings.max_kept_rows or self.model.max_kept_rows
        self.model.set_params(n_jobs=settings.n_jobs, max_kept_rows=ceiling)
        add_columns(self.model, schema, self.added, table)

    def expect(self, first: TableBatch, n_rows: int, place: Callable[[int], str]) -> None:
        """Open the `intake`, for a table that starts with these rows."""
        policy = Policy(self.settings.strict, self.settings.repeats, self.model.n_threads)
        self.intake = Intake(self._prepared(first), policy, n_rows, place=place)

    def learn(self, batch: TableBatch) -> None:
        intake = self.intake
        if not intake.pipeline.model.n_rows:  # A model starts from the first rows that it learns.
            intake.pipeline = self._prepared(batch)
        intake.add(read(intake.pipeline, self.schema, batch, self.settings.strict), batch.lines)

    def commit(
        self,
        name: str,
        columns: list[Reading],
        notes: Sequence[HeadstartWarning | str],
        n_dropped: int,
        kept: Bools | None = None,
    ) -> LearnOutcome:
        """Save the model, unless the table is refused or has changed nothing."""
        intake = self.intake
        check = intake.check()
        refusal, is_empty = (
            intake.refusal(check, name),
            not (intake.n_learned or intake.n_corrected),
        )
        model, after = self.model, intake.finish(check, name)
        if refusal is None and not is_empty:
            model.pipeline = after
            model.save(self.path)
        elif self.before is not None:
            model = self.before
        if is_empty and (self.added or self.settings.max_kept_rows):
            setting = Setting("add_columns" if self.added else "max_kept_rows")
            notes = [*notes, HeadstartWarning("with no row to learn, ", setting, " did nothing")]
        return LearnOutcome(
            model=model,
            n_learned=0 if refusal else intake.n_learned,
            n_corrected=0 if refusal else intake.n_corrected,
            n_dropped=n_dropped,
            n_skipped=intake.n_repeated,
            n_left_out=intake.n_left_out,
            columns=columns,
            notes=[*notes, *intake.notes],
            check=None if is_empty else check,
            refusal=refusal,
            before=self.before,
            known=self.known,
            kept=kept,
        )

    def _prepared(self, batch: TableBatch) -> Pipeline:
        x, classes = columns_of(self.schema, batch), self.schema.classes or None
        return self.model.prepared(x, batch.y, None, classes, afresh=self.before is None)[0]


@contextmanager
def updating_file(
    path: str | os.PathLike[str],
    options: TableOptions,
    settings: LearnSettings,
    on_wait: Callable[[], None] | None,
) -> Iterator[Update]:
    """Hold the model at `path`, which changes once, at `commit`, or not at all."""
    store = ModelStore(path, on_wait=on_wait)
    with store.transaction(undoable=True):
        yield Update(store, options, settings)


def learn_file(
    table: str | os.PathLike[str],
    path: str | os.PathLike[str],
    options: TableOptions,
    settings: LearnSettings | None = None,
    *,
    watch: Watch = unwatched,
    on_wait: Callable[[], None] | None = None,
) -> LearnOutcome:
    """Learn `table` into the model at `path`."""
    settings = settings or LearnSettings()
    with updating_file(path, options, settings, on_wait) as update, ExitStack() as stack:
        with watch("Checking", None) as advance:
            data = stack.enter_context(
                open_for_learning(
                    table, options, update.known, most_features=MAX_COLUMNS, advance=advance
                )
            )
        _check_room(data)
        name, kept = Path(data.grid.label).name, None
        update.begin(data.schema, options, data.grid.label)
        first = data.batch(next(data.chunks()))
        with data.naming_lines(first.lines):
            update.expect(first, data.n_rows, f"{data.grid.row_word} {{}}".format)
        if update.before is not None and not data.times and settings.repeats != "learn":
            digest, n_known = identified(update.intake.before, data, update.added)
            kept = update.intake.screen(digest, name, n_known)
        with watch("Learning", data.n_rows - update.intake.n_repeated) as advance:
            batches = data.batches(only(data, kept))
            if getattr(update.model, "absent", None) == "zero":  # whose steps must come whole
                batches = iter([joined(list(batches))])
            for batch in batches:
                with data.naming_lines(batch.lines):
                    update.learn(batch)
                advance(len(batch.y))
        notes = [*data.notes, *data.advice]
        return update.commit(name, readings(data), notes, data.n_dropped, kept)


def read(pipeline: Pipeline, schema: Schema, batch: TableBatch, strict: bool) -> Batch:
    frame, targets = pipeline.frame(columns_of(schema, batch)), read_column(batch.y)
    return pipeline.read(frame, pipeline.targets(targets), batch.weight, strict=strict)


def identified(pipeline: Pipeline, data: Dataset, added: Sequence[str]) -> tuple[Digest, int]:
    """Return what identifies a file's rows, and how many at its start an older format knows."""
    parts = []
    for batch in map(data.batch, data.chunks()):
        with data.naming_lines(batch.lines):
            parts.append(read(pipeline, data.schema, batch, False).digest(pipeline.tasks.size))
    return Digest.joined(parts), n_learned_rows(data, pipeline.fingerprints, added)


def only(data: Dataset, kept: Bools | None) -> Iterator[Chunk]:
    """Yield the rows that are `kept`, by default all."""
    start = 0
    for chunk in data.chunks():
        stop = start + len(chunk.rows)
        if kept is None or kept[start:stop].any():
            yield chunk if kept is None else chunk.where(pl.Series(kept[start:stop]))
        start = stop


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
