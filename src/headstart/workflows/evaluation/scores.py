"""Add up errors by task and by rows seen, in memory that does not grow with the rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headstart._results.evaluation import (
    BASELINES,
    MILESTONES,
    ClassCalibration,
    Comparison,
    ErrorCurve,
    Evaluation,
    is_clear,
)
from headstart._utils.arrays import Floats, Ints

# Spans of rows seen, with both ends included: each milestone, the early rows, all rows.
_SPANS = np.array([*((k, k) for k in MILESTONES), (0, MILESTONES[-1]), (0, np.inf)])
_BIN_STARTS = np.append(np.arange(12), np.ceil(12 * 2 ** np.arange(0, 40, 0.5)))
_N_CHANCES = 10
_LEAST_CHANCE = 1e-15


class Scorecard:
    """Running sums for one method and the baselines. A numeric target has no `classes`."""

    def __init__(self, method: str, *, classes: bool) -> None:
        self.methods, self.classes = (method, *BASELINES), classes
        # The last axis holds a count of rows, then each method's summed loss.
        self._by_task = np.zeros((0, len(_SPANS), 1 + len(self.methods)))
        self._by_seen = np.zeros((len(_BIN_STARTS), 1 + len(self.methods)))
        self._seen = np.zeros(len(_BIN_STARTS))
        self._covered = np.zeros((len(_BIN_STARTS), 2))  # intervals, and hits
        self._chances = np.zeros((_N_CHANCES, 3))  # rows, stated chances, and hits

    def add(
        self,
        tasks: Ints,
        seen: Ints,
        y: Floats,
        predictions: Sequence[Floats],
        interval: Floats | None = None,
    ) -> None:
        """Count the rows that every method predicted.

        With classes, `y` holds positions and a prediction is a row of probabilities. `interval`
        is the first method's low and high, (2, n_rows).
        """
        losses = np.column_stack([np.ones(len(y)), *(self._loss(p, y) for p in predictions)])
        kept = ~np.isnan(losses).any(axis=1)
        tasks, seen, y, losses = tasks[kept], seen[kept], y[kept], losses[kept]
        self._make_room(tasks.max(initial=-1) + 1)
        for span, (first, last) in enumerate(_SPANS):
            inside = (first <= seen) & (seen <= last)
            np.add.at(self._by_task[:, span], tasks[inside], losses[inside])
        bins, ones = _BIN_STARTS.searchsorted(seen, side="right") - 1, losses[:, 0]
        np.add.at(self._by_seen, bins, losses)
        np.add.at(self._seen, bins, seen)
        if interval is not None:
            low, high = interval[:, kept]
            np.add.at(self._covered, bins, np.column_stack([ones, (low <= y) & (y <= high)]))
        if self.classes:
            chances = predictions[0][kept]
            stated, right = chances.max(axis=1), chances.argmax(axis=1) == y
            bins = np.minimum(stated * _N_CHANCES, _N_CHANCES - 1).astype(int)
            np.add.at(self._chances, bins, np.column_stack([ones, stated, right]))

    def _loss(self, prediction: Floats, y: Floats) -> Floats:
        if not self.classes:
            return (prediction - y) ** 2
        chance = prediction[np.arange(len(y)), y.astype(int)]
        return np.asarray(-np.log(np.maximum(chance, _LEAST_CHANCE)))

    def _make_room(self, n_tasks: int) -> None:
        if n_tasks > len(self._by_task):
            spare = max(n_tasks - len(self._by_task), len(self._by_task) // 2)
            self._by_task = np.pad(self._by_task, ((0, spare), (0, 0), (0, 0)))

    def _errors(self, sums: Floats) -> dict[str, Any]:
        means = sums[1:] / sums[0]
        return dict(zip(self.methods, means if self.classes else np.sqrt(means), strict=True))

    def _compare(self, span: int) -> Comparison | None:
        sums = self._by_task[self._by_task[:, span, 0] > 0, span]
        if not len(sums):
            return None
        errors = {method: float(error) for method, error in self._errors(sums.sum(axis=0)).items()}
        own, saved, clear = errors[self.methods[0]], {}, {}
        for column, baseline in enumerate(BASELINES, 2):
            saved[baseline] = 1 - own / errors[baseline] if errors[baseline] else 0.0
            clear[baseline] = is_clear(saved[baseline], sums[:, 1], sums[:, column])
        return Comparison(n_tasks=len(sums), errors=errors, saved=saved, clear=clear)

    def _curve(self, n_runs: int) -> ErrorCurve:
        used = self._by_seen[:, 0] > 0
        counts, (intervals, hits) = self._by_seen[used, 0], self._covered[used].T
        return ErrorCurve(
            rows_seen=self._seen[used] / counts,
            n_rows=np.ceil(counts / n_runs).astype(np.int64),
            errors=self._errors(self._by_seen[used].T),
            coverage=hits / intervals if intervals.any() else None,
        )

    def _calibration(self, n_runs: int) -> ClassCalibration | None:
        counts, stated, right = self._chances[self._chances[:, 0] > 0].T
        if not len(counts):
            return None
        n_rows = np.ceil(counts / n_runs).astype(np.int64)
        return ClassCalibration(stated=stated / counts, observed=right / counts, n_rows=n_rows)


def summarise(cards: Sequence[Scorecard], details: Mapping[str, Any]) -> Evaluation:
    """Pool runs that number their tasks alike. `details` holds the record's other fields."""
    total = Scorecard(cards[0].methods[0], classes=cards[0].classes)
    for card in cards:
        total._make_room(len(card._by_task))
        total._by_task[: len(card._by_task)] += card._by_task
        total._by_seen += card._by_seen
        total._seen += card._seen
        total._covered += card._covered
        total._chances += card._chances
    *after, early, overall = map(total._compare, range(len(_SPANS)))
    intervals, hits = total._covered.sum(axis=0)
    return Evaluation(
        method=total.methods[0],
        metric="log loss" if total.classes else "RMSE",
        n_scored=int(cards[0]._by_seen[:, 0].sum()),
        after={k: span for k, span in zip(MILESTONES, after, strict=True) if span},
        early=early,
        overall=overall,
        runs=[run.errors for card in cards if (run := card._compare(-1))],
        curve=total._curve(len(cards)),
        coverage=float(hits / intervals) if intervals else None,
        calibration=total._calibration(len(cards)),
        **details,
    )
