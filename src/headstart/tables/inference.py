"""Type inference: look at every cell of a column once, to settle how the column is read."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headstart._utils.arrays import Floats, Ints
from headstart.errors import ColumnWarning, InputError, Setting
from headstart.tables import dtypes
from headstart.tables.columns import label
from headstart.tables.dates import DATE_ORDERS, to_days
from headstart.tables.keys import IdType, id_type
from headstart.tables.names import listed, quoted
from headstart.tables.options import FileOptions
from headstart.tables.readers.grid import Chunk, Grid
from headstart.tables.schema import LEARNED, ColumnSpec, Kind, Schema
from headstart.tables.time import Times, read_times
from headstart.tables.zones import offsets_in, zone_from

MOST_LABELS = 1000  # Distinct values are collected up to here.

_STYLES = {"number": dtypes.DECIMAL_MARKS, "date": DATE_ORDERS}
_TEXT = ("category", "distinct")
_SAMPLE = 2000
_FEWEST_IDS = 30


@dataclass(eq=False)
class ColumnReader:
    """Learns how one column is spelled from `observe`, and then reads it.

    A column has one style: a decimal mark if it holds numbers, an order if it holds dates.
    `styles` keeps those that fit every cell so far. A "signal" keeps those that fit most cells,
    reads the others as null, and drops any unit without converting it.
    """

    grid: Grid
    position: int
    name: str
    options: FileOptions
    kind: Kind = "empty"
    unit: str = ""
    remark: str = ""
    role: Literal["feature", "target", "clock", "weight", "signal"] = "feature"
    is_remembered: bool = False
    may_be_dates: bool = False
    n_missing: int = 0
    labels: dict[str, int] = field(default_factory=dict)
    styles: list[str] = field(default_factory=list)
    open_cell: tuple[int, str] | None = None
    by_task: dict[str, str | float] | None = None
    may_be_ids: bool = True
    _has_values: bool = False

    @property
    def column(self) -> ColumnSpec:
        return ColumnSpec(self.name, self.kind, self.unit, self.by_task)

    def recall(self, column: ColumnSpec, *, may_be_dates: bool = False) -> None:
        """Read the cells as a model's earlier tables had them.

        A model that was given dates as numbers of days does not know that they `may_be_dates`.
        """
        self.kind, self.unit, self.is_remembered = column.kind, column.unit, column.kind != "empty"
        self.by_task, self.may_be_ids = column.by_task, False
        self.may_be_dates = may_be_dates and column.kind == "number"

    def unfit(self, text: pl.Series) -> pl.Series:
        """Return the cells that are not of the column's kind, in the style that most fit."""
        readings = (self._parse(text, self.kind, style) for style in _STYLES[self.kind])
        return text.filter(min(readings, key=pl.Series.null_count).is_null())

    def present(self, raw: pl.Series) -> pl.Series:
        """Return the cells with null for each missing one, deciding the kind if it is open."""
        text = dtypes.without(dtypes.stripped(raw), (*dtypes.MISSING, *self.options.missing))
        if self.kind == "empty":
            self._guess(text)
        elif self.may_be_dates and len(sample := _spread(text.drop_nulls())):
            self.may_be_dates = False
            if not sample.dtype.is_numeric() and self._fits_half([sample], "date"):
                self.kind = "date"
        return text if self.kind in _TEXT else dtypes.without(text, dtypes.NO_NUMBER)

    def observe(self, raw: pl.Series, rows: Ints) -> None:
        """Take in some cells, and refuse the first one that does not fit the column."""
        if self.kind in ("ignored", "distinct") or (
            not self._wants_labels and self._plain(raw) is not None
        ):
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
        if self.kind in _TEXT:
            return dtypes.to_categories(self.present(raw))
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
        return dtypes.as_plain_numbers(raw)

    def _parse(self, text: pl.Series, kind: Kind, style: str) -> pl.Series:
        if kind == "date":
            return to_days(text, style)
        if self.role == "signal" and self.unit and text.dtype == pl.String:
            bare = text.str.replace(self.unit, "", literal=True).str.strip_chars()
            return dtypes.to_numbers(bare, style)
        return dtypes.to_numbers(text, style, self.unit)

    def _allowed(self, kind: Kind) -> list[str]:
        chosen = self.options.dates if kind == "date" else self.options.decimal
        return [chosen] if chosen else list(_STYLES[kind])

    def _guess(self, text: pl.Series) -> None:
        """Choose the kind that half of the cells, or half of the distinct values, fit."""
        values = dtypes.without(text, dtypes.NO_NUMBER).drop_nulls()
        if values.is_empty():
            return
        if values.dtype != pl.String:
            self.kind = "number" if values.dtype.is_numeric() else "date"
            return
        sample = _spread(values)
        if self.role == "feature" and _are_codes(values):
            self.kind, self.remark = "category", "codes with leading zeros"
            return
        if dtypes.as_plain_numbers(sample) is not None:
            self.kind = "number"
            return
        distinct = _spread(values.unique(maintain_order=True))
        if self.role == "feature" and _are_bands(distinct):
            self.kind, self.remark = "category", "ranges"
            return
        self.unit, samples = dtypes.common_unit(distinct), (sample, distinct)
        if self._fits_half(samples, "number"):
            self.kind = "number"
            return
        self.unit = ""
        if self._fits_half(samples, "date"):
            self.kind = "date"
        elif self.role == "feature" and self.may_be_ids and _are_ids(values):
            self.kind, self.remark = "distinct", "text that differs in every row, until it repeats"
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
            sample = sample.filter(sample.str.contains("[0-9]"))
            unit = dtypes.common_unit(sample) if dtypes.as_plain_numbers(sample) is None else ""
            self.unit = unit if unit and (self.role == "signal" or dtypes.is_symbol(unit)) else ""
        self.styles = self.styles or self._allowed(self.kind)
        readings = {style: self._parse(text, self.kind, style) for style in self.styles}
        n_nulls = {style: values.null_count() for style, values in readings.items()}
        allowed = min(n_nulls.values()) if self.role == "signal" else text.null_count()
        fitting = [style for style in readings if n_nulls[style] == allowed]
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
        advice: list[str | Setting] = ["Correct it, or name it with ", Setting("missing")]
        if self.is_remembered:
            problem = f"is not a {noun} like those that the model has learned"
        elif self.role == "target":
            advice += ["; if the target holds classes, give ", Setting("kind", "classification")]
        elif self.role == "feature":
            advice += [
                "; or give the column to ",
                Setting("categorical"),
                " or ",
                Setting("ignore"),
            ]
        if not self.grid.is_file:
            advice = [
                "Correct it",
                *(", or name the column in ", Setting("categorical")) * (not self.is_remembered),
            ]
        elif index == 0 and not self._has_values:
            advice.append(". If this is a row of units, delete it")
        return self.grid.fault(
            rows[index], self.position, f"{problem}. ", *advice, value=text[index]
        )


