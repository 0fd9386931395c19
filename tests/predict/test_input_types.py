"""One value means one thing, in whatever type and container it comes."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from headstart import LifelongClassifier, LifelongRegressor, load
from headstart.errors import InputError
from headstart.tables.columns import as_labels, as_numbers
from headstart.tables.frames import read_column, read_frame
from tests.predict.samples import rows, staircase

NOON = datetime(1970, 1, 3, 12, tzinfo=UTC)
TOKYO = NOON.astimezone(timezone(timedelta(hours=9)))
LONG = 2**60 + 1


def column(values):
    return read_frame({"a": values}).columns[0]


def regress(x, y, task="task", **settings):
    return LifelongRegressor(task, experts="linear", random_state=0, **settings).fit(x, y)


@pytest.mark.parametrize(
    "values",
    [
        [NOON, None],
        [TOKYO, None],
        pd.Series([NOON, None]).dt.tz_convert("Asia/Tokyo"),
        pl.Series([NOON, None]).dt.convert_time_zone("Asia/Tokyo"),
        np.array(["1970-01-03T12", "NaT"], "datetime64[ns]"),
        [np.datetime64("1970-01-03T12"), None],
        [timedelta(days=2.5), None],
        pd.Series([timedelta(days=2.5), None]),
        pl.Series([timedelta(days=2.5), None]),
        np.ma.masked_array([2.5, 9.0], [False, True]),
        [Decimal("2.5"), None],
    ],
)
def test_a_number_of_days(values):
    assert_array_equal(as_numbers(column(values), "a"), [2.5, np.nan])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([date(2020, 1, 31), None], "2020-01-31"),
        ([datetime(2020, 1, 31), None], "2020-01-31"),
        (pd.Series(pd.to_datetime(["2020-01-31", None])), "2020-01-31"),
        (pl.Series([date(2020, 1, 31), None]), "2020-01-31"),
        ([TOKYO, None], "1970-01-03 12:00:00"),
        (pd.Series([LONG, None], dtype="Int64"), str(LONG)),
        (pl.Series([LONG, None]), str(LONG)),
        (pd.Series([7, None], dtype="category"), "7"),
        ([Decimal("19.00"), None], "19"),
        (np.ma.masked_array([19, 0], [False, True]), "19"),
    ],
)
def test_a_label(values, expected):
    assert as_labels(column(values))[1] == [expected, None]


def test_a_categorical_target_keeps_its_type():
    x, y = staircase()
    target = pd.Series(np.where(y > 90, 10, 2), dtype="category")
    model = LifelongClassifier("task", experts="linear").fit(x, target)
    assert model.classes_.tolist() == [2, 10]
    assert model.score(x, target) > 0.9
    assert read_column(target.astype(str).astype("category")).tolist()[0] == "2"


def test_true_is_the_class_1():
    x, y = staircase()
    model = LifelongClassifier("task", experts="linear", repeats="learn")
    model.partial_fit(x, y > 90, classes=[0, 1])
    assert model.partial_fit(x, (y > 90).astype(object)).predict(rows([0, 19])).tolist() == [0, 1]


def test_numbers_in_an_array_of_strings_stay_numbers():
    x, y = staircase()
    x = x.assign(task=[f"{task:03}" for task in x.task], colour=["red", "blue"] * 100)
    strings = np.column_stack([x.task.tolist(), x.x, x.colour.tolist()])
    model = regress(strings, y, task=0)
    assert_allclose(model.predict(strings), regress(x, y).predict(x))
    assert model.tasks_[7] == "007"


def test_measurements_held_as_text_are_numbers():
    x, y = staircase()
    x["x"] = ["?", *map(str, x.x[1:])]
    assert regress(x, y).summary()["columns"]["x"] == "number"


def test_a_masked_cell_is_missing():
    x, y = staircase()
    masked = np.ma.masked_greater(x.to_numpy(), [99, 1])
    filled = masked.filled(np.nan)
    assert_array_equal(regress(masked, y, 0).predict(masked), regress(filled, y, 0).predict(filled))


def test_nested_cells_are_ignored_unless_they_are_needed():
    x, y = staircase()
    nested = pl.DataFrame(x.to_dict("list")).with_columns(both=pl.struct("task", "x"))
    model = regress(x, y)
    assert_array_equal(model.predict(nested), model.predict(x))
    with pytest.raises(InputError, match="a cell must hold one value"):
        regress(nested, y)


def test_a_lone_name_or_position_needs_no_list(tmp_path):
    x, y = staircase()
    regress(x.assign(code=x.task % 2), y, categorical=2).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.summary()["columns"]["code"] == "category"
    assert set(model.coefficients("19")["task"]) == {"19"}
    assert set(model.coefficients([("a", 1)])["task"]) == {("a", 1)}
