"""Whatever table is written, in whatever format, is the table that is read."""

import csv
import json
from datetime import date

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headstart.tables.dtypes import MISSING
from headstart.tables.fingerprints import _row_hashes
from headstart.tables.names import unescaped
from headstart.tables.readers import grid
from headstart.tables.writers import write_table
from tests.tables.helpers import read, save, save_workbook

HEADER = ["shop", "label", "x", "day", "sales"]

labels = st.text("aZé官 07,;|\t\n\"'.<#", min_size=1, max_size=6).filter(
    lambda text: (
        text == unescaped(text).strip() and text not in MISSING and not text.endswith((".0", ",0"))
    )
)
# A workbook keeps 15 digits or so.
numbers = st.floats(-1e30, 1e30, allow_subnormal=False).map(lambda x: float(f"{x:.15g}"))
days = st.dates(date(1901, 1, 1), date(2200, 1, 1))
tables = st.lists(
    st.tuples(labels, st.none() | labels, st.none() | numbers, st.none() | days, numbers),
    min_size=1,
    max_size=9,
)


def as_ours(folder, rows):
    write_table(folder / "ours.csv", HEADER, rows)
    return folder / "ours.csv", {}


def as_german(folder, rows):
    def spelled(cell):
        if isinstance(cell, date):
            return f"{cell:%d.%m.%Y}"
        return repr(cell).replace(".", ",") if isinstance(cell, float) else cell

    with (folder / "de.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [["Bericht"], HEADER, *(map(spelled, r) for r in rows)]
        )
    return folder / "de.csv", {"decimal": "comma"}


def as_json_lines(folder, rows):
    lines = (json.dumps(dict(zip(HEADER, row, strict=True)), default=str) for row in rows)
    return save(folder, "\n".join(lines)), {}


def as_parquet(folder, rows):
    pl.DataFrame(rows, HEADER, orient="row").write_parquet(folder / "table.parquet")
    return folder / "table.parquet", {}


def as_workbook(folder, rows):
    return save_workbook(folder, {"Data": [HEADER, *rows]}), {}


@pytest.mark.parametrize("write", [as_ours, as_german, as_json_lines, as_parquet, as_workbook])
@settings(max_examples=20, deadline=None, derandomize=True)
@given(rows=tables, chunk_rows=st.sampled_from([2, 100]))
def test_a_table_survives_the_round_trip(tmp_path_factory, write, rows, chunk_rows):
    path, flags = write(tmp_path_factory.mktemp("table"), rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grid, "_CHUNK_ROWS", chunk_rows)
        columns, _ = read(path, category=("label",), kind="regression", **flags)

    epoch = date(1970, 1, 1)
    expected = [(*row[:3], row[3] and (row[3] - epoch).days, row[4]) for row in rows]
    assert list(zip(*columns.values(), strict=True)) == expected


def test_row_hashes_are_part_of_the_model_format():
    frame = pl.DataFrame({"shop": ["7", "7"], "x": [1.5, None], "label": [None, "é"]})
    columns = {column.name: column.to_numpy() for column in frame}
    assert _row_hashes(columns).tolist() == [14497158359420072296, 16246393746876640640]

    typed = {**dict(reversed(columns.items())), "shop": pl.Series([7, 7]).to_numpy()}
    assert _row_hashes(typed).tolist() == _row_hashes(columns).tolist()
