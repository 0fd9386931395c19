"""Decide whether a target holds classes, and which."""

import re
from collections.abc import Iterable, Sequence, Set

import polars as pl

from headstart.errors import InputError, LimitError, Setting
from headstart.tables.dtypes import stripped
from headstart.tables.inference import MOST_LABELS, ColumnReader
from headstart.tables.names import listed, quoted
from headstart.tables.options import TableOptions
from headstart.tables.readers.grid import Chunk

_OPPOSITES = (("0", "1"), ("no", "yes"), ("false", "true"), ("n", "y"))
_TRUTH = {word: str(value) for pair in _OPPOSITES for value, word in enumerate(pair)}
_FEWEST_ANSWERS = 12  # In fewer rows, an answer that comes once is no surprise.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class OneClassError(InputError):
    """A target with a single class, as one partition among many may well have."""


def is_binary(keys: Set[str]) -> bool:
    """Say whether numbers with these keys are two classes rather than a quantity."""
    return keys <= {"0", "1"} or keys == {"-1", "1"}


def class_key(label: object) -> str:
    """Return what a label means: Yes, TRUE, 1 and 1.00 are one class."""
    text = re.sub(r"^\+?(-?[0-9]+)[.,]0*(e\+?0+)?$", r"\1", str(label), flags=re.IGNORECASE)
    return _TRUTH.get(text.lower(), text.removeprefix("+") or text)


def choose_classes(target: ColumnReader, options: TableOptions) -> tuple[str | int, ...]:
    """Return the classes for a new model's surveyed target; none if it is a quantity."""
    where = f"{target.grid.label}, column {quoted(target.name)}"
    if target.kind == "date":
        raise InputError(f"{where}: the target holds dates, and must hold numbers or classes")
    spellings = _first_spellings([*target.labels, *options.classes])
    are_two = is_binary(spellings.keys())
    if target.kind == "number" and are_two:  # "1,000" only looks like 1.
        are_two = bool((target.read(pl.Series(list(target.labels))).abs() <= 1).all())
    if options.kind == "regression" or (target.kind == "number" and not are_two):
        return ()
    if len(spellings) > MOST_LABELS:
        raise LimitError(
            f"{where}: the target has over {MOST_LABELS:,} different values, too many for "
            "classes; if it holds numbers, give ",
            Setting("kind", "regression"),
        )
    if len(spellings) == 1:
        (only,) = spellings.values()
        pair = next((pair for pair in _OPPOSITES if only.lower() in pair), None)
        if pair is None:
            raise OneClassError(
                f"{where}: the only class is {quoted(only)}; add more with ", Setting("classes")
            )
        case = str.upper if only.isupper() else str.title if only.istitle() else str.lower
        spellings = _first_spellings(map(case, pair))
    if all(_INTEGER.fullmatch(key) and not spellings[key].isalpha() for key in spellings):
        return tuple(sorted(map(int, spellings)))
    return tuple(sorted(spellings.values()))


def check_classes(target: ColumnReader, classes: Sequence[object]) -> None:
    """Refuse the first label that is none of an existing model's `classes`."""
    keys = set(map(class_key, classes))
    for label, row in target.labels.items():
        if class_key(label) not in keys:
            raise target.grid.fault(
                row,
                target.position,
                f"is not one of the model's classes, {listed(classes)}. "
                "Correct it, or start a model that has them all with ",
                Setting("classes"),
                value=label,
            )


def refuse_heading_as_answer(chunk: Chunk, target: ColumnReader) -> None:
    """Refuse a first row that reads like a survey's questions, among answers that repeat.

    Such a row has text in every column, and none of it comes again in a column of answers.
    """
    if len(chunk.rows) < _FEWEST_ANSWERS or any(c.dtype != pl.String for c in chunk.columns):
        return
    texts = [stripped(column) for column in chunk.columns]
    repetitive = [at for at, text in enumerate(texts) if 2 * text.n_unique() <= len(text)]
    first = pl.Series([text[0] for text in texts], dtype=pl.String).filter(
        [bool(name) for name in target.grid.header.names]
    )
    if (
        target.position in repetitive
        and len(repetitive) > 1
        and first.str.contains(r"\p{L}").all()
        and all((texts[at] == texts[at][0]).sum() == 1 for at in repetitive)
    ):
        raise target.grid.fault(
            chunk.rows[0],
            target.position,
            f"{quoted(texts[target.position][0])} and the rest of this row come nowhere else, as "
            "in a second header row. Delete the row or, if it is data, move it down",
        )


def _first_spellings(labels: Iterable[str]) -> dict[str, str]:
    spellings: dict[str, str] = {}
    for label in labels:
        spellings.setdefault(class_key(label), label)
    return spellings
