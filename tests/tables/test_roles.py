"""Tasks, targets and features, in a first table and in those that follow it."""

from dataclasses import replace

import numpy as np
import pytest

from headstart.cli.flags import with_flags
from headstart.errors import LimitError
from headstart.tables.loading import open_for_predicting
from headstart.tables.options import FileOptions
from headstart.tables.readers import grid
from tests.tables.helpers import noted, read, refusal, save, save_column


def table(folder, **columns):
    rows = zip(*([name, *cells] for name, cells in columns.items()), strict=True)
    return save(folder, "\n".join(",".join(map(str, row)) for row in rows))


def test_task_ids_stay_text(tmp_path):
    path = table(tmp_path, shop=["007", "7", "7.0", "1.10", "1.1", "1e3"], sales=range(6))
    assert read(path)[0]["shop"] == ["007", "7", "7", "1.10", "1.1", "1e3"]


def test_na_is_a_task_only_among_codes(tmp_path):
    assert read(table(tmp_path, shop=["EMEA", "NA"], sales=[2, 3]))[0]["shop"] == ["EMEA", "NA"]
    for gap in ("NA", ""):
        error = refusal(table(tmp_path, shop=["12", gap], sales=[2, 3]))
        assert (error.row, error.column) == (3, "shop")


def test_rows_with_no_target_are_dropped_and_counted(tmp_path):
    columns, data = read(table(tmp_path, shop=["a", "", "b", "c"], sales=[2, "NA", "", 3]))
    assert columns == {"shop": ["a", "c"], "y": [2, 3]}
    assert (data.n_rows, data.n_dropped) == (2, 2)


@pytest.mark.parametrize(
    ("targets", "flags", "classes", "y"),
    [
        ([0, 1, 2], {}, (), [0, 1, 2]),
        ([0, 1, 2], {"kind": "classification"}, (0, 1, 2), [0, 1, 2]),
        ([0, 1, 1], {"kind": "regression"}, (), [0, 1, 1]),
        (["0.0", "1.0", "1.0"], {}, (0, 1), [0, 1, 1]),
        (['"1,000"', 0, 0], {"decimal": "point"}, (), [1000, 0, 0]),
        (["TRUE", "FALSE", "TRUE"], {}, ("False", "True"), ["True", "False", "True"]),
        ([-1, 1, 1], {}, (-1, 1), [-1, 1, 1]),
        (["Yes", "No", "yes"], {}, ("No", "Yes"), ["Yes", "No", "Yes"]),
        (["no", "no", "no"], {}, ("no", "yes"), ["no", "no", "no"]),
        (["b", "a", "a"], {"classes": ("c",)}, ("a", "b", "c"), ["b", "a", "a"]),
    ],
)
def test_the_target_decides_the_kind_of_model(tmp_path, targets, flags, classes, y):
    columns, data = read(table(tmp_path, shop="aab", sales=targets), **flags)
    assert (data.schema.classes, columns["y"]) == (classes, y)


def test_later_targets_must_be_the_models_classes(tmp_path):
    known = read(table(tmp_path, shop="ab", sales=[0, 1]))[1].schema
    assert read(table(tmp_path, shop="abc", sales=["yes", "?", "FALSE"]), known)[0]["y"] == [1, 0]
    error = refusal(table(tmp_path, shop="ab", sales=[0, 2]), known)
    assert (error.row, error.value, *error.settings) == (3, "2", "classes")


def test_labels_that_look_alike_stay_apart_with_a_note(tmp_path):
    known = read(save_column(tmp_path, ["West", "East"]))[1]
    assert known.notes == []
    schema = replace(known.schema, known_labels={"x": ["West", "East"]})
    columns, data = read(save_column(tmp_path, ["WEST."]), schema)
    assert columns["x"] == ["WEST."]
    assert [(note.column, note.value) for note in data.notes] == [("x", ("West", "WEST."))]


def test_a_category_with_one_value_is_kept_with_a_note(tmp_path):
    columns, data = read(save_column(tmp_path, ["checked"] * 3))
    assert columns["x"] == ["checked"] * 3
    assert noted(data) == ["x"]


