"""What an estimator asks of the model inside it."""

from typing import Protocol, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.aggregation.certificate import Certificate
from headstart.predict.hierarchical.serving import Served
from headstart.predict.hierarchical.state import PoolState
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows


class Engine(Protocol):
    """A model that never changes: learning returns another."""

    @property
    def state(self) -> PoolState:
        """The static experts, with the encoder and the family."""

    @property
    def n_rows(self) -> int:
        """All that have been learned."""

    def learn(
        self, rows: Rows, encoder: Encoder, levels: Floats | None, n_threads: int
    ) -> tuple[Self, Served | None]:
        """Learn rows in order, whose values have the codes of `encoder`.

        Given `levels`, which may be empty, also return what was predicted for each just before.
        """

    def predict(self, rows: Rows, levels: Floats, n_threads: int) -> Served:
        """Return the rows' means, and their quantiles at `levels`."""

    def sample(self, rows: Rows, n_draws: int, noise: bool, rng: np.random.Generator) -> Floats:
        """Return (n_draws, n_rows) draws, which are joint within a task."""

    def rows_seen(self, tasks: Ints) -> Ints: ...

    def expert_weights(self, rows_seen: int) -> dict[str, float]: ...

    def certificate(self) -> Certificate: ...

    def without(self, tasks: Ints, n_threads: int) -> Self:
        """Return the model refitted without these tasks, and the labels that only they used."""

    def with_columns(self, encoder: Encoder, n_threads: int) -> Self:
        """Return the model with the encoder's last columns, which were missing in all its rows."""

    def packed(self) -> Self:
        """Return the model with nothing in it that is no longer current, to be stored."""
