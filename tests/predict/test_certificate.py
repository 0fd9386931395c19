import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import huber

from headstart import LifelongClassifier, LifelongRegressor
from headstart.aggregation.hedge import Hedge
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.hierarchical.contexts import N_CONTEXTS
from headstart.predict.preprocessing.rows import Rows
from tests.predict.samples import messy

pytestmark = pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")  # of hostile rows


def test_the_huber_loss_can_be_recomputed_a_row_at_a_time():
    x, y = messy()
    y[90] = 1e4
    model, loss = LifelongRegressor(task="task", family="gaussian", random_state=0), 0.0
    model.partial_fit(x[:1], y[:1])
    for i in range(1, len(y)):
        if model.loss_scale_ > 0:
            loss += huber(2, (y[i] - model.predict(x[i : i + 1])[0]) / model.loss_scale_)
        model.partial_fit(x[i : i + 1], y[i : i + 1])
    certificate = model.certificate()
    assert certificate.loss == pytest.approx(loss, rel=1e-9)
    assert certificate.regret == pytest.approx(loss - min(certificate.expert_losses.values()))
    assert certificate.n_rounds == len(y) - 2


@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_large_call_has_the_log_loss_of_a_row_at_a_time(n_classes):
    x, y = messy(100)
    x, y = x.drop(columns="colour").fillna(0.0), np.digitize(y, [4, 7][: n_classes - 1])
    model, loss = LifelongClassifier(task="task", random_state=0), 0.0
    model.partial_fit(x[:1], y[:1], classes=range(n_classes))
    for i in range(1, len(y)):
        loss -= np.log(model.predict_proba(x[i : i + 1])[0, y[i]])
        model.partial_fit(x[i : i + 1], y[i : i + 1])
    at_once = LifelongClassifier(task="task", random_state=0)
    at_once.predict_then_learn(x, y)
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


NO_SHRINKING = Phase.explicit, Phase.generate
POSSIBLE = {
    "auto": abs,
    "gaussian": float,
    "robust": float,
    "count": lambda y: np.round(abs(y)),
    "positive": abs,
    "binomial": lambda y: np.clip(np.round(y), 0, 10),
}


@pytest.mark.parametrize("family", [*POSSIBLE, "classes"])
@settings(max_examples=4, phases=NO_SHRINKING, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(list(HOSTILE)), st.integers(1, 12), st.integers(0, 1000))
@example("agree", 1, 413)  # counts that run away, beside a feature far out of range
@example("agree", 5, 196)  # and such counts beside zeros
def test_regret_is_under_the_bound_at_every_moment(family, strategy, n_tasks, seed):
    rng = np.random.default_rng(seed)
    chosen = {"task": 0, "experts": "all" if seed % 3 else "linear", "random_state": seed}
    chosen |= {"strict": False, "repeats": "learn"}
    if family == "classes":
        model = LifelongClassifier(**chosen)
    else:
        model = LifelongRegressor(family=family, exposure=2 if family == "binomial" else None)
    model.set_params(**chosen, outside=3 if seed % 2 else None).partial_fit([[0, 0.0, 10, 0]], [0])
    for i in range(1, 36):
        # Some calls are large, so that the weights restart at refits.
        n_rows = 40 if i % 8 == 0 else 1
        rows = [[rng.integers(n_tasks), rng.standard_cauchy() ** 3, 10] for _ in range(n_rows)]
        rows = [[*row, rng.choice([np.nan, 1e30, i % 2, i % 2, rng.random()])] for row in rows]
        guesses = model.predict(rows)
        if family == "classes":
            targets = 1 - guesses
        else:
            hostile = (HOSTILE[strategy](min(guess, 1e50), i, rng) for guess in guesses)
            targets = [POSSIBLE[family](np.clip(y, -1e50, 1e50)) for y in hostile]
        certificate = model.partial_fit(rows, targets).certificate()
        assert all(x.regret <= x.bound < np.inf for x in certificate.regrets.values())


def huber_scorer(means, targets):
    rows = Rows.of(np.zeros((len(targets), 0)), np.zeros(len(targets), int), targets)
    return Gaussian(1.0).scorer(means, rows)


def two_experts():
    return Hedge.start(["a", "b"], [np.ones(2)] * N_CONTEXTS)


@pytest.mark.parametrize("spread", [1.0, 8.0, 1e6])
@pytest.mark.parametrize("n_contexts", [1, N_CONTEXTS])
def test_the_bound_holds_and_bites_when_the_leader_is_always_wrong(spread, n_contexts):
    rng, weights, closest = np.random.default_rng(0), two_experts(), 0.0
    means = np.array([[-spread], [spread]])
    for _ in range(600 * n_contexts):
        context = rng.integers(n_contexts, size=1)
        target = 9 * means[weights.weights_for(context).argmin()]
        weights = weights.played(huber_scorer(means, target), context)[0]
        certificate = weights.certificate("", ())
        closest = max(closest, certificate.regret / certificate.bound)
    assert 0.25 < closest <= 1


def test_the_bound_pays_for_restarts_that_always_favour_the_worse_expert():
    weights, contexts = two_experts(), np.ones(20, int)
    scorer = huber_scorer(np.tile([[0.0], [2.0]], 20), np.zeros(20))
    for _ in range(50):
        weights = weights.restarted({1: np.array([1e-3, 1.0])}).played(scorer, contexts)[0]
        certificate = weights.certificate("", ())
        assert certificate.regret <= certificate.bound
    assert certificate.regret > 0.5 * certificate.bound


def test_one_wild_round_cannot_take_over_the_weights():
    means, contexts = np.tile([[0.0], [1.0]], 201), np.ones(201, int)
    means[0, -1] = 1e12
    weights = two_experts().played(huber_scorer(means, np.zeros(201)), contexts)[0]
    assert weights.weights_for(contexts)[0, 0] > 0.7
    assert weights.certificate("", ()).regret <= weights.certificate("", ()).bound
