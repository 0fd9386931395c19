"""No row is lost or counted twice: the same row counts once, and an equal one counts again."""

import copy
import pickle
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from headstart import LifelongClassifier, LifelongRegressor
from headstart.errors import InputError, RepeatError, RepeatWarning, ShiftWarning
from headstart.predict.overlap import _longest_runs
from headstart.storage.records import to_plain

N_SHOPS = 12


def week(k, n_shops=N_SHOPS, version=0):
    """A row for each shop. Another `version` has the same prices and other sales."""
    price = np.random.default_rng([1, k]).uniform(1, 5, n_shops).round(2)
    levels, noise = (np.random.default_rng(x).normal(size=n_shops) for x in (0, [2, k, version]))
    sales = (50 + 8 * levels - 4 * price + noise).round(3)
    shops = [f"s{shop}" for shop in range(n_shops)]
    return pd.DataFrame({"shop": shops, "week": k, "price": price, "sales": sales})


def weeks(*numbers, **options):
    return pd.concat([week(k, **options) for k in numbers], ignore_index=True)


def new(time=None, **settings):
    return LifelongRegressor("shop", time=time, experts="linear", random_state=0, **settings)


def learn(model, table, **options):
    unused = ["sales"] if model.time else ["sales", "week"]
    return model.partial_fit(table.drop(columns=unused), table.sales, **options)


def held(model):
    """Return the (task, week, sales) of a forecaster's rows."""
    panel, labels = model.pipeline.model.tasks.panel, model.pipeline.tasks.labels
    return Counter(
        zip([labels[t] for t in panel.task], panel.time[:, 0], panel.target, strict=True)
    )


def listed(table):
    return Counter(zip(table.shop, table.week, table.sales, strict=True))


@pytest.mark.parametrize("shuffled", [False, True])
def test_an_export_of_the_last_four_weeks_is_refused_or_counted_once(shuffled):
    model = learn(new(), weeks(0, 1, 2, 3))
    for k in range(4, 8):
        export = weeks(*range(k - 3, k + 1))
        export = export.sample(frac=1, random_state=k) if shuffled else export
        with pytest.raises(RepeatError) as refusal:
            learn(model.set_params(repeats="refuse"), export)
        assert refusal.value.value == 3 * N_SHOPS
        assert len(refusal.value.readings) == 2
        learn(model.set_params(repeats="skip"), export)
    assert model.n_rows_ == 8 * N_SHOPS


def test_a_table_sent_again_counts_once_unless_that_is_asked_for():
    model = learn(learn(new(), week(0)), week(1))
    with pytest.warns(RepeatWarning):
        mean, *_ = model.predict_then_learn(week(0)[["shop", "price"]], week(0).sales)
    assert (model.n_rows_, np.isnan(mean).all()) == (2 * N_SHOPS, True)
    assert learn(model.set_params(repeats="learn"), week(0)).n_rows_ == 3 * N_SHOPS


def test_rows_of_a_stream_are_known_when_a_table_brings_them_again():
    model, table = new(), weeks(0, 1)
    for row in range(len(table)):
        learn(model, table[row : row + 1])
    with pytest.raises(RepeatError):
        learn(model, weeks(0, 1, 2))


def test_a_corrected_table_is_not_learned_beside_the_wrong_one():
    model = learn(learn(new(), weeks(0, 1)), weeks(2, 3))
    partly = weeks(2, 3)
    partly.loc[3, "sales"] += 1
    for table in partly, weeks(2, 3, version=1):
        with pytest.raises(RepeatError):
            learn(model, table)


def measured(seed, n_rows=60):
    """Rows whose input has all its decimals."""
    rng = np.random.default_rng(seed)
    price, shop = rng.uniform(1, 5, n_rows), np.arange(n_rows) % N_SHOPS
    sales = 50 + shop - 4 * price + rng.normal(size=n_rows)
    return pd.DataFrame({"shop": shop, "week": 0, "price": price, "sales": sales})


@pytest.mark.parametrize("n_rows", [1, 2, 4])
def test_a_short_call_that_is_sent_again_counts_once(n_rows):
    for first, call in (
        (measured(0), measured(1)[:n_rows]),
        (weeks(*range(12)), week(12)[:n_rows]),
    ):
        model = learn(learn(new(), first), call)
        with pytest.warns(RepeatWarning):
            assert learn(model, call).n_rows_ == len(first) + n_rows


