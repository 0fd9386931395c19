"""Tables as people really have them, under the default settings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import nbinom

from headstart import LifelongClassifier, LifelongRegressor, load
from headstart.errors import InputError
from headstart.predict.families.base import Belief
from headstart.predict.families.count import Count
from headstart.predict.hierarchical import model as loop
from headstart.predict.preprocessing.rows import Rows
from tests.predict.samples import rmse

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of odd rows, tested elsewhere


def fitted(x, y, **settings):
    return LifelongRegressor(task="task", random_state=0, repeats="learn", **settings).fit(x, y)


def take(x, rows):
    return {name: column[rows] for name, column in x.items()}


def as_new(x):
    return x | {"task": x["task"] + 10**6}


def held(model, x, y, level=0.9):
    low, high = model.predict_interval(x, level)
    return np.mean((low <= y) & (y <= high))


def shops(n_tasks=40, n_rows=20, seed=0):
    rng, task = np.random.default_rng(seed), np.arange(n_tasks).repeat(n_rows)
    x = {"task": task, "x": rng.uniform(1, 5, len(task))}
    mean = rng.normal(50, 8, n_tasks)[task] - 4 * x["x"]
    return x, mean + rng.normal(size=len(task)), mean


def counts(n_tasks=60, n_rows=20):
    rng, task = np.random.default_rng(0), np.arange(n_tasks).repeat(n_rows)
    x = {"task": task, "x": rng.normal(size=len(task))}
    mean = np.exp(rng.normal(0.5, 0.6, n_tasks)[task] + 0.4 * x["x"])
    return x, rng.poisson(mean).astype(float), mean


@pytest.fixture(scope="module")
def clean():
    x, y, _ = shops()
    return fitted(x, y)


@pytest.mark.parametrize("family", ["auto", "count"])
def test_counts_in_proportion_to_a_power_of_a_long_tailed_feature(family):
    rng, task = np.random.default_rng(0), np.arange(80).repeat(10)
    x = {"task": task, "people": rng.lognormal(7, 1.3, 800)}
    mean = 0.05 * x["people"] ** 0.8 * rng.lognormal(0, 0.2, 80)[task]
    model = fitted(x, rng.poisson(mean), family=family)
    assert rmse(model.predict(x), mean) < 0.15 * mean.std()
    assert model.predict(as_new(x)).sum() == pytest.approx(mean.sum(), rel=0.1)
    assert max(model.variant_weights(), key=model.variant_weights().get) == "count/asinh"
    assert "asinh(people" in model.coefficients()["feature"][1]


@pytest.mark.parametrize("seed", range(12))
def test_no_prediction_lies_beyond_what_the_data_could_support(seed):
    rng = np.random.default_rng(seed)
    family = ["auto", "auto", "count", "positive", "gaussian", "robust"][seed % 6]
    task = rng.integers(rng.integers(4, 30), size=400)
    x = {"task": task, "a": rng.lognormal(0, 2, 400), "b": rng.standard_cauchy(400)}
    size = (
        x["a"] ** rng.uniform(0.3, 1) * rng.lognormal(0, 1, 30)[task] * rng.lognormal(0, 0.5, 400)
    )
    y = rng.poisson(size) if family == "count" or seed % 6 == 0 else size
    model = fitted(take(x, slice(200)), y[:200], family=family)
    for asked in x, as_new(x), x | {"a": 1e6 * x["a"], "b": -1e6 * x["b"]}:
        mean, (low, high) = model.predict(asked), model.predict_interval(asked)
        assert np.abs(mean).max() < 50 * y[:200].max()
        assert np.all(low <= high)
        assert family in ("gaussian", "robust") or min(mean.min(), low.min()) >= 0
    assert model.predict(as_new(take(x, slice(200)))).sum() < 3 * y[:200].sum()
    assert all(each.regret <= each.bound for each in model.certificate().regrets.values())


@pytest.mark.parametrize("variance", [0.1, 2.0, 8.0])
def test_a_very_uncertain_count_has_the_quantiles_of_a_lognormal_mixture(variance):
    rng, levels = np.random.default_rng(0), np.array([0.05, 0.5, 0.95])
    means = 1e4 * np.exp(rng.normal(-variance / 2, np.sqrt(variance), 40_000))
    drawn = nbinom.rvs(10, 10 / (10 + means), random_state=rng)
    belief = Belief(np.log([1e4]), np.array([variance]), np.zeros(1))
    scores, rows = np.array([[-1.645], [0.0], [1.645]]), Rows.of(np.zeros((1, 0)), np.zeros(1, int))
    found = Count(0.1, 10.0).quantiles(belief, rows, scores)[:, 0]
    assert_allclose([np.mean(drawn <= each) for each in found], levels, atol=0.025)


def test_whole_dollars_are_amounts():
    rng, task = np.random.default_rng(0), np.arange(120).repeat(3)
    size = rng.lognormal(15, 1, 120)[task]
    y, again = (np.round(size * rng.lognormal(0, 0.2, 360)) for _ in range(2))
    model = fitted(x := {"task": task, "year": np.tile([0, 1, 2], 120)}, y)
    assert model.family_ == "positive"
    assert 0.84 < held(model, x, again) < 0.96


@pytest.mark.parametrize("factor", [100, 10, 0, -1e4])
@pytest.mark.parametrize("row", [0, 200, 790])
def test_one_wild_target_in_a_table_moves_no_prediction(clean, row, factor):
    x, y, _ = shops()
    y[row] *= factor
    model = fitted(x, y)
    assert model.family_ == "gaussian"
    assert model.n_rows_ == 800
    assert np.abs(model.predict(x) - clean.predict(x)).max() < 1


@pytest.mark.parametrize("step", [1, 6])
@pytest.mark.parametrize("row", [0, 1, 5])
def test_one_wild_target_of_a_new_task_is_set_aside_however_its_rows_come(row, step):
    x, y, mean = shops(41)
    y[800 + row] *= 100
    model = fitted(take(x, slice(800)), y[:800])
    for first in range(800, 806, step):
        model.partial_fit(take(x, slice(first, first + step)), y[first : first + step])
    assert np.abs(model.predict(x) - mean)[800:].max() < 2
    assert model.rows_seen(x)[-1] == 6


def test_a_sudden_fall_within_the_usual_range_is_no_slip():
    x, y, mean = shops()
    model = fitted(x, y).partial_fit(take(x, slice(1)), mean[:1] - 15)
    assert model.predict(x)[0] < mean[0] - 0.5


def test_a_task_that_really_moves_or_lies_far_away_is_learned():
    x, y, _ = shops()
    model = fitted(x, y, strict=False).partial_fit(
        {"task": [99] * 4, "x": [2.0] * 4}, [900, 901, 899, 900]
    )
    assert model.predict({"task": 99, "x": 2.0})[0] == pytest.approx(900, rel=0.05)
    for _ in range(20):
        model.partial_fit({"task": 0, "x": 3.0}, [500.0])
    assert model.predict({"task": 0, "x": 3.0})[0] > 200


@pytest.mark.parametrize("slip", [-1, 7.5, 500])
def test_a_slip_among_counts_changes_neither_the_family_nor_the_work(slip, monkeypatch):
    x, y, _ = counts()
    model = fitted(x, y)
    before, others = model.predict(x), x["task"] != 3
    with monkeypatch.context() as patch:
        patch.setattr(loop, "refitted", None)
        model.partial_fit({"task": 3, "x": 0.0}, [slip])
    assert_allclose(model.predict(x)[others], before[others], rtol=0.02)
    y[70] = slip
    for each in model, fitted(x, y):
        assert each.family_ == "count"
        assert each.predict_interval(x)[0].min() == 0
        assert np.abs(each.predict(x) / before - 1)[~others].max() < 0.35


def test_a_task_that_is_really_negative_is_not_held_at_zero():
    x, y, _ = counts()
    model = fitted(x, y).partial_fit({"task": [99] * 4, "x": [0.0] * 4}, [-20, -21, -19, -20])
    asked = {"task": [99, 3], "x": [0.0, 0.0]}
    assert model.predict(asked)[0] < -10
    assert model.predict_interval(asked)[0][0] < -15
    assert model.predict_interval(asked)[0][1] >= 0


def test_a_column_that_was_all_but_constant_does_not_upset_a_new_task():
    rng, task = np.random.default_rng(0), np.arange(40).repeat(10)
    x = {"task": task, "x": 1e-6 * (np.arange(400) == 17)}
    model = fitted(x, 10 + rng.normal(size=400))
    new = {"task": np.full(10, 99), "x": np.full(10, 500.0)}
    assert_allclose(model.predict(new), 10, atol=3)
    assert_allclose(model.partial_fit(new, 10 + rng.normal(size=10)).predict(new), 10, atol=1.5)


@pytest.mark.parametrize("family", ["auto", "count"])
def test_six_zeros_leave_room_for_more(family):
    model = fitted({"task": [0] * 6}, [0] * 6, family=family)
    low, high = model.predict_interval({"task": [0]}, 0.999)
    assert low[0] == 0 < high[0]


def test_a_new_task_among_five_is_within_its_interval_nine_times_in_ten():
    shares = []
    for seed in range(40):
        x, y, _ = shops(205, 6, seed)
        model = fitted(take(x, slice(30)), y[:30], experts="linear")
        shares.append(held(model, take(x, slice(30, None)), y[30:]))
    assert 0.86 < np.mean(shares) < 0.95


def test_a_feature_that_is_missing_for_the_first_time_widens_the_interval(clean):
    x, y, _ = shops()
    assert 0.85 < held(clean, x | {"x": np.full(800, np.nan)}, y) < 0.99


def test_tasks_are_drawn_together_through_a_level_that_they_share():
    rng, (day, task) = np.random.default_rng(0), np.divmod(np.arange(40 * 60), 40)
    y = 50 + rng.normal(0, 3, 60)[day] + rng.normal(0, 5, 40)[task] + rng.normal(0, 2, 2400)
    model = fitted({"task": task, "day": day}, y, groups=["day"])
    totals = model.sample({"task": task[:40], "day": np.full(40, 99)}, random_state=0).sum(axis=1)
    assert totals.std() == pytest.approx(np.hypot(40 * 3, 2 * np.sqrt(40)), rel=0.2)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_draws_classes_as_often_as_it_predicts_them(n_classes):
    x, y, _ = shops(n_rows=10)
    labels = np.array(["a", "b", "c"])[np.digitize(y, [35, 45][: n_classes - 1])]
    model = LifelongClassifier(task="task", random_state=0).fit(x, labels)
    asked = take(x, slice(0, 400, 20))
    drawn = model.sample(asked, 2000, random_state=0)[:, :, None] == model.classes_
    assert_allclose(drawn.mean(axis=0), model.predict_proba(asked), atol=0.08)
    assert model.sample(asked, 5, noise=False).shape == (5, 20, n_classes)


def with_hidden_cause(family):
    """Return a table whose mean also depends on something that only an outside model knows."""
    rng, (x, _, mean) = np.random.default_rng(1), shops(60, 12)
    mean = mean + 4 * rng.normal(size=720)
    if family == "classes":
        mean = 1 / (1 + np.exp((38 - mean) / 3))
        return x, rng.random(720) < mean, mean
    return x, rng.poisson(mean) if family == "count" else mean + rng.normal(size=720), mean


def outside_error(family, x, y, **settings):
    old, new = take(x, slice(600)), take(x, slice(600, None))
    if family == "classes":
        model = LifelongClassifier(task="task", random_state=0, **settings).fit(old, y[:600])
        return model, rmse(model.predict_proba(new)[:, 1], y[600:])
    model = fitted(old, y[:600], family=family, **settings)
    return model, rmse(model.predict(new), y[600:])


@pytest.mark.parametrize("family", ["auto", "count", "classes"])
def test_an_outside_column_is_followed_if_it_is_right_and_ignored_if_it_is_junk(family):
    (x, y, mean), rng = with_hidden_cause(family), np.random.default_rng(2)
    model, error = outside_error(family, x | {"erp": mean}, y, outside=["erp"])
    assert error < 1.03 * rmse(mean[600:], y[600:].astype(float))
    against = model.certificate().regrets["erp"]
    assert against.n_rounds > 500
    assert against.regret <= against.bound

    alone = outside_error(family, x, y)[1]
    for junk in rng.permutation(mean), 1e9 * rng.normal(size=720), np.full(720, "n/a"):
        assert outside_error(family, x | {"erp": junk}, y, outside="erp")[1] < 1.02 * alone


def test_a_gap_or_a_slip_in_a_good_outside_column_leaves_the_row_to_the_others(tmp_path):
    x, y, mean = with_hidden_cause("auto")
    erp = np.where(np.arange(720) % 4, mean, np.nan)
    fitted(x | {"erp": erp}, y, outside=["erp"]).save(tmp_path / "model")
    model, alone = load(tmp_path / "model"), fitted(x, y).predict(x)
    assert model.certificate().regrets["erp"].n_rounds <= 540
    for junk in np.nan, 1e9, -999:
        asked = x | {"erp": np.full(720, junk)}
        assert_allclose(model.predict(asked), alone, atol=1.5)
        assert 0.85 < held(model, asked, y) < 0.98
    assert 0.85 < held(model, x | {"erp": mean}, y) < 0.95
    with pytest.raises(InputError) as refusal:
        LifelongClassifier(outside="erp").fit({"erp": [0.5] * 3}, [0, 1, 2])
    assert "outside" in refusal.value.settings
