import math

import numpy as np
import pytest
from scipy.special import softmax

from headstart import aggregation as bounds
from headstart.aggregation.bounds import log_cap
from headstart.errors import InputError
from tests.reference.lifelong import gradient_predictions

PUBLISHED = {"n_features": 5, "n_atoms": 2, "n_tasks": 150}
UNIT = {"radius": 1.0, "slope": 1.0}


def test_the_dictionary_constants():
    rate = bounds.dictionary_rate(**PUBLISHED)
    first_term = bounds.dictionary_bound(**PUBLISHED, **UNIT, within_task=0, eigenvalue=0)
    divergence = -2 * log_cap(150**-0.5, 5)
    sharper = bounds.general_bound(rate=rate, divergence=divergence, n_tasks=150)

    assert [rate, first_term, sharper] == pytest.approx([0.516398, 0.775283, 0.366548], abs=1e-6)
    assert math.exp(log_cap(0.5, 5)) == pytest.approx(0.011230, abs=1e-6)
    full = bounds.dictionary_bound(**PUBLISHED, **UNIT, within_task=0.1)
    assert full == pytest.approx(first_term + 0.1 + 150**-0.5)
    assert bounds.sharp_dictionary_bound(rate=rate, **PUBLISHED, **UNIT, within_task=0.1) < full


def test_a_known_eigenvalue_shrinks_the_within_task_term():
    known = bounds.known_eigenvalue_bound(**PUBLISHED, **UNIT, n_rows=100, eigenvalue=0.25)
    rest = bounds.dictionary_bound(**PUBLISHED, **UNIT, within_task=0, eigenvalue=0.25)
    assert known - rest == pytest.approx(math.sqrt(2 * 0.25 / 100))


def test_a_cap_too_small_for_floats_continues_the_curve():
    chords = np.geomspace(1e-3, 1e-1, 200)  # the share underflows part of the way along
    steps = np.diff([log_cap(chord, 201) for chord in chords])
    assert steps == pytest.approx(200 * math.log(chords[1] / chords[0]), rel=0.1)


@pytest.mark.parametrize("hostile", [False, True])
def test_the_exact_posterior_on_a_circle_obeys_the_dictionary_bounds(hostile):
    n_tasks, n_rows, sizes = 400, 25, {"n_features": 2, "n_atoms": 1, "n_tasks": 400}
    angles = np.linspace(0, np.pi, 90, endpoint=False)
    atoms, rate = (
        np.array([np.cos(angles), np.sin(angles)]),
        bounds.dictionary_rate(**sizes, loss_cap=2),
    )
    # A task repeats the row (x, 1), so its loss depends on an atom through their cosine alone.
    cosines = np.abs(atoms[0])
    runs = [
        gradient_predictions(np.full((n_rows, 1), c), np.ones(n_rows), 0.2, 1, "absolute")
        for c in cosines
    ]
    online, best = 1 - np.mean(runs, axis=1), 1 - cosines
    totals, best_totals, loss = np.zeros(90), np.zeros(90), 0.0
    for _ in range(n_tasks):
        weights = softmax(-rate * totals)
        turn = (weights.argmax() + 45) % 90 if hostile else 0  # at right angles to the favourite
        loss += weights @ np.roll(online, turn)
        totals, best_totals = totals + np.roll(online, turn), best_totals + np.roll(best, turn)

    regret = (loss - best_totals.min()) / n_tasks
    sharp = bounds.sharp_dictionary_bound(rate=rate, **sizes, **UNIT, within_task=0.2, loss_cap=2)
    known = bounds.known_eigenvalue_bound(**sizes, **UNIT, n_rows=n_rows, eigenvalue=1, loss_cap=2)
    assert 0.05 < regret < sharp < known


def test_the_monte_carlo_term_fails_less_often_than_it_may():
    settings = {"n_draws": 10, "n_tasks": 100, "failure": 0.05}
    term = bounds.monte_carlo_bound(**settings)
    excess = np.random.default_rng(0).binomial(1000, 0.5, size=100_000) / 1000 - 0.5

    assert term == pytest.approx(0.0387, abs=5e-5)
    assert bounds.monte_carlo_bound(**settings, printed=True) == pytest.approx(0.616, abs=5e-4)
    assert 0.005 < np.mean(excess > term) < 0.01


def test_the_vc_penalty():
    assert bounds.vc_penalty(dimension=1, n_rows=2000, failure=0.05) == pytest.approx(
        0.233890, abs=1e-6
    )
    assert bounds.vc_penalty(dimension=1000, n_rows=5, failure=0.05) > 1


def test_the_transfer_bound_is_an_average_where_print_mixes_in_a_sum():
    margin = bounds.transfer_bound(rate=0.1, divergence=0, n_tasks=100, penalty=0.27)
    assert margin == pytest.approx(4 * 0.27 + 0.1 / 8)
    assert 0.5 <= 0.5 + margin < 100 * 0.5


def test_learning_to_learn_adds_the_best_risk():
    bound = bounds.learning_to_learn_bound(
        best_risk=0.1, rate=0.5, divergence=math.log(4), n_tasks=50, within_task=0.2
    )
    assert bound == pytest.approx(0.1 + 0.2 + 0.5 / 8 + math.log(4) / 25)


@pytest.mark.parametrize("wrong", [{"rate": 0}, {"n_tasks": 0.5}, {"divergence": math.nan}])
def test_a_senseless_argument_is_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        bounds.general_bound(**{"rate": 1, "divergence": 1, "n_tasks": 5} | wrong)
