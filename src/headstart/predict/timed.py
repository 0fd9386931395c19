"""What an estimator with a time column adds: forecasts, and a view of what it has found."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, TypeAlias

import numpy as np

from headstart._utils.arrays import Floats
from headstart._utils.callers import callers_level
from headstart._utils.settings import count
from headstart.errors import InputError
from headstart.predict.estimator import FittedModel, LifelongEstimator
from headstart.predict.families.base import Family
from headstart.predict.forecasting.future import FutureTable, future_rows
from headstart.predict.forecasting.model import Forecaster
from headstart.predict.forecasting.seasons import SeasonSetting
from headstart.predict.forecasting.shapes import seasonal_shapes
from headstart.predict.forecasting.state import ForecastState
from headstart.predict.hierarchical.model import Pool
from headstart.predict.hierarchical.serving import Served
from headstart.predict.preprocessing.reading import rows_to_predict
from headstart.predict.preprocessing.schema import InputSchema
from headstart.predict.preprocessing.times import TimeColumn, with_zone
from headstart.tables.columns import as_labels
from headstart.tables.frames import Frame

Season: TypeAlias = str | float | Sequence[str | float] | None


class TimedEstimator(LifelongEstimator):
    """The methods that need `time=`."""

    time: str | int | None
    season: Season

    def forecast_weights(self, horizon: float = 1, rows_seen: int = 100) -> dict[str, float]:
        """Return the experts' weights this many steps ahead, for a task with this many rows."""
        return self._timed(self._fitted())[0].expert_weights(rows_seen, horizon)

    def seasonal_shapes(self, n_directions: int = 2, *, label: Any = None) -> dict[str, Any]:
        """Return one cycle of each season that tasks share, as a table of columns.

        They are `season` (its period in steps), `time`, the effect's `mean` and `spread` (s.d.)
        over tasks, and `direction_1` onwards: one s.d. along each shape in which tasks differ most.
        `scale` says what the effects add to: "plain" for the target, "log" for its logarithm, or
        "link" for the family's link. `label` is as in `coefficients`.
        """
        engine, column = self._timed(self._fitted())
        n_directions = count(n_directions, "n_directions")
        return seasonal_shapes(engine.dynamic, column, n_directions, self._output_of(label))

    def time_summary(self) -> dict[str, Any]:
        """Return what the model has found about time, ready for JSON.

        It has the time `column` and its `kind`, the `step` in words, whether times are `regular`,
        the `seasons` in steps, the `first` and `last` times kept, the `window` of rows kept for
        each task, the `future_columns` that `forecast` needs, and the counts of new, late,
        repeated, corrected and refused rows in the `last_call` and in `all_calls`.
        """
        learned = self._fitted()
        engine, column = self._timed(learned)
        state, stamps = engine.dynamic, engine.dynamic.history.time
        ends = column.write(stamps[[stamps[:, 0].argmin(), stamps[:, 0].argmax()]]).tolist()
        first, last = (end if isinstance(end, int | float) else str(end) for end in ends)
        moving = zip(_column_names(learned), state.history.moving(), strict=True)
        return {
            "column": column.name,
            "kind": column.kind,
            "step": str(state.model.clock),
            "regular": state.model.clock.is_regular,
            "seasons": state.model.seasons.periods.tolist(),
            "first": first,
            "last": last,
            "window": state.window,
            "future_columns": [name for name, moves in moving if moves and name != column.name],
            "last_call": asdict(state.last_call),
            "all_calls": asdict(state.all_calls),
        }

    def summary(self) -> dict[str, Any]:
        """Return the model's size, family, weights and certificate, ready for JSON."""
        with self._turn():
            has_time = self._fitted().schema.time is not None
            return super().summary() | ({"time": self.time_summary()} if has_time else {})

    def _frame(self, X: Any, afresh: bool = False) -> Frame:
        time = self.time
        if not afresh:
            column = self._fitted().schema.time
            time = None if column is None else column.name
        return with_zone(super()._frame(X, afresh), X, time)

    def _with_time(self, schema: InputSchema, frame: Frame) -> InputSchema:
        if self.time is None:
            if self.season is not None and not np.array_equal(self.season, "auto"):
                raise InputError(f"season={self.season!r} needs a time column: name one as time=")
            return schema
        position = schema.position(self.time)
        name = schema.names[position]
        if name not in schema.feature_names:
            raise InputError(f"column {name!r} cannot be the time and have another role")
        return replace(schema, time=TimeColumn.start(name, frame.columns[position]))

    def _begin(self, frame: Frame, targets: Floats, family: Family | None) -> FittedModel:
        learned = super()._begin(frame, targets, family)
        schema, static = learned.schema, learned.engine.state
        if schema.time is None:
            return learned
        position, kind = schema.feature_names.index(schema.time.name), schema.time.kind
        if static.encoder.sources[position].is_text:
            raise InputError(f"column {schema.time.name!r} cannot be both the time and categorical")
        pool, season = (
            Pool(replace(static, time_column=position)),
            SeasonSetting.parse(self.season, kind),
        )
        state = ForecastState.start(pool, kind, season, has_exposure=schema.exposure is not None)
        return replace(learned, engine=Forecaster(state))

    def _learn(
        self,
        learned: FittedModel,
        frame: Frame,
        targets: Floats,
        sample_weight: Any,
        levels: Floats | None,
    ) -> tuple[FittedModel, Served | None]:
        after, served = super()._learn(learned, frame, targets, sample_weight, levels)
        for note in after.engine.notes() if isinstance(after.engine, Forecaster) else ():
            warnings.warn(note, stacklevel=callers_level())
        return after, served

    def _forecast(self, horizon: int, X: Any, levels: Floats) -> tuple[dict[str, Any], Served]:
        """Return the `task` and `time` columns of a forecast, and what is served for its rows."""
        learned = self._fitted()
        (engine, column), horizon = self._timed(learned), count(horizon, "horizon")
        labels, given = learned.tasks.labels[: learned.tasks.size], None
        if X is not None:
            given, names = self._future_table(learned, X)
        rows, sources = future_rows(
            engine.dynamic, column, horizon, given, _column_names(learned), labels
        )
        assert rows.time is not None
        tasks = np.array(labels, object)[rows.task] if X is None else names[sources]
        table = {"task": tasks, "time": column.write(rows.time)}
        return table, engine.predict(rows, levels, self._n_threads)

    def _future_table(self, learned: FittedModel, X: Any) -> tuple[FutureTable, Any]:
        """Read a table that may lack columns. Also return each row's task, as text."""
        schema, frame = learned.schema, self._frame(X)
        absent: list[str] = []
        if schema.named and frame.names is not None:
            keys = schema.task_name, self._timed(learned)[1].name
            absent = [name for name in schema.names if name not in (*frame.names, *keys)]
            fills = [
                np.full(len(frame), 1.0 if schema.position(name) == schema.exposure else np.nan)
                for name in absent
            ]
            frame = Frame([*frame.names, *absent], [*frame.columns, *fills])
        roles, encoder = schema.split(frame, self._kind), learned.engine.state.encoder
        rows = rows_to_predict(schema, learned.tasks, encoder, roles, len(frame))
        has = np.array([name not in absent for name in _column_names(learned)])
        if roles.task is None:
            return FutureTable(rows, has), np.full(len(frame), learned.tasks.labels[0], object)
        positions, labels = as_labels(roles.task)
        return FutureTable(rows, has), np.array(labels, object)[positions]

    def _timed(self, learned: FittedModel) -> tuple[Forecaster, TimeColumn]:
        if not isinstance(learned.engine, Forecaster) or learned.schema.time is None:
            raise InputError(
                f"this {self._kind} has no time column: name one as time=, and fit again"
            )
        return learned.engine, learned.schema.time


def _column_names(learned: FittedModel) -> list[str]:
    """Return the names of the features, and then the exposure's."""
    schema = learned.schema
    return [*schema.feature_names, "" if schema.exposure is None else schema.names[schema.exposure]]
