"""What every kind of predictor promises, through the public interface alone.

tests/storage holds the contracts of saving that controllers and the published learners share.
"""

import pickle
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

from headstart import LifelongClassifier, LifelongRegressor, load
from headstart.cli import main
from tests.stored.make_d3ce1d6 import table


@dataclass
class Kind:
    """A kind of table, its target, and the settings that go with them."""

    shape: str
    target: str
    settings: dict = field(default_factory=dict)

    @property
    def has_classes(self):
        return self.target in ("busy", "grade")

    def rows(self, part):
        """Return a table as `pd.read_csv` would give it, with dates as text."""
        columns, targets = table(self.shape, part)
        x = pd.DataFrame(columns)
        if "day" in x:
            x["day"] = x.day.dt.strftime("%Y-%m-%d")
        y = targets[self.target]
        return x, np.where(y, "yes", "no") if self.target == "busy" else y

    def fit(self, x, y):
        estimator = LifelongClassifier if self.has_classes else LifelongRegressor
        return estimator("shop", random_state=0, **self.settings).fit(x, y)

    def answer(self, model, x):
        return model.predict_proba(x) if self.has_classes else model.predict(x)

    @cached_property
    def model(self):
        return self.fit(*self.rows("first"))

    @cached_property
    def query(self):
        return self.rows("query")[0]

    @cached_property
    def expected(self):
        return self.answer(self.model, self.query)

    def assert_same(self, answer, within):
        """The tolerance is a share of the answers' standard deviation."""
        assert_allclose(answer, self.expected, rtol=0, atol=within * self.expected.std())


KINDS = {
    "plain": Kind("static", "sales"),
    "linear": Kind("static", "sales", {"experts": "linear", "family": "gaussian"}),
    "robust": Kind("static", "spiky", {"family": "robust"}),
    "counts": Kind("static", "visits", {"family": "count"}),
    "positive": Kind("static", "spend", {"family": "positive"}),
    "binomial": Kind("trials", "bought", {"family": "binomial", "exposure": "offers"}),
    "groups": Kind("grouped", "sales", {"groups": ["region", "item"]}),
    "wide": Kind("wide", "sales"),
    "dates as a feature": Kind("timed", "sales"),
    "two classes": Kind("static", "busy"),
    "three classes": Kind("static", "grade"),
    "timed": Kind("timed", "sales", {"time": "day"}),
    "timed counts": Kind("timed", "visits", {"time": "day", "family": "count"}),
    "timed groups": Kind("timed_grouped", "sales", {"time": "day", "groups": ["region"]}),
    "timed classes": Kind("timed", "busy", {"time": "day"}),
}


def each_kind(where=lambda kind: True):
    chosen = [pytest.param(kind, id=name) for name, kind in KINDS.items() if where(kind)]
    return pytest.mark.parametrize("kind", chosen)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@each_kind()
