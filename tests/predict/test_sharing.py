import zipfile
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from headstart import LifelongClassifier, LifelongRegressor, load
from headstart.cli import main
from headstart.errors import FarOffError, InputError, RowError
from headstart.storage.files import read_model

pytestmark = pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")  # new levels

N_TASKS, N_ROWS = 40, 21
KINDS = {
    "plain": {},
    "amounts": {},
    "groups": {"task": ["site", "who"], "groups": ["home", "item"]},
    "wide": {},
    "classes": {},
    "timed": {"time": "step", "groups": ["home", "item"]},
    "timed amounts": {"time": "step", "task": ["site", "who"]},
    "ledger": {"time": "step", "absent": "zero"},
}


def table(kind, name, seed):
    """Each task has its own `home` and `nickname`. All share `colour` and `item`."""
    rng, task = np.random.default_rng(seed), np.arange(N_TASKS * N_ROWS) // N_ROWS
    x, item, colour = rng.lognormal(size=len(task)), *rng.integers(4, size=(2, len(task)))
    ids = np.array([f"{name}-{k}" for k in task], object)
    X = pd.DataFrame({"who": ids, "x": x, "colour": [f"colour {k}" for k in colour]})
    y = 20 + np.log(x) + colour / 2 + rng.normal(size=N_TASKS)[task] + rng.normal(size=len(task))
    if kind == "plain":
        X["nickname"] = "little " + ids
    if "groups" in KINDS[kind]:
        X, y = X.assign(home="home of " + ids, item=item), y + item
    if "task" in KINDS[kind]:
        X["site"] = [f"{name}-site-{k % 5}" for k in task]
    if "time" in KINDS[kind]:
        X["step"] = np.arange(len(task)) % N_ROWS
    if kind == "wide":
        wide = rng.normal(size=(len(task), 3)) @ np.random.default_rng(0).normal(size=(3, 205))
        X, y = X.join(pd.DataFrame(wide).add_prefix("w")), y + wide[:, 0]
    if "amounts" in kind:
        y = np.exp(y / 2 - 6)
    if kind == "ledger":
        is_sold = rng.random(len(task)) < 0.6
        return X[["who", "step"]][is_sold], y[is_sold]
    return X, np.array(["low", "mid", "top"])[
        np.digitize(y, [20, 21.5])
    ] if kind == "classes" else y


@cache
def fitted(kind):
    estimator = LifelongClassifier if kind == "classes" else LifelongRegressor
    model = estimator(**{"task": "who"} | KINDS[kind], random_state=0)
    model.fit(*table(kind, "zelda", 0)).metadata_["owner"] = "zelda"
    return model


def numbers_in(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return np.concatenate([[], *map(numbers_in, items)])
    return np.ravel(value) if isinstance(value, float | np.ndarray) else []


def predictions(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def error(model, X, y):
    truth = y[:, None] == model.classes_ if hasattr(model, "classes_") else y
    return np.sqrt(np.mean((predictions(model, X) - truth) ** 2))


@pytest.mark.parametrize("kind", KINDS)
def test_the_file_holds_no_id_and_no_value_of_a_row(kind, tmp_path):
    X, y = table(kind, "zelda", 0)
    fitted(kind).save(tmp_path / "whole")
    assert main(["share", "--model", str(tmp_path / "whole"), "--out", str(tmp_path / "out")]) == 0
    assert b"zelda" in (tmp_path / "whole").read_bytes()
    assert b"zelda" not in (tmp_path / "out").read_bytes()
    assert not any("undo" in name for name in zipfile.ZipFile(tmp_path / "out").namelist())
    own = X.get("x", [])
    values = np.append(own, [] if kind == "classes" else [y, np.log(y)])
    assert not np.isin(values, numbers_in(read_model(tmp_path / "out")[1])).any()
    model = load(tmp_path / "out")
    assert (model.n_tasks_, model.n_rows_, model.tasks_, model.history_) == (0, 0, [], [])
    assert model.certificate().bound is None
    assert main(["inspect", str(tmp_path / "out")]) == 0
    label = "top" if kind == "classes" else None
    assert np.isfinite(model.shared_basis(label=label)["mean"]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_new_tasks_get_the_same_head_start_and_change_nothing_shared(kind, tmp_path):
    (X, y), whole = table(kind, "midna", 1), fitted(kind)
    X, y = X[X.index < 12 * N_ROWS], y[X.index < 12 * N_ROWS]
    whole.shared().save(tmp_path / "shared")
    model, first = load(tmp_path / "shared"), X.index % N_ROWS < 6
    strangers = table(kind, "ganon", 2)[0].assign(item=9)[X.columns]
    before = predictions(model, strangers)
    assert error(model, X, y) < 1.03 * error(whole, X, y)
    whole = whole.__copy__()
    for each in model, whole:
        each.partial_fit(X[first], y[first])
    assert error(model, X[~first], y[~first]) < 1.03 * error(whole, X[~first], y[~first])
    assert model.n_rows_ == first.sum()
    if "time" not in KINDS[kind]:  # with one, a stranger's rows are dated as the fleet's are
        assert_allclose(predictions(model, strangers), before, rtol=1e-6)
    else:
        future = X[~first] if kind != "ledger" else None
        assert np.isfinite(model.forecast(2, future)["prediction"]).all()

    model.forget(model.tasks_).save(tmp_path / "shared")
    assert b"midna" not in (tmp_path / "shared").read_bytes()
    assert_allclose(predictions(load(tmp_path / "shared"), strangers), before, rtol=1e-6)


def test_a_forecast_of_new_tasks_needs_no_rows():
    future = table("timed", "midna", 1)[0].query("step < 2")
    found = fitted("timed").shared().forecast(2, future)["prediction"]
    assert_allclose(np.sort(found), np.sort(fitted("timed").predict(future)), rtol=0.03)


def test_what_a_fixed_part_cannot_follow_is_refused():
    X, y = table("timed amounts", "midna", 1)
    model = fitted("timed amounts").shared()
    with pytest.raises(FarOffError):
        model.partial_fit(X, 1000 * y)
    model.set_params(strict=False)
    with pytest.raises(RowError):
        model.partial_fit(X, y - np.median(y))
    with pytest.raises(InputError, match="step"):
        model.partial_fit(X.assign(step=X.step / 7), y)
    with pytest.raises(InputError) as refusal:
        model.add_columns("price")
    assert "add_columns" in refusal.value.settings
    assert model.n_rows_ == 0


def test_one_task_has_nothing_to_share():
    with pytest.raises(InputError, match="one task"):
        LifelongRegressor().fit([[1.0], [3.0], [2.0]], [1, 2, 4]).shared()
