"""Match the column names that a user types to those in a file."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from headstart.errors import InputError, MissingColumnError, Setting

FORMULA_START = re.compile(r"[\t\r]|\s*[=+\-@]")
"""A spreadsheet runs text that starts so. CSV is written with an apostrophe before it."""


def unescaped(text: str) -> str:
    """Return text without an apostrophe that only kept it from being a formula."""
    return text[1:] if text[:1] == "'" and FORMULA_START.match(text, 1) else text


def tidy(name: str) -> str:
    """Return `name` with composed accents, single spaces and no byte-order mark."""
    return " ".join(unicodedata.normalize("NFC", unescaped(name)).replace("\ufeff", "").split())


def _fold(name: str) -> str:
    return tidy(name).casefold().replace("_", " ")


def name_order(name: str) -> tuple[str, str]:
    """Return a key that sorts names whatever their case and spacing, with x2 before x10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(9), _fold(name)), name


class Header:
    """A table's column names. An exact match wins; otherwise case and spacing do not matter."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = [tidy(name) for name in names]
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self._exact.setdefault(name, []).append(position)
            self._folded.setdefault(_fold(name), []).append(position)

    def positions(self, name: str) -> list[int]:
        """Return every column that `name` could mean."""
        return self._exact.get(tidy(name)) or self._folded.get(_fold(name), [])

    def lacks(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that match no column."""
        return [name for name in names if not self.positions(name)]

    def find(self, name: str, label: str) -> int:
        """Return the one column that `name` means in the file called `label`."""
        positions = self.positions(name)
        if not positions:
            raise self.no_such([name], label)
        if len(positions) > 1:
            problem = f"{label} has {len(positions)} columns named {name!r}: rename one"
            raise InputError(problem, column=name)
        return positions[0]

    def no_such(self, names: Sequence[str], label: str, *advice: str | Setting) -> InputError:
        """Return the error for columns that are not here."""
        close = get_close_matches(names[0], [name[:100] for name in self.names], n=1, cutoff=0.75)
        guess = f" (did you mean {close[0]!r}?)" if close else ""
        present = listed([name for name in self.names if name])
        problem = f"{label} has no column {listed(names)}{guess}; its columns are {present}"
        return MissingColumnError(problem, *advice, column=names[0])


def quoted(text: object) -> str:
    """Quote a user's text for a message: on one line, and cut short if it is long."""
    text = str(text)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def listed(texts: Sequence[object], most: int = 10) -> str:
    """Quote the first few of `texts` for a message."""
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(quoted(text) for text in texts[:most]) + rest
