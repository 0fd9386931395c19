"""A forgotten task leaves no trace, and the others are predicted as if it had never come."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from headstart import LifelongClassifier, LifelongRegressor, load
from headstart.errors import InputError
from tests.predict.samples import rmse, shops
from tests.storage.released import FOLDER, QUERY
from tests.stored.make_14fabd2 import FIRST, SECOND

GONE = "shop-00007"


def table(week=0, n_tasks=80, rows_a_task=12):
    """Shop 7 is unlike the rest, and alone has a gold shelf, an owner and a chain."""
    x, y = shops(n_tasks, rows_a_task, week=week)
    number, own = x.shop.str[5:].astype(int), x.shop == GONE
    x["chain"] = np.where(own, "chain-of-one", "chain-" + (number % 6).astype(str))
    x["day"] = np.arange(len(x)) // n_tasks + week * rows_a_task
    x.loc[own & (x.day % 2 == 0), "shelf"] = "gold-shelf"
    return x, y + 2 * (number % 6).to_numpy() + own.to_numpy() * 15 * x.promo.to_numpy()


def traces(content, x, y):
    """Return the texts and numbers of these rows that `content` holds."""
    texts = [t for t in (GONE, "chain-of-one", "gold-shelf") if t.encode() in content]
    numbers = np.append(x[["price", "promo", "idle"]].to_numpy(), y if y.dtype == float else [])
    return texts + [v for v in numbers if v.tobytes() in content or repr(v).encode() in content]


def loss(model, x, y):
    if not hasattr(model, "classes_"):
        return rmse(model.predict(x), y)
    return -np.log(model.predict_proba(x)[np.arange(len(y)), model.classes_.searchsorted(y)]).mean()


CASES = {
    "default": (LifelongRegressor, {}, lambda y: y),
    "linear": (LifelongRegressor, {"experts": "linear", "family": "gaussian"}, lambda y: y),
    "positive": (LifelongRegressor, {}, lambda y: np.exp(y / 10)),
    "groups": (LifelongRegressor, {"groups": ["chain"]}, lambda y: y),
    "time": (LifelongRegressor, {"time": "day"}, lambda y: y),
    "classes": (LifelongClassifier, {}, lambda y: np.digitize(y, [38, 48])),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", CASES)
def test_a_forgotten_task_is_gone_and_the_rest_are_as_without_it(case, tmp_path):
    kind, settings, target = CASES[case]
    (x, y), (later, truth) = table(), table(week=1)
    y, truth, own, path = target(y), target(truth), (x.shop == GONE).to_numpy(), tmp_path / "model"
    model = kind("shop", random_state=0, **settings).fit(x, y)
    model.save(path)
    assert len(traces(path.read_bytes(), x[own], y[own])) > 3

    model.forget([GONE]).save(path)
    assert traces(path.read_bytes() + pickle.dumps(model), x[own], y[own]) == []
    assert (model.n_tasks_, model.n_rows_, model.rows_seen(x[own]).max()) == (79, 79 * 12, 0)
    never = kind("shop", random_state=0, **settings).fit(x[~own], y[~own])
    assert loss(load(path), later[~own], truth[~own]) < 1.02 * loss(never, later[~own], truth[~own])

    model.partial_fit(x[own], y[own])
    assert model.rows_seen(x[own]).min() == 12


def test_forgetting_and_learning_again_corrects_a_history():
    (x, y), (later, truth) = shops(30, 10), shops(30, 10, week=1)
    own = (x.shop == GONE).to_numpy()
    model = LifelongRegressor("shop", strict=False, repeats="learn", random_state=0).fit(x, y)
    with pytest.warns(UserWarning, match="far off"):
        model.partial_fit(x[own], 100 * y[own])
    model.forget(GONE).partial_fit(x[own], y[own])
    clean = LifelongRegressor("shop", random_state=0).fit(x, y)
    assert rmse(model.predict(later), truth) < 1.02 * rmse(clean.predict(later), truth)
    widths = [np.diff(each.predict_interval(later), axis=0).mean() for each in (model, clean)]
    assert_allclose(*widths, rtol=0.15)
    certificate = model.certificate()
    assert certificate.regret <= certificate.bound
    assert "its sums include 20 forgotten rows" in certificate.notes


def test_labels_are_told_apart_where_the_sample_lacks_the_rows(tmp_path):
    x, y = table(n_tasks=400, rows_a_task=6)
    x.loc[x.shop == "shop-00009", ["shelf", "chain"]] = "rare shelf", "rare chain"
    x.loc[(x.shop == GONE) & (x.day == 3), "chain"] = "chain-visited-once"
    model = LifelongRegressor("shop", groups="chain", max_kept_rows=1000, random_state=0).fit(x, y)
    assert not model.pipeline.model.tasks.sample.holds(np.array([9])).any()
    model.forget(GONE).save(tmp_path / "model")
    content, own = (tmp_path / "model").read_bytes(), (x.shop == GONE).to_numpy()
    assert traces(content, x[own], y[own]) == []
    kept = [text in content for text in (b"rare shelf", b"rare chain", b"chain-visited-once")]
    assert kept == [True, True, False]


def test_a_model_whose_sampled_tasks_are_all_forgotten_goes_on():
    (x, y), (later, truth) = shops(300, 6), shops(300, 6, week=1)
    model = LifelongRegressor("shop", max_kept_rows=1000, random_state=0).fit(x, y)
    sampled = model.pipeline.model.tasks.sample.holds(np.arange(300))
    model.forget(np.array(model.tasks_)[sampled])
    rest = model.rows_seen(later) > 0
    assert rmse(model.partial_fit(*shops(5, 2, week=2)).predict(later[rest]), truth[rest]) < 1.2


@pytest.mark.parametrize(
    ("tasks", "message"),
    [(["a", "nobody"], "no task 'nobody'"), (["a", "b"], "all of the"), ([None], "no task")],
)
def test_a_mistake_forgets_nothing(tasks, message):
    x = pd.DataFrame({"shop": list("aabb"), "price": [1, 2, 1, 2]})
    model = LifelongRegressor("shop").fit(x, [1.5, 2, 5, 6])
    before = model.predict(x)
    with pytest.raises(InputError, match=message):
        model.forget(tasks)
    assert_array_equal(model.predict(x), before)


def released_numbers(task):
    """Return, as bytes, the numbers that only this task has in the released models' tables."""
    rows = pd.concat(pd.DataFrame(x | {"y": y["regressor"]}) for x, y in (FIRST, SECOND))
    numbers, own = rows[["price", "size", "y"]].to_numpy(float), (rows.shop == task).to_numpy()
    alone = np.setdiff1d(numbers[own], numbers[~own])
    return [x.tobytes() for x in alone[alone * 20 % 1 > 0.01]]  # rounder ones are settings too


@pytest.mark.parametrize(
    "name",
    ["regressor_all", "regressor_linear", "regressor_table", "regressor_batch", "classes_all"],
)
def test_a_released_model_forgets(name, tmp_path):
    model, query = load(FOLDER / f"{name}.headstart"), pd.DataFrame(QUERY)
    predict = model.predict_proba if name.startswith("classes") else model.predict
    gone = model.tasks_[1]
    others = query[(query.shop != gone) & (model.rows_seen(query) > 0)]
    before = predict(others)
    old = (FOLDER / f"{name}.headstart").read_bytes()
    model.forget(gone).save(tmp_path / "model")
    content = (tmp_path / "model").read_bytes()
    assert f'"{gone}"'.encode() not in content
    assert any(x in old for x in released_numbers(gone)) or name == "regressor_batch"  # only sums
    assert not [x for x in released_numbers(gone) if x in content]
    assert rmse(predict(others), before) < 0.35 * before.std()
