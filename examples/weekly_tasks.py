"""New stores open every week, and one saved model serves them all: python examples/weekly_tasks.py

Each week's job opens the model, forecasts the week, learns what was sold, and saves. It never reads
an earlier week's rows. The sales are simulated, with gaps and text as a real export would have.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import headstart

N_WEEKS, OPENINGS_A_WEEK = 8, 10
FORMATS = {"kiosk": 150, "high street": 400, "mall": 650}
WEEKDAYS = {"Mon": -40, "Tue": -30, "Wed": -20, "Thu": 0, "Fri": 40, "Sat": 90, "Sun": -40}


def simulated_week(week):
    """Return a row a day for each store that is open by `week`."""
    rows = []
    for number in range(week * OPENINGS_A_WEEK):
        traits, rng = np.random.default_rng(number), np.random.default_rng([number, week])
        store_format = str(traits.choice(list(FORMATS)))
        level, appetite = FORMATS[store_format] + 50 * traits.normal(), traits.normal(4, 1.5)
        for weekday, rhythm in WEEKDAYS.items():
            discount, rain = rng.choice([0, 0, 10, 25]), rng.exponential(3)
            rows.append(
                {
                    "store": f"S{number:03}",
                    "format": store_format,
                    "weekday": weekday,
                    "discount": float(discount),
                    "rain_mm": rain if rng.random() > 0.1 else None,
                    "sales": level + rhythm + appetite * discount - 3 * rain + 15 * rng.normal(),
                }
            )
    return pl.DataFrame(rows)


def weekly_job(path, table):
    """Forecast the week if there is a model, then learn it. Return a line for the log."""
    x, y = table.drop("sales"), table["sales"].to_numpy()
    if not path.exists():
        headstart.LifelongRegressor(task="store", random_state=0).fit(x, y).save(path)
        return "started the model"
    model = headstart.load(path)
    errors, is_new = np.abs(model.predict(x) - y), model.rows_seen(x) == 0
    low, high = model.predict_interval(x, level=0.9)
    model.partial_fit(x, y).save(path)
    return (
        f"mean error {errors[is_new].mean():5.1f} in new stores, {errors[~is_new].mean():5.1f} in "
        f"the others; 90% intervals held {np.mean((low <= y) & (y <= high)):.0%}"
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "stores.headstart"
        for week in range(1, N_WEEKS + 1):
            print(f"Week {week}: {weekly_job(path, simulated_week(week))}")
        model = headstart.load(path)
    print(f"\nThe model holds {model.n_tasks_} stores and {model.n_rows_:,} rows.")
    print(model.certificate())


if __name__ == "__main__":
    main()
