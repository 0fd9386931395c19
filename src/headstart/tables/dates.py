"""Read dates, periods and lengths of time from text. A period stands for its first day."""

import re
from datetime import UTC, datetime

import polars as pl

DATE_ORDERS = ("day-first", "month-first")

_DAY = 86_400.0
_STAMP = r"^(.*?[0-9]),?[T ]+([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9](?:[.,][0-9]+)?))?(.*)$"
_MONTHS = "january february march april may june july august september october november december"
MONTH_NUMBERS = {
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
        r"(?P<year>\d{4})[- ](?P<month>[a-z]{3,9})[- ](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?=[t ])",
    )
]
# Narrower than a date's year, so that a part number such as 4711M2 stays a label.
_ERA = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_FORMS += [
    re.compile(period, re.ASCII)
    for period in (
        r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)",
        r"(?P<month>\d\d?)[-/](?P<year>(?:19|20)\d\d)",
        rf"{_ERA}[-/:_ ]?m(?P<month>\d\d?)",
        rf"{_ERA}[-/_ ]?(?P<month>[a-z]{{3,9}})\.?",
        rf"(?P<month>[a-z]{{3,9}})[-/_]?{_ERA}",
        rf"{_ERA}[-/:._ ]?q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])[-/_ ]?{_ERA}",
        rf"(?P<quarter>[1-4])q[- ]?{_ERA}",
        rf"{_ERA}[-/_ ]?h(?P<semester>[12])",
        rf"h(?P<semester>[12])[-/_ ]{_ERA}",
        rf"{_ERA}[-/_ ]?w(?P<week>\d\d?)(?:-(?P<weekday>[1-7]))?",
        r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)/\d{4}-\d\d-\d\d",  # pandas' weeks
    )
]


def to_days(column: pl.Series, order: str) -> pl.Series:
    """Return days since 1970-01-01 UTC, or null. A time with no zone is taken as UTC."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us") / (_DAY * 1e6)
    text, past = split_at_hours(column.cast(pl.String))
    distinct = text.drop_nulls().unique()
    seconds = pl.Series([_timestamp(cell, order) for cell in distinct.to_list()], dtype=pl.Float64)
    seconds = text.replace_strict(distinct, seconds, default=None, return_dtype=pl.Float64)
    return pl.Series((seconds + past).to_numpy() / _DAY, nan_to_null=True)


def split_at_hours(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Return dates cut to the hour, and the seconds past it: far fewer are then left to parse."""
    if not text.str.contains(":", literal=True).any():
        return text, pl.zeros(len(text), eager=True)
    date, hour, minute, second, rest = text.str.extract_groups(_STAMP).struct.unnest()
    seconds = second.str.replace(",", ".").cast(pl.Float64).fill_null(0.0)
    past = 60 * minute.cast(pl.Float64) + seconds
    return (date + " " + hour + ":00:00" + rest).fill_null(text), past.fill_null(0.0)


def to_moment(cell: str, order: str) -> datetime | None:
    """Return the date that `cell` spells, with a zone only where it gives one, or None."""
    lower = cell.lower()
    match = next(filter(None, (form.fullmatch(lower) for form in _FORMS)), None)
    if match is None:
        return None
    parts = {name: text for name, text in match.groupdict().items() if text}
    day, month = parts.get("day", "1"), parts.get("month", "")
    if "first" in parts:
        day, month = match.group("first", "second")[:: 1 if order == "day-first" else -1]
    for name, n_months in (("quarter", 3), ("semester", 6)):
        if name in parts:
            month = str(1 + n_months * (int(parts[name]) - 1))
    year, hour = int(parts["year"]), int(parts.get("hour", 0))
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # As POSIX has it.
    if "half" in parts:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    zone = parts.get("zone", "").replace("utc", "z").upper()
    try:
        if "week" in parts:
            return datetime.fromisocalendar(year, int(parts["week"]), int(parts.get("weekday", 1)))
        date = f"{year:04}-{MONTH_NUMBERS.get(month) or int(month):02}-{int(day):02}"
        return datetime.fromisoformat(f"{date}T{hour:02}{parts.get('rest', '')}{zone}")
    except ValueError:
        return None


def _timestamp(cell: str, order: str) -> float | None:
    moment = to_moment(cell, order)
    if moment is None:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


_UNITS = {
    name: seconds
    for names, seconds in (
        ("us", 1e-6),
        ("ms msec", 1e-3),
        ("s sec secs second seconds", 1.0),
        ("m min mins minute minutes", 60.0),
        ("h hr hrs hour hours", 3600.0),
        ("d day days", _DAY),
        ("w wk wks week weeks", 7 * _DAY),
    )
    for name in names.split()
}
_AMOUNT = r"\d+(?:\.\d+)?"
_PART = re.compile(rf"({_AMOUNT}) ?([a-z]+),? ?", re.ASCII)
_DURATION = re.compile(
    rf"(?P<minus>-)?(?P<parts>(?:{_AMOUNT} ?[a-z]+,? ?)*)"
    r"(?:\+?(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?)?",
    re.ASCII,
)
_ISO = re.compile(rf"(-?)p((?:{_AMOUNT}[wd])*)(?:t((?:{_AMOUNT}[hms])+))?", re.ASCII)
_PAIR = re.compile(r"-?\d+:[0-5]\d", re.ASCII)


def is_pair(cell: str) -> bool:
    """Say whether `cell` is like 12:30, which may be hours and minutes, or minutes and seconds."""
    return _PAIR.fullmatch(cell) is not None


def to_seconds(cell: str, pairs: str) -> float | None:
    """Return the seconds in "90 s", "2h 30m", "1:02:03", "3 days 04:00:00" or "PT1H", or None.

    `pairs` is "h:mm" or "m:ss", and says what 12:30 means.
    """
    lower = cell.lower()
    if iso := _ISO.fullmatch(lower):
        lower = "".join(iso.groups(""))
    match = _DURATION.fullmatch(lower)
    if match is None or not (match["parts"] or match["first"]):
        return None
    parts = _PART.findall(match["parts"])
    if any(unit not in _UNITS for _, unit in parts):
        return None
    named, clock = sum(float(amount) * _UNITS[unit] for amount, unit in parts), 0.0
    if match["first"]:
        clock = 60.0 * int(match["first"]) + int(match["second"])
        if match["third"] or (pairs == "h:mm" and not match["fraction"]):
            clock = 60.0 * clock + int(match["third"] or 0)
        clock += float((match["fraction"] or "0").replace(",", "."))
    if not match["minus"]:
        return named + clock
    # Python and pandas write an hour ago as "-1 day, 23:00:00".
    return clock - named if parts else -clock
