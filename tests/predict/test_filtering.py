import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from headstart.predict.families.classes import BERNOULLI, moderated
from headstart.predict.families.likelihood import Observed
from headstart.predict.hierarchical.filter import Filters
from headstart.predict.hierarchical.statistics import Past
from tests.reference.mixed_model import posterior


@pytest.mark.parametrize("n_rows", [3, 40], ids=["listed", "dense"])
@pytest.mark.parametrize("varying", [[], [0], [1, 4], [0, 1, 2, 3, 5, 6], range(10)], ids=str)
@pytest.mark.parametrize("shared", [0, 0.5], ids=["diagonal", "correlated"])
def test_each_forecast_is_the_posterior_given_the_tasks_earlier_rows(n_rows, varying, shared):
    rng = np.random.default_rng(0)
    mean, covariance = rng.normal(size=10), np.zeros((10, 10))
    covariance[np.ix_(varying, varying)] = np.diag(1.0 + np.arange(len(varying))) + shared
    past, rows = rng.normal(size=(3, 11)), rng.normal(size=(2 * n_rows, 11))
    filters = Filters.stack([mean], [covariance], [0.3])

    weights, offsets = rng.uniform(0.2, 3, size=(2, len(rows)))
    forecast, _ = filters.run(
        rows,
        np.array([0, n_rows, 2 * n_rows]),
        Observed(rows[:, -1] + offsets, weights, offsets),
        Past(past, np.array([0, 3, 3]), np.array([3, 0])),
    )

    weighted = rows * np.sqrt(weights)[:, None]
    for i, x in enumerate(rows[:, :-1]):
        seen = np.vstack([past, weighted[:i]]) if i < n_rows else weighted[n_rows:i]
        m, c = posterior(seen[:, :-1], seen[:, -1], mean, covariance, 0.3)
        assert_allclose(forecast.mean[0, i], x @ m + offsets[i], rtol=1e-6)
        assert_allclose(forecast.variance[0, i], x @ c @ x, rtol=1e-6)


def test_the_logistic_filter_stays_near_the_posterior_by_quadrature():
    rng = np.random.default_rng(1)
    x = rng.normal(size=30)
    y = rng.uniform(size=30) < expit(1.5 * x)
    filters = Filters.stack([np.zeros(1)], [np.array([[2.0]])], [1.0])

    rows, observed = np.column_stack([x, y]), Observed(1.0 * y, np.ones(30), np.zeros(30))
    chances = expit(moderated(filters.run(rows, np.array([0, 30]), observed, None, BERNOULLI)[0]))

    slopes = np.linspace(-10, 10, 2001)
    density = np.exp(-(slopes**2) / 4)
    for i in range(30):
        chance = expit(slopes * x[i])
        assert chances[0, i] == pytest.approx(density @ chance / density.sum(), abs=0.03)
        density *= chance if y[i] else 1 - chance
