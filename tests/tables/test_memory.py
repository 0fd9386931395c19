"""Rows in the forms that Python programs hold them."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.dtypes import StringDType

from headstart import LifelongRegressor
from headstart.errors import InputError
from headstart.tables.frames import read_frame, warn_if_misaligned

X = {"shop": ["a", "a", "b", "b"], "price": [1.0, 2.0, None, 3.0], "kind": ["u", None, "v", "u"]}
Y = [5.0, 4.0, 9.0, 7.0]
ROWS = [
    {key: column[i] for key, column in X.items() if column[i] is not None} for i in range(len(Y))
]
TEXTS = {key: np.array(X[key], StringDType(na_object=None)) for key in ("shop", "kind")}


def fitted(x, task="shop"):
    return LifelongRegressor(task, experts="linear", random_state=0).fit(x, Y)


@pytest.mark.parametrize("x", [ROWS, X | TEXTS], ids=["dicts", "StringDType"])
def test_other_forms_give_the_same_model(x):
    assert fitted(x).predict(x).tolist() == fitted(X).predict(X).tolist()


def test_a_matrix_of_strings_is_read_whichever_type_it_has():
    cells = [["a", "1"], ["a", "2"], ["b", "1"], ["b", "3"]]
    old, new = np.array(cells), np.array(cells, StringDType())
    assert fitted(new, 0).predict(new).tolist() == fitted(old, 0).predict(old).tolist()


def test_lone_values_make_a_row_or_fill_a_column():
    model = fitted(X)
    assert model.predict(ROWS[0]) == pytest.approx(model.predict(X)[:1])
    assert model.partial_fit(ROWS[0], 5.0).n_rows_ == 5
    assert read_frame({"shop": "ab", "price": [1, 2]}).columns[0].tolist() == ["ab", "ab"]
    with pytest.raises(InputError, match="row 1"):
        read_frame([ROWS[0], [1]])


@pytest.mark.parametrize(
    ("of_x", "of_y", "warns"),
    [
        ([2, 0, 1], [0, 1, 2], True),
        ([5, 6, 7], [5, 6, 9], True),
        ([2, 0, 1], [2, 0, 1], False),
        ([9, 5, 7], [0, 1, 2], False),
    ],
)
def test_indexes_that_disagree_get_a_warning(of_x, of_y, warns):
    x, y = pd.Series(1.0, of_x), pd.Series(1.0, of_y)
    for given in ({"X": x.to_frame(), "y": y}, {"X": {"a": x, "b": y}, "y": [1, 2, 3]}):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warn_if_misaligned(**given)
        assert [warning.filename for warning in caught] == [__file__] * warns
