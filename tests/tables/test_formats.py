"""One table, in the formats and dialects in which people have it."""

import bz2
import gzip
import io
import json
import lzma
import sys
import zipfile
from dataclasses import replace
from datetime import date
from uuid import NAMESPACE_DNS, uuid5

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from scipy.io import savemat

from headstart.errors import InputError, LimitError
from headstart.tables.columns import label
from tests.tables.helpers import read, refusal, save, save_workbook

CLEAN = """shop,day,unit price,region,sales
007,2024-01-05,1.25,Nörth,1203.5
7,2024-01-16,,South East,88.25
8,2024-02-25,1234.75,South East,-8
"""
HEADER = ["shop", "day", "unit price", "region", "sales"]
ROWS = [
    ["007", date(2024, 1, 5), 1.25, "Nörth", 1203.5],
    ["7", date(2024, 1, 16), None, "South East", 88.25],
    ["8", date(2024, 2, 25), 1234.75, "South East", -8.0],
]
EXPECTED = {
    "shop": ["007", "7", "8"],
    "day": [19727, 19738, 19778],
    "unit price": [1.25, None, 1234.75],
    "region": ["Nörth", "South East", "South East"],
    "y": [1203.5, 88.25, -8],
}
LINES = CLEAN.splitlines()


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/table.csv", data)
    return buffer.getvalue()


DIALECTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title that names the columns": 'Sales by shop; "draft\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n7", "\n\n  \n,,,,\n7") + ",,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "capitals and spaces in the header": CLEAN.replace(LINES[0], LINES[0].upper() + " "),
    "wrapped header": CLEAN.replace("unit price", '"unit\nprice"'),
    "decomposed accents": CLEAN.replace("ö", "o\u0308"),
    "totals": CLEAN + "Total,,1236,,1283.75\n",
    "footnote": CLEAN + "Source: the tills\n",
    "R write.csv": "\n".join(
        f'"{i or ""}",{line}'.replace(",,", ",NA,") for i, line in enumerate(LINES)
    ),
    "R write.table": "\n".join(
        f"{i},{line}".removeprefix("0,").replace(",", "\t") for i, line in enumerate(LINES)
    ),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "JSON Lines": "\n".join(
        json.dumps({k: v for k, v in zip(HEADER, row, strict=True) if v is not None}, default=str)
        for row in ROWS
    ),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_every_dialect_reads_as_the_clean_file(tmp_path, name):
    assert read(save(tmp_path, DIALECTS[name], "export.data"))[0] == EXPECTED


@pytest.mark.parametrize("name", ["clean", "gzip", "zip"])
def test_standard_input_may_be_compressed(monkeypatch, name):
    content = DIALECTS[name].encode() if name == "clean" else DIALECTS[name]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read("-")[0] == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for_and_not_guessed(tmp_path, encoding):
    path = save(tmp_path, CLEAN.encode(encoding))
    assert "encoding" in refusal(path).settings
    assert read(path, encoding=encoding)[0] == EXPECTED


def test_a_separator_that_is_not_found_can_be_named(tmp_path):
    path = save(tmp_path, CLEAN.replace(",", "~"))
    assert "separator" in refusal(path).settings
    assert read(path, separator="~")[0] == EXPECTED


