"""ELLA under the protocol of Ruvolo and Eaton (2013), beside each task alone and the default.

Each run halves every task at random, presents the first halves in a random order, and scores the
second halves task by task. Settings are chosen on a held-out third of the first halves.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from scipy.stats import rankdata

from headstart._results.reproductions import BY_ELLA, EACH_ALONE, EllaExperiment
from headstart._utils.arrays import Floats, Ints
from headstart.errors import InputError
from headstart.predict import ELLA
from headstart.predict.preprocessing.encoder import MAX_COLUMNS
from headstart.predict.published.ella import MAX_BASIS_ENTRIES, fit_alone
from headstart.tables.columns import as_labels
from headstart.tables.dataset import TableBatch
from headstart.tables.loading import open_for_learning
from headstart.tables.options import TableOptions
from headstart.tables.schema import Schema
from headstart.workflows.evaluation.published import rows_by_task
from headstart.workflows.parallel import Mapper, over_seeds
from headstart.workflows.progress import Watch, unwatched
from headstart.workflows.tabular.batches import design, joined, part, standardised
from headstart.workflows.tabular.models import columns_of, new_model

Predictor = Callable[[int, Ints], Floats]  # from a task and some of its rows

_N_ATOMS = (1, 2, 3, 5, 10)
_RIDGES = tuple(math.exp(power) for power in (-5, -2, 1, 4))
_SPARSITIES = (1e-5, 1e-2)  # the paper does not state its own
_TASK_RIDGES = (0.01, 0.1, 1.0, 10.0, 100.0)
_LEAST_ROWS = 4  # a task needs one to validate on, one to fit and two to score


@dataclass(frozen=True)
class LoadedTable:
    """A table in memory: as the default estimator takes it, and as numbers."""

    schema: Schema
    batch: TableBatch
    x: Floats
    y: Floats
    tasks: list[Ints]
    n_small_tasks: int


def read_table(path: str | os.PathLike[str], options: TableOptions) -> LoadedTable:
    """Read a regression or two-class table."""
    with open_for_learning(path, options, most_features=MAX_COLUMNS) as data:
        batch, schema = joined(list(data.batches())), data.schema
    if len(schema.classes) > 2:
        raise InputError(f"ELLA takes numbers or two classes, not {len(schema.classes)} classes")
    y = np.asarray(batch.y == schema.classes[1] if schema.classes else batch.y, float)
    groups = rows_by_task(as_labels(batch.tasks)[0])
    tasks = [rows for rows in groups if len(rows) >= _LEAST_ROWS]
    if not tasks:
        raise InputError(f"no task has the {_LEAST_ROWS} rows that it takes to split one")
    x = design(batch)[1]
    return LoadedTable(schema, batch, x, y, tasks, len(groups) - len(tasks))


def _score(table: LoadedTable, held_out: list[Ints], predict: Predictor) -> float:
    """Return the mean over tasks of the RMSE, or of the AUC where a task shows both classes."""
    scores = []
    for task, rows in enumerate(held_out):
        predictions, y = predict(task, rows), table.y[rows]
        if not table.schema.classes:
            scores.append(np.sqrt(np.mean((predictions - y) ** 2)))
        elif 0 < (n_ones := y.sum()) < len(y):
            wins = rankdata(predictions) @ y - n_ones * (n_ones + 1) / 2
            scores.append(wins / (n_ones * (len(y) - n_ones)))
    return float(np.mean(scores)) if scores else math.nan


def run_once(table: LoadedTable, seed: int) -> tuple[dict[str, float], dict[str, float]]:
    """Return each method's score on one split, and the settings that ELLA chose."""
    rng, two_class = np.random.default_rng(seed), bool(table.schema.classes)
    shuffled = [rng.permutation(table.tasks[t]) for t in rng.permutation(len(table.tasks))]
    train, test = [r[: len(r) // 2] for r in shuffled], [r[len(r) // 2 :] for r in shuffled]
    x = standardised(table.x, np.concatenate(train))[0]
    x[:, 0], loss = 1.0, "logistic" if two_class else "squared"
    y, centre, unit = standardised(table.y, np.concatenate(train))
    if two_class:
        y = 2 * table.y - 1

    def alone(tasks: list[Ints], *, ridge: float) -> Predictor:
        coefs = [fit_alone(x[rows], y[rows], loss, ridge) for rows in tasks]
        return lambda task, rows: centre + unit * (x[rows] @ coefs[task])

    def ella(tasks: list[Ints], **settings: Any) -> Predictor:
        model = ELLA(n_features=x.shape[1], loss=loss, intercept=False, **settings)
        for task, rows in enumerate(tasks):
            model.learn_task(x[rows], y[rows], task=task)
        return lambda task, rows: centre + unit * model.predict(x[rows], task=task)

    def tuned(fit: Callable[..., Predictor], grid: Sequence[dict[str, Any]]) -> dict[str, Any]:
        checked = [rows[: max(len(rows) // 3, 1)] for rows in train]
        fitted = [rows[max(len(rows) // 3, 1) :] for rows in train]
        scores = np.array([_score(table, checked, fit(fitted, **settings)) for settings in grid])
        return grid[int(np.argmax(scores) if two_class else np.argmin(scores))]

    most_atoms = max(min(len(train) // 4, MAX_BASIS_ENTRIES // x.shape[1]), 1)
    grid = [
        {"n_atoms": n_atoms, "ridge": ridge, "sparsity": sparsity}
        for n_atoms, ridge, sparsity in product(_N_ATOMS, _RIDGES, _SPARSITIES)
        if n_atoms <= most_atoms
    ]
    chosen, own = tuned(ella, grid), tuned(alone, [{"ridge": ridge} for ridge in _TASK_RIDGES])
    scores = {
        EACH_ALONE: _score(table, test, alone(train, **own)),
        BY_ELLA: _score(table, test, ella(train, **chosen)),
        "headstart's default": _score(table, test, _default(table, train, test, seed)),
    }
    if math.isnan(scores[BY_ELLA]):
        raise InputError("no task's held-out half shows both classes, so there is no AUC to take")
    return scores, chosen


def _default(table: LoadedTable, train: list[Ints], test: list[Ints], seed: int) -> Predictor:
    model, held_out = new_model(table.schema, random_state=seed), np.concatenate(test)
    batch = part(table.batch, np.concatenate(train))
    classes = {"classes": table.schema.classes} if table.schema.classes else {}
    model.partial_fit(columns_of(table.schema, batch), batch.y, **classes)
    predictions, queries = np.zeros(len(table.y)), part(table.batch, held_out).x
    if table.schema.classes:
        column = list(model.classes_).index(table.schema.classes[1])
        predictions[held_out] = model.predict_proba(queries)[:, column]
    else:
        predictions[held_out] = model.predict(queries)
    return lambda task, rows: predictions[rows]


def reproduce_ella(
    table: LoadedTable,
    *,
    n_runs: int = 10,
    seed: int = 0,
    mapper: Mapper = map,
    watch: Watch = unwatched,
) -> EllaExperiment:
    """Score the three methods on `n_runs` splits, with seeds from `seed` on."""
    runs = over_seeds(partial(run_once, table), seed, n_runs, mapper, watch)
    return EllaExperiment(
        metric="AUC" if table.schema.classes else "RMSE",
        n_tasks=len(table.tasks),
        n_rows=sum(map(len, table.tasks)),
        n_small_tasks=table.n_small_tasks,
        scores={method: np.array([run[method] for run, _ in runs]) for method in runs[0][0]},
        settings=[settings for _, settings in runs],
    )
