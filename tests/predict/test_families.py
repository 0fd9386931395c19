"""Counts, amounts and rates: their means, their distributions, and how one is chosen."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri
from scipy.stats import nbinom

from headstart.errors import InputError
from headstart.predict.families.base import Belief
from headstart.predict.families.count import Count
from headstart.predict.hierarchical.contexts import UNLIKE
from tests.predict.samples import coverage, fitted, rmse, rows, shops_and_mean

TARGETS = {
    "gaussian": lambda rng, score: score + rng.normal(size=len(score)),
    "robust": lambda rng, score: score + rng.standard_t(3, len(score)),
    "count": lambda rng, score: rng.poisson(np.exp(1 + score) * rng.gamma(4, 1 / 4, len(score))),
    "positive": lambda rng, score: np.exp(score) * rng.gamma(3, 1 / 3, len(score)),
    "binomial": lambda rng, score: rng.binomial(30, expit(score)),
}


def simulated(family, n_tasks=300, seed=0):
    """Return a table whose even rows are to learn from, and its settings."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), 24)
    x = rows(task, rng.normal(size=len(task)))
    y = TARGETS[family](rng, 0.8 * rng.normal(size=n_tasks)[task] + 0.5 * x.x.to_numpy())
    if family == "binomial":
        return x.assign(trials=30), y, {"family": family, "exposure": "trials"}
    return x, y, {"family": family}


@pytest.fixture(scope="module", params=TARGETS)
def case(request):
    x, y, settings = simulated(request.param)
    return fitted(x[::2], y[::2], **settings), x[1::2], y[1::2]


@pytest.mark.parametrize(("level", "within"), [(0.5, 0.03), (0.9, 0.02), (0.99, 0.007)])
def test_intervals_cover_as_they_should(case, level, within):
    model, x, y = case
    low, high = model.predict_interval(x, level)
    # For whole numbers, the level lies between the shares with and without the limits.
    assert np.mean((low < y) & (y < high)) < level + within
    assert np.mean((low <= y) & (y <= high)) > level - within
    assert np.mean(y < low) < (1 - level) / 2 + within
    assert np.mean(y > high) < (1 - level) / 2 + within


def test_new_tasks_intervals_are_no_wider_than_they_need_be(case):
    model, x, y = case
    low, high = model.predict_interval(x.assign(task="new"))
    assert np.mean((low < y) & (y < high)) < 0.93
    assert np.mean((low <= y) & (y <= high)) > 0.87


def test_draws_move_together_within_a_task_only(case):
    model, x, _ = case
    draws = [model.sample(x[:3], 2000, noise=noise, random_state=0) for noise in (False, True)]
    assert np.all(draws[0].std(axis=0) < draws[1].std(axis=0))
    asked = x[:3].assign(task=["new", "new", "other"], x=0.0)
    together = np.corrcoef(model.sample(asked, 4000, noise=False, random_state=0).T)
    assert together[0, 1] > 0.99
    assert abs(together[0, 2]) < 0.06


def test_every_family_keeps_within_its_bound(case):
    model = case[0]
    assert model.certificate().regret <= model.certificate().bound


@pytest.mark.parametrize("family", ["gaussian", "count", "positive"])
def test_the_family_is_chosen_from_the_data(family):
    x, y, _ = simulated(family, n_tasks=40)
    model = fitted(x, y + 20 * (family == "gaussian"))
    assert model.family_ == model.summary()["family"] == family


def test_ratings_are_not_taken_for_counts():
    x, y, _ = simulated("gaussian", n_tasks=100)
    assert fitted(x, np.clip(np.round(5 + 1.8 * y), 0, 10)).family_ == "gaussian"


def test_a_late_negative_target_is_learned_and_no_row_is_lost():
    x, y, _ = simulated("count", n_tasks=40)
    model = fitted(x, y)
    model.set_params(strict=False).partial_fit(rows(["refunds"] * 4), [-9, -10, -11, -10])
    assert model.predict(rows("refunds"))[0] < -5
    plain = fitted(x, y, family="gaussian").predict(x)
    assert rmse(model.predict(x), y) < 1.05 * rmse(plain, y)


