"""Run compiled loops side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from threading import Lock
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def n_threads_of(n_jobs: int | None) -> int:
    """Return the threads that scikit-learn's `n_jobs` stands for."""
    if n_jobs is None:
        return 1
    from joblib import effective_n_jobs  # which is slow to import

    return int(effective_n_jobs(n_jobs))


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> list[Result]:
    """Return `work` of each item, in order. One item or one thread starts no pool."""
    if n_threads == 1 or len(items) == 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(work, items))


class _SharedBlasLimit:
    """The limit is the whole process's: the first thread in sets it and the last out lifts it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._n_inside = 0
        self._limit: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_inside:
                self._limit = _controller().limit(limits=1, user_api="blas")
            self._n_inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_inside -= 1
            if not self._n_inside:
                self._limit.restore_original_limits()


_BLAS_LIMIT = _SharedBlasLimit()


def one_blas_thread() -> AbstractContextManager[None]:
    """Keep BLAS to one thread, which is faster on small matrices and sums in one order."""
    return _BLAS_LIMIT


@cache
def _controller() -> Any:
    return ThreadpoolController()
