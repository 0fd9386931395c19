"""A rolling backtest: forecast from several cut-offs, beside the last value and the last season."""

import warnings
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from headstart._results.backtest import Accuracy, Backtest, HorizonScores, SeasonShape, TaskForecast
from headstart._results.evaluation import FEW_TASKS, LAST_SEASON, LAST_VALUE, LEVEL, is_clear
from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.settings import count
from headstart.tables.dataset import TableBatch
from headstart.workflows.evaluation.accuracy import accuracies
from headstart.workflows.evaluation.metrics import BRIER, MAE, RMSE
from headstart.workflows.evaluation.panel import Panel
from headstart.workflows.evaluation.scores import OutsideScores, Truth, compare, outside_columns
from headstart.workflows.evaluation.terms import Terms, is_fitted, learning_arguments, weights_of
from headstart.workflows.progress import Advance
from headstart.workflows.tabular.batches import naming_rows, part
from headstart.workflows.tabular.models import Estimator, shown_class

_ONE_NEW_IN = 5  # of this many tasks, one is kept from the model to stand for a new one
_MOST_GIVEN = 5  # rows of a new task
_USUAL_SEASONS = (4.0, 7.0, 12.0, 24.0, 52.0)  # of quarters, days, months, hours and weeks
_LEAST_SHOWN, _MOST_SHOWN = 16, 120  # rows of an example's past
_CENSORED = (
    "Censored rows were learned, and are not scored. Those that are left had lower demand than "
    "usual, so a forecast of the true demand will seem too high."
)
_LEDGER = "Steps with no line count as 0, from each task's first line on. Returns are subtracted."


class _Made(NamedTuple):
    """Forecasts for some rows of a panel, each made when its task's last row was `last`.

    `cutoff` is a row at the time where the table was cut.
    """

    rows: Ints
    last: Ints
    cutoff: Ints
    horizon: Ints
    prediction: Floats
    low: Floats
    high: Floats

    def where(self, kept: Bools | slice) -> "_Made":
        return _Made(*(each[kept] for each in self))  # type: ignore[arg-type]


def backtest(
    model: Estimator,
    table: TableBatch,
    classes: Sequence[Any],
    horizon: int | None,
    target: str,
    advance: Advance = lambda n_rows: None,
) -> Backtest:
    """Backtest a fresh copy of `model`, whose settings name their columns."""
    metric = BRIER if classes else MAE if model.family == "robust" else RMSE
    terms = Terms("", classes, None, metric, getattr(model, "exposure", None))
    panel = Panel.of(terms.counting(table), model.strict)
    panel = panel.as_ledger() if getattr(model, "absent", None) == "zero" else panel
    horizon = panel.default_horizon() if horizon is None else count(horizon, "the horizon")
    cutoffs, run = panel.cutoffs(horizon), _Run(clone(model), panel, terms, advance)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # they would speak of the backtest's own calls
        made = [run.forecast(cutoff, horizon) for cutoff in cutoffs]
        run.learn_until(np.inf)
    found, is_new = run.model.time_summary(), run.is_new
    every = _Made(*map(np.concatenate, zip(*made, strict=True))) if made else None
    is_exact = np.ones(len(is_new), bool) if panel.unmet is None else np.isnan(panel.unmet)
    old = every and every.where((~is_new & is_exact)[every.rows])
    season = old and _best_season(panel, terms, old, found["seasons"])
    by_task = run.by_task(made[-1], season or 0) if made and not classes else {}
    outside, others = OutsideScores(metric), dict[str, Floats]()
    if every and len(every.rows):
        others = outside_columns(run.model, part(panel.table, every.rows))
        is_scored = (~is_new & is_exact)[every.rows]
        outside.add(_truth(panel, terms, every, is_scored), every.prediction, others)
    rows, accuracy = _rows(panel, terms, every, season, others, is_new) if every else ({}, [])
    notes = [_CENSORED] * (not is_exact.all()) + [_LEDGER] * (not panel.is_given.all())
    return Backtest(
        metric=metric.name,
        target=target,
        time=panel.column.name,
        family=getattr(run.model, "family_", None),
        n_rows=len(panel.tasks),
        n_tasks=len(panel.labels),
        step=str(panel.clock),
        horizon=horizon,
        cutoffs=[panel.column.text(stamp) for stamp in panel.stamps[cutoffs]],
        old=old and _scores(panel, terms, old, season),
        new=every and _scores(panel, terms, every.where((is_new & is_exact)[every.rows]), None),
        n_given=run.n_given,
        season=season,
        future_columns=found["future_columns"],
        examples=run.examples(made[-1], by_task) if by_task else [],
        shapes=_shapes(run.model),
        certificate=run.model.certificate(),
        accuracy=accuracy,
        outside=outside.comparisons(),
        forecasts=rows,
        by_task=by_task,
        notes=(*notes,),
    )


