"""Number new tasks and levels by their text, so that the order of rows changes nothing."""

import re
from collections.abc import Sequence

import numpy as np

from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.labels import LabelIndex
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.columns import Column, as_labels


def with_sorted_levels(encoder: Encoder, columns: Sequence[Column]) -> Encoder:
    """Return the encoder that has codes for the levels of the columns that it knows to be text."""
    return encoder.meet(
        [
            np.array(sorted(as_labels(column)[1], key=_natural), object)
            if source.is_text
            else column
            for source, column in zip(encoder.sources, columns, strict=True)
        ]
    )


def with_sorted_tasks(before: LabelIndex, after: LabelIndex, rows: Rows) -> tuple[LabelIndex, Rows]:
    """Renumber the tasks that `after` has added."""
    added = [label or "" for label in after.labels[before.size : after.size]]
    if (ordered := sorted(added, key=_natural)) == added:
        return after, rows
    index = before.extended(ordered)
    return index, rows._replace(
        task=np.append(np.arange(before.size), index.find(added))[rows.task]
    )


def _natural(label: str | None) -> tuple[str, str]:
    """Put store 2 before store 10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(24), label or ""), label or ""
