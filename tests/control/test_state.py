"""Bad input loses nothing, and a saved learner goes on as if it had never stopped."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import headstart
from headstart.control import (
    Episode,
    FrozenBasis,
    PolicyLearner,
    Polytope,
    Published,
    UnconstrainedLearner,
)
from headstart.control.plants.families import draw_family
from headstart.errors import InputError, LimitError
from tests.control.helpers import add, noise_episode, one_task, saved_bytes, train

STORED = Path(__file__).parents[1] / "stored" / "format1"
METHODS = {
    "default": "default",
    "lqr": "lqr",
    "published": Published(history="all"),
    "frozen": FrozenBasis(basis=np.eye(2), rounds=20, distance=3, gradient_bound=50),
    "pg_ella": "pg_ella",
}


def half_trained(name, seed=0):
    kind = UnconstrainedLearner if name == "pg_ella" else PolicyLearner
    learner = kind(
        2, 1, method=METHODS[name], feature_scale=[2, 0.5], action_scale=1.5, random_state=seed
    )
    for task, member in enumerate(draw_family("spring-mass", 4, 0)):
        add(learner, task, member, action_limits=(-2, 2), weight=1 + task)
        train(learner, task, member.plant, 3 - task, n_episodes=3, horizon=40 - 15 * task)
    return learner


def finish(learner):
    """Return the actions of every task's policy after some more rounds."""
    for task, member in enumerate(draw_family("spring-mass", 5, 0)):
        if task == 4:
            add(learner, task, member)
        train(learner, task, member.plant, 2, seed=1)
    return np.array([learner.policy(task).act(np.eye(2)) for task in range(5)])


@pytest.mark.parametrize("name", METHODS)
def test_a_loaded_learner_goes_on_identically(name, tmp_path):
    learner = half_trained(name)
    learner.save(tmp_path / "model")
    loaded = headstart.load(tmp_path / "model")

    assert_array_equal(finish(loaded), finish(learner))
    assert json.dumps(loaded.summary()) == json.dumps(learner.summary())


@pytest.mark.parametrize("name", METHODS)
def test_format_1_files_open_and_go_on_learning(name):
    expected = json.loads((STORED / "control.json").read_text())[name]
    learner = headstart.load(STORED / f"control_{name}.headstart")

    assert_allclose([learner.policy(task).act([1, -1]) for task in range(3)], expected)
    assert np.isfinite(finish(learner)).all()


def test_seed_0_reproduces_like_any_other():
    first, again, other = (finish(half_trained("default", seed)) for seed in (0, 0, 1))

    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def with_nan(values, step):
    values = np.array(values)
    values[step] = np.nan
    return values


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda e: replace(e, costs=with_nan(e.costs, 7)), "1, step 7: costs"),
        (lambda e: replace(e, features=with_nan(e.features, 3)), "1, step 3: features"),
        (lambda e: replace(e, features=e.features[:-1]), "features"),
        (lambda e: replace(e, features=1e200 * e.features), "diverged=True"),
        (lambda e: replace(e, actions=["left"] * 60), "actions"),
        (lambda e: replace(e, gains=np.zeros((2, 1))), "gains"),
        (lambda e: replace(e, noise=-1), "noise"),
        (lambda e: (e.features, e.actions, e.costs), "tuple"),
        (lambda e: replace(e, features=[e.features[-1]] * 61), "features"),
        (lambda e: replace(e, features=e.features[[0] + [-1] * 60]), "features"),
        (lambda e: replace(e, actions=[e.actions[-1]] * 60), "actions"),
    ],
)
def test_a_bad_episode_is_named_and_changes_nothing(spoil, named, tmp_path):
    learner, good = half_trained("default"), noise_episode(np.random.default_rng(0), 2, 1)
    before = saved_bytes(learner, tmp_path)
    with pytest.raises(InputError, match=named):
        learner.update(3, [good, spoil(good)])

    assert saved_bytes(learner, tmp_path) == before


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda learner: learner.add_task(0.0), "'0'"),
        (lambda learner: learner.policy("00"), "'00'"),
        (lambda learner: learner.update(np.int64(0), []), "episode"),
        (lambda learner: learner.add_task(1, descriptors=[1]), "descriptors"),
        (lambda learner: learner.add_task(1, weight=0), "weight"),
        (lambda learner: learner.add_task(1, action_limits=(1, -1)), "action_limits"),
        (lambda learner: learner.policy("0").act([1, 2, 3]), "features"),
        (lambda learner: learner.certificate(0), "FrozenBasis"),
        (lambda _: PolicyLearner(2, 1, method="pg_ella"), "pg_ella"),
        (lambda _: PolicyLearner(2, 1, rank=3), "rank"),
        (lambda _: PolicyLearner(2, 1, noise=[1, 2]), "noise"),
        (lambda _: PolicyLearner(2, 1, method="lqr", memory=0.5), "memory"),
        (lambda learner: learner.add_task(1, action_limits=(np.inf, np.inf)), "action_limits"),
        (lambda learner: learner.add_task(1, constraint=Polytope.box(-1, 1)), "constraint"),
        (lambda _: Polytope.box([np.nan, 0], 1), "low"),
        (
            lambda _: PolicyLearner(3, 2).add_task(0, constraint=Polytope.box(0, np.ones((3, 2)))),
            r"\(2, 3\).*\(3, 2\)",
        ),
        (lambda _: Published(p=2, q=1), "2 and 1"),
    ],
)
def test_bad_calls_name_their_cause(call, named):
    learner, _ = one_task()
    with pytest.raises(InputError, match=named):
        call(learner)
    assert learner.tasks == ("0",)


def test_sizes_past_the_limits_are_refused():
    with pytest.raises(LimitError):
        PolicyLearner(100, 1)
    with pytest.raises(LimitError):
        PolicyLearner(2, 1).add_task(0, descriptors=np.zeros(5000))


def test_a_bias_alone_is_not_a_reused_array():
    learner, rng = PolicyLearner(1, 1, random_state=0), np.random.default_rng(0)
    learner.add_task(0)
    for _ in range(10):
        actions = learner.policy(0).gains[0] + 0.3 * rng.normal(size=100)
        learner.update(0, Episode([np.ones(1)] * 101, actions, (actions - 1) ** 2))
    assert learner.policy(0).gains.item() == pytest.approx(1, abs=0.05)
