"""A hierarchical model that sees hundreds of columns through a few directions.

A row is forecast through directions that were fitted before it came, so the certificate holds. New
directions make every summary meaningless, so all are rebuilt from the kept rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.threads import one_blas_thread
from headstart.aggregation.certificate import Certificate
from headstart.errors import InputError
from headstart.predict.families.base import Family
from headstart.predict.hierarchical import reindex
from headstart.predict.hierarchical.model import Feed, HierarchicalModel
from headstart.predict.hierarchical.reduction.columns import WideColumns
from headstart.predict.hierarchical.reduction.directions import Directions, working_targets
from headstart.predict.hierarchical.reduction.matrices import dense
from headstart.predict.hierarchical.reservoir import RowSample
from headstart.predict.hierarchical.state import Shared, TaskStates
from headstart.predict.hierarchical.training import refitted
from headstart.predict.inspection.coefficients import population, task_coefficients
from headstart.predict.inspection.shapley import shares_of
from headstart.predict.model import Coefficients, Fixed, Marginals, Predictive, Shares, Table
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling
from headstart.tables.columns import Column


@dataclass(frozen=True)
class ReducedModel:
    """The wide columns, and the model whose first features are their directions."""

    tag: ClassVar[str] = "reduced"

    wide: WideColumns
    inner: HierarchicalModel

    @property
    def encoder(self) -> Encoder:
        return self.inner.encoder

    @property
    def family(self) -> Family:
        return self.inner.family

    @property
    def scaling(self) -> Scaling:
        return self.inner.scaling

    @property
    def time_column(self) -> None:
        return None

    @property
    def feature_names(self) -> list[str]:
        """The encoder's features, with the wide columns in place of their directions."""
        names = self.inner.feature_names
        return [names[0], *self.wide.names, *names[1 + self.wide.directions.size :]]

    @property
    def n_rows(self) -> int:
        return self.inner.n_rows

    @property
    def n_tasks(self) -> int:
        return self.inner.n_tasks

    @property
    def fixed(self) -> Fixed | None:
        return self.inner.fixed

    def meet(self, columns: Sequence[Column]) -> Self:
        return type(self)(self.wide, self.inner.meet(self.wide.split(columns, 0)))

    def encode(self, columns: Sequence[Column], tasks: Ints) -> Rows:
        rows = self.inner.encode(self.wide.split(columns, len(tasks)), tasks)
        return self.wide.filled(rows, columns)

    def check(self, rows: Rows) -> None:
        self.inner.check(rows)

    def learn(
        self, rows: Rows, n_threads: int, *, predicts: bool = False
    ) -> tuple[Self, Marginals | None]:
        if self.fixed:
            inner, expected = self.inner.learn(
                rows._replace(wide=None), n_threads, predicts=predicts
            )
            return type(self)(self.wide, inner), expected
        feed = _WideFeed(rows, self.wide)
        inner, expected = self.inner.learn_from(feed, n_threads, predicts)
        return type(self)(feed.kept(inner.n_rows, rows.size), inner), expected

    def predict(self, rows: Rows, n_threads: int) -> Predictive:
        return self.inner.predict(rows._replace(wide=None), n_threads)

    def forget(self, tasks: Ints, n_threads: int) -> Self:
        if self.fixed:
            return type(self)(self.wide, self.inner.forget(tasks, n_threads))
        wide = replace(self.wide, sample=self.wide.sample.without(tasks))
        rest = reindex.without(self.inner.shared, self.inner.tasks, tasks)
        wide, shared, states = _redirected(wide, *rest, n_threads)
        return type(self)(wide, HierarchicalModel(shared, states))

    def with_columns(self, names: list[str], categorical: bool, n_threads: int) -> Self:
        sample = replace(self.wide.sample, narrow=self.wide.sample.narrow.widened(len(names)))
        inner = self.inner.with_columns(names, categorical, n_threads)
        return type(self)(replace(self.wide, sample=sample), inner)

    def with_ceiling(self, n_rows: int | None) -> Self:
        if n_rows is not None:
            raise InputError(
                "a model with hundreds of columns is refitted from the rows of every task, so it "
                "takes no ceiling on the rows kept"
            )
        return self

    def packed(self) -> Self:
        return type(self)(self.wide, self.inner.packed())

    def restored(self) -> Self:
        return type(self)(self.wide, self.inner.restored())

    def rows_seen(self, tasks: Ints) -> Ints:
        return self.inner.rows_seen(tasks)

    def expert_weights(self, rows_seen: int) -> dict[str, float]:
        return self.inner.expert_weights(rows_seen)

    def variant_weights(self, rows_seen: int) -> dict[str, float]:
        return self.inner.variant_weights(rows_seen)

    def certificate(self) -> Certificate:
        return self.inner.certificate()

    def coefficients(self, tasks: Ints, expert: str | None, output: int) -> Coefficients:
        """The standard errors include the doubt about the directions themselves."""
        view, directions = self.inner.linear_view(expert, output), self.wide.directions
        own, columns = slice(1, 1 + directions.size), slice(1, 1 + len(self.wide.names))
        shifts = np.zeros((len(tasks), self.encoder.n_features))
        shifts[:, own] = directions.shifts_of(tasks)
        mean, deviation = task_coefficients(*view, tasks, self._to_columns(), shifts)
        slopes = task_coefficients(*view, tasks)[0][:, own]
        doubt, variance = slopes**2 @ directions.doubts.T**2, deviation**2
        variance[:, columns] += doubt
        variance[:, 0] += doubt @ directions.centre**2
        return Coefficients(self.feature_names, mean, np.sqrt(variance))

    def shared_basis(self, n_directions: int, expert: str | None, output: int) -> Table:
        group = self.inner.linear_view(expert, output)[0]
        found = population(group, n_directions, self._to_columns())
        return {"feature": np.array(self.feature_names, object)} | found

    def group_effects(self, group: str | None, output: int) -> Table:
        return self.inner.group_effects(group, output)

    def variance_components(self, task: str, output: int) -> Table:
        return self.inner.variance_components(task, output)

    def explain(self, rows: Rows, classes: Ints | None, n_threads: int) -> Shares:
        """A direction's share is divided among the columns by what each adds to it."""
        wide, matrix, rows = self.wide, rows.wide, rows._replace(wide=None)
        directions, k = wide.directions, wide.directions.size
        shifts = directions.shifts_of(rows.task)
        base, task, shares = shares_of(self.inner, rows, classes, n_threads, shifts)
        centred, singles = np.nan_to_num(dense(matrix) - directions.centre), directions.singles
        weights, mixed = directions.weights[:, len(singles) :], shares[len(singles) : k].T
        moves = centred @ weights
        centred *= np.divide(mixed, moves, out=np.zeros_like(moves), where=moves != 0) @ weights.T
        centred[:, singles] += shares[: len(singles)].T
        columns = np.empty((len(wide.names) + len(shares) - k, rows.size))
        columns[wide.positions], columns[wide.others(range(len(columns)))] = centred.T, shares[k:]
        return Shares(base, task, columns)

    def _to_columns(self) -> Floats:
        """Return the matrix that takes the encoder's coefficients to those of `feature_names`."""
        wide, n_features = self.wide, self.encoder.n_features
        directions, n_columns = wide.directions, len(wide.names)
        own, n_others = slice(1, 1 + directions.size), n_features - 1 - directions.size
        matrix = np.zeros((1 + n_columns + n_others, n_features))
        matrix[0, 0], matrix[0, own] = 1.0, -directions.centre @ directions.weights
        matrix[1 : 1 + n_columns, own] = directions.weights
        matrix[1 + n_columns :, own.stop :] = np.eye(n_others)
        return matrix


