"""Forecasts of old and new tasks, on each panel in a folder.

    uv run --group peers --with statsforecast python benchmarks/forecasting.py FOLDER [NAME ...]

FOLDER/panels.csv gives each panel's `name`, horizon `h`, `season` in steps (1 for none) and `clock`
("calendar", or "relative" where time counts from each task's start). FOLDER/tables/NAME.csv has a
`task`, a `time`, features that are known ahead, and the target `y`. Only the peers are told the
season. Methods take turns on one thread, and are timed in CPU seconds.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from headstart import LifelongRegressor

SEEDS = (0, 1)
NEW_SHARE, NEW_ROWS = 0.3, 5
MOST_EXAMPLES = 30_000


def split(table, panel, seed):
    """Return the rows that are shown and those asked for, which have a `group` and a `unit`."""
    rows = table.sort_values(["task", "time"], ignore_index=True)
    tasks = np.random.default_rng(seed).permutation(rows.task.unique())
    n_new = round(NEW_SHARE * len(tasks))
    is_new = rows.task.isin(tasks[:n_new])
    if panel.clock == "relative":  # half of the old tasks have finished, and show the course
        rows["step"] = rows.groupby("task").cumcount()
        is_running = rows.task.isin(tasks[: n_new + round((len(tasks) - n_new) / 2)])
        is_later = is_running & (rows.groupby("task").cumcount(ascending=False) < panel.h)
    else:
        rows["step"] = rows.time.rank(method="dense").astype(int)
        end = rows.step.max() - seed * panel.h * (rows.step.max() >= 5 * panel.h)
        rows = rows[rows.step <= end]
        is_later = rows.step > end - panel.h
    past, asked = rows[~is_later], rows[is_later]
    units = past.groupby("task").y.agg(lambda y: np.sqrt(np.mean(y.diff() ** 2))).fillna(0)
    units = units.clip(lower=units[units > 0].quantile(0.1))
    asked = asked.assign(group=is_new.map({True: "new", False: "old"}), unit=asked.task.map(units))
    is_recent = past.groupby("task").cumcount(ascending=False) < NEW_ROWS
    return past[is_recent | ~is_new[past.index]], asked.dropna(subset="unit")


def features(rows):
    return rows.drop(columns=["y", "step", "group", "unit"], errors="ignore")


def lifelong(shown, asked, panel, seed):
    model = LifelongRegressor(task="task", time="time", random_state=seed)
    x = features(asked)
    return model.fit(features(shown), shown.y).predict(x), *model.predict_interval(x)


def each_task(forecast, shown, asked, panel):
    """Give `forecast` each task's values, with gaps filled, and the steps ahead that are wanted."""
    means, pasts = pd.Series(np.nan, asked.index), dict(list(shown.groupby("task")))
    for task, own in asked.groupby("task"):
        steps, y = pasts[task].step.to_numpy(), pasts[task].y.to_numpy(float)
        y = np.interp(np.arange(steps[0], steps[-1] + 1), steps, y)
        means[own.index] = forecast(y, own.step.to_numpy() - steps[-1], panel.season)
    return (means.to_numpy(),)


def last_season(shown, asked, panel, seed):
    def repeat(y, ahead, season):
        season = season if len(y) >= season else 1
        return y[-season:][(ahead - 1) % season]

    return each_task(repeat, shown, asked, panel)


def auto_ets(shown, asked, panel, seed):
    from statsforecast.models import AutoETS

    def smooth(y, ahead, season):
        if len(y) <= 6 or not np.ptp(y):  # it refuses these
            return np.full(len(ahead), y[-1])
        model = AutoETS(season_length=season if len(y) >= 2 * season else 1)
        return model.forecast(y, ahead.max())["mean"][ahead - 1]

    return each_task(smooth, shown, asked, panel)


