"""Keep Python's cycle collector from slowing imports and compilation."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # some tens of megabytes, where Python's own is 700 or 2,000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Both make millions of objects that live on, and each full collection visits them all."""
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
