"""The quick way through a CSV file gives exactly what the careful way does."""

from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from headstart.errors import InputError
from headstart.tables.options import FileOptions
from headstart.tables.readers import grid
from headstart.tables.readers import text as delimited
from headstart.tables.readers.source import TableSource
from headstart.tables.readers.text import read_clean_lines

PLAIN = ["a", "1.5", "é ", '"a,b"', '"say ""a"""', "", '""', "NA", "#", "\\", "\0", "Total"]
ODD = [" a", '"a\nb"', 'a"b', '"a"b', '"', "a,b", "\n", "\r", "\ufeffa", "\t", '"\r"', "\x1c"]
cell = st.sampled_from(PLAIN * 12 + ODD)
lines = st.lists(st.tuples(cell, cell, cell).map(",".join), max_size=14)


def whole(path):
    table = delimited.open_delimited(TableSource("table", path), FileOptions(), ["x"])
    try:
        chunks = [([c.to_list() for c in k.columns], k.rows.tolist()) for k in table.read()]
    except InputError as error:
        return str(error)
    return chunks, table.notes


@settings(max_examples=300, deadline=None, derandomize=True)
@given(lines=lines, end=st.sampled_from(["\n", "\r\n", "\r"]), last=st.booleans())
def test_both_ways_agree(tmp_path_factory, lines, end, last):
    path = tmp_path_factory.getbasetemp() / "lines.csv"
    path.write_bytes((end.join(["x,y,z", *lines]) + end * last).encode())
    with mock.patch.object(grid, "_CHUNK_ROWS", 4):
        quick = whole(path)
        with mock.patch.object(delimited, "read_clean_lines", return_value=None):
            assert quick == whole(path)


def test_ordinary_lines_take_the_quick_way():
    columns = read_clean_lines(['"a;b";1,5\r\n', ";2\r\n"], ";", 2)
    assert [column.to_list() for column in columns] == [["a;b", ""], ["1,5", "2"]]
