"""How a column's cells are read, and what is refused as stray or ambiguous."""

import pytest

from headstart.tables.readers import grid
from tests.tables.helpers import read, refusal, save, save_column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12,34,567", "1'000", "3.38e-005"], [1234.5, 1234567, 1000, 3.38e-5]),
        (["1.234,5", "1\u00a0234,5", "0,25", "7"], [1234.5, 1234.5, 0.25, 7]),
        (["(8.25)", "8.25-", "\u22128.25", "\uff11.\uff15"], [-8.25, -8.25, -8.25, 1.5]),
        (["$1.50", "-$2.00", "($3.00)", "4"], [1.5, -2, -3, 4]),
        (["1,5 €", "2 €"], [1.5, 2]),
        (["12 kg", "3.5 kg"], [12, 3.5]),
        (["12%", "50%"], [0.12, 0.5]),
        (["1", "NA", "?", "#DIV/0!", "-", ""], [1, None, None, None, None, None]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["007", "12"], ["007", "12"]),
        (["02134", *["10001"] * 20], ["02134", *["10001"] * 20]),
        (["09", *["34"] * 20], [9, *[34] * 20]),
        (["3rd", "3rd", "3rd", "1st", "2nd"], ["3rd", "3rd", "3rd", "1st", "2nd"]),
        (["None", "Mild", "NA"], ["None", "Mild", None]),
        (["TRUE", "false"], [1, 0]),
        (["Q1", "Q2"], ["Q1", "Q2"]),
        (["1970-01-02", "1970/1/3", "4 Jan 1970", "January 5, 1970", "06-Jan-70"], [1, 2, 3, 4, 5]),
        (["02/01/1970", "13/01/1970", "01.02.1970"], [1, 12, 31]),
        (["2/1/1970", "1/13/1970 6:00 PM"], [31, 12.75]),
        (["1970-01-02T06:00:00Z", "1970-01-02 12:00+06:00", "1970-02"], [1.25, 1.25, 31]),
    ],
    ids=lambda cells: ascii(cells[0]),
)
def test_cells_mean_what_their_writer_meant(tmp_path, cells, expected):
    assert read(save_column(tmp_path, cells))[0]["x"] == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5", "2.5", "about 3"],
        ["1.5", "2.5", "3,5"],
        ["1.5", "2.5", "inf"],
        ["5 kg", "6 kg", "300 g"],
        ["1", "2", *["not measured"] * 5],
        ["2024-01-05", "2024-01-06", "2024-02-30"],
    ],
    ids=lambda cells: cells[-1],
)
def test_a_stray_cell_is_named_and_either_flag_settles_it(tmp_path, cells):
    path = save_column(tmp_path, cells)
    error = refusal(path)
    assert (error.row, error.column, error.value) == (4, "x", cells[2])
    assert {"missing", "categorical"} <= error.settings.keys()
    assert read(path, category=("x",))[0]["x"] == cells
    values = read(path, missing=(cells[2],))[0]["x"]
    assert isinstance(values[0], float)
    assert values[2] is None


@pytest.mark.parametrize(
    ("cell", "separator", "flag", "meanings"),
    [
        ("1,234", "\t", "decimal", {"point": 1234, "comma": 1.234}),
        ("1.234", ";", "decimal", {"point": 1.234, "comma": 1234}),
        ("01/02/1970", ",", "dates", {"day-first": 31, "month-first": 1}),
    ],
)
def test_an_ambiguous_cell_names_its_flag(tmp_path, cell, separator, flag, meanings):
    path = save_column(tmp_path, [cell], separator)
    error = refusal(path)
    assert (error.row, error.column, error.value, error.readings) == (2, "x", cell, (*meanings,))
    assert flag in error.settings
    for choice, meaning in meanings.items():
        columns, data = read(path, **{flag: choice})
        assert columns["x"] == [meaning]
        assert read(path, data.schema)[0]["x"] == [meaning]


def test_another_column_settles_the_decimal_mark(tmp_path):
    assert read(save(tmp_path, "shop;x;sales\na;1.234;2,5\n"))[0]["x"] == [1234]


def test_the_last_chunk_can_settle_or_spoil_a_column(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "_CHUNK_ROWS", 4)
    cells = [""] * 5 + ["1,234"] * 10
    assert read(save_column(tmp_path, [*cells, "1,5"]))[0]["x"][-2:] == [1.234, 1.5]
    error = refusal(save_column(tmp_path, [*["1.5"] * 15, "oops"]))
    assert (error.row, error.value) == (17, "oops")


def test_a_missing_code_is_missing_among_plain_numbers(tmp_path):
    assert read(save_column(tmp_path, ["1.5", "-999"]), missing=("-999",))[0]["x"] == [1.5, None]
