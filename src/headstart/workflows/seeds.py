"""Repeat an experiment over seeds. The runs are independent, so any `map` can spread them."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from headstart._utils.settings import count
from headstart.workflows.progress import Watch

Result = TypeVar("Result")
Mapper = Callable[[Callable[[int], Any], Iterable[int]], Iterable[Any]]
"""Like `map`: it yields the results in the order of the seeds."""


def over_seeds(
    run: Callable[[int], Result], seed: int, n_runs: int, mapper: Mapper, watch: Watch
) -> list[Result]:
    """Return `run` of each of `n_runs` seeds, from `seed` on."""
    first, results = count(seed, "seed", least=0), []
    with watch("Running", count(n_runs, "runs")) as advance:
        for result in mapper(run, range(first, first + n_runs)):
            results.append(result)
            advance(1)
    return results
