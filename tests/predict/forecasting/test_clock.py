import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from headstart.errors import InputError
from headstart.predict.forecasting.calendar import Clock
from headstart.tables.time_column import TimeColumn


def fitted(times):
    column = TimeColumn.start("t", times)
    stamps = column.read(times)
    return column, Clock.fit(column.kind, np.zeros(len(stamps), int), stamps), stamps


@pytest.mark.parametrize(
    ("frequency", "zone", "step"),
    [
        ("15min", None, "15 minutes"),
        ("h", "Europe/Berlin", "1 hour"),
        ("D", None, "1 day"),
        ("D", "Europe/Berlin", "1 day"),
        ("B", None, "1 day"),
        ("W", None, "1 week"),
        ("28D", None, "4 weeks"),
        ("MS", None, "1 month"),
        ("MS", "America/New_York", "1 month"),
        ("ME", None, "1 month"),
        ("QE", None, "3 months"),
        ("5YS", None, "5 years"),
    ],
)
def test_the_step_is_found_and_the_next_times_are_those_of_pandas(frequency, zone, step):
    start = (
        "2024-03-29 18:00"
        if frequency == "h"
        else "1980-02-26"
        if "Y" in frequency
        else "2024-02-26"
    )
    times = pd.Series(pd.date_range(start, periods=40, freq=frequency, tz=zone))
    column, clock, stamps = fitted(times[:30].drop([3, 11]))
    assert str(clock) == step
    ahead = clock.ahead(column, stamps[-1:], 10)[0]
    assert list(pd.Series(column.write(ahead))) == list(times[30:])
    assert_array_equal(column.read(column.write(ahead)), ahead)
    if frequency != "B":
        assert_allclose(np.diff(clock.steps(ahead)[0]), 1, atol=0.01)


@pytest.mark.parametrize(
    ("times", "following"),
    [
        ([0, 2, 4, 8, 10, 12, 14, 16, 18, 20, 22, 23], [25, 27]),
        ([0.0, 0.1, 0.2], [0.3, 0.4]),
        ([1, 2, 5, 8, 9, 12, 15, 16, 19], [22, 23]),
        ([202212, *range(202301, 202312)], [202312, 202401]),
        ([202350, 202351], [202352, 202401]),
        ([20231229, 20231230], [20231231, 20240101]),
        ([2019, 2020], [2021, 2022]),
    ],
)
def test_numbers(times, following):
    column, clock, stamps = fitted(times)
    assert column.write(clock.ahead(column, stamps[-1:], 2)[0]).tolist() == following


def test_rounded_decimal_years_keep_twelve_steps_a_year():
    clock = fitted(np.round(2000 + np.arange(121) / 12, 3))[1]
    assert clock.step == pytest.approx(1 / 12, rel=1e-4)


def test_uneven_visits_are_counted_in_median_gaps():
    clock = fitted([0, 25, 57, 83, 120, 161, 190, 207])[1]
    assert (clock.step, clock.is_regular) == (29, False)


def test_a_later_table_is_read_in_the_order_that_an_earlier_one_showed():
    column = TimeColumn.start("t", ["13/01/2024"])
    assert column.write(column.read(["01/02/2024"]))[0] == np.datetime64("2024-02-01")


def test_times_in_another_zone_follow_the_clock_of_the_first():
    times = pd.Series(pd.date_range("2024-07-01", periods=3, freq="h", tz="Europe/Berlin"))
    column, _, stamps = fitted(times)
    assert_array_equal(column.read(times.dt.tz_convert("UTC")), stamps)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["2024-01-01"], [3]),
        (["2024-01-01 10:00+02:00"], ["2024-01-02"]),
        ([202312, 202401], [202413]),
        ([1], [2, None]),
    ],
)
def test_times_that_would_be_misplaced_are_refused(first, later):
    column = TimeColumn.start("t", first)
    with pytest.raises(InputError) as caught:
        column.read(later)
    assert caught.value.column == "t"
