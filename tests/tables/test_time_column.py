"""Period codes, times in several columns, zones and mistyped years."""

import zoneinfo
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from headstart.errors import (
    AmbiguousDatesError,
    ColumnWarning,
    InputError,
    MistypedTimeError,
    RowError,
)
from headstart.predict.forecasting.calendar import Clock
from headstart.tables.periods import PeriodCode, unit_named
from headstart.tables.time_column import TimeColumn
from tests.tables.helpers import read, refusal, save


def ahead(column, stamps, n_steps=2):
    clock = Clock.fit(column.kind, np.zeros(len(stamps), int), stamps)
    return column.write(clock.ahead(column, stamps[-1:], n_steps)[0]).tolist()


def codes(per_year, base=100, years=(2023, 2024)):
    return [year * base + period for year in years for period in range(1, per_year + 1)]


@pytest.mark.parametrize(
    ("name", "times", "following"),
    [
        ("t", codes(4, 10), [20251, 20252]),
        ("t", codes(4, 10, [2024]), [20251, 20252]),
        ("t", codes(2, 10), [20251, 20252]),
        ("t", codes(4), [202501, 202502]),
        ("t", codes(12), [202501, 202502]),
        ("t", codes(13), [202501, 202502]),
        ("t", codes(26), [202501, 202502]),
        ("t", codes(52), [202501, 202502]),
        ("t", codes(52, years=[2020]), [202053, 202101]),
        ("t", codes(53, years=[2022, 2023]), [202401, 202402]),
        ("t", [code / 100 for code in codes(12)], [2025.01, 2025.02]),
        ("t", [f"{code / 100:.2f}" for code in codes(12)], [2025.01, 2025.02]),
        ("t", [code / 10 for code in codes(4, 10)], [2025.1, 2025.2]),
        ("t", [2024364, 2024365, 2024366], [2025001, 2025002]),
        ("t", [2024123122, 2024123123], [2025010100, 2025010101]),
        ("YearWeek", codes(12, years=[2024]), [202413, 202414]),
        ("sales_month", codes(12, years=[2024]), [202501, 202502]),
        ("period", codes(13, years=[2024]), [202501, 202502]),
        ("t", list(range(20235, 20245)), [20245, 20246]),
        ("t", [2023.5, 2023.75, 2024.0, 2024.25], [2024.5, 2024.75]),
        ("t", [2021.5, 2022.5, 2023.5], [2024.5, 2025.5]),
    ],
)
def test_a_code_is_followed_by_the_next_period(name, times, following):
    column = TimeColumn.start(name, times)
    assert ahead(column, column.read(times)) == following


@pytest.mark.parametrize(
    "times",
    [
        codes(12, years=[2024]),
        codes(13, years=[2024]),
        [float(f"2024.{month}") for month in range(1, 13)],
    ],
)
def test_a_code_with_two_readings_is_refused(times):
    with pytest.raises(AmbiguousDatesError) as caught:
        TimeColumn.start("t", times)
    assert (caught.value.column, len(caught.value.readings)) == ("t", 2)


@pytest.mark.parametrize(
    ("form", "code"),
    [
        ("%G%V", PeriodCode("week", 100)),
        ("%Y%j", PeriodCode("day of year", 1000)),
        ("%Y%m%d%H%M", PeriodCode("day", 10**8)),
    ],
)
def test_codes_agree_with_the_standard_library(form, code):
    moments = pd.date_range("1968-12-20", "2033", periods=997).floor("min")
    numbers = moments.strftime(form).astype(int).to_numpy()
    assert_array_equal(code.encode(moments.as_unit("s").astype(int).to_numpy(float)), numbers)
    assert_array_equal(code.encode(code.decode(numbers.astype(float))), numbers)


def test_a_code_that_is_no_date_is_refused_by_its_line(tmp_path):
    days = [*pd.date_range("2024-02-01", periods=28).strftime("%Y%m%d"), "20240230"]
    path = save(tmp_path, "shop,t,sales\n" + "\n".join(f"a,{day},2" for day in days))
    assert refusal(path, time="t").row == 30


def test_a_columns_name_tells_its_unit():
    units = {"yearmonth": "month", "Week of Year": "week", "dayofyear": "day of year", "t": None}
    assert {name: unit_named(name) for name in units} == units


@pytest.mark.parametrize(
    ("parts", "following"),
    [
        ({"year": [2024] * 2, "week": [51, 52]}, date(2024, 12, 30)),
        ({"month": ["Nov", "December"], "year": [2024] * 2}, date(2025, 1, 1)),
        ({"year": [2024] * 2, "quarter": ["Q3", "Q4"]}, date(2025, 1, 1)),
        ({"y": [2024] * 2, "m": [2, 2], "d": [28, 29]}, date(2024, 3, 1)),
        (
            {"year": [2024] * 2, "month": [1] * 2, "day": [1] * 2, "hour": [22, 23]},
            date(2024, 1, 2),
        ),
        ({"date": ["2024-01-01"] * 2, "hour": [23, 24]}, datetime(2024, 1, 2, 1)),
        ({"date": [20240101] * 2, "time": ["23:00", "23:30"]}, date(2024, 1, 2)),
        ({"year": [2023, 2024, 2024], "period": [13, 1, 2]}, 202403),
        ({"day": [7, 7], "hour": [22, 23]}, 800),
    ],
)
def test_several_columns_make_one_time(parts, following):
    column = TimeColumn.named(list(parts))
    cells = [np.array(parts[name]) for name in column.names]
    column = column.settled(cells)
    [time] = ahead(column, column.stamps(cells), 1)
    assert time == (following if isinstance(following, int) else pd.Timestamp(following))


