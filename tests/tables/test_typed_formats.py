"""Parquet, workbooks and MATLAB files: each type of cell is read, or refused by name."""

from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from scipy.io import savemat

from tests.tables.helpers import noted, read, refusal, save, save_column

PARQUET = Path(__file__).with_name("parquet")


def parquet(folder, shop):
    pl.DataFrame({"shop": shop, "sales": [2.5] * len(shop)}).write_parquet(folder / "table")
    return folder / "table"


def days(day):
    return (day - date(1970, 1, 1)).days


def test_decimal_and_zoned_ids_are_spelled_as_other_files_have_them(tmp_path):
    decimals = pl.Series([Decimal(19), Decimal(100), Decimal("1.5")], dtype=pl.Decimal(20, 10))
    assert read(parquet(tmp_path, decimals))[0]["shop"] == ["19", "100", "1.5"]
    times = pl.Series([datetime(2020, 1, 1, tzinfo=UTC), datetime(2020, 1, 1, 6, tzinfo=UTC)])
    for zone in ("UTC", "Asia/Tokyo"):
        ids = read(parquet(tmp_path, times.dt.convert_time_zone(zone)))[0]["shop"]
        assert ids == ["2020-01-01", "2020-01-01 06:00:00"]


def test_ids_take_the_spelling_that_the_model_knows(tmp_path):
    old = ("19.0000000000", "2020-01-01 09:00:00.000000+09:00", "1.10")
    known = replace(read(save(tmp_path, "shop,sales\na,2"))[1].schema, known_tasks=old)
    decimals = pl.Series([Decimal(19), Decimal(20)], dtype=pl.Decimal(20, 10))
    assert read(parquet(tmp_path, decimals), known)[0]["shop"] == [old[0], "20"]
    assert read(parquet(tmp_path, [datetime(2020, 1, 1, tzinfo=UTC)]), known)[0]["shop"] == [old[1]]
    text = save(tmp_path, "shop,sales\n2020-01-01T00:00Z,2\n1.1,2")
    assert read(text, known)[0]["shop"] == [old[1], "1.1"]


def test_a_pandas_period_is_its_first_day():
    columns, _ = read(PARQUET / "periods.parquet")
    for unit in ("D", "W", "W-WED", "M", "Q", "Q-MAR", "Y-JUN", "h", "min"):
        starts = pd.PeriodIndex(["2015-05-20", "1969-12-31"], freq=unit).start_time
        assert columns[unit.lower()] == [days(starts[0].date()), None, days(starts[1].date())]


def test_a_column_that_cannot_be_read_is_named_and_can_be_ignored():
    error = refusal(PARQUET / "business_days.parquet")
    assert (error.column, *error.settings) == ("x", "ignore")
    assert read(PARQUET / "business_days.parquet", ignore=("x",))[0].keys() == {"shop", "y"}


def test_offsets_and_far_dates_keep_their_instants(tmp_path):
    new_year = days(date(2020, 1, 1))
    assert read(PARQUET / "offset.parquet")[0]["x"] == [new_year, new_year, new_year + 1.5]
    assert read(PARQUET / "int96.parquet")[0]["x"] == [new_year, days(date.max), days(date.min)]
    fine = pl.Series([datetime(2020, 1, 1)], dtype=pl.Datetime("ns"))
    assert read(parquet(tmp_path, fine))[0]["shop"] == ["2020-01-01"]


@pytest.mark.parametrize("style", ["mm:ss", "mm:ss.0", "h:mm:ss", "[h]:mm:ss", "[mm]:ss"])
def test_a_workbooks_lap_times_are_lengths_of_time(tmp_path, style):
    laps = np.array([83, 91.5, 4000]) / 86_400
    with xlsxwriter.Workbook(tmp_path / "laps.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["shop", "x", "sales"])
        sheet.write_column(1, 0, "aab")
        for column in (1, 2):
            sheet.write_column(1, column, laps, book.add_format({"num_format": style}))
    columns, data = read(tmp_path / "laps.xlsx")
    assert (data.schema.classes, data.notes) == ((), [])
    assert columns["x"] == columns["y"] == pytest.approx(laps)


def test_lengths_of_time_read_alike_in_every_format(tmp_path):
    expected = pytest.approx(np.array([83.5, 3723]) / 86_400)
    assert read(save_column(tmp_path, ["01:23.5", "1:02:03"]))[0]["x"] == expected
    for x in ([time(0, 1, 23, 500_000), time(1, 2, 3)], [timedelta(0, 83.5), timedelta(0, 3723)]):
        pl.DataFrame({"shop": "a", "x": x, "sales": 2.5}).write_parquet(tmp_path / "table")
        assert read(tmp_path / "table")[0]["x"] == expected
    assert noted(read(save(tmp_path, "shop,sales\na,1:23\na,1:31"))[1]) == ["sales"]


def matlab(folder, **variables):
    arrays = {name: np.fromiter(cells, object, len(cells)) for name, cells in variables.items()}
    savemat(folder / "tasks.mat", arrays)
    return folder / "tasks.mat"


@pytest.mark.parametrize(
    "last", [[np.ones((4, 2))], [np.ones((5, 3))], [np.ones((0, 0))], ["text"], []]
)
def test_a_matlab_cell_that_does_not_fit_is_named(tmp_path, last):
    path = matlab(tmp_path, X=[np.ones((5, 2))] * 2 + last, sales=[np.full((5, 1), 2.5)] * 3)
    for flags in ({}, {"features": ("X",)}):
        error = refusal(path, **flags)
        assert error.column == "X"
        assert "3" in str(error).removeprefix(str(path))
    assert read(path, ignore=("X",))[0].keys() == {"shop", "y"}


def test_a_matlab_variable_of_another_shape_is_not_a_fault(tmp_path):
    cells = {"X": np.ones((5, 2)), "sales": np.full((5, 1), 2.5), "weights": np.ones((2, 1))}
    columns, data = read(matlab(tmp_path, **{name: [cell] * 3 for name, cell in cells.items()}))
    assert (columns.keys(), data.notes) == ({"shop", "x_1", "x_2", "y"}, [])
