from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import huber

from headstart import LifelongClassifier, LifelongRegressor, load
from headstart.aggregation.hedge import Hedge
from headstart.predict.hierarchical import model as loop
from headstart.predict.hierarchical import selection
from headstart.predict.hierarchical.contexts import N_CONTEXTS
from tests.predict.samples import fitted, random_slopes, rmse
from tests.predict.test_certificate import huber_scorer


@pytest.fixture(scope="module")
def table():
    x, y = random_slopes(n_tasks=1500, rows_a_task=14)
    asked = np.arange(len(y)) % 14 >= 12
    return x[~asked], y[~asked], x[asked], y[asked]


def awake(model):
    return {name for name, weight in model.expert_weights().items() if weight > 0}


def test_needless_experts_rest_at_no_cost_in_accuracy(table, monkeypatch, tmp_path):
    x, y, asked, truth = table
    model = fitted(x, y)
    monkeypatch.setattr(selection, "RESTING_ROWS", np.inf)
    whole = fitted(x, y)
    assert {"diagonal", "no_transfer"} <= awake(model)
    assert len(awake(model)) <= 4
    assert awake(whole) == whole.expert_weights().keys()
    assert rmse(model.predict(asked), truth) < 1.003 * rmse(whole.predict(asked), truth)
    certificate = model.certificate()
    rounds = {name: each.n_rounds for name, each in certificate.regrets.items()}
    assert rounds["diagonal"] == certificate.n_rounds > rounds.get("trees", 0)
    assert "trees" not in certificate.expert_losses
    assert_allclose(
        *(each.shared_basis(expert="full")["spread"] for each in (model, whole)), rtol=0.1
    )
    model.save(tmp_path / "model")
    assert np.array_equal(load(tmp_path / "model").predict(asked), model.predict(asked))


def test_a_refit_wakes_the_trees_once_they_are_needed(table):
    x, y, asked, truth = table
    model = fitted(x, y)
    assert not any(name.startswith("trees") for name in awake(model))
    for shift in (2000, 4000, 6000):
        model.partial_fit(x.assign(task=x.task + shift), y + 3 * np.sin(3 * x.x0))
    bent = truth + 3 * np.sin(3 * asked.x0)
    assert rmse(model.predict(asked.assign(task=asked.task + 6000)), bent) < 1.3


def test_trees_that_rest_within_a_large_table_serve_all_its_tasks_afterwards():
    x, y = random_slopes(n_tasks=8000, rows_a_task=9)
    y, asked = y + 2 * np.sin(2 * x.x0), np.arange(len(y)) % 9 == 0
    errors = fitted(x[~asked], y[~asked]).predict(x[asked]) - y[asked]
    assert max(rmse(part, 0) for part in np.split(errors.to_numpy(), 4)) < 0.7


@pytest.mark.parametrize("family", ["count", "positive", "classes"])
def test_experts_rest_in_every_kind_of_family(family, monkeypatch):
    monkeypatch.setattr(selection, "RESTING_ROWS", 1000)
    (x, y), rng = random_slopes(n_tasks=400, spread=0.3), np.random.default_rng(0)
    if family == "classes":
        model = LifelongClassifier(task="task", random_state=0).fit(x, np.digitize(y, [0, 2]))
        assert model.score(x, np.digitize(y, [0, 2])) > 0.75
    else:
        amounts = rng.poisson(np.exp(y / 2)) if family == "count" else np.exp(y / 2)
        model = fitted(x, amounts, family=family)
        assert model.predict(x).sum() == pytest.approx(amounts.sum(), rel=0.03)
        assert model.sample(x[:30], 5).shape == (5, 30)
    assert len(awake(model)) < len(model.expert_weights())
    assert model.certificate().regret <= model.certificate().bound


def test_a_table_in_hand_is_refitted_only_a_few_times(table, monkeypatch):
    sizes, refitted = [], loop.refitted

    def counted(state, *arguments, **settings):
        sizes.append(state.schedule.n_rows)
        return refitted(state, *arguments, **settings)

    monkeypatch.setattr(loop, "refitted", counted)
    fitted(*table[:2])
    assert len(sizes) <= 6
    assert sizes[-1] == len(table[1])


@pytest.mark.parametrize("seed", range(5))
def test_the_bound_holds_against_every_expert_whichever_rest(seed):
    """The leader is always wrong. Some experts rest for a while, and others abstain at times."""
    rng, means = np.random.default_rng(seed), np.linspace(-3, 3, 5)
    weights, regrets, rounds = Hedge.start(list("abcde"), [np.ones(5)] * N_CONTEXTS), 0.0, 0
    for i in range(600):
        if i % 40 == 0:
            weights = weights.restarted({}, sorted(rng.permutation(5)[: rng.integers(4)].tolist()))
        context, own = rng.integers(2, size=1), means[weights.awake]
        own[1:][rng.random(len(own) - 1) < 0.2] = np.nan
        served = weights.weights_for(context, np.isnan(own)[:, None])[0] @ np.nan_to_num(own)
        target = -3.0 * np.sign(served)
        weights = weights.played(huber_scorer(own[:, None], np.array([target])), context)[0]
        every = weights.for_all(own, np.nan)
        regrets += np.nan_to_num(huber(2, served - target) - huber(2, every - target))
        rounds += ~np.isnan(every)
        found = weights.certificate("", ()).regrets.values()
        assert all(each.regret <= each.bound for each in found)
    assert_allclose([each.regret for each in found], regrets)
    assert [each.n_rounds for each in found] == rounds.tolist()


@pytest.mark.parametrize("is_product", [False, True])
def test_a_link_that_has_lost_rests_before_a_large_table_is_through(is_product):
    rng, task = np.random.default_rng(0), np.tile(np.arange(60_000), 8)
    x = rng.normal(size=len(task))
    y = rng.normal(size=60_000)[task] + x + rng.normal(size=len(task)) / 4
    model = LifelongRegressor(task=0, random_state=0)
    with mock.patch.object(loop, "consult", wraps=loop.consult) as consult:
        model.fit(np.column_stack([task, x]), np.exp(y) if is_product else 10 + y)
    shared = consult.call_args.args[0]  # as the last rows found it
    assert any(shared.variants[k].name.startswith("positive") for k in shared.spans) == is_product
    assert model.family_ == ("positive" if is_product else "gaussian")
