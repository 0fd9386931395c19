import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.preprocessing import PolynomialFeatures

from headstart.aggregation import finite_bound
from headstart.errors import InputError
from headstart.predict import EWALL, BayesianLinear, FiniteHypotheses, OnlineGradient
from tests.reference.lifelong import integrated_ewa_ll

COLUMNS = {f"column {j}": (lambda x, j=j: x[:, [j]]) for j in range(3)}
GRADIENT = OnlineGradient(step=0.2)
SIGNS = FiniteHypotheses([[-1.0], [1.0]], loss="zero_one")
FORMS = pytest.mark.parametrize("form", ["integrated", "randomised", "monte_carlo"])


def task(rng, column=0, n_rows=None):
    x = rng.uniform(-1, 1, (n_rows or rng.integers(1, 20), 3))
    return x, rng.uniform(-1, 1) * x[:, column] + 0.05 * rng.normal(size=len(x))


def sign_task(rng, n_rows, flips=0.1):
    x = rng.choice([-1.0, 1.0], (n_rows, 3))
    return x, rng.choice([-1, 1]) * x[:, 0] * np.where(rng.random(n_rows) < flips, -1, 1)


def test_the_integrated_form_follows_the_paper():
    rng = np.random.default_rng(0)
    tasks = [task(rng) for _ in range(8)]
    model = EWALL(COLUMNS, learner=GRADIENT, prior=[1, 2, 5], rate=7.0)
    expected, weights = integrated_ewa_ll(tasks, COLUMNS.values(), [1, 2, 5], 7.0, 0.2)

    for (x, y), predictions in zip(tasks, expected, strict=True):
        assert_allclose(model.learn_task(x, y), (predictions - y) ** 2)
    assert_allclose(list(model.weights.values()), weights)


def test_the_randomised_form_draws_from_the_weights():
    x, y = task(np.random.default_rng(0), n_rows=3)
    settings = {"learner": GRADIENT, "form": "randomised", "prior": [6, 3, 1]}
    drawn = [EWALL(COLUMNS, **settings, random_state=s).fit_task(x, y).weights for s in range(500)]
    shares = [np.mean([name in weights for weights in drawn]) for name in COLUMNS]
    assert_allclose(shares, [0.6, 0.3, 0.1], atol=0.05)


@FORMS
@pytest.mark.parametrize("rate", ["auto", "theory", 30.0])
@pytest.mark.parametrize("learner", [OnlineGradient(step=0.3, radius=1), BayesianLinear()])
def test_the_certificate_holds_when_each_task_shuns_the_favourite(form, rate, learner):
    rng, total = np.random.default_rng(1), 0.0
    model = EWALL(COLUMNS, learner=learner, form=form, rate=rate, prior=[1, 1, 8], random_state=0)
    for _ in range(15):
        total += model.learn_task(*task(rng, np.argmin(list(model.weights.values())))).mean()

    certificate = model.certificate()
    assert certificate.loss == pytest.approx(total)
    assert certificate.regret == pytest.approx(total - min(certificate.expert_losses.values()))
    assert certificate.regret <= certificate.bound
    theorem = model.certificate(hindsight=True)
    assert certificate.regret < theorem.regret <= theorem.bound


def test_the_theorems_rate_gives_the_finite_bound_with_the_fast_within_task_term():
    rng, learner = (
        np.random.default_rng(2),
        FiniteHypotheses(np.linspace(-1, 1, 5)[:, None], limit=1.5),
    )
    model = EWALL(COLUMNS, learner=learner, rate="theory", horizon=20, loss_cap=9)
    for _ in range(20):
        model.learn_task(*task(rng, n_rows=50))

    within_task = 8 * 1.5**2 * np.log(5) / 50
    theorem = finite_bound(n_representations=3, n_tasks=20, loss_cap=9, within_task=within_task)
    assert model.risk_bound() == pytest.approx(theorem)
    certificate = model.certificate(hindsight=True)
    assert certificate.regret <= certificate.bound <= 20 * theorem
    assert "checked: true of every task" in str(certificate)
    assert "too large to mean anything" in str(certificate)


def test_a_bound_that_means_something_is_not_called_empty():
    rng, model = np.random.default_rng(3), EWALL(COLUMNS, learner=SIGNS)
    for _ in range(30):
        model.learn_task(*sign_task(rng, 200, flips=0.2))
    assert model.weights["column 0"] > 0.99
    assert "too large" not in str(model.certificate(hindsight=True))


def test_a_drawn_runs_bound_fails_less_often_than_it_may():
    # One representation is always right and the other always wrong, and the weights barely move.
    maps, x = [lambda x: x, lambda x: -x], np.ones((1, 1))
    learner, excesses = FiniteHypotheses([[1.0]], loss="zero_one"), []
    for seed in range(60):
        model = EWALL(maps, learner=learner, form="randomised", rate=0.3, random_state=seed)
        for t in range(16):
            model.learn_task(x, [t % 2])
        certificate = model.certificate(failure=0.3)
        margin = certificate.bound - model._account.bounds()[0]
        excesses.append(certificate.loss - model._account.expected_loss > margin)
        assert margin == pytest.approx(np.sqrt(16 * np.log(1 / 0.3) / 2))
    assert 0 < np.mean(excesses) < 0.3


