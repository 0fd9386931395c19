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
_MOST_CHANGES = 40  # that are remembered: twenty years of summer time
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
    if key := zone_key(name):
        return zone_named(key)
    return datetime.fromisoformat(f"2000-01-01T00:00{name.removeprefix('UTC')}").tzinfo or UTC


def moment(seconds: float, zone: tzinfo) -> datetime:
    return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).astimezone(zone)


def offsets_in(zone: tzinfo, instants: Floats) -> Floats:
    """Return the seconds by which the zone's clock is ahead of UTC at these instants."""
    return _each(instants, lambda t: _offset(zone, t))


def instants_in(zone: tzinfo, local: Floats) -> Floats:
    """Return the instants at which the zone's clock shows these times."""
    return _each(local, lambda t: moment(t, UTC).replace(tzinfo=zone).timestamp())


def around_changes(seen: Offsets, instants: Floats, offsets: Floats) -> Offsets:
    """Return the first and last instant of each of the latest runs of one offset."""
    pairs = np.concatenate([np.reshape(seen, (-1, 2)), np.column_stack([instants, offsets])])
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    changes = np.diff(pairs[:, 1]) != 0
    ends = pairs[np.append(True, changes) | np.append(changes, True)]
    return tuple(map(tuple, ends[-2 * _MOST_CHANGES :].tolist()))


def zone_of(seen: Offsets, guess: str = "") -> str:
    """Return a zone whose clocks changed as these did: the `guess`, if it still fits.

    Many zones share their rules. Of those that fit, it is one that goes on as most of them do.
    """
    if len({offset for _, offset in seen}) < 2:
        return ""
    if guess and _fits(guess, seen):
        return guess
    ahead = [seen[-1][0] + k * _WEEK for k in range(105)]
    futures = {
        key: tuple(_offset(zone_named(key), t) for t in ahead)
        for key in sorted(available_timezones())
        if "/" in key and _fits(key, seen)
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
