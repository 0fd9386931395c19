"""Faults that are common in other tools, each with its right result."""

import copy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from headstart import LifelongClassifier, LifelongRegressor, load
from headstart.errors import InputError
from headstart.predict.hierarchical import reservoir as sample
from headstart.predict.hierarchical.refit import Refit
from tests.predict.samples import fitted, messy, random_slopes, rmse, rows, staircase


@pytest.fixture(scope="module", params=["all", "linear"])
def original(request):
    return fitted(*staircase(), experts=request.param)


@pytest.fixture
def model(original):
    return copy.deepcopy(original)


def test_known_tasks_get_their_own_level(model):
    assert_allclose(model.predict(rows([0, 19])), [0, 190], atol=1)


@pytest.mark.parametrize("level", [300, 1e6])
def test_two_rows_teach_a_new_task_without_a_refit(model, level, monkeypatch):
    monkeypatch.delattr(Refit, "apply")
    model.partial_fit(rows([77, 77]), [level, level])
    assert model.predict(rows(77))[0] == pytest.approx(level, rel=0.01)


def test_an_unknown_task_gets_the_population_and_a_wide_interval(model):
    asked = rows(["new", "new", 3], x=[0.0, 2.0, 0.0])
    prediction, (low, high) = model.predict(asked), model.predict_interval(asked)
    assert prediction[0] == pytest.approx(95, abs=10)
    assert prediction[1] - prediction[0] == pytest.approx(2, abs=1)
    assert high[0] - low[0] > 20 * (high[2] - low[2])
    assert model.rows_seen(asked).tolist() == [0, 0, 10]


def test_one_task_has_many_spellings_before_and_after_saving(model, tmp_path):
    model.save(tmp_path / "model")
    for each in (model, load(tmp_path / "model")):
        for spelling in (19, "19", 19.0, np.int64(19)):
            asked = pd.DataFrame({"task": [spelling], "x": [0.0]})
            assert each.predict(asked) == model.predict(rows(19))
            assert each.rows_seen(asked) == 10


def test_leading_zeros_make_another_task(model):
    model.partial_fit(rows(["007", "007"]), [150, 150])
    assert_allclose(model.predict(rows(["007", "7"])), [150, 70], atol=1.5)


@pytest.mark.parametrize("extra", ["none", "copy", "constant", "one-hot"])
def test_alike_tasks_and_redundant_columns_give_the_pooled_fit(extra):
    x, y = random_slopes(n_tasks=20, spread=0.0)
    design = np.column_stack([np.ones(len(y)), x.x0, x.x1])
    kind = np.arange(len(y)) % 3
    columns = {
        "none": {},
        "copy": {"again": x.x0},
        "constant": {"same": 7.3},
        "one-hot": {f"is_{k}": kind == k for k in range(3)},
    }
    x = x.assign(**columns[extra])
    pooled = design @ np.linalg.lstsq(design, y)[0]
    alone = [
        d @ np.linalg.lstsq(d, t)[0]
        for d, t in zip(np.split(design, 20), np.split(y, 20), strict=True)
    ]
    assert rmse(fitted(x, y).predict(x), pooled) < rmse(np.ravel(alone), pooled) / 2


def test_a_missing_feature_is_learned_around(model):
    model.partial_fit(rows([3, 4], x=[np.nan, 1.0]), [30, 41])
    assert_allclose(model.predict(rows([3, 4, 5], x=[np.nan, 1.0, np.nan])), [30, 41, 50], atol=1.5)


@pytest.mark.parametrize(
    ("table", "target", "message"),
    [
        (rows(["a", "b"]), [1, np.nan], "target y is missing .* row 1"),
        (rows(["a", None]), [1, 2], "'task' is missing in row 1"),
        (rows(["a", "b"], x=[0, np.inf]), [1, 2], "'x' has inf in row 1"),
        (rows(["a", "b"], x=np.array([0, "low"], object)), [1, 2], "row 1.*'x'.*'low'"),
        (rows(["a", "b"]), [1, 2, 3], "X has 2 rows"),
        (rows(["a", "b"]).drop(columns="x"), [1, 2], "lacks .* 'x'"),
    ],
)
def test_bad_rows_are_named_and_harm_nothing(model, original, table, target, message):
    with pytest.raises(InputError, match=message):
        model.partial_fit(table, target)
    assert model.summary() == original.summary()
    assert_array_equal(model.predict(rows([3, "a"])), original.predict(rows([3, "a"])))


@pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")
def test_an_interrupted_call_leaves_the_model_as_it_was(monkeypatch):
    x, y = messy(400)
    x.loc[200:, "colour"], x.loc[300:, "task"] = "pink", 50
    model, untouched = fitted(x[:100], y[:100]), fitted(x[:100], y[:100])
    refitted, calls = Refit.apply, []

    def fail_the_second_time(refit, *given):
        calls.append(refit)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return refitted(refit, *given)

    monkeypatch.setattr(Refit, "apply", fail_the_second_time)
    with pytest.raises(KeyboardInterrupt):
        model.predict_then_learn(x[100:], y[100:])
    for each in (model, untouched):
        each.partial_fit(x[100:150], y[100:150])
    assert model.summary() == untouched.summary()
    assert_array_equal(model.predict(x), untouched.predict(x))


@pytest.mark.parametrize(("times", "plus"), [(1e6, 0), (1, 1e9), (1e-9, 0)])
@pytest.mark.parametrize("table", [staircase, messy])
def test_units_do_not_matter(table, times, plus):
    """Where 0 lies matters to a log link, so a shift is tried under the identity link alone."""
    x, y = table()
    family = "gaussian" if plus else "auto"
    plain = fitted(x, y, family=family)
    moved = x.assign(x=x.x * times + plus)
    assert_allclose(fitted(moved, y, family=family).predict(moved), plain.predict(x), atol=1e-4)
    other = fitted(x, y * times + plus, family=family)
    assert_allclose((other.predict(x) - plus) / times, plain.predict(x), atol=1e-4)
    high = other.predict_interval(x)[1]
    assert_allclose((high - plus) / times, plain.predict_interval(x)[1], atol=1e-2)


def test_training_on_other_column_orders_and_constants_changes_nothing():
    x, y = random_slopes(n_features=6)
    y = y + 2 * (x.x0 * x.x1 > 0)
    other = x[x.columns[::-1]].assign(same=4.0)
    assert_allclose(fitted(other, y).predict(other), fitted(x, y).predict(x), atol=1e-5)


def test_column_order_and_batch_size_do_not_matter():
    x, y = messy()
    model = fitted(x, y)
    x.loc[::7, "colour"] = "never seen"
    together = model.predict(x)
    assert np.isfinite(together).all()
    assert_array_equal(model.predict(x[["colour", "x", "task"]].assign(note="extra")), together)
    alone = [model.predict(x[i : i + 1])[0] for i in range(30)]
    assert_allclose(alone, together[:30], rtol=1e-10)


@pytest.mark.parametrize("experts", ["all", "linear"])
def test_a_new_category_is_learned_in_its_task_and_then_shared(experts):
    x, y = staircase(rows_a_task=40)
    model = fitted(x.assign(colour="red"), y, experts=experts)
    model.partial_fit(rows([1, 1], colour="blue"), [35, 35])
    assert model.predict(rows(1, colour="blue"))[0] == pytest.approx(35, abs=2)
    tasks = np.arange(2, 12)
    model.partial_fit(rows(tasks, colour="blue"), 10 * tasks + 25)
    assert_allclose(model.predict(rows([15, 15], colour=["blue", "red"])), [175, 150], atol=2)


def test_five_zeros_lower_a_new_tasks_chance_without_ruling_it_out():
    x, y = random_slopes()
    model = LifelongClassifier(task="task", random_state=0).fit(x, (y > 1).astype(int))
    new = x[:5].assign(task="new")
    chance = model.partial_fit(new, [0] * 5).predict_proba(new)[:, 1]
    assert np.all((chance > 0) & (chance < 1))
    assert chance.mean() < np.mean(y > 1)


RESUME = """
import sys, numpy, headstart
from tests.predict.samples import messy
x, y = messy(400)
model = headstart.load(sys.argv[1]).partial_fit(x[150:], y[150:])
numpy.save(sys.argv[2], [model.predict(x), *model.predict_interval(x)])
"""


def test_saving_halfway_changes_nothing(tmp_path, pytestconfig):
    x, y = messy(400)
    model = fitted(x[:150], y[:150])
    model.save(tmp_path / "half")
    command = [sys.executable, "-c", RESUME, tmp_path / "half", tmp_path / "out.npy"]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath)
    unsaved = fitted(x[:150], y[:150]).partial_fit(x[150:], y[150:])
    expected = [unsaved.predict(x), *unsaved.predict_interval(x)]
    assert_array_equal(np.load(tmp_path / "out.npy"), expected)


