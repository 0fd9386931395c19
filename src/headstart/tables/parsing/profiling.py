"""Look at every cell of a column once, to settle how the column is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from headstart._utils.arrays import Ints
from headstart.errors import InputError
from headstart.tables.formats.grid import Grid
from headstart.tables.memory.names import quoted
from headstart.tables.options import FileOptions
from headstart.tables.parsing import cells
from headstart.tables.parsing.dates import DATE_ORDERS, to_days
from headstart.tables.schema import ColumnSpec, Kind, TableSchema

MOST_LABELS = 1000  # Distinct values are collected up to here.

_STYLES = {"number": cells.DECIMAL_MARKS, "date": DATE_ORDERS}
_SAMPLE = 2000
_FEWEST_IDS = 30


@dataclass(eq=False)
class ColumnReader:
    """Learns how one column is spelled from `observe`, and then reads it.

    A column has one style: a decimal mark if it holds numbers, an order if it holds dates.
    `styles` keeps those that fit every cell so far.
    """

    grid: Grid
    position: int
    name: str
    options: FileOptions
    kind: Kind = "empty"
    unit: str = ""
    remark: str = ""
    role: Literal["feature", "target", "clock", "weight"] = "feature"
    is_remembered: bool = False
    may_be_dates: bool = False
    n_missing: int = 0
    labels: dict[str, int] = field(default_factory=dict)
    styles: list[str] = field(default_factory=list)
    open_cell: tuple[int, str] | None = None
    by_task: dict[str, str | float] | None = None
    earlier_labels: tuple[str, ...] = ()
    _has_values: bool = False

    @property
    def column(self) -> ColumnSpec:
        labels = [*dict.fromkeys([*self.earlier_labels, *self.labels])][:MOST_LABELS]
        kept = (*labels,) if self.kind == "category" else ()
        return ColumnSpec(self.name, self.kind, self.unit, kept, self.by_task)

    def recall(self, column: ColumnSpec) -> None:
        """Read the cells as a model's earlier tables had them."""
        self.kind, self.unit, self.is_remembered = column.kind, column.unit, column.kind != "empty"
        self.earlier_labels, self.by_task = column.labels, column.by_task

    def present(self, raw: pl.Series) -> pl.Series:
        """Return the cells with null for each missing one, deciding the kind if it is open."""
        text = cells.without(cells.stripped(raw), (*cells.MISSING, *self.options.missing))
        if self.kind == "empty":
            self._guess(text)
        elif self.may_be_dates and len(sample := _spread(text.drop_nulls())):
            self.may_be_dates = False
            if not sample.dtype.is_numeric() and self._fits_half([sample], "date"):
                self.kind = "date"
        return text if self.kind == "category" else cells.without(text, cells.NO_NUMBER)

    def observe(self, raw: pl.Series, rows: Ints) -> None:
        """Take in some cells, and refuse the first one that does not fit the column."""
        if self.kind == "ignored" or (not self._wants_labels and self._plain(raw) is not None):
            return
        text = self.present(raw)
        self.n_missing += text.null_count()
        if text.null_count() == len(text):
            return
        if self.kind in ("number", "date"):
            self._narrow(text, rows)
        if self._wants_labels:
            collect_labels(self.labels, text, rows)

    def read(self, raw: pl.Series) -> pl.Series:
        """Return labels for a category and floats for the rest, with null for missing."""
        if self.kind == "category":
            return cells.to_categories(self.present(raw))
        if not self.styles:
            return pl.Series(dtype=pl.Float64).extend_constant(None, len(raw))
        if (numbers := self._plain(raw)) is not None:
            return numbers
        return self._parse(self.present(raw), self.kind, self.styles[0])

    @property
    def _wants_labels(self) -> bool:
        may_be_labels = self.kind == "category" or self.role == "target"
        return may_be_labels and len(self.labels) <= MOST_LABELS

    def _plain(self, raw: pl.Series) -> pl.Series | None:
        """Return the numbers where there is nothing to clean, as in most large files."""
        if self.kind != "number" or not self.styles or self.options.missing:
            return None
        if raw.dtype == pl.String and self.styles != ["point"]:
            raw = raw.cast(pl.Int64, strict=False)  # Whole numbers read alike in both styles.
        return cells.as_plain_numbers(raw)

    def _parse(self, text: pl.Series, kind: Kind, style: str) -> pl.Series:
        if kind == "date":
            return to_days(text, style)
        return cells.to_numbers(text, style, self.unit)

    def _allowed(self, kind: Kind) -> list[str]:
        chosen = self.options.dates if kind == "date" else self.options.decimal
        return [chosen] if chosen else list(_STYLES[kind])

    def _guess(self, text: pl.Series) -> None:
        """Choose the kind that half of the cells, or half of the distinct values, fit."""
        values = cells.without(text, cells.NO_NUMBER).drop_nulls()
        if values.is_empty():
            return
        if values.dtype != pl.String:
            self.kind = "number" if values.dtype.is_numeric() else "date"
            return
        sample = _spread(values)
        if self.role == "feature" and _are_codes(values):
            self.kind, self.remark = "category", "codes with leading zeros"
            return
        if cells.as_plain_numbers(sample) is not None:
            self.kind = "number"
            return
        distinct = _spread(values.unique(maintain_order=True))
        if self.role == "feature" and _are_bands(distinct):
            self.kind, self.remark = "category", "ranges"
            return
        self.unit, samples = cells.common_unit(distinct), (sample, distinct)
        if self._fits_half(samples, "number"):
            self.kind = "number"
            return
        self.unit = ""
        if self._fits_half(samples, "date"):
            self.kind = "date"
        elif self.role == "feature" and len(values) >= _FEWEST_IDS and values.is_unique().all():
            self.kind, self.remark = "ignored", "text that differs in every row"
        else:
            self.kind = "category"

    def _fits_half(self, samples: Sequence[pl.Series], kind: Kind) -> bool:
        return any(
            2 * self._parse(sample, kind, style).null_count() <= len(sample)
            for sample in samples
            for style in _STYLES[kind]
        )

    def _narrow(self, text: pl.Series, rows: Ints) -> None:
        is_text = text.dtype == pl.String
        if not is_text and text.dtype.is_numeric() != (self.kind == "number"):
            raise self._stray(text, rows, text.is_not_null())
        if is_text and self.kind == "number" and not self.styles and not self.unit:
            sample = _spread(text.drop_nulls())
            unit = cells.common_unit(sample) if cells.as_plain_numbers(sample) is None else ""
            self.unit = unit if unit and cells.is_symbol(unit) else ""
        self.styles = self.styles or self._allowed(self.kind)
        readings = {style: self._parse(text, self.kind, style) for style in self.styles}
        fitting = [s for s, values in readings.items() if values.null_count() == text.null_count()]
        if not fitting:
            best = min(readings.values(), key=lambda values: values.null_count())
            raise self._stray(text, rows, best.is_null() & text.is_not_null())
        if is_text and len(fitting) == 2 and self.open_cell is None:
            differing = (readings[fitting[0]] != readings[fitting[1]]).arg_true()
            if len(differing):
                self.open_cell = int(rows[differing[0]]), text[differing[0]]
        self.styles, self._has_values = fitting, True

    def _stray(self, text: pl.Series, rows: Ints, unfit: pl.Series) -> InputError:
        index = unfit.arg_true()[0]
        noun = "date" if self.kind == "date" else "finite number"
        problem = f"is not a {noun} like the rest of the column"
        advice = "Correct it, or name it with --missing"
        if self.is_remembered:
            problem = f"is not a {noun} like those that the model has learned"
        elif self.role == "target":
            advice += "; if the target holds classes, give --kind classification"
        elif self.role == "feature":
            advice += "; or give the column to --category or --ignore"
        if index == 0 and not self._has_values:
            advice += ". If this is a row of units, delete it"
        return self.grid.fault(
            rows[index], self.position, f"{quoted(text[index])} {problem}. {advice}"
        )


