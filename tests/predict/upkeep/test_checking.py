"""A table that is far off is refused with its cause, and a change in the world is learned."""

import copy

import numpy as np
import pytest

from headstart import LifelongClassifier, LifelongRegressor
from headstart.errors import FarOffError, ShiftWarning
from tests.predict.samples import shops


def week(k, n_tasks=60):
    x, y = shops(n_tasks, 1, week=k)
    return x.assign(size=np.random.default_rng(k).choice(["S", "L"], n_tasks)), y


def taught(model, target=lambda y: y, n_weeks=10, n_tasks=60):
    for k in range(n_weeks):
        x, y = week(k, n_tasks)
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


def scaled(factor, rows=slice(None)):
    def change(x, y):
        y[rows] *= factor
        return x, y

    return change


def renamed(change):
    return lambda x, y: change(x.assign(shop="new " + x.shop), y)


def in_cents(x, y):
    return x.assign(price=100 * x.price), y


FAULTS = {
    "targets times 100": (scaled(100), "unit", []),
    "targets times 10": (scaled(10), "unit", []),
    "targets over 100": (scaled(0.01), "unit", []),
    "targets negated": (scaled(-1), "unit", []),
    "a region in cents": (scaled(100, slice(10)), "unit", []),
    "new shops in cents": (renamed(scaled(100)), "unit", []),
    "prices in cents": (in_cents, "unit", ["price"]),
    "new shops' prices in cents": (renamed(in_cents), "unit", ["price"]),
    "prices over 100": (lambda x, y: (x.assign(price=x.price / 100), y), "unit", ["price"]),
    "a share in percent": (lambda x, y: (x.assign(promo=100 * x.promo), y), "unit", ["promo"]),
    "an empty column": (lambda x, y: (x.assign(promo=np.nan), y), "empty", ["promo"]),
    "swapped ranges": (swapped("price", "idle"), "swap", ["idle", "price"]),
    "swapped in one range": (swapped("promo", "idle"), "swap", ["idle", "promo"]),
    "swapped with the target": (lambda x, y: (x.assign(price=y), x.price), "swap", ["price"]),
    "swapped categories": (swapped("shelf", "size"), "swap", ["shelf", "size"]),
    "targets in another order": (lambda x, y: (x, y[::-1]), "order", []),
}
CHANGES = {
    "a holiday": scaled(1.3),
    "a rush": scaled(4),
    "nearly closed": scaled(0.05),
    "closed": scaled(0),
    "a shift": lambda x, y: (x, y + 25),
    "a holiday that differs by shop": scaled(np.linspace(0.6, 1.9, 60)),
    "dearer": lambda x, y: (x.assign(price=2 * x.price), y - 4 * x.price),
    "larger shops": renamed(scaled(5)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_week_is_refused_with_its_cause(model, original, name):
    change, kind, columns = FAULTS[name]
    table = change(*week(10))
    with pytest.raises(FarOffError) as refusal:
        model.partial_fit(*table)
    [fault] = refusal.value.check.faults
    assert (fault.kind, sorted(fault.columns)) == (kind, columns)
    assert refusal.value.settings == {"strict": False}
    assert model.pipeline is original.pipeline
    assert model.check(*table).faults == [fault]


def test_without_strict_it_is_learned_with_a_warning(model):
    with pytest.warns(ShiftWarning):
        model.set_params(strict=False).partial_fit(*scaled(100)(*week(10)))
    assert [table["is_far_off"] for table in model.history_[-2:]] == [False, True]


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_in_the_world_is_learned_and_so_is_the_week_after(model, name):
    model.partial_fit(*CHANGES[name](*week(10))).partial_fit(*week(11))
    assert model.n_rows_ == 720


@pytest.mark.parametrize(("n_tasks", "n_weeks"), [(25, 1), (25, 6), (3, 8)])
def test_a_small_fleet_is_checked_too(n_tasks, n_weeks):
    model = taught(LifelongRegressor("shop", random_state=0), n_weeks=n_weeks, n_tasks=n_tasks)
    names = ["targets times 100", "targets over 100", "prices in cents"]
    for name in names + ["swapped ranges", "swapped in one range"] * (n_tasks * n_weeks > 100):
        with pytest.raises(FarOffError):
            model.partial_fit(*FAULTS[name][0](*week(10, n_tasks)))
    assert model.n_rows_ == n_tasks * n_weeks


def test_ordinary_weeks_are_learned_even_with_new_shops_and_a_shared_shock(model):
    rng = np.random.default_rng(0)
    for k in range(10, 40):
        x, y = week(k, n_tasks=50 + k)
        model.partial_fit(x, y + rng.normal())
    assert np.median([table["coverage"] for table in model.history_[-20:]]) > 0.85


def test_a_count_of_days_that_has_really_grown_is_no_change_of_unit():
    x, y = shops(20, 60)
    x["day"] = 2 + np.arange(1200) // 20
    y += x.day
    model = LifelongRegressor("shop", experts="linear").fit(x[:60], y[:60])
    assert not model.check(x[600:], y[600:]).is_far_off


def test_a_rare_flag_that_comes_on_everywhere_is_no_change_of_unit():
    (x, y), (later, truth) = shops(60, 20), shops(60, 1, week=1)
    model = LifelongRegressor("shop", experts="linear").fit(x.assign(strike=x.index == 5), y)
    assert not model.check(later.assign(strike=True), truth).is_far_off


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


def test_classes_that_are_turned_round_are_far_off_and_more_of_one_class_is_not():
    model = taught(LifelongClassifier("shop", experts="linear"), lambda y: y > 38)
    x, y = week(10)
    assert not any(model.check(x, y > cut).is_far_off for cut in (38, 28, 0))
    check = model.check(x, y <= 38)
    assert (check.is_far_off, check.metric, check.coverage) == (True, "log loss", None)
    assert check.surprising_rows[0].target != check.surprising_rows[0].prediction


def test_a_forecaster_checks_its_next_day():
    x, y = shops(20, 12)
    x["day"] = np.arange(240) // 20
    model = LifelongRegressor("shop", time="day", experts="linear").fit(x[:220], y[:220])
    with pytest.raises(FarOffError):
        model.partial_fit(x[220:], 100 * y[220:])
    assert model.partial_fit(x[220:], 2 * y[220:]).n_rows_ == 240


@pytest.mark.parametrize("rows", [slice(None), slice(5, 6)], ids=["table", "stream"])
def test_one_wild_target_is_learned_with_a_note(model, rows):
    x, y = scaled(1000, 5)(*week(10))
    with pytest.warns(ShiftWarning, match="shop-00005") as caught:
        model.partial_fit(x[rows], y[rows])
    assert [warning.message.value for warning in caught] == [y[5]]


def test_a_first_table_gets_that_note_unless_the_family_is_robust():
    x, y = scaled(1000, 45)(*shops(30, 10))
    with pytest.warns(ShiftWarning) as caught:
        LifelongRegressor("shop", experts="linear").fit(x, y)
    assert [warning.message.row for warning in caught] == [45]
    LifelongRegressor("shop", experts="linear", family="robust").fit(x, y)


def test_a_long_tail_is_no_typo():
    rng, model = np.random.default_rng(0), LifelongRegressor("shop", experts="linear")
    for k in range(12):
        x = shops(100, 4, week=k)[0]
        model.partial_fit(x, rng.lognormal(0, 1.5, 400) * (rng.random(400) < 0.1))
    assert model.n_rows_ == 4800


@pytest.mark.parametrize(
    "change",
    [
        {"shelf": "Top"},
        {"promo": np.nan},
        {"price": np.linspace(100, 500, 60)},
        {"price": [3.0] * 40 + [30.0] * 20},
    ],
)
def test_predicting_for_a_shifted_column_gets_a_note(model, change):
    with pytest.warns(ShiftWarning) as caught:
        model.predict(week(10)[0].assign(**change))
    assert [(x.filename, x.message.column) for x in caught] == [(__file__, *change)]


def test_a_few_gaps_and_new_levels_get_no_note(model):
    x = week(10)[0]
    x.loc[:5, "shelf"], x.loc[3:9, "promo"] = "floor", np.nan
    model.predict(x), model.predict(x[3:4])
    with pytest.warns(ShiftWarning, match="price"):
        model.predict(x[:1].assign(price=299))


def test_classes_cut_from_a_column_get_no_note_on_their_own_rows():
    x = shops(20, 15)[0][["shop", "price"]]
    classes = np.digitize(x.price, [2.3, 3.7])
    assert np.mean(LifelongClassifier("shop").fit(x, classes).predict(x) == classes) > 0.9
