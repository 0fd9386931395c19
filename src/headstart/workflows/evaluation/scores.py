"""Add up errors by task and by rows seen, in memory that does not grow with the rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from headstart._results.evaluation import (
    BASELINES,
    LAST_VALUE,
    MILESTONES,
    ClassCalibration,
    Comparison,
    ErrorCurve,
    Evaluation,
    is_clear,
)
from headstart._utils.arrays import Floats, Ints
from headstart.tables.dataset import TableBatch
from headstart.workflows.evaluation.metrics import BRIER, LOG_LOSS, MAE, RMSE, Metric
from headstart.workflows.tabular.models import Estimator

# Spans of rows seen, with both ends included: each milestone, the early rows, the later, and all.
_SPANS = np.array([*((k, k) for k in MILESTONES), (0, MILESTONES[-1]), (1, np.inf), (0, np.inf)])
_BIN_STARTS = np.append(np.arange(12), np.ceil(12 * 2 ** np.arange(0, 40, 0.5)))
_N_CHANCES = 10


class Truth(NamedTuple):
    """What some rows turned out to be. With classes, `y` holds positions."""

    tasks: Ints
    seen: Ints
    y: Floats
    exposure: Floats
    weight: Floats


class Scorecard:
    """Running sums for one method and the baselines."""

    def __init__(self, method: str, metric: Metric) -> None:
        self.methods, self.metric = (method, *BASELINES), metric
        # The last axis holds the rows' weight, then each method's weighted loss.
        self._by_task = np.zeros((0, len(_SPANS), 1 + len(self.methods)))
        self._by_seen = np.zeros((len(_BIN_STARTS), 1 + len(self.methods)))
        self._seen = np.zeros((len(_BIN_STARTS), 2))  # rows, and the sum of their rows seen
        self._covered = np.zeros((len(_BIN_STARTS), 2))  # intervals, and hits
        self._chances = np.zeros((_N_CHANCES, 3))  # rows, stated chances, and hits

    def add(
        self, truth: Truth, predictions: Sequence[Floats], interval: Floats | None = None
    ) -> None:
        """Count the rows that every method predicted.

        With classes, a prediction is a row of probabilities. `interval` is the first method's low
        and high, (2, n_rows).
        """
        each = [self.metric.loss(truth.y, p, truth.exposure) for p in predictions]
        losses = truth.weight[:, None] * np.column_stack([np.ones(len(truth.y)), *each])
        kept = ~np.isnan(losses).any(axis=1)
        tasks, seen, y, losses = truth.tasks[kept], truth.seen[kept], truth.y[kept], losses[kept]
        self._make_room(tasks.max(initial=-1) + 1)
        for span, (first, last) in enumerate(_SPANS):
            inside = (first <= seen) & (seen <= last)
            np.add.at(self._by_task[:, span], tasks[inside], losses[inside])
        bins, ones = _BIN_STARTS.searchsorted(seen, side="right") - 1, np.ones(len(y))
        np.add.at(self._by_seen, bins, losses)
        np.add.at(self._seen, bins, np.column_stack([ones, seen]))
        if interval is not None:
            low, high = interval[:, kept]
            np.add.at(self._covered, bins, np.column_stack([ones, (low <= y) & (y <= high)]))
        if self.metric == LOG_LOSS:
            chances = predictions[0][kept]
            stated, right = chances.max(axis=1), chances.argmax(axis=1) == y
            bins = np.minimum(stated * _N_CHANCES, _N_CHANCES - 1).astype(int)
            np.add.at(self._chances, bins, np.column_stack([ones, stated, right]))

    def _make_room(self, n_tasks: int) -> None:
        if n_tasks > len(self._by_task):
            spare = max(n_tasks - len(self._by_task), len(self._by_task) // 2)
            self._by_task = np.pad(self._by_task, ((0, spare), (0, 0), (0, 0)))

    def _compare(self, span: int) -> Comparison | None:
        return compare(self.methods, self.metric, self._by_task[:, span])

    def _curve(self, n_runs: int) -> ErrorCurve:
        used = self._by_seen[:, 0] > 0
        (counts, seen), (intervals, hits) = self._seen[used].T, self._covered[used].T
        weights, *losses = self._by_seen[used].T
        return ErrorCurve(
            rows_seen=seen / counts,
            n_rows=np.ceil(counts / n_runs).astype(np.int64),
            errors=dict(zip(self.methods, self.metric.error(losses / weights), strict=True)),
            coverage=hits / intervals if intervals.any() else None,
        )

    def _calibration(self, n_runs: int) -> ClassCalibration | None:
        counts, stated, right = self._chances[self._chances[:, 0] > 0].T
        if not len(counts):
            return None
        n_rows = np.ceil(counts / n_runs).astype(np.int64)
        return ClassCalibration(stated=stated / counts, observed=right / counts, n_rows=n_rows)


class LastValue:
    """Sets a method against repeating each task's previous row, which is hard to beat on a series.

    The error is RMSE in every family, since a deviance cannot score a last value of 0.
    """

    def __init__(self, method: str) -> None:
        self._methods = method, LAST_VALUE
        self._by_task = np.zeros((0, 4))  # the weight, two losses, and the last target's rate

    def add(self, truth: Truth, prediction: Floats) -> None:
        if (lacking := truth.tasks.max() + 1 - len(self._by_task)) > 0:
            self._by_task = np.pad(self._by_task, ((0, lacking), (0, 0)))
        order = np.argsort(truth.tasks, kind="stable")
        tasks, seen, y, exposure, weight = Truth._make(each[order] for each in truth)
        rates, changes = y / exposure, np.flatnonzero(np.diff(tasks))
        firsts, lasts = np.append(0, changes + 1), np.append(changes, len(tasks) - 1)
        previous = np.roll(rates, 1)
        previous[firsts] = self._by_task[tasks[firsts], -1]
        self._by_task[tasks[lasts], -1] = rates[lasts]
        squares = (np.column_stack([prediction[order], previous * exposure]) - y[:, None]) ** 2
        kept = (seen > 0) & ~np.isnan(squares[:, 0])
        sums = np.column_stack([weight, weight[:, None] * squares])
        np.add.at(self._by_task[:, :-1], tasks[kept], sums[kept])

    def comparison(self) -> Comparison | None:
        return compare(self._methods, RMSE, self._by_task[:, :-1])


class OutsideScores:
    """Sets headstart against each outside column, in the rows where both have a prediction.

    A deviance cannot score every number that a column may hold, so numbers have their RMSE.
    """

    def __init__(self, metric: Metric) -> None:
        self._metric = BRIER if metric in (LOG_LOSS, BRIER) else MAE if metric == MAE else RMSE
        self._by_task: dict[str, Floats] = {}

    def add(self, truth: Truth, prediction: Floats, columns: Mapping[str, Floats]) -> None:
        for name, own in columns.items():
            own = np.column_stack([1 - own, own]) if prediction.ndim == 2 else own
            each = [self._metric.loss(truth.y, p, truth.exposure) for p in (prediction, own)]
            losses = truth.weight[:, None] * np.column_stack([np.ones(len(own)), *each])
            sums, kept = self._by_task.get(name, losses[:0]), np.isfinite(losses).all(axis=1)
            sums = np.pad(sums, ((0, max(truth.tasks.max(initial=0) + 1 - len(sums), 0)), (0, 0)))
            np.add.at(sums, truth.tasks[kept], losses[kept])
            self._by_task[name] = sums

    def comparisons(self) -> dict[str, Comparison]:
        found = {
            name: compare(["headstart", name], self._metric, sums)
            for name, sums in self._by_task.items()
        }
        return {name: each for name, each in found.items() if each}


def outside_columns(model: Estimator, batch: TableBatch) -> dict[str, Floats]:
    """Return the columns of a batch that a fitted model takes as other models' predictions."""
    pipeline = model.pipeline
    if not (columns := pipeline.model.encoder.outside) or len(getattr(model, "classes_", ())) > 2:
        return {}
    values = pipeline.rows(pipeline.frame(batch.x)).values
    return {pipeline.model.encoder.sources[j].name: values[:, j] for j in columns}