class _Run:
    """A model that learns the old tasks up to one cut-off after another."""

    def __init__(self, model: Estimator, panel: Panel, terms: Terms, advance: Advance) -> None:
        self.model, self._panel, self._terms, self._advance = model, panel, terms, advance
        n_tasks = len(panel.labels)
        kept_out = np.random.default_rng(0).permutation(n_tasks)[: n_tasks // _ONE_NEW_IN]
        self.is_new = np.isin(panel.tasks, kept_out)
        # A new task must have far fewer rows than an old one has at the first cut-off.
        self.n_given = int(np.clip(np.median(np.diff(panel.starts)) // 4, 1, _MOST_GIVEN))
        self._until = -np.inf

    def learn_until(self, cutoff: float) -> None:
        is_due = (self._until < self._panel.steps) & (self._panel.steps <= cutoff)
        self._learn(self.model, is_due & ~self.is_new & self._panel.is_given)
        self._until = cutoff
        self._advance(int(is_due.sum()))

    def forecast(self, cutoff: int, horizon: int) -> _Made:
        """Learn up to the time of a row, and forecast. A copy of the model meets the new tasks."""
        self.learn_until(self._panel.steps[cutoff])
        panel, lasts = self._panel, self._panel.last_rows(self._until)
        ahead, behind = panel.horizons(lasts), lasts - np.arange(len(lasts))
        is_wanted = (ahead > 0) & (ahead <= horizon) & is_fitted(self.model)
        newcomer = copy(self.model)
        if (is_wanted & self.is_new).any():
            self._learn(newcomer, self.is_new & (behind >= 0) & (behind < self.n_given))
        rows, n_classes = np.flatnonzero(is_wanted), len(self._terms.classes)
        prediction = np.zeros((len(rows), n_classes) if n_classes else len(rows))
        interval = np.full((2, len(rows)), np.nan)
        for model, own in ((self.model, ~self.is_new[rows]), (newcomer, self.is_new[rows])):
            if not own.any():
                continue
            with naming_rows(batch := part(panel.table, rows[own])):
                prediction[own] = (model.predict_proba if n_classes else model.predict)(batch.x)
                if not n_classes:
                    interval[:, own] = model.predict_interval(batch.x, LEVEL)
        return _Made(rows, lasts[rows], 0 * rows + cutoff, ahead[rows], prediction, *interval)

    def by_task(self, made: _Made, season: float) -> dict[str, TaskForecast]:
        panel, y, found = self._panel, self._terms.targets(self._panel.table), {}
        longest = max(2 * season, 3 * made.horizon.max(initial=0))
        n_shown = int(np.clip(longest, _LEAST_SHOWN, _MOST_SHOWN))
        tasks, firsts = np.unique(panel.tasks[made.rows], return_index=True)
        for task, (first, stop) in zip(tasks, pairwise([*firsts, len(made.rows)]), strict=True):
            own = made.where(slice(first, stop))
            past = np.arange(panel.starts[task], own.last[0] + 1)[-n_shown:]
            shown = np.append(past, own.rows)
            found[panel.labels[task]] = TaskForecast(
                task=panel.labels[task],
                kind="named",
                times=panel.times(shown),
                values=y[shown],
                n_given=min(self.n_given, len(past)) if self.is_new[past[0]] else len(past),
                prediction=own.prediction,
                low=own.low,
                high=own.high,
            )
        return found

    def examples(self, made: _Made, by_task: dict[str, TaskForecast]) -> list[TaskForecast]:
        """Choose tasks by their error over their own spread, so that none is picked for show."""
        panel, y = self._panel, self._terms.targets(self._panel.table)
        sizes = np.diff(panel.starts)
        means = np.bincount(panel.tasks, y) / sizes
        spreads = np.bincount(panel.tasks, (y - means[panel.tasks]) ** 2) / sizes
        squares = (made.prediction - y[made.rows]) ** 2
        owners, chosen = panel.tasks[made.rows], dict[int, str]()
        for kind, quantile in (("typical", 0.5), ("good", 0.1), ("worst", 1.0), ("new", 0.5)):
            own = self.is_new[made.rows] == (kind == "new")
            tasks, codes = np.unique(owners[own], return_inverse=True)
            errors = np.bincount(codes, squares[own]) / np.bincount(codes)
            ranked = tasks[np.argsort(errors / np.maximum(spreads[tasks], 1e-300), kind="stable")]
            if len(ranked):
                chosen.setdefault(int(ranked[round(quantile * (len(ranked) - 1))]), kind)
        return [replace(by_task[panel.labels[task]], kind=kind) for task, kind in chosen.items()]

    def _learn(self, model: Estimator, chosen: Bools) -> None:
        if chosen.any():
            with naming_rows(batch := part(self._panel.table, np.flatnonzero(chosen))):
                model.partial_fit(
                    batch.x, batch.y, **learning_arguments(batch, self._terms.classes)
                )


def _truth(panel: Panel, terms: Terms, made: _Made, is_scored: Bools) -> Truth:
    table = part(panel.table, made.rows)
    weights = weights_of(table) * is_scored
    return Truth(
        _trials(panel, made), made.horizon, terms.targets(table), terms.exposures(table), weights
    )


def _trials(panel: Panel, made: _Made) -> Ints:
    """The trials of the test for chance are tasks or, if those are few, spans of one horizon."""
    if len(panel.labels) >= FEW_TASKS:
        return panel.tasks[made.rows]
    spans = panel.steps[made.last] // made.horizon.max(initial=1)
    return np.unique(spans, return_inverse=True)[1]


def _rows(
    panel: Panel,
    terms: Terms,
    made: _Made,
    season: float | None,
    outside: dict[str, Floats],
    is_new: Bools,
) -> tuple[dict[str, Any], list[Accuracy]]:
    """Return every forecast as a row beside what came, and the old tasks' WAPE and bias."""
    schema, labels = panel.table.x.schema, np.array(panel.labels, object)[panel.tasks[made.rows]]
    key = schema.task if schema and len(schema.task_names) > 1 else None
    ids = key.columns(labels) if key else {"task": labels}
    y, exposure = terms.targets(panel.table), terms.exposures(panel.table)
    table = {
        "cutoff": panel.times(made.cutoff),
        "time": panel.times(made.rows),
        "horizon": made.horizon,
        "is_new": is_new[made.rows],
    }
    if terms.classes:
        classes = np.array(terms.classes, object)
        chances = {f"probability_{x}": p for x, p in zip(classes, made.prediction.T, strict=True)}
        table |= {
            "came": panel.table.y[made.rows],
            "prediction": classes[made.prediction.argmax(1)],
        }
        return _apart(ids, table | chances) | table | chances, []
    others = {
        name: y[rows] / exposure[rows] * exposure[made.rows]
        for name, rows in _sources(panel, made, season).items()
    }
    table |= {
        "came": y[made.rows],
        "prediction": made.prediction,
        "low": made.low,
        "high": made.high,
    }
    is_scored = ~is_new[made.rows]
    if panel.unmet is not None:
        table["censored"] = panel.unmet[made.rows] == 0
        is_scored &= ~table["censored"]
    others |= _apart(outside, table | others | {"headstart": None})
    methods = {"headstart": np.where(is_scored, made.prediction, np.nan), **others}
    accuracy = []
    if is_scored.any():
        accuracy = accuracies(
            y[made.rows], methods, ids, made.cutoff, panel.steps[made.rows].round()
        )
    return _apart(ids, table | others) | table | others, accuracy


def _apart(columns: dict[str, Any], taken: dict[str, Any]) -> dict[str, Any]:
    return {f"{name} (column)" if name in taken else name: x for name, x in columns.items()}


def _sources(panel: Panel, made: _Made, season: float | None) -> dict[str, Ints]:
    """Return the rows that each baseline repeats."""
    if season is None:
        return {LAST_VALUE: made.last}
    return {
        LAST_VALUE: made.last,
        LAST_SEASON: panel.a_season_before(made.rows, made.last, season)[0],
    }


def _losses(panel: Panel, terms: Terms, made: _Made, sources: Sequence[Ints]) -> Floats:
    """Return each row's weight, and its weighted loss: the forecast's, then each repeated row's."""
    y, exposure = terms.targets(panel.table), terms.exposures(panel.table)
    if terms.classes:
        repeats = [_followers(y[rows], y[made.rows], len(terms.classes)) for rows in sources]
    else:
        repeats = [y[rows] / exposure[rows] * exposure[made.rows] for rows in sources]
    truth = y[made.rows], exposure[made.rows]
    each = [terms.metric.loss(truth[0], p, truth[1]) for p in (made.prediction, *repeats)]
    weights = weights_of(panel.table)[made.rows]
    return np.column_stack([weights, *(weights * losses for losses in each)])


def _followers(earlier: Floats, later: Floats, n_classes: int) -> Floats:
    """Return how often each class followed each row's `earlier` one, in hindsight.

    A repeated class as a certainty would be too easy to beat: any hedged guess does, even on noise.
    """
    pairs, counts = (earlier.astype(int), later.astype(int)), np.zeros((n_classes, n_classes))
    np.add.at(counts, pairs, 1)
    return np.asarray(counts[pairs[0]] / counts[pairs[0]].sum(axis=1, keepdims=True))


def _best_season(panel: Panel, terms: Terms, made: _Made, found: list[float]) -> float | None:
    """Return the season that serves the baseline best, of those that most rows can look back.

    A model that has missed a season must still face it, so usual lengths are tried too. They count
    only where they clearly beat the last value.
    """
    losses, known = {}, [*found, *panel.calendar_seasons()]
    for period in [*known, *_USUAL_SEASONS] if len(made.rows) else ():
        sources, is_found = panel.a_season_before(made.rows, made.last, period)
        last, seasonal = _losses(panel, terms, made, [made.last, sources])[:, -2:].T
        is_better = seasonal.sum() < last.sum() and is_clear(1.0, seasonal, last)
        if is_found.mean() > 0.5 and (period in known or is_better):
            losses[period] = seasonal.sum()
    return min(losses, key=losses.__getitem__, default=None)


def _scores(panel: Panel, terms: Terms, made: _Made, season: float | None) -> HorizonScores | None:
    sources, tasks, trials = (
        _sources(panel, made, season),
        panel.tasks[made.rows],
        _trials(panel, made),
    )
    losses, methods = _losses(panel, terms, made, [*sources.values()]), ["headstart", *sources]

    def comparison(kept: Bools | slice) -> Any:
        sums = np.zeros((trials.max(initial=0) + 1, losses.shape[1]))
        np.add.at(sums, trials[kept], losses[kept])
        found = compare(methods, terms.metric, sums)
        return found and replace(found, n_tasks=len(np.unique(tasks[kept])))

    if (overall := comparison(slice(None))) is None:
        return None
    horizons, y = np.unique(made.horizon).tolist(), terms.targets(panel.table)[made.rows]
    is_held = (made.low <= y) & (y <= made.high)
    return HorizonScores(
        n_forecasts=len(y),
        overall=overall,
        by_horizon={h: comparison(made.horizon == h) for h in horizons},
        coverage=None if terms.classes else float(is_held.mean()),
        coverage_by_horizon={
            h: float(is_held[made.horizon == h].mean()) for h in horizons if not terms.classes
        },
    )


def _shapes(model: Estimator) -> list[SeasonShape]:
    table = model.seasonal_shapes(2, label=shown_class(model))
    shapes = []
    for period in dict.fromkeys(table["season"].tolist()):
        own = {name: column[table["season"] == period] for name, column in table.items()}
        directions = np.array([own["direction_1"], own["direction_2"]])
        shapes.append(
            SeasonShape(
                period=period,
                scale=own["scale"][0],
                times=own["time"],
                mean=own["mean"],
                directions=directions,
            )
        )
    return shapes