def size_without_hashes(model, path):
    model.save(path)
    return path.stat().st_size - 12 * model.n_rows_


def test_a_linear_model_grows_only_by_its_rows_hashes(tmp_path):
    small, large = (
        size_without_hashes(fitted(*staircase(rows_a_task=n), experts="linear"), tmp_path / str(n))
        for n in (10, 10_000)
    )
    assert large < 1.1 * small


@pytest.mark.parametrize("experts", ["all", "linear"])
@pytest.mark.parametrize("wild_task", [0, 20])
@pytest.mark.parametrize("fault", ["one target", "typo", "all targets", "one feature", "features"])
@pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")
def test_one_tasks_extremes_do_not_spoil_the_others(fault, wild_task, experts):
    x, y = random_slopes(rows_a_task=16)
    asked = (np.arange(len(y)) % 16 >= 5) & (x.task >= 30)
    clean = fitted(x[~asked], y[~asked], experts=experts)
    wild_x, wild_y, wild = x.copy(), y.copy(), np.flatnonzero(x.task == wild_task)
    if "feature" in fault:
        wild_x.loc[wild if fault == "features" else wild[:1], "x0"] *= 1e12
    elif fault == "typo":
        wild_y[wild[3]] = 150
    else:
        wild_y[wild if fault == "all targets" else wild[:1]] *= 1e12
    model = fitted(wild_x[~asked], wild_y[~asked], experts=experts)

    error = rmse(model.predict(x[asked]), y[asked])
    assert error < 1.08 * rmse(clean.predict(x[asked]), y[asked])
    widths = [np.mean(np.diff(m.predict_interval(x[asked]), axis=0)) for m in (model, clean)]
    assert widths[0] == pytest.approx(widths[1], rel=0.25)


def logistic_table(n_rows, log_odds):
    rng = np.random.default_rng(0)
    task, x = rng.integers(50, size=n_rows), rng.normal(size=n_rows)
    chance = 1 / (1 + np.exp(-log_odds - x - 0.5 * rng.normal(size=50)[task]))
    return rows(task, x), (rng.uniform(size=n_rows) < chance).astype(int), chance


@pytest.mark.parametrize(("experts", "thinned"), [("all", 0), ("linear", 0), ("linear", 1)])
def test_a_table_sorted_by_class_is_learned(experts, thinned, monkeypatch):
    if thinned:
        monkeypatch.setattr(sample, "MOST_ROWS", 3000)
    x, y, chance = logistic_table(10_000, 0.0)
    order = np.argsort(y, kind="stable")
    model = LifelongClassifier(task="task", experts=experts, random_state=0)
    model.fit(x.iloc[order], y[order])
    assert rmse(model.predict_proba(x)[:, 1], chance) < 0.15
    assert_array_equal(model.rows_seen(x), x.groupby("task").x.transform("size"))


def test_a_rare_class_is_predicted_at_its_rate():
    x, y, _ = logistic_table(30_000, -7.0)
    model = LifelongClassifier(task="task", experts="linear", random_state=0).fit(x, y)
    assert model.predict_proba(x)[:, 1].mean() == pytest.approx(y.mean(), rel=0.15)


def test_a_linear_classifier_lets_go_of_its_rows(tmp_path):
    sizes = []
    for n in (1000, 20_000):
        x, y, _ = logistic_table(n, 0.0)
        model = LifelongClassifier(task="task", experts="linear").fit(x, y)
        sizes.append(size_without_hashes(model, tmp_path / str(n)))
    assert sizes[1] < sizes[0]


@pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")
def test_a_late_level_among_many_is_not_taken_for_its_tasks_level():
    x, y = staircase(rows_a_task=60)
    model = fitted(x.assign(kind=[f"k{i % 24}" for i in range(len(y))]), y, experts="linear")
    model.set_params(strict=False).partial_fit(rows([1, 1], kind="late"), [310, 310])
    assert_allclose(model.predict(rows([1, 1], kind=["k0", "late"])), [10, 310], atol=2)


def test_a_target_that_starts_constant_is_scored_once_it_varies():
    x, y = staircase()
    y[:130] = 0.0
    model = LifelongRegressor(task="task", family="gaussian", random_state=0)
    prediction, low, high = model.predict_then_learn(x, y)
    assert np.isnan(prediction[:131]).all()
    assert np.all(low[131:] < high[131:])
    assert model.certificate().n_rounds == 69
