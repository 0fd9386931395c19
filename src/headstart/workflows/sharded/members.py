"""The files of a model in shards as estimators, and the refit that changes them all."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

from headstart.errors import HeadstartWarning
from headstart.predict.forecasting.model import Forecaster
from headstart.predict.pipeline import Pipeline
from headstart.predict.shards import Held, rebased, sample_bound, taught, unfitted
from headstart.predict.sharing import shared_part
from headstart.storage.files import write_model
from headstart.storage.folders import Manifest, Shard, Workspace
from headstart.storage.store import ModelStore
from headstart.workflows.parallel import Engine
from headstart.workflows.progress import Watch
from headstart.workflows.tabular.models import Estimator


def open_member(path: Path) -> Estimator:
    """Workers open files for themselves: a fitted model holds addresses of its own process."""
    return ModelStore(path).open()  # type: ignore[no-any-return]


def save_member(work: Workspace, number: int | None, like: Estimator, pipeline: Pipeline) -> Shard:
    """Write a shard, or with no `number` the shared part."""
    model, path = copy(like), work.new(number)
    model.pipeline = pipeline
    write_model(path, type(model).__name__, model._state())  # `save` would announce a commit
    shard = Shard(path.name, model.n_tasks_, model.n_rows_, model.n_tasks_)
    if not isinstance(pipeline.model, Forecaster):
        return shard
    panel = pipeline.model.tasks.panel
    last = panel.steps.stamps[-1].tolist() if panel.steps and panel.n_tasks else None
    return replace(shard, n_active=shard.n_tasks - len(panel.retired), last_step=last)


@contextmanager
def noting() -> Iterator[list[HeadstartWarning]]:
    """Collect a worker's warnings, which would otherwise reach nobody."""
    notes: list[HeadstartWarning] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HeadstartWarning)
        yield notes
    notes += [x.message for x in caught if isinstance(x.message, HeadstartWarning)]


def sample_model(
    work: Workspace, manifest: Manifest, shared: Estimator, engine: Engine
) -> Pipeline:
    """Return the ordinary model of a bounded sample of all shards' tasks."""
    bound = sample_bound(manifest.n_tasks, manifest.n_rows, is_timed=shared.time is not None)
    files = [work.find(shard.file) for shard in manifest.shards if shard.n_tasks]
    held = Held.joined(list(engine.map(partial(_sample, bound), files)))
    with noting():  # what there is to say of these rows was said as they came
        return taught(unfitted(shared.pipeline), held, shared.n_threads)


def refitted(
    work: Workspace, manifest: Manifest, shared: Estimator, engine: Engine, watch: Watch
) -> Manifest:
    """Fit the shared part again, and have every shard learn its rows under the new one."""
    with watch("Refitting", len(manifest.shards)) as advance:
        fitted = shared_part(sample_model(work, manifest, shared, engine), is_shard=True)
        name = save_member(work, None, shared, replace(shared.pipeline, model=fitted.model)).file
        shards = []
        for shard in engine.map(partial(_rebased, work, name), enumerate(manifest.shards)):
            shards.append(shard)
            advance(1)
    return Manifest(name, shards, manifest.n_rows, manifest.digests)


def _sample(bound: float, file: Path) -> Held:
    return Held.sample(open_member(file).pipeline, bound)


def _rebased(work: Workspace, shared: str, numbered: tuple[int, Shard]) -> Shard:
    number, shard = numbered
    if shard.file.startswith("shared"):
        return Shard(shared)
    model, part = open_member(work.find(shard.file)), open_member(work.find(shared)).pipeline.model
    with noting():
        return save_member(work, number, model, rebased(model.pipeline, part))
