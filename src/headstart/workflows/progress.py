"""How a workflow reports its progress without printing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Advance = Callable[[int], None]
Watch = Callable[[str, int | None], AbstractContextManager[Advance]]
"""Opens a stage of the given description and size, and yields the function that advances it."""


def unwatched(description: str, total: int | None) -> AbstractContextManager[Advance]:
    """The `Watch` that shows nothing."""
    return nullcontext(lambda amount: None)
