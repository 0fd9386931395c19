"""Time zones: by name where a column's type gives one, or else from where its offsets change."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np

from headstart._utils.arrays import Floats
from headstart.errors import InputError

Offsets = tuple[tuple[float, float], ...]
"""Instants in seconds since 1970, each with the seconds by which the clock was ahead of UTC."""

_KEY = re.compile(
    r"(?:^|/)((?:[A-Z][\w+-]*/)+[A-Z][\w+-]*|UTC|[A-Z][a-z]+|[A-Z]{3}(\d[A-Z]{3})?)('\))?$"
)
_MOST_KEPT = 24  # instants: two years, so that an older law does not count
_WEEK = 604_800.0


def zone_key(name: str | None) -> str:
    """Return the database's key in a library's name for a zone, or "" for a fixed offset."""
    match = _KEY.search(name or "")
    return match[1] if match else ""


def zone_named(key: str) -> ZoneInfo:
    try:
        return ZoneInfo(key)
    except (ZoneInfoNotFoundError, ValueError) as error:
        raise InputError(
            f"the time zone {key!r} is not in this computer's database: if the name is right, run "
            "pip install --upgrade tzdata",
            value=key,
        ) from error


def zone_from(name: str) -> tzinfo:
    """Return the zone that Arrow names so: by its key, or as an offset such as +05:30."""
    if not re.fullmatch(r"[+-]\d\d:\d\d", name):
        return zone_named(name)
    return datetime.fromisoformat(f"2000-01-01T00:00{name}").tzinfo or UTC


def moment(seconds: float, zone: tzinfo) -> datetime:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).astimezone(zone)


def offsets_in(zone: tzinfo, instants: Floats) -> Floats:
    """Return the seconds by which the zone's clock is ahead of UTC at these instants."""
    return _each(instants, lambda t: _offset(zone, t))


def instants_in(zone: tzinfo, local: Floats) -> Floats:
    """Return the instants at which the zone's clock shows these times."""
    return _each(local, lambda t: moment(t, UTC).replace(tzinfo=zone).timestamp())


def around_changes(seen: Offsets, instants: Floats, offsets: Floats) -> Offsets:
    """Return the latest instants beside a change of offset, and one in every few weeks."""
    pairs = np.concatenate([np.reshape(seen, (-1, 2)), np.column_stack([instants, offsets])])
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    changes, spells = np.diff(pairs[:, 1]) != 0, np.diff(pairs[:, 0] // (8 * _WEEK)) != 0
    kept = pairs[np.append(True, changes | spells) | np.append(changes, True)]
    return tuple(map(tuple, kept[-_MOST_KEPT:].tolist()))


def zone_of(seen: Offsets, guess: str = "") -> str:
    """Return a zone whose clocks changed as these did: the `guess`, if it still fits.

    Many zones share their rules. Of those that fit, it is one that goes on as most of them do.
    """
    if not any(offset for _, offset in seen):
        return ""
    if guess and _fits(guess, seen):
        return guess
    ahead = [seen[-1][0] + k * _WEEK for k in range(105)]
    futures = {
        key: tuple(_offset(zone_named(key), t) for t in ahead)
        for key in sorted(available_timezones())
        if "/" in key and not key.startswith("Etc/") and _fits(key, seen)
    }
    counts = Counter(futures.values())
    return max(futures, key=lambda key: counts[futures[key]], default="")


def _fits(key: str, seen: Sequence[tuple[float, float]]) -> bool:
    zone = zone_named(key)
    return all(_offset(zone, instant) == offset for instant, offset in seen)


def _offset(zone: tzinfo, instant: float) -> float:
    return (moment(instant, zone).utcoffset() or timedelta()).total_seconds()


def _each(seconds: Floats, convert: Callable[[float], float]) -> Floats:
    distinct, inverse = np.unique(seconds, return_inverse=True)
    return np.array([convert(t) for t in distinct.tolist()]).take(inverse)
