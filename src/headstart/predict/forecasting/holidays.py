"""The estimator's `holidays`: a country's, or a table of the user's own dates and names."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from headstart._utils.arrays import Ints
from headstart.errors import AmbiguityError, InputError, Setting
from headstart.tables.columns import Column, as_labels
from headstart.tables.frames import read_column, read_frame
from headstart.tables.time import read_times
from headstart.tables.time_column import DAY

# By the days in a step: the steps around a holiday that have an effect, the nearest first.
# A week may be dated by its first day or by its last, so either of two holds the holiday.
_OFFSETS = {1: (0, -1, 1, -2, 2, -3), 7: (0, -1, -2)}


@dataclass(frozen=True)
class Holidays:
    """A `country` such as "DE" or "US-CA", or else names by ISO date."""

    country: str
    table: dict[str, str]

    @classmethod
    def parse(cls, holidays: Any, order: str | None = None) -> Self:
        """Read a code, a mapping from dates to names, a table of both, or a column of dates."""
        if isinstance(holidays, str):
            _of_country(holidays, 2020)
            return cls(holidays, {})
        if isinstance(holidays, Mapping) and all(isinstance(x, str) for x in holidays.values()):
            columns = [read_column(list(holidays)), read_column(list(holidays.values()))]
        elif isinstance(holidays, Mapping) or np.ndim(holidays) == 2:
            columns = list(read_frame(holidays).columns)
        else:
            columns = [read_column(holidays)] if np.ndim(holidays) else []
        dated = {j: days for j, x in enumerate(columns) if (days := _days(x, order)) is not None}
        if len(dated) != 1 or len(columns) > 2:
            raise InputError(
                Setting("holidays"),
                " takes a country such as DE or US-CA, or a table with one column of dates, none "
                "of them missing, and one of names",
            )
        ((j, days),) = dated.items()
        codes, names = as_labels(columns[1 - j]) if len(columns) == 2 else (0 * days, [None])
        rows = sorted(
            (str(day), names[k] or "holiday")
            for day, k in zip(days.astype("M8[D]"), codes, strict=True)
        )
        return cls("", dict(rows))

    def around(self, days: Ints, stride: int) -> list[tuple[str, int] | None]:
        """Return a day's nearest holiday, and the steps of `stride` days that it lies after it."""
        named = self.table
        if self.country:
            years = np.append(days - 7, days + 14).astype("M8[D]").astype("M8[Y]").astype(int)
            named = {}
            for year in np.unique(years).clip(-1969, 8000).tolist():
                named |= _of_country(self.country, 1970 + year)
        dates = np.array(list(named), "M8[D]").astype(np.int64).tolist()
        near: dict[int, tuple[str, int]] = {}
        for offset in _OFFSETS[stride][::-1]:
            for date, name in zip(dates, named.values(), strict=True):
                first = date + offset * stride
                near |= dict.fromkeys(range(first, first + stride), (name, offset))
        return [near.get(day) for day in days.tolist()]


@lru_cache(maxsize=4096)
def _of_country(code: str, year: int) -> dict[str, str]:
    import holidays

    country, _, region = code.strip().upper().partition("-")
    try:
        kind = holidays.country_holidays(country, subdiv=region or None)
    except NotImplementedError:
        raise InputError(
            Setting("holidays", code),
            " is no country or region that the holidays package knows: give an ISO 3166 code, "
            "such as DE or US-CA, or a table of dates and names",
            value=code,
        ) from None
    # Names are keys of the model, so they must not follow the machine's language.
    language = "en_US" if "en_US" in kind.supported_languages else kind.default_language
    found = holidays.country_holidays(country, subdiv=region or None, years=year, language=language)
    return {date.isoformat(): name for date, name in sorted(found.items())}


def _days(column: Column, order: str | None) -> Ints | None:
    try:
        times = read_times(column, "holidays", order=order, pairs="h:mm")
    except AmbiguityError:
        raise
    except InputError:
        return None
    if times.kind != "date" or np.isnan(times.values).any():
        return None
    local = times.values if times.offsets is None else times.values + times.offsets
    return (local // DAY).astype(np.int64)
