"""What an estimator asks of the model inside it, and what the model answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.aggregation.certificate import Certificate
from headstart.predict.families.base import Family
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling
from headstart.tables.columns import Column

Table: TypeAlias = dict[str, Any]
"""Columns by name, ready for a dataframe's constructor."""


class Marginals(Protocol):
    """The predictive distribution of each of some rows, taken alone."""

    @property
    def mean(self) -> Floats:
        """(n_rows,) means, or (n_rows, n_classes) probabilities."""

    def quantile(self, levels: Floats) -> Floats:
        """Return the (n_levels, n_rows) targets that have these shares at or below them."""

    def cdf(self, targets: Floats) -> Floats:
        """Return each row's chance of a target that is at most the given one."""


class Predictive(Marginals, Protocol):
    """The joint predictive distribution of some rows."""

    def sample(self, n_draws: int, rng: np.random.Generator, *, noise: bool = True) -> Floats:
        """Return (n_draws, n_rows) targets or, without `noise`, their means."""


@dataclass(frozen=True)
class Piecewise:
    """Marginals that were made in parts, each for the rows at some positions. Others get NaN."""

    shape: tuple[int, ...]
    parts: Sequence[tuple[Ints | Bools | slice, Marginals]]

    @property
    def mean(self) -> Floats:
        mean = np.full(self.shape, np.nan)
        for positions, part in self.parts:
            mean[positions] = part.mean
        return mean

    def quantile(self, levels: Floats) -> Floats:
        quantiles = np.full((len(levels), self.shape[0]), np.nan)
        for positions, part in self.parts:
            quantiles[:, positions] = part.quantile(levels)
        return quantiles

    def cdf(self, targets: Floats) -> Floats:
        chances = np.full(self.shape[0], np.nan)
        for positions, part in self.parts:
            chances[positions] = part.cdf(targets[positions])
        return chances


class Coefficients(NamedTuple):
    """Tasks' coefficients in the user's units, and their standard errors, (n_tasks, n_features)."""

    features: list[str]
    mean: Floats
    std_error: Floats


class Shares(NamedTuple):
    """`base`, `task` and the (n_columns, n_rows) `columns` add up to the prediction."""

    base: Floats
    task: Floats
    columns: Floats


@dataclass(frozen=True)
class Fixed:
    """Marks a model whose shared part was fitted to other rows, and is never refitted.

    Attributes
    ----------
    n_rows : int
        That it was fitted to.
    n_levels
        For each column, how many of its codes came with it.
    is_shard : bool
        Whether the model keeps all its rows, to take up another shared part later.
    moving
        With a time, the columns that changed within a task, whose future a forecast needs.
    misfits
        In a shard, some tasks whose rows have shown the shared part to be wrong.
    """

    n_rows: int
    n_levels: list[int]
    is_shard: bool = False
    moving: list[int] = field(default_factory=list)
    misfits: list[int] = field(default_factory=list)

    def certificate(self, loss_name: str) -> Certificate:
        return Certificate(
            loss_name=loss_name,
            n_rounds=0,
            loss=0.0,
            comparator="no expert",
            regret=0.0,
            bound=None,
            assumptions=(),
            notes=("the weights are fixed, so no row is scored and no bound holds",),
        )


class Model(Protocol):
    """A small shared part and many tasks, each of whose states depends on its own rows alone.

    A model never changes: learning returns another. Tasks are the ids in `Rows`. Where there are
    three classes or more, `output` says which one a view is of.
    """

    @property
    def encoder(self) -> Encoder: ...

    @property
    def family(self) -> Family: ...

    @property
    def scaling(self) -> Scaling:
        """The map from the rows' values to standard units. It leaves categories' codes alone."""

    @property
    def time_column(self) -> int | None:
        """The column of the rows' values that holds the time."""

    @property
    def feature_names(self) -> list[str]: ...

    @property
    def n_rows(self) -> int: ...

    @property
    def n_tasks(self) -> int: ...

    @property
    def fixed(self) -> Fixed | None: ...

    def meet(self, columns: Sequence[Column]) -> Self:
        """Return the model that has a code for each level in these feature columns."""

    def encode(self, columns: Sequence[Column], tasks: Ints) -> Rows:
        """Return feature columns as rows with no target."""

    def check(self, rows: Rows) -> None:
        """Refuse rows whose targets the model cannot learn, naming the first."""

    def learn(
        self, rows: Rows, n_threads: int, *, predicts: bool = False
    ) -> tuple[Self, Marginals | None]:
        """Learn rows in order. If it `predicts`, also return what it expected just before each."""

    def predict(self, rows: Rows, n_threads: int) -> Predictive: ...

    def forget(self, tasks: Ints, n_threads: int) -> Self:
        """Return the model refitted without these tasks, and the labels that only they used."""

    def with_columns(self, names: list[str], categorical: bool, n_threads: int) -> Self:
        """Return the model with more feature columns, which were missing in all its rows."""

    def with_ceiling(self, n_rows: int | None) -> Self:
        """Return the model that keeps at most this many raw rows, or the default for None."""

    def packed(self) -> Self:
        """Return the model with nothing in it that is no longer current, to be stored."""

    def restored(self) -> Self:
        """Return a model that was just loaded, with anything that its file left out refitted."""

    def rows_seen(self, tasks: Ints) -> Ints: ...

    def expert_weights(self, rows_seen: int) -> dict[str, float]: ...

    def certificate(self) -> Certificate: ...

    def coefficients(self, tasks: Ints, expert: str | None, output: int) -> Coefficients: ...

    def shared_basis(self, n_directions: int, expert: str | None, output: int) -> Table: ...

    def group_effects(self, group: str | None, output: int) -> Table: ...

    def variance_components(self, task: str, output: int) -> Table: ...

    def explain(self, rows: Rows, classes: Ints | None, n_threads: int) -> Shares:
        """Split the rows' means or, given each row's class, the probabilities of those."""


def rows_behind(model: Model) -> int:
    """Return how many rows a model's predictions rest on, whether or not it has learned them."""
    return model.n_rows + (model.fixed.n_rows if model.fixed else 0)
