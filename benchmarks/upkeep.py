"""What forgetting and the ceiling on kept rows cost, and which weeks are refused.

    python benchmarks/upkeep.py [SECTION ...]

A shop's sales are its own level (s.d. 5) and price slope (-4, s.d. 1), its chain's effect, a bend
in the promotion that no line fits, and standard normal noise. One column has no effect.
"""

import argparse
import copy
import pickle
import time
import warnings

import numpy as np
import pandas as pd

from headstart import LifelongClassifier, LifelongRegressor
from headstart.errors import InputError
from headstart.predict.hierarchical.training import refitted

KINDS = {
    "default": (LifelongRegressor, {}, lambda y, rng: y),
    "counts": (LifelongRegressor, {}, lambda y, rng: rng.poisson(np.exp(y / 12))),
    "groups": (LifelongRegressor, {"groups": ["chain"]}, lambda y, rng: y),
    "time": (LifelongRegressor, {"time": "week"}, lambda y, rng: y),
    "classes": (LifelongClassifier, {}, lambda y, rng: np.digitize(y, [37, 45])),
}
FAULTS = {
    "targets times 100": lambda x, y: (x, 100 * y),
    "two columns swapped": lambda x, y: (x.rename(columns={"promo": "idle", "idle": "promo"}), y),
    "prices in cents": lambda x, y: (x.assign(price=100 * x.price), y),
}


def sales(n_shops, weeks, kind="default", seed=0):
    """Return a row for each shop in each of these weeks."""
    level, slope = np.random.default_rng(seed).normal([[50], [-4]], [[5], [1]], (2, n_shops))
    rng = np.random.default_rng([seed, 1, weeks[0]])
    shop, week = np.tile(np.arange(n_shops), len(weeks)), np.repeat(weeks, n_shops)
    price, (promo, idle, noise) = rng.uniform(1, 5, len(shop)), rng.normal(size=(3, len(shop)))
    y = level[shop] + slope[shop] * price + shop % 6 + 2 * promo + 3 * np.sin(2 * promo) + noise
    x = pd.DataFrame({"shop": shop, "price": price, "promo": promo, "idle": idle})
    roles = {"groups": {"chain": shop % 6}, "time": {"week": week}}.get(kind, {})
    return x.assign(**roles), KINDS[kind][2](y, rng)


def new(kind="default", seed=0, **settings):
    estimator, own, _ = KINDS[kind]
    return estimator("shop", random_state=seed, **own, **settings)


def error(model, x, y):
    if hasattr(model, "classes_"):
        return -np.log(model.predict_proba(x)[np.arange(len(y)), y]).mean()
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


def cpu_seconds(work, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def forgetting_cost():
    new().fit(*sales(100, range(20))).forget(0)  # compiles
    model, table = new(), sales(100_000, range(20))
    fit = cpu_seconds(lambda: model.fit(*table))
    refit = cpu_seconds(
        lambda: refitted(model.pipeline.model.shared, model.pipeline.model.tasks, 1), 2
    )
    forget = cpu_seconds(lambda: copy.copy(model).forget(range(0, 100_000, 1000)), 2)
    print(f"forget {forget:.2f} s, a scheduled refit {refit:.2f} s, fit {fit:.1f} s")


def forgetting_error():
    for kind in KINDS:
        ratios = []
        for seed in range(3):
            (x, y), (later, truth) = (sales(200, w, kind, seed) for w in (range(15), range(15, 25)))
            kept, asked = (table.shop % 20 != 7 for table in (x, later))
            model = new(kind, seed).fit(x, y).forget(x.shop[~kept].unique())
            never = new(kind, seed).fit(x[kept], y[kept])
            errors = [error(each, later[asked], truth[asked]) for each in (model, never)]
            ratios.append(errors[0] / errors[1])
        print(f"{kind}: error over that of a model that never saw them: {np.round(ratios, 4)}")


def ceiling():
    (x, y), later = sales(20_000, range(20)), sales(20_000, range(20, 22))
    for most in (10**7, 200_000, 50_000, 10_000):
        model = new(max_kept_rows=most)
        for part in np.array_split(np.arange(len(y)), 5):
            model.partial_fit(x.iloc[part], y[part])
        low, high = model.predict_interval(later[0])
        print(
            f"ceiling {most:,}: {model.pipeline.model.tasks.sample.size:,} rows kept, "
            f"{len(pickle.dumps(model)) / 1e6:.0f} MB, RMSE {error(model, *later):.4f}, "
            f"coverage {np.mean((low <= later[1]) & (later[1] <= high)):.3f}"
        )


def monitoring():
    for kind in KINDS:
        model, caught = new(kind).fit(*sales(60, range(10), kind)), dict.fromkeys(FAULTS, 0)
        if kind == "classes":
            del caught["targets times 100"]  # those are no classes, and are refused
        n_refused = 0
        for week in range(10, 210):
            table = sales(60, [week], kind)
            for fault in caught if week % 20 == 10 else ():
                caught[fault] += model.check(*FAULTS[fault](*table)).is_far_off
            try:
                model.partial_fit(*table)
            except InputError:
                n_refused += 1
        print(f"{kind}: {n_refused} of 200 ordinary weeks refused; of 10 bad ones, {caught}")


def explanations():
    for kind in KINDS:
        model = new(kind).fit(*sales(200, range(15), kind))
        x = sales(200, [15], kind)[0]
        shares = model.explain(x)
        served = model.predict_proba(x).max(axis=1) if kind == "classes" else model.predict(x)
        gap = np.abs(sum(shares.values()) - served).max()
        idle = np.abs(shares["idle"]).mean() / np.abs(shares["price"]).mean()
        print(f"{kind}: shares are off by {gap:.0e}; the idle column has {idle:.1%} of the price's")


if __name__ == "__main__":
    every = forgetting_cost, forgetting_error, ceiling, monitoring, explanations
    sections = {section.__name__: section for section in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    warnings.simplefilter("ignore", UserWarning)
    for name in parser.parse_args().sections or sections:
        print(f"\n{name}")
        sections[name]()
