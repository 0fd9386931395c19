import csv
import errno
import io
import os
import sys
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from headstart.errors import InputError, LimitError
from headstart.tables import writers
from headstart.tables.columns import label
from headstart.tables.writers import write_table
from tests.tables.helpers import read


def test_text_cannot_become_a_formula_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1"]
    harmless = ["-8.25", "-1,5", "+1e-3", "a=b", 'x",=1', "line\r=1", "1"]
    numbers = [-2.5, None, float("nan"), 1, 2, 3, 4]
    write_table(tmp_path / "out.csv", formulas, [formulas, harmless, numbers])

    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == rows[0] == [f"'{text}" for text in formulas]
    assert rows[1:] == [harmless, ["-2.5", "", "", *"1234"]]


def test_columns_of_one_type_are_written_as_any_other(tmp_path):
    rows = [["=1", 0.1, date(2024, 1, 31)], ["a", float("nan"), date(2024, 2, 1)]]
    write_table(tmp_path / "out.csv", ["text", "number", "day"], rows)
    assert (tmp_path / "out.csv").read_text().split()[1:] == ["'=1,0.1,2024-01-31", "a,,2024-02-01"]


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
    monkeypatch.setattr(writers, "_SHEET_ROWS", 3)
    with pytest.raises(LimitError):
        write_table(tmp_path / "out.xlsx", ["a"], [[1]] * 3)
    assert not list(tmp_path.iterdir())


def test_parquet_keeps_types_that_show_late(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "_PARQUET_CELLS", 3)
    numbers = [None, np.nan, 1, 2, 2.5, np.float64(3), 4]
    write_table(tmp_path / "out.parquet", ["a", "a"], zip(TEXTS, numbers, strict=True))
    written = pl.read_parquet(tmp_path / "out.parquet").to_dict(as_series=False)
    assert written == {"a": TEXTS, "a (2)": [None, None, *numbers[2:]]}
    write_table(tmp_path / "out.parquet", ["a"], [])
    assert pl.read_parquet(tmp_path / "out.parquet").shape == (0, 1)


READERS = {
    "out.tsv": partial(pd.read_csv, sep="\t"),
    "out.csv.gz": pd.read_csv,
    "out.csv.bz2": pd.read_csv,
    "out.tsv.xz": partial(pd.read_csv, sep="\t"),
    "out.json": pd.read_json,
    "out.jsonl.gz": partial(pd.read_json, lines=True),
    "out.arrow": lambda path: pd.DataFrame(pl.read_ipc(path).to_dicts()),
}


@pytest.mark.parametrize("name", READERS)
def test_a_file_holds_the_format_that_its_name_says(tmp_path, name):
    write_table(tmp_path / name, ["shop", "x", "sales"], [["é", 1.5, 2], ["b", np.nan, 3]])
    expected = pd.DataFrame({"shop": ["é", "b"], "x": [1.5, None], "sales": [2, 3]})
    pd.testing.assert_frame_equal(READERS[name](tmp_path / name), expected)
    assert read(tmp_path / name)[0] == {"shop": ["é", "b"], "x": [1.5, None], "y": [2, 3]}


@pytest.mark.parametrize("name", ["out.xls", "out.dta", "out.csv.zip", "out.parquet.gz"])
def test_a_format_that_is_not_written_is_refused(tmp_path, name):
    with pytest.raises(InputError):
        write_table(tmp_path / name, ["a"], [[1]])
    assert not list(tmp_path.iterdir())


def test_text_that_was_made_inert_is_read_back_as_it_was(tmp_path):
    rows = [["@a", "-$2.00", "=b", 2], ["-x", "-", "'c", 3]]
    write_table(tmp_path / "out.csv", ["shop", "@x", "z", "sales"], rows)
    expected = {"shop": ["@a", "-x"], "@x": [-2, None], "z": ["=b", "'c"], "y": [2, 3]}
    assert read(tmp_path / "out.csv")[0] == expected
    assert list(map(label, pd.read_csv(tmp_path / "out.csv").shop)) == expected["shop"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".xlsx", ".parquet", ".arrow", ".json"])
def test_a_full_disk_is_a_plain_error(tmp_path, suffix):
    (path := tmp_path / f"out{suffix}").symlink_to("/dev/full")
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        write_table(path, ["a"], np.random.default_rng(0).random((3000, 1)).tolist())
