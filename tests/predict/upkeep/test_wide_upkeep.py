"""A model with hundreds of columns, dense or sparse, forgets, explains and takes a new column."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from headstart import LifelongClassifier, LifelongRegressor
from headstart.errors import LimitError
from tests.predict.samples import rmse

SLOPES = np.concatenate([[4.0], np.full(40, 0.7), np.zeros(179)])
FORMS = pytest.mark.parametrize("form", [np.asarray, csr_array], ids=["dense", "sparse"])


def table(seed, rows_a_task=20):
    """The first column is the task, and the last 179 have no effect."""
    rng, task = np.random.default_rng(seed), np.tile(np.arange(1, 61), rows_a_task)
    x = rng.normal(size=(len(task), len(SLOPES))) * (rng.random((len(task), len(SLOPES))) < 0.3)
    y = np.sin(task) * 3 + x @ SLOPES + 0.5 * rng.normal(size=len(task))
    return np.column_stack([task, x]), y


@FORMS
def test_a_wide_model_forgets(form):
    (x, y), (later, truth) = table(0), table(1)
    own = x[:, 0] == 7
    numbers = [v.tobytes() for v in np.append(x[own, 1:][x[own, 1:] != 0], y[own])]
    model = LifelongRegressor(0, random_state=0).fit(form(x), y)
    assert numbers[0] in pickle.dumps(model)
    content = pickle.dumps(model.forget(7))
    assert not any(number in content for number in numbers)
    assert (model.n_tasks_, model.n_rows_) == (59, 59 * 20)
    never = LifelongRegressor(0, random_state=0).fit(form(x[~own]), y[~own])
    errors = [rmse(each.predict(form(later[~own])), truth[~own]) for each in (model, never)]
    assert errors[0] < 1.02 * errors[1]
    assert model.partial_fit(form(x[own]), y[own]).n_tasks_ == 60


@FORMS
def test_a_wide_model_gives_each_column_its_share(form, monkeypatch):
    (x, y), query = table(0), table(1, rows_a_task=1)[0]
    query[0, 0], query[1, 1], query[2, 100] = 99, np.nan, np.nan
    model = LifelongRegressor(0, random_state=0).fit(form(x), y)
    _, _, *columns = shares = list(model.explain(form(query)).values())
    assert_allclose(sum(shares), model.predict(form(query)), rtol=0, atol=1e-9)
    truth = np.nan_to_num(query[:, 1:] - x[:, 1:].mean(axis=0)) * SLOPES
    assert rmse(np.transpose(columns), truth) < 0.2 * truth.std()
    monkeypatch.setattr("headstart.predict.pipeline.MAX_SHARES", 1000)
    with pytest.raises(LimitError, match="fewer rows"):
        model.explain(form(query))


@FORMS
def test_a_wide_model_takes_a_new_column(form):
    x, y = table(0)
    new = np.random.default_rng(5).normal(size=len(y)) * (np.arange(len(y)) >= 400)
    model = LifelongRegressor(0, experts="linear").fit(form(x[:400]), y[:400]).add_columns("new")
    x, y = np.column_stack([x, new]), y + 5 * new
    model.partial_fit(form(x[400:1100]), y[400:1100])
    assert rmse(model.predict(form(x[1100:])), y[1100:]) < 2  # without the column, over 5
    assert_allclose(model.explain(form(x[1100:]))["new"], 5 * new[1100:], atol=1)


def test_a_wide_classifier_forgets_and_explains():
    x, y = table(0, rows_a_task=8)
    model = LifelongClassifier(0, experts="linear").fit(x, np.digitize(y, [-2, 2])).forget([3, 4])
    assert model.rows_seen(x[:5]).tolist() == [8, 8, 0, 0, 8]
    assert_allclose(sum(model.explain(x[:5]).values()), model.predict_proba(x[:5]).max(axis=1))
