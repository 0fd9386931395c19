"""Measure `headstart tune`: how good its settings and diagnoses are, and its time and memory.

    python benchmarks/tuning.py [kinds] [faults] [tclab] [size]

Run it from the project's root, with the dev dependencies.
"""

import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

sys.path.insert(0, str(Path(__file__).parents[1]))

from headstart.workflows.fleets.tuning_plant import SimulatedLoop, lags, sticking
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


def random_loop(rng):
    """Return a process with two lags, perhaps integrating, and cautious PI settings for it."""
    lag, delay = 3 * 20 ** rng.random(), int(rng.integers(1, 9))
    small, is_level = lag * rng.uniform(0.03, 0.3), rng.random() < 0.25
    lost = delay + small + 1
    kp = lag / (lost * rng.uniform(3, 6))
    if is_level:
        return SimulatedLoop([1 / lag], [small, 1, 0], delay), loops.pid(kp, kp / (20 * lost)), lost
    ki = kp / min(lag, 16 * lost)
    return SimulatedLoop([1], lags(lag, small), delay), loops.pid(kp, ki), lost


def troubles(rng, lost, reach, n):
    """Return, by name, the right diagnosis, the valve, the load and whether the set point steps.

    `reach` is about how far a step of the set point moves the output.
    """
    band, limit = reach * rng.uniform(0.15, 0.6), reach * rng.uniform(0.3, 0.7)
    bend = rng.uniform(0.5, 1)
    period = min(lost * rng.uniform(5, 12), n / 6)
    wave = rng.uniform(0.3, 1) * np.sin(2 * np.pi * np.arange(n) / period)
    wander = lfilter([0.02], [1, -0.99], rng.normal(size=n))
    return {
        "healthy, steps": ("", None, 0, True),
        "healthy, steps and a wandering load": ("", None, wander, True),
        "healthy, a wandering load alone": ("", None, wander, False),
        "a valve that slips, steps": ("stiction", sticking(band), 0, True),
        "a valve that slips, steady": ("stiction", sticking(band), 0.4 * band, False),
        "backlash, steps": ("stiction", loops.backlash(band), 0, True),
        "a wave, steps": ("outside oscillation", None, wave, True),
        "a wave, steady": ("outside oscillation", None, wave, False),
        "a valve that runs out": ("saturation", lambda u, _: min(u, limit), 0, True),
        "a gain that varies": ("nonlinear", lambda u, _: u * 3**bend if u < 0 else u, 0, True),
    }


def faults(n_loops=20, n=1000):
    """Count the right diagnoses on random processes, and the settings that are unsafe."""
    rng, results = np.random.default_rng(0), {}
    for seed in range(n_loops):
        loop, present, lost = random_loop(rng)
        reach = 1 if loop.bottom[-1] else present.kp
        noise = 0.005 * 6 ** rng.random()
        for name, (right, valve, load, steps) in troubles(rng, lost, reach, n).items():
            worn, levels = (
                replace(loop, valve=valve or loop.valve),
                (0, 1, 0, -1, 0)[: 5 if steps else 1],
            )
            log = loops.operated(
                worn, present, levels, n=n, load=load, noise=noise, seed=1000 + seed
            )
            outcome = loops.outcome_of(log.rows(slice(100, None)))
            found, after = ", ".join(each.name for each in outcome.diagnoses), outcome.advice.after
            steepest = -valve(-1.0, 0.0) if right == "nonlinear" else 1
            worst = replace(loop, top=[steepest * loop.top[0]])
            peak = loops.true_sensitivity(worst, after.settings) if after else np.nan
            results.setdefault(name, []).append((found == right, found not in ("", right), peak))
    for name, rows in results.items():
        right, wrong, peaks = np.array(rows).T
        print(
            f"{name}: {right.sum():.0f} of {n_loops} right, {wrong.sum():.0f} misnamed; "
            f"{np.sum(~np.isnan(peaks))} got settings, worst Ms {np.fmax.reduce(peaks):.2f}"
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
        subprocess.run(command, check=True, capture_output=True)
        seconds, used = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        n_tuned = pl.read_csv(out)["kp"].count()
    print(
        f"{N_LOOPS} loops of {N_ROWS:,} rows: {seconds:.0f} s, of which "
        f"{used.ru_utime + used.ru_stime:.0f} s on a processor; {used.ru_maxrss / 2**20:.2f} GB; "
        f"{n_tuned} got settings"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ("kinds", "faults", "tclab", "size"):
        {"kinds": kinds, "faults": faults, "tclab": tclab, "size": size}[name]()
