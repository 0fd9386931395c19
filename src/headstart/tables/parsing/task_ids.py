"""Read the column that says which task a row belongs to."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

import polars as pl

from headstart._utils.arrays import Ints
from headstart.tables.formats.grid import Grid
from headstart.tables.memory.columns import label
from headstart.tables.options import FileOptions
from headstart.tables.parsing import cells
from headstart.tables.parsing.profiling import collect_labels

_NO_ID = "the task is missing. Fill it in, or delete the row"
_TIME = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d|$)"


@dataclass
class TaskReader:
    """Task ids are text, and every row needs one.

    NA is R's missing value, and also Namibia and North America. It is taken for a task only
    where every id is a short code in capitals. A time, or a number of a decimal type, takes the
    spelling that it has among the `known` tasks.
    """

    grid: Grid
    position: int
    name: str
    options: FileOptions
    known: Sequence[str] = ()
    labels: dict[str, int] = field(default_factory=dict)
    _first_na: int | None = None
    _all_codes: bool = True

    def observe(self, raw: pl.Series, rows: Ints) -> None:
        """Refuse the first row that has no task."""
        ids = self._present(raw)
        if ids.null_count():
            raise self.grid.fault(rows[ids.is_null().arg_true()[0]], self.position, _NO_ID)
        if ids.dtype == pl.String or ids.dtype.is_numeric():
            collect_labels(self.labels, ids, rows)
        if ids.dtype != pl.String:
            return
        self._all_codes = self._all_codes and ids.str.contains("^[A-Z]{2,5}$").all()
        if self._first_na is None and len(found := (ids == "NA").arg_true()):
            self._first_na = int(rows[found[0]])
        if self._first_na is not None and not self._all_codes:
            raise self.grid.fault(self._first_na, self.position, f"NA says that {_NO_ID}")

    def read(self, raw: pl.Series) -> pl.Series:
        """Return the ids. Integers stay typed: an estimator takes 19 and "19" for one task."""
        if raw.dtype.is_integer():
            return raw
        ids = cells.to_categories(self._present(raw))
        if raw.dtype == pl.Decimal and self.known:
            return ids.replace(self._known_decimals)
        if not self._known_times:
            return ids
        others = set(ids.filter(ids.str.contains(_TIME)).unique()) - {*self.known}
        spellings = {text: self._known_times.get(_moment(text), text) for text in others}
        return ids.replace(spellings) if spellings else ids

    @cached_property
    def _known_decimals(self) -> dict[str, str]:
        known = pl.Series(self.known, dtype=pl.String)
        plain = cells.without_trailing_zeros(known)
        return dict(zip(plain, known, strict=True)) | dict(zip(known, known, strict=True))

    @cached_property
    def _known_times(self) -> dict[str | None, str]:
        known = pl.Series(self.known, dtype=pl.String)
        return {_moment(text): text for text in known.filter(known.str.contains(_TIME))}

    def _present(self, raw: pl.Series) -> pl.Series:
        spellings = [spelling for spelling in cells.MISSING if spelling != "NA"]
        return cells.without(cells.stripped(raw), (*spellings, *self.options.missing))


def _moment(text: str) -> str | None:
    """Return one spelling for all the ways, and zones, in which an instant can be written."""
    with suppress(ValueError, OverflowError):
        return label(datetime.fromisoformat(text))
    return text
