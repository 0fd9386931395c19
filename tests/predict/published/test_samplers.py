import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from headstart.predict import DictionaryLearner
from headstart.predict.published.descent import Rows, replay
from headstart.predict.published.samplers import Population, unit_columns, walk
from headstart.workflows.reproduce.dictionary import Problem
from tests.reference.lifelong import gradient_predictions

ANGLES = np.linspace(0, np.pi, 120, endpoint=False)
CIRCLE = np.array([np.cos(ANGLES), np.sin(ANGLES)])
_, X, Y = Problem(12, 10, 2, 1).draw(3)
TOTALS = np.array(
    [
        sum(
            np.mean((gradient_predictions(x @ atom[:, None], y, 0.5) - y) ** 2)
            for x, y in zip(X, Y, strict=True)
        )
        for atom in CIRCLE.T
    ]
)


def second_moment(atoms, weights):
    """An atom and its negative are one predictor, so the posterior's mean is 0."""
    return atoms * weights @ atoms.T


def learned(n_tasks=12, **settings):
    learner = DictionaryLearner(n_features=2, n_atoms=1, step=0.5, **settings)
    for x, y in zip(X[:n_tasks], Y[:n_tasks], strict=True):
        learner.learn_task(x, y)
    return learner


def test_replaying_many_dictionaries_equals_replaying_each(monkeypatch):
    monkeypatch.setattr("headstart.predict.published.descent._CHUNK", 1)  # chunks cut across tasks
    rng = np.random.default_rng(0)
    tasks = [(rng.normal(size=(n, 4)), rng.normal(size=n), 0.5 / n) for n in (7, 1, 40, 13)]
    dictionaries = unit_columns(rng.normal(size=(4, 2, 9)))

    totals = replay(
        Rows.join([Rows.of_task(*task) for task in tasks]), dictionaries, "squared", 0.2
    )[0]

    expected = [
        sum(np.mean((gradient_predictions(x @ d, y, step, 0.2) - y) ** 2) for x, y, step in tasks)
        for d in dictionaries.transpose(2, 0, 1)
    ]
    assert_allclose(totals, expected)


def test_the_chain_on_a_circle_finds_the_von_mises_mean():
    rng = np.random.default_rng(0)
    start = unit_columns(rng.normal(size=(2, 1, 1)))
    population = Population(start, -start[0, 0], np.zeros(1), rate=2.0, scale=1.0)
    visited = walk(population, lambda atoms: -atoms[0, 0], 20_000, rng).dictionaries
    assert visited[0, 0].mean() == pytest.approx(0.6978, abs=0.015)


def test_the_chain_matches_the_posterior_by_quadrature():
    chain = learned(sampler="metropolis", rate=8.0, n_moves=500, proposal_scale=0.7, random_state=0)
    visited = chain._run.population.dictionaries[:, 0]
    exact = second_moment(CIRCLE, softmax(-8 * TOTALS))

    assert np.abs(exact - np.eye(2) / 2).max() > 0.2
    assert_allclose(second_moment(visited, 1 / 501), exact, atol=0.06)
    assert chain.effective_sample_size == 1
    assert 0.2 < chain.acceptance_rate < 0.9


@pytest.mark.parametrize("rate", [30.0, "auto", "theory"])
def test_the_particles_match_the_posterior_by_quadrature(rate):
    learner = learned(rate=rate, n_particles=4000, loss_cap=0.05, random_state=0)
    population = learner._run.population
    exact = second_moment(CIRCLE, softmax(-population.rate * TOTALS))

    assert population.n_rejuvenations > 0
    assert_allclose(
        second_moment(population.dictionaries[:, 0], population.weights), exact, atol=0.01
    )
    assert learner.effective_sample_size >= 2000


def test_the_particles_replay_each_task_about_as_often_in_a_run_ten_times_as_long(monkeypatch):
    replayed = []

    def counting(rows, *arguments):
        replayed[-1] += len(rows.y)
        return replay(rows, *arguments)

    monkeypatch.setattr("headstart.predict.published.dictionary.replay", counting)
    for n_tasks in (60, 600):
        problem = Problem(n_tasks, 20, 5, 2)
        replayed.append(0)
        list(map(problem.learner(0).learn_task, *problem.draw(0)[1:]))
    assert replayed[1] < 20 * replayed[0]
