"""Each part of the pool, tested where it alone makes the difference."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from headstart import LifelongRegressor, load
from headstart.aggregation.calibration import Calibration
from headstart.aggregation.stacking import stack
from headstart.errors import InputError
from headstart.predict.families.gaussian import Gaussian
from headstart.predict.families.likelihood import GAUSSIAN, Observed
from headstart.predict.families.registry import FAMILIES
from headstart.predict.hierarchical.boosting import N_FOLDS, Forests
from headstart.predict.hierarchical.experts import EXPERTS, Expert
from headstart.predict.hierarchical.schedule import Schedule
from headstart.predict.hierarchical.screening import screen
from headstart.predict.hierarchical.statistics import TaskStatistics
from headstart.predict.preprocessing.rows import Rows
from tests.predict.samples import (
    coverage,
    fitted,
    random_slopes,
    rmse,
    rows,
    shops_and_mean,
    staircase,
)


def test_an_expert_and_a_family_can_come_from_outside(monkeypatch, tmp_path):
    def fit_slopes_only(fitter, diagonal):
        return replace(diagonal, residual=diagonal.residual * (fitter.blocks > 0))

    @dataclass(frozen=True)
    class CubeRoot(Gaussian):
        tag: ClassVar[str] = "cube_root"
        requirement: ClassVar[str] = "no zeros"

        def impossible(self, rows):
            return rows.target == 0

        def observe(self, rows, output):
            return super().observe(_rooted(rows), output)

        def scorer(self, values, rows):
            return super().scorer(values, _rooted(rows))

        def normal_scores(self, belief, rows, uniform):
            return super().normal_scores(belief, _rooted(rows), uniform)

        def mean(self, value, rows):
            return value**3

    def _rooted(rows):
        return rows._replace(target=np.cbrt(rows.target))

    expert = Expert(name="slopes", description="", fit=fit_slopes_only, builds_on=("diagonal",))
    monkeypatch.setitem(EXPERTS, expert.name, expert)
    monkeypatch.setitem(FAMILIES, CubeRoot.tag, CubeRoot)
    rng = np.random.default_rng(0)
    x = rows(np.repeat(np.arange(60), 15), rng.normal(size=900))
    line = 5 + rng.normal(size=60).repeat(15) * x.x.to_numpy()
    y = (line + 0.1 * rng.normal(size=900)) ** 3

    fitted(x, y, family="cube_root", experts=["intercept", "slopes"]).save(tmp_path / "model")

    model = load(tmp_path / "model")
    assert model.expert_weights()["slopes"] > 0.9
    assert rmse(np.cbrt(model.predict(x)), line) < 0.05
    assert model.certificate().regret <= model.certificate().bound
    with pytest.raises(InputError, match="cube_root family needs no zeros"):
        model.partial_fit(x[:1], [0])


def test_a_known_task_is_served_by_trees_that_never_saw_it():
    x, y = random_slopes(n_tasks=40, spread=0.1)
    y += 2 * (x.x0 * x.x1 > 0)
    state = fitted(x, y, experts=["trees"]).pipeline.model.shared
    output, asked = state.variants[0].outputs[0], x[x.task == 5]
    forests = output.flexible.features.forests

    def predictions(spoiled):
        leaves = forests.leaves.copy()
        leaves[spoiled] += 0.01
        features = replace(output.flexible.features, forests=replace(forests, leaves=leaves))
        model = fitted(x, y, experts=["trees"])
        own = replace(output, flexible=replace(output.flexible, features=features))
        model.pipeline.model.shared.variants[0].outputs[0] = own
        return model.predict(asked), model.predict(asked.assign(task="new"))

    plain, others = predictions([]), predictions(np.arange(N_FOLDS) != 5 % N_FOLDS)
    assert_array_equal(others[0], plain[0])
    assert not np.allclose(others[1], plain[1])
    assert not np.allclose(predictions([5 % N_FOLDS])[0], plain[0])


def test_each_forest_learns_what_other_folds_share_and_nothing_of_its_own():
    rng = np.random.default_rng(0)
    inputs, starts = rng.uniform(-1, 1, size=(4000, 2)), np.arange(0, 4001, 20)
    folds = np.arange(4000) // 20 % N_FOLDS
    step, own = 2.0 * (inputs[:, 0] > 0), 1.0 * (inputs[:, 1] > 0) * (folds == 0)
    y = step + own + 5 * rng.normal(size=200).repeat(20) + 0.1 * rng.normal(size=4000)
    forests = Forests.grow(
        *(inputs, Observed(y, np.ones(4000), np.zeros(4000)), starts, folds),
        intercept_penalty=1e-3,
        likelihood=GAUSSIAN,
        rng=rng,
        n_threads=1,
    )
    corners = np.array([[-0.5, -0.5], [0.5, -0.5], [-0.5, 0.5]])
    blind, sighted = (forests.predict(corners, np.full(3, fold)) for fold in (0, 1))
    assert_allclose(blind[1:] - blind[0], [2, 0], atol=0.15)
    assert_allclose(sighted[1:] - sighted[0], [2, 1 / 3], atol=0.15)


def test_weights_depend_on_the_rows_that_a_task_has_shown():
    x, y = random_slopes(n_tasks=8, rows_a_task=400, n_features=6, spread=0.15)
    model = fitted(x, y, experts=["pooled", "no_transfer"])
    assert model.expert_weights(2)["pooled"] > 0.7
    assert model.expert_weights(300)["pooled"] < 0.3


@pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")
def test_learning_alone_starts_with_less_weight_and_pooling_with_none_for_an_odd_task():
    model = LifelongRegressor(task="task", experts=["pooled", "intercept", "no_transfer"])
    weights = model.fit(rows([0, 0]), [1.0, 2.0]).expert_weights()
    assert weights["no_transfer"] < weights["intercept"] / 2
    x, y = random_slopes(spread=0.0)
    model.fit(x, y).partial_fit(x[:1].assign(task="odd"), y[:1] + 50)
    served = model.predict_then_learn(x[:1].assign(task="odd"), y[:1] + 50)[0]
    state = model.pipeline.model.shared
    assert state.weights.weights_for(np.zeros(1, int))[0, state.experts.index("pooled")] < 1e-6
    assert served[0] > y[0] + 10


def test_intervals_let_old_errors_fade(monkeypatch):
    x, y, mean = shops_and_mean(800, 10)
    y[:3000] = (mean + np.sign(y - mean))[:3000]  # errors of one size, and then normal ones

    def miss():
        model = fitted(x[:100], y[:100], family="gaussian", experts=["intercept"])
        for first in range(100, 8000, 50):
            model.partial_fit(x[first : first + 50], y[first : first + 50])
        again = mean + np.random.default_rng(1).normal(size=8000)
        return abs(coverage(model, x, again, 0.5) - 0.5)

    with_fading = miss()
    monkeypatch.setattr(Calibration, "faded", lambda self, *_: self)
    assert with_fading < 0.8 * miss()


def test_calibration_follows_the_scores_of_its_own_account():
    rng, levels = np.random.default_rng(0), np.array([[0.05], [0.5], [0.95]])
    scores = rng.exponential(size=50_000)
    calibration = Calibration.start(2).counted(scores, np.zeros(50_000, int))
    found = calibration.scores(levels, np.array([0, 1]), is_symmetric=False)
    assert_allclose(found[:, 0], np.quantile(scores, levels.ravel()), rtol=0.02)
    assert_allclose(found[:, 1], norm.ppf(levels.ravel()), atol=0.01)
    either = calibration.scores(levels, np.array([0]), is_symmetric=True)
    assert_allclose(either[[0, 2], 0], np.quantile(scores, 0.9) * np.array([-1, 1]), rtol=0.02)


def test_screening_distrusts_only_the_wild_tasks_and_takes_units_from_the_rest():
    x, y = staircase(rows_a_task=20)
    design, gaps = np.column_stack([np.ones(400), x.x, y]), np.array([-1, 0, 0])
    design[3, 2], design[25, 1] = 1e9, 200
    tasks, starts = np.arange(20), np.arange(0, 401, 20)
    seen = screen(
        TaskStatistics.empty(3).added(tasks, design, starts, np.ones(400), gaps), tasks, gaps
    )
    assert seen.trust[0] == 0
    assert seen.trust[1] < 0.02
    assert_array_equal(seen.trust[2:], 1)
    assert_allclose(seen.scaling.scale[1:], design[40:, 1:].std(axis=0), rtol=0.01)


def test_a_refit_is_due_when_rows_or_tasks_double_or_a_new_feature_recurs():
    schedule = Schedule(100, 10).refitted()
    assert schedule.rows_until_due(np.zeros(500, int)) == 100
    assert schedule.rows_until_due(np.arange(10, 500)) == 11
    assert not schedule.after(np.zeros(99, int), 0).has_grown()
    assert schedule.after(np.zeros(100, int), 0).has_grown()
    assert not schedule.after(np.zeros(7, int), 7).is_due_after_call(7)
    impatient = schedule.after(np.zeros(8, int), 8)
    assert impatient.is_due_after_call(8)
    assert not impatient.refitted().after(np.zeros(8, int), 8).is_due_after_call(8)


def test_restarted_weights_count_a_tasks_rows_as_one_where_their_errors_move_together():
    tasks, y = np.arange(4).repeat(200), np.repeat([-1.2, -0.4, 0.4, 1.2], 200)
    values = np.array([np.full(800, -0.3), np.full(800, 0.3)]) + 0.25
    scorer = Gaussian(1.0).scorer(values, Rows.of(np.zeros((800, 0)), tasks, y))
    assert stack(scorer, np.ones(2), np.arange(800))[0] > 0.95
    assert stack(scorer, np.ones(2), tasks)[0] < 0.8
