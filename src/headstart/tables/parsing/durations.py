"""Read lengths of time from text."""

import re

_DAY = 86_400.0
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
