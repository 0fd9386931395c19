"""Tables with hundreds of numeric columns, dense or sparse."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss

import headstart
from headstart import LifelongClassifier, LifelongRegressor
from headstart._utils.buffers import group_rows
from headstart.errors import InputError, LimitError
from headstart.predict.hierarchical.reduction import sample
from headstart.predict.hierarchical.reduction.columns import MOST_NARROW
from headstart.predict.hierarchical.reduction.ridge import Precision, Ridge

WIDTH, N_TASKS, N = MOST_NARROW + 10, 30, 900
OLD, NEW = slice(N), slice(N, None)


def table(seed=0, n_rows=N + 600):
    """Return [task, embedding], a shared score with s.d. 1, tasks' levels, and noise."""
    rng = np.random.default_rng(seed)
    task = rng.integers(N_TASKS, size=n_rows)
    turn = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0]
    x = rng.normal(size=(n_rows, WIDTH)) * np.arange(1, WIDTH + 1) ** -0.5 @ turn
    score = x @ rng.normal(size=WIDTH)
    level = 0.7 * rng.normal(size=N_TASKS)[task]
    return np.column_stack([task, x]), score / score.std(), level, rng.normal(size=n_rows)


def regressor(**settings):
    return LifelongRegressor(task=0, random_state=0, **settings)


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


def ridge_error(X, y):
    """Return the error of ridge regression plus a mean for each task."""
    task = X[:, 0].astype(int)
    errors = y - RidgeCV(np.logspace(-2, 4, 13)).fit(X[OLD, 1:], y[OLD]).predict(X[:, 1:])
    means = np.bincount(task[OLD], errors[OLD]) / np.bincount(task[OLD])
    return rmse((errors - means[task])[NEW])


def error(model, X, y):
    return rmse(model.predict(X[NEW]) - y[NEW])


