"""A small life for each kind of model."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.signal import lfilter
from sklearn.linear_model import Ridge

from headstart import control, predict
from headstart.control.pid.advice import Goal
from headstart.control.pid.logs import LoopLog
from headstart.control.pid.tuner import LoopTuner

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


def logged_step(task, rng):
    output = np.repeat([40.0, 50.0], 30)
    measurement = lfilter([0, 0, 0.4], [1, -0.8], output - 40) + rng.normal(20, 0.1, 60)
    log = LoopLog(np.arange(60.0), measurement, output, np.full(60, np.nan))
    return {task: [log]}


def ask_settings(model, rng):
    return model.tune(logged_step(TASKS[0], rng), Goal())[TASKS[0]].advice.after.settings.law()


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
    "LoopTuner": Kind(
        lambda seed: LoopTuner(),
        lambda model, task, rng: model.tune(logged_step(task, rng), Goal()),
        ask_settings,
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


def taught(model, kind, tasks, seed):
    rng = np.random.default_rng(seed)
    for task in tasks:
        kind.teach(model, task, rng)
    return model
