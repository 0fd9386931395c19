"""The one way that loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# Reassociation lets sums vectorise. NaN and infinity keep their meaning.
# Keep a sum out of a loop that also stores: the compiler then orders it by how far apart the
# arrays lie in memory, and the last bits differ from run to run.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def compiled(function: Kernel) -> Kernel:
    """Compile `function` on first use, caching the result where a folder is writable.

    Kernels that call each other belong in one file: the cache misses edits in other files.
    """
    try:
        return cast(Kernel, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # numba found no writable folder
        return cast(Kernel, numba.njit(**_OPTIONS)(function))