def test_a_file_and_a_frame_give_the_same_model(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = kind.rows("first")
    x.assign(y=y).to_csv("first.csv", index=False)
    kind.query.to_csv("query.csv", index=False)
    pd.testing.assert_frame_equal(pd.read_csv("first.csv").drop(columns="y"), x)
    flags = [f"--{name}={value}" for name, value in kind.settings.items() if name != "groups"]
    flags += [f"--group={name}" for name in kind.settings.get("groups", ())]

    assert main(["learn", "first.csv", "--model=m", "--task=shop", "--target=y", *flags]) == 0
    assert main(["predict", "query.csv", "--model=m", "--out=out.csv"]) == 0
    written = pd.read_csv("out.csv")
    kind.assert_same(
        written.filter(like="probability_") if kind.has_classes else written.prediction, 1e-5
    )
    kind.assert_same(kind.answer(load("m"), kind.query), 1e-5)


@each_kind()
def test_units_and_the_order_of_columns_change_nothing(kind):
    """Rounding differs, and iterative fits stop a little apart, so this is to a thousandth."""
    x, y = kind.rows("first")
    unit = 1000.0 if kind.target in ("sales", "spiky", "spend") else 1

    def converted(x):
        return x.assign(price=x.price / 100)[x.columns[::-1]]

    model = kind.fit(converted(x), y if unit == 1 else y * unit)
    kind.assert_same(kind.answer(model, converted(kind.query)) / unit, 1e-3)


@each_kind()
def test_a_row_is_answered_the_same_in_any_company(kind):
    order = np.random.default_rng(0).permutation(len(kind.query))
    parts = [kind.query.iloc[rows] for rows in np.split(order, [1, 30])]
    answers = np.concatenate([kind.answer(kind.model, part) for part in parts])
    kind.assert_same(answers[order.argsort()], 1e-9)


@each_kind()
def test_the_order_of_the_rows_learned_hardly_matters(kind):
    """With a time, it does not matter at all. Without, experts are weighed as the rows arrive."""
    x, y = kind.rows("first")
    order = np.random.default_rng(0).permutation(len(y))
    answer = kind.answer(kind.fit(x.iloc[order], y[order]), kind.query)
    if "time" in kind.settings:
        kind.assert_same(answer, 1e-6)
    truth = kind.rows("query")[1]
    truth = truth[:, None] == kind.model.classes_ if kind.has_classes else truth
    assert rms(answer - kind.expected) < 0.4 * rms(kind.expected - truth)


@each_kind()
def test_a_file_or_a_pickle_carries_on_as_if_never_stored(kind, tmp_path):
    model = kind.fit(*kind.rows("first"))
    model.save(tmp_path / "model")
    copies = [load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    for copy in copies:
        assert_array_equal(kind.answer(copy, kind.query), kind.expected)
    for each in (model, *copies):
        each.partial_fit(*kind.rows("second"))
    for copy in copies:
        assert_array_equal(kind.answer(copy, kind.query), kind.answer(model, kind.query))
        assert copy.summary() == model.summary()


@each_kind()
def test_shares_add_up_to_the_prediction(kind):
    label = {"label": kind.model.classes_[0]} if kind.has_classes else {}
    shares = kind.model.explain(kind.query[::9], **label)
    expected = kind.expected[::9, 0] if kind.has_classes else kind.expected[::9]
    assert_allclose(sum(shares.values()), expected, rtol=0, atol=1e-8)


@each_kind(lambda kind: not kind.has_classes)
def test_intervals_quantiles_and_draws_are_of_one_distribution(kind):
    model, asked, levels = kind.model, kind.query[::25], [0.05, 0.5, 0.95]
    asked = pd.concat([asked, asked[:1].assign(shop="new")])
    quantiles = model.predict_quantiles(asked, levels).T
    assert_allclose(model.predict_interval(asked, 0.9), quantiles[[0, 2]], rtol=1e-9)

    draws = model.sample(asked, 10_000, random_state=0)
    assert np.all(np.abs(draws.mean(axis=0) - model.predict(asked)) < 0.08 * draws.std(axis=0))
    for level, quantile in zip(levels, quantiles, strict=True):  # whole numbers tie
        assert np.all(np.mean(draws < quantile, axis=0) < level + 0.03)
        assert np.all(np.mean(draws <= quantile, axis=0) > level - 0.03)


@each_kind(lambda kind: "time" in kind.settings)
def test_a_forecast_is_the_prediction_of_its_rows(kind):
    future = kind.rows("second")[0]
    made = pd.DataFrame(kind.model.forecast(3, future))
    made = made.assign(shop=made.task, day=pd.to_datetime(made.time).dt.strftime("%Y-%m-%d"))
    made = future.merge(made, on=["shop", "day"], validate="1:1")
    if kind.has_classes:
        assert_allclose(made.filter(like="probability_"), kind.model.predict_proba(future))
    else:
        assert_allclose(made.prediction, kind.model.predict(future))
        assert_allclose(made[["low", "high"]].T, kind.model.predict_interval(future))


def on_the_links_scale(kind, x):
    answer, family = kind.answer(kind.model, x), kind.settings.get("family")
    if kind.has_classes or family == "binomial":
        return logit(answer[:, 1] if kind.has_classes else answer / x.offers)
    return np.log(answer) if kind.model.family_ in ("count", "positive") else answer


@each_kind(lambda kind: kind.target != "grade")
def test_the_coefficient_of_a_straight_effect_is_the_slope_of_the_predictions(kind):
    """Predictions mix experts and average over a link, so they agree to a fifth, not exactly."""
    known = kind.query[kind.query.shop.isin(kind.model.tasks_)]
    cheap, dear = (on_the_links_scale(kind, known.assign(price=price)) for price in (2.0, 4.0))
    slopes = pd.DataFrame(kind.model.coefficients()).query("feature == 'price'")
    assert slopes.coefficient.mean() == pytest.approx(np.mean(dear - cheap) / 2, rel=0.2)


@each_kind(lambda kind: "groups" in kind.settings)
def test_group_effects_count_every_row_and_move_a_new_task(kind):
    x, group = kind.rows("first")[0], kind.settings["groups"][-1]
    effects = pd.DataFrame(kind.model.group_effects(group)).set_index("level")
    assert effects.n_rows.to_dict() == x[group].value_counts().to_dict()
    asked = kind.query.iloc[[0] * len(effects)].assign(shop="new", **{group: effects.index})
    moves = on_the_links_scale(kind, asked)
    assert rms(moves - moves.mean() - effects.effect + effects.effect.mean()) <= 0.3 * moves.std()
