import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from headstart.errors import InputError, LimitError
from headstart.predict import DictionaryLearner
from headstart.workflows.reproduce.dictionary import PROBLEMS, Problem
from tests.reference.lifelong import gradient_predictions

SMALL = Problem(25, 20, 4, 2)
_, X, Y = SMALL.draw(0)
SAMPLERS = pytest.mark.parametrize("sampler", ["particles", "metropolis"])


def losses_of(learner, x=X, y=Y):
    return np.array(list(map(learner.learn_task, x, y)))


def test_the_default_nears_the_oracle_where_transfer_pays():
    problem = PROBLEMS["transfer"]
    truth, x, y = problem.draw(100)
    losses = losses_of(problem.learner(100), x, y)
    oracle = [gradient_predictions(x[t] @ truth, y[t], 0.1) - y[t] for t in range(200, 300)]
    assert losses[200:].sum() < 1.1 * np.square(oracle).sum()


def test_the_chain_plays_the_dictionary_that_it_held_before_the_task():
    learner = SMALL.learner(0, sampler="metropolis", rate=50)
    for x, y in zip(X[:4], Y[:4], strict=True):
        expected = gradient_predictions(x @ learner.dictionary, y, 0.1)
        assert_allclose(learner.learn_task(x, y), (expected - y) ** 2)


@SAMPLERS
@pytest.mark.parametrize("unit", [2.0**-30, 2.0**30])
def test_the_self_tuned_rate_is_the_same_in_any_units(sampler, unit):
    plain = losses_of(SMALL.learner(0, sampler=sampler))
    assert_allclose(losses_of(SMALL.learner(0, sampler=sampler), y=unit * Y) / unit**2, plain)


@SAMPLERS
def test_a_prediction_does_not_depend_on_its_row_or_later_ones(sampler):
    first, second = SMALL.learner(0, sampler=sampler), SMALL.learner(0, sampler=sampler)
    for learner in (first, second):
        losses_of(learner, X[:5], Y[:5])
    ahead = first.fit_task(X[5, :9], Y[5, :9]).predict(X[5, 9:10])
    predictions = first.play_task(X[5], Y[5])

    changed = np.append(Y[5, :9], -Y[5, 9:])
    assert_array_equal(second.play_task(X[5], changed)[:10], predictions[:10])
    assert_allclose(ahead, predictions[9])


@SAMPLERS
def test_tasks_of_one_row_or_of_zeros_come_first_without_harm(sampler):
    learner = SMALL.learner(0, sampler=sampler)
    learner.learn_task(X[0, :1], Y[0, :1])
    learner.learn_task(X[0], 0 * Y[0])
    assert losses_of(learner)[-10:].mean() < 1.2 * losses_of(SMALL.learner(0))[-10:].mean()
    json.dumps(learner.summary(), allow_nan=False)


@pytest.mark.parametrize("loss", ["absolute", "hinge", "logistic"])
def test_other_losses_find_the_shared_direction(loss):
    problem = Problem(40, 40, 5, 1)
    truth, x, y = problem.draw(0)
    learner = problem.learner(0, loss=loss, radius=5.0, n_particles=32)
    losses_of(learner, x, y if loss == "absolute" else y > 0)
    assert abs(learner.dictionary.T @ truth) > 0.95


def test_the_certificate_claims_no_bound_for_a_sampler():
    learner = SMALL.learner(0)
    losses = losses_of(learner)
    certificate = learner.certificate()

    assert certificate.bound is None
    assert certificate.loss == pytest.approx(losses.mean(axis=1).sum())
    assert 0 < certificate.loss - certificate.regret < 25 * 0.1**2
    assert "no theorem covers this run" in str(certificate)
    assert "a rate that never changes (checked: false)" in str(certificate)


def test_the_certificate_says_when_the_exact_posteriors_bound_is_empty():
    learner = DictionaryLearner(
        n_features=4, n_atoms=2, rate="theory", step="theory", radius=2, horizon=25, random_state=0
    )
    losses_of(learner)
    assert "checked: false" not in str(learner.certificate())
    assert "too large to mean anything" in str(learner.certificate())


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[0, :, :3], Y[0], r"shape \(n_rows, 4\)"),
        (X[0], Y[0, :5], "20 rows, but y has 5"),
        (X[0, :0], Y[0, :0], "at least one row"),
        (X[0], np.where(np.arange(20) == 3, np.nan, Y[0]), "y has nan in row 3"),
        ([["a"] * 4], [1.0], "real numbers"),
        (1e3 * X[0], Y[0], "diverged"),
        (1e90 * X[0], Y[0], "diverged"),
    ],
)
def test_a_bad_task_is_refused_and_leaves_no_trace(x, y, message):
    learner = SMALL.learner(0)
    with pytest.raises(InputError, match=message):
        learner.learn_task(x, y)
    assert_array_equal(losses_of(learner, X[:3], Y[:3]), losses_of(SMALL.learner(0), X[:3], Y[:3]))


def test_the_callers_arrays_are_not_kept():
    learner, x, y = SMALL.learner(0), np.empty_like(X[0]), np.empty_like(Y[0])
    for x[:], y[:] in zip(X, Y, strict=True):
        losses = learner.learn_task(x, y)
    assert_array_equal(losses, losses_of(SMALL.learner(0))[-1])


@pytest.mark.parametrize(
    "wrong",
    [{"sampler": "gibbs"}, {"rate": "fast"}, {"rate": -1}, {"step": "theory"}, {"n_atoms": 0}],
)
def test_a_bad_setting_is_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        DictionaryLearner(**{"n_features": 3, "n_atoms": 2} | wrong)


def test_a_population_past_the_limit_is_refused_at_once():
    with pytest.raises(LimitError):
        DictionaryLearner(n_features=10**6, n_atoms=100)
