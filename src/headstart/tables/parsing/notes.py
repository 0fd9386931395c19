"""Remarks on columns that were read as they stand, and may not be what the user meant."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

from headstart.tables.memory.names import listed, quoted
from headstart.tables.memory.rounded_ids import rounded_ids
from headstart.tables.parsing.durations import is_pair
from headstart.tables.parsing.profiling import ColumnReader

_MOST_REMARKS = 5
# What a word processor puts in place of typed quotation marks and hyphens.
_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")


def lookalikes(
    columns: Mapping[str, Iterable[str]], earlier: Mapping[str, Sequence[str]]
) -> list[str]:
    """Point out new labels that differ from another only in case, width or punctuation.

    They are not merged: Aa and aa are two genotypes, and many ids are case-sensitive.
    """
    remarks = [
        f"in column {quoted(name)}, {' and '.join(map(quoted, pair))} count as different values"
        for name, labels in columns.items()
        if (pair := next(_alike(labels, earlier.get(name, ())), None))
    ]
    return remarks[:_MOST_REMARKS]


def rounded(columns: Mapping[str, Iterable[str]]) -> list[str]:
    """Point out labels that were long numbers, and have lost digits."""
    return list(filter(None, map(rounded_ids, columns, columns.values())))[:_MOST_REMARKS]


def times_as_classes(target: ColumnReader) -> list[str]:
    """Point out a target of times such as 12:30, which could be in hours or in minutes."""
    if target.kind != "category" or not all(map(is_pair, target.labels)):
        return []
    return [
        f"the times in {quoted(target.name)} are read as classes, since 12:30 could be in hours or "
        "in minutes: to predict a length of time, write them as h:mm:ss"
    ]


def constants(features: Sequence[ColumnReader]) -> list[str]:
    """Point out categories that have one value, which every later table will have to bring."""
    names = [r.name for r in features if len(r.labels) == 1 and not r.n_missing]
    advice = "kept in case later tables vary it, unless you give --ignore"
    return [f"one value fills all of {listed(names)}: {advice}"] if names else []


def _alike(labels: Iterable[str], earlier: Sequence[str]) -> Iterator[tuple[str, str]]:
    known = set(earlier)
    new = [label for label in labels if label not in known]
    spellings = {_plain(label): label for label in earlier} if new else {}
    for label in new:
        if (other := spellings.setdefault(_plain(label), label)) != label:
            yield other, label


def _plain(label: str) -> str:
    if not label.isascii():
        label = unicodedata.normalize("NFKC", label).translate(_TYPED)
    return label.casefold().removesuffix(".")
