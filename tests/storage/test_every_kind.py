"""Saving and loading at any point of a model's life changes nothing, for every kind of model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_equal
from sklearn.linear_model import Ridge

from headstart import control, load, predict
from headstart._loading import _KINDS
from headstart.errors import ModelFileError
from headstart.storage.files import read_model, write_model

STORED = Path(__file__).parents[1] / "stored"
TASKS = ["007", "7", "$array", "Köln\n"]


@dataclass
class Kind:
    """How to start a model from a seed, teach it one lesson, and see what it would do."""

    start: Callable
    teach: Callable
    ask: Callable
    callables: dict = field(default_factory=dict)


def examples(rng):
    x = rng.normal(size=(rng.integers(4, 30), 3))
    return x, x[:, 0] + rng.normal(size=len(x))


def table(rng):
    x, y = examples(rng)
    x[rng.random(x.shape) < 0.1] = np.nan
    text = {name: rng.choice(np.array(TASKS, object), len(y)) for name in ("task", "$float")}
    return {**text, "a": x[:, 0], "b": 1e9 + x[:, 1]}, y


def teach_classes(model, task, rng):
    x, y = table(rng)
    model.partial_fit(
        x, np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])], ["low", "mid", "top"]
    )


def teach_task(model, task, rng):
    model.learn_task(*examples(rng))


def ask_task(model, rng):
    return model.fit_task(*examples(rng)).predict(examples(rng)[0])


def teach_policy(model, task, rng):
    if task not in model.tasks:
        box = control.Polytope(np.vstack([np.eye(2), -np.eye(2)]), np.ones(4))
        model.add_task(task, constraint=box, safe_gains=np.zeros((1, 2)))
    policy, episodes = model.policy(task), []
    for features in rng.normal(size=(4, 9, 2)):
        actions = np.array([policy.act(row) for row in features[:-1]])
        episodes.append(control.Episode(features, actions, (actions[:, 0] - features[:-1, 0]) ** 2))
    model.update(task, episodes)


def ask_policies(model, rng):
    return [model.policy(task).act(rng.normal(size=2)) for task in model.tasks]


MAPS = {"representations": [np.abs, np.sin]}
KINDS = {
    "LifelongRegressor": Kind(
        lambda seed: predict.LifelongRegressor("task", random_state=seed),
        lambda model, task, rng: model.partial_fit(*table(rng)),
        lambda model, rng: model.predict_interval(table(rng)[0]),
    ),
    "LifelongClassifier": Kind(
        lambda seed: predict.LifelongClassifier("task", random_state=seed),
        teach_classes,
        lambda model, rng: model.predict_proba(table(rng)[0]),
    ),
    "DictionaryLearner": Kind(
        lambda seed: predict.DictionaryLearner(
            n_features=3, n_atoms=2, n_particles=8, random_state=seed
        ),
        teach_task,
        ask_task,
    ),
    "ELLA": Kind(
        lambda seed: predict.ELLA(n_features=3, n_atoms=2),
        lambda model, task, rng: model.learn_task(*examples(rng), task=task),
        lambda model, rng: model.predict(examples(rng)[0], task=TASKS[0]),
    ),
    "EWALL": Kind(
        lambda seed: predict.EWALL(**MAPS, random_state=seed), teach_task, ask_task, MAPS
    ),
    "EWATL": Kind(
        lambda seed: predict.EWATL(**MAPS, estimator=Ridge(), random_state=seed),
        teach_task,
        ask_task,
        {**MAPS, "estimator": Ridge()},
    ),
    "PolicyLearner": Kind(
        lambda seed: control.PolicyLearner(2, 1, noise=0.3, random_state=seed),
        teach_policy,
        ask_policies,
    ),
    "UnconstrainedLearner": Kind(
        lambda seed: control.UnconstrainedLearner(2, 1, noise=0.3, random_state=seed),
        teach_policy,
        ask_policies,
    ),
}
lessons = st.lists(st.sampled_from(TASKS), max_size=3)


def taught(model, kind, tasks, seed):
    rng = np.random.default_rng(seed)
    for task in tasks:
        kind.teach(model, task, rng)
    return model


@pytest.mark.parametrize("name", _KINDS)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), before=lessons, after=lessons)
def test_a_loaded_model_carries_on_as_if_never_saved(tmp_path_factory, name, seed, before, after):
    kind, folder = KINDS[name], tmp_path_factory.mktemp("models")
    unbroken, saved = (taught(kind.start(seed), kind, [TASKS[0], *before], seed) for _ in range(2))
    saved.save(folder / "first")
    loaded = load(folder / "first", **kind.callables)
    loaded.save(folder / "second")
    assert (folder / "first").read_bytes() == (folder / "second").read_bytes()

    outcomes = [
        (kind.ask(taught(model, kind, after, seed + 1), np.random.default_rng(0)), model.summary())
        for model in (unbroken, saved, loaded)
    ]
    assert_equal(outcomes[1], outcomes[0])
    assert_equal(outcomes[2], outcomes[0])
    assert loaded.summary()["kind"] == name


@pytest.mark.parametrize("name", _KINDS)
def test_a_state_of_the_wrong_shape_is_a_damaged_file(tmp_path, name):
    write_model(tmp_path / "model", name, {"tasks": 3})
    with pytest.raises(ModelFileError, match="damaged"):
        load(tmp_path / "model", **KINDS[name].callables)


def test_a_wrong_keyword_is_not_blamed_on_the_file(tmp_path):
    KINDS["ELLA"].start(0).save(tmp_path / "model")
    with pytest.raises(TypeError, match="representations"):
        load(tmp_path / "model", **MAPS)


def test_a_file_of_every_kind_is_stored():
    assert {read_model(path)[0] for path in STORED.glob("format1/*.headstart")} == set(_KINDS)
