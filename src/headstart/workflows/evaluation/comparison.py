"""Find out what transfer buys on a table: predict each row before it is learned."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from headstart._results.backtest import Backtest as Backtest
from headstart._results.backtest import HorizonScores as HorizonScores
from headstart._results.evaluation import Comparison as Comparison
from headstart._results.evaluation import Evaluation as Evaluation
from headstart._utils.settings import choice, count
from headstart.errors import HeadstartWarning, InputError, Setting
from headstart.predict import LifelongClassifier, LifelongRegressor
from headstart.predict.hierarchical.experts import choose_pool
from headstart.predict.preprocessing.encoder import MAX_COLUMNS
from headstart.tables.columns import as_labels
from headstart.tables.dataset import Dataset, TableBatch
from headstart.tables.loading import open_for_learning
from headstart.tables.options import TableOptions
from headstart.tables.schema import Schema
from headstart.workflows.evaluation.backtest import backtest
from headstart.workflows.evaluation.in_memory import in_memory
from headstart.workflows.evaluation.published import METHODS, rows_by_task, run_method
from headstart.workflows.evaluation.scores import Scorecard, summarise
from headstart.workflows.evaluation.terms import Terms
from headstart.workflows.evaluation.trial import Race, Trial, steps
from headstart.workflows.parallel import Mapper, over_seeds
from headstart.workflows.progress import Advance, Watch, unwatched
from headstart.workflows.tabular.batches import design, joined, part, standardised
from headstart.workflows.tabular.models import Estimator, new_model

DEFAULT = "default"

_DEFAULT_ONLY = ("time", "family", "exposure", "group", "weight", "outside")
_Run = tuple[Scorecard, dict[str, Any]]


@dataclass(frozen=True)
class Entry:
    """What is to be evaluated: a method, or the default `model`, on tables of this schema."""

    method: str
    model: Estimator
    schema: Schema
    terms: Terms

    @property
    def task(self) -> str:
        return self.terms.task


def evaluate(
    model: LifelongRegressor | LifelongClassifier,
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    censored: Any = None,
    horizon: int | None = None,
) -> Any:
    """Find out how well a model predicts a table, beside simpler methods.

    Without `time`, each row is predicted before it is learned, beside learning each task alone and
    pooling all tasks. With `time`, forecasts are made from several cut-offs, beside the last value
    and the last season.

    Parameters
    ----------
    model : LifelongRegressor or LifelongClassifier
        It needs a `task` or a `time`, and is not changed: a copy learns. If it is fitted and has no
        `time`, the copy goes on from there, and only tasks that are new to it are compared.
    X, y, sample_weight, censored
        As for `fit`. Rows are taken in their order, and the weights count in the errors too.
    horizon : int, optional
        With `time`, the most steps ahead. By default a quarter of the times, and at most 8.

    Returns
    -------
    Evaluation, or Backtest with `time`
    """
    is_estimator = isinstance(model, LifelongRegressor | LifelongClassifier)
    if not is_estimator or (model.task is None and model.time is None):
        raise InputError("evaluate needs a LifelongRegressor or LifelongClassifier with a task=")
    for name, value in ("horizon", horizon), ("censored", censored):
        if value is not None and model.time is None:
            raise InputError(Setting(name), " is for a model with a ", Setting("time"))
    model, table, classes = in_memory(model, X, y, sample_weight, censored)
    target = str(getattr(y, "name", None) or "the target")
    if model.time is not None:
        return backtest(model, table, classes, horizon, target)
    trial = Trial(model, Terms.of(model, classes, [table]), len(table.y))
    trial.learn(table)
    return trial.evaluation(target)


def evaluate_file(
    table: str | os.PathLike[str],
    options: TableOptions,
    *,
    method: str = DEFAULT,
    experts: str | Sequence[str] | None = None,
    seed: int = 0,
    n_seeds: int | None = None,
    horizon: int | None = None,
    n_jobs: int | None = None,
    strict: bool = True,
    mapper: Mapper = map,
    watch: Watch = unwatched,
) -> Any:
    """Evaluate on a file, in its own order or in `n_seeds` shuffled orders of its tasks.

    The default method, in the file's order, never holds the whole table in memory. With a time
    column the result is a `Backtest`, which does.
    """
    choice(method, "the method", (DEFAULT, *METHODS))
    given = {"experts": experts} | {flag: getattr(options, flag) for flag in _DEFAULT_ONLY}
    if method != DEFAULT and (flag := next(filter(given.get, given), None)):
        raise InputError(Setting(flag), f" is for the default method, not for {method}")
    if options.time is None and horizon is not None:
        raise InputError(Setting("horizon"), " needs ", Setting("time"))
    if options.time is not None and n_seeds is not None:
        raise InputError(
            Setting("seeds"),
            " shuffles the tasks, and a backtest goes by ",
            Setting("time"),
            ": drop one",
        )
    choose_pool(experts or "all")
    n_runs = 1 if n_seeds is None else count(n_seeds, "the number of seeds")
    if n_jobs == 0 or not 0 <= seed <= 2**32 - n_runs:
        raise InputError(Setting("n_jobs"), " cannot be 0, and seeds run from 0 to 4294967295")
    with ExitStack() as stack:
        with watch("Checking", None) as advance:
            opening = open_for_learning(table, options, most_features=MAX_COLUMNS, advance=advance)
            data = stack.enter_context(opening)
        if method != DEFAULT and (n_classes := len(data.schema.classes)) > 2:
            raise InputError(f"{method} takes numbers or two classes, not {n_classes} classes")
        model = new_model(
            data.schema, options, experts=experts or "all", random_state=seed, n_jobs=n_jobs
        )
        stack.enter_context(data.naming_lines())
        if data.times:
            with watch("Forecasting", data.n_rows) as advance:
                return backtest_file(model.set_params(strict=strict), data, horizon, advance)
        if method != DEFAULT:  # these are linear in the features, under squared error or log loss
            model.set_params(
                experts="linear", **{} if data.schema.classes else {"family": "gaussian"}
            )
        terms = Terms.of(model, data.schema.classes, data.batches())
        entry, notes = Entry(method, model, data.schema, terms), reading_notes(data)
        if n_seeds is None:
            with watch("Evaluating", data.n_rows) as advance:
                runs = [_run(entry, data.batches(), data.n_rows, (), advance)]
        else:
            run = partial(run_shuffled, entry, joined(list(data.batches())))
            runs = over_seeds(run, seed, n_seeds, mapper, watch)
    details = runs[0][1] | {"notes": (*runs[0][1]["notes"], *notes)}
    return summarise([card for card, _ in runs], details)


def backtest_file(
    model: Estimator, data: Dataset, horizon: int | None, advance: Advance
) -> Backtest:
    table, schema = joined(list(data.batches())), data.schema
    found = backtest(model, table, schema.classes, horizon, target_name(schema), advance)
    return replace(found, notes=(*found.notes, *reading_notes(data)))


def target_name(schema: Schema) -> str:
    assert schema.target is not None
    return schema.target.name


def reading_notes(data: Dataset) -> list[Any]:
    """Return, as sentences, what a reader of the figures should know about the file."""
    dropped = [f"Rows with no target were dropped: {data.n_dropped:,}."] if data.n_dropped else []
    notes = data.notes + data.advice
    return [*dropped, *(HeadstartWarning("On reading the table: ", *x.args, ".") for x in notes)]


def run_shuffled(entry: Entry, table: TableBatch, seed: int) -> _Run:
    """Run the tasks whole, in an order drawn from `seed`. A task's rows keep their order."""
    codes, labels = as_labels(table.tasks)
    groups, rng = rows_by_task(codes), np.random.default_rng(seed)
    order = np.concatenate([groups[task] for task in rng.permutation(len(groups))])
    entry = replace(entry, model=clone(entry.model).set_params(random_state=seed))
    return _run(entry, [part(table, order)], len(order), list(map(str, labels)), lambda n: None)


