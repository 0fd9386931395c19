"""Inspect or share a model in shards, take a batch back from it, or erase or retire its tasks."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from headstart.errors import InputError
from headstart.predict.monitoring.records import without_names
from headstart.predict.shards import lots_of, shards_of
from headstart.storage.folders import Manifest, Shard, ShardStore, Workspace
from headstart.workflows.parallel import Engine, InProcess
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.sharded.learning import ONE_TASK
from headstart.workflows.sharded.members import open_member, refitted, sample_model, save_member
from headstart.workflows.tabular.maintenance import ForgetOutcome, UndoOutcome
from headstart.workflows.tabular.models import Estimator

_OTHERS_SHOWN = 100  # tasks that stay, to tell which words all ids have


def shards_summary(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the shared part's summary, with the sizes of the whole and of each shard."""
    store = ShardStore(path)
    manifest = store.manifest()
    shared = open_member(store.folder / manifest.shared)
    summary = shared.summary()
    summary.update(n_tasks=manifest.n_tasks, n_rows=manifest.n_rows)
    if (time := shared.pipeline.schema.time) and time.span:
        del summary["time"]["last_call"], summary["time"]["all_calls"]
        ends = (time.text(np.array([instant, instant])) for instant in time.span)
        summary["time"] |= dict(zip(("first", "last"), ends, strict=True))
    summary["shards"] = [
        {"file": x.file, "n_tasks": x.n_tasks, "n_rows": x.n_rows} for x in manifest.shards
    ]
    return summary


def model_of_sample(path: str | os.PathLike[str]) -> Estimator:
    """Return the ordinary model of a sample of the tasks, which has a part to share."""
    store = ShardStore(path)
    manifest, work = store.manifest(), Workspace(store.folder, store.folder)
    model = open_member(store.folder / manifest.shared)
    model.pipeline = sample_model(work, manifest, model, InProcess())
    return model


def undo_shards(
    path: str | os.PathLike[str], *, on_wait: Callable[[], None] | None = None
) -> UndoOutcome:
    store = ShardStore(path, on_wait=on_wait)
    with store.transaction() as work:
        before = store.manifest()
        table = open_member(work.find(before.shared)).pipeline.history[-1:]
        store.undo()
        after = store.manifest()
    return UndoOutcome(table[0].name, before.n_rows - after.n_rows, after.n_tasks, after.n_rows)


def forget_in_shards(
    path: str | os.PathLike[str],
    tasks: Sequence[str],
    engine: Engine,
    *,
    watch: Watch = unwatched,
    on_wait: Callable[[], None] | None = None,
) -> ForgetOutcome:
    """Forget `tasks`, refit the shared part without them, and drop the earlier versions."""
    store = ShardStore(path, on_wait=on_wait)
    with store.transaction() as work:
        before = store.manifest()
        after = _changed(work, before, "forget", tasks, engine)
        if not after.n_tasks:
            raise InputError("these are all of the model's tasks: delete it, or start it again")
        shared, largest = open_member(work.find(before.shared)), max(after.shards, key=_n_tasks)
        others = open_member(work.find(largest.file)).pipeline.tasks.present[:_OTHERS_SHOWN]
        history = tuple(score for score in shared.pipeline.history if score.task != ONE_TASK)
        shared.pipeline = replace(shared.pipeline, history=without_names(history, tasks, others))
        after = refitted(work, replace(after, digests=[]), shared, engine, watch)
        store.commit(work, after, undoable=False)
    gone = before.n_tasks - after.n_tasks, before.n_rows - after.n_rows
    return ForgetOutcome(*gone, after.n_tasks, after.n_rows)


def retire_in_shards(
    path: str | os.PathLike[str], tasks: Sequence[str], *, on_wait: Callable[[], None] | None = None
) -> int:
    """Retire `tasks`, and return how many are still forecast."""
    store = ShardStore(path, on_wait=on_wait)
    with store.transaction() as work:
        after = _changed(work, store.manifest(), "retire", tasks, InProcess())
        store.commit(work, after, undoable=False)
    return sum(shard.n_active for shard in after.shards)


def _changed(
    work: Workspace, manifest: Manifest, method: str, tasks: Sequence[str], engine: Engine
) -> Manifest:
    """Call an estimator's `method` on each shard that has some of the tasks, with those."""
    labels = open_member(work.find(manifest.shared)).pipeline.task_labels(list(tasks))
    shards, asked = list(manifest.shards), dict[int, list[str]]()
    for task, k in zip(tasks, shards_of(lots_of(labels), len(shards)).tolist(), strict=True):
        asked.setdefault(k, []).append(task)
    calls = [(k, shards[k].file, own) for k, own in asked.items()]
    for k, shard in zip(asked, engine.map(partial(_change, work, method), calls), strict=True):
        shards[k] = shard
    return replace(manifest, shards=shards)


def _change(work: Workspace, method: str, call: tuple[int, str, list[str]]) -> Shard:
    number, file, tasks = call
    model = getattr(open_member(work.find(file)), method)(tasks)
    return save_member(work, number, model, model.pipeline)


def _n_tasks(shard: Shard) -> int:
    return shard.n_tasks