@dataclass
class _WideFeed(Feed):
    """One call's rows. `wide` follows the pool as it learns them."""

    wide: WideColumns

    def __post_init__(self) -> None:
        self.matrix, self.rows = self.rows.wide, self.wide.narrow(self.rows)._replace(wide=None)
        self._n_kept = 0

    def take(self, span: slice) -> Rows:
        rows = self.rows.take(span)
        features = self.wide.directions.apply(self.matrix[span], rows.task)
        return rows._replace(values=np.hstack([features, rows.values]))

    def refitted(
        self, shared: Shared, tasks: TaskStates, n_learned: int, n_threads: int
    ) -> tuple[Shared, TaskStates]:
        wide, n_unread = self.kept(shared.schedule.n_rows, n_learned), self.n_unread(n_learned)
        self.wide, shared, tasks = _redirected(wide, shared, tasks, n_threads, n_unread)
        return shared, tasks

    def kept(self, n_rows: int, n_learned: int) -> WideColumns:
        """Return the columns whose sample has the call's first `n_learned` of `n_rows` in all."""
        span, first_row = slice(self._n_kept, n_learned), n_rows - n_learned + self._n_kept
        if n_learned > self._n_kept:
            sample = self.wide.sample.extended(self.rows.take(span), self.matrix[span], first_row)
            self.wide, self._n_kept = replace(self.wide, sample=sample), n_learned
        return self.wide


def _redirected(
    wide: WideColumns, shared: Shared, tasks: TaskStates, n_threads: int, n_unread: int = 0
) -> tuple[WideColumns, Shared, TaskStates]:
    """Fit new directions to the kept rows, and then all else to those rows' new features."""
    rows, matrix = wide.sample.shuffled()
    blank = np.zeros((rows.size, wide.directions.size))
    others = shared.encoder.design(np.hstack([blank, rows.values]))
    for _ in range(2):  # a link that comes to lead wants its target on another scale
        lead = replace(shared.variants[shared.lead], compression=None)
        rng = np.random.default_rng([shared.seed, shared.schedule.n_rows])
        targets, n_old = working_targets(lead.family, lead.view(rows)), wide.directions.size
        with one_blas_thread():
            directions, features = Directions.fit(matrix, others, rows.task, targets, rng)
        wide, encoder = wide.redirected(directions, shared.encoder)
        values = np.hstack([features, rows.values])
        variants = [each.shifted(n_old, directions.size) for each in shared.variants]
        shared = replace(shared, encoder=encoder.with_gaps(values), variants=variants)
        sample = RowSample.empty(len(encoder.sources)).extended(rows._replace(values=values), 0)
        tasks = replace(tasks, sample=sample)
        shared, tasks = refitted(shared, tasks, n_threads, afresh=True, n_unread=n_unread)
        if type(shared.family) is type(lead.family):
            break
    return wide, shared, tasks