def _run(
    entry: Entry, batches: Iterable[TableBatch], n_rows: int, tasks: Sequence[str], advance: Advance
) -> _Run:
    if entry.method != DEFAULT:
        return _run_published(entry, joined(list(batches)), tasks, advance)
    trial = Trial(entry.model, entry.terms, n_rows, tasks)
    for batch in batches:
        trial.learn(batch, advance)
    return trial.race.card, trial.details(target_name(entry.schema))


def _run_published(entry: Entry, table: TableBatch, tasks: Sequence[str], advance: Advance) -> _Run:
    codes, labels = as_labels(table.tasks)
    order = np.concatenate(rows_by_task(codes))
    table, classes = part(table, order), entry.schema.classes
    x = design(table)[1][:, 1:]
    run = run_method(
        entry.method,
        standardised(x, slice(None))[0],
        np.asarray(table.y == classes[1] if classes else table.y, float),
        codes[order],
        two_class=bool(classes),
        seed=entry.model.get_params()["random_state"],
    )
    own = np.column_stack([1 - run.predictions, run.predictions]) if classes else run.predictions
    race = Race(entry.method, entry.model, entry.terms, tasks)
    for rows in steps(len(order), 0, len(order)):
        race.run(part(table, rows), own[rows])
        advance(len(own[rows]))
    note = (
        f"{entry.method} takes whole tasks, so rows were grouped by task for all three methods. "
        "Its features were standardised over the whole table, without the target."
    )
    return race.card, {
        "target": target_name(entry.schema),
        "family": entry.terms.family,
        "n_rows": len(order),
        "n_tasks": len(labels),
        "certificate": run.certificate,
        "notes": (note,),
    }
