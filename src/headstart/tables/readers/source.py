"""Where a table's bytes come from, and which format they announce."""

import bz2
import gzip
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
from dataclasses import dataclass
from functools import partial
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
    b'(\xef\xbb\xbf)?\\s*(\\[\\s*)?{\\s*"': "jsonl",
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
    """Bytes that can be read from the start any number of times."""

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

    @property
    def format(self) -> str:
        """The format that the first bytes announce, whatever the file is called."""
        with self.open() as stream:
            start = stream.read(64)
        if not start:
            raise InputError(f"{self.label} is empty")
        return next((name for mark, name in _FORMATS.items() if re.match(mark, start)), "text")


@contextmanager
def open_source(table: str | os.PathLike[str]) -> Iterator[TableSource]:
    """Yield the file `table`. Standard input ("-") and pipes are kept in a temporary file."""
    piped = os.fspath(table) == "-"
    label, path = "standard input" if piped else os.fspath(table), Path(table)
    with ExitStack() as stack:
        if piped or not path.is_file():
            stream = sys.stdin.buffer if piped else stack.enter_context(path.open("rb"))
            path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "table"
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
        yield TableSource(label, path.resolve(), _unpacker(path, label, stack))


def _unpacker(path: Path, label: str, stack: ExitStack) -> Callable[[], IO[bytes]] | None:
    with path.open("rb") as file:
        start = file.read(8)
    for mark, opener in _COMPRESSIONS.items():
        if re.match(mark, start):
            return partial(opener, path)
    if not start.startswith(b"PK\x03\x04"):
        return None
    try:
        archive = stack.enter_context(zipfile.ZipFile(path))
    except BROKEN_ARCHIVE as error:
        raise InputError(f"{label} is damaged or cut short: {error}") from error
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        return None  # A workbook is a zip archive too.
    files = [f for f in archive.infolist() if not (f.is_dir() or f.filename.startswith("__MACOSX"))]
    if len(files) != 1 or files[0].flag_bits & 1:
        raise InputError(f"{label} is an archive of several files, or has a password: unpack it")
    return partial(archive.open, files[0])
