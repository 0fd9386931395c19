"""The model for tasks that move in time: a `Fleet` that is shared, and its `Tasks`.

A call's rows are first forecast and scored, all by the model as it stood before the call. Then each
task takes its new rows, and now and then everything is refitted.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from headstart._utils.arrays import Bools, Ints
from headstart._utils.callers import warn
from headstart._utils.settings import choice
from headstart._utils.threads import one_blas_thread
from headstart._utils.words import counted
from headstart.aggregation.certificate import Certificate
from headstart.errors import ColumnWarning, HeadstartWarning, InputError, Setting
from headstart.predict.families.base import Family
from headstart.predict.families.count import Count
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.families.positive import Positive
from headstart.predict.forecasting.absence import Steps, refuse_ledger
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.censoring import Demand, with_demand
from headstart.predict.forecasting.experts.registry import expert_names
from headstart.predict.forecasting.experts.state_space import WithoutTrend, WithTrend
from headstart.predict.forecasting.fleet import Fleet, ForecastSettings
from headstart.predict.forecasting.holidays import Holidays
from headstart.predict.forecasting.inspection import Inspector
from headstart.predict.forecasting.panel import Arrivals, Corrections, Panel, stamps_of
from headstart.predict.forecasting.predictive import Forecast, MarginalForecast
from headstart.predict.forecasting.seasonality import Season, SeasonSetting
from headstart.predict.forecasting.support import support_of
from headstart.predict.forecasting.tasks import Tasks
from headstart.predict.inspection.shapley import shares_of
from headstart.predict.model import Coefficients, Fixed, Marginals, Piecewise, Shares, Table
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows, refuse_rows
from headstart.predict.preprocessing.scaler import Scaling
from headstart.tables.columns import Column
from headstart.tables.names import listed
from headstart.tables.time_column import WEEK, TimeColumn

LEAST_WINDOW = 2000  # rows kept of each task
_CYCLES_KEPT = 4  # of the longest season that is named, or that the calendar offers
# A refit is due when the rows have grown by a share, which rises with the cost of a refit.
_LEAST_GROWTH, _MOST_GROWTH, _SMALL_FLEET = 0.1, 0.5, 20_000
# A value that was off by this many typical changes may have bent what tasks share, so correcting
# it brings the next refit as near as this many new rows would.
_GROSS_ERROR, _GROSS_ERROR_ROWS = 10.0, 1000
_FIRST_ROUNDS, _LATER_ROUNDS = 4, 1  # in which unmet demand is drawn
_MOST_MISFITS, _SHORTER_STEP = 16, 0.9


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
    fixed: Fixed | None = None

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
        holidays: Any = None,
        absent: str | None = None,
        past: Sequence[str] = (),
    ) -> Self:
        if holidays is not None and time.kind != "date":
            raise InputError(Setting("holidays"), " needs dates as the ", Setting("time"))
        if absent is not None and choice(absent, "absent", ("zero", "unknown")) == "zero":
            if has_exposure or encoder.outside:
                setting = Setting("exposure" if has_exposure else "outside")
                problem = " would be unknown where there is no row: give those rows, or drop "
                raise InputError(setting, problem, Setting("absent", "zero"))
            if family and family.value_shape:
                raise InputError(Setting("absent", "zero"), " is for a target of numbers")
        names = [source.name for source in encoder.sources]
        settings = ForecastSettings(
            time.kind,
            names.index(time.name),
            SeasonSetting.parse(season, time.kind, time.cycle),
            family,
            expert_names(trees=trees, has_past=bool(past)),
            has_exposure,
            seed,
            None if holidays is None else Holidays.parse(holidays),
            absent,
            [names.index(name) for name in past],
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
        family = self.settings.family
        if family and self.settings.absent == "zero":  # a negative line is a return
            family.check(rows._replace(target=np.abs(rows.target)))
        elif family:
            family.check(rows)
        if rows.unmet is not None and not isinstance(family, Gaussian | Count | Positive | None):
            raise InputError(
                Setting("censored"), " is for the count, positive and gaussian families"
            )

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
        model = model if self.n_rows or self.fixed else model._opened(rows)
        rows = steps.floored(rows) if (steps := model.tasks.panel.steps) else rows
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
        model._warn_of_unused(self)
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
        rows = self.as_learned(rows)
        return Forecast(self.fleet, rows, self.tasks.forecast(self.fleet, rows), self.tasks)

    def as_learned(self, rows: Rows) -> Rows:
        """Date each row's period as its task's were dated, if the task keeps to whole steps."""
        panel, clock = self.tasks.panel, self.fleet.clock
        if panel.steps:
            rows = panel.steps.floored(rows)
        if clock.kind != "date" or not clock.is_regular:
            return rows
        stamps, (firsts, stops) = stamps_of(rows), panel.bounds(rows.task)
        if not len(panel.task):
            return rows
        last, before = (panel.time[np.maximum(stops - k, 0)] for k in (1, 2))
        is_even = clock.are_whole(before, last) | (stops - firsts < 2)
        last[stops == firsts] = panel.time[-1]
        return rows._replace(
            time=np.where(is_even[:, None], clock.as_learned(stamps, last), stamps)
        )

    def as_checked(self, rows: Rows) -> Rows:
        """Return what rows to learn say of the forecasts: a ledger's new steps, or the demand."""
        panel = self.tasks.panel
        if panel.steps is None or not rows.size:
            return self._with_demand(rows).demanded
        rows = self._with_demand(panel.steps.summed(panel.steps.floored(rows)))
        after = panel.merged(rows, Corrections().gone).panel
        assert after.steps is not None
        steps = after.latest_steps(
            len(after.steps.stamps) - after.steps.places(stamps_of(rows)).min()
        )
        return steps.take(~panel.is_past(steps) | np.isin(steps.task, rows.task))

    def holding(self, panel: Panel) -> Self:
        """Return the model that has learned these rows alone, with the fleet as it is."""
        panel = panel.latest(self.window)
        with one_blas_thread():
            if panel.unmet is not None and len(panel.task):
                n_rounds = _LATER_ROUNDS if self.n_rows else _FIRST_ROUNDS
                panel = with_demand(panel, lambda _: self.fleet, n_rounds, self.settings.seed)
            tasks = Tasks.of(panel, self.fleet) if len(panel.task) else self.tasks.emptied()
        n_rows = int(panel.lengths(panel.ids).sum())
        return replace(self, tasks=tasks, fitted_rows=n_rows, pending_rows=0)

    def retired(self, tasks: Ints) -> Self:
        """Return the model in which these ascending tasks have ended at their last rows."""
        panel = replace(self.tasks.panel, retired=np.union1d(self.tasks.panel.retired, tasks))
        return replace(self, tasks=self.tasks.advanced(self.fleet, panel, tasks, 0 * tasks))

    def forget(self, tasks: Ints, n_threads: int) -> Self:
        """Return the model refitted without these tasks. Only totals of their losses remain."""
        panel, encoder = self.tasks.panel.without(tasks), self.encoder
        if not len(panel.task) and not self.fixed:
            raise InputError("these are all of the model's tasks, so nothing would be left")
        n_own = self.fixed.n_levels if self.fixed else [0] * len(encoder.sources)
        unused = {
            j: np.setdiff1d(np.arange(n_own[j], encoder.sources[j].levels.size), panel.values[:, j])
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
        if self.fixed:
            return self.fixed.certificate(self.fleet.context.view.loss_name)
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
        if self.tasks.panel.steps:
            notes.append("a ledger's rows are its steps, of a sample of its tasks if they are many")
        if self.tasks.panel.unmet is not None:
            notes.append("a censored row counts with the demand that was drawn for it")
        if self.fleet.events:
            notes.append("every expert's forecasts have the effects of holidays and dates added")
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
        first = last = None
        if len(panel.task):
            ends = column.write(panel.time[[panel.time[:, 0].argmin(), panel.time[:, 0].argmax()]])
            first, last = (x if isinstance(x, int | float) else str(x) for x in ends.tolist())
        return {
            "column": column.name,
            "kind": column.kind,
            "step": str(clock),
            "regular": clock.is_regular,
            "seasons": self.fleet.design.seasons.periods.tolist(),
            "first": first,
            "last": last,
            "window": self.window,
            "events": self.fleet.events.table() if self.fleet.events else {},
            "future_columns": [names[j] for j in np.flatnonzero(self.future_columns())],
            "last_call": asdict(self.last_call),
            "all_calls": asdict(self.all_calls),
        }

    def future_columns(self) -> Bools:
        """Say which columns of the values, and then whether the exposure, a forecast needs."""
        needed = self.tasks.panel.moving()
        needed[self.fixed.moving if self.fixed else []] = True
        needed[[self.time_column, *self.encoder.outside, *self.unread]] = False
        return needed

    @property
    def unread(self) -> list[int]:
        """The features whose values are never read in a row that is forecast."""
        return [*self.settings.past, *self.tasks.panel.unknown]

    @property
    def _can_forecast(self) -> bool:
        return self.shared is not None and self.family.loss_scale > 0

    def _inspector(self, expert: str | None, output: int) -> Inspector:
        return Inspector.of(self.fleet, self.tasks, self.encoder, self.time_column, expert, output)

    def _opened(self, rows: Rows) -> Self:
        """Return the model that takes its first rows as a ledger, if they are said to be one."""
        kind, family = self.settings.kind, self.settings.family
        if self.settings.absent is None and not (family and family.value_shape):
            refuse_ledger(rows, kind)
        if self.settings.absent != "zero":
            return self
        steps = Steps.start(kind, rows, isinstance(family, Gaussian))
        return replace(self, tasks=Tasks(replace(self.tasks.panel, steps=steps), []))

    def _warn_of_unused(self, before: Self) -> None:
        if columns := sorted({*self.tasks.panel.unknown} - {*before.unread}):
            names = [self.encoder.sources[j].name for j in columns]
            text = f"{listed(names)} cannot be known in a step with no line, and will not be used"
            warn(ColumnWarning(text, ": to use it, give those steps' rows", column=names[0]))
        clock = self.fleet.clock
        if self.settings.holidays and not before.shared and clock.seconds > WEEK:
            text = f" has no effect on steps of {clock}, whose season holds the holidays"
            warn(HeadstartWarning(Setting("holidays"), text))

    def _with_demand(self, rows: Rows) -> Rows:
        if rows.unmet is None or not self._can_forecast or not rows.size:
            return rows
        return rows._replace(
            unmet=Demand.of(self.fleet, self.tasks, rows).unmet(self.settings.seed)
        )

    def _step(self, rows: Rows, corrections: Corrections, n_threads: int, *, is_last: bool) -> Self:
        """Score the new rows and learn all. Refits are rarer within a call than at its end."""
        old, shared = self.tasks.panel, self.shared
        rows = self._with_demand(old.steps.summed(rows) if old.steps else rows)
        merge = old.merged(rows, corrections.gone)
        if len(corrections.gone) and np.any(np.equal(*merge.panel.bounds(merge.rewritten))):
            raise InputError("a task would have no row left: to take all of it out, forget it")
        n_new, changes = int(merge.is_new.sum()), max(rows.size, len(corrections.gone))
        if old.steps and (steps := merge.panel.steps) and (n_old := len(old.steps.stamps)):
            if not np.array_equal(steps.stamps[:n_old], old.steps.stamps):
                changes += self.fitted_rows
            changes += (len(steps.stamps) - n_old) * old.n_tasks - n_new
        if self._can_forecast and not self.fixed and (new := merge.new_rows(old, rows)).size:
            outlooks = self.tasks.forecast(self.fleet, new)
            shared = self.fleet.scored(outlooks, new, new.weight / old.weight.mean())
        changes += _GROSS_ERROR_ROWS * _n_gross(old, merge.panel, corrections)
        model = replace(self, shared=shared, pending_rows=self.pending_rows + changes)
        model = model.counting(Arrivals(new=n_new, late=rows.size - n_new))
        is_refuted = self.shared is not None and self._is_refuted(rows, merge.panel)
        if self.fixed:
            model = replace(model, fixed=self._tried(self.fixed, rows, merge.panel, is_refuted))
        growth = _LEAST_GROWTH * np.sqrt(self.fitted_rows / _SMALL_FLEET)
        growth = np.clip(growth, _LEAST_GROWTH if is_last else _MOST_GROWTH, _MOST_GROWTH)
        if model.pending_rows >= growth * self.fitted_rows or is_refuted:
            return model._refitted(merge.panel, n_threads)
        n_known = old.lengths(merge.changed) * ~np.isin(merge.changed, merge.rewritten)
        tasks = self.tasks.advanced(model.fleet, merge.panel, merge.changed, n_known)
        return replace(model, tasks=tasks)

    def _tried(self, fixed: Fixed, rows: Rows, panel: Panel, is_refuted: bool) -> Fixed:
        """Refuse rows that a fixed fleet cannot follow, or in a shard note some of their tasks."""
        (low, high), clock = self.fleet.limits, self.fleet.clock
        is_beyond = is_refuted & ((rows.target < low) | (rows.target / rows.exposure > high))
        if fixed.is_shard:
            moved = np.abs(rows.values - panel.values[panel.bounds(rows.task)[0]]) > 0
            is_odd = is_beyond | moved[:, self.fleet.unmoved].any(axis=1)
            tasks = dict.fromkeys([*fixed.misfits, *np.unique(rows.task[is_odd]).tolist()])
            return replace(fixed, misfits=[*tasks][:_MOST_MISFITS])
        reason = f"the fixed shared part forecasts only from {low:g} to {high:g}"
        refuse_rows(is_beyond, rows.target, "the target y", reason)
        if not self.n_rows and not panel.steps and clock.is_regular:
            own = Clock.fit(clock.kind, panel.task, panel.time)
            if own.is_regular and own.seconds < _SHORTER_STEP * clock.seconds:
                raise InputError(
                    f"these rows are {own} apart, and the shared part's step is {clock}"
                )
        return fixed

    def _is_refuted(self, rows: Rows, panel: Panel) -> bool:
        """Say whether rows show the target or a feature to vary at last, or pass the limits."""
        if not self._can_forecast:
            return bool(np.ptp(panel.target) > 0)
        if unmoved := self.fleet.unmoved:
            firsts = panel.values[panel.bounds(rows.task)[0]]
            if np.any(np.abs(rows.values - firsts)[:, unmoved] > 0):
                return True
        low, high = self.fleet.limits
        if rows.target.min(initial=np.inf) < low:
            return isinstance(support_of(panel.totals, self.settings.has_exposure), Gaussian)
        return bool(np.any(rows.target / rows.exposure > high))

    def _refitted(self, panel: Panel, n_threads: int) -> Self:
        """Return the model that follows from these rows, whatever calls they came in."""
        if self.fixed:
            return self.holding(panel)
        settings, steps = self.settings, panel.steps
        clock = steps.clock if steps else Clock.fit(settings.kind, panel.task, panel.time)
        panel = panel.latest(_window(settings.season, clock))
        n_rows = int(panel.lengths(panel.ids).sum())
        if panel.steps:
            moving = np.setdiff1d(
                np.flatnonzero(panel.moving()), [self.time_column, *settings.past]
            )
            panel = replace(panel, steps=panel.steps.judging(moving, len(panel.task), n_rows))

        def filters(panel: Panel) -> Fleet:
            alone = replace(settings, experts=[WithTrend.tag, WithoutTrend.tag])
            return Fleet.fit(panel, clock, alone, self.encoder, None, n_threads)

        hedge = self.shared.hedge if self.shared else None
        with one_blas_thread():
            if panel.unmet is not None and np.ptp(panel.target) > 0:
                is_warm = self.tasks.panel.unmet is not None and n_rows < 2 * self.fitted_rows
                n_rounds = _LATER_ROUNDS if is_warm else _FIRST_ROUNDS
                panel = with_demand(panel, filters, n_rounds, settings.seed)
            fleet = Fleet.fit(panel, clock, settings, self.encoder, hedge, n_threads).following(
                self.shared
            )
            tasks = Tasks.of(panel, fleet)
        return replace(self, shared=fleet, tasks=tasks, fitted_rows=n_rows, pending_rows=0)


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
