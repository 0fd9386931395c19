import numpy as np
import pytest
from numpy.testing import assert_allclose

from headstart import LifelongClassifier, load
from headstart.aggregation.hedge import Hedge
from headstart.predict.hierarchical import model as loop
from headstart.predict.hierarchical import resting
from headstart.predict.hierarchical.contexts import N_ACCOUNTS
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
    monkeypatch.setattr(resting, "LEAST_ROWS", np.inf)
    whole = fitted(x, y)
    assert {"diagonal", "no_transfer"} <= awake(model)
    assert len(awake(model)) <= 4
    assert len(awake(whole)) == 11
    assert rmse(model.predict(asked), truth) < 1.003 * rmse(whole.predict(asked), truth)
    assert "rested" in model.certificate().notes[-1]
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
    monkeypatch.setattr(resting, "LEAST_ROWS", 1000)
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
    sizes, renewed = [], loop.renewed

    def counted(state, *arguments, **settings):
        sizes.append(state.n_rows)
        return renewed(state, *arguments, **settings)

    monkeypatch.setattr(loop, "renewed", counted)
    fitted(*table[:2])
    assert len(sizes) <= 6
    assert sizes[-1] == len(table[1])


@pytest.mark.parametrize("seed", range(5))
def test_the_bound_holds_against_every_expert_whichever_rest(seed):
    """A resting expert's loss is the served one's, and the leader is always wrong."""
    rng, means = np.random.default_rng(seed), np.linspace(-3, 3, 5)
    weights = Hedge.start(list("abcde"), [np.ones(5)] * N_ACCOUNTS)
    losses = np.zeros(5)
    for i in range(600):
        if i % 40 == 0:
            weights = weights.restarted({}, sorted(rng.permutation(5)[: rng.integers(4)].tolist()))
        account, own = rng.integers(2, size=1), means[weights.awake]
        served = weights.weights_for(account)[0] @ own
        target = np.array([-3.0 * np.sign(served)])
        weights = weights.played(huber_scorer(own[:, None], target), account)[0]
        scorer = huber_scorer(weights.for_all(own, served)[:, None], target)
        losses += (scorer.loss(scorer.values) + scorer.shared)[:, 0]
        certificate = weights.certificate("", ())
        assert certificate.regret <= certificate.bound
    assert_allclose(list(certificate.expert_losses.values()), losses)
