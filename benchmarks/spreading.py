"""The flags that spread a benchmark's seeded runs over Dask."""

import argparse

from headstart.workflows.parallel import open_engine


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--workers", type=int, help="start this many local workers")
    parser.add_argument("--scheduler", help="use the Dask scheduler at this address")
    return parser


def spread(run, jobs, flags):
    """Return `run` of each job's arguments, in order."""
    with open_engine(flags.scheduler, flags.workers) as engine:
        return list(engine.map(lambda job: run(*job), jobs))