def collect_labels(found: dict[str, int], text: pl.Series, rows: Ints) -> None:
    """Add new labels to `found`, each with its first row, until there are over `MOST_LABELS`."""
    if len(found) > MOST_LABELS:
        return
    labels = dtypes.to_categories(text)
    firsts = (labels.is_first_distinct() & labels.is_not_null()).arg_true().head(MOST_LABELS + 1)
    for name, index in zip(labels.gather(firsts).to_list(), firsts.to_list(), strict=True):
        found.setdefault(name, int(rows[index]))


def _spread(values: pl.Series) -> pl.Series:
    return values.gather_every(len(values) // _SAMPLE + 1)


def _are_ids(text: pl.Series) -> bool:
    return len(text) >= _FEWEST_IDS and text.is_unique().all()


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
    readers: Sequence[ColumnReader], grid: Grid, known: Schema | None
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
            problem = "could start with the day or the month"
        else:
            # Semicolons are the mark of a spreadsheet in which 1.234 may be over a thousand.
            plain = "point" if "." in cell and grid.separator != ";" else None
            earlier = known.decimal if known and known.separator == grid.separator else None
            style = decimal or earlier or plain
            problem = "could have decimals or thousands"
        if style is None:
            raise grid.fault(row, reader.position, problem, value=cell, readings=reader.styles)
        reader.styles = [style]
    return decimal, dates


def _shown(readers: Sequence[ColumnReader]) -> str | None:
    shown = {reader.styles[0] for reader in readers if len(reader.styles) == 1}
    return shown.pop() if len(shown) == 1 else None


_NO_ID = "the id is missing. Fill it in, or delete the row"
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
    id_type: IdType = "untyped"
    _first_na: int | None = None
    _all_codes: bool = True

    def observe(self, raw: pl.Series, rows: Ints) -> None:
        """Refuse the first row that has no task."""
        ids = self._present(raw)
        if len(raw) and self.grid.separator is None:
            self.id_type = id_type(raw[0])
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
        ids = dtypes.to_categories(self._present(raw))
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
        plain = dtypes.without_trailing_zeros(known)
        return dict(zip(plain, known, strict=True)) | dict(zip(known, known, strict=True))

    @cached_property
    def _known_times(self) -> dict[str | None, str]:
        known = pl.Series(self.known, dtype=pl.String)
        return {_moment(text): text for text in known.filter(known.str.contains(_TIME))}

    def _present(self, raw: pl.Series) -> pl.Series:
        spellings = [spelling for spelling in dtypes.MISSING if spelling != "NA"]
        return dtypes.without(dtypes.stripped(raw), (*spellings, *self.options.missing))


def _moment(text: str) -> str | None:
    """Return one spelling for all the ways, and zones, in which an instant can be written."""
    with suppress(ValueError, OverflowError):
        return label(datetime.fromisoformat(text))
    return text


_FEWEST_TASKS = 3  # Fewer could have their gaps in this pattern by chance.


@dataclass
class TaskValueFinder:
    """Watches a table for columns that are filled only on tasks' first rows, or on unused rows.

    Most columns drop out in the first chunk. One that a model already carries never does.
    """

    candidates: list[ColumnReader]
    _seen: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.String))
    _n_used: int = 0
    _filled: dict[int, list[pl.DataFrame]] = field(default_factory=dict)

    def observe(self, chunk: Chunk, ids: pl.Series, is_used: pl.Series) -> None:
        """Take in all rows, with their tasks as text. Those with no target are not `is_used`."""
        is_first = ids.is_first_distinct() & ~ids.is_in(self._seen.implode())
        is_later = is_used & ~is_first.fill_null(False)
        self._seen = pl.concat([self._seen, ids.filter(is_used | is_first).drop_nulls()]).unique()
        self._n_used += int(is_used.sum())
        for reader in list(self.candidates):
            raw = chunk.columns[reader.position]
            is_filled = _is_filled(reader, raw) & ids.is_not_null()
            if reader.by_task is None and (is_filled & is_later).any():
                self.candidates.remove(reader)
                self._filled.pop(reader.position, None)
            elif is_filled.any():
                rows = pl.DataFrame({"task": ids, "cell": raw, "row": chunk.rows, "used": is_used})
                self._filled.setdefault(reader.position, []).append(rows.filter(is_filled))

    def finish(self) -> list[tuple[ColumnReader, pl.DataFrame]]:
        """Return the columns to carry, each with a `cell` for each `task`, which it has checked."""
        found = []
        for reader in self.candidates:
            if reader.position not in self._filled or reader.kind not in LEARNED:
                continue
            filled = pl.concat(self._filled[reader.position], how="vertical_relaxed")
            if reader.by_task is None and not self._describes_tasks(reader, filled):
                continue
            unused = filled.filter(~pl.col("used"))
            if unused.height:
                reader.observe(unused["cell"], unused["row"].to_numpy())
            found.append((reader, filled.unique("task", keep="last", maintain_order=True)))
        return [(reader, given) for reader, given in found if reader.kind in LEARNED]

    @staticmethod
    def carry(found: list[tuple[ColumnReader, pl.DataFrame]]) -> list[ColumnWarning]:
        """Let the values fill their tasks' other rows, once their readers' styles are settled."""
        new = [reader.name for reader, _ in found if reader.by_task is None]
        for reader, given in found:
            pairs = zip(given["task"], reader.read(given["cell"]), strict=True)
            reader.by_task = (reader.by_task or {}) | {t: v for t, v in pairs if v is not None}
        note = f"given once for each task, and carried to its other rows: {listed(new)}"
        return [ColumnWarning(note, column=new[0])] if new else []

    def _describes_tasks(self, reader: ColumnReader, filled: pl.DataFrame) -> bool:
        n_tasks, n_used = filled["task"].n_unique(), int(filled["used"].sum())
        if filled.select("task", "cell").n_unique() > n_tasks or 2 * n_tasks < len(self._seen):
            return False
        if not n_used:
            return True
        # One value throughout marks the first row. A column that a model has met in full is only
        # sparse here, and so is any column where tasks have about one row each.
        return (
            not reader.is_remembered
            and n_tasks >= _FEWEST_TASKS
            and filled["cell"].n_unique() > 1
            and self._n_used >= 1.5 * len(self._seen)
        )


