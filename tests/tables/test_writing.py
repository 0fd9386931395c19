import csv
import io
import sys

import pytest

from headstart.tables.writing import write_csv


def test_text_cannot_become_a_formula_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1"]
    harmless = ["-8.25", "-1,5", "+1e-3", "a=b", 'x",=1', "line\r=1"]
    write_csv(tmp_path / "out.csv", formulas, [formulas, harmless, [-2.5, None, float("nan")]])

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
        write_csv(tmp_path / "out.csv", ["a"], rows())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_terminal_gets_no_control_characters(monkeypatch):
    class Terminal(io.BytesIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(Terminal()))
    write_csv(None, ["a"], [["\x1b[2Jé"]])
    assert sys.stdout.buffer.getvalue().decode() == "a\r\n\\x1b[2Jé\r\n"
