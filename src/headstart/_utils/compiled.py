"""The one way that loops are compiled."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import register_jitable

from headstart._utils.garbage import collecting_rarely

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

# Reassociation lets sums vectorise. NaN and infinity keep their meaning.
# Keep a sum out of a loop that also stores: the compiler then orders it by how far apart the
# arrays lie in memory, and the last bits differ from run to run.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}

_LOG = logging.getLogger("headstart.compile")
_dispatch = CPUDispatcher.__call__


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """A cache only saves time: one that is damaged, full or read-only means compiling again."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            found = super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise anything.
            found = None
            with suppress(OSError):
                self.flush()
        if found is None:
            _LOG.info("compiling %s", self._name)
        return found

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):  # Saving reads the index too, which may be damaged and read-only.
            super().save_overload(signature, result)


class _InterruptibleKernel(CPUDispatcher):  # type: ignore[misc]
    """Ctrl-C is noticed as numba builds a loop's result, and numba wraps it in a SystemError."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            return _dispatch(self, *arguments, **keywords)
        except SystemError as error:
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__ is not None:
                cause = cause.__cause__
            raise cause from None

    def compile(self, signature: Any) -> Any:
        # The lock comes first, so that two threads cannot restore each other's setting.
        with global_compiler_lock, collecting_rarely():
            return super().compile(signature)


def compiled(function: Kernel) -> Kernel:
    """Compile `function` on first use, caching the result where a folder is writable.

    Kernels that call each other belong in one file: the cache misses edits in other files.
    """
    kernel = numba.njit(**_OPTIONS)(function)
    if isinstance(kernel, CPUDispatcher):  # NUMBA_DISABLE_JIT leaves the plain function.
        kernel.__class__ = _InterruptibleKernel
        with suppress(RuntimeError):  # numba found no writable folder
            kernel._cache = _ForgivingCache(function)
    return cast(Kernel, kernel)


def inner(function: Kernel) -> Kernel:
    """Mark a function that only kernels call. Called from Python, it is not compiled.

    It needs no entry from Python, no cache of its own, and no second copy for a constant argument.
    """
    return cast(Kernel, register_jitable(**_OPTIONS)(function))
