"""The time and memory of a large fleet of monthly series, beside statsforecast's AutoETS.

    uv run --with statsforecast python benchmarks/forecasting_speed.py [--series 10000]

Each series has ten years of a wandering level, a trend and a season, with noise in proportion.
AutoETS fits each series alone, so it is timed on a sample and scaled up. Times are CPU seconds on
one thread.
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from headstart import LifelongRegressor

N_FITTED, HORIZON = 120, 12


def fleet(n_series, n_months):
    """Return (n_series, n_months) sales."""
    rng, months = np.random.default_rng(0), np.arange(n_months)
    logs = rng.normal(5, 1, (n_series, 1)) + rng.normal(0.002, 0.003, (n_series, 1)) * months
    logs += rng.normal(0, 0.02, logs.shape).cumsum(axis=1)
    shapes = rng.normal(0, 0.1, (3, 12))[:, months % 12]
    logs += rng.normal([1, 0, 0], 0.5, (n_series, 3)) @ shapes
    return np.exp(rng.normal(logs, 0.05))


def rows(sales, first, stop):
    months = pd.date_range("2010-01-01", periods=stop, freq="MS")[first:]
    series = np.arange(len(sales)).repeat(len(months))
    table = pd.DataFrame({"series": series, "month": np.tile(months, len(sales))})
    return table, sales[:, first:stop].ravel()


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def fit(sales):
    model = LifelongRegressor(task="series", time="month", random_state=0)
    return model.fit(*rows(sales, 0, N_FITTED))


def auto_ets(sales):
    from statsforecast.models import AutoETS

    return np.array([AutoETS(12).forecast(y[:N_FITTED], HORIZON)["mean"] for y in sales])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--months", type=int, default=60, help="to add, one at a time")
    parser.add_argument("--sample", type=int, default=100, help="series that AutoETS fits")
    arguments = parser.parse_args()
    n_series, n_sampled = arguments.series, min(arguments.sample, arguments.series)
    sales = fleet(n_series, N_FITTED + max(arguments.months, HORIZON))

    fit(sales[:20]).partial_fit(*rows(sales[:20], N_FITTED, N_FITTED + 1))  # loads compiled loops
    model, fitting = timed(fit, sales)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"fit: {fitting:.1f} s, and {peak:.2f} GB at the peak", flush=True)
    ahead, seconds = timed(model.forecast, HORIZON)
    print(f"forecast({HORIZON}): {seconds:.1f} s", flush=True)

    months = range(N_FITTED, N_FITTED + arguments.months)
    adding = [timed(model.partial_fit, *rows(sales, t, t + 1))[1] for t in months]
    print(
        f"adding a month: {np.mean(adding):.2f} s on average, 1/{fitting / np.mean(adding):.0f} of "
        f"the fit; median {np.median(adding):.2f} s, longest {max(adding):.1f} s",
        flush=True,
    )

    auto_ets(sales[:1])
    theirs, seconds = timed(auto_ets, sales[:n_sampled])
    seconds *= n_series / n_sampled
    print(f"AutoETS: {seconds:.0f} s, {seconds / fitting:.0f} times the fit")
    ours = ahead["prediction"][np.argsort(ahead["task"].astype(int), kind="stable")]
    truth = sales[:n_sampled, N_FITTED : N_FITTED + HORIZON]
    for name, mean in ("headstart", ours.reshape(-1, HORIZON)[:n_sampled]), ("AutoETS", theirs):
        print(f"{name}: mean error {np.mean(np.abs(mean / truth - 1)):.1%} on the sample")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
