from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from headstart.basis.evidence import weigh_evidence
from headstart.basis.fitting import fit_prior
from headstart.basis.prior import Prior, Structure
from headstart.basis.quadratics import Quadratics, _whiten, _whiten_large
from tests.reference.mixed_model import log_likelihood, textbook_em


def draw_tasks(n_tasks=30, d=3, seed=0):
    rng = np.random.default_rng(seed)
    mixing = np.eye(d) + 0.5 * rng.normal(size=(d, d))
    tasks = []
    for _ in range(n_tasks):
        x = rng.normal(size=(rng.integers(2, 12), d))
        tasks.append((x, x @ (1 + mixing @ rng.normal(size=d)) + 0.5 * rng.normal(size=len(x))))
    return tasks


def reduce(tasks, descriptors=None):
    roots = [np.linalg.qr(np.column_stack(task), mode="r") for task in tasks]
    starts = np.cumsum([0, *map(len, roots)])
    return Quadratics(np.vstack(roots), starts, sum(len(y) for _, y in tasks), descriptors)


def unpenalised(groups, **options):
    anchor = np.eye(len(groups))
    return Structure(
        groups=np.array(groups),
        anchor=anchor,
        strength=1e-9,
        penalty=1e-9,
        learn_noise=True,
        **options,
    )


@pytest.mark.parametrize("rank", [0, 2])
@pytest.mark.parametrize("n_descriptors", [0, 2])
def test_evidence_is_the_marginal_likelihood(rank, n_descriptors):
    rng, tasks = np.random.default_rng(1), draw_tasks()
    descriptors = rng.normal(size=(len(tasks), n_descriptors))
    prior = Prior.around_zero(np.array([1.0, 0.0, 0.3]), basis=rng.normal(size=(3, rank)))
    prior = replace(prior, centre=rng.normal(size=(3, 1 + n_descriptors)), noise=0.4)
    means = prior.centre[:, 0] + descriptors @ prior.centre[:, 1:].T

    evidence = weigh_evidence(reduce(tasks, descriptors if n_descriptors else None), prior)

    expected = log_likelihood(tasks, means, prior.spread, 0.4)
    assert evidence.log_likelihood == pytest.approx(expected, rel=1e-8)


def test_evidence_adds_over_tasks():
    tasks = draw_tasks()
    prior = Prior.around_zero(np.ones(3), basis=np.ones((3, 1)))
    whole = weigh_evidence(reduce(tasks), prior)
    parts = weigh_evidence(reduce(tasks[:7]), prior) + weigh_evidence(reduce(tasks[7:]), prior)
    for name, value in vars(whole).items():
        assert_allclose(getattr(parts, name), value)


def test_full_covariance_agrees_with_textbook_em():
    tasks = draw_tasks()
    structure = unpenalised([0, 0, 0], correlated=True)
    prior = fit_prior(reduce(tasks), Prior.around_zero(np.ones(3)), structure, sweeps=60)
    mean, covariance, noise = textbook_em(tasks, sweeps=300)
    assert_allclose(prior.centre[:, 0], mean, atol=1e-4)
    assert_allclose(prior.spread, covariance, atol=1e-4)
    assert prior.noise == pytest.approx(noise, abs=1e-4)


@pytest.mark.parametrize(("groups", "rank"), [([0, 1, 2], 0), ([0, 0, -1], 0), ([0, 0, 0], 1)])
def test_no_small_change_within_the_structure_raises_the_likelihood(groups, rank):
    rng, tasks = np.random.default_rng(2), draw_tasks()
    groups = np.array(groups)
    start = Prior.around_zero(1.0 * (groups >= 0), basis=np.ones((3, rank)))
    prior = fit_prior(reduce(tasks), start, unpenalised(groups), sweeps=1500, tolerance=1e-11)

    def likelihood(size):
        basis = prior.basis + size * rng.normal(size=(3, rank))
        residual = prior.residual * np.exp(size * rng.normal(size=3))[groups]
        means = [prior.centre[:, 0] + size * rng.normal(size=3)] * len(tasks)
        noise = prior.noise * np.exp(size * rng.normal())
        return log_likelihood(tasks, means, basis @ basis.T + residual, noise)

    assert max(likelihood(1e-3) for _ in range(20)) < likelihood(0.0)
    assert np.all(np.diag(prior.residual)[groups < 0] == 0)


def test_moments_become_rows_even_when_singular():
    x = np.random.default_rng(3).normal(size=(4, 2, 3))
    grams, vectors = x.transpose(0, 2, 1) @ x, x.sum(axis=1)
    rows = Quadratics.from_moments(grams, vectors).rows.reshape(4, 3, 4)
    products = rows.transpose(0, 2, 1) @ rows
    assert_allclose(products[:, :3, :3], grams, atol=1e-12)
    assert_allclose(products[:, 3, :3], vectors, atol=1e-12)


def test_large_tasks_are_whitened_as_small_ones_are():
    rng, starts = np.random.default_rng(0), np.array([0, 1, 40, 40, 90])
    rows, effects = rng.normal(size=(90, 7)), rng.normal(size=(90, 5))
    large, small = (f(rows, effects, starts, 0.3) for f in (_whiten_large, _whiten))
    assert_allclose(large[0], small[0], atol=1e-10)
    assert_allclose(large[1], small[1])
