"""Further levels of grouping, nested or crossed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from statsmodels.formula.api import mixedlm

from headstart import LifelongClassifier
from headstart.basis.crossed import Crossing
from headstart.errors import InputError, LimitError
from headstart.predict.hierarchical import reservoir as row_sample
from headstart.predict.preprocessing import encoder as encoding
from tests.predict.samples import coverage, fitted, rmse, rows


def grouped(nested, n_tasks=120, rows_a_task=6, n_levels=20, seed=0):
    """Tasks (s.d. 0.8) and levels (s.d. 1.5), with a slope of 2 and noise of s.d. 1."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(n_tasks), rows_a_task)
    level = task * n_levels // n_tasks if nested else rng.integers(n_levels, size=len(task))
    x = pd.DataFrame({"task": task, "level": level, "x": rng.normal(size=len(task))})
    mean = 0.8 * rng.normal(size=n_tasks)[task] + 1.5 * rng.normal(size=n_levels)[level] + 2 * x.x
    return x, mean.to_numpy() + rng.normal(size=len(task)), mean.to_numpy()


def test_many_lopsided_groups_do_not_inflate_amounts_or_their_intervals():
    rng = np.random.default_rng(0)
    levels = rng.choice(3, (600, 12), p=[0.97, 0.02, 0.01])
    x = pd.DataFrame(levels).add_prefix("g").assign(task=np.arange(600) % 20)
    mean = 1000 * np.exp(0.2 * rng.normal(size=20)[x.task] + 0.1 * levels.sum(axis=1))
    y = mean * rng.gamma(100, 0.01, 600)
    model = fitted(x, y, groups=list(x)[:-1], family="positive", experts=["intercept"])
    low, high = model.predict_interval(x)
    assert np.median(np.abs(np.log(model.predict(x) / mean))) < 0.03
    assert np.median(np.log(high / low)) == pytest.approx(2 * 1.645 * 0.1, rel=0.2)


@pytest.mark.parametrize("nested", [True, False], ids=["nested", "crossed"])
def test_the_fit_agrees_with_statsmodels(nested):
    x, y, _ = grouped(nested, n_tasks=60)
    parts = {"level": "0 + C(level)", "task": "0 + C(task)"}
    theirs = mixedlm("y ~ x", x.assign(y=y), groups=np.ones(len(y)), vc_formula=parts).fit()
    model = fitted(x, y, groups=["level"], experts=["intercept"])
    found = model.variance_components()
    assert found["source"].tolist() == ["task", "level", "noise"]
    assert found["nested_in"].tolist() == ["level" if nested else "", "", ""]
    assert_allclose(found["variance"], [*theirs.vcomp[::-1], theirs.scale], rtol=0.06)
    assert rmse(model.predict(x), theirs.fittedvalues) < 0.04
    effects = pd.DataFrame(model.group_effects()).astype({"level": int}).sort_values("level")
    assert_allclose(effects.effect, theirs.random_effects[1.0][:20], atol=0.06)
    assert_array_equal(effects.n_rows, np.bincount(x.level))


