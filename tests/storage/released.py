"""The samples that releases stored, each with a check of what it promises today.

A migration may refit a predictor, so its numbers may move: it must keep its tasks and rows, answer
as well as it did, and go on learning. A controller must hand out the very same gains.
"""

import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.loops import draw_loops
from headstart import load
from headstart.cli import main
from headstart.control.plants.families import draw_family
from tests.stored import make_14fabd2, make_d3ce1d6

STORED = Path(__file__).parents[1] / "stored"
FOLDER = STORED / "14fabd2"
_FIRST_RELEASE = json.loads((FOLDER / "expected.json").read_text())
QUERY = _FIRST_RELEASE["query"]
EXPECTED = {
    "14fabd2": _FIRST_RELEASE["samples"],
    "d3ce1d6": json.loads((STORED / "d3ce1d6" / "expected.json").read_text()),
}

# What a refit may lose by chance, on a query of 40 to 200 rows.
ERROR_SLACK, COVERAGE_SLACK = 1.1, 0.05


def opened(sample):
    """Open a file or a pickle, such as "d3ce1d6/timed.headstart"."""
    path = STORED / sample
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return load(path, **make_d3ce1d6.CALLABLES.get(path.stem, {}))


def error(answer, truth, classes=None):
    """Return the RMSE of numbers, or of classes' probabilities against the true class."""
    truth = np.asarray(truth) if classes is None else np.asarray(truth)[:, None] == classes
    return np.sqrt(np.mean((np.asarray(answer) - truth) ** 2))


def coverage(interval, truth):
    low, high = np.asarray(interval)
    return np.mean((low <= truth) & (truth <= high))


def interval_score(interval, truth):
    """Return the width of 90% intervals plus a penalty for misses, so that width buys nothing."""
    low, high = np.asarray(interval)
    return np.mean(high - low + 20 * np.maximum(np.maximum(low - truth, truth - high), 0))


def rows_of(columns, rows):
    return {name: np.asarray(column)[rows] for name, column in columns.items()}


def check_answers(model, expected, query, truth):
    """It has all its tasks and rows, and answers as well as it did."""
    if "tasks" in expected:
        assert (model.tasks_, model.n_rows_) == (expected["tasks"], expected["n_rows"])
        assert model.rows_seen(query).tolist() == expected["rows_seen"]
    for name in ("n_rows", "n_tasks", "task") if "summary" in expected else ():
        assert model.summary()[name] == expected["summary"][name]

    classes = getattr(model, "classes_", None)
    now = model.predict(query) if classes is None else model.predict_proba(query)
    then = expected["prediction" if classes is None else "probabilities"]
    assert error(now, truth, classes) <= ERROR_SLACK * error(then, truth, classes)
    if "interval" in expected:
        now, then = model.predict_interval(query), expected["interval"]
        assert coverage(now, truth) >= min(coverage(then, truth), 0.9) - COVERAGE_SLACK
        assert interval_score(now, truth) <= ERROR_SLACK * interval_score(then, truth)


def check_predictor(model, expected, query, truth, fresh, fresh_truth):
    """It then learns half of the query, and enough new tasks to bring a refit."""
    check_answers(model, expected, query, truth)
    classes, truth = getattr(model, "classes_", None), np.asarray(truth)
    predict = model.predict if classes is None else model.predict_proba
    early, late = np.array_split(np.arange(len(truth)), 2)
    n_rows, tasks, before = model.n_rows_, model.tasks_, predict(rows_of(query, late))

    newcomers = fresh | {"shop": np.char.add("new ", fresh["shop"])}
    model.partial_fit(newcomers, fresh_truth).partial_fit(rows_of(query, early), truth[early])
    assert model.n_rows_ == n_rows + len(early) + len(fresh_truth)
    assert set(model.tasks_) >= {*tasks, *newcomers["shop"]}
    after = predict(rows_of(query, late))
    assert not np.allclose(after, before)
    assert error(after, truth[late], classes) <= ERROR_SLACK * error(before, truth[late], classes)


def check_adapter(adapter, expected, query, truth):
    rows, is_class = pl.DataFrame(query, nan_to_null=True).to_dicts(), truth[0] in (True, False)
    if is_class:
        now = [adapter.predict_proba_one(row)[True] for row in rows]
    else:
        now = [adapter.predict_one(row) for row in rows]
    then = expected.get("prediction") or np.array(expected["probabilities"])[:, 1]
    assert error(now, truth) <= ERROR_SLACK * error(then, truth)
    n_rows = adapter.estimator.n_rows_
    assert n_rows == expected.get("n_rows", n_rows)
    for row, y in zip(rows[:3], truth, strict=False):
        adapter.learn_one(row, y)
    assert adapter.estimator.n_rows_ == n_rows + 3
    assert adapter.clone().estimator is None


