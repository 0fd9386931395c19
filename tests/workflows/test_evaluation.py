"""An evaluation's figures, recomputed from outside."""

import pickle
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy.stats import binom, ttest_1samp
from sklearn import metrics

from headstart import LifelongClassifier, LifelongRegressor
from headstart._results.evaluation import is_clear
from headstart.errors import InputError
from headstart.report.verdicts.prediction import answer
from headstart.tables.options import TableOptions
from headstart.tables.readers import grid
from headstart.workflows import evaluate
from headstart.workflows.evaluation import trial
from headstart.workflows.evaluation.comparison import evaluate_file
from tests.report.samples import shops, split

OPTIONS = TableOptions(task="shop", target="sales")
EXPERTS = {"headstart": "linear", "no_transfer": ["no_transfer"], "pooled": ["pooled"]}


def regressor(experts="linear"):
    return LifelongRegressor(task="shop", experts=experts, random_state=0)


def saved(table, folder):
    table.to_csv(folder / "shops.csv", index=False)
    return folder / "shops.csv"


def test_errors_and_coverage_are_those_of_predicting_each_row_before_learning_it():
    table = shops(n_tasks=6).sample(frac=1, random_state=0)
    x, y = split(table)
    found, seen = evaluate(regressor(), x, y), table.groupby("shop").cumcount().to_numpy()[2:]
    for method, experts in EXPERTS.items():
        model, errors, covered = regressor(experts), [], []
        for i in range(len(y)):
            if i >= 2:
                low, high = model.predict_interval(x[i : i + 1])
                errors.append(model.predict(x[i : i + 1])[0] - y.iloc[i])
                covered.append(low[0] <= y.iloc[i] <= high[0])
            model.partial_fit(x[i : i + 1], y[i : i + 1])
        squares = np.square(errors)
        for k, span in found.after.items():
            assert_allclose(span.errors[method], np.sqrt(squares[seen == k].mean()), rtol=1e-6)
        assert_allclose(found.early.errors[method], np.sqrt(squares[seen <= 20].mean()), rtol=1e-6)
        assert_allclose(found.later.errors[method], np.sqrt(squares[seen > 0].mean()), rtol=1e-6)
        assert_allclose(found.overall.errors[method], np.sqrt(squares.mean()), rtol=1e-6)
        assert_allclose(found.curve.errors[method][3], np.sqrt(squares[seen == 3].mean()), 1e-6)
        if method == "headstart":
            assert found.coverage == pytest.approx(np.mean(covered))
            assert found.trace.regret[-1] == pytest.approx(model.certificate().regret)
    assert list(found.after) == [0, 1, 5, 20]
    assert found.n_scored == found.curve.n_rows.sum() == len(y) - 2
    assert np.all(found.trace.regret <= found.trace.bound)


def test_classes_are_scored_by_the_log_loss_that_the_certificate_counts():
    x, y = split(shops(n_tasks=8))
    labels = pd.cut(y, [-99, -3, 3, 99], labels=["poor", "fair", "good"]).astype(str)
    found = evaluate(LifelongClassifier(task="shop", experts="linear"), x, labels)
    assert found.metric == "log loss"
    assert found.overall.errors["headstart"] * found.n_scored == pytest.approx(
        found.certificate.loss
    )
    assert found.calibration.n_rows.sum() == found.n_scored
    assert found.coverage is None


@pytest.mark.parametrize(
    ("kind", "n_tasks", "words"),
    [
        ("related", 24, "Transfer helps on this table."),
        ("alike", 24, "Transfer does not help beyond pooling"),
        ("unrelated", 24, "Transfer does not"),
        ("related", 2, "too early to say"),
    ],
)
def test_the_answer_says_when_transfer_does_not_help(kind, n_tasks, words):
    assert words in answer(evaluate(regressor(), *split(shops(kind, n_tasks)))).headline


def test_a_clear_difference_is_one_that_a_t_test_finds():
    own, other = 1e200 * np.random.default_rng(0).chisquare(3, size=(2, 1000, 8))
    expected = ttest_1samp((other - own) / (other + own), 0, axis=1, alternative="greater").pvalue
    clear = [is_clear(0.1, *pair) for pair in zip(own, other, strict=True)]
    assert clear == (expected < 0.025).tolist()
    assert 0.01 < np.mean(clear) < 0.05  # with no true difference
    assert not is_clear(0.01, np.ones(100), np.full(100, 1.01))


