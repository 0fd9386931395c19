"""Find out what transfer buys on a table: predict each row before it is learned."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from headstart._results.evaluation import POOLED
from headstart._results.evaluation import Evaluation as Evaluation
from headstart._utils.settings import choice, count
from headstart.errors import InputError
from headstart.predict import LifelongClassifier, LifelongRegressor
from headstart.predict.experts.registry import choose_pool
from headstart.predict.inputs.encoding import MAX_COLUMNS
from headstart.predict.inputs.schema import InputSchema
from headstart.tables.dataset import Dataset, TableBatch, open_for_learning
from headstart.tables.memory.columns import as_labels
from headstart.tables.memory.frames import read_column, read_frame
from headstart.tables.options import TableOptions
from headstart.tables.schema import TableSchema
from headstart.workflows.evaluation.published import METHODS, rows_by_task, run_method
from headstart.workflows.evaluation.scores import Scorecard, summarise
from headstart.workflows.evaluation.trial import Race, Trial, steps
from headstart.workflows.parallel import Mapper, over_seeds
from headstart.workflows.progress import Advance, Watch, unwatched
from headstart.workflows.tabular.batches import design, joined, part, standardised
from headstart.workflows.tabular.models import new_model

DEFAULT = "default"

_Run = tuple[Scorecard, dict[str, Any]]


@dataclass(frozen=True)
class Entry:
    """What is to be evaluated: a method, or the default `model`, on tables of this layout."""

    method: str
    model: Any
    layout: TableSchema

    @property
    def task(self) -> str:
        return str(self.layout.task)


def evaluate(model: LifelongRegressor | LifelongClassifier, X: Any, y: Any) -> Evaluation:
    """Predict each row before it is learned, beside learning each task alone and pooling.

    Parameters
    ----------
    model : LifelongRegressor or LifelongClassifier
        It needs a `task`, and is not changed: a copy learns. If it is fitted, the copy goes on
        from there, and only tasks that are new to it are compared.
    X, y
        As for `fit`. Rows are taken in their order.
    """
    if not isinstance(model, LifelongRegressor | LifelongClassifier) or model.task is None:
        raise InputError("evaluate needs a LifelongRegressor or LifelongClassifier with a task=")
    # One pass over all the rows finds the classes, and lets an error name the right row.
    checked = clone(model).set_params(experts=[POOLED])
    checked.partial_fit(X, y, *([model.classes_] if hasattr(model, "classes_") else []))
    frame = read_frame(X)
    columns = InputSchema.of(frame, model.task)
    x = dict(zip(columns.names, frame.columns, strict=True))
    if hasattr(model, "feature_names_in_") and set(model.feature_names_in_) <= x.keys():
        x = {name: x[name] for name in model.feature_names_in_}
    task, classes = checked.summary()["task"], getattr(checked, "classes_", ())
    trial = Trial(model, task, classes, len(frame))
    trial.learn(TableBatch(x, read_column(y).ravel()))
    name = getattr(y, "name", None)
    return trial.evaluation(str(name) if name else "the target")


def evaluate_file(
    table: str | os.PathLike[str],
    options: TableOptions,
    *,
    method: str = DEFAULT,
    experts: str | Sequence[str] | None = None,
    seed: int = 0,
    n_seeds: int | None = None,
    n_jobs: int | None = None,
    mapper: Mapper = map,
    watch: Watch = unwatched,
) -> Evaluation:
    """Evaluate on a file, in its own order or in `n_seeds` shuffled orders of its tasks.

    The default method, in the file's order, never holds the whole table in memory.
    """
    choice(method, "--method", (DEFAULT, *METHODS))
    if experts is not None and method != DEFAULT:
        raise InputError(f"--experts is for the default method, not for {method}")
    choose_pool(experts or "all")
    n_runs = 1 if n_seeds is None else count(n_seeds, "--seeds")
    if n_jobs == 0 or not 0 <= seed <= 2**32 - n_runs:
        raise InputError("--jobs cannot be 0, and seeds run from 0 to 4294967295")
    with ExitStack() as stack:
        with watch("Checking", None) as advance:
            opening = open_for_learning(table, options, most_features=MAX_COLUMNS, advance=advance)
            data = stack.enter_context(opening)
        if method != DEFAULT and (n_classes := len(data.layout.classes)) > 2:
            raise InputError(f"{method} takes numbers or two classes, not {n_classes} classes")
        model = new_model(
            data.layout, options, experts=experts or "all", random_state=seed, n_jobs=n_jobs
        )
        entry, notes = Entry(method, model, data.layout), reading_notes(data)
        if n_seeds is None:
            with watch("Evaluating", data.n_rows) as advance:
                runs = [_run(entry, data.batches(), data.n_rows, (), advance)]
        else:
            run = partial(run_shuffled, entry, joined(list(data.batches())))
            runs = over_seeds(run, seed, n_seeds, mapper, watch)
    details = runs[0][1] | {"notes": (*runs[0][1]["notes"], *notes)}
    return summarise([card for card, _ in runs], details)


def target_name(layout: TableSchema) -> str:
    assert layout.target is not None
    return layout.target.name


def reading_notes(data: Dataset) -> list[str]:
    """Return, as sentences, what a reader of the figures should know about the file."""
    dropped = [f"Rows with no target were dropped: {data.n_dropped:,}."] if data.n_dropped else []
    return [*dropped, *(f"On reading the table: {note}." for note in data.notes + data.advice)]


def run_shuffled(entry: Entry, table: TableBatch, seed: int) -> _Run:
    """Run the tasks whole, in an order drawn from `seed`. A task's rows keep their order."""
    codes, labels = as_labels(table.x[entry.task])
    groups, rng = rows_by_task(codes), np.random.default_rng(seed)
    order = np.concatenate([groups[task] for task in rng.permutation(len(groups))])
    entry = replace(entry, model=clone(entry.model).set_params(random_state=seed))
    return _run(entry, [part(table, order)], len(order), list(map(str, labels)), lambda n: None)


def _run(
    entry: Entry, batches: Iterable[TableBatch], n_rows: int, tasks: Sequence[str], advance: Advance
) -> _Run:
    if entry.method != DEFAULT:
        return _run_published(entry, joined(list(batches)), tasks, advance)
    trial = Trial(entry.model, entry.task, entry.layout.classes, n_rows, tasks)
    for batch in batches:
        trial.learn(batch, advance)
    return trial.race.card, trial.details(target_name(entry.layout))


def _run_published(entry: Entry, table: TableBatch, tasks: Sequence[str], advance: Advance) -> _Run:
    codes, labels = as_labels(table.x[entry.task])
    order = np.concatenate(rows_by_task(codes))
    table, classes = part(table, order), entry.layout.classes
    x = design(table, entry.task, entry.layout.named("category"))[1][:, 1:]
    run = run_method(
        entry.method,
        standardised(x, slice(None))[0],
        np.asarray(table.y == classes[1] if classes else table.y, float),
        codes[order],
        two_class=bool(classes),
        seed=entry.model.random_state,
    )
    own = np.column_stack([1 - run.predictions, run.predictions]) if classes else run.predictions
    race = Race(entry.method, entry.model, entry.task, classes, tasks)
    for rows in steps(len(order), 0, len(order)):
        race.run(part(table, rows), own[rows])
        advance(len(own[rows]))
    note = (
        f"{entry.method} takes whole tasks, so rows were grouped by task for all three methods. "
        "Its features were standardised over the whole table, without the target."
    )
    return race.card, {
        "target": target_name(entry.layout),
        "n_rows": len(order),
        "n_tasks": len(labels),
        "certificate": run.certificate,
        "notes": (note,),
    }