def _is_filled(reader: ColumnReader, raw: pl.Series) -> pl.Series:
    spellings = (*dtypes.MISSING, *reader.options.missing)
    if reader.kind in ("number", "date"):
        spellings += dtypes.NO_NUMBER
    return dtypes.without(dtypes.stripped(raw), spellings).is_not_null()


_TIME_WORD = re.compile(
    r"(?<![a-z])(date|time|timestamp|period|wave|visit|(year|quarter|month|week|day)s?)(?![a-z])"
)
_PAIRS = "h:mm"  # how 08:30 is read; as minutes, times would be spaced alike
_FEWEST_TIMES = 3  # of a typical task: fewer make no series
_MOSTLY = 0.9  # of rows, so that a few repeated or misplaced ones do not hide a series


@dataclass(eq=False)
class TimeReader(ColumnReader):
    """A column of times, or one that `is_part` of a time. `values` gives what a model takes."""

    is_part: bool = False

    @property
    def zone(self) -> str | None:
        return self.options.zone or self.grid.zones.get(self.position)

    def observe(self, raw: pl.Series, rows: Ints) -> None:
        super().observe(raw, rows)
        if self.kind == "category" and not self.is_part:  # such as "week 3"
            refuse = self.grid.refusal(self.position, rows)
            read_times(self.present(raw), self.name, pairs=_PAIRS, refuse=refuse)

    def values(self, raw: pl.Series) -> NDArray[Any]:
        """Return the times in a form that has one reading, whatever the file's style."""
        if self.kind == "category" and self.is_part:
            return self.read(raw).to_numpy()
        if self.kind == "number":
            numbers = self.read(raw).to_numpy()
            return _typed(numbers * 86_400, "m8[us]") if self.unit == dtypes.DURATION else numbers
        times = self._times(raw)
        if times.kind == "number":
            return times.values
        if times.offsets is None:
            return _typed(times.values, "M8[us]" if times.kind == "date" else "m8[us]")
        pairs, codes = np.unique([times.values, times.offsets], axis=1, return_inverse=True)
        zoned = [datetime.fromtimestamp(t, timezone(timedelta(seconds=s))) for t, s in pairs.T]
        return np.array([moment.isoformat() for moment in zoned], object)[codes.ravel()]

    def _times(self, raw: pl.Series) -> Times:
        order = self.styles[0] if self.kind == "date" and self.styles else None
        times = read_times(self.present(raw), self.name, order=order, pairs=_PAIRS)
        if self.zone and times.offsets is not None:
            return replace(times, offsets=offsets_in(zone_from(self.zone), times.values))
        return times


