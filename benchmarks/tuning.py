"""Measure `headstart tune`: how good its settings are, and its time and memory.

    python benchmarks/tuning.py [kinds] [tclab] [size]

Run it from the project's root, with the dev dependencies.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.control.pid import heater, loops

N_LOOPS, N_ROWS = 100, 10_000
CONDITIONS = {
    "noise 1%, load steps": {},
    "noise 5%, a wandering load too": {"noise": 0.05, "wander": 0.01},
}


def kinds(n_seeds=5):
    """Judge the settings on the true processes, which are of twelve kinds."""
    for condition, options in CONDITIONS.items():
        ratios, peaks = [], []
        for loop, present in loops.KINDS.values():
            for seed in range(n_seeds):
                after = loops.advised(loops.logged(loop, present, seed, **options)).after
                if after is not None:
                    costs = [loops.true_cost(loop, each) for each in (after.settings, present)]
                    ratios.append(costs[0] / costs[1])
                    peaks.append(loops.true_sensitivity(loop, after.settings))
        print(
            f"{condition}: {len(ratios)} of {n_seeds * len(loops.KINDS)} logs got settings; "
            f"cost after / before: median {np.median(ratios):.2f}, worst {max(ratios):.2f}; "
            f"true Ms: median {np.median(peaks):.2f}, worst {max(peaks):.2f}"
        )


def tclab(n_seeds=5):
    """Compare with the best settings that a search finds on the true equations."""
    for name, logged in (("step test", heater.step_test), ("set-point steps", heater.closed_loop)):
        gaps = [heater.gap(logged(seed)) for seed in range(n_seeds)]
        print(f"TCLabModel, {name}:", *(f"{gap:+.1%} at Ms {peak:.2f};" for gap, peak in gaps))


def size():
    """Time the whole command, on a CSV file in which every row has its own date and time."""
    choices, frames = list(loops.KINDS.values()), []
    for k in range(N_LOOPS):
        steps = (1, 0, -1, 0, 1, 0)
        log = loops.logged(*choices[k % len(choices)], k, n=N_ROWS, steps=steps, wander=0.002)
        times = np.datetime64("2025-03-01", "ms") + (1000 * log.time + 7 * k).astype(int)
        signals = {"pv": 60 + log.measurement, "op": 40 + log.output, "sp": 60 + log.setpoint}
        frames.append(pl.DataFrame({"tag": f"TIC-{k}", "time": times, **signals}))
    with tempfile.TemporaryDirectory() as folder:
        log, out = Path(folder, "log.csv"), Path(folder, "out.csv")
        pl.concat(frames).write_csv(log, float_precision=4)
        flags = ["--loop=tag", "--time=time", "--measurement=pv", "--output=op", "--setpoint=sp"]
        began = time.perf_counter()
        command = ["headstart", "tune", log, *flags, "--out", out]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        n_tuned = pl.read_csv(out)["kp"].count()
    print(
        f"{N_LOOPS} loops of {N_ROWS:,} rows: {seconds:.0f} s, of which "
        f"{used.ru_utime + used.ru_stime:.0f} s on a processor; {used.ru_maxrss / 2**20:.2f} GB; "
        f"{n_tuned} got settings"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("kinds", "tclab", "size"):
        {"kinds": kinds, "tclab": tclab, "size": size}[name]()