def test_a_stream_whose_target_stands_still_loses_no_row():
    model = learn(new(), measured(0).assign(price=2.0))
    for _ in range(3):
        learn(model, measured(0)[:1].assign(price=2.0))
    assert model.n_rows_ == 63


@pytest.mark.parametrize("n_corrected", [1, 3, 60])
def test_a_few_corrections_among_new_rows_are_refused(n_corrected):
    model, mended = learn(new(), measured(0)), measured(0)[:n_corrected]
    with pytest.raises(RepeatError) as refusal:
        learn(model, pd.concat([measured(1), mended.assign(sales=mended.sales + 1)]))
    assert refusal.value.value == n_corrected


def test_a_filled_in_mean_is_no_sign_of_a_correction():
    model = new()
    for seed in range(6):
        table = measured(seed)
        table.loc[[seed % 3, 20 + seed], "price"] = np.pi
        learn(model, table)
    assert model.n_rows_ == 360


def test_a_corrected_table_with_one_row_for_each_task_is_refused():
    model = learn(learn(learn(new(), week(0, 40)), week(1, 40)), week(2, 40))
    with pytest.raises(RepeatError):
        learn(model, week(2, 40, version=1))


def test_a_month_that_comes_round_again_is_no_correction():
    rng, model = np.random.default_rng(0), new()
    for month in range(8):
        inputs = {"shop": np.arange(40), "size": np.arange(40) ** 0.5, "month": [month % 6] * 40}
        model.partial_fit(inputs, rng.normal(size=40))
    assert model.n_rows_ == 320


@pytest.mark.parametrize("by_task", [False, True])
@pytest.mark.parametrize("n_levels", [1, 3])
def test_a_moving_window_of_discrete_rows_is_known_by_its_order(n_levels, by_task):
    rng, times = np.random.default_rng(0), np.arange(1200) // 20
    table = pd.DataFrame({"shop": np.arange(1200) % 20, "x": rng.integers(n_levels, size=1200)})
    table["y"] = rng.random(1200) < 0.2 + 0.2 * table.x
    first, second = (
        table[own].sort_values("shop", kind="stable") if by_task else table[own]
        for own in (times < 45, times >= 15)
    )
    model = LifelongClassifier("shop", experts="linear").fit(first[["shop", "x"]], first.y)
    with pytest.raises(RepeatError):
        model.partial_fit(second[["shop", "x"]], second.y)
    model.set_params(repeats="skip").partial_fit(second[["shop", "x"]], second.y)
    assert model.n_rows_ == 1200


def test_runs_match_a_search_of_every_length():
    rng = np.random.default_rng(0)
    for _ in range(200):
        n_old, n_new = rng.integers(0, 9), rng.integers(1, 9)
        inputs, targets = rng.integers(2, size=(2, n_old + n_new)).astype(np.uint64)
        rows = 2 * inputs + targets
        whole, partly = (
            [
                n
                for n in range(1, min(n_old, n_new) + 1)
                if (x[n_old - n : n_old] == x[n_old : n_old + n]).all()
            ]
            for x in (rows, inputs)
        )
        spans = np.array([[0, n_old, n_old + n_new]])
        (length,), (chance,) = _longest_runs(rows, inputs, spans, np.array([0.4]))
        assert length == max(whole, default=0)
        assert_allclose(chance, sum(0.4**n for n in partly if n >= length) if whole else 1)


def test_equal_rows_in_one_table_are_both_rows_each_time():
    twice = weeks(0, 0, 1)
    model = learn(new(repeats="skip"), twice)
    assert model.n_rows_ == 3 * N_SHOPS
    assert learn(model, pd.concat([twice, weeks(0, 2)])).n_rows_ == 5 * N_SHOPS


def doses(rng, n):
    """Every task gets the same five doses each time, and a whole response that follows them."""
    task, x = np.arange(n) // 5, np.arange(n) % 5
    return task, x, (7 * task - 4 * x + rng.normal(size=n)).round()


