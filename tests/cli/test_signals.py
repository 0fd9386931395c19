"""A command that is stopped, or cannot print, leaves one whole model and nothing else."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from headstart import load
from tests.cli.weeks import START, teach, week

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs O_TMPFILE and /dev/full")

GONE = "shop-00007"


def others():
    return [path.name for path in Path().iterdir() if path.suffix != ".csv"]


@pytest.mark.parametrize("line", ["learn week2.csv", "undo", f"forget {GONE}"])
def test_a_kill_at_any_step_would_leave_the_old_model_or_the_new(command, line):
    """A kill leaves what is in the folder at that moment, so look before each step on the disk."""
    teach(command, "--ignore day --experts linear", n_weeks=2)
    week(2)
    old, moments = Path("m").read_bytes(), set()

    def look(frame, event, function):
        if event == "c_call" and function.__name__ in ("write", "link", "replace", "unlink"):
            moments.add(frozenset(Path(name).read_bytes() for name in others()) - {b""})

    sys.setprofile(look)
    try:
        command(f"{line} --model m")
    finally:
        sys.setprofile(None)
    new = Path("m").read_bytes()
    assert new != old
    assert moments == {frozenset(files) for files in ([old], [old, new], [new])}
    assert others() == ["m"]


def test_sigterm_leaves_no_copy_of_a_piped_table(command, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    program = "import sys; from headstart.cli import main; sys.exit(main())"
    learner = subprocess.Popen(
        [sys.executable, "-c", program, "learn", "-", *START.split()],
        stdin=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(temporary)},
    )
    with learner:
        learner.stdin.write(b"shop,sales\n" + b"a,1.5\n" * 10**6)  # more than a pipe holds
        learner.terminate()
    assert (learner.returncode, others(), list(temporary.iterdir())) == (143, ["tmp"], [])


def test_exit_1_means_no_change_even_with_nowhere_to_print(command, monkeypatch):
    teach(command, "--ignore day --experts linear", n_weeks=2)
    n_rows = []
    for line in f"learn {week(2)}", "undo", f"forget {GONE}":
        with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", full)
            command(f"{line} --model m")
        n_rows.append(load("m").n_rows_)
    assert n_rows == [240, 160, 156]


def test_a_failure_after_the_save_has_its_own_exit_code(command, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device", "r.html")

    teach(command, "--ignore day --experts linear", n_weeks=1)
    monkeypatch.setattr("headstart.report.page.write_page", fail)
    assert "r.html" in command(f"learn {week(1)} --model m --report r.html", 3).err
    assert load("m").n_rows_ == 160
