"""Remarks on columns that were read as they stand, and may not be what the user meant."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

from headstart.tables.memory.names import listed, quoted
from headstart.tables.parsing.profiling import ColumnReader

_MOST_REMARKS = 5


def lookalikes(columns: Mapping[str, Iterable[str]]) -> list[str]:
    """Point out labels that differ only in case, width or a full stop.

    They are not merged: Aa and aa are two genotypes, and many ids are case-sensitive.
    """
    remarks = [
        f"in column {quoted(name)}, {' and '.join(map(quoted, pair))} count as different values"
        for name, labels in columns.items()
        if (pair := next(_alike(labels), None))
    ]
    return remarks[:_MOST_REMARKS]


def constants(features: Sequence[ColumnReader]) -> list[str]:
    """Point out categories that have one value, which every later table will have to bring."""
    names = [r.name for r in features if len(r.labels) == 1 and not r.n_missing]
    advice = "kept in case later tables vary it, unless you give --ignore"
    return [f"one value fills all of {listed(names)}: {advice}"] if names else []


def _alike(labels: Iterable[str]) -> Iterator[tuple[str, str]]:
    spellings: dict[str, str] = {}
    for label in labels:
        key = unicodedata.normalize("NFKC", label).casefold().removesuffix(".")
        if spellings.setdefault(key, label) != label:
            yield spellings[key], label