DISCRETE = {
    "coin": lambda rng, n: (np.zeros(n), np.zeros(n), rng.integers(2, size=n)),
    "rare": lambda rng, n: (np.arange(n), np.arange(n) ** 0.5, rng.random(n) < 0.03),
    "counts": lambda rng, n: (np.arange(n), np.ones(n), rng.poisson(1 + 20 * np.arange(n))),
    "doses": doses,
    "no noise": lambda rng, n: (x := rng.integers(3, size=n), x, 2 * x),
    "closed shops": lambda rng, n: (k := np.arange(n), k**0.5, rng.normal(9, 1, n) * (k % 4 > 0)),
}


@pytest.mark.parametrize("n_rows", [1, 10, 200])
@pytest.mark.parametrize("kind", DISCRETE)
def test_rows_that_are_equal_by_chance_all_count(kind, n_rows):
    rng, model = np.random.default_rng(0), new(family="gaussian")
    for _ in range(8):
        task, x, y = DISCRETE[kind](rng, n_rows)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ShiftWarning)
            model.partial_fit({"shop": task, "x": x}, y.astype(float))
    assert model.n_rows_ == 8 * n_rows


@pytest.mark.parametrize("inputs", [["price"], ["week"], []], ids=["price", "date", "none"])
def test_classes_that_come_again_are_known_by_their_inputs_or_as_a_whole(inputs):
    table = weeks(*range(6), n_shops=60)
    x, y = table[["shop", *inputs]], table.sales % 1 < 0.5
    model = LifelongClassifier("shop", experts="linear").fit(x[:240], y[:240])
    overlapping = slice(60 if inputs else 0, 300)
    with pytest.raises(RepeatError):
        model.partial_fit(x[overlapping], y[overlapping])
    model.set_params(repeats="skip").partial_fit(x[overlapping], y[overlapping])
    assert model.set_params(repeats="refuse").partial_fit(x[300:], y[300:]).n_rows_ == 360


def test_wide_rows_are_known_after_the_model_has_refitted():
    rng, model = np.random.default_rng(0), LifelongRegressor(experts="linear")
    x, y = rng.normal(size=(120, 210)), rng.normal(size=120)
    model.fit(x[:30], y[:30]).partial_fit(x[30:100], y[30:100])
    with pytest.raises(RepeatError):
        model.partial_fit(x, y)


@pytest.mark.parametrize("time", [None, "week"])
def test_an_export_after_an_erasure_counts_once_and_brings_nobody_back(time):
    model = learn(new(time), weeks(0, 1, 2)).forget("s3")
    with pytest.raises(RepeatError, match="s3"):
        learn(model, weeks(0, 1, 2, 3))
    with pytest.warns(RepeatWarning, match="s3"):
        learn(model.set_params(repeats="skip"), weeks(0, 1, 2, 3))
    learn(model, weeks(0, 1, 2, 3, 4).query("shop != 's3'"))
    assert (model.n_rows_, "s3" in model.tasks_) == (5 * (N_SHOPS - 1), False)
    assert learn(model, weeks(0, 1).query("shop == 's3'")).rows_seen(
        week(0)[3:4].drop(columns="sales" if time else ["sales", "week"])
    ) == [2]


def test_an_erased_task_leaves_nothing_in_the_fingerprints():
    def ledger(model):
        return pickle.dumps(to_plain(model.pipeline.ledger))

    tables = [weeks(0, 1), week(2), weeks(*range(3, 9)).query("shop == 's3'"), week(9)]
    model, never = new(), new()
    for table in tables:
        learn(model, table)
        if len(others := table.query("shop != 's3'")):
            learn(never, others)
    assert ledger(model) != ledger(never) == ledger(model.forget("s3"))


@pytest.fixture(scope="module")
def four_weeks():
    return learn(new("week"), weeks(0, 1, 2, 3).assign(channel="store"))


@pytest.fixture
def timed(four_weeks):
    return copy.copy(four_weeks)


def test_another_channel_on_the_same_days_never_erases_the_first(timed):
    store, web = weeks(0, 1, 2, 3), weeks(2, 3, version=1).assign(channel="web")
    with pytest.raises(RepeatError) as refusal:
        learn(timed, web)
    assert len(refusal.value.readings) == 2
    with pytest.warns(RepeatWarning):
        replaced = learn(copy.copy(timed).set_params(repeats="replace"), web)
    assert held(replaced) == listed(weeks(0, 1)) + listed(web)

    learn(timed.set_params(repeats="learn"), web).set_params(repeats="refuse")
    for version, channel in enumerate(["store", "web"]):  # channels are now known to share days
        learn(timed, week(4, version=version).assign(channel=channel))
    with pytest.warns(RepeatWarning):
        learn(timed, week(4, version=2).assign(channel="web"))
    assert held(timed) == listed(pd.concat([store, web, week(4), week(4, version=2)]))


