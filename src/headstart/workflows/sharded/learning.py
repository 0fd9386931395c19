"""Learn a batch of files into a model in shards, whole or not at all.

Workers shuffle the rows by task, and each shard learns its own through an ordinary intake. A shard
may have too few of them to tell a mistake by, so the table is checked once, on a sample of its
tasks, before the manifest changes.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from headstart.errors import FarOffError, HeadstartWarning, InputError, RepeatError, Setting
from headstart.predict.intake import Intake, Policy
from headstart.predict.monitoring.records import TableCheck
from headstart.predict.pipeline import Pipeline
from headstart.predict.shards import (
    Held,
    in_step,
    refuse_unshardable,
    row_lots,
    sample_bound,
    taught,
    wants_refit,
)
from headstart.predict.sharing import shared_part
from headstart.storage.folders import Manifest, Shard, ShardStore, Workspace
from headstart.storage.store import ModelStore
from headstart.tables.columns import as_labels
from headstart.tables.dataset import TableBatch
from headstart.tables.options import TableOptions
from headstart.tables.schema import Schema
from headstart.workflows.parallel import Engine
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.sharded.members import noting, open_member, refitted, save_member
from headstart.workflows.sharded.shuffle import Piece, Shuffled, rows_of, shuffle
from headstart.workflows.tabular.batches import joined, naming_rows, part
from headstart.workflows.tabular.learning import LearnOutcome, LearnSettings, Update, read
from headstart.workflows.tabular.partitions import Partitions, files_of

MOST_SHARDS = 4096
ONE_TASK = -1  # in the history, for a table that had only one: any erasure drops its line
_MOST_DIGESTS = 4096
_GROWTH = 1.5  # of the rows, between refits: all of them together cost three times the last


@dataclass(frozen=True)
class _Job:
    """What every shard is told. Tasks with lots under `bound` are wanted back, to be checked.

    The files with the `learned` digests have come before.
    """

    work: Workspace
    shared: str
    schema: Schema
    policy: Policy
    place: Callable[[int], str]
    bound: float
    learned: set[str]


@dataclass(frozen=True)
class _Report:
    """What one shard made of its rows.

    Attributes
    ----------
    counts : (4,)
        The rows that were learned, corrected, repeated and left out.
    past, rows
        Of the tasks that are to be checked: what the shard held, and what it has now learned.
    """

    shard: Shard
    counts: tuple[int, int, int, int]
    notes: list[HeadstartWarning]
    schema: Schema
    wants_refit: bool
    past: Held
    rows: TableBatch


def learn_shards(
    table: str | os.PathLike[str],
    path: str | os.PathLike[str],
    options: TableOptions,
    engine: Engine,
    settings: LearnSettings | None = None,
    n_shards: int | None = None,
    *,
    watch: Watch = unwatched,
    on_wait: Callable[[], None] | None = None,
) -> LearnOutcome:
    """Learn the files that `table` names into the folder at `path`, which may be new."""
    settings, store = settings or LearnSettings(), ShardStore(path, on_wait=on_wait)
    files = files_of(table, options)
    _refuse_settings(path, settings, n_shards)
    with store.transaction() as work:
        old = next(iter(store.versions()), None)
        n_shards = _n_shards(path, old, n_shards)
        update = Update(
            ModelStore(work.find(old.shared) if old else work.new(None)), options, settings
        )
        batch = Partitions.survey(files, options, update.known, engine, watch)
        _refuse_schema(batch.schema)
        update.begin(batch.schema, options, str(table))
        with watch("Shuffling", len(batch.surveys)) as advance:
            each, parts = partial(shuffle, work.scratch, n_shards, batch.options, batch.schema), []
            for own in engine.map(each, batch.surveys):
                parts.append(own)
                advance(1)
        with batch.naming_lines():
            outcome, manifest = _learned(
                work, old, update, batch, Shuffled.joined(parts), engine, watch
            )
        if manifest is not None:
            store.commit(work, manifest, undoable=True)
    return outcome


def _learned(
    work: Workspace,
    old: Manifest | None,
    update: Update,
    batch: Partitions,
    shuffled: Shuffled,
    engine: Engine,
    watch: Watch,
) -> tuple[LearnOutcome, Manifest | None]:
    """Return what the batch did, and the manifest to commit, unless it is to change nothing."""
    is_timed, model, settings = batch.schema.time is not None, update.model, update.settings
    n_rows = batch.n_rows + (shuffled.n_tasks * old.n_rows / old.n_tasks if old else 0)
    bound = sample_bound(shuffled.n_tasks, n_rows, is_timed=is_timed)
    if old is None:
        with watch("Fitting", None):
            samples = engine.map(partial(rows_of, bound=bound), filter(None, shuffled.pieces))
            model.pipeline = _first_shared_part(update, batch, joined(list(samples)))
        name = save_member(work, None, model, model.pipeline).file
        start = Manifest(name, [Shard(name)] * len(shuffled.pieces), batch.n_rows)
    manifest = old or start
    policy = Policy(settings.strict, settings.repeats, model.n_threads)
    known = shuffled.digests & {*manifest.digests}
    job = _Job(
        work, manifest.shared, batch.schema, policy, batch.place, bound if old else 0.0, known
    )
    due = [(k, manifest.shards[k], own) for k, own in enumerate(shuffled.pieces) if own]
    reports, shards = [], list(manifest.shards)
    with watch("Learning", len(due)) as advance:
        for (k, *_), report in zip(due, engine.map(partial(_learn, job), due), strict=True):
            shards[k] = report.shard
            reports.append(report)
            advance(1)
    n_learned, n_corrected, n_repeated, n_left_out = np.sum([x.counts for x in reports], 0).tolist()
    notes = [*batch.notes, *(note for report in reports for note in report.notes)]
    check, refusal, after = None, None, None
    if n_learned or n_corrected:
        check = TableCheck(n_rows=n_learned)
        if old is not None:
            check, refusal = _checked(job, model.pipeline, old, batch.name, reports, notes)
    if check and not refusal:
        score = check.score(batch.name, ONE_TASK if shuffled.n_tasks == 1 else None)
        schema = _joint_schema([model.pipeline.schema, *(x.schema for x in reports)])
        model.pipeline = replace(model.pipeline, schema=schema).recorded(score)
        name = save_member(work, None, model, model.pipeline).file
        shards = [Shard(name) if x.file == manifest.shared else x for x in shards]
        digests = [*manifest.digests, *sorted(shuffled.digests - known)][-_MOST_DIGESTS:]
        after = Manifest(name, shards, manifest.fitted_rows, digests)
        if after.n_rows >= _GROWTH * after.fitted_rows or any(x.wants_refit for x in reports):
            after = refitted(work, after, model, engine, watch)
            model = open_member(work.find(after.shared))
    outcome = LearnOutcome(
        model=model,
        n_learned=0 if refusal else n_learned,
        n_corrected=0 if refusal else n_corrected,
        n_dropped=batch.n_dropped,
        n_skipped=n_repeated,
        n_left_out=n_left_out,
        columns=batch.surveys[0].columns,
        notes=[*{str(note): note for note in notes}.values()],
        check=check and batch.in_own_files(check),
        refusal=refusal,
        before=update.before,
        known=update.known,
        totals=((after or manifest).n_tasks, (after or manifest).n_rows),
    )
    return outcome, after


def _first_shared_part(update: Update, batch: Partitions, sample: TableBatch) -> Pipeline:
    assert sample.lines is not None
    sample = part(sample, np.argsort(sample.lines))  # so the number of shards does not matter
    with naming_rows(sample):
        update.expect(sample, len(sample.y), batch.place)
        refuse_unshardable(update.intake.before.model)
        update.learn(sample)
    return shared_part(update.intake.pipeline, is_shard=True)


def _learn(job: _Job, numbered: tuple[int, Shard, list[Piece]]) -> _Report:
    number, shard, pieces = numbered
    model, schema = open_member(job.work.find(shard.file)), job.schema
    before = replace(
        model.pipeline, history=open_member(job.work.find(job.shared)).pipeline.history
    )
    files = [rows_of([piece]) for piece in pieces]
    intake = Intake(before, job.policy, sum(len(rows.y) for rows in files), place=job.place)
    with noting() as notes:
        try:
            if len(files) > 1 or (schema.time is None and before.model.n_rows):
                files = [_screened(intake, job, *pair) for pair in zip(files, pieces, strict=True)]
            rows, is_checked = joined(files), np.zeros(0, np.int64)
            if len(rows.y):
                with naming_rows(rows):
                    read_rows = read(before, schema, rows, job.policy.strict)
                    read_rows, revision = intake.revised(read_rows, rows.lines)
                    intake.learn(read_rows, revision, predicts=False)
                is_checked = np.arange(len(rows.y))[read_rows.counted]
            intake.check()
        except RepeatError as error:
            error.args = ("in one of the shards, ", *error.args)
            raise
    after = replace(intake.finish(None), history=())
    if intake.n_learned or intake.n_corrected:
        shard = save_member(job.work, number, model, after)
    rows = part(rows, is_checked[row_lots(rows.tasks[is_checked]) < job.bound if job.bound else []])
    past = Held.of(before, before.tasks.find(as_labels(rows.tasks)[1]))
    counts = intake.n_learned, intake.n_corrected, intake.n_repeated, intake.n_left_out
    is_due = wants_refit(before.model, after.model)
    return _Report(shard, counts, [*notes, *intake.notes], after.schema, is_due, past, rows)


def _screened(intake: Intake, job: _Job, rows: TableBatch, piece: Piece) -> TableBatch:
    """Compare one file's rows with the shard's, and with those of the files before it."""
    with naming_rows(rows):
        digest = read(intake.before, job.schema, rows, False).digest(intake.before.tasks.size)
    n_known = len(rows.y) * (piece.digest in job.learned)
    return part(rows, np.flatnonzero(intake.screen(digest, piece.name, n_known)))


def _checked(
    job: _Job,
    shared: Pipeline,
    old: Manifest,
    name: str,
    reports: list[_Report],
    notes: list[HeadstartWarning | str],
) -> tuple[TableCheck, FarOffError | None]:
    """Check the sampled tasks' new rows, against a model that has their earlier ones."""
    rows = joined([report.rows for report in reports])
    n_learned, n_corrected = np.sum([x.counts[:2] for x in reports], axis=0).tolist()
    with noting():
        before = taught(shared, Held.joined([report.past for report in reports]))
        before = in_step(before, shared, old.last_step)
        intake = Intake(before, job.policy, len(rows.y), place=job.place)
        if len(rows.y):
            intake.show(read(before, job.schema, rows, False), rows.lines)
    check = replace(intake.check(), n_rows=n_learned)
    intake.n_corrected = n_corrected
    refusal = intake.refusal(check, name)
    intake.finish(check)
    notes += intake.notes
    return check, refusal