@pytest.mark.parametrize(
    ("content", "row", "column"),
    [
        ("", None, None),
        (LINES[0], None, None),
        (CLEAN.replace("sales", "sale"), None, "sales"),
        (CLEAN.replace("88.25", "88,25"), 3, None),
        (CLEAN.replace("Nörth", '"Nörth'), 2, None),
        (CLEAN.replace("day", "sales"), None, "sales"),
        (DIALECTS["gzip"][:-12], None, None),
        (DIALECTS["zip"][:-12], None, None),
        (DIALECTS["JSON Lines"][:-3], 3, None),
        ('[{"shop": "a"}, 3]', None, None),
        (b"PAR1\x15" + bytes(50), None, None),
        (b"MATLAB 5.0 MAT-file" + bytes(50), None, None),
        (b"\xd0\xcf\x11\xe0" + bytes(50), None, None),
        (b"<stata_dta>" + bytes(50), None, None),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else type(value).__name__,
)
def test_a_broken_file_gets_one_line_that_names_it(tmp_path, content, row, column):
    error = refusal(save(tmp_path, content))
    assert (error.row, error.column) == (row, column)
    assert "table.csv" in str(error)
    assert "\n" not in str(error)


def test_a_shop_that_is_called_total_is_kept(tmp_path):
    path = save(tmp_path, "shop,sales\nTotal,3\nEsso,4\nShell,5\nTotal,6\n")
    assert read(path)[0]["y"] == [3, 4, 5, 6]


def test_a_known_shop_that_is_called_total_is_kept_in_the_last_row(tmp_path):
    path = save(tmp_path, "shop,sales\nEsso,4\nShell,5\nTotal,6\n")
    columns, data = read(path)
    assert (columns["y"], len(data.notes)) == ([4, 5], 1)
    assert read(path, replace(data.schema, known_tasks=("Total",)))[0]["y"] == [4, 5, 6]


@pytest.mark.parametrize("calculated", [False, True])
def test_formulas_need_their_results(tmp_path, calculated):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet("Notes").write("C4", "=1+1")
        sheet = book.add_worksheet()
        sheet.write_row("B2", ["shop", "x", "sales"])
        for row in 3, 4, 5:
            sheet.write_row(f"B{row}", ["a", row])
            sheet.write_formula(f"D{row}", f"=2*C{row}", value=2 * row * calculated)
        sheet.write_row("B6", ["Total", "=SUM(C3:C5)"])
    if calculated:
        assert read(tmp_path / "book.xlsx")[0]["y"] == [6, 8, 10]
    else:
        assert refusal(tmp_path / "book.xlsx").column == "sales"
        assert read(tmp_path / "book.xlsx", target="x", ignore=("sales",))[0]["y"] == [3, 4, 5]


@pytest.mark.parametrize("package", ["dta", "sav", "xport"])
def test_a_statistical_packages_file_is_read_with_its_labels(tmp_path, package):
    pyreadstat = pytest.importorskip("pyreadstat")
    frame = pl.DataFrame(
        {"shop": ["007", "7"], "day": [date(2024, 1, 5)] * 2, "arm": [1, 2], "age": [40, 99]}
    ).with_columns(sales=pl.Series([2.5, 3.0]))
    labels = {"arm": {1: "placebo", 2: "drug"}, "age": {99: "refused"}}
    settings = {} if package == "xport" else {"variable_value_labels": labels}
    getattr(pyreadstat, f"write_{package}")(frame, str(tmp_path / "study"), **settings)
    columns, data = read(tmp_path / "study", missing=("99",))
    arms = ["placebo", "drug"] if settings else [1, 2]
    expected = {"shop": ["007", "7"], "day": [19727] * 2, "age": [40, None], "y": [2.5, 3]}
    assert columns == expected | {"arm": arms}
    assert len(data.notes) == bool(settings)


def test_a_folder_of_parquet_keeps_the_columns_in_its_names(tmp_path):
    frame = pl.DataFrame(
        {"shop": ["007", "7", "7"], "year": [2023, 2023, 2024], "sales": [2, 3, 4]}
    )
    for (shop, year), part in frame.group_by("shop", "year"):
        (folder := tmp_path / "run=1" / "sales" / f"shop={shop}" / f"year={year}").mkdir(
            parents=True
        )
        part.select("sales").write_parquet(folder / "part-0.parquet")
    (tmp_path / "run=1/sales/_SUCCESS").touch()
    expected = {"shop": ["007", "7", "7"], "year": [2023, 2023, 2024], "y": [2, 3, 4]}
    assert read(tmp_path / "run=1/sales")[0] == expected
    last = tmp_path / "run=1/sales/shop=7/year=2024/part-0.parquet"
    assert read(last)[0] == {name: column[2:] for name, column in expected.items()}
    frame.write_parquet(tmp_path / "own", partition_by="shop")
    assert read(tmp_path / "own")[0] == expected


def test_a_uuid_is_one_id_as_bytes_or_as_text(tmp_path):
    ids = [uuid5(NAMESPACE_DNS, name) for name in "ab"]
    pl.DataFrame({"shop": [x.bytes for x in ids], "sales": 2.5}).write_parquet(tmp_path / "table")
    assert read(tmp_path / "table")[0]["shop"] == list(map(str, ids))
    assert {label(ids[0]), label(ids[0].bytes)} == {str(ids[0])}


def test_parquet_keeps_its_types_and_leaves_out_nested_columns(tmp_path):
    path = tmp_path / "table [1].bin"
    frame = pl.DataFrame(ROWS, HEADER, orient="row")
    frame.with_columns(pl.col("region").cast(pl.Categorical), tags=[1, 2]).write_parquet(path)
    assert read(path)[0] == EXPECTED


def test_a_table_is_found_on_any_sheet_and_anywhere_on_it(tmp_path):
    sheets = {"Notes": [["From the tills"]], "Empty": [], "Data": [["Title"], [], HEADER, *ROWS]}
    assert read(save_workbook(tmp_path, sheets, corner=(2, 1)))[0] == EXPECTED


def test_a_damaged_workbook_is_refused(tmp_path):
    content = save_workbook(tmp_path, {"Data": [HEADER, *ROWS]}).read_bytes()
    at = content.index(b"sheet1.xml") + 20
    with pytest.raises(InputError, match=r"table\.csv"):
        read(save(tmp_path, content[:at] + bytes(9) + content[at + 9 :]))


def test_two_sheets_that_fit_need_a_choice(tmp_path):
    path = save_workbook(tmp_path, {"May": [HEADER, ROWS[0]], "June": [HEADER, *ROWS]})
    assert "sheet" in refusal(path).settings
    assert read(path, sheet="june")[0] == EXPECTED


def test_a_typed_number_is_never_read_as_thousands(tmp_path):
    rows = [["shop", "x", "z", "sales"], [1, 1.234, "1,5", 3], [2, 2.345, "2,5", 4]]
    columns, _ = read(save_workbook(tmp_path, {"Data": rows}))
    assert columns == {"shop": ["1", "2"], "x": [1.234, 2.345], "z": [1.5, 2.5], "y": [3, 4]}


def test_a_task_merged_over_its_rows_counts_for_each(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("B2", ["shop", "sales"])
        sheet.merge_range("B3:B4", "north")
        sheet.merge_range("B5:B6", "south")
        sheet.write_column("C3", [3, 4, 5, 6])
    assert read(tmp_path / "book.xlsx")[0]["shop"] == ["north", "north", "south", "south"]


def test_a_sheet_too_large_to_hold_is_refused_before_it_is_loaded(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "shop")
        sheet.write("BZ1048576", "stray")
    with pytest.raises(LimitError, match="BZ1048576"):
        read(tmp_path / "book.xlsx")


@pytest.mark.parametrize("turned", [False, True], ids=["rows", "columns"])
def test_a_matlab_file_has_a_cell_for_each_task(tmp_path, turned):
    def cells(*matrices):
        array = np.empty((1, len(matrices)), object)
        for i, matrix in enumerate(matrices):
            array[0, i] = np.transpose(matrix) if turned else np.array(matrix)
        return array

    x, y = cells([[1, 2], [3, 4], [5, 6]], [[7, 8], [9, 0]]), cells([[2], [3], [4]], [[5], [6]])
    savemat(tmp_path / "set.mat", {"X": x, "Y": y, "fold": y, "about": "two tasks"})

    assert "features" in refusal(tmp_path / "set.mat", task=None, target="Y").settings
    assert read(tmp_path / "set.mat", task=None, target="Y", features=("X",))[0] == {
        "task": ["1", "1", "1", "2", "2"],
        "x_1": [1, 3, 5, 7, 9],
        "x_2": [2, 4, 6, 8, 0],
        "y": [2, 3, 4, 5, 6],
    }
