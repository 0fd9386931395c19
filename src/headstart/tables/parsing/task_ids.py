"""Read the column that says which task a row belongs to."""

from dataclasses import dataclass, field

import polars as pl

from headstart._utils.arrays import Ints
from headstart.tables.formats.grid import Grid
from headstart.tables.options import FileOptions
from headstart.tables.parsing import cells
from headstart.tables.parsing.profiling import collect_labels

_NO_ID = "the task is missing. Fill it in, or delete the row"


@dataclass
class TaskReader:
    """Task ids are text, and every row needs one.

    NA is R's missing value, and also Namibia and North America. It is taken for a task only
    where every id is a short code in capitals.
    """

    grid: Grid
    position: int
    name: str
    options: FileOptions
    labels: dict[str, int] = field(default_factory=dict)
    _first_na: int | None = None
    _all_codes: bool = True

    def observe(self, raw: pl.Series, rows: Ints) -> None:
        """Refuse the first row that has no task."""
        ids = self._present(raw)
        if ids.null_count():
            raise self.grid.fault(rows[ids.is_null().arg_true()[0]], self.position, _NO_ID)
        if ids.dtype != pl.String:
            return
        collect_labels(self.labels, ids, rows)
        self._all_codes = self._all_codes and ids.str.contains("^[A-Z]{2,5}$").all()
        if self._first_na is None and len(found := (ids == "NA").arg_true()):
            self._first_na = int(rows[found[0]])
        if self._first_na is not None and not self._all_codes:
            raise self.grid.fault(self._first_na, self.position, f"NA says that {_NO_ID}")

    def read(self, raw: pl.Series) -> pl.Series:
        """Return the ids. Integers stay typed: an estimator takes 19 and "19" for one task."""
        return raw if raw.dtype.is_integer() else cells.to_categories(self._present(raw))

    def _present(self, raw: pl.Series) -> pl.Series:
        spellings = [spelling for spelling in cells.MISSING if spelling != "NA"]
        return cells.without(cells.stripped(raw), (*spellings, *self.options.missing))
