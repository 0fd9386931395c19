import numpy as np
import pytest
from numpy.testing import assert_allclose

from headstart.aggregation import gradient_bound
from headstart.errors import InputError
from headstart.predict import BayesianLinear, FiniteHypotheses, OnlineGradient, TaskLearner
from headstart.predict.published.descent import CLASS_LOSSES, KINDS, LINEAR_LOSSES, row_losses
from tests.reference.lifelong import LOSSES, gradient_predictions

CORNERS = np.array([[0.5, 0.5], [0.5, -0.5], [-0.5, 0.5], [-0.5, -0.5], [0.1, 0.0]])
COVERED = [
    *(OnlineGradient(loss=loss, step=0.2, radius=1.0) for loss in LINEAR_LOSSES),
    *(OnlineGradient(loss=loss, step=0.1) for loss in LINEAR_LOSSES),
    *(FiniteHypotheses(CORNERS, loss=loss) for loss in KINDS),
    BayesianLinear(prior_variance=2.0, noise=0.5),
]


def name(learner):
    return f"{type(learner).__name__}-{learner.loss}"


def draw(rng, loss, n_rows=30):
    features, y = rng.uniform(-1, 1, (n_rows, 2)), rng.uniform(-1, 1, n_rows)
    return features, np.sign(y) if loss in CLASS_LOSSES else y


@pytest.mark.parametrize("loss", LINEAR_LOSSES)
@pytest.mark.parametrize("radius", [0.1, None], ids=["projected", "free"])
def test_online_gradient_follows_the_recursion(loss, radius):
    features, y = draw(np.random.default_rng(0), loss)
    predictions = OnlineGradient(loss=loss, step=0.3, radius=radius).predict_online(features, y)
    assert_allclose(predictions, gradient_predictions(features, y, 0.3, radius or np.inf, loss))
    assert_allclose(row_losses(loss, predictions, y), LOSSES[loss](predictions, y))


@pytest.mark.parametrize(
    ("step", "worst"), [(None, 0.1), (200**-0.5, 0.10606)], ids=["ours", "printed"]
)
def test_the_worst_regret_on_linear_losses(step, worst):
    learner, regrets = OnlineGradient(loss="absolute", step=step, radius=1, lipschitz=1), []
    for j in range(101):
        slopes = np.append(np.ones(j), np.resize([-1.0, 1.0], 100 - j))
        thetas = learner.predict_online(np.ones((100, 1)), -10 * slopes)  # loss 10 + slope * theta
        regrets.append((slopes @ thetas + abs(slopes.sum())) / 100)
    assert max(regrets) == pytest.approx(worst, abs=1e-5)
    assert max(regrets) <= learner.regret(100) + 1e-12


def test_a_known_eigenvalue_sets_the_step():
    learner = OnlineGradient.for_dictionary(
        loss="hinge", n_atoms=2, radius=3, slope=1, eigenvalue=0.25
    )
    assert learner.step_for(50) == pytest.approx(3 / np.sqrt(50 * 2 * 0.25))
    assert learner.regret(50) == gradient_bound(radius=3, lipschitz=np.sqrt(0.5), n_rows=50)


def test_finite_hypotheses_pass_the_printed_regret_and_keep_the_correct_one():
    learner, ones = FiniteHypotheses([[-1.0], [1.0]]), np.ones(100)
    regret = np.mean((learner.predict_online(ones[:, None], ones) - 1) ** 2)
    assert [regret, learner.regret(100)] == pytest.approx([0.020869, 0.055452], abs=1e-6)
    assert regret > np.log(2) / 8 / 100


def test_the_squared_loss_is_exp_concave_at_our_rate_and_not_at_the_printed_one():
    losses = (np.linspace(-4, 4, 81) - 4) ** 2
    ours = FiniteHypotheses([[1.0], [0.0]], limit=4)._weights(10).rate()
    assert np.diff(np.exp(-ours * losses), 2).max() <= 0 < np.diff(np.exp(-losses / 32), 2).max()


def test_bayesian_linear_is_ridge_on_the_earlier_rows():
    x, y = draw(np.random.default_rng(1), "squared")
    ridge = [
        x[i] @ np.linalg.solve(x[:i].T @ x[:i] + np.eye(2) / 4, x[:i].T @ y[:i]) for i in range(30)
    ]
    learner = BayesianLinear(prior_variance=2.0, noise=0.5)
    assert_allclose(learner.predict_online(x, y), ridge, atol=1e-8)


@pytest.mark.parametrize("learner", [*COVERED, BayesianLinear(loss="logistic")], ids=name)
def test_predicting_after_some_rows_agrees_with_the_online_run(learner):
    features, y = draw(np.random.default_rng(2), learner.loss, 12)
    one_by_one = [learner.predict(features, y, features[[i]], i)[0] for i in range(12)]
    assert isinstance(learner, TaskLearner)
    assert_allclose(one_by_one, learner.predict_online(features, y), atol=1e-9)


@pytest.mark.parametrize("learner", COVERED, ids=name)
def test_the_stated_regret_holds_when_targets_oppose_the_predictions(learner):
    rng, closest = np.random.default_rng(3), -np.inf
    for spite in (0.0, 0.3, 0.7, 1.0):
        features, y = draw(rng, learner.loss)
        y = np.sign(features[:, 0])
        for i in np.flatnonzero(rng.random(30) < spite):
            y[i] = -1.0 if learner.predict(features, y, features[[i]], i)[0] > 0 else 1.0
        predictions = learner.predict_online(features, y)
        best, bound = learner.hindsight(features, y, predictions)
        closest = max(closest, (row_losses(learner.loss, predictions, y).mean() - best) / bound)
    assert 0.1 < closest <= 1 + 1e-12


def test_hypotheses_may_be_functions_and_a_hard_vote_counts_mistakes():
    x, y = np.linspace(-1, 1, 20)[:, None], np.resize([1.0, 1, 1, -1], 20)
    predictions = FiniteHypotheses([lambda z: z[:, 0]], loss="zero_one").predict_online(x, y)
    assert_allclose(row_losses("zero_one", predictions, y), np.sign(x[:, 0]) != y)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: OnlineGradient(radius=1), "needs a step"),
        (lambda: OnlineGradient(step=0.1, loss="zero_one"), "loss must be one of"),
        (lambda: BayesianLinear(noise=0), "noise"),
        (lambda: FiniteHypotheses([]), "empty"),
        (lambda: FiniteHypotheses([[2.0]]).predict_online(np.ones((1, 1)), np.ones(1)), "predicts"),
        (
            lambda: FiniteHypotheses([[1.0]]).predict_online(np.ones((1, 1)), np.full(1, 3.0)),
            "y has",
        ),
    ],
)
def test_what_a_bound_cannot_cover_is_refused(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()
