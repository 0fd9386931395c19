"""Let the writers of one model file take turns."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from headstart._utils.replacing import remove_drafts
from headstart.errors import InputError


@contextmanager
def locked(
    path: str | os.PathLike[str], *, on_wait: Callable[[], None] | None = None
) -> Iterator[None]:
    """Keep other writers away from the model at `path`, which need not exist yet.

    Hold it from load to save; it is not re-entrant. Readers need no lock. The system releases it
    when its holder dies. `on_wait` is called once if another writer holds it.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {target.parent} does not exist")
    lock = FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if on_wait is not None:
            on_wait()
        lock.acquire()
    try:
        remove_drafts(target)
        yield
    finally:
        lock.release()
