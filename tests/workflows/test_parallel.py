"""A cluster that cannot do the work gets one line, and no endless wait."""

import subprocess
import sys
import time
from threading import Timer

import pytest

from headstart.errors import HeadstartError
from headstart.workflows import parallel

SCHEDULER = """
import asyncio, distributed

async def serve():
    local = {"host": "127.0.0.1", "port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with distributed.Scheduler(**local) as scheduler:
        print(scheduler.address, flush=True)
        await scheduler.finished()

asyncio.run(serve())
"""


@pytest.fixture
def scheduler():
    """Yield the process of a scheduler with no workers, and its address."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "-c", SCHEDULER], **options) as process:
        yield process, process.stdout.readline().strip()
        process.kill()


def work(address, meanwhile=lambda: None):
    with parallel.open_engine(address, None) as engine:
        meanwhile()
        return list(engine.map(abs, [-1]))


def test_a_scheduler_with_no_workers_is_not_waited_for(scheduler, monkeypatch):
    monkeypatch.setattr(parallel, "_SECONDS_WITHOUT_WORKERS", 0)
    with pytest.raises(HeadstartError, match="no workers"):
        work(scheduler[1])


@pytest.mark.parametrize("when", ["before", "during"])
def test_a_scheduler_that_dies_gets_one_line(scheduler, monkeypatch, capfd, caplog, when):
    monkeypatch.setattr(parallel, "_SECONDS_TO_CONNECT", 2)
    process, address = scheduler
    kill = {
        "before": lambda: (process.kill(), time.sleep(0.3)),
        "during": Timer(0.5, process.kill).start,
    }
    with pytest.raises(HeadstartError, match="stopped answering"):
        work(address, kill[when])
    assert (capfd.readouterr().err, caplog.text) == ("", "")