@pytest.mark.parametrize(
    ("family", "target"), [("count", -1), ("count", 2.5), ("positive", -0.1), ("binomial", 31)]
)
def test_a_named_family_refuses_an_impossible_target_and_loses_nothing(family, target):
    x, y, settings = simulated(family, n_tasks=5)
    model = fitted(x, y, **settings)
    before = model.summary()
    with pytest.raises(InputError, match=f"is {target} in row 1 .* the {family} family needs"):
        model.partial_fit(x[:3].assign(task="new"), [1, target, 1])
    assert model.summary() == before


def test_poisson_regression_with_an_offset_agrees_with_statsmodels():
    rng = np.random.default_rng(0)
    task, people = np.repeat(np.arange(8), 250), rng.uniform(0.2, 30, 2000)
    x = pd.DataFrame({"task": task, "a": rng.normal(size=2000), "b": rng.normal(size=2000)})
    y = rng.poisson(people * np.exp(rng.normal(size=8)[task] - 1 + 0.4 * x.a - 0.2 * x.b))
    design = np.column_stack([np.eye(8)[task], x.a, x.b])
    theirs = sm.GLM(y, design, sm.families.Poisson(), exposure=people).fit()
    x["people"] = people
    model = fitted(x, y, family="count", exposure="people", experts=["intercept"])
    assert_allclose(model.shared_basis()["mean"][1:], theirs.params[8:], atol=0.003)
    assert_allclose(model.predict(x), theirs.fittedvalues, rtol=0.025)
    assert_allclose(model.predict(x.assign(people=3 * people)), 3 * model.predict(x))


def test_nothing_about_a_count_is_below_zero():
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(200), 20)
    x, means = rows(task, rng.normal(size=4000)), np.geomspace(0.1, 30, 200)[task]
    model = fitted(x, rng.poisson(means))
    assert model.predict(x).min() > 0
    assert model.predict_interval(x, 0.99)[0].min() == model.sample(x[:50], 200).min() == 0
    assert coverage(model, x, rng.poisson(means)) > 0.9


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("when", "within"), [("at random", 0.05), ("at low prices only", 0.15)])
def test_predictions_of_rare_skewed_claims_add_up_to_their_total(seed, when, within):
    x, _, _ = shops_and_mean(seed=seed)
    rng = np.random.default_rng([1, seed])
    happen = rng.random(len(x)) < 0.1 if when == "at random" else x.x < 1.4
    claims = happen * rng.lognormal(5 + 0.2 * x.x, 1.5)
    model = fitted(x, claims)
    assert model.family_ == "positive"
    assert model.predict(x).sum() == pytest.approx(claims.sum(), rel=within)


@pytest.mark.parametrize("order", ["task", "x"])
@pytest.mark.parametrize("family", ["count", "positive"])
def test_rare_events_add_up_where_every_task_has_the_same_weeks(family, order):
    rng = np.random.default_rng(3)
    x = rows(*np.divmod(np.arange(1200), 12)).sort_values(order, kind="stable")
    y = (rng.random(1200) < 0.03) * rng.integers(1, 20, 1200)
    assert fitted(x, y, family=family).predict(x).sum() == pytest.approx(y.sum(), rel=0.25)


def test_refits_recover_from_running_away_on_rare_counts_sorted_by_size():
    rng = np.random.default_rng(0)
    task = np.arange(8000) // 8
    x = rows(task, rng.normal(size=8000), z=rng.normal(size=8000))
    y = rng.poisson(np.exp(x.x - 4 + rng.normal(size=8000)[task]))
    order = y.argsort(kind="stable")
    model = fitted(x.iloc[order], y[order], family="count", experts="linear")
    assert model.predict(x).sum() == pytest.approx(y.sum(), rel=0.1)


