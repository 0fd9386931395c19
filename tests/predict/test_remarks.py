"""A table in memory that is probably not what the user meant gets one warning."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from headstart import LifelongClassifier, LifelongRegressor, load
from headstart.errors import HeadstartWarning, InputError, MisalignedWarning
from tests.predict.samples import shops

X, Y = shops(30, 8)


def new(task="shop"):
    return LifelongRegressor(task, experts="linear", random_state=0)


def only_warning(call, *arguments, **keywords):
    with pytest.warns(HeadstartWarning) as caught:
        call(*arguments, **keywords)
    [warning] = caught
    assert warning.filename == __file__
    return warning.message


def test_a_sorted_frame_beside_an_unsorted_target_gets_a_warning():
    ordered, y = X.sort_values("price"), pd.Series(Y)
    assert isinstance(only_warning(new().fit, ordered, y), MisalignedWarning)
    assert only_warning(LifelongClassifier("shop").fit, ordered, y > 40).column == "y"
    aligned, weights = y.loc[ordered.index], pd.Series(np.ones(len(y)))
    assert only_warning(new().fit, ordered, aligned, weights).column == "sample_weight"


@pytest.mark.parametrize("kind", [float, "{:.5E}".format])
def test_rounded_ids_are_refused(kind):
    ids = [kind(4410020000000000000 + 10**12 * 4 * int(shop[5:])) for shop in X.shop]
    with pytest.raises(InputError) as caught:
        new().fit(X.assign(shop=ids), Y)
    assert caught.value.column == "shop"


def test_a_new_column_gets_a_warning_only_where_it_is_learned():
    model, wider = new().fit(X, Y), X.assign(rain=1.5, price=X.price + 0.01)
    model.predict(wider)
    assert only_warning(model.partial_fit, wider, Y).column == "rain"


def test_a_row_number_is_left_out(tmp_path):
    model, numbered = new(), X.assign(entry=np.arange(len(X)))
    assert only_warning(model.fit, numbered, Y).column == "entry"
    model.save(tmp_path / "model")
    for table in (X, X.assign(entry=10**6)):
        assert_array_equal(load(tmp_path / "model").predict(table), new().fit(X, Y).predict(X))


def test_a_count_that_the_target_follows_is_kept():
    day = np.arange(len(X))
    assert "day" in new().fit(X.assign(day=day), Y + 0.1 * day).summary()["columns"]