def test_parts_that_make_no_date_are_refused_by_row():
    column, cells = TimeColumn.named(["year", "month", "day"]), [[2023, 2023], [2, 2], [28, 29]]
    with pytest.raises(RowError) as caught:
        column.settled(cells).stamps(cells)
    assert caught.value.row == 1


def hours(start, end, zone="Europe/Berlin"):
    return pd.Series(pd.date_range(start, end, freq="h", tz=zone))


def learned(tmp_path, times, form, **flags):
    """Return the time column of a file with these times, and their stamps."""
    if form == "csv":
        pd.DataFrame({"shop": "a", "t": times, "sales": 2.5}).to_csv(tmp_path / "t", index=False)
    else:
        cells = {"shop": "a", "t": list(times.dt.to_pydatetime()), "sales": 2.5}
        pl.DataFrame(cells).write_parquet(tmp_path / "t")
    columns, data = read(tmp_path / "t", time="t", **flags)
    stamps = data.schema.time.read(columns["t"])
    return data.schema.time.meet(stamps), stamps


@pytest.mark.parametrize(
    ("form", "start", "flags"),
    [
        ("parquet", "2024-03-25", {}),
        ("csv", "2023-10-27", {}),
        ("csv", "2024-03-25", {"zone": "Europe/Berlin"}),
    ],
)
def test_a_zone_survives_a_file(tmp_path, form, start, flags):
    times = hours(start, "2024-03-31 12:00")
    column, stamps = learned(tmp_path, times[:-24], form, **flags)
    assert_array_equal(stamps, TimeColumn.start("t", times).read(times[:-24]))
    assert [x.isoformat() for x in ahead(column, stamps, 24)] == [
        x.isoformat() for x in times[-24:]
    ]


def test_one_offset_changes_as_most_of_its_zones_do_unless_it_has_stood_a_summer(tmp_path):
    column, stamps = learned(tmp_path, hours("2024-03-25", "2024-03-31"), "csv")
    with pytest.warns(ColumnWarning):
        assert ahead(column, stamps, 3)[-1].isoformat() == "2024-03-31T04:00:00+02:00"
    lagos = hours("2023-03-01", "2024-03-31", "Africa/Lagos")
    column, stamps = learned(tmp_path, lagos.iloc[np.r_[:9000:500, -300:0]], "csv")
    assert ahead(column, stamps, 3)[-1].isoformat() == "2024-03-31T03:00:00+01:00"


def test_a_zone_that_the_computer_lacks_is_an_error(monkeypatch):
    def absent(key):
        raise zoneinfo.ZoneInfoNotFoundError(key)

    monkeypatch.setattr("headstart.tables.zones.ZoneInfo", absent)
    with pytest.raises(InputError) as caught:
        TimeColumn("t", "date", "Europe/Berlin").read(["2024-01-01T00:00+01:00"])
    assert caught.value.value == "Europe/Berlin"


def days(start, n_days, n_shops=10):
    return np.tile(np.datetime64(start) + np.arange(n_days).astype("m8[D]"), n_shops)


def meeting(*tables, name="t"):
    column = TimeColumn.start(name, tables[0])
    for times in tables:
        column = column.meet(column.read(times))
    return column


@pytest.mark.parametrize("year", [2204, 2042, 2025, 2014, 1024])
@pytest.mark.parametrize("n_days", [1, 90])
def test_a_mistyped_year_is_refused_by_its_row(year, n_days):
    times = days("2024-04-01", n_days)
    times[7] = f"{year}-06-01"
    with pytest.raises(MistypedTimeError) as caught:
        meeting(*[days("2024-01-01", 90)] * (n_days == 1), times)
    assert (caught.value.row, caught.value.settings) == (7, {"strict": False})


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (days("2024-01-01", 90), days("2204-04-01", 1, 1)),
        (np.arange(1990, 2024), [2024, 2204]),
        (codes(12), [202501, 220502]),
    ],
)
def test_a_later_row_from_another_age_is_refused(first, later):
    with pytest.raises(MistypedTimeError):
        meeting(first, later, name="year")


@pytest.mark.parametrize(
    "tables",
    [
        [days("2024-01-01", 90), days("2026-01-01", 1, 1)],
        [days("2024-01-01", 90), days("2024-04-01", 3000)],
        [
            np.concatenate(
                [days("2022-06-01", 60), days("2023-06-01", 60), days("2024-06-01", 1, 1)]
            )
        ],
        [np.append(days("2019-01-01", 1), days("2024-01-01", 90))],
        [days("1990-01-01", 1, 1), days("2000-01-01", 1, 1), days("2010-01-01", 1, 1)],
    ],
    ids=["a pause", "years more", "summers", "a first survey", "censuses"],
)
def test_a_real_gap_is_no_slip(tables):
    assert meeting(*tables).span[1] == tables[-1].max().astype("M8[s]").astype(float)
