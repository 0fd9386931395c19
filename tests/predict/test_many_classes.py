"""Many classes share their refits."""

from unittest import mock

import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

from headstart import LifelongClassifier
from headstart.predict.hierarchical.refit import Refit

N_CLASSES = 8


def table(n_rows):
    rng = np.random.default_rng(0)
    task, x = rng.integers(20, size=n_rows), rng.normal(size=(n_rows, 3))
    scores = x @ rng.normal(size=(3, N_CLASSES)) + rng.normal(size=(20, N_CLASSES))[task]
    return np.column_stack([task, x]), (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def test_few_refits_within_a_table_lose_nothing_to_many():
    X, y = table(1600)
    hasty, steady = (LifelongClassifier(task=0, experts="linear", random_state=0) for _ in "ab")
    with mock.patch.object(Refit, "apply", autospec=True, side_effect=Refit.apply) as refits:
        hasty.fit(X[:600], y[:600])
        n_hasty = refits.call_count
        steady.predict_then_learn(X[:600], y[:600])
    losses = [log_loss(y[600:], model.predict_proba(X[600:])) for model in (hasty, steady)]
    assert n_hasty < (refits.call_count - n_hasty) / 2
    assert losses[0] < 1.005 * losses[1]
    assert hasty.certificate().regret <= hasty.certificate().bound


def test_classes_that_have_had_no_row_are_alike_until_they_get_some():
    X, y = table(600)
    model = LifelongClassifier(task=0, random_state=0)
    chances = model.partial_fit(X[y < 2], y[y < 2], classes=range(N_CLASSES)).predict_proba(X)
    assert_allclose(chances[:, 3:], chances[:, 2:-1])
    model.partial_fit(X[y >= 2][:3], y[y >= 2][:3]).partial_fit(X[y >= 2][3:], y[y >= 2][3:])
    whole = LifelongClassifier(task=0, random_state=0).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < 1.03 * log_loss(y, whole.predict_proba(X))
