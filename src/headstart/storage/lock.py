"""A lock between processes, which the system releases when its holder dies."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform == "win32":
    from filelock import FileLock, Timeout

    @contextmanager
    def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
        lock = FileLock(path)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

else:
    import fcntl

    @contextmanager
    def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
        """Hold the lock at `path`: an empty file that any user may lock, and that goes afterwards.

        `filelock` would leave its file behind, with its first holder's owner.
        """
        while True:
            descriptor = _opened(path)
            try:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    on_wait()
                    on_wait = _nothing
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                if _is_at(path, descriptor):  # If not, the last holder has just removed it.
                    try:
                        yield
                    finally:
                        with suppress(OSError):
                            path.unlink()
                    return
            finally:
                os.close(descriptor)

    def _opened(path: Path) -> int:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except PermissionError:
            if not path.exists():
                raise
            return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)  # Only NFS needs more to lock it.
        if os.fstat(descriptor).st_nlink == 1:
            with suppress(OSError):
                os.fchmod(descriptor, 0o666)
        return descriptor

    def _is_at(path: Path, descriptor: int) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), path.stat())
        except FileNotFoundError:
            return False

    def _nothing() -> None:
        pass