def compare(methods: Sequence[str], metric: Metric, sums: Floats) -> Comparison | None:
    """Set the first method against the others. `sums` has each task's weight, then its losses."""
    sums = sums[sums[:, 0] > 0]
    if not len(sums):
        return None
    means = sums[:, 1:].sum(axis=0) / sums[:, 0].sum()
    errors = dict(zip(methods, metric.error(means).tolist(), strict=True))
    own, saved, clear = errors[methods[0]], {}, {}
    for column, baseline in enumerate(methods[1:], 2):
        saved[baseline] = 1 - own / errors[baseline] if errors[baseline] else 0.0
        clear[baseline] = is_clear(saved[baseline], sums[:, 1], sums[:, column])
    return Comparison(n_tasks=len(sums), errors=errors, saved=saved, clear=clear)


def summarise(cards: Sequence[Scorecard], details: Mapping[str, Any]) -> Evaluation:
    """Pool runs that number their tasks alike. `details` holds the record's other fields."""
    total = Scorecard(cards[0].methods[0], cards[0].metric)
    for card in cards:
        total._make_room(len(card._by_task))
        total._by_task[: len(card._by_task)] += card._by_task
        total._by_seen += card._by_seen
        total._seen += card._seen
        total._covered += card._covered
        total._chances += card._chances
    *after, early, later, overall = map(total._compare, range(len(_SPANS)))
    intervals, hits = total._covered.sum(axis=0)
    return Evaluation(
        method=total.methods[0],
        metric=total.metric.name,
        n_scored=int(cards[0]._seen[:, 0].sum()),
        after={k: span for k, span in zip(MILESTONES, after, strict=True) if span},
        early=early,
        later=later,
        overall=overall,
        runs=[run.errors for card in cards if (run := card._compare(-1))],
        curve=total._curve(len(cards)),
        coverage=float(hits / intervals) if intervals else None,
        calibration=total._calibration(len(cards)),
        **details,
    )
