import csv
import io
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from headstart.errors import LimitError
from headstart.tables import writers as writing
from headstart.tables.writers import write_table


def test_text_cannot_become_a_formula_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1"]
    harmless = ["-8.25", "-1,5", "+1e-3", "a=b", 'x",=1', "line\r=1"]
    write_table(tmp_path / "out.csv", formulas, [formulas, harmless, [-2.5, None, float("nan")]])

    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == rows[0] == [f"'{text}" for text in formulas]
    assert rows[1:] == [harmless, ["-2.5", "", ""]]


def test_a_failure_half_way_leaves_the_old_file(tmp_path):
    def rows():
        yield [1]
        raise KeyboardInterrupt

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(tmp_path / "out.csv", ["a"], rows())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_terminal_gets_no_control_characters(monkeypatch):
    class Terminal(io.BytesIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(Terminal()))
    write_table(None, ["a"], [["\x1b[2Jé"]])
    assert sys.stdout.buffer.getvalue().decode() == "a\r\n\\x1b[2Jé\r\n"


TEXTS = ["=1+1", "007", "<r><t>x</t></r>", "http://a.b", "{=A1}", "a\x1bb", "_x0041_"]


def test_a_workbook_keeps_text_as_text_and_numbers_as_numbers(tmp_path):
    others = [1.5, np.int64(3), True, date(2020, 1, 2), None, np.nan, 10**17 + 1, np.inf]
    write_table(tmp_path / "out.XLSX", ["=a", "b"], [[cell, 0] for cell in TEXTS + others])
    rows = CalamineWorkbook.from_path(tmp_path / "out.XLSX").get_sheet_by_index(0).to_python()
    assert [row[0] for row in rows] == ["=a", *TEXTS, *others[:4], "", "", str(10**17 + 1), "inf"]


def test_a_table_too_long_for_a_sheet_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_SHEET_ROWS", 3)
    with pytest.raises(LimitError, match="parquet"):
        write_table(tmp_path / "out.xlsx", ["a"], [[1]] * 3)
    assert not list(tmp_path.iterdir())


def test_parquet_keeps_types_that_show_late(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_PARQUET_CELLS", 3)
    numbers = [None, np.nan, 1, 2, 2.5, np.float64(3), 4]
    write_table(tmp_path / "out.parquet", ["a", "a"], zip(TEXTS, numbers, strict=True))
    written = pl.read_parquet(tmp_path / "out.parquet").to_dict(as_series=False)
    assert written == {"a": TEXTS, "a (2)": [None, None, *numbers[2:]]}
    write_table(tmp_path / "out.parquet", ["a"], [])
    assert pl.read_parquet(tmp_path / "out.parquet").shape == (0, 1)


def test_a_name_says_what_the_file_holds_or_gets_a_note(tmp_path):
    write_table(tmp_path / "out.tsv", ["a", "b"], [["=x", 1]])
    assert (tmp_path / "out.tsv").read_text() == "a\tb\n'=x\t1\n"
    with pytest.warns(UserWarning, match="plain CSV"):
        write_table(tmp_path / "out.xls", ["a"], [])
