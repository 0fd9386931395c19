"""Recognise a column that only numbers the rows. Later rows lie outside all that it has taught."""

import re

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.tables.memory.names import quoted

_COUNTER_NAME = re.compile(
    r"(row|record|line|obs|observation|entry|serial|sr|s)?[\s._]*"
    r"(id|idx|index|n|no|nr|num|number|#)?\.?|rownames|unnamed: \d+",
    re.IGNORECASE,
)
_FEWEST_ROWS = 20
_LEAST_DENSITY = 0.25  # of the whole numbers in its range: rows may have been filtered out
# n whole numbers of density d are all different by chance with probability about exp(-n d / 2).
_BEYOND_CHANCE = 30
_N_BINS = 10
_CLEAR_F = 5.0  # With ten bins, noise passes it about once in a million tables.
_CLEAR_T = 4.0


def counts_rows(values: Floats) -> bool:
    """Say whether `values` are different whole numbers that lie as close as row numbers do."""
    if len(values) < _FEWEST_ROWS or not np.isfinite(values).all() or (values % 1).any():
        return False
    density, steps = len(values) / (np.ptp(values) + 1), np.diff(values)
    if not _LEAST_DENSITY <= density <= 1:
        return False
    if (steps > 0).all() or (steps < 0).all():
        return True
    return bool(len(values) * density >= _BEYOND_CHANCE) and len(np.unique(values)) == len(values)


def is_row_number(name: str, values: Floats, tasks: Ints, target: Floats) -> bool:
    """Say whether a column that `counts_rows` is no more than that. `tasks` count up from 0.

    It may be a clock, such as the day on which each row came. So, unless its name gives it away,
    it stays where the target follows it within tasks, or where there is only one task.
    """
    if _COUNTER_NAME.fullmatch(name) and name.lower() not in ("n", "s"):
        return True
    sizes = np.bincount(tasks)
    if np.count_nonzero(sizes) < 2:
        return False
    x, y = values - values.mean(), target - target.mean()
    x_within, y_within = (v - (np.bincount(tasks, v) / np.maximum(sizes, 1))[tasks] for v in (x, y))
    freedom = len(y) - int(np.count_nonzero(sizes))
    if freedom <= _N_BINS or not y_within.any():
        return not _is_clear_slope(x, y, len(y))
    overall, within = x @ y / (x @ x), x_within @ y_within / (x_within @ x_within)
    has_one_trend = _is_clear_slope(x_within, y_within, freedom) and 0.5 < overall / within < 2
    return not (has_one_trend or _varies_by_bin(values, y_within, freedom))


def row_number_note(name: str, advice: str) -> str:
    return f"column {quoted(name)} only numbers the rows, so it is left out; {advice}"


def _is_clear_slope(x: Floats, y: Floats, freedom: int) -> bool:
    explained = float((x @ y) ** 2 / (x @ x))
    return bool(explained * (freedom - 1) > _CLEAR_T**2 * max(float(y @ y) - explained, 0))


def _varies_by_bin(values: Floats, y: Floats, freedom: int) -> bool:
    bins = np.array_split(y[np.argsort(values)], _N_BINS)
    explained = sum(len(part) * part.mean() ** 2 for part in bins)
    return bool(explained / (_N_BINS - 1) > _CLEAR_F * (y @ y - explained) / (freedom - _N_BINS))
