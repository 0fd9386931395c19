"""Feed rows to a model and to the two baselines, and score each row before it is learned."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from headstart._results.evaluation import BASELINES, LEVEL, WEIGHTS_AFTER, Evaluation, Trace
from headstart._utils.arrays import Floats, Ints
from headstart.aggregation.certificate import Certificate
from headstart.predict import LifelongClassifier
from headstart.predict.families.registry import AUTO
from headstart.predict.preprocessing.labels import LabelIndex, enrol_tasks
from headstart.tables.dataset import TableBatch
from headstart.tables.frames import CheckedColumns
from headstart.workflows.evaluation.scores import (
    LastValue,
    OutsideScores,
    Scorecard,
    Truth,
    outside_columns,
    summarise,
)
from headstart.workflows.evaluation.terms import Terms, is_fitted, learning_arguments, weights_of
from headstart.workflows.evaluation.views import basis_of, unusual_tasks
from headstart.workflows.progress import Advance
from headstart.workflows.tabular.batches import joined, naming_rows, part
from headstart.workflows.tabular.models import Estimator, grouping_of

_N_STEPS = 60
_GROWTH = 1 / 12
_SAMPLE_CELLS = 2_000_000


def steps(n_rows: int, n_done: int, n_in_all: int) -> Iterator[slice]:
    """Cut a batch into steps, small enough that a model refits as it would row by row."""
    first, longest = 0, -(-n_in_all // _N_STEPS)
    while first < n_rows:
        size = max(int((n_done + first) * _GROWTH), 1)
        last = min(first + min(size, longest), n_rows)
        yield slice(first, last)
        first = last


def predict_then_learn(
    model: Estimator, batch: TableBatch, terms: Terms
) -> tuple[Floats, Floats | None]:
    """Return the predictions and, for a numeric target, their intervals."""
    x, arguments = batch.x, learning_arguments(batch, terms.classes)
    if model.task is None:
        # An estimator needs a column, even an empty one.
        ids = x.schema.task_names if x.schema else ()
        others = {name: column for name, column in x.items() if name not in ids}
        x = CheckedColumns(others or {terms.task: np.full(len(batch.y), np.nan)}, x.schema)
    with naming_rows(batch):
        if isinstance(model, LifelongClassifier):
            return model.predict_then_learn(x, batch.y, **arguments), None
        prediction, *interval = model.predict_then_learn(x, batch.y, level=LEVEL, **arguments)
    return prediction, np.array(interval)


class Race:
    """Baselines with the settings of `like`, and the scores of `method` against them.

    `tasks` numbers those tasks first, so that runs in different orders agree.
    """

    def __init__(
        self, method: str, like: Estimator, terms: Terms, tasks: Sequence[str] = ()
    ) -> None:
        self.terms, self.tasks = terms, LabelIndex.of(tasks)
        self.card, self.last_value = Scorecard(method, terms.metric), LastValue(method)
        self._baselines = terms.baselines(like)
        self.outside = OutsideScores(terms.metric)

    def rows_seen(self, batch: TableBatch) -> Ints:
        return _rows_seen(self._baselines[0], batch)

    def run(self, batch: TableBatch, prediction: Floats, interval: Floats | None = None) -> Truth:
        """Score the method's `prediction`, unless it is NaN, and let the baselines learn."""
        terms = self.terms
        self.tasks, tasks = enrol_tasks(self.tasks, batch.tasks, len(batch.y), terms.task)
        seen = self.rows_seen(batch) + _earlier_copies(tasks)
        others = [predict_then_learn(model, batch, terms)[0] for model in self._baselines]
        truth = Truth(tasks, seen, terms.targets(batch), terms.exposures(batch), weights_of(batch))
        self.card.add(truth, [prediction, *others], interval)
        if not terms.classes:
            self.last_value.add(truth, prediction)
        return truth