@pytest.mark.parametrize("family", ["auto", "gaussian"])
def test_tasks_of_very_different_size_are_each_covered_at_their_own_scale(family):
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(300), 40)
    size = rng.permutation(np.geomspace(1, 1000, 300))[task]
    x, y = rows(task, rng.normal(size=len(task))), size * (10 + rng.normal(size=len(task)))
    model = fitted(x[::2], y[::2], family=family)
    for own in (size < 5, size > 200):
        own = own & (np.arange(len(y)) % 2 == 1)
        low, high = model.predict_interval(x[own])
        assert coverage(model, x[own], y[own]) > 0.85
        # Under one shared line, chance errors in its slope are large beside a small task's noise.
        assert np.median((high - low) / size[own]) < (8 if family == "gaussian" else 4)


@pytest.mark.parametrize("when", ["in the fit", "later", "first of its task"])
def test_the_robust_family_shrugs_off_a_figure_typed_too_large(when):
    x, y, mean = shops_and_mean(100)
    own, wild = x.task == 7, {"first of its task": 140}.get(when, 150)
    if when != "later":
        y[wild] *= 1000
    model = fitted(x, y, family="robust")
    if when == "later":
        model.partial_fit(x[150:151], 1000 * y[150:151])
    assert rmse(model.predict(x[own]), mean[own]) < 0.7


@pytest.mark.parametrize("family", ["gaussian", "count"])
def test_a_weight_counts_as_repeats_of_its_row(family):
    x, y, _ = simulated(family, n_tasks=60)
    model, new = fitted(x, y, family=family), rows(["new"] * 3, x=[-1.0, 0.0, 1.0])
    weighted = fitted(x, y, family=family).partial_fit(new, [9, 0, 4], sample_weight=[3, 0, 1])
    repeated = model.partial_fit(new.iloc[[0, 0, 0, 2]], [9, 9, 9, 4])
    assert_allclose(weighted.predict(new), repeated.predict(new), rtol=0.04)


def test_only_the_ratios_of_weights_matter_to_a_gaussian_fit():
    x, y, _ = simulated("gaussian", n_tasks=30)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    kept = weights > 0
    plain = fitted(x[kept], y[kept], weights[kept]).predict(x)
    assert_allclose(fitted(x, np.where(kept, y, 1e6), 1e3 * weights).predict(x), plain, atol=1e-6)


def test_count_quantiles_agree_with_scipy_and_come_quickly_at_any_size():
    rng = np.random.default_rng(0)
    family, levels = Count(0.3), rng.uniform(0.001, 0.999, (1, 300))
    usual = Belief(rng.uniform(-5, 9, 300), np.zeros(300), np.zeros(300))
    chance = 1 / (1 + 0.3 * np.exp(usual.value))
    found = family.quantiles(usual, None, ndtri(levels))
    assert np.array_equal(found, nbinom.ppf(levels, 1 / 0.3, chance))
    for dispersion in (1e-8, 100.0):
        extreme = Belief(rng.uniform(-200, 200, 300), rng.choice([0, 50.0], 300), np.zeros(300))
        low, high = Count(dispersion).quantiles(extreme, None, np.array([[-2.0], [7.0]]))
        assert np.all((low >= 0) & (low <= high) & (high < np.inf))


def test_large_counts_do_not_make_a_task_unlike_the_others():
    rng, task = np.random.default_rng(0), np.repeat(np.arange(60), 20)
    x = rows(task, rng.normal(size=1200))
    model = fitted(x, rng.poisson(np.geomspace(10, 1e4, 60)[task] * rng.gamma(20, 0.05, 1200)))
    learned = model.pipeline
    accounts = learned.model.predict(learned.rows(learned.frame(x)), 1).opinions.contexts
    assert np.mean(accounts == UNLIKE) == 0


@pytest.mark.parametrize("seed", [3, 5])
def test_rare_amounts_sorted_by_week_add_up_to_their_total(seed):
    """Each task then has one row for a while, which its own level can explain entirely."""
    rng, week = np.random.default_rng(seed), np.tile(np.arange(20.0), 150)
    x, order = rows(np.repeat(np.arange(150), 20), week), week.argsort(kind="stable")
    y = (rng.random(3000) < 0.03) * rng.lognormal(0, 0.3, 3000)
    model = fitted(x.iloc[order], y[order], family="positive")
    assert model.predict(x).sum() == pytest.approx(y.sum(), rel=0.15)
    assert max(model.certificate().expert_losses.values()) < 1e4
