"""The model for tasks that move in time: a `Fleet` that is shared, and its `Tasks`.

A call's rows are first forecast and scored, all by the model as it stood before the call. Then each
task takes its new rows, and now and then everything is refitted.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

import numpy as np

from headstart._utils.arrays import Bools, Ints
from headstart._utils.callers import warn
from headstart._utils.threads import one_blas_thread
from headstart._utils.words import counted
from headstart.aggregation.certificate import Certificate
from headstart.errors import HeadstartWarning, InputError, Setting
from headstart.predict.families.base import Family
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.experts.registry import expert_names
from headstart.predict.forecasting.fleet import Fleet, ForecastSettings
from headstart.predict.forecasting.inspection import Inspector
from headstart.predict.forecasting.panel import Arrivals, Corrections, Panel, stamps_of
from headstart.predict.forecasting.predictive import Forecast, MarginalForecast
from headstart.predict.forecasting.seasonality import Season, SeasonSetting
from headstart.predict.forecasting.support import support_of
from headstart.predict.forecasting.tasks import Tasks
from headstart.predict.inspection.shapley import shares_of
from headstart.predict.model import Coefficients, Marginals, Piecewise, Shares, Table
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.predict.preprocessing.scaler import Scaling
from headstart.tables.columns import Column
from headstart.tables.time_column import TimeColumn

LEAST_WINDOW = 2000  # rows kept of each task
_CYCLES_KEPT = 4  # of the longest season that is named, or that the calendar offers
# A refit is due when the rows have grown by a share, which rises with the cost of a refit.
_LEAST_GROWTH, _MOST_GROWTH, _SMALL_FLEET = 0.1, 0.5, 20_000
# A value that was off by this many typical changes may have bent what tasks share, so correcting
# it brings the next refit as near as this many new rows would.
_GROSS_ERROR, _GROSS_ERROR_ROWS = 10.0, 1000


@dataclass(frozen=True)
class Forecaster:
    """Forecasting experts, weighted by horizon. Learning returns another model.

    Attributes
    ----------
    shared
        None until there are rows, and in a file of an earlier format until it is `restored`.
    fitted_rows, pending_rows
        The rows kept at the last refit, and those that have come since.
    """

    tag: ClassVar[str] = "forecaster"

    settings: ForecastSettings
    encoder: Encoder
    shared: Fleet | None
    tasks: Tasks
    fitted_rows: int = 0
    pending_rows: int = 0
    last_call: Arrivals = Arrivals()  # noqa: RUF009
    all_calls: Arrivals = Arrivals()  # noqa: RUF009

    @classmethod
    def start(
        cls,
        encoder: Encoder,
        family: Family | None,
        seed: int,
        *,
        time: TimeColumn,
        season: Season,
        has_exposure: bool,
        trees: bool,
    ) -> Self:
        position = [source.name for source in encoder.sources].index(time.name)
        seasons, experts = (
            SeasonSetting.parse(season, time.kind, time.cycle),
            expert_names(trees=trees),
        )
        settings = ForecastSettings(
            time.kind, position, seasons, family, experts, has_exposure, seed
        )
        return cls(settings, encoder, None, Tasks(Panel.empty(len(encoder.sources)), []))

    @property
    def fleet(self) -> Fleet:
        assert self.shared is not None
        return self.shared

    @property
    def family(self) -> Family:
        return self.shared.family if self.shared else self.settings.family or Gaussian()

    @property
    def scaling(self) -> Scaling:
        return self.shared.scaling if self.shared else Scaling.identity(len(self.encoder.sources))

    @property
    def time_column(self) -> int:
        return self.settings.time_column

    @property
    def feature_names(self) -> list[str]:
        return self.encoder.feature_names

    @property
    def n_rows(self) -> int:
        return self.tasks.panel.n_rows

    @property
    def n_tasks(self) -> int:
        return self.tasks.panel.n_tasks

    @property
    def window(self) -> int:
        """How many rows of each task a refit keeps."""
        return _window(self.settings.season, self.fleet.clock)

    def meet(self, columns: Sequence[Column]) -> Self:
        return replace(self, encoder=self.encoder.meet(columns, sort=True))

    def encode(self, columns: Sequence[Column], tasks: Ints) -> Rows:
        return Rows.of(self.encoder.values(columns, len(tasks)), tasks)

    def check(self, rows: Rows) -> None:
        if self.settings.family:
            self.settings.family.check(rows)

    def learn(
        self,
        rows: Rows,
        n_threads: int,
        *,
        predicts: bool = False,
        corrections: Corrections | None = None,
    ) -> tuple[Self, Marginals | None]:
        """If it `predicts`, take the rows in time order, and forecast each before learning it."""
        encoder = self.encoder.grow(rows.values, self.n_rows)
        model, parts = replace(self, encoder=encoder, last_call=Arrivals()), []
        if corrections is not None:
            n_added = int(np.isfinite(corrections.targets).sum())  # which come as late rows
            model = model.counting(Arrivals(late=-n_added, corrected=len(corrections.targets)))
        batches: list[Ints | slice] = [*_batches(rows)] if predicts and rows.size else [slice(None)]
        for batch in batches:
            own = rows.take(batch)
            if predicts and model._can_forecast and own.size:
                outlooks = model.tasks.forecast(model.fleet, own)
                parts.append((batch, MarginalForecast(model.fleet, own, outlooks)))
            model = model._step(
                own, corrections or Corrections(), n_threads, is_last=batch is batches[-1]
            )
            corrections = None
        if self.shared and rows.size and model.fleet.limits[0] < self.shared.limits[0]:
            row = int(rows.target.argmin())
            text = f"the target y is negative in row {row}, so forecasts may now be negative too"
            warn(
                HeadstartWarning(
                    text, ": to refuse such rows, name the ", Setting("family"), row=row
                )
            )
        return model, Piecewise((rows.size, *self.family.value_shape), parts) if predicts else None

    def counting(self, arrivals: Arrivals) -> Self:
        """Return the model whose last call had these rows too."""
        return replace(
            self, last_call=self.last_call + arrivals, all_calls=self.all_calls + arrivals
        )

    def predict(self, rows: Rows, n_threads: int) -> Forecast:
        return Forecast(self.fleet, rows, self.tasks.forecast(self.fleet, rows), self.tasks)

    def forget(self, tasks: Ints, n_threads: int) -> Self:
        """Return the model refitted without these tasks. Only totals of their losses remain."""
        panel, encoder = self.tasks.panel.without(tasks), self.encoder
        if not len(panel.task):
            raise InputError("these are all of the model's tasks, so nothing would be left")
        unused = {
            j: np.setdiff1d(np.arange(encoder.sources[j].levels.size), panel.values[:, j])
            for j in encoder.level_features
        }
        return replace(self, encoder=encoder.without_levels(unused))._refitted(panel, n_threads)

    def with_columns(self, names: list[str], categorical: bool, n_threads: int) -> Self:
        panel, encoder = self.tasks.panel, self.encoder.with_columns(names, names * categorical)
        values = np.pad(panel.values, ((0, 0), (0, len(names))), constant_values=np.nan)
        return replace(self, encoder=encoder)._refitted(replace(panel, values=values), n_threads)

    def with_ceiling(self, n_rows: int | None) -> Self:
        if n_rows is not None:
            raise InputError(
                "a model with a time column is refitted from the rows of every task, so it takes "
                "no ceiling on the rows kept"
            )
        return self

    def packed(self) -> Self:
        return replace(self, encoder=self.encoder.packed(), tasks=self.tasks.packed())

    def restored(self) -> Self:
        return self if self.shared else self._refitted(self.tasks.panel, 1)

    def rows_seen(self, tasks: Ints) -> Ints:
        return self.tasks.panel.rows_seen(tasks)

    def expert_weights(self, rows_seen: int, horizon: float = 1.0) -> dict[str, float]:
        return self.fleet.weights(horizon, rows_seen)

    def certificate(self) -> Certificate:
        hedge = self.fleet.hedge
        notes = [
            "it covers one forecast of each row that came after its task's earlier rows: the one "
            "that the model would have given just before the call that brought the row"
        ]
        if (uncovered := self.n_rows - hedge.n_rounds) > 0:
            notes.append(
                f"it does not cover {counted(uncovered, 'row')} that came late, or before the "
                "model could forecast them, as a first call's do"
            )
        notes.append("it says nothing of forecasts whose rows have not come yet, nor of intervals")
        if np.any(self.tasks.panel.weight != 1):
            notes.append("each row's loss is multiplied by its weight over the mean weight")
        return hedge.certificate(self.fleet.context.view.loss_name, tuple(notes))

    def coefficients(self, tasks: Ints, expert: str | None, output: int) -> Coefficients:
        return self._inspector(expert, output).coefficients(tasks)

    def shared_basis(self, n_directions: int, expert: str | None, output: int) -> Table:
        return self._inspector(expert, output).shared_basis(n_directions)

    def group_effects(self, group: str | None, output: int) -> Table:
        return self._inspector(None, output).group_effects(group)

    def variance_components(self, task: str, output: int) -> Table:
        return self._inspector(None, output).variance_components(task)

    def seasonal_shapes(self, column: TimeColumn, n_directions: int, output: int) -> Table:
        return self._inspector("without_trend", output).seasonal_shapes(column, n_directions)

    def explain(self, rows: Rows, classes: Ints | None, n_threads: int) -> Shares:
        return shares_of(self, rows, classes, n_threads)

    def time_summary(self, column: TimeColumn, names: list[str]) -> Table:
        panel, clock = self.tasks.panel, self.fleet.clock
        ends = column.write(panel.time[[panel.time[:, 0].argmin(), panel.time[:, 0].argmax()]])
        first, last = (end if isinstance(end, int | float) else str(end) for end in ends.tolist())
        return {
            "column": column.name,
            "kind": column.kind,
            "step": str(clock),
            "regular": clock.is_regular,
            "seasons": self.fleet.design.seasons.periods.tolist(),
            "first": first,
            "last": last,
            "window": self.window,
            "future_columns": [names[j] for j in np.flatnonzero(self.future_columns())],
            "last_call": asdict(self.last_call),
            "all_calls": asdict(self.all_calls),
        }

    def future_columns(self) -> Bools:
        """Say which columns of the values, and then whether the exposure, a forecast needs."""
        needed = self.tasks.panel.moving()
        needed[[self.time_column, *self.encoder.outside]] = False
        return needed

    @property
    def _can_forecast(self) -> bool:
        return self.shared is not None and self.family.loss_scale > 0

    def _inspector(self, expert: str | None, output: int) -> Inspector:
        return Inspector.of(self.fleet, self.tasks, self.encoder, self.time_column, expert, output)

    def _step(self, rows: Rows, corrections: Corrections, n_threads: int, *, is_last: bool) -> Self:
        """Score the new rows and learn all. Refits are rarer within a call than at its end."""
        old, shared = self.tasks.panel, self.shared
        merge = old.merged(rows, corrections.gone)
        if len(corrections.gone) and np.any(np.equal(*merge.panel.bounds(merge.rewritten))):
            raise InputError("a task would have no row left: to take all of it out, forget it")
        if self._can_forecast and (new := rows.take(merge.is_new)).size:
            outlooks = self.tasks.forecast(self.fleet, new)
            shared = self.fleet.scored(outlooks, new, new.weight / old.weight.mean())
        n_new = int(merge.is_new.sum())
        changes = max(rows.size, len(corrections.gone))
        changes += _GROSS_ERROR_ROWS * _n_gross(old, merge.panel, corrections)
        model = replace(self, shared=shared, pending_rows=self.pending_rows + changes)
        model = model.counting(Arrivals(new=n_new, late=rows.size - n_new))
        growth = _LEAST_GROWTH * np.sqrt(self.fitted_rows / _SMALL_FLEET)
        growth = np.clip(growth, _LEAST_GROWTH if is_last else _MOST_GROWTH, _MOST_GROWTH)
        if model.pending_rows >= growth * self.fitted_rows or self._is_refuted(rows, merge.panel):
            return model._refitted(merge.panel, n_threads)
        tasks = np.union1d(rows.task[merge.is_new], merge.rewritten)
        firsts, stops = old.bounds(tasks)
        n_known = (stops - firsts) * ~np.isin(tasks, merge.rewritten)
        return replace(model, tasks=self.tasks.advanced(model.fleet, merge.panel, tasks, n_known))

    def _is_refuted(self, rows: Rows, panel: Panel) -> bool:
        """Say whether rows show the target to vary at last, or to pass its supposed limits."""
        if not self._can_forecast:
            return bool(np.ptp(panel.target) > 0)
        low, high = self.fleet.limits
        if rows.target.min(initial=np.inf) < low:
            return isinstance(support_of(panel.target, self.settings.has_exposure), Gaussian)
        return bool(np.any(rows.target / rows.exposure > high))

    def _refitted(self, panel: Panel, n_threads: int) -> Self:
        """Return the model that follows from these rows, whatever calls they came in."""
        clock = Clock.fit(self.settings.kind, panel.task, panel.time)
        panel = panel.latest(_window(self.settings.season, clock))
        hedge = self.shared.hedge if self.shared else None
        with one_blas_thread():
            fleet = Fleet.fit(panel, clock, self.settings, self.encoder, hedge, n_threads)
            tasks = Tasks.of(panel, fleet)
        return replace(self, shared=fleet, tasks=tasks, fitted_rows=len(panel.task), pending_rows=0)


def _window(season: SeasonSetting, clock: Clock) -> int:
    return max(LEAST_WINDOW, int(_CYCLES_KEPT * max(season.periods(clock), default=0)))


def _n_gross(old: Panel, new: Panel, corrections: Corrections) -> int:
    """Count the corrections of values that were far off."""
    if not len(corrections.replaced):
        return 0
    tasks, run = np.unique(old.task[corrections.replaced], return_inverse=True)
    starts, rows = new.of_tasks(tasks)
    owners = np.repeat(np.arange(len(tasks)), np.diff(starts))
    changes = np.abs(np.diff(rows.target)) * (np.diff(owners) == 0)
    typical = np.bincount(owners[1:], changes, len(tasks)) / np.maximum(np.diff(starts) - 1, 1)
    errors = np.abs(old.target[corrections.replaced] - corrections.targets)
    return int(np.sum(errors > _GROSS_ERROR * typical[run]))


def _batches(rows: Rows) -> list[Ints]:
    """Split rows into runs of whole times, in time order, in none of which a task has two times."""
    instants = stamps_of(rows)[:, 0]
    order = np.argsort(instants, kind="stable")
    firsts = np.flatnonzero(np.diff(instants[order], prepend=-np.inf))
    cuts, seen = list[int](), set[int]()
    for first, group in zip(firsts.tolist(), np.split(rows.task[order], firsts[1:]), strict=True):
        if not seen.isdisjoint(tasks := group.tolist()):
            cuts.append(first)
            seen.clear()
        seen.update(tasks)
    return np.split(order, cuts)