def test_ids_and_notes_are_left_out_unless_asked_for(tmp_path):
    path = save_column(tmp_path, [f"note {i}" for i in range(40)])
    assert read(path)[1].schema.named("distinct") == ["x"]
    assert read(path, category=("x",))[1].schema.named("category") == ["x"]


def test_flags_choose_columns_by_loose_names(tmp_path):
    path = table(tmp_path, shop="a", unit_price=[1], b=[2], c=[3], sales=[4])
    assert list(read(path, ignore=("Unit Price,b",))[0]) == ["shop", "c", "y"]
    assert list(read(path, features=("b",))[0]) == ["shop", "b", "y"]
    assert refusal(path, ignore=("d",)).column == "d"


def test_later_tables_are_read_as_the_first_was(tmp_path):
    first = table(
        tmp_path, shop="ab", zip=["007", "12"], code=[1, 2], w=["5 kg", "-9"], sales=[2, 3]
    )
    known = read(first, category=("code",), missing=("-9",))[1].schema

    later = table(
        tmp_path, W=["-9", "6 kg"], CODE=[3, 4], ZIP=[7, 8], new="xy", Shop="ab", sales=[0, 1]
    )
    columns, data = read(later, known, task=None, target=None)

    assert columns == {
        "shop": ["a", "b"],
        "zip": ["7", "8"],
        "code": ["3", "4"],
        "w": [None, 6],
        "y": [0, 1],
    }
    assert data.schema.classes == ()
    assert noted(data) == ["new"]
    pounds = table(tmp_path, shop="a", zip=[1], code=[1], w=["6 lb"], sales=[2])
    assert refusal(pounds, known).value == "6 lb"
    assert refusal(table(tmp_path, shop="a", zip=[1], sales=[2]), known).column == "code"


@pytest.mark.parametrize(
    "flags", [{"ignore": ("x",)}, {"category": ("x",)}, {"kind": "classification"}, {"target": "x"}]
)
def test_flags_cannot_change_how_a_model_reads(tmp_path, flags):
    path = save_column(tmp_path, ["1", "2"])
    assert f"--{next(iter(flags))}" in with_flags(refusal(path, read(path)[1].schema, **flags))


def test_an_empty_column_waits_for_its_first_values(tmp_path):
    known = read(save_column(tmp_path, ["", ""]))[1].schema
    columns, data = read(save_column(tmp_path, ["red", "blue"]), known)
    assert (columns["x"], data.schema.named("category")) == (["red", "blue"], ["x"])


def test_predicting_needs_no_target_and_finds_a_repeated_column(tmp_path):
    known = read(save(tmp_path, "shop,x,x,sales\na,1,2,3\n"))[1].schema
    with open_for_predicting(save(tmp_path, "x,x,shop\n4,5,b\n"), FileOptions(), known) as data:
        x = data.x(next(data.chunks()))
    assert {name: list(v) for name, v in x.items()} == {"shop": ["b"], "x": [4], "x (2)": [5]}


def test_rows_are_ordered_by_time_across_chunks_and_ties_keep_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "_CHUNK_ROWS", 7)
    days = np.random.default_rng(0).integers(1, 20, 40)
    path = table(tmp_path, shop="a" * 40, day=[f"{d} Mar 2024" for d in days], sales=range(40))
    columns, _ = read(path, order_by="day", ignore=("day",))
    assert columns["y"] == sorted(range(40), key=days.__getitem__)


@pytest.mark.parametrize(("cells", "row"), [(["1", ""], 3), (["a"], None)])
def test_ordering_needs_a_time_in_every_row(tmp_path, cells, row):
    error = refusal(save_column(tmp_path, cells), order_by="x")
    assert (error.column, error.row, *error.settings) == ("x", row, "order_by")


@pytest.mark.parametrize("width", [51, 20_001])
def test_too_many_columns_are_refused(tmp_path, width):
    with pytest.raises(LimitError):
        read(table(tmp_path, shop="a", sales=[2], **{f"x{i}": [1] for i in range(width)}))
