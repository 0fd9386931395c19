"""A table that is far off is flagged with its cause, and an ordinary one is not."""

import copy

import numpy as np
import pandas as pd
import pytest

from headstart import LifelongClassifier, LifelongRegressor
from tests.predict.samples import shops

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def week(k, n_tasks=60):
    x, y = shops(n_tasks, 1, week=k)
    return x.assign(size=np.random.default_rng(k).choice(["S", "L"], n_tasks)), y


def taught(model, target=lambda y: y, n_weeks=10):
    for x, y in map(week, range(n_weeks)):
        model.partial_fit(x, target(y))
    return model


@pytest.fixture(scope="module")
def original():
    return taught(LifelongRegressor("shop", random_state=0))


@pytest.fixture
def model(original):
    return copy.copy(original)


def swapped(a, b):
    return lambda x, y: (x.rename(columns={a: b, b: a}), y)


FAULTS = {
    "targets are 100 times": lambda x, y: (x, 100 * y),
    "targets are 0.01 times": lambda x, y: (x, y / 100),
    "60 of 60 rows, column 'price' is far larger": lambda x, y: (x.assign(price=100 * x.price), y),
    "column 'price' is far smaller": lambda x, y: (x.assign(price=x.price / 100), y),
    "column 'promo' is empty": lambda x, y: (x.assign(promo=np.nan), y),
    "'price' and 'idle' seem to have changed places": swapped("price", "idle"),
    "'promo' and 'idle' seem to have changed places": swapped("promo", "idle"),
    "'shelf' and 'size' seem to have changed places": swapped("shelf", "size"),
    "predicted with an error of": lambda x, y: (x, y[::-1]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_week_is_flagged_with_its_cause(model, cause):
    table = FAULTS[cause](*week(10))
    check = model.check(*table)
    assert check.is_far_off
    assert cause in check.problems[0]
    with pytest.raises(UserWarning):
        model.partial_fit(*table)
    assert model.n_rows_ == 600
    with pytest.warns(UserWarning, match=cause):
        model.partial_fit(*table)
    assert [table["is_far_off"] for table in model.history_[-2:]] == [False, True]


def test_ordinary_weeks_are_not_flagged_even_with_new_shops_and_a_shared_shock(model):
    rng = np.random.default_rng(0)
    for k in range(10, 110):
        x, y = week(k, n_tasks=50 + k)
        model.partial_fit(x, y + rng.normal())
    assert np.median([table["coverage"] for table in model.history_[-20:]]) > 0.85


def test_the_figures_are_those_of_the_predictions_before_learning(model):
    x, y = week(10)
    y[7] += 9
    errors, (low, high) = y - model.predict(x), model.predict_interval(x)
    check = model.check(x, y)
    expected = np.sqrt(np.mean(errors**2)), errors.mean(), np.mean((low <= y) & (y <= high))
    assert (check.error, check.bias, check.coverage) == pytest.approx(expected)
    assert check.usual_error == np.median([table["error"] for table in model.history_[1:]])
    row, task = check.surprising_rows[0], check.surprising_tasks[0]
    assert (row.row, row.task, row.target, task.task) == (7, "shop-00007", y[7], "shop-00007")
    assert model.partial_fit(x, y).history_[-1]["error"] == check.error


def test_classes_that_are_turned_round_are_flagged():
    model = taught(LifelongClassifier("shop", experts="linear"), lambda y: y > 38)
    x, y = week(10)
    assert not model.check(x, y > 38).is_far_off
    check = model.check(x, y <= 38)
    assert (check.is_far_off, check.metric, check.coverage) == (True, "log loss", None)
    assert check.surprising_rows[0].target != check.surprising_rows[0].prediction


def test_a_forecaster_checks_its_next_week():
    x, y = shops(20, 12)
    x["day"] = np.arange(240) // 20
    model = LifelongRegressor("shop", time="day", experts="linear").fit(x[:220], y[:220])
    assert not model.check(x[220:], y[220:]).is_far_off
    with pytest.warns(UserWarning, match="times as large"):
        model.partial_fit(x[220:], 100 * y[220:])


def test_a_forecaster_that_has_seen_one_time_does_not_know_what_is_usual():
    (x, y), rng = week(0), np.random.default_rng(0)
    model = LifelongRegressor("shop", time="day", experts="linear").fit(x.assign(day=0), y)
    check = model.check(x.assign(day=1), y + 10 * rng.normal(size=len(y)))
    assert check.surprise > 6
    assert not check.is_far_off


@pytest.mark.parametrize("rows", [slice(None), slice(5, 6)], ids=["table", "stream"])
def test_one_wild_target_gets_a_note(model, rows):
    x, y = week(10)
    y[5] *= 1000
    with pytest.warns(UserWarning, match="larger than task 'shop-00005' has had") as caught:
        model.partial_fit(x[rows], y[rows])
    assert len(caught) == 1


def test_a_first_table_gets_that_note_unless_the_family_is_robust():
    x, y = shops(30, 10)
    y[45] *= 1000
    with pytest.warns(UserWarning, match="the target in row 45"):
        LifelongRegressor("shop", experts="linear").fit(x, y)
    LifelongRegressor("shop", experts="linear", family="robust").fit(x, y)


def test_a_long_tail_is_no_typo():
    rng, model = np.random.default_rng(0), LifelongRegressor("shop", experts="linear")
    for k in range(12):
        x = shops(100, 4, week=k)[0]
        model.partial_fit(x, rng.lognormal(0, 1.5, 400) * (rng.random(400) < 0.1))


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ({"shelf": "Top"}, "in 60 of 60 rows, column 'shelf' has a category that the model has"),
        ({"promo": np.nan}, "in 60 of 60 rows, column 'promo' is empty"),
        ({"price": np.linspace(100, 500, 60)}, "in 60 of 60 rows, column 'price' is far larger"),
        ({"price": [3.0] * 40 + [30.0] * 20}, "in 20 of 60 rows, column 'price'"),
    ],
)
def test_predicting_for_a_shifted_column_gets_a_note(model, change, note):
    with pytest.warns(UserWarning, match=note) as caught:
        model.predict(week(10)[0].assign(**change))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_few_gaps_and_new_levels_get_no_note(model):
    x = week(10)[0]
    x.loc[:5, "shelf"], x.loc[3:9, "promo"] = "floor", np.nan
    model.predict(x), model.predict(x[3:4])
    with pytest.warns(UserWarning, match="in 1 of 1 row, column 'price'"):
        model.predict(pd.DataFrame(x[:1]).assign(price=299))
