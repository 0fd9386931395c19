"""Replace a file in one step, so that a crash leaves the old contents or the new."""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_UNFINISHED = ".unfinished"
# Seconds. Together they outlast a reader that loads a large model, or a virus scanner.
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 2.0)


@contextmanager
def replacing(
    path: str | os.PathLike[str], prepare: Callable[[Path, Path], None] | None = None
) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` if the block ends without an error.

    A link is followed and the old file's permissions are kept. A pipe or a device is written to.
    `prepare` is called with the old file's path and the finished draft's, just before the swap.
    """
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}{_UNFINISHED}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if prepare is not None:
            prepare(target, draft)
        rename_over(draft, target)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(target.parent)


def sync_folder(path: Path) -> None:
    """Make a new name outlast a power cut. Windows does not offer this."""
    with suppress(OSError):
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def rename_over(source: Path, target: Path) -> None:
    """Rename `source` to `target`. Windows refuses while a reader has it open, so wait a little."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)


def remove_drafts(path: Path) -> None:
    """Delete what killed writers of `path` left behind. Safe only while no other writer runs."""
    for entry in path.parent.iterdir():
        if entry.suffix == _UNFINISHED and Path(entry.stem).stem == f".{path.name}":
            entry.unlink(missing_ok=True)