class Trial:
    """A copy of `model`, fitted or not, raced over `n_rows` rows that come in batches.

    Tasks that the model already knows are learned and not compared: the baselines lack their past.
    """

    def __init__(
        self, model: Estimator, terms: Terms, n_rows: int, tasks: Sequence[str] = ()
    ) -> None:
        self.race = Race("headstart", model, terms, tasks)
        self._model = deepcopy(model) if is_fitted(model) else terms.fresh(model)
        self._n_rows, self._n_done = n_rows, 0
        self._n_earlier = model.n_rows_ if is_fitted(model) else 0
        self._chose_family = getattr(model, "family", None) == AUTO and not self._n_earlier
        self._moments: list[tuple[int, Certificate, dict[str, float]]] = []
        self._sample: list[TableBatch] = []
        self._thinning, self._rng = 1, np.random.default_rng(0)
        if self._n_earlier:
            self._note_moment()

    def learn(self, batch: TableBatch, advance: Advance = lambda n_rows: None) -> None:
        """Learn the next batch, in steps."""
        batch = self.race.terms.counting(batch)
        self._thinning = -(-self._n_rows * len(batch.x) // _SAMPLE_CELLS)
        # At random: every nth row would miss most tasks, where they take turns.
        draws = self._rng.integers(self._thinning, size=len(batch.y))
        self._sample.append(part(batch, np.flatnonzero(draws == 0)))
        for rows in steps(len(batch.y), self._n_earlier + self._n_done, self._n_rows):
            step = part(batch, rows)
            is_old = _rows_seen(self._model, step) > self.race.rows_seen(step)
            prediction, interval = predict_then_learn(self._model, step, self.race.terms)
            prediction[is_old] = np.nan
            truth = self.race.run(step, prediction, interval)
            self.race.outside.add(truth, prediction, outside_columns(self._model, step))
            self._n_done += len(step.y)
            self._note_moment()
            advance(len(step.y))

    def evaluation(self, target: str) -> Evaluation:
        return summarise([self.race.card], self.details(target))

    def details(self, target: str) -> dict[str, Any]:
        """Return the fields of an `Evaluation` that do not come from the scorecard."""
        notes = self._continuation() if self._n_earlier else []
        family = self.race.terms.family
        if self._chose_family and family != "gaussian":
            notes.append(f"The {family} family was chosen from the table, for all three methods.")
        if self._thinning > 1:
            notes.append(f"The unusual tasks are found on one row in {self._thinning:,}.")
        counts, certificates, weights = zip(*self._moments, strict=True)
        return {
            "target": target,
            "family": family,
            "last_value": self.race.last_value.comparison(),
            "outside": self.race.outside.comparisons(),
            "n_rows": self._n_done,
            "n_tasks": self.race.tasks.size,
            "n_earlier": self._n_earlier,
            "certificate": certificates[-1],
            "trace": Trace(
                n_rows=np.array(counts),
                regret=np.array([certificate.regret for certificate in certificates]),
                bound=np.array([certificate.bound for certificate in certificates]),
                weights={name: np.array([each[name] for each in weights]) for name in weights[0]},
            ),
            "notes": tuple(notes),
            **self._views(),
        }

    def _views(self) -> dict[str, Any]:
        if not self._sample:
            return {}
        given = self._model, joined(self._sample)
        return {
            "grouping": grouping_of(self._model),
            "basis": basis_of(*given),
            "unusual": unusual_tasks(*given),
        }

    def _note_moment(self) -> None:
        model = self._model
        weights = model.expert_weights(WEIGHTS_AFTER)
        self._moments.append((model.n_rows_, model.certificate(), weights))

    def _continuation(self) -> list[str]:
        """Say what the figures cover, and compare with the experts that remember everything."""
        notes = [
            f"The model had already learned {self._n_earlier:,} rows. Errors and intervals cover "
            "only this table's rows of tasks that were new to it. Both baselines start from "
            "nothing at this table, which handicaps pooling. Regret, weights and the basis "
            "reflect all that the model has learned. Unusual tasks are sought in this table."
        ]
        before, after = self._moments[0][1], self._moments[-1][1]
        if self._n_done and set(BASELINES) <= after.expert_losses.keys():
            alone, pooled = (after.expert_losses[b] - before.expert_losses[b] for b in BASELINES)
            notes.append(
                f"Over all {self._n_done:,} rows of this table the model's loss, as its "
                f"certificate counts it, was {after.loss - before.loss:,.1f}. Its own experts, "
                f"which remember the earlier rows, lost {alone:,.1f} by learning alone and "
                f"{pooled:,.1f} by pooling."
            )
        return notes


def _rows_seen(model: Estimator, batch: TableBatch) -> Ints:
    return model.rows_seen(batch.x) if is_fitted(model) else np.zeros(len(batch.y), np.int64)


def _earlier_copies(codes: Ints) -> Ints:
    """Return how many times each code has come before."""
    order = np.argsort(codes, kind="stable")
    copies = np.empty_like(order)
    copies[order] = np.arange(len(codes)) - codes[order].searchsorted(codes[order])
    return copies
