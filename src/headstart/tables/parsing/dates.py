"""Turn a column of dates into days since 1970. A cell that does not fit becomes null."""

import re
from datetime import UTC, datetime

import polars as pl

DATE_ORDERS = ("day-first", "month-first")

_SECONDS_A_DAY = 86_400
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)
}
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?) ?(?P<half>[ap]m)? ?"
    r"(?P<zone>z|utc|[+-]\d\d(?::?\d\d)?)?)?"
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FORMS = [
    re.compile(date + _TIME, re.ASCII)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/]{_YEAR}",
        rf"(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}",
        rf"(?P<day>\d\d?)[- ]?(?P<month>[a-z]{{3,9}})[- ]?{_YEAR}",
        r"(?P<month>[a-z]{3,9})\.? (?:(?P<day>\d\d?),? )?(?P<year>\d{4})",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
    )
]


def to_days(column: pl.Series, order: str) -> pl.Series:
    """Return days since 1970-01-01 UTC. A time with no zone is taken as UTC."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us") / (_SECONDS_A_DAY * 1e6)
    text = column.cast(pl.String)
    distinct = text.drop_nulls().unique()
    days = pl.Series([_days(cell, order) for cell in distinct.to_list()], dtype=pl.Float64)
    return text.replace_strict(distinct, days, default=None, return_dtype=pl.Float64)


def _days(cell: str, order: str) -> float | None:
    lower = cell.lower()
    match = next(filter(None, (form.fullmatch(lower) for form in _FORMS)), None)
    if match is None:
        return None
    parts = match.groupdict()
    day, month = parts.get("day") or "1", parts.get("month", "")
    if "first" in parts:
        day, month = match.group("first", "second")[:: 1 if order == "day-first" else -1]
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # As POSIX has it.
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    zone = parts["zone"] if (parts["zone"] or "z")[0] in "+-" else ""
    try:
        date = f"{year:04}-{_MONTH_NUMBERS.get(month) or int(month):02}-{int(day):02}"
        moment = datetime.fromisoformat(f"{date}T{hour:02}{parts['rest'] or ''}{zone}")
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _SECONDS_A_DAY
