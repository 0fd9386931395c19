"""Costs given as functions, terms that change, and tasks that are forgotten."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import headstart
from benchmarks.loops import draw_loops
from headstart.control import Episode, PolicyLearner, Polytope
from headstart.control.plants.families import draw_family
from headstart.errors import InputError
from tests.control.helpers import add, one_task, saved_bytes, train, tuned

METHODS = ["default", "scores", "warm_start", "alone", "lqr", "published"]


def gentle(features, actions):
    """A cost that no formula of one step gives: the error late on, and the valve's highest."""
    return np.arange(len(actions)) @ abs(features[:-1, 0]) / 100 + 30 * abs(actions).max()


def run_unpriced(learner, loop, n_episodes):
    for _ in range(n_episodes):
        run = loop.run(learner.ask(0).gains)
        learner.update(0, Episode(run.features, run.actions))


def test_a_cost_function_is_what_is_lowered_and_is_asked_for_after_loading(tmp_path):
    [loop], learner = draw_loops("one lag", 1), PolicyLearner(3, 1, noise=0)
    learner.add_task(0, **loop.terms(), cost=gentle)
    run_unpriced(learner, loop, 8)

    def paid(gains):
        [same] = draw_loops("one lag", 1)
        return sum(gentle(e.features, e.actions.clip(-3, 3)) for e in map(same.run, [gains] * 8))

    other = tuned(loop, 6, noise=0)[0].policy(0).gains
    assert paid(learner.policy(0).gains) < 0.85 * min(paid(other), paid(loop.safe_gains))

    learner.save(tmp_path / "m")
    loaded = headstart.load(tmp_path / "m")
    with pytest.raises(InputError, match="cost="):
        run_unpriced(loaded, loop, 1)
    loaded.change_task(0, cost=gentle)
    learner.ask(0)
    assert saved_bytes(loaded, tmp_path) == saved_bytes(learner, tmp_path)


def test_a_cost_function_that_fails_midway_changes_nothing(tmp_path):
    [loop], learner, calls = draw_loops("one lag", 1), PolicyLearner(3, 1, noise=0), []

    def failing(features, actions):
        calls.append(1)
        return features[:-1, 0] ** 2 + 0 * (1 / (40 - len(calls)))

    learner.add_task(0, **loop.terms(), cost=failing)
    episodes = [loop.run(size * loop.safe_gains) for size in (1, 2, 4, 6)]
    learner.ask(0)
    before = saved_bytes(learner, tmp_path)
    with pytest.raises(ZeroDivisionError):
        learner.update(0, episodes)
    assert saved_bytes(learner, tmp_path) == before


@pytest.mark.parametrize("options", [{"noise": 0}, {"method": "scores"}], ids=str)
def test_a_stored_loop_goes_on_identically_between_ask_and_update(options, tmp_path):
    [loop] = draw_loops("one lag", 1)
    learner, _ = tuned(loop, 1, **options)
    copy = pickle.loads(pickle.dumps(learner))
    for _ in range(6):
        assert_array_equal(copy.ask(0).gains, learner.ask(0).gains)
        copy.save(tmp_path / "m")
        copy, episode = headstart.load(tmp_path / "m"), loop.run(learner.ask(0).gains)
        copy.update(0, episode)
        learner.update(0, episode)
    assert saved_bytes(copy, tmp_path) == saved_bytes(learner, tmp_path)


@pytest.mark.filterwarnings("ignore::headstart.errors.LearningWarning")
@pytest.mark.parametrize("method", METHODS)
def test_a_new_constraint_holds_at_once_and_learning_goes_on(method):
    learner, member = one_task(method=method)
    for _ in range(12):
        learner.update(0, member.plant.rollout(learner.ask(0), 2, seed=0))
    reach = 0.3 * abs(learner.policy(0).gains - member.safe_gains).max()
    box = Polytope.box(member.safe_gains - reach, member.safe_gains + reach)
    learner.change_task(0, constraint=box)

    assert reach > 0
    for seed in range(3):
        assert box.contains(learner.policy(0).gains)
        assert box.contains(learner.ask(0).gains)
        learner.update(0, member.plant.rollout(learner.ask(0), 4, seed=seed))
    assert learner.n_episodes(0) == 36


def test_a_new_margin_is_met_from_the_log_with_no_more_episodes():
    [loop] = draw_loops("one lag", 1)
    learner, _ = tuned(loop, 7, noise=0)
    learner.change_task(0, max_sensitivity=1.5)
    assert 1.3 < loop.peak_sensitivity(learner.policy(0).gains) < 1.55


@pytest.mark.parametrize(
    ("terms", "error"),
    [
        ({"constraint": Polytope.box([5, 5], 6)}, InputError),
        ({"noise": -1}, InputError),
        ({"limit": 1}, TypeError),
    ],
)
def test_a_refused_change_changes_nothing(terms, error, tmp_path):
    learner, _ = one_task()
    before = saved_bytes(learner, tmp_path)
    with pytest.raises(error):
        learner.change_task(0, **terms)
    assert saved_bytes(learner, tmp_path) == before


@pytest.mark.filterwarnings("ignore::headstart.errors.LearningWarning")
@pytest.mark.parametrize("method", METHODS)
def test_a_forgotten_task_leaves_the_others_as_they_were(method, tmp_path):
    learner, members = PolicyLearner(2, 1, method=method), draw_family("spring-mass", 3, 0)
    for name, member in zip(["gone", "b", "c"], members, strict=True):
        add(learner, name, member)
        gains = train(learner, name, member.plant, 2)
    gains = learner.policy("c").gains
    with pytest.raises(InputError, match="never"):
        learner.forget(["gone", "never"])
    learner.forget("gone")
    learner.save(tmp_path / "m")
    learner = headstart.load(tmp_path / "m")

    assert learner.tasks == ("b", "c")
    assert_array_equal(learner.policy("c").gains, gains)
    add(learner, "gone", members[0])
    train(learner, "c", members[2].plant, 1)
    assert [learner.n_episodes(name) for name in learner.tasks] == [8, 12, 0]


def test_a_forgotten_task_no_longer_shapes_a_start():
    learner, member = one_task()
    train(learner, 0, member.plant, 3)
    add(learner, 1, member)
    assert not np.allclose(learner.policy(1).gains, member.safe_gains)
    learner.forget(0)
    assert_allclose(learner.policy(1).gains, member.safe_gains)
