"""How to read a table: the flags that every command shares. This module loads no heavy library."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How a file spells its cells.

    Parameters
    ----------
    separator
        The character between the fields of a text file, or "tab". Default: as in the header.
    encoding
        The encoding of a text file, such as cp1252 or utf-16. Default: UTF-8.
    sheet
        The sheet of a workbook. Default: the one that has the named columns.
    decimal
        The decimal mark, where numbers such as 1,234 leave it open.
    dates
        The order of day and month, where dates such as 01/02/2024 leave it open.
    zone
        The time zone of times that give only an offset, such as Europe/Berlin.
    missing
        One more spelling of a missing value, such as -999. May be repeated.
    """

    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    zone: str | None = None
    missing: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TableOptions(FileOptions):
    """What the columns of a table to learn from mean.

    Parameters
    ----------
    task
        The column that says which task a row belongs to, or several between commas.
    target
        The column to predict; in a MATLAB file, the variable; in a wide panel, any name.
    time
        The column that says when a row happened, or several between commas, such as year,week.
    season
        With --time: a season's length in steps, such as 52, or none. May be repeated.
        Default: found from the calendar and the data.
    holidays
        With --time: a country such as DE or US-CA, or a file of your own dates and names.
    absent
        With --time: what a step with no row means. Under zero, the rows of one step add up.
    past
        With --time: a feature that is not known ahead. May be repeated.
    censored
        With --time: a column that is true where the target is only a lower limit, as when sold out.
    outside
        A column of another model's predictions, which joins the experts. May be repeated.
    family
        The kind of number that the target is. Default: auto, which chooses from the data.
    exposure
        A column that the target is proportional to, such as a population; for binomial, the trials.
    group
        A further column of ids, such as a school or an item, nested or crossed. May be repeated.
    weight
        A column of row weights. A row of weight 2 counts as two rows.
    features
        Use only these columns; in a MATLAB file, the variable that holds the features.
    ignore
        A column to leave out. May be repeated.
    category
        A column whose values are labels, even if they look like numbers. May be repeated.
    order_by
        A column of dates or numbers. Rows are learned in its order, not the file's.
    kind
        Default: classification for a target of text, of 0 and 1 or of -1 and 1; else regression.
    classes
        A class that this table lacks and a later one may have. May be repeated.
    """

    task: str | None = None
    target: str | None = None
    time: str | None = None
    season: tuple[str, ...] = ()
    holidays: str | None = None
    absent: Literal["zero", "unknown"] | None = None
    past: tuple[str, ...] = ()
    censored: str | None = None
    outside: tuple[str, ...] = ()
    family: Literal["auto", "gaussian", "robust", "count", "positive", "binomial"] | None = None
    exposure: str | None = None
    group: tuple[str, ...] = ()
    weight: str | None = None
    features: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    category: tuple[str, ...] = ()
    order_by: str | None = None
    kind: Literal["regression", "classification"] | None = None
    classes: tuple[str, ...] = ()
