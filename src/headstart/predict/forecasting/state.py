"""Everything that a forecaster has learned."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.buffers import PersistentTable
from headstart.aggregation.calibration import Calibration
from headstart.predict.forecasting.fleet import FleetModel
from headstart.predict.forecasting.hedging import HorizonWeights
from headstart.predict.forecasting.history import Arrivals, History
from headstart.predict.forecasting.horizons import N_CELLS
from headstart.predict.forecasting.seasons import SeasonSetting
from headstart.predict.hierarchical.model import HierarchicalModel

LEAST_WINDOW = 2000  # rows kept of each task


@dataclass(frozen=True)
class ForecastState:
    """The state never changes: learning gives a new one.

    Each task's row of `filters` is always what `fitted` makes of its rows in `history`. So a
    corrected or late row needs only its own task to be filtered again.

    Attributes
    ----------
    kind : "number", "date" or "duration"
    chooses_family : bool
        Whether the family is chosen from the data.
    pool
        The static experts, on each task's recent rows. They also hold the encoder and the family.
    stale
        The tasks, ascending, whose past has changed since the pool learned it.
    fitted
        None until there are rows.
    window : int
        How many rows of each task a refit keeps.
    fitted_rows, pending_rows
        The rows kept at the last refit, and those that have come since.
    last_call, all_calls
    """

    kind: str
    season: SeasonSetting
    chooses_family: bool
    has_exposure: bool
    pool: HierarchicalModel
    stale: Ints
    history: History
    fitted: FleetModel | None
    filters: PersistentTable
    weights: HorizonWeights
    calibration: Calibration
    window: int = LEAST_WINDOW
    fitted_rows: int = 0
    pending_rows: int = 0
    last_call: Arrivals = Arrivals()  # noqa: RUF009
    all_calls: Arrivals = Arrivals()  # noqa: RUF009

    @classmethod
    def start(
        cls, pool: HierarchicalModel, kind: str, season: SeasonSetting, *, has_exposure: bool
    ) -> Self:
        """Begin with a pool that has no rows, and knows its `time_column`."""
        return cls(
            kind,
            season,
            pool.state.choice is not None,
            has_exposure,
            pool,
            np.zeros(0, np.int64),
            History.empty(len(pool.state.encoder.sources)),
            None,
            PersistentTable.of(np.zeros((0, 1))),
            HorizonWeights.start(),
            Calibration.start(N_CELLS),
        )

    @property
    def model(self) -> FleetModel:
        assert self.fitted is not None
        return self.fitted

    @property
    def time_position(self) -> int:
        """The column of the values that holds the time."""
        assert self.pool.state.time_column is not None
        return self.pool.state.time_column

    def filters_of(self, tasks: Ints) -> Floats:
        """Return the tasks' filter states. One with no rows has the prior's."""
        states, (firsts, stops) = self.filters.get(tasks), self.history.bounds(tasks)
        if (unknown := firsts == stops).any():
            states[unknown] = self.model.first_states(1)
        return states
