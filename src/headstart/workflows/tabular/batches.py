"""Join and cut a table's batches in memory, and turn their columns into numbers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.errors import RowError
from headstart.predict.preprocessing.encoder import Encoder
from headstart.tables.dataset import TableBatch
from headstart.tables.frames import CheckedColumns
from headstart.tables.schema import LEARNED, Schema


def joined(batches: Sequence[TableBatch]) -> TableBatch:
    columns = {name: np.concatenate([batch.x[name] for batch in batches]) for name in batches[0].x}
    others = zip(*map(_by_row, batches), strict=True)
    return TableBatch(
        CheckedColumns(columns, batches[0].x.schema),
        *(None if each[0] is None else np.concatenate(each) for each in others),  # type: ignore[arg-type]
    )


def part(batch: TableBatch, rows: Ints | Bools | slice) -> TableBatch:
    columns = {name: column[rows] for name, column in batch.x.items()}
    others = (None if each is None else each[rows] for each in _by_row(batch))
    return TableBatch(CheckedColumns(columns, batch.x.schema), *others)  # type: ignore[arg-type]


def _by_row(batch: TableBatch) -> tuple[Floats, Floats | None, Ints | None]:
    return batch.y, batch.weight, batch.lines


@contextmanager
def naming_rows(batch: TableBatch) -> Iterator[None]:
    """Give a refused row of this batch its number in the whole table."""
    try:
        yield
    except RowError as error:
        if batch.lines is not None:
            error.row = int(batch.lines[error.row])
        raise


def design(batch: TableBatch, names: Sequence[str] | None = None) -> tuple[list[str], Floats]:
    """Return the estimators' features for these rows, by name and as a matrix.

    The first is the intercept. A missing number is NaN.
    """
    schema = batch.x.schema or Schema()
    names = list(schema.named(*LEARNED) if names is None else names)
    columns = [batch.x[name] for name in names]
    encoder = Encoder.start(names, columns, schema.named("category")).meet(columns)
    values = encoder.values(columns, len(batch.y))
    encoder = encoder.grow(values)
    return encoder.feature_names, encoder.design(values)[:, :-1]


def standardised(values: Floats, rows: Ints | slice) -> tuple[Floats, Floats, Floats]:
    """Return `values` on the scale of `rows`, with 0 for missing; the centre; the unit."""
    known = np.ma.masked_invalid(values[rows])
    centre, unit = np.ma.filled(known.mean(axis=0), 0.0), np.ma.filled(known.std(axis=0), 0.0)
    unit = np.where(unit > 1e-12 * np.abs(centre), unit, 1.0)
    return np.nan_to_num((values - centre) / unit), centre, unit
