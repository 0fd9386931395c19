"""Shares add up to what is served, and are the Shapley values that their definition gives."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit

from headstart import LifelongClassifier, LifelongRegressor
from headstart.errors import InputError
from headstart.predict.inspection import shapley as shares
from headstart.report import plot_explanation, plot_importances
from tests.predict.samples import shops

RNG = np.random.default_rng(0)
X, Y = shops(40, 15)
X = X.assign(trials=RNG.integers(20, 40, len(X)), day=np.arange(len(X)) // 40)
X = X.assign(chain=X.shop.str[-1])
Y = Y + 3 * np.abs(X.promo.to_numpy())
QUERY = X[::13].assign(day=16)
QUERY.iloc[:3, 0], QUERY.iloc[4, 1], QUERY.iloc[5, 4] = "new", np.nan, "floor"
TARGETS = {
    "gaussian": Y,
    "robust": Y,
    "count": RNG.poisson(X.trials * np.exp((Y - 40) / 10)),
    "positive": np.exp(Y / 10),
    "binomial": RNG.binomial(X.trials, expit((Y - 40) / 8)),
}


def check(model, served, **label):
    assert_allclose(sum(model.explain(QUERY, **label).values()), served, rtol=0, atol=1e-9)
    table = model.importances(QUERY, **label)
    sizes = dict(zip(table["column"], table["importance"], strict=True))
    # A class says less than a number, so chance gives an idle column more.
    assert sizes["idle"] < (0.1 if hasattr(model, "classes_") else 0.05) * sizes["price"]
    assert list(sizes.values()) == sorted(sizes.values(), reverse=True)


@pytest.mark.parametrize("family", TARGETS)
def test_shares_add_up_in_every_family(family):
    exposure = "trials" if family in ("count", "binomial") else None
    model = LifelongRegressor("shop", family=family, exposure=exposure, random_state=0)
    check(model.fit(X, TARGETS[family]), model.predict(QUERY))


@pytest.mark.parametrize("settings", [{"time": "day"}, {"groups": ["chain"]}], ids=str)
def test_shares_add_up_with_time_and_groups(settings):
    model = LifelongRegressor("shop", random_state=0, **settings)
    check(model.fit(X, Y + 5 * X.chain.astype(int)), model.predict(QUERY))
    table = model.explain(QUERY)
    assert ("day" in table) == ("groups" in settings)
    assert "time" in settings or np.corrcoef(table["chain"], QUERY.chain.astype(int))[0, 1] > 0.9


def test_shares_add_up_to_a_probability():
    two = LifelongClassifier("shop", random_state=0).fit(X, Y > 42)
    check(two, two.predict_proba(QUERY)[:, 1])
    check(two, two.predict_proba(QUERY)[:, 0], label=False)
    three = LifelongClassifier("shop", experts="linear").fit(X, np.digitize(Y, [36, 48]))
    check(three, three.predict_proba(QUERY).max(axis=1))
    with pytest.raises(InputError, match="label must be one of"):
        three.explain(QUERY, label=7)


def test_shares_follow_shapleys_formula(monkeypatch):
    monkeypatch.setattr(shares, "_VALUES_AT_A_TIME", 55)  # so that a row's variants are split up
    x, names = X[["shop", "price", "promo", "idle"]], ["idle", "price", "promo"]
    model = LifelongRegressor("shop", family="positive", random_state=0).fit(x, np.exp(Y / 10))
    centre = model.pipeline.model.shared.variants[0].outputs[0].linear.scaling.centre[1:4]

    def value(own):
        typical = {name: mean for name, mean in zip(names, centre, strict=True) if name not in own}
        return model.predict(x[:4].assign(**typical))

    found = model.explain(x[:4])
    assert_allclose(found["base"] + found["task"], value(()))
    for name in names:
        others = [other for other in names if other != name]
        gains = [
            (value((*some, name)) - value(some)) / (3 * math.comb(2, size))
            for size in range(3)
            for some in combinations(others, size)
        ]
        assert_allclose(found[name], sum(gains), atol=1e-9)


def test_a_line_gives_each_of_many_columns_its_slope():
    x = pd.DataFrame(RNG.normal(size=(300, 9)), columns=[*"abcdefg", "base", "task"])
    model = LifelongRegressor(experts="linear").fit(
        x, x @ np.arange(9) + RNG.normal(size=300) / 100
    )
    found = model.explain(x[:5])
    assert list(found) == ["base", *"abcdefg", "base (column)", "task (column)"]
    assert_allclose(np.array([*found.values()][1:]).T, (x - x.mean())[:5] * np.arange(9), atol=0.01)


def test_the_plots_step_from_the_base_to_the_prediction_and_rank_the_columns():
    table = {"base": [9.0, 5.0]} | {f"${k}$": [0.0, (-1.0) ** k * k] for k in range(1, 13)}
    steps, ranks = Figure().subplots(1, 2)
    plot_explanation(table, 1, ax=steps)
    names = [label.get_text() for label in steps.get_yticklabels()]
    assert names[:2] + names[-2:] == ["base", r"\$12\$", "3 others", "prediction"]
    edges = [(bar.get_x(), bar.get_x() + bar.get_width()) for bar in steps.patches]
    assert (edges[0], edges[1], edges[-1][1]) == ((5, 17), (17, 6), 11)
    with pytest.raises(InputError, match="a row 2"):
        plot_explanation(table, 2, ax=steps)
    plot_importances({"column": ["a", "b"], "importance": [3.0, 1.0]}, ax=ranks)
    assert [bar.get_width() for bar in ranks.patches] == [3, 1]
