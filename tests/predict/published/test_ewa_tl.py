import re

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from headstart.aggregation import transfer_bound, vc_penalty
from headstart.errors import InputError
from headstart.predict import EWATL

COLUMNS = {"signal": lambda x: x[:, :1], "noise": lambda x: x[:, 1:]}


class Threshold(ClassifierMixin, BaseEstimator):
    """The exact minimiser of training risk among the rules x > c, a class of VC dimension 1."""

    def fit(self, x, y):
        order = np.argsort(x[:, 0])
        mistakes = np.cumsum(np.append(0, np.where(y[order], 1, -1)))
        self.cut_ = np.append(-np.inf, x[order, 0])[mistakes.argmin()]
        return self

    def predict(self, x):
        return x[:, 0] > self.cut_


def class_task(rng, n_rows):
    x, cut = rng.random((n_rows, 2)), rng.uniform(0.4, 0.6)
    return x, (x[:, 0] > cut) ^ (rng.random(n_rows) < 0.1), cut


def test_each_task_multiplies_the_latest_weights():
    model = EWATL(
        COLUMNS,
        estimator=LinearRegression(),
        rate=1,
        penalty=lambda name, *_: float(name == "noise"),
    )
    for _ in range(4):
        model.learn_task(np.eye(2), [0.0, 0.0])
    assert model.weights["signal"] == pytest.approx(0.982014, abs=1e-6)


def test_the_penalties_failures_add_up_to_at_most_the_one_allowed():
    asked = []
    model = EWATL(COLUMNS, estimator=Threshold(), penalty=lambda _, n, e: asked.append(e) or 0.0)
    for _ in range(30):
        model.learn_task(*class_task(np.random.default_rng(0), 5)[:2])
    assert 0.045 < sum(asked) < 0.05


def test_the_true_risk_obeys_the_certificate_and_the_theorem_in_every_run():
    rng, n_rows = np.random.default_rng(1), 5000
    penalty = vc_penalty(dimension=1, n_rows=n_rows, failure=0.05 / (10 * 11 * 2))
    for seed in range(20):
        model = EWATL(COLUMNS, estimator=Threshold(), vc_dimension=1, rate=5.0, random_state=seed)
        risks = []
        for _ in range(10):
            x, y, cut = class_task(rng, n_rows)
            signal, noise = (np.clip(Threshold().fit(g(x), y).cut_, 0, 1) for g in COLUMNS.values())
            ones = 0.1 + 0.8 * (1 - cut)
            true = [0.1 + 0.8 * abs(signal - cut), noise * ones + (1 - noise) * (1 - ones)]
            risks.append(np.dot(list(model.weights.values()), true))
            model.learn_task(x, y)

        certificate = model.certificate()
        most, margin = re.search(r"at most (\S+), and within (\S+)", str(certificate)).groups()
        theorem = transfer_bound(rate=5.0, divergence=np.log(2), n_tasks=10, penalty=penalty)
        assert np.mean(risks) <= float(most) < 0.5
        assert np.mean(risks) - 0.1 <= float(margin) <= theorem
        assert 0 < certificate.regret <= certificate.bound


def test_a_penalty_keeps_the_weights_from_a_representation_that_overfits():
    maps, rng = {"small": lambda x: x[:, :1], "large": lambda x: x}, np.random.default_rng(2)
    size = {"small": 1, "large": 15}
    bare = EWATL(maps, estimator=LinearRegression())
    fined = EWATL(maps, estimator=LinearRegression(), penalty=lambda name, n, _: 2 * size[name] / n)
    for x in rng.normal(size=(10, 20, 15)):
        y = x[:, 0] + rng.normal(size=20)
        bare.learn_task(x, y)
        fined.learn_task(x, y)
    assert bare.weights["large"] > 0.9 < fined.weights["small"]
    assert "nothing follows for the true risk" in str(bare.certificate())


def test_labels_may_be_any_text_and_a_task_may_show_only_one():
    x = np.random.default_rng(3).random((60, 2))
    y = np.array(["low", "mid", "high"])[(3 * x[:, 0]).astype(int)]
    tree = DecisionTreeClassifier(max_depth=2)
    model = EWATL(COLUMNS, estimator=tree, vc_dimension={"signal": 4, "noise": 4}, random_state=0)
    model.learn_task(x, y)

    assert list(model.fit_task(x, y).predict(x)) == list(y)
    assert list(model.learn_task(x[:3], ["mid"] * 3).predict(x[:2])) == ["mid", "mid"]
    assert "too large to mean anything" in str(model.certificate())


@pytest.mark.parametrize(
    ("estimator", "loss"),
    [
        (LinearSVC(), "hinge"),
        (LogisticRegression(), "logistic"),
        (GaussianNB(), "logistic"),
        (LinearRegression(), "absolute"),
    ],
)
def test_other_losses_find_the_signal(estimator, loss):
    rng, model = np.random.default_rng(4), EWATL(COLUMNS, estimator=estimator, loss=loss)
    for _ in range(4):
        model.learn_task(*class_task(rng, 60)[:2])
    assert model.weights["signal"] > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": LinearRegression}, "estimator must be"),
        ({"estimator": LinearRegression(), "loss": "hinge"}, "does not suit"),
        ({"estimator": LinearRegression(), "vc_dimension": 2}, "needs the zero_one loss"),
        ({"estimator": Threshold(), "vc_dimension": {"signal": 1}}, "one number to each"),
        ({"estimator": Threshold(), "penalty": lambda *_: np.nan}, "the penalty of 'signal'"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        EWATL(COLUMNS, **settings).learn_task(np.eye(2), [0, 1])