def check_published(model, expected):
    assert_allclose(make_d3ce1d6.ask_published(model), expected["prediction"], atol=1e-9)
    make_d3ce1d6.teach_published(model, 5)
    assert (model.summary()["n_tasks"], model.summary()["n_rows"]) == (6, 6 * 12)


def check_controller(learner, expected):
    """It hands out the policies that it did, exploration included, and then goes on learning."""
    for name in ("n_tasks", "n_rows", "n_episodes", "method"):
        assert learner.summary()[name] == expected["summary"][name]
    policies = [learner.policy(task) for task in learner.tasks]
    features = [1, -1, 0.5][: learner.n_features]
    # The last task of a fleet of four has not run, so its start is computed, not stored.
    assert_array_equal([policy.gains for policy in policies[:3]], expected["gains"][:3])
    assert_allclose([policy.gains for policy in policies], expected["gains"], atol=1e-7)
    assert_allclose([policy.act(features) for policy in policies], expected["actions"], atol=1e-7)

    task, n_episodes = learner.tasks[-1], learner.summary()["n_episodes"]
    for seed in range(3):
        trial = learner.ask(task)
        if learner.n_features == 3:
            episodes = [draw_loops("one lag", 2)[1].run(trial.gains, trial.noise[0])]
        else:
            episodes = draw_family("spring-mass", 4, 0)[3].plant.rollout(trial, 4, seed=seed)
        learner.update(task, episodes)
    assert learner.summary()["n_episodes"] == n_episodes + 3 * len(episodes)
    assert np.isfinite(learner.ask(task).gains).all()
    assert not np.allclose(learner.ask(task).gains, expected["gains"][-1])


def check_tuner(tuner, expected, folder):
    """It has its logs, and with one more it finds the process and about the same settings."""
    model, log, out = folder / "tuner", folder / "log.csv", folder / "settings.csv"
    for name in ("n_tasks", "n_rows"):
        assert tuner.summary()[name] == expected["summary"][name]
    tuner.save(model)
    flags = [*make_d3ce1d6.TUNE, "--model", str(model), "--out", str(out)]
    assert main(["tune", make_d3ce1d6.write_log(1, log), *flags]) == 0
    assert load(model).summary()["n_rows"] == 2 * expected["summary"]["n_rows"]
    for now, then in zip(pl.read_csv(out).to_dicts(), expected["next_advice"], strict=True):
        assert now["process_gain"] == pytest.approx(then["process_gain"], rel=0.02)
        assert now["ki"] == pytest.approx(then["ki"], rel=0.5)


def tables_of(release, name):
    """Return the query and its targets, then a fresh table and its targets."""
    if release == "14fabd2":
        target = next((kind for kind in ("binary", "classes") if kind in name), "regressor")
        target = "binary" if name == "river_classifier" else target
        fresh, truth = make_14fabd2.table(5, 240, 12), make_14fabd2.TRUTH
        return QUERY, truth[target], fresh[0], fresh[1][target]
    others = {"learned_timed": ("timed", "sales"), "river_classifier": ("static", "busy")}
    kind, target, *_ = (make_d3ce1d6.PREDICTORS | others).get(name, ("static", "sales"))
    query, (fresh, targets) = (
        make_d3ce1d6.table(kind, "query")[0],
        make_d3ce1d6.table(kind, "another"),
    )
    return query, EXPECTED[release][name]["truth"], fresh, targets[target]


def check_for(sample, folder):
    """Return the function that checks this sample's model. It may write in `folder`."""
    release, name = Path(sample).parent.name, Path(sample).stem
    expected = EXPECTED[release][name]
    if name.startswith("control"):
        return partial(check_controller, expected=expected)
    if name.startswith("published"):
        return partial(check_published, expected=expected)
    if name == "tuner":
        return partial(check_tuner, expected=expected, folder=folder)
    tables = tables_of(release, name)
    if name.startswith("river"):
        return lambda adapter: check_adapter(adapter, expected, *tables[:2])
    return lambda model: check_predictor(
        model[-1] if name == "pipeline" else model, expected, *tables
    )
