"""Time and memory of a till's export: learning it, and four weeks' totals with quantiles.

    python benchmarks/ledger.py [--items 20000] [--lines 5000000]

A run with a tenth of the items and of the lines comes first, to show how the cost grows.
"""

import argparse
import resource
import time

import numpy as np

from headstart import LifelongRegressor

N_DAYS = 728


def export(n_items: int, n_lines: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Items of lognormal popularity, on days that have a weekly pattern and shared shocks."""
    rng = np.random.default_rng(0)
    popularity = rng.lognormal(0, 1, n_items)
    days = np.resize([1, 1, 1, 1.1, 1.3, 1.6, 0.5], N_DAYS) * rng.lognormal(0, 0.1, N_DAYS)
    item, day = (rng.choice(len(x), n_lines, p=x / x.sum()) for x in (popularity, days))
    dates = np.datetime64("2023-01-02") + day.astype("timedelta64[D]")
    return {"item": item, "date": dates}, rng.geometric(0.6, n_lines)


def run(n_items: int, n_lines: int) -> list[float]:
    """Return the CPU seconds to learn, and to give the weekly totals of each item and of all."""
    (x, y), marks = export(n_items, n_lines), [time.process_time()]
    model = LifelongRegressor("item", time="date", absent="zero", random_state=0).fit(x, y)
    marks.append(time.process_time())
    for by in None, []:
        model.forecast(28, by=by, every="week", quantiles=[0.95])
        marks.append(time.process_time())
    return np.diff(marks).tolist()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--lines", type=int, default=5_000_000)
    given = parser.parse_args()
    run(5, 1000)  # compiles the kernels
    print("| Items | Lines | Learn, s | Items' weeks, s | Fleet's weeks, s | Peak, GB |")
    print("|---|---|---|---|---|---|")
    for size in (given.items // 10, given.lines // 10), (given.items, given.lines):
        seconds = " | ".join(f"{each:.1f}" for each in run(*size))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"| {size[0]:,} | {size[1]:,} | {seconds} | {peak:.2f} |", flush=True)
