"""Replace a file in one step, so that a crash leaves the old contents or the new."""

import errno
import os
import secrets
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_UNFINISHED = ".unfinished"
# Seconds. Together they outlast a reader that loads a large model, or a virus scanner.
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 2.0)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` if the block ends without an error.

    A link is followed, and who may use the old file is kept. A pipe or a device is written to.
    """
    if is_stream(path):
        with Path(path).open("wb") as stream:
            yield stream
        return
    check_writable(path)
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}{_UNFINISHED}")
    try:
        with _drafting(draft, 0o600 if target.exists() else 0o666) as file:
            yield file
            file.flush()
            if target.exists():
                copy_access(target, file.fileno())
            os.fsync(file.fileno())
        _rename_over(draft, target)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(target.parent)


def is_stream(path: str | os.PathLike[str]) -> bool:
    return Path(path).exists() and not Path(path).is_file()


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a read-only file, which a rename would replace all the same. That holds for root."""
    if Path(path).exists() and not (os.access(path, os.W_OK) and Path(path).stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))


def remove_drafts(path: Path) -> None:
    """Delete what killed writers of `path` left behind. Safe only while no other writer runs."""
    for entry in path.parent.iterdir():
        if entry.suffix == _UNFINISHED and Path(entry.stem).stem == f".{path.name}":
            entry.unlink(missing_ok=True)


@contextmanager
def _drafting(draft: Path, mode: int) -> Iterator[BinaryIO]:
    """Yield a new file. On Linux it gets its name only at the end, so a kill leaves none of it."""
    nameless = None
    if sys.platform == "linux" and Path("/proc/self/fd").is_dir():
        with suppress(OSError):  # Not every file system offers this.
            nameless = os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, mode)
    with open(
        draft, "xb", opener=lambda name, flags: nameless or os.open(name, flags, mode)
    ) as file:
        yield file
        if nameless:
            # Any src_dir_fd makes Python call linkat, which can follow the link.
            os.link(f"/proc/self/fd/{nameless}", draft, src_dir_fd=nameless)


def copy_access(source: Path, descriptor: int) -> None:
    """Give an open file the owner, group, mode and ACL of `source`, as far as this user may."""
    if sys.platform == "win32":
        return
    old = source.stat()
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    if sys.platform == "linux":
        with suppress(OSError):  # The folder may have handed down an ACL that `source` lacks.
            os.removexattr(descriptor, "system.posix_acl_access")
        with suppress(OSError):
            shutil.copystat(source, f"/proc/self/fd/{descriptor}")
        os.utime(descriptor)
    mode = stat.S_IMODE(old.st_mode)
    if os.fstat(descriptor).st_gid != old.st_gid:  # Another group gets only what everyone had.
        mode &= ~0o070 | mode << 3
    os.fchmod(descriptor, mode)


def _sync_folder(path: Path) -> None:
    """Make a new name outlast a power cut. Windows does not offer this."""
    with suppress(OSError):
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _rename_over(source: Path, target: Path) -> None:
    """Rename `source` to `target`. Windows refuses while a reader has it open, so wait a little."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(pause)
    source.replace(target)