@pytest.mark.parametrize("column", ["sales", "price"])
def test_the_right_table_corrects_a_wrong_one_that_came_after_it(timed, column):
    right, ahead = week(3).assign(channel="store"), week(4).assign(channel="store")
    before = timed.predict(ahead.drop(columns="sales"))
    with warnings.catch_warnings(action="ignore"):
        learn(timed.set_params(strict=False), right.assign(**{column: 100 * right[column]}))
    with pytest.warns(RepeatWarning):
        learn(timed.set_params(strict=True), right)
    assert timed.time_summary()["last_call"]["corrected"] == N_SHOPS
    assert_allclose(timed.predict(ahead.drop(columns="sales")), before, atol=0.05)


@pytest.mark.parametrize("with_next", [False, True])
def test_rows_sent_again_with_weight_0_are_taken_out(timed, with_next):
    table = weeks(*[2, 4][: 1 + with_next]).assign(channel="store")
    with pytest.warns(RepeatWarning):
        learn(timed, table, sample_weight=1.0 * (table.week == 4))
    assert held(timed) == listed(weeks(0, 1, 3, *[4] * with_next))


def test_without_time_such_rows_are_refused_since_they_cannot_be_taken_out():
    model, table = learn(new(repeats="skip"), weeks(0, 1)), weeks(1, 2)
    with pytest.raises(RepeatError):
        learn(model, table, sample_weight=1.0 * (table.week == 2))


def test_rows_from_before_the_window_are_refused_unless_an_export_has_only_grown(monkeypatch):
    monkeypatch.setattr("headstart.predict.forecasting.model.LEAST_WINDOW", 5)
    model = learn(new("week", season=None), weeks(*range(10, 20)))
    with pytest.raises(InputError) as refusal:
        learn(model, weeks(0, 1, 20))
    assert refusal.value.value == 2 * N_SHOPS
    with pytest.warns(RepeatWarning):
        assert learn(model, weeks(*range(10, 21))).n_rows_ == 11 * N_SHOPS


@pytest.mark.filterwarnings("ignore::headstart.errors.RepeatWarning")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("time", [None, "week"])
def test_after_any_history_the_model_holds_the_right_rows_or_is_unchanged(time, seed):
    rng, truth = np.random.default_rng(seed), weeks(0, 1)
    model = learn(learn(new(time), week(0)), week(1))
    erased, outcomes = [], Counter()
    for _ in range(24):
        step = rng.choice(["next", "overlap", "correct", "erase"], p=[0.2, 0.4, 0.3, 0.1])
        last = truth.week.max()
        if step == "erase":
            erased.append(rng.choice(model.tasks_))
            model.forget(erased[-1])
            truth = truth[truth.shop != erased[-1]]
            continue
        old = truth[truth.week > last - rng.integers(1, 4)].copy()
        fresh = week(last + 1)[lambda table: ~table.shop.isin(erased)]
        if step == "correct":
            old.loc[rng.random(len(old)) < 0.3, "sales"] += 0.5
        table = {"next": fresh, "overlap": pd.concat([old, fresh]), "correct": old}[step]
        skips = step == "overlap" and rng.random() < 0.7
        before = model.set_params(repeats="skip" if skips else "refuse").pipeline
        try:
            learn(model, table.sample(frac=1, random_state=rng))
        except RepeatError:
            assert model.pipeline is before
            assert (time, skips, step != "next") == (None, False, True)
            outcomes["refused"] += 1
            continue
        truth = pd.concat([truth, table]).drop_duplicates(["shop", "week"], keep="last")
        outcomes[step] += 1
        if time:
            assert held(model) == listed(truth)
        else:
            ledger = learn(new(), truth).pipeline.ledger
            assert sorted(model.pipeline.ledger.entries.rows.tolist()) == sorted(
                ledger.entries.rows.tolist()
            )
        seen = model.rows_seen(truth[model.feature_names_in_])
        assert (seen == truth.groupby("shop").shop.transform("size")).all()
        assert model.n_rows_ == len(truth)
    assert min(outcomes[x] for x in ("next", "overlap", "correct" if time else "refused")) > 0