def _typed(seconds: Floats, dtype: str) -> NDArray[Any]:
    return np.round(seconds * 1e6).astype(np.int64).astype(dtype)


def looks_like_time(reader: ColumnReader, raw: pl.Series, tasks: Ints) -> bool:
    """Say whether a feature gives each task a series: several times, with one row at each."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", reader.name).lower()
    if reader.kind != "date" and not (reader.kind == "number" and _TIME_WORD.search(spaced)):
        return False
    rows = pl.DataFrame({"task": tasks, "time": reader.read(raw)}).drop_nulls()
    n_pairs = rows.n_unique()
    if n_pairs < max(_MOSTLY * len(raw), _FEWEST_TIMES * rows["task"].n_unique()):
        return False
    # A measurement, such as a lap time, neither rises within a task nor recurs between tasks.
    steps = rows.select(pl.col("time").diff().over("task")).to_series().drop_nulls()
    rises = (steps > 0).sum() >= _MOSTLY * len(steps)
    return reader.kind == "date" or rises or _FEWEST_TIMES * rows["time"].n_unique() <= n_pairs


def time_note(name: str) -> ColumnWarning:
    return ColumnWarning(
        f"{quoted(name)} looks like a time, and was read as an ordinary feature: to forecast "
        "later times, name it with ",
        Setting("time"),
        column=name,
    )
