"""Recognise columns that are probably not what the user meant."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.errors import ColumnWarning, InputError, Setting
from headstart.tables.columns import Column, as_labels, label
from headstart.tables.dates import is_pair
from headstart.tables.inference import ColumnReader
from headstart.tables.names import listed, quoted

# The names that R, pandas and their readers give to a column of row names.
ROW_NAMES = {"", "rownames", "row.names", "Unnamed: 0", "...1", "__index_level_0__"}

_MOST_REMARKS = 5
# What a word processor puts in place of typed quotation marks and hyphens.
_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")


def lookalikes(
    columns: Mapping[str, Iterable[str]], earlier: Mapping[str, Sequence[str]]
) -> list[ColumnWarning]:
    """Point out new labels that differ from another only in case, width or punctuation.

    They are not merged: Aa and aa are two genotypes, and many ids are case-sensitive.
    """
    remarks = [
        ColumnWarning(
            f"in column {quoted(name)}, {quoted(pair[0])} and {quoted(pair[1])} "
            "count as different values",
            column=name,
            value=pair,
        )
        for name, labels in columns.items()
        if (pair := next(_alike(labels, earlier.get(name, ())), None))
    ]
    return remarks[:_MOST_REMARKS]


def rounded(columns: Mapping[str, Iterable[str]]) -> list[ColumnWarning]:
    """Point out labels that were long numbers, and have lost digits."""
    return list(filter(None, map(rounded_ids, columns, columns.values())))[:_MOST_REMARKS]


def times_as_classes(target: ColumnReader) -> list[ColumnWarning]:
    """Point out a target of times such as 12:30, which could be in hours or in minutes."""
    if target.kind != "category" or not all(map(is_pair, target.labels)):
        return []
    note = (
        f"the times in {quoted(target.name)} are read as classes, since 12:30 could be in hours or "
        "in minutes: to predict a length of time, write them as h:mm:ss"
    )
    return [ColumnWarning(note, column=target.name)]


def constants(features: Sequence[ColumnReader]) -> list[ColumnWarning]:
    """Point out categories that have one value, which every later table will have to bring."""
    if not (names := [r.name for r in features if len(r.labels) == 1 and not r.n_missing]):
        return []
    note = f"one value fills all of {listed(names)}: kept in case later tables vary it"
    return [ColumnWarning(note, ", unless you give ", Setting("ignore"), column=names[0])]


def unused_note(names: Sequence[str], *advice: str | Setting) -> ColumnWarning:
    note = f"not used, as the model started without them: {listed(names)}; "
    return ColumnWarning(note, *advice, column=names[0])


def is_target(name: str, column: Column, y: Any, target: Column, *, is_named: bool) -> bool:
    """Say whether a feature is the `target` itself, which the user gave as `y`.

    Equal values prove it where `y` has the column's name or its memory. In a table with names, so
    do more of them than chance could give.
    """
    if list(map(label, column[:8].tolist())) != list(map(label, target[:8].tolist())):
        return False
    (codes, labels), (own_codes, own_labels) = as_labels(target), as_labels(column)
    if labels != own_labels or not np.array_equal(codes, own_codes):
        return False
    if getattr(y, "name", None) == name or (len(column) > 1 and np.shares_memory(column, target)):
        return True
    return is_named and len(codes) - np.bincount(codes).max() >= _FEWEST_ROWS // 2


def target_note(name: str) -> ColumnWarning:
    return ColumnWarning(
        f"column {quoted(name)} is the target itself, so it is left out", column=name
    )


def _alike(labels: Iterable[str], earlier: Sequence[str]) -> Iterator[tuple[str, str]]:
    known = set(earlier)
    new = [text for text in labels if text not in known]
    spellings = {_plain(text): text for text in earlier} if new else {}
    for text in new:
        if (other := spellings.setdefault(_plain(text), text)) != text:
            yield other, text


def _plain(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_TYPED)
    return text.casefold().removesuffix(".")


# A spreadsheet shows a number of 12 digits or more with an exponent, and keeps only 15 digits.
_WITH_EXPONENT = re.compile(r"\d[.,]\d+e\+0?(1[1-9]|[2-9]\d)", re.IGNORECASE)
_LONG = re.compile(r"[1-9]\d{14}(\d+)")
_SUSPICIOUS_ZEROS = 4  # in all: honest ids would have them once in 10,000 tables


def rounded_ids(
    name: str, ids: Iterable[str] | Column, *, are_tasks: bool = False
) -> ColumnWarning | None:
    """Return a note if the ids, as distinct texts or as a column of floats, may have been rounded.

    Where that is certain and they `are_tasks` to be learned, they are refused.
    """
    suspect = None
    if isinstance(ids, np.ndarray) and ids.dtype.kind == "f":
        inexact = ids[np.abs(ids) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1)]
        certain = f"{inexact[0]:g}" if len(inexact) else None
    else:
        texts = [text for text in ids if isinstance(text, str)]
        certain = next(filter(_WITH_EXPONENT.fullmatch, texts), None)
        long = list(filter(None, map(_LONG.fullmatch, texts)))
        tails = "".join(match[1] for match in long)
        suspect = long[0][0] if len(tails) >= _SUSPICIOUS_ZEROS and not tails.strip("0") else None
    if not (example := certain or suspect):
        return None
    note = (
        f"column {quoted(name)} has ids such as {quoted(example)}, which a spreadsheet or a "
        "floating-point type has rounded, so that different ids look alike: export them as text"
    )
    if certain and are_tasks:
        raise InputError(note, column=name, value=example)
    return ColumnWarning(note, column=name, value=example)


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


def _counts_rows(values: Floats) -> bool:
    """Say whether `values` are different whole numbers that lie as close as row numbers do."""
    if len(values) < _FEWEST_ROWS or not np.isfinite(values).all() or (values % 1).any():
        return False
    density, steps = len(values) / (np.ptp(values) + 1), np.diff(values)
    if not _LEAST_DENSITY <= density <= 1:
        return False
    if (steps > 0).all() or (steps < 0).all():
        return True
    return bool(len(values) * density >= _BEYOND_CHANCE) and len(np.unique(values)) == len(values)


def numbers_rows(
    name: str, column: Column, tasks: Callable[[], Column | None], target: Floats
) -> bool:
    """Say whether a column only numbers the rows. Later rows lie outside all that it teaches."""
    if name in ROW_NAMES:
        return True
    if column.dtype.kind not in "iuf" or (column[:8] != column[:8].round()).any():
        return False
    if not _counts_rows(values := column.astype(float)):
        return False
    ids = tasks()
    return _is_row_number(
        name, values, np.zeros(len(values), int) if ids is None else as_labels(ids)[0], target
    )


def _is_row_number(name: str, values: Floats, tasks: Ints, target: Floats) -> bool:
    """Say whether a column that `_counts_rows` is no more than that. `tasks` count up from 0.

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


def row_number_note(name: str, *advice: str | Setting) -> ColumnWarning:
    note = f"column {quoted(name)} only numbers the rows, so it is left out; "
    return ColumnWarning(note, *advice, column=name)


def _is_clear_slope(x: Floats, y: Floats, freedom: int) -> bool:
    explained = float((x @ y) ** 2 / (x @ x))
    return bool(explained * (freedom - 1) > _CLEAR_T**2 * max(float(y @ y) - explained, 0))


def _varies_by_bin(values: Floats, y: Floats, freedom: int) -> bool:
    bins = np.array_split(y[np.argsort(values)], _N_BINS)
    explained = sum(len(part) * part.mean() ** 2 for part in bins)
    return bool(explained / (_N_BINS - 1) > _CLEAR_F * (y @ y - explained) / (freedom - _N_BINS))
