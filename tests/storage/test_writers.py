"""Writers that are killed, run out of disk or run at once lose nothing."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from headstart.errors import InputError
from headstart.storage.files import read_model, write_model
from headstart.storage.store import ModelStore

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and rlimits")

WRITER = """
import os, resource, signal, sys
from headstart.storage.files import read_model, write_model
from headstart.storage.store import ModelStore

def add_one():
    with ModelStore(sys.argv[1]).transaction():
        _, state = read_model(sys.argv[1])
        write_model(sys.argv[1], "Kind", {name: array + 1 for name, array in state.items()})
"""

# Forks a writer that is killed at its n-th step on the disk, for n rising until one survives.
KILLER = """
def die_at(n):
    def count(frame, event, argument):
        nonlocal n
        if event == "c_call" and argument.__name__ in ("write", "flush", "fsync", "replace"):
            n -= 1
            if n < 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(count)

for n in range(1000):
    if (child := os.fork()) == 0:
        die_at(n)
        add_one()
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _, state = read_model(sys.argv[1])
    print(status, *{int(value) for array in state.values() for value in array})
    if status != -signal.SIGKILL:
        break
"""


@pytest.fixture
def path(tmp_path):
    write_model(tmp_path / "model", "Kind", {"a": np.zeros(5000), "b": np.zeros(5000)})
    return tmp_path / "model"


def start(path, code):
    command = [sys.executable, "-c", WRITER + code, path]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def visible(path):
    return sorted(file.name for file in path.parent.iterdir())


def test_a_kill_at_any_step_of_a_save_leaves_the_old_model_or_the_new(path):
    output, errors = start(path, KILLER).communicate(timeout=120)
    runs = [tuple(map(int, line.split())) for line in output.splitlines()]

    assert len(runs) > 10, errors
    assert [run[0] for run in runs] == [-signal.SIGKILL] * (len(runs) - 1) + [0]
    assert all(len(run) == 2 for run in runs), "a model mixed old and new values"
    steps = np.diff([0, *(run[1] for run in runs)])
    assert set(steps[:-1]) == {0, 1}, "kills must fall on both sides of the switch"
    assert steps[-1] == 1
    assert visible(path) == ["model"]


@pytest.mark.parametrize("room", [0, 50_000, 80_500])
def test_a_full_disk_leaves_the_old_model(path, room):
    before = path.read_bytes()
    assert room < len(before)
    writer = start(path, f"resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room})); add_one()")
    errors = writer.communicate(timeout=120)[1]

    assert f"File too large: '{path}'" in errors
    assert (path.read_bytes(), visible(path)) == (before, ["model"])


def test_writers_take_turns_and_a_reader_always_sees_a_whole_model(path):
    writers = [start(path, "for _ in range(15): add_one()") for _ in range(4)]
    while any(writer.poll() is None for writer in writers):
        state = read_model(path)[1]
        assert state["a"][0] == state["b"][-1]
        time.sleep(0.005)

    assert [writer.communicate()[1] for writer in writers] == [""] * 4
    assert read_model(path)[1]["a"][0] == 60


def test_a_waiting_writer_is_told_so(path):
    holder = start(
        path, "with ModelStore(sys.argv[1]).transaction(): print(flush=True); signal.pause()"
    )
    try:
        holder.stdout.readline()
        with ModelStore(path, on_wait=holder.kill).transaction():
            assert holder.wait(60) == -signal.SIGKILL
    finally:
        holder.kill()
        holder.communicate()


def test_a_missing_folder_is_named_and_not_created(tmp_path):
    with (
        pytest.raises(InputError, match="typo"),
        ModelStore(tmp_path / "typo" / "model").transaction(),
    ):
        pass
    assert not list(tmp_path.iterdir())