def test_the_views_find_the_shared_slopes_and_the_odd_task_in_any_units():
    table = shops("alike")
    table.loc[table["shop"] == "s17", "sales"] += 10
    table["price"] = 1000 * table["price"] + 1e6
    found = evaluate(regressor(), *split(table))
    assert found.basis.features == ["level", "price", "rain", "staff", "ads"]
    assert_allclose(found.basis.mean, [table["sales"].mean(), 3, -2, 1, 2], atol=0.4)
    (odd, farthest), (_, next_farthest), *_ = found.unusual.items()
    assert odd == "s17"
    assert 3 * next_farthest < farthest < 11


def test_the_odd_task_is_found_among_classes():
    table = shops("alike", n_tasks=12, n_rows=40)
    x, y = split(table)
    model = LifelongClassifier(task="shop", experts="linear")
    assert next(iter(evaluate(model, x, (y > 0) ^ (table["shop"] == "s7")).unusual)) == "s7"


def test_a_fitted_model_is_unchanged_and_only_its_new_tasks_are_compared():
    table = shops(n_tasks=10)
    model = regressor().fit(*split(table[:100]))  # which ends partway through the fifth task
    before = pickle.dumps(model._state())
    found = evaluate(model, *split(table[100:]))
    assert pickle.dumps(model._state()) == before
    assert (found.n_earlier, found.n_rows, found.n_scored) == (100, 120, 110)
    assert found.trace.n_rows[[0, -1]].tolist() == [100, 220]


def test_arrays_give_what_dataframes_give():
    x, y = split(shops(n_tasks=5))
    x = x[[x.columns[0], *sorted(x.columns[1:])]]  # named features go in the order of their names
    by_position = LifelongRegressor(task=0, experts="linear", random_state=0)
    found = evaluate(by_position, x.to_numpy(), y.to_numpy())
    assert found.overall == evaluate(regressor(), x, y).overall


def test_bad_input_names_its_row_in_the_whole_table():
    x, y = split(shops(n_tasks=5))
    with pytest.raises(InputError, match="row 77"):
        evaluate(regressor(), x, y.where(y.index != 77))
    with pytest.raises(InputError, match="task="):
        evaluate(LifelongRegressor(), x, y)


def test_a_file_in_chunks_with_a_thinned_sample_gives_the_same_errors(tmp_path, monkeypatch):
    table = shops(n_tasks=8)
    whole = evaluate(regressor(), *split(table))
    monkeypatch.setattr(grid, "_CHUNK_ROWS", 50)
    monkeypatch.setattr(trial, "_SAMPLE_CELLS", 300)
    found = evaluate_file(saved(table, tmp_path), OPTIONS, experts="linear")
    assert found.overall.errors == pytest.approx(whole.overall.errors)
    assert "one row in 3" in found.notes[0]


def test_seeds_shuffle_the_tasks_and_can_run_in_other_processes(tmp_path):
    def through_pickle(run, seeds):
        return [pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(run))(s))) for s in seeds]

    path, settings = saved(shops(n_tasks=6), tmp_path), {"experts": "linear", "n_seeds": 2}
    found = evaluate_file(path, OPTIONS, **settings)
    assert_equal(
        asdict(evaluate_file(path, OPTIONS, mapper=through_pickle, **settings)), asdict(found)
    )
    first, second = (run["headstart"] for run in found.runs)
    assert first != second
    assert found.overall.errors["headstart"] == pytest.approx(np.sqrt((first**2 + second**2) / 2))
    assert (found.overall.n_tasks, found.n_scored) == (6, 6 * 22 - 2)


