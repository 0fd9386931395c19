"""Compiled loops survive a bad cache, obey Ctrl-C, and say when they compile."""

import gc
import runpy
import signal
import sys

import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile

from headstart._utils.compiled import compiled, inner
from headstart.cli.terminal import announcing_compilation

SOURCE = """
from headstart._utils.compiled import compiled

@compiled
def double(x):
    return 2 * x
"""


@pytest.fixture
def fresh_kernel(tmp_path, monkeypatch):
    """Return what gives the kernel as a new process would find it."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    (tmp_path / "kernel.py").write_text(SOURCE)
    return lambda: runpy.run_path(str(tmp_path / "kernel.py"), run_name=__name__)["double"]


@pytest.mark.parametrize(("suffix", "content"), [("nbi", b""), ("nbc", b""), ("nbi", b"\0" * 99)])
def test_a_damaged_cache_is_compiled_again_and_mended(fresh_kernel, tmp_path, suffix, content):
    fresh_kernel()(1)
    [path] = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(content)
    assert fresh_kernel()(2) == 4
    mended = fresh_kernel()
    assert mended(3) == 6
    assert mended.stats.cache_hits


def test_a_full_disk_only_costs_the_cache(fresh_kernel, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", refuse)
    assert fresh_kernel()(2) == 4


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_hears_of_compiling_and_only_once(
    fresh_kernel, is_terminal, capsys, monkeypatch
):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    for expected in (is_terminal, 0):
        with announcing_compilation():
            fresh_kernel()(1), fresh_kernel()(1.0)
        assert capsys.readouterr().err.count("Compiling") == expected


def test_compiling_leaves_the_collector_as_it_was(fresh_kernel):
    before = gc.get_threshold()
    fresh_kernel()(1)
    assert gc.get_threshold() == before


def test_an_inner_function_divides_as_its_kernel_does():
    ratio = inner(lambda a, b: a / b)
    assert compiled(lambda a: ratio(a, 0.0))(1.0) == np.inf


@compiled
def spin(n_steps):
    values = np.zeros(2)
    for step in range(n_steps):
        values[0] = np.sin(values[0] + step)
    return values, values


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_ctrl_c_inside_a_loop_is_a_keyboard_interrupt():
    def spin_until_interrupted():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        while True:
            spin(3_000_000)

    spin(1)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            spin_until_interrupted()
    finally:
        signal.signal(signal.SIGVTALRM, before)
