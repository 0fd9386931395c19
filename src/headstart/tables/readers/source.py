"""Where a table's bytes come from, and which format they announce."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

from headstart.errors import InputError

_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_FORMATS = {
    b"PAR1[\x00-\x1f]": "parquet",
    b"MATLAB \\d\\.\\d MAT": "matlab",
    b"PK\x03\x04|\xd0\xcf\x11\xe0": "workbook",
    b'(\xef\xbb\xbf)?\\s*{\\s*"': "jsonl",
    b'(\xef\xbb\xbf)?\\s*\\[\\s*{\\s*"': "json",
    b"ARROW1\x00": "arrow",
    b"<stata_dta>|[h-s][\x01\x02]\x01": "dta",
    b"\\$FL[23]": "sav",
    b"\x00{12}\xc2\xea\x81\x60": "sas7bdat",
    b"HEADER RECORD\\*{7}LIB": "xport",
}
BROKEN_ARCHIVE = (
    EOFError,
    OSError,
    NotImplementedError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class TableSource:
    """Bytes that can be read from the start any number of times, or a folder.

    They are the file at `path` as it stands, unless there is a way to `unpack` them.
    """

    label: str
    path: Path
    unpack: Callable[[], IO[bytes]] | None = None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield the bytes, uncompressed."""
        try:
            with self.unpack() if self.unpack else self.path.open("rb") as stream:
                yield stream
        except BROKEN_ARCHIVE as error:
            if self.unpack is None:
                raise
            raise InputError(f"{self.label} is damaged or cut short: {error}") from error

    @cached_property
    def format(self) -> str:
        """The format that the first bytes announce, whatever the file is called."""
        if self.unpack is None and self.path.is_dir():
            return "parquet"
        with self.open() as stream:
            start = stream.read(64)
        if not start:
            raise InputError(f"{self.label} is empty")
        return next((name for mark, name in _FORMATS.items() if re.match(mark, start)), "text")


@contextmanager
def open_source(table: str | os.PathLike[str]) -> Iterator[TableSource]:
    """Yield the file or folder `table`.

    Standard input ("-") and pipes are kept in a nameless file, which no signal can leave behind.
    """
    piped = os.fspath(table) == "-"
    source = TableSource("standard input" if piped else os.fspath(table), Path(table).absolute())
    with ExitStack() as stack:
        if piped or not (source.path.is_file() or source.path.is_dir()):
            stream = sys.stdin.buffer if piped else stack.enter_context(Path(table).open("rb"))
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            source = replace(source, unpack=lambda: io.BufferedReader(_Cursor(copy)))
        yield _unpacked(source, stack) if source.unpack or source.path.is_file() else source


class _Cursor(io.RawIOBase):
    """One of several readers of a file, each at a place of its own."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._place = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._file.seek(self._place)
        self._place = self._file.seek(offset, whence)
        return self._place

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._place)
        data = self._file.read(len(buffer))
        buffer[: len(data)], self._place = data, self._place + len(data)
        return len(data)


def _unpacked(source: TableSource, stack: ExitStack) -> TableSource:
    with source.open() as file:
        start = file.read(8)
    packed: Callable[[], IO[bytes] | Path] = source.unpack or (lambda: source.path)
    if opener := next((x for mark, x in _COMPRESSIONS.items() if re.match(mark, start)), None):
        return replace(source, unpack=lambda: opener(packed()))
    if not start.startswith(b"PK\x03\x04"):
        return source
    try:
        archive = stack.enter_context(zipfile.ZipFile(packed()))
    except BROKEN_ARCHIVE as error:
        raise InputError(f"{source.label} is damaged or cut short: {error}") from error
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        return source  # A workbook is a zip archive too.
    files = [f for f in archive.infolist() if not (f.is_dir() or f.filename.startswith("__MACOSX"))]
    if len(files) != 1 or files[0].flag_bits & 1:
        problem = "is an archive of several files, or has a password: unpack it"
        raise InputError(f"{source.label} {problem}")
    return replace(source, unpack=partial(archive.open, files[0]))
