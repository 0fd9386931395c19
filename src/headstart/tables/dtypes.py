"""Turn a column's cells into numbers or labels. A cell that does not fit becomes null."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from headstart.tables.dates import to_seconds
from headstart.tables.names import FORMULA_START

MISSING = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
# These are missing among numbers and dates, and may be real values of a category.
NO_NUMBER = (
    *("-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "?", "None", "NaT", "NAN", "na", "n.a."),
    *("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"),
)
DECIMAL_MARKS = ("point", "comma")
DURATION = "h:mm:ss"  # The unit of a column of lengths of time, or of times of day.

_TYPOGRAPHY = {
    "\N{MINUS SIGN}": "-",
    "\N{NO-BREAK SPACE}": " ",
    "\N{NARROW NO-BREAK SPACE}": " ",
    "\N{THIN SPACE}": " ",
    "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    **{chr(ord(narrow) + 0xFEE0): narrow for narrow in "0123456789.,-"},  # Full-width forms.
}
_TRUTH = {"TRUE": "True", "true": "True", "FALSE": "False", "false": "False"}
# With three fields or a fraction, unlike 12:30, it is clear which are the minutes.
_CLOCK = r"^(-?\d+ days?,? \+?)?-?\d+:[0-5]\d(:[0-5]\d([.,]\d+)?|[.,]\d+)$"
_CURRENCY = r"\p{Lu}{0,2}\p{Sc}"
_UNIT_BEFORE = rf"^[-+(]?({_CURRENCY})\s*[-(]?[\d.,]"
_UNIT_AFTER = r"^[-+(]?[\d.,'\s]*\d\s*([\p{L}\p{Sc}%°][^\d()]{0,7})\)?$"


def stripped(column: pl.Series) -> pl.Series:
    """Return a column as text without outer spaces, unless it is typed as numbers or dates."""
    if column.dtype.is_numeric() or column.dtype in (pl.Date, pl.Datetime):
        return column
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 86_400e6
    if column.dtype == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    text = column.cast(pl.String)
    if text.str.starts_with("'").any():
        text = text.str.replace(f"^'({FORMULA_START.pattern})", "${1}")
    return text.str.strip_chars().str.strip_chars_end("\0")


def without(column: pl.Series, spellings: Sequence[str]) -> pl.Series:
    """Return a `stripped` column with nulls for NaN and for the `spellings` of a missing value."""
    if column.dtype == pl.String:
        absent = column.is_in(spellings)
    elif column.dtype.is_numeric():
        codes = pl.Series(spellings, dtype=pl.String).cast(pl.Float64, strict=False)
        values = column.cast(pl.Float64)
        absent = values.is_nan()
        for code in codes.drop_nulls().drop_nans():
            absent |= values == code
    else:
        return column
    return column.set(absent.fill_null(False), None) if absent.any() else column


def to_labels(column: pl.Series) -> pl.Series:
    """Return text, in which 19 and 19.0 are one label, while 007 and 7 are two."""
    if column.dtype == pl.Datetime:
        text = column.dt.replace_time_zone(None).cast(pl.String)  # The formats give times in UTC.
        return text.str.replace(r"( 00:00:00)?\.0+$", "")
    text = column.cast(pl.String)
    if column.dtype.is_integer():
        return text
    if column.dtype == pl.Decimal:
        return without_trailing_zeros(text)
    return text.str.normalize("NFC").str.replace(r"^(-?[0-9]+)[.,]0$", "${1}")


def without_trailing_zeros(text: pl.Series) -> pl.Series:
    return text.str.replace(r"\.0+$|(\.[0-9]*[1-9])0+$", "${1}")


def to_categories(column: pl.Series) -> pl.Series:
    """Return labels, with true and false spelled as Python does: each program has its own case."""
    return to_labels(column).replace(_TRUTH)


def common_unit(text: pl.Series) -> str:
    """Return the unit or currency that most of the cells carry beside a number, if any."""
    if 2 * text.str.contains(_CLOCK).sum() > len(text):
        return DURATION
    units = text.str.extract(_UNIT_BEFORE).fill_null(text.str.extract(_UNIT_AFTER)).drop_nulls()
    unit = units.mode().sort().first()
    return str(unit) if unit is not None and 2 * (units == unit).sum() > len(text) else ""


def is_symbol(unit: str) -> bool:
    """Whether `unit` is one that a spreadsheet adds to a number by formatting alone."""
    return unit == DURATION or bool(pl.Series([unit]).str.contains(f"^(%|{_CURRENCY})$").item())


def to_numbers(column: pl.Series, decimal: str, unit: str = "") -> pl.Series:
    """Return finite floats. Text may have grouped thousands, accountants' signs and `unit`."""
    is_text = column.dtype == pl.String
    numbers = column.cast(pl.Int64 if is_text and decimal == "comma" else pl.Float64, strict=False)
    if is_text and numbers.null_count() > column.null_count():
        numbers = _typed_by_people(column, decimal, unit)
        if unit == DURATION:
            numbers = numbers.fill_null(_clock_days(column))
    numbers = numbers.cast(pl.Float64)
    finite = numbers.is_finite()
    return numbers if finite.all() else numbers.set(~finite.fill_null(True), None)


def as_plain_numbers(column: pl.Series) -> pl.Series | None:
    """Return the floats if every cell is finite and written as a program would. This is quick."""
    if not (column.dtype == pl.String or column.dtype.is_numeric()):
        return None
    numbers = column.cast(pl.Float64, strict=False)
    return numbers if np.isfinite(numbers.to_numpy()).all() else None


def _clock_days(text: pl.Series) -> pl.Series:
    distinct = text.filter(text.str.contains(_CLOCK)).unique()
    seconds = pl.Series([to_seconds(cell, "m:ss") for cell in distinct], dtype=pl.Float64)
    return text.replace_strict(distinct, seconds / 86_400, default=None, return_dtype=pl.Float64)


def _typed_by_people(column: pl.Series, decimal: str, unit: str) -> pl.Series:
    mark, group = (r"\.", ",") if decimal == "point" else (",", ".")
    plain = rf"([0-9]+({mark}[0-9]*)?|{mark}[0-9]+)([eE][+-]?[0-9]+)?"
    # Groups of two come before the last three digits in India.
    pairs = "(,[0-9]{2})*" if decimal == "point" else ""
    grouped = rf"[1-9][0-9]{{0,2}}{pairs}([{group} '][0-9]{{3}})+({mark}[0-9]*)?"
    text = (
        pl.first()
        .replace(_TRUTH)
        .replace({"True": "1", "False": "0"})
        .str.replace_many(_TYPOGRAPHY)
    )
    if unit:
        sign = pl.escape_regex(unit)
        text = text.str.replace(rf"^([-+(]?){sign}\s*|\s*{sign}(\)?)$", "${1}${2}")
    text = text.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")
    cleaned = column.to_frame().select(text).to_series()
    digits = cleaned.str.replace_all(f"[{group} ']", "").str.replace(",", ".", literal=True)
    fits = cleaned.str.contains(f"^[+-]?({plain}|{grouped})$").fill_null(False)
    numbers = digits.cast(pl.Float64, strict=False).set(~fits, None)
    if unit == "%":
        return (numbers / 100).zip_with(column.str.contains("%").fill_null(False), numbers)
    return numbers
