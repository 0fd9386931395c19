"""A model can be shared between threads, interrupted and copied."""

import copy
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib import format as npy
from numpy.testing import assert_array_equal

from headstart import LifelongRegressor, load
from tests.predict.samples import shops

X, Y = shops(20, 6)


@pytest.fixture
def model():
    return LifelongRegressor("shop", random_state=0).fit(X, Y).partial_fit(X[:3], Y[:3])


@pytest.mark.parametrize("n_written", [0, 5, 40])
def test_ctrl_c_inside_save_changes_nothing(model, tmp_path, monkeypatch, n_written):
    path, write, allowed = tmp_path / "model", npy.write_array, iter(range(n_written))
    model.save(path)
    stored, predicted = path.read_bytes(), model.partial_fit(X[:2], Y[:2]).predict(X)

    def write_until_interrupted(*arguments, **keywords):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        write(*arguments, **keywords)

    monkeypatch.setattr(npy, "write_array", write_until_interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.save(path)
    assert_array_equal(model.predict(X), predicted)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (stored, [path])


def test_threads_that_learn_predict_and_save_lose_no_row(model, tmp_path):
    def work(k):
        for row in range(k, 60, 4):
            model.partial_fit(X[row : row + 1].assign(shop=f"new-{row % 7}"), Y[row : row + 1])
            assert np.isfinite(model.predict(X[:5])).all()
            if row % 5 == 0:
                model.save(tmp_path / "model")
                saved = load(tmp_path / "model")
                ids = X[: saved.n_tasks_].assign(shop=saved.tasks_)
                assert saved.rows_seen(ids).sum() == saved.n_rows_

    with warnings.catch_warnings(), ThreadPoolExecutor(4) as pool:
        warnings.filterwarnings("error", ".*has changed since")
        list(pool.map(work, range(4)))
    assert (model.n_rows_, model.n_tasks_) == (len(X) + 3 + 60, 27)


def test_a_save_over_another_writers_rows_warns(model, tmp_path):
    model.save(tmp_path / "model")
    load(tmp_path / "model").partial_fit(X[:1], Y[:1]).save(tmp_path / "model")
    with pytest.warns(UserWarning, match="has changed since"):
        model.save(tmp_path / "model")


def test_a_copy_and_its_model_learn_apart(model):
    twins = [model, copy.copy(model), copy.deepcopy(model)]
    for k, twin in enumerate(twins):
        twin.partial_fit(X[:2].assign(shop="ab"[k > 0]), Y[:2] + (k > 0))
    assert [twin.tasks_[-1] for twin in twins] == ["a", "b", "b"]
    assert_array_equal(twins[1].predict(X.assign(shop="b")), twins[2].predict(X.assign(shop="b")))