def boosted_trees(shown, asked, panel, seed):
    """One LightGBM model for all horizons, and one for new tasks that sees only five rows back."""
    from lightgbm import LGBMRegressor

    rows = pd.concat([shown, asked.assign(y=np.nan)]).sort_values(["task", "step"])
    known = pd.get_dummies(features(rows).drop(columns=["task", "time"]).assign(one=1.0))
    known, y, step = known.to_numpy(float), rows.y.to_numpy(), rows.step.to_numpy()
    age = rows.groupby("task").cumcount().to_numpy()
    n_shown = rows.groupby("task").y.transform("count").to_numpy()

    def examples(origin, target, width):
        back = origin[:, None] - np.arange(width)
        inside = np.arange(width) <= age[origin, None]
        lags, ahead = np.where(inside, y[back * inside], np.nan), step[target] - step[origin]
        level = np.nanmean(lags, axis=1)
        unit = np.nanmean(np.abs(lags), axis=1) + 0.05 * np.nanmean(np.abs(y))
        lags, last = (lags - lags[:, :1]) / unit[:, None], lags[:, 0]
        same = np.where((np.arange(width) + ahead[:, None]) % panel.season, np.nan, lags)
        clock = step[target] if panel.clock == "relative" else step[target] % panel.season
        usual = np.nanmean(np.where(inside[:, :, None], known[back * inside], np.nan), axis=1)
        columns = [lags[:, 1 : max(panel.season, 6) + 1], np.nanmean(same, axis=1), ahead, clock]
        columns += [level, (level - last) / unit, np.nanstd(lags, axis=1), known[target]]
        columns += [step[origin] % panel.season, known[target] - known[origin]]
        return np.column_stack([*columns, known[target] - usual]), last, unit

    target, rows_ahead = np.nonzero((age < n_shown)[:, None] & (age[:, None] > np.arange(panel.h)))
    drawn = np.random.default_rng(seed).permutation(len(target))[:MOST_EXAMPLES]
    target, origin = target[drawn], (target - rows_ahead - 1)[drawn]
    means = pd.Series(np.nan, rows.index)
    for width, served in (NEW_ROWS, n_shown <= NEW_ROWS), (24 + panel.season, n_shown > NEW_ROWS):
        x, last, unit = examples(origin, target, width)
        model = LGBMRegressor(n_estimators=150, learning_rate=0.06, num_leaves=24, max_bin=63)
        model.set_params(n_jobs=1, verbose=-1).fit(x, (y[target] - last) / unit)
        wanted = np.flatnonzero(served & (age >= n_shown))
        x, last, unit = examples((np.arange(len(y)) - age + n_shown - 1)[wanted], wanted, width)
        means.iloc[wanted] = last + unit * model.predict(x)
    return (means[asked.index].to_numpy(),)


METHODS = {
    "headstart": lifelong,
    "last season": last_season,
    "AutoETS": auto_ets,
    "LightGBM": boosted_trees,
}


def scores(table, panel):
    """Yield each method's error in tasks' units, its coverage and its time, by seed and group."""
    for seed in SEEDS:
        shown, asked = split(table, panel, seed)
        for name, method in METHODS.items():
            start = time.process_time()
            mean, *interval = method(shown, asked, panel, seed)
            seconds = time.process_time() - start
            held = asked.y.between(*interval) if interval else np.nan
            made = asked.assign(square=((mean - asked.y) / asked.unit) ** 2, held=held)
            for group, own in made.groupby("group"):
                error = np.sqrt(own.square.mean(skipna=False))
                yield panel.name, group, name, error, own.held.mean(), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    arguments, found = parser.parse_args(), []
    for panel in pd.read_csv(arguments.folder / "panels.csv").itertuples():
        if panel.name in arguments.names or not arguments.names:
            path = arguments.folder / "tables" / f"{panel.name}.csv"
            table = pd.read_csv(path, dtype={"task": str})
            with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
                if not found:
                    next(scores(table, panel))  # loads the compiled loops
                found += scores(table, panel)
    found = pd.DataFrame(found, columns=["panel", "group", "method", "error", "held", "seconds"])
    for group in ("old", "new"):
        means = found[found.group == group].drop(columns="group").groupby(["panel", "method"])
        means = means.mean().unstack()
        table = means.error[list(METHODS)].copy()
        table["Ratio to best peer"] = table.headstart / table.iloc[:, 1:].min(axis=1)
        table["90% coverage"] = means.held.headstart
        print(f"| {group.capitalize()} tasks |", " | ".join(table), "|")
        for name, row in table.iterrows():
            print(f"| {name} |", " | ".join(f"{value:.2f}" for value in row), "|")
        print(f"Geometric mean ratio {np.exp(np.log(table['Ratio to best peer']).mean()):.3f}")
    print("Seconds for all panels:", means.seconds.sum().round(1).to_dict())


if __name__ == "__main__":
    main()