def test_the_self_tuned_weights_are_the_same_in_any_units():
    rng, plain, scaled = np.random.default_rng(4), EWALL(COLUMNS), EWALL(COLUMNS)
    for x, y in (task(rng, rng.integers(2)) for _ in range(10)):
        plain.learn_task(x, y)
        scaled.learn_task(x, 1000 * y)
    assert scaled.weights == pytest.approx(plain.weights)


def test_a_future_tasks_risk_is_the_mean_online_loss_and_obeys_its_bound():
    rng, online, drawn, averaged = np.random.default_rng(5), [], [], []
    for seed in range(60):
        model = EWALL(COLUMNS, learner=SIGNS, rate="theory", horizon=8)
        online += [model.learn_task(*sign_task(rng, 10)).mean() for _ in range(8)]
        for future in range(5):
            x, y = sign_task(rng, 110)
            for risks, average in ((drawn, False), (averaged, True))[: 1 + (not future)]:
                fitted = model.online_to_batch(
                    x[:10], y[:10], average=average, random_state=5 * seed + future
                )
                risks.append(np.mean(1 - y[10:] * fitted.predict(x[10:])) / 2)

    assert np.mean(drawn) == pytest.approx(np.mean(online), abs=0.03)
    assert np.mean(averaged) == pytest.approx(np.mean(online), abs=0.02)
    assert 0.1 < np.mean(drawn) < 0.1 + model.risk_bound() < 0.5 + 0.1


@pytest.mark.parametrize("rate", ["auto", "theory", 0.5])
def test_the_risk_bound_covers_the_regret_on_hostile_tasks(rate):
    rng, model = np.random.default_rng(6), EWALL(COLUMNS, learner=SIGNS, rate=rate)
    for _ in range(40):
        x, y = sign_task(rng, 50, flips=0)
        model.learn_task(np.roll(x, np.argmin(list(model.weights.values())), axis=1), y)
    certificate = model.certificate(hindsight=True)
    assert certificate.regret <= certificate.bound <= 40 * model.risk_bound()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "promises its regret"),
        ({"learner": OnlineGradient(radius=1, lipschitz=9), "loss_cap": 1e-6}, "passed loss_cap"),
        ({"learner": OnlineGradient(radius=1, lipschitz=0.01), "loss_cap": 9}, "broke the"),
    ],
)
def test_no_risk_bound_is_given_where_its_premises_fail(settings, message):
    model = EWALL(COLUMNS, **settings)
    model.learn_task(*task(np.random.default_rng(7), n_rows=20))
    with pytest.raises(InputError, match=message):
        model.risk_bound()


def test_no_risk_bound_is_given_for_tasks_of_different_lengths():
    rng, model = np.random.default_rng(7), EWALL(COLUMNS, learner=SIGNS)
    for n_rows in (10, 9, 11):
        model.learn_task(*sign_task(rng, n_rows))
    with pytest.raises(InputError, match="same number of rows"):
        model.risk_bound()


def test_a_learner_with_no_theorem_is_certified_against_itself():
    rng, model = np.random.default_rng(8), EWALL(COLUMNS, learner=BayesianLinear(loss="logistic"))
    for _ in range(10):
        x, y = sign_task(rng, 20)
        model.learn_task(x, y > 0)
    certificate = model.certificate()
    assert certificate.comparator == "representation 'column 0' with the same within-task learner"
    assert 0 < certificate.regret <= certificate.bound
    with pytest.raises(InputError, match="no bound covers"):
        model.certificate(hindsight=True)


def test_transformers_are_copied_and_fitted_once_and_take_dataframes():
    rng, given = np.random.default_rng(9), {"line": PCA(1), "curve": PolynomialFeatures(2)}
    model, axes = EWALL(given), []
    for _ in range(10):
        x = pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"])
        model.learn_task(x, rng.normal() * x["a"] ** 2)
        axes.append(model.representations["line"].components_.copy())

    assert model.weights["curve"] > 0.95
    assert_allclose(axes[0], axes[-1])
    assert not hasattr(given["line"], "components_")
    assert_allclose(model.fit_task(x, x["a"] ** 2).predict(x), x["a"] ** 2, atol=0.5)


def test_rows_may_be_text():
    model = EWALL(
        {"words": HashingVectorizer(n_features=16), "length": lambda x: list(map(len, x))}
    )
    model.learn_task(["good", "poor"] * 10, [1.0, -1.0] * 10)
    assert model.weights["words"] > 0.75


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (lambda x: x[1:], "representation 'bad' has 29 rows"),
        (lambda x: x * np.nan, "representation 'bad' has nan in row 0"),
        (lambda x: x * 1e60, "diverged under representation 'bad'"),
        (SelectKBest(k=1), "fit it beforehand"),
    ],
)
def test_a_broken_representation_is_named_and_nothing_is_learned(broken, message):
    model = EWALL(COLUMNS | {"bad": broken}, learner=GRADIENT)
    before = model.summary()
    with pytest.raises(InputError, match=message):
        model.learn_task(*task(np.random.default_rng(0), n_rows=30))
    assert model.summary() == before


@pytest.mark.parametrize(
    "wrong",
    [
        {"representations": {}},
        {"prior": [1, 2]},
        {"prior": [1, 0, 1]},
        {"prior": {"x": 1}},
        {"form": "mean"},
        {"learner": "ogd"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(wrong):
    with pytest.raises(InputError, match=next(iter(wrong))):
        EWALL(**{"representations": COLUMNS} | wrong)