def test_the_equations_are_solved_and_nested_variances_are_exact():
    rng = np.random.default_rng(0)
    pupil = rng.integers(24, size=80)
    codes, weights = np.array([pupil, pupil // 3, pupil // 12]), rng.uniform(0.5, 2, 80)
    rows, ridges, y = Crossing(codes, weights), np.array([2.0, 0.5, 1.0]), rng.normal(size=80)
    z = np.hstack([np.eye(size)[ids] for size, ids in zip(rows.sizes, rows.ids, strict=True)])
    inverse = np.linalg.inv(z.T * weights @ z + np.diag(ridges.repeat(rows.sizes)))
    priors = np.split(ridges.repeat(rows.sizes), rows.sizes.cumsum()[:-1])
    assert_allclose(np.concatenate(rows.solve(y, priors)), inverse @ (z.T * weights @ y), atol=1e-4)
    assert_allclose(np.concatenate(rows.variances(ridges)), inverse.diagonal())


def test_a_new_task_starts_from_its_school():
    x, y, mean = grouped(True, n_tasks=400)
    new = x.task % 20 == 0
    model = fitted(x[~new], y[~new], groups=["level"])
    assert rmse(model.predict(x[new]), mean[new]) < 1.0
    known, unknown = (
        np.diff(model.predict_interval(x[new].assign(level=level)), axis=0).mean()
        for level in (x.level[new], "elsewhere")
    )
    assert unknown > 1.2 * known
    assert coverage(model, x[new], y[new]) == pytest.approx(0.9, abs=0.07)


@pytest.mark.parametrize("experts", ["all", "linear"])
@pytest.mark.parametrize("step", [1, 7, 1000])
@pytest.mark.parametrize("nested", [True, False], ids=["nested", "crossed"])
def test_levels_that_come_later_count_as_much_as_in_one_fit(nested, step, experts):
    x, y, _ = grouped(nested, n_tasks=300, n_levels=60)
    late = np.random.default_rng(0).permutation(np.flatnonzero(x.level >= 58))
    model = fitted(x.drop(late), np.delete(y, late), groups=["level"], experts=experts)
    for first in range(0, len(late), step):
        model.partial_fit(x.iloc[late[first : first + step]], y[late[first : first + step]])
    at_once = fitted(x, y, groups=["level"], experts=experts)
    for asked in (x.iloc[late], x.iloc[late].assign(task="new")):
        assert rmse(model.predict(asked), at_once.predict(asked)) < 0.15


@pytest.mark.parametrize("as_group", [True, False], ids=["group", "category"])
@pytest.mark.parametrize("whole", [True, False], ids=["whole sample", "part"])
def test_a_thousand_levels_are_all_learned(as_group, whole, monkeypatch):
    if not whole:
        monkeypatch.setattr(row_sample, "MOST_ROWS", 2000)
    x, y, mean = grouped(False, n_tasks=100, rows_a_task=200, n_levels=1000)
    model = fitted(x, y, **{"groups" if as_group else "categorical": ["level"]})
    assert rmse(model.predict(x), mean) < 0.3
    assert len(model.group_effects("level")["effect"]) == 1000
    assert model.variance_components()["variance"][1] == pytest.approx(2.25, rel=0.15)


def test_a_category_that_outgrows_its_features_goes_on_learning():
    x, y, mean = grouped(False, n_tasks=60, rows_a_task=100, n_levels=300)
    x["level"] = x.level.astype(str)
    early = x.level.str.len() == 1
    model = fitted(x[early], y[early], experts="linear").partial_fit(x[~early], y[~early])
    assert rmse(model.predict(x), mean) < 0.35


@pytest.mark.parametrize("kind", ["classes", "count"])
def test_groups_serve_other_families(kind):
    x, _, mean = grouped(False, n_tasks=100, rows_a_task=40, n_levels=100)
    rng, score = np.random.default_rng(0), mean / 2
    if kind == "classes":
        model = LifelongClassifier(task="task", groups="level", random_state=0)
        model.fit(x, rng.random(len(x)) < expit(score))
        assert rmse(model.predict_proba(x)[:, 1], expit(score)) < 0.09
    else:
        model = fitted(x, rng.poisson(np.exp(score)), groups="level", family="count")
        assert rmse(np.log(model.predict(x)), score) < 0.23
    assert model.variance_components()["variance"][1] == pytest.approx(0.56, rel=0.4)


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")
def test_one_wild_target_does_not_spoil_its_level_for_other_tasks(later):
    x, y, _ = grouped(False)
    clean, others = fitted(x, y, groups=["level"]), x.task != 0
    wild = np.append(1e9, y[1:])
    model = fitted(x, y if later else wild, groups=["level"])
    if later:
        model.partial_fit(x[:1], wild[:1])
    assert rmse(model.predict(x[others]), clean.predict(x[others])) < 0.15


def test_a_rows_forecast_uses_no_later_target():
    x, y, _ = grouped(False)
    first, second = (
        fitted(x[:400], y[:400], groups=["level"]).predict_then_learn(x[400:], target)
        for target in (y[400:], np.append(y[400:500], y[500:] + 9))
    )
    assert_allclose(np.array(first)[:, :101], np.array(second)[:, :101], rtol=1e-12)


def test_missing_ids_are_no_level():
    x, y, _ = grouped(True)
    x["level"] = x.level.where(x.task % 7 > 0)
    model = fitted(x[:600], y[:600], groups=["level"]).partial_fit(x[600:620], y[600:620])
    assert model.group_effects()["n_rows"].sum() == x.level[:620].notna().sum()


def test_bad_groups_are_named(monkeypatch):
    x, y, _ = grouped(True)
    with pytest.raises(InputError, match="'task'"):
        fitted(x, y, groups=["task"])
    monkeypatch.setattr(encoding, "MAX_LEVELS", 10)
    with pytest.raises(LimitError, match="'level' has more than the limit of 10 levels"):
        fitted(x, y, groups=["level"])


@pytest.mark.parametrize("family", ["gaussian", "count"])
def test_intervals_hold_where_few_tasks_share_each_group(family):
    rng = np.random.default_rng(0)
    task = np.arange(4000) // 20
    x = rows(task, rng.normal(size=4000), school=rng.integers(300, size=200)[task])
    means = np.exp(6 + rng.normal(size=200)[task] / 2 + rng.normal(size=300)[x.school] / 2)
    y, later = (rng.poisson(means) if family == "count" else rng.normal(means) for _ in range(2))
    model = fitted(x, y, groups="school", family=family)
    assert coverage(model, x, later) == pytest.approx(0.9, abs=0.04)
