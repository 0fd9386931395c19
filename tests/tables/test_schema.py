"""One schema for files and frames: types, keys of several columns, and wide panels."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from headstart import LifelongRegressor, load
from headstart.cli import main
from headstart.errors import AmbiguityError, ColumnWarning, InputError
from headstart.tables.binding import bind, infer_schema, updated
from headstart.tables.frames import read_frame
from headstart.tables.keys import TaskKey
from tests.tables.helpers import read, save


def new(task="shop", **settings):
    return LifelongRegressor(task, experts="linear", random_state=0, **settings)


def shops(n_days=8, seed=0):
    rng, size = np.random.default_rng(seed), 6 * n_days
    table = pd.DataFrame(
        {
            "shop": np.repeat(list("abcdef"), n_days),
            "price": rng.uniform(1, 5, size).round(2),
            "day": np.tile(pd.date_range("2024-01-01", periods=n_days).strftime("%Y-%m-%d"), 6),
        }
    )
    level = np.repeat([40, 55, 48, 62, 51, 45], n_days)
    return table.assign(sales=(level - 4 * table.price + rng.normal(size=size)).round(2))


def split(table):
    return table.drop(columns="sales"), table.sales


COLUMNS = {
    "dates": lambda k: f"2024-01-{1 + k % 28:02}",
    "day first": lambda k: f"{1 + k % 28}/02/2024",
    "money": lambda k: f"${1000 + 37.5 * k:,.2f}",
    "percentages": lambda k: f"{k % 9}%",
    "weights": lambda k: f"{k % 7} kg",
    "gaps": lambda k: "?" if k % 5 == 0 else str(k % 9),
    "lap times": lambda k: f"0:01:{k:02}",
    "labels": lambda k: "uvw"[k % 3],
    "remarks": lambda k: f"note {k}",
    "once a task": lambda k: "" if k % 8 else "AB"[k // 8 % 2],
}


@pytest.mark.filterwarnings("ignore::headstart.errors.ColumnWarning")
@pytest.mark.parametrize("cell", COLUMNS.values(), ids=COLUMNS)
def test_text_is_typed_alike_in_a_file_and_in_a_frame(tmp_path, cell):
    text = shops().assign(x=list(map(cell, range(48)))).to_csv(index=False)
    columns, data = read(save(tmp_path, text))
    frame = read_frame(split(pd.read_csv(io.StringIO(text)))[0])
    schema = infer_schema(frame, task="shop")
    assert schema.specs == data.schema.specs
    for name, values in zip(schema.feature_names, bind(schema, frame, "").features, strict=True):
        assert values.tolist() == pytest.approx(
            [np.nan if x is None else x for x in columns[name]], nan_ok=True
        )


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3"],
        ["1", "2", "3", "4+"],
        ["2XL"],
        [*map(str, range(20)), "15A"],
        pd.Categorical(["2024-01-01", "2024-01-02"]),
    ],
)
def test_text_that_may_be_meant_as_labels_stays_labels(cells):
    frame = read_frame(pd.DataFrame({"x": cells}))
    assert infer_schema(frame).specs["x"].kind == "category"


def test_a_frames_text_that_has_two_readings_or_a_stray_word_is_refused():
    with pytest.raises(AmbiguityError) as caught:
        infer_schema(read_frame({"x": ["01/02/2024", "01/03/2024"]}))
    assert (caught.value.column, *caught.value.settings) == ("x", "categorical")
    with pytest.raises(InputError) as caught:
        infer_schema(read_frame({"x": [*(f"{k}.5" for k in range(30)), "about 3"]}))
    assert (caught.value.row, caught.value.value) == (30, "about 3")


def test_iso_dates_give_the_same_predictions_both_ways(tmp_path):
    path, model = save(tmp_path, shops().to_csv(index=False)), tmp_path / "model"
    flags = ["--task=shop", "--target=sales", "--experts=linear", f"--model={model}"]
    assert main(["learn", str(path), *flags]) == 0
    query = split(shops(10, seed=1))[0]
    expected = new().fit(*split(pd.read_csv(path))).predict(query)
    assert_allclose(load(model).predict(query), expected, rtol=1e-9)
    assert load(model).metadata_.get("tables", {}).keys() <= {"learned"}


def test_views_follow_the_order_of_the_table():
    x, y = split(shops().assign(kind=list("vu") * 24))
    model = new().fit(x, y)
    assert list(model.explain(x)) == ["base", "task", "price", "day", "kind"]
    table = model.coefficients("a")
    assert table["feature"][:3].tolist() == ["intercept", "price", "day"]
    assert table["coefficient"][1] == pytest.approx(-4, abs=0.5)


def test_an_array_after_a_frame_gets_scikit_learns_warning():
    x, y = split(shops())
    model = new().fit(x, y)
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        assert_array_equal(model.predict(x.to_numpy()), model.predict(x))


@pytest.mark.parametrize("target", [lambda t: t.sales, lambda t: t.sales.tolist()])
def test_the_target_is_no_feature(target):
    table = shops()
    with pytest.warns(ColumnWarning) as caught:
        model = new().fit(table, target(table))
    assert [warning.message.column for warning in caught] == ["sales"]
    x, y = split(table)
    assert_array_equal(model.predict(x), new().fit(x, y).predict(x))


@pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")
def test_distinct_text_is_learned_once_it_repeats():
    x, y = split(shops())
    x["product"] = [f"item {k}" for k in range(48)]
    model = new().fit(x, y)
    assert "product" not in model.summary()["columns"]
    model.predict(x.drop(columns="product"))
    assert updated(model.pipeline.schema, read_frame(x), y.to_numpy())[1] == []  # sent again
    x, y = split(shops(20, seed=1))
    x["product"] = ["item 0", "item 1"] * 60
    with pytest.warns(ColumnWarning):
        model.partial_fit(x, y + [0, 3] * 60)
    pair = model.predict(x[:2].assign(price=2.0))
    assert pair[1] - pair[0] == pytest.approx(3, abs=0.7)


@pytest.mark.parametrize(
    "given",
    [
        lambda x: pl.LazyFrame(x.to_dict("list")),
        lambda x: x.set_index(["shop", "day"]).assign(day=x.day.to_numpy()),
        lambda x: pytest.importorskip("duckdb").from_df(x),
    ],
    ids=["LazyFrame", "MultiIndex", "DuckDB"],
)
def test_other_libraries_tables_are_read(given):
    x, y = split(shops())
    model = new().fit(given(x), y.to_numpy())
    assert_array_equal(model.predict(given(x)), new().fit(x, y).predict(x))


def test_ids_come_back_in_their_own_columns_and_types():
    columns = {
        "text": np.array(["19", 'a,"b"\n', "19"], object),
        "number": np.array([7, 8, 8]),
        "date": np.array(["2024-01-01"] * 3, "M8[us]"),
        "boolean": np.array([True, False, True]),
    }
    key = TaskKey(tuple(columns), tuple(columns))
    labels = key.labels(list(columns.values()))
    assert len(set(labels)) == 3
    for name, column in key.columns(labels).items():
        assert_array_equal(column, columns[name], strict=True)
    assert key.label([column[1] for column in columns.values()]) == labels[1]
    untyped = TaskKey(("a", "b")).columns(["7,007"])
    assert [column.tolist() for column in untyped.values()] == [[7], ["007"]]


def stores():
    rng = np.random.default_rng(0)
    store, item, week = (x.ravel() for x in np.indices((6, 6, 4)))
    table = pd.DataFrame({"store": store, "item": [f"i{k}" for k in item], "year": 2024})
    sales = 50 + 6.0 * store - 4 * item + rng.normal(0, 0.5, len(table))
    return table.assign(week=week + 49, sales=sales.round(2)), (store == 5) & (item == 0)


@pytest.mark.parametrize("time", [None, ["year", "week"]])
def test_each_id_column_is_a_group_for_a_new_task(tmp_path, time):
    table, is_new = stores()
    model = new(["store", "item"], time=time).fit(*split(table[~is_new]))
    x, y = split(table[is_new])
    assert (model.n_tasks_, model.tasks_[0]) == (35, ("0", "i0"))
    assert_allclose(model.predict(x), y, atol=4)

    path, saved = save(tmp_path, table[~is_new].to_csv(index=False)), tmp_path / "model"
    flags = ["--task=store,item", "--target=sales", "--experts=linear", f"--model={saved}"]
    assert main(["learn", str(path), *flags, *["--time=year,week"] * bool(time)]) == 0
    assert_allclose(load(saved).predict(x), model.predict(x), rtol=1e-9)
    assert main(["learn", str(save(tmp_path, table[is_new].to_csv(index=False))), flags[-1]]) == 0
    assert load(saved).forget((5, "i0")).tasks_ == model.tasks_
    assert load(saved).coefficients([(5, "i0")])["store"][0] == 5


@pytest.mark.parametrize(("index", "across"), [("shop", "day"), ("day", "shop")])
def test_a_wide_panel_is_read_as_the_long_one(tmp_path, index, across):
    long = shops().drop(columns="price").drop(3)
    wide = long.pivot(index=index, columns=across, values="sales").assign(Total=1.0)
    expected = read(save(tmp_path, long.to_csv(index=False)), time="day")[0]
    columns, data = read(save(tmp_path, wide.to_csv()), time="day")
    assert columns == expected
    assert read(tmp_path / "table.csv", data.schema, task=None, target=None)[0] == expected
    forecasts = [new(time="day").fit(*given).forecast(2) for given in ([wide], split(long))]
    assert_allclose(forecasts[0]["prediction"], forecasts[1]["prediction"])


@pytest.mark.parametrize("headers", ["1990,1991", "X1990,X1991", "1990 [YR1990],1991 [YR1991]"])
def test_columns_beside_the_periods_describe_their_tasks(tmp_path, headers):
    columns, _ = read(save(tmp_path, f"shop,size,{headers}\na,7,2,3\nb,8,..,4\n"), time="year")
    assert columns == {
        "shop": [*"aab"],
        "size": [7, 7, 8],
        "year": [1990, 1991, 1991],
        "y": [2, 3, 4],
    }


@pytest.mark.parametrize("command", ["learn --model=model", "evaluate"])
def test_a_mistyped_year_is_named_by_its_line(tmp_path, monkeypatch, capsys, command):
    monkeypatch.chdir(tmp_path)
    table = shops()
    table.loc[11, "day"] = "2204-01-04"
    table.to_csv("sales.csv", index=False)
    line = f"{command} sales.csv --task=shop --target=sales --time=day --experts=linear".split()
    assert main(line) == 1
    assert "line 13" in capsys.readouterr().err
    assert main([*line, "--no-strict"]) == 0


def test_thirteen_periods_have_their_season():
    times = [100 * year + period for year in (2022, 2023, 2024) for period in range(1, 14)]
    model = new(None, time="t").fit({"t": times}, [100 + 10 * (t % 100 == 1) for t in times])
    assert model.time_summary()["seasons"] == [13]
    assert model.forecast(2)["time"].tolist() == [202501, 202502]


def test_one_odd_label_is_named_when_a_forecast_needs_its_column():
    table = shops().drop(columns="price").assign(region=["east"] * 24 + ["west"] * 24)
    table.loc[10, "region"] = "EAST"
    with pytest.raises(InputError, match=r"'b'.*'EAST'.*'east'") as caught:
        new(time="day").fit(*split(table)).forecast(1)
    assert caught.value.column == "region"
