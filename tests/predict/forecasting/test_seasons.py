import numpy as np
import pandas as pd
import pytest

from headstart.errors import InputError
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.forecasting.seasonality import Seasons, SeasonSetting
from headstart.predict.forecasting.series import Points, Series
from headstart.tables.time_column import TimeColumn


def periods_found(times, targets, season="auto"):
    column = TimeColumn.start("t", times)
    stamps = column.read(times)
    tasks, stamps = np.arange(len(targets)).repeat(len(times)), np.tile(stamps, (len(targets), 1))
    clock, ones = Clock.fit(column.kind, tasks, stamps), np.ones(len(tasks))
    rows = Points(
        tasks, *clock.steps(stamps), np.zeros((len(tasks), 0)), targets.ravel(), ones, ones
    )
    setting = SeasonSetting.parse(season, column.kind)
    return Seasons.find(Series.of(rows), setting, clock).periods.round(1).tolist()


def wandering(n_tasks, n_steps, rng):
    steps = rng.normal(size=(2, n_tasks, n_steps))
    return steps[0] + 0.2 * steps[1].cumsum(axis=1)


@pytest.mark.parametrize(
    ("n_tasks", "n_steps", "period", "smooth"),
    [
        (40, 48, 12, False),
        (1, 120, 12, True),
        (20, 200, 13, False),
        (30, 156, 52, True),
        (5, 400, 17.3, True),
    ],
)
def test_a_period_is_found_in_plain_numbers(n_tasks, n_steps, period, smooth):
    hits = 0
    for seed in range(5):
        rng, times = np.random.default_rng(seed), np.arange(n_steps)
        shape = (
            np.sin(2 * np.pi * times / period)
            if smooth
            else rng.normal(size=period)[times % period]
        )
        hits += periods_found(times, wandering(n_tasks, n_steps, rng) + 3 * shape) == [period]
    assert hits >= 4


def test_hours_of_the_day_and_of_the_week_are_found_together():
    rng, hours = np.random.default_rng(0), np.arange(1000)
    shape = 3 * rng.normal(size=24)[hours % 24] + rng.normal(size=168)[hours % 168]
    assert periods_found(hours, wandering(10, 1000, rng) + shape) == [24, 168]


def test_a_season_is_seldom_found_where_there_is_none():
    rng = np.random.default_rng(0)
    found = [periods_found(np.arange(100), wandering(n, 100, rng)) for n in (1, 30) * 10]
    assert sum(map(bool, found)) <= 2


@pytest.mark.parametrize(
    ("frequency", "n_steps", "season", "periods"),
    [
        ("h", 400, "auto", [24, 168]),
        ("D", 60, "auto", [7]),
        ("D", 800, "auto", [7, 365.2]),
        ("W", 120, "auto", [52.2]),
        ("QS", 12, "auto", [4]),
        ("YS", 20, "auto", []),
        ("MS", 40, None, []),
        ("D", 30, [7, 365.25], [7, 365.2]),
        ("h", 30, ["day", "8 hours"], [8, 24]),
        ("B", 40, 5, [7]),
    ],
)
def test_seasons_of_the_calendar_and_named_ones(frequency, n_steps, season, periods):
    times = pd.Series(pd.date_range("2000-01-03", periods=n_steps, freq=frequency))
    assert periods_found(times, wandering(4, n_steps, np.random.default_rng(1)), season) == periods


@pytest.mark.parametrize("season", ["monthly", -7, True, [7, "x"], 1e9, "week"])
def test_a_season_that_cannot_be_used_is_refused(season):
    with pytest.raises(InputError, match="season"):
        SeasonSetting.parse(season, "number")


@pytest.mark.parametrize(
    ("n_tasks", "n_steps", "size"), [(1, 24, 4), (3, 30, 1.5), (6, 20, 4), (20, 24, 1.5)]
)
def test_a_usual_period_is_found_in_two_cycles(n_tasks, n_steps, size):
    rng, times = np.random.default_rng(0), np.arange(n_steps)
    waves = [size * np.sin(2 * np.pi * times / 12 + phase) for phase in range(8)]
    found = [periods_found(times, wandering(n_tasks, n_steps, rng) + wave) for wave in waves]
    assert found.count([12]) >= 6


@pytest.mark.parametrize("n_sums", [1, 2], ids=["level", "slope"])
def test_a_wander_that_all_tasks_share_is_seldom_a_season(n_sums):
    rng, n_found = np.random.default_rng(0), 0
    for n_steps in (16, 24, 48, 80) * 5:
        shared = rng.normal(size=n_steps)
        for _ in range(n_sums):
            shared = shared.cumsum()
        n_found += bool(periods_found(np.arange(n_steps), rng.normal(shared, 0.3, (5, n_steps))))
    assert n_found <= 2


def test_a_multiple_of_the_period_is_not_taken_for_it():
    times = np.arange(42)
    for seed in range(25):
        rng = np.random.default_rng(seed)
        noisy = rng.normal(1.5 * np.sin(2 * np.pi * times / 12), 1, (20, 42))
        assert periods_found(times, noisy) == [12]


def test_a_day_whose_shape_changes_is_not_taken_for_further_seasons():
    rng, hours = np.random.default_rng(0), np.arange(24 * 200)
    swing = 5 + np.convolve(rng.normal(size=len(hours)), 0.99 ** np.arange(400), "same") / 4
    load = swing * np.sin(2 * np.pi * hours / 24) + rng.normal(0, 0.3, len(hours))
    assert periods_found(pd.date_range("2024-01-01", periods=len(hours), freq="h"), load[None]) == [
        24,
        168,
    ]