@pytest.mark.parametrize("two_class", [False, True])
def test_a_published_method_meets_the_same_baselines_on_grouped_rows(tmp_path, two_class):
    table = shops("alike", n_tasks=10)
    if two_class:
        table["sales"] = np.where(table["sales"] > 0, "up", "down")
    default = evaluate_file(saved(table, tmp_path), OPTIONS, experts="linear")
    interleaved = table.iloc[np.arange(len(table)).reshape(10, -1).T.ravel()]
    found = evaluate_file(saved(interleaved, tmp_path), OPTIONS, method="ewa-ll")
    assert found.overall.errors["pooled"] == pytest.approx(default.overall.errors["pooled"])
    errors = found.curve.errors["ewa-ll"]
    assert errors[-2:].mean() < 0.8 * errors[0]
    assert found.certificate.regret <= found.certificate.bound


def test_pooling_has_the_same_trees_so_a_bent_line_is_not_taken_for_transfer():
    rng = np.random.default_rng(0)
    x = {"shop": rng.integers(40, size=800), "price": rng.normal(size=800)}
    found = evaluate(regressor("all"), x, x["price"] ** 2 + rng.normal(0, 0.3, 800))
    assert not found.beats("pooled")
    assert answer(found).headline.startswith("Transfer does not help")


def binomial_deviance(y, mean, trials, sample_weight):
    gain = binom.logpmf(y, trials, y / trials) - binom.logpmf(y, trials, mean / trials)
    return 2 * np.average(gain, weights=sample_weight)


@pytest.mark.parametrize(
    ("family", "least", "name", "score"),
    [
        ("gaussian", 0, "RMSE", metrics.root_mean_squared_error),
        ("robust", 0, "MAE", metrics.mean_absolute_error),
        ("count", 0, "Poisson deviance", metrics.mean_poisson_deviance),
        ("positive", 1, "gamma deviance", metrics.mean_gamma_deviance),
        ("positive", 0, "Tweedie deviance", partial(metrics.mean_tweedie_deviance, power=1.5)),
        ("binomial", 0, "binomial deviance", binomial_deviance),
    ],
)
def test_each_family_is_scored_by_its_own_weighted_loss(family, least, name, score):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"shop": np.arange(60) % 6, "visits": rng.integers(2, 12, 60)})
    y = np.maximum(rng.binomial(x["visits"], 0.1 + x["shop"] / 10), least)
    weight = rng.integers(0, 4, 60)
    model = regressor().set_params(family=family, exposure="visits")
    found = evaluate(model, x, y, sample_weight=weight)
    x, y, weight = x[weight > 0], y[weight > 0], weight[weight > 0]
    steps = trial.steps(len(y), 0, 60)
    mean = np.hstack(
        [model.predict_then_learn(x[s], y[s], sample_weight=weight[s])[0] for s in steps]
    )
    rows = slice(-found.n_scored, None)
    trials = [x["visits"][rows]] if family == "binomial" else []
    expected = score(y[rows], mean[rows], *trials, sample_weight=weight[rows])
    assert (found.metric, found.family) == (name, family)
    assert found.n_scored >= len(y) - 4
    assert found.overall.errors["headstart"] == pytest.approx(expected)


def test_a_chosen_family_is_given_to_all_and_allows_every_later_target(tmp_path, monkeypatch):
    table = shops(n_tasks=8)
    table["sales"] = np.random.default_rng(0).poisson(np.exp(table["sales"] / 5)).astype(float)
    found = evaluate(regressor(), *split(table))
    assert found.metric == "Poisson deviance"
    assert "count family was chosen" in found.notes[0]
    table.loc[170, "sales"] = -1
    monkeypatch.setattr(grid, "_CHUNK_ROWS", 100)
    assert evaluate_file(saved(table, tmp_path), OPTIONS, experts="linear").metric == "RMSE"


def test_series_are_set_beside_their_last_value():
    table = shops(n_tasks=8).assign(sales=lambda rows: rows.groupby("shop")["price"].cumsum())
    table = table.iloc[np.arange(len(table)).reshape(8, -1).T.ravel()][["shop", "rain", "sales"]]
    found = evaluate(regressor(), *split(table))
    expected = np.sqrt((table.groupby("shop")["sales"].diff() ** 2).mean())
    assert found.last_value.errors["last_value"] == pytest.approx(expected)
    assert "name their time column" in answer(found).explanation
    assert "time column" not in answer(evaluate(regressor(), *split(shops()))).explanation