def collect_labels(found: dict[str, int], text: pl.Series, rows: Ints) -> None:
    """Add new labels to `found`, each with its first row, until there are over `MOST_LABELS`."""
    if len(found) > MOST_LABELS:
        return
    labels = cells.to_categories(text)
    firsts = (labels.is_first_distinct() & labels.is_not_null()).arg_true().head(MOST_LABELS + 1)
    for label, index in zip(labels.gather(firsts).to_list(), firsts.to_list(), strict=True):
        found.setdefault(label, int(rows[index]))


def _spread(values: pl.Series) -> pl.Series:
    return values.gather_every(len(values) // _SAMPLE + 1)


def _are_bands(distinct: pl.Series) -> bool:
    """Whether the values are ranges such as 24- and 25+, of which the first looks like -24."""
    return bool(
        distinct.str.contains(r"^[0-9]+\+$").any()
        and distinct.str.contains(r"^[0-9]+(\+|-[0-9]*)$").all()
    )


def _are_codes(text: pl.Series) -> bool:
    """Whether digits are padded with zeros by design. One 09 among ages is a slip."""
    padded = text.filter(text.str.contains("^0[0-9]+$"))
    if padded.is_empty() or not text.str.contains("^[0-9]+$").all():
        return False
    widths = set(text.str.len_bytes().unique())
    has_one_width = len(widths) == 1 and widths != {2}
    return has_one_width or padded.n_unique() > 1 or 10 * len(padded) > len(text)


def settle_styles(
    readers: Sequence[ColumnReader], grid: Grid, known: TableSchema | None
) -> tuple[str | None, str | None]:
    """Give a style to each column that two styles fit differently, or refuse to guess.

    The file's other columns decide first, then the model's earlier tables. Returns the decimal
    mark and the order of dates that this file showed, where it showed one.
    """
    decimal, dates = (_shown([r for r in readers if r.kind == kind]) for kind in ("number", "date"))
    for reader in readers:
        if reader.open_cell is None or len(reader.styles) < 2:
            continue
        row, cell = reader.open_cell
        if reader.kind == "date":
            style = dates or (known.dates if known else None)
            problem = "could start with the day or the month: give --dates day-first or month-first"
        else:
            # Semicolons are the mark of a spreadsheet in which 1.234 may be over a thousand.
            plain = "point" if "." in cell and grid.separator != ";" else None
            earlier = known.decimal if known and known.separator == grid.separator else None
            style = decimal or earlier or plain
            problem = "could have decimals or thousands: give --decimal point or --decimal comma"
        if style is None:
            raise grid.fault(row, reader.position, f"{quoted(cell)} {problem}")
        reader.styles = [style]
    return decimal, dates


def _shown(readers: Sequence[ColumnReader]) -> str | None:
    shown = {reader.styles[0] for reader in readers if len(reader.styles) == 1}
    return shown.pop() if len(shown) == 1 else None
