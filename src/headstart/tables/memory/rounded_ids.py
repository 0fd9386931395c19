"""Recognise ids that have lost digits on the way, so that different ones have become one."""

import re
from collections.abc import Iterable

import numpy as np

from headstart.tables.memory.columns import Column
from headstart.tables.memory.names import quoted

# A spreadsheet shows a number of 12 digits or more with an exponent, and keeps only 15 digits.
_WITH_EXPONENT = re.compile(r"\d([.,]\d+)?e\+0?(1[1-9]|[2-9]\d)", re.IGNORECASE)
_LONG = re.compile(r"[1-9]\d{14}(\d+)")
_SUSPICIOUS_ZEROS = 4  # in all: honest ids would have them once in 10,000 tables


def rounded_ids(name: str, ids: Iterable[str] | Column) -> str | None:
    """Return a note if the ids, as distinct texts or as a column of floats, have been rounded."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind == "f":
        inexact = ids[np.abs(ids) >= 2.0 ** (np.finfo(ids.dtype).nmant + 1)]
        example = f"{inexact[0]:g}" if len(inexact) else None
    else:
        texts = [text for text in ids if isinstance(text, str)]
        example = next(filter(_WITH_EXPONENT.fullmatch, texts), None)
        long = list(filter(None, map(_LONG.fullmatch, texts)))
        if "".join(match[1] for match in long).strip("0") == "":
            is_cut = sum(len(match[1]) for match in long) >= _SUSPICIOUS_ZEROS
            example = example or (long[0][0] if is_cut else None)
    return example and (
        f"column {quoted(name)} has ids such as {quoted(example)}, which a spreadsheet or a "
        "floating-point type has rounded, so different ids may count as one: export them as text"
    )
