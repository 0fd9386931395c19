import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import huber

from headstart import LifelongClassifier, LifelongRegressor
from headstart.predict.online.expert_weights import N_ACCOUNTS, Ledger
from headstart.predict.online.mixing import Numbers
from headstart.predict.state.filtering import Forecast
from tests.predict.samples import messy


def test_the_huber_loss_can_be_recomputed_a_row_at_a_time():
    x, y = messy()
    y[90] = 1e4
    model, loss = LifelongRegressor(task="task", random_state=0).partial_fit(x[:1], y[:1]), 0.0
    for i in range(1, len(y)):
        if model.loss_scale_ > 0:
            loss += huber(2, (y[i] - model.predict(x[i : i + 1])[0]) / model.loss_scale_)
        model.partial_fit(x[i : i + 1], y[i : i + 1])
    certificate = model.certificate()
    assert certificate.loss == pytest.approx(loss, rel=1e-9)
    assert certificate.regret == pytest.approx(loss - min(certificate.expert_losses.values()))
    assert certificate.n_rounds == len(y) - 2


@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_large_fit_has_the_log_loss_of_a_row_at_a_time(n_classes):
    x, y = messy(100)
    x, y = x.drop(columns="colour").fillna(0.0), np.digitize(y, [4, 7][: n_classes - 1])
    model, loss = LifelongClassifier(task="task", random_state=0), 0.0
    model.partial_fit(x[:1], y[:1], classes=range(n_classes))
    for i in range(1, len(y)):
        loss -= np.log(model.predict_proba(x[i : i + 1])[0, y[i]])
        model.partial_fit(x[i : i + 1], y[i : i + 1])
    at_once = LifelongClassifier(task="task", random_state=0).fit(x, y)
    assert model.certificate().loss == pytest.approx(loss, rel=1e-9)
    assert at_once.certificate().loss == pytest.approx(loss, rel=1e-6)


def test_a_row_with_a_new_level_or_a_first_gap_is_scored_as_it_was_predicted():
    x, y = messy(80)
    x.loc[[30, 31, 50], "colour"] = "pink", "pink", "grey"
    model = LifelongClassifier(task="task", random_state=0).partial_fit(x[:1], y[:1] > 4)
    for i in range(1, len(y)):
        served = model.predict_proba(x[i : i + 1])
        assert_allclose(model.predict_then_learn(x[i : i + 1], y[i : i + 1] > 4), served, 1e-7)


def test_predict_then_learn_never_looks_ahead():
    x, y = messy()
    changed = np.append(y[:100], y[100:] + 50)
    first, second = (
        LifelongRegressor(task="task", random_state=0).predict_then_learn(x, target)
        for target in (y, changed)
    )
    assert_allclose(np.array(first)[:, :101], np.array(second)[:, :101], rtol=1e-12)
    assert not np.allclose(first[0][101:], second[0][101:])


HOSTILE = {
    "flee": lambda guess, i, rng: guess + 3 * (-1) ** i,
    "explode": lambda guess, i, rng: rng.normal() * 3.0**i,
    "spike": lambda guess, i, rng: 1e15 if rng.uniform() < 0.1 else rng.normal(),
    "switch": lambda guess, i, rng: 100.0 * (i // 10 % 2),
    "agree": lambda guess, i, rng: guess + (i == 1),
}


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(HOSTILE)), st.integers(1, 12), st.booleans(), st.integers(0, 1000))
def test_regret_is_under_the_bound_at_every_moment(strategy, n_tasks, classify, seed):
    rng = np.random.default_rng(seed)
    kind = LifelongClassifier if classify else LifelongRegressor
    model = kind(task=0, experts="all" if seed % 3 else "linear", random_state=seed)
    model.partial_fit([[0, 0.0]], [0])
    for i in range(1, 50):
        row = [[rng.integers(n_tasks), rng.standard_cauchy() ** 3]]
        guess = model.predict(row)[0]
        target = 1 - guess if classify else HOSTILE[strategy](guess, i, rng)
        certificate = model.partial_fit(row, [target]).certificate()
        assert certificate.regret <= certificate.bound < np.inf


@pytest.mark.parametrize("spread", [1.0, 8.0, 1e6])
@pytest.mark.parametrize("n_accounts", [1, N_ACCOUNTS])
def test_the_ledgers_bound_holds_and_bites_when_the_leader_is_always_wrong(spread, n_accounts):
    rng, ledger, closest = np.random.default_rng(0), Ledger.start(["a", "b"]), 0.0
    means, zeros = np.array([[-spread], [spread]]), np.zeros((2, 1))
    opinions = Numbers(Forecast(np.array([means, zeros, zeros])), np.ones(2), 1.0)
    for _ in range(1500):
        account = rng.integers(n_accounts, size=1)
        target = 9 * means[ledger.weights_for(account).argmin()]
        ledger = ledger.played(means, opinions.scorer(target), account)[0].inherited()
        certificate = ledger.certificate("", ())
        closest = max(closest, certificate.regret / certificate.bound)
    assert 0.25 < closest <= 1


def test_one_wild_round_cannot_take_over_the_weights():
    means = np.tile([[0.0], [1.0]], 201)
    means[0, -1] = 1e12
    opinions = Numbers(Forecast(np.array([means, 0 * means, 0 * means])), np.ones(2), 1.0)
    scorer, accounts = opinions.scorer(np.zeros(201)), np.ones(201, int)
    ledger, _, _ = Ledger.start(["good", "bad"]).played(means, scorer, accounts)
    assert ledger.weights_for(accounts)[0, 0] > 0.7
    assert ledger.certificate("", ()).regret <= ledger.certificate("", ()).bound
