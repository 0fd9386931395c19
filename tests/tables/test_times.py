from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from headstart.errors import InputError
from headstart.tables.dates import to_days
from headstart.tables.time import read_times

APRIL = datetime(2015, 4, 1, tzinfo=UTC).timestamp()
DAY = 86_400
SPELLINGS = [
    "2015-04-01",
    "2015/4/1",
    "1 Apr 2015",
    "April 1, 2015",
    "01.04.2015",
    "2015-Apr-01",
    "20150401T00:00",
    "2015 Q2",
    "2015q2",
    "2015-Q2",
    "Q2 2015",
    "2Q2015",
    "2015 Apr",
    "2015-April",
    "Apr 2015",
    "Apr-2015",
    "2015m4",
    "2015M04",
    "2015-04",
    "04/2015",
    "2015-W14-3",
    "2015-04-01/2015-04-07",
    "2015-04-01T02:00+02:00",
    "2015-04-01 00:00:00Z",
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_a_date_or_period_is_the_same_in_memory_and_in_a_file(text):
    times = read_times([f" {text} ", None, "NA"])
    assert times.kind == "date"
    assert_array_equal(times.values, [APRIL, np.nan, np.nan])
    assert to_days(pl.Series([text]), "day-first").item() == APRIL / DAY


@pytest.mark.parametrize(
    "values",
    [
        [date(2015, 4, 1)],
        [np.datetime64("2015-04"), None],
        np.array(["2015-04-01"], "datetime64[ns]"),
        pd.Series(pd.period_range("2015Q2", periods=2, freq="Q")),
        pd.period_range("2015-04", periods=2, freq="M"),
        pd.Series(["2015 Q2"], dtype="category"),
        pl.Series([date(2015, 4, 1), None]),
    ],
)
def test_typed_dates(values):
    times = read_times(values)
    assert (times.values[0], times.kind, times.offsets) == (APRIL, "date", None)


def test_the_hour_that_repeats_in_autumn_is_two_times():
    hours = pd.Series(pd.date_range("2024-10-27 01:00", periods=4, freq="h", tz="Europe/Berlin"))
    plain = [datetime.fromtimestamp(h.timestamp(), ZoneInfo("Europe/Berlin")) for h in hours]
    for values in (hours, hours.astype(str), plain, pl.Series(plain)):
        times = read_times(values)
        assert_array_equal(np.diff(times.values), 3600)
        assert_array_equal(times.offsets, [7200, 7200, 3600, 3600])
    assert read_times(hours).zone == "Europe/Berlin"


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("90 s", 90),
        ("2h 30m", 9000),
        ("1:02:03.5", 3723.5),
        ("01:30.5", 90.5),
        ("3 days 04:00:00", 3 * DAY + 4 * 3600),
        (str(timedelta(hours=-1)), -3600),
        (str(pd.Timedelta(hours=-1)), -3600),
        ("-0:00:05", -5),
        ("P1DT1M", DAY + 60),
        (timedelta(days=2), 2 * DAY),
        (np.timedelta64(2, "h"), 7200),
        (time(1, 0, 1), 3601),
    ],
)
def test_durations(cell, seconds):
    times = read_times([cell, None])
    assert (times.values[0], times.kind) == (seconds, "duration")


def test_numbers():
    for values in ([3, 1200], ["3", "1,200"], ["Week 3", "week 1200"], pl.Series([3.0, 1200.0])):
        assert read_times(values).kind == "number"
        assert_array_equal(read_times(values).values, [3, 1200])
    assert read_times(["0,5"], decimal="comma").values[0] == 0.5


def test_other_rows_or_the_caller_settle_what_is_ambiguous():
    shown = read_times(["01/04/2015", "13/04/2015"])
    assert (shown.values[0], shown.order) == (APRIL, "day-first")
    assert read_times(["04/01/2015"], order="month-first").values[0] == APRIL
    assert read_times(["2015-04-01"]).order is None
    assert [read_times(["1:30"], pairs=p).values[0] for p in ("h:mm", "m:ss")] == [5400, 90]


@pytest.mark.parametrize(
    ("values", "row", "readings"),
    [
        (["01/01/2015", "01/04/2015"], 1, ("day-first", "month-first")),
        (["13/04/2015", "14/04/2015", "04/15/2015"], 2, ()),
        (["2015-02-28", "2015-02-30"], 1, ()),
        (["2015-02-28", "7"], 1, ()),
        (["week 1", "month 1"], 1, ()),
        (["2015-01-01 10:00Z", "2015-01-01 11:00"], 1, ()),
        (["12:30"], 0, ("h:mm", "m:ss")),
        ([1.0, np.inf], 1, ()),
        ([True, False], 0, ()),
    ],
)
def test_a_refusal_names_the_cell_and_any_readings(values, row, readings):
    with pytest.raises(InputError) as caught:
        read_times(values, "t")
    error = caught.value
    assert (error.column, error.row, error.value) == ("t", row, values[row])
    assert getattr(error, "readings", ()) == readings


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S.%f%z", "%d/%m/%Y %I:%M:%S.%f %p %z"])
def test_many_stamps_are_read_as_one_is(form):
    stamps = pd.date_range("2024-10-26 22:00", periods=300, freq="97500ms", tz="Europe/Berlin")
    times = read_times([*stamps.strftime(form), "Bad"], is_lenient=True)
    assert_array_equal(times.values[:-1], [stamp.timestamp() for stamp in stamps])
    assert_array_equal(times.offsets[:-1], [s.utcoffset().total_seconds() for s in stamps])
    assert np.flatnonzero(times.unread).tolist() == [300]


@pytest.mark.parametrize("code", ["4711M2", "2015-Box", "Q5 2015", "2015W60"])
def test_a_code_is_not_a_period(code):
    assert to_days(pl.Series([code]), "day-first").item() is None