def _joint_schema(schemas: list[Schema]) -> Schema:
    """Return the last schema, whose time spans those of all."""
    last, spans = schemas[-1], [x.time.span for x in schemas if x.time and x.time.span]
    if last.time is None or not spans:
        return last
    span = min(first for first, _ in spans), max(end for _, end in spans)
    return replace(last, time=replace(last.time, span=span))


def _n_shards(path: str | os.PathLike[str], old: Manifest | None, asked: int | None) -> int:
    if old is not None and asked not in (None, len(old.shards)):
        raise InputError(
            f"{path} was started with {len(old.shards)} shards: drop ", Setting("shards")
        )
    if old is None and asked is None:
        raise InputError(f"{path} is a folder: to start a model in it, give ", Setting("shards"))
    return len(old.shards) if old else asked or 1


def _refuse_settings(
    path: str | os.PathLike[str], settings: LearnSettings, n_shards: int | None
) -> None:
    if n_shards is not None and not 1 <= n_shards <= MOST_SHARDS:
        raise InputError(Setting("shards"), f" runs from 1 to {MOST_SHARDS:,}")
    if Path(path).is_file():
        raise InputError(f"{path} is one file, and cannot be split: drop ", Setting("shards"))
    if settings.add or settings.max_kept_rows:
        setting = Setting("add_columns" if settings.add else "max_kept_rows")
        raise InputError(setting, " is for a model in one file, and not for one in shards")


def _refuse_schema(schema: Schema) -> None:
    if schema.task is None:
        raise InputError(Setting("shards"), " share out the tasks, so they need ", Setting("task"))
    if once := [column.name for column in schema.columns if column.by_task is not None]:
        problem = f" cannot carry {once[0]!r} over a task's rows: give it in every row"
        raise InputError(Setting("shards"), problem, column=once[0])
