"""Read a whole table, as `learn` would, into plain lists."""

import numpy as np
import pytest
import xlsxwriter

from headstart.errors import InputError
from headstart.tables.loading import open_for_learning
from headstart.tables.options import TableOptions


def read(path, known=None, **flags):
    """Return the columns, with None for missing and the target as "y", and the dataset."""
    options = TableOptions(**{"task": "shop", "target": "sales", **flags})
    with open_for_learning(path, options, known, most_features=50) as data:
        batches = [{**batch.x, "y": batch.y} for batch in data.batches()]
    columns = {name: np.concatenate([b[name] for b in batches]).tolist() for name in batches[0]}
    columns |= {name: list(map(str, columns[name])) for name in data.schema.task_names}
    return {k.lower(): [v if v == v else None for v in vs] for k, vs in columns.items()}, data


def refusal(path, known=None, **flags):
    """Return the error with which the table is refused."""
    with pytest.raises(InputError) as caught:
        read(path, known, **flags)
    return caught.value


def noted(data):
    """Return the column that each note is about, or None for a note on rows."""
    return [note.column for note in data.notes]


def save(folder, text, name="table.csv"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def save_column(folder, cells, separator="\t"):
    """Write a table whose one feature, x, has these cells."""
    lines = [("shop", "x", "sales"), *(("a", cell, str(i + 2)) for i, cell in enumerate(cells))]
    return save(folder, "\n".join(map(separator.join, lines)))


def save_workbook(folder, sheets, corner=(0, 0)):
    path = folder / "book.xlsx"
    settings = {"default_date_format": "dd/mm/yy", "strings_to_formulas": False}
    with xlsxwriter.Workbook(path, settings) as book:
        for title, rows in sheets.items():
            sheet = book.add_worksheet(title)
            for i, row in enumerate(rows):
                sheet.write_row(corner[0] + i, corner[1], row)
    return path
