"""Where work runs: in this process, or on a Dask cluster."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from headstart._utils.settings import count
from headstart.errors import HeadstartError, InputError, MissingExtraError
from headstart.workflows.progress import Watch

Result = TypeVar("Result")
Mapper = Callable[[Callable[[int], Any], Iterable[int]], Iterable[Any]]
"""Like `map`: it yields the results in the order of the seeds."""

_SECONDS_TO_CONNECT = 10
_SECONDS_WITHOUT_WORKERS = 20  # enough for workers that are starting, or being restarted
_SECONDS_BETWEEN_CHECKS = 1
# These feed a dashboard, which a local cluster lacks, and take a tenth of a core.
_UNWATCHED = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}


class InProcess:
    """Runs each call at once."""

    def map(
        self, function: Callable[[Any], Any], items: Iterable[Any], *, one_a_worker: bool = False
    ) -> Iterator[Any]:
        return map(function, items)


class OnDask:
    """Runs calls on a client's workers. Dask redoes the work of one that is lost."""

    def __init__(self, client: Any) -> None:
        self.client, self.address = client, client.scheduler.address

    def _result(self, handle: Any) -> Any:
        import distributed

        dask: Any = distributed
        deadline = time.monotonic() + _SECONDS_WITHOUT_WORKERS
        while not handle.done():
            with suppress(TimeoutError):
                dask.wait([handle], timeout=_SECONDS_BETWEEN_CHECKS)
                break
            if self.client.nthreads():
                deadline = time.monotonic() + _SECONDS_WITHOUT_WORKERS
            elif time.monotonic() > deadline:
                raise HeadstartError(
                    f"the Dask scheduler at {self.address} has had no workers for "
                    f"{_SECONDS_WITHOUT_WORKERS} seconds: start some with dask worker"
                )
        return handle.result()

    def map(
        self, function: Callable[[Any], Any], items: Iterable[Any], *, one_a_worker: bool = False
    ) -> Iterator[Any]:
        """Yield the results in order. Large ones should be made only `one_a_worker` ahead."""
        n_ahead = max(sum(self.client.nthreads().values()), 1) if one_a_worker else math.inf
        handles: deque[Any] = deque()
        for item in items:
            handles.append(self.client.submit(partial(function, item), pure=False))
            if len(handles) > n_ahead:
                yield self._result(handles.popleft())
        while handles:
            yield self._result(handles.popleft())


Engine = InProcess | OnDask


@contextmanager
def open_engine(scheduler: str | None, workers: int | None) -> Iterator[Engine]:
    """Yield the cluster at `scheduler`, a new local one of `workers`, or else this process."""
    if scheduler is None and workers is None:
        yield InProcess()
        return
    if scheduler is not None and workers is not None:
        raise InputError("give --scheduler or --workers, not both")
    try:
        import distributed
        from dask import config
    except ImportError as error:
        raise MissingExtraError("Running on a cluster", "dask") from error
    dask: Any = distributed
    with ExitStack() as stack:
        # The client logs tracebacks for a lost connection, which gets one line below.
        log = logging.getLogger("distributed.client")
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL)
        if scheduler is None:
            stack.enter_context(config.set(_UNWATCHED))
        # Dask's defaults listen on every interface, with or without a dashboard.
        cluster = scheduler or stack.enter_context(
            dask.LocalCluster(
                n_workers=count(workers, "--workers"),
                threads_per_worker=1,
                processes=True,
                preload=["headstart.workflows.tabular.partitions"],  # all at once, not each in turn
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=logging.CRITICAL,
            )
        )
        try:
            client = stack.enter_context(dask.Client(cluster, timeout=_SECONDS_TO_CONNECT))
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler answers at {scheduler}") from error
        engine = OnDask(client)
        try:
            yield engine
        except dask.KilledWorker as error:
            raise HeadstartError(
                "workers kept dying on one piece of work, perhaps for lack of memory: "
                "use smaller files, or more shards"
            ) from error
        except Exception as error:
            is_lost = isinstance(error, CancelledError | dask.comm.CommClosedError)
            if isinstance(error, HeadstartError) or not (is_lost or client.status != "running"):
                raise
            raise HeadstartError(
                f"the Dask scheduler at {engine.address} stopped answering before the work was done"
            ) from error


def over_seeds(
    run: Callable[[int], Result], seed: int, n_runs: int, mapper: Mapper, watch: Watch
) -> list[Result]:
    """Return `run` of each of `n_runs` seeds, from `seed` on. Any `map` can spread them."""
    first, results = count(seed, "seed", least=0), []
    with watch("Running", count(n_runs, "runs")) as advance:
        for result in mapper(run, range(first, first + n_runs)):
            results.append(result)
            advance(1)
    return results