@pytest.mark.parametrize("n_columns", [9, 60], ids=["tall", "flat"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_held_out_scores_are_those_of_fits_without_the_observation(n_columns, form):
    rng = np.random.default_rng(1)
    task = np.sort(rng.integers(8, size=40))
    x, y, weight = rng.normal(size=(40, n_columns)), rng.normal(size=(40, 1)), rng.random(40) + 0.5
    y += x[:, :1]
    free, same = np.column_stack([np.ones(40), rng.normal(size=40)]), task[:, None] == task
    ridge = Ridge.of(form(x), x.mean(axis=0), Precision(group_rows(task), weight, 0.6, free))
    fit = ridge.fit(y)
    held, z = ridge.held_out(fit, 2), (x - x.mean(axis=0)) @ ridge.axes
    covariance = np.diag(1 / weight) + 0.6 * same + 1e7 * free @ free.T + z / fit.penalty @ z.T

    def scores(*unknown):
        vague = covariance + sum(1e7 * np.outer(v, v) for v in unknown)
        return z[:, 2:] @ (z.T @ np.linalg.solve(vague, y[:, 0]) / fit.penalty)[2:]

    assert_allclose(z[:, 2:] @ fit.slopes[2:, 0], scores(), atol=1e-5)
    means = same * weight / (same @ weight)[:, None]
    moved = [
        (np.eye(40) - means)[i]
        @ (scores(np.eye(40)[i] - weight[i] / (same[i] @ weight) * same[i]) - scores())
        for i in range(40)
    ]
    assert_allclose(held.rows[:, 0], moved - means @ moved, atol=1e-5)
    shifted = [means[i] @ (scores(same[i] * 1.0) - scores()) for i in range(40)]
    assert_allclose(held.tasks[group_rows(task).owners, 0], shifted, atol=1e-5)


def test_embeddings_are_fitted_as_well_as_by_ridge_and_with_honest_intervals():
    X, score, level, noise = table()
    y = 2 * score + level + noise
    model = regressor().fit(X[OLD], y[OLD])
    low, high = model.predict_interval(X[NEW])
    assert error(model, X, y) < ridge_error(X, y)
    assert np.mean((low < y[NEW]) & (y[NEW] < high)) == pytest.approx(0.9, abs=0.04)


def test_a_strong_category_does_not_hide_what_the_wide_columns_say():
    X, score, level, noise = table()
    kind = np.random.default_rng(1).integers(4, size=len(X))
    plain, y = 2 * score + level + noise, 2 * score + level + noise + 20 * (kind % 2)
    best, X = ridge_error(X, plain), np.column_stack([X, kind])
    model = regressor(categorical=[WIDTH + 1], family="gaussian").fit(X[OLD], y[OLD])
    assert error(model, X, y) < 1.02 * best


def test_a_column_that_stands_out_gets_a_curve_and_may_be_missing():
    X, score, level, noise = table()
    X[:, 5] = np.random.default_rng(1).normal(size=len(X))
    y = 2 * X[:, 5] + np.abs(X[:, 5]) * 2 + score + level + noise
    best = ridge_error(X, y)
    X[::50, 5] = np.nan
    model = regressor(family="gaussian").fit(X[OLD], y[OLD])
    assert error(model, X, y) < 0.85 * best
    assert "x5 is missing" in model.shared_basis()["feature"]


def test_tasks_get_slopes_along_a_direction_in_which_they_differ():
    X, score, level, noise = table()
    rng = np.random.default_rng(1)
    along = X[:, 1:] @ np.linalg.svd(X[:, 1:], full_matrices=False)[2][10:30].sum(axis=0)
    y = score + level + noise + 1.5 * along / along.std() * rng.normal(size=30)[X[:, 0].astype(int)]
    assert error(regressor().fit(X[OLD], y[OLD]), X, y) < 0.85 * ridge_error(X, y)


def test_columns_that_only_describe_tasks_do_not_learn_their_levels_by_heart():
    X, _, level, noise = table()
    X[:, 1:] = X[X[:, 0].astype(int), 1:]
    model = regressor(experts=["pooled"]).fit(X[OLD], (3 * level + noise)[OLD])
    assert error(model, X, 3 * level + noise) > 0.8 * np.std(3 * level + noise)


@pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")
def test_wild_cells_and_targets_spoil_nothing():
    X, score, level, noise = table()
    y = score + level + noise
    clean = error(regressor().fit(X[OLD], y[OLD]), X, y)
    X[3, 1:], y[7] = 1e9, 1e9
    rest = ~np.isin(X[NEW, 0], X[[3, 7], 0])
    assert rmse((regressor().fit(X[OLD], y[OLD]).predict(X[NEW]) - y[NEW])[rest]) < 1.06 * clean


def test_columns_in_common_units_are_not_blown_up():
    X, _, level, noise = table()
    rng = np.random.default_rng(1)
    X[:, 1:] = rng.normal(size=(len(X), WIDTH)) / np.arange(3, WIDTH + 3)
    y = 8 * X[:, 1:] @ rng.choice([-1, 1], WIDTH) + level + noise
    assert error(regressor().fit(X[OLD], y[OLD]), X, y) < ridge_error(X, y)


@pytest.mark.parametrize("family", ["auto", "robust", "count", "positive", "binomial"])
def test_every_family_finds_the_shared_score(family):
    X, score, level, noise = table()
    rng, eta = np.random.default_rng(1), score + level
    X = np.column_stack([X, np.full(len(X), 20)]) if family == "binomial" else X
    mean, y = {
        "robust": (np.exp(eta), eta + rng.standard_t(1.5, len(X)) / 2),
        "positive": (np.exp(eta), np.exp(eta + noise / 2)),
        "binomial": (20 / (1 + np.exp(-eta)), rng.binomial(20, 1 / (1 + np.exp(-eta)))),
    }.get(family, (np.exp(eta), rng.poisson(5 * np.exp(eta))))
    model = regressor(family=family, exposure=-1 if family == "binomial" else None)
    found = model.fit(X[OLD], y[OLD]).predict(X[NEW])
    found = found if family == "robust" else np.log(found)
    assert np.corrcoef(found, np.log(mean[NEW]))[0, 1] > (0.915 if family == "robust" else 0.93)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_classes_are_fitted_as_well_as_by_logistic_regression(n_classes):
    X, _, level, _ = table()
    rng = np.random.default_rng(1)
    scores = X[:, 1:] @ rng.normal(size=(WIDTH, n_classes)) + rng.gumbel(size=(len(X), n_classes))
    scores[:, 0] += 2 * level
    y = scores.argmax(axis=1)
    found = LifelongClassifier(task=0, random_state=0).fit(X[OLD], y[OLD]).predict_proba(X[NEW])
    peer = LogisticRegression().fit(X[OLD, 1:], y[OLD]).predict_proba(X[NEW, 1:])
    assert log_loss(y[NEW], found) < log_loss(y[NEW], peer)


@pytest.mark.parametrize("family", ["gaussian", "positive"])
@pytest.mark.filterwarnings("ignore::headstart.errors.ShiftWarning")
def test_groups_keep_their_effects_as_the_directions_change(family):
    X, score, level, noise = table()
    rng = np.random.default_rng(1)
    item, effects = rng.integers(12, size=len(X)), rng.normal(size=12)
    X, y = np.column_stack([X, item]), score + level + effects[item] + noise / 2
    y = np.exp(y) if family == "positive" else 1000 * y
    model = (
        regressor(groups=[-1], family=family).fit(X[OLD], y[OLD]).partial_fit(X[N:950], y[N:950])
    )
    found = model.group_effects()
    truth = effects[found["level"].astype(int)] * (1 if family == "positive" else 1000)
    assert np.std(found["effect"] - truth) < 0.2 * truth.std()


def test_learning_goes_on_from_one_row_and_through_a_file(tmp_path):
    X, score, level, noise = table()
    y, model = score + level + noise, regressor()
    for rows in np.split(np.arange(600), [1, 2, 5, 20, 21, 300]):
        model.partial_fit(X[rows], y[rows])
    model.save(tmp_path / "model")
    twins = model, headstart.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    for twin in twins:
        assert_array_equal(twin.partial_fit(X[600:N], y[600:N]).predict(X), model.predict(X))
    assert error(model, X, y) < ridge_error(X, y)


def test_no_forecast_uses_its_own_target_or_a_later_one():
    X, score, level, noise = table(n_rows=300)
    y, model = score + level + noise, regressor()
    served = model.predict_then_learn(X, y)[0]
    y[200:] = -y[200:]
    assert_array_equal(regressor().predict_then_learn(X, y)[0][:201], served[:201])
    certificate = model.certificate()
    assert certificate.n_rounds == np.isfinite(served).sum()
    assert certificate.regret <= certificate.bound


@pytest.mark.parametrize("width", [8, WIDTH])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.dok_array])
def test_a_sparse_matrix_gives_what_its_dense_form_does(width, form):
    X, score, level, _ = table(n_rows=400)
    X = X[:, : 1 + width] * (np.abs(X[:, : 1 + width]) > 0.2)
    X[5, 3] = np.nan
    found = regressor(experts="linear").fit(form(X), score + level).predict(form(X))
    assert_allclose(found, regressor(experts="linear").fit(X, score + level).predict(X), atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_kept_rows_stay_within_their_budget(form, monkeypatch):
    monkeypatch.setattr(sample, "MOST_VALUES", 500 * WIDTH * (1 if form is np.asarray else 3))
    X, score, _, noise = table(n_rows=2600)
    X[:, 0] %= 3
    y, model = score + X[:, 0] + noise / 10, regressor()
    for rows in np.split(np.arange(2000), 8):
        model.partial_fit(form(X[rows]), y[rows])
    assert model.pipeline.model.wide.sample.narrow.size <= 500
    assert (
        model.n_rows_ == model.rows_seen(X[np.unique(X[:, 0], return_index=True)[1]]).sum() == 2000
    )
    assert rmse(model.predict(X[2000:]) - y[2000:]) < 0.5


def test_coefficients_are_in_the_users_columns():
    X, score, level, noise = table()
    names = [f"e{j}" for j in range(WIDTH)]
    kind = np.where(noise > 0, "a", "b")
    columns = {"shop": X[:, 0], "kind": kind} | dict(zip(names, 3 + 5 * X[:, 1:].T, strict=True))
    model = LifelongRegressor(task="shop", experts=["diagonal"]).fit(columns, score + level + noise)
    for shop in (4, 99):
        found = model.coefficients([shop])
        features = columns | {"intercept": 1, "kind=a": kind == "a", "kind=b": kind == "b"}
        line = sum(
            features[x] * c for x, c in zip(found["feature"], found["coefficient"], strict=True)
        )
        assert_allclose(line, model.predict(columns | {"shop": shop}), atol=1e-8)
    assert_allclose(model.shared_basis()["mean"], found["coefficient"], atol=1e-8)
    assert list(model.summary()["columns"]) == ["kind", *names]
    truth = np.linalg.lstsq(5 * X[:, 1:], score)[0]
    errors = (found["coefficient"] - np.pad(truth, (1, 2))) / found["std_error"]
    assert 0.6 < errors[1:-2].std() < 1.4


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_bad_wide_input_is_refused_by_name(form):
    X, y, _, _ = table(n_rows=20)
    X[4, 17] = np.inf
    with pytest.raises(InputError, match="column 'x17' has inf in row 4"):
        regressor().fit(form(X), y)
    with pytest.raises(LimitError, match="4,097 feature columns are past the limit of 4,096"):
        regressor().fit(form(np.ones((20, 4098))), y)


@pytest.mark.parametrize("value", [0.0, 1e9])
def test_constant_columns_and_targets_are_learned(value):
    X = np.full((50, WIDTH + 1), value)
    assert_allclose(regressor().fit(X, np.full(50, 3.0)).predict(X), 3.0)
    assert_allclose(regressor().fit(table(n_rows=50)[0], np.full(50, value)).predict(X), value)
