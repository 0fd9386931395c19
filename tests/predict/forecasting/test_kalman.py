import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.tsa.statespace.structural import UnobservedComponents

from headstart.predict.forecasting.dynamics import PLAIN_RULES
from headstart.predict.forecasting.kalman import (
    Dynamics,
    first_states,
    run_filter,
    simulate,
    unpacked,
)


def filtered(dynamics, times, design, y, asked, asked_design, after, n_fixed=0, states=None):
    if states is None:
        states = first_states(dynamics, 1, design.shape[1], 0.0)
    rows = np.array([0, len(y)]), times, design, 0 * y, y, 1 + 0 * y
    queries = np.array([0, len(asked)]), after, asked, asked_design
    return run_filter(dynamics, PLAIN_RULES._replace(n_fixed=n_fixed), states, rows, queries)


def test_the_filter_agrees_with_statsmodels_across_gaps():
    rng, n, drift = np.random.default_rng(0), 80, 0.02
    times, price = np.arange(n, dtype=float), rng.normal(size=n)
    y = rng.normal(size=n).cumsum() + 2 * price + 3 * np.sin(2 * np.pi * times / 12)
    y[[5, 6, 7, 30, *range(44, 57), *range(70, n)]] = np.nan  # the last ten are forecasts

    reference = UnobservedComponents(
        y,
        level="local linear deterministic trend",
        freq_seasonal=[{"period": 12, "harmonics": 2}],
        autoregressive=1,
        exog=price,
        mle_regression=False,
    )
    # Its states are the level, the trend, four harmonics, the deviation and the price's slope.
    reference.ssm.initialize_known(np.zeros(8), np.diag([1, 1, 1, 1, 1, 1, 0.5, 1.0]))
    expected = reference.filter([0.7, 0.3, drift, 0.5 * (1 - 0.6**2), 0.6]).filter_results

    dynamics = Dynamics(0.7, 0.3, 0.0, 0.5, drift, 0.1, -np.log(0.6))
    angles = 2 * np.pi * times[:, None] * [1, 2] / 12
    design = np.column_stack([np.ones(n), times, price, np.cos(angles), np.sin(angles)])
    seen = ~np.isnan(y)
    after = np.cumsum(seen) - seen
    answers = filtered(dynamics, times[seen], design[seen], y[seen], times, design, after, 3)[2]
    assert_allclose(answers[0], expected.forecasts[0], atol=1e-8)
    assert_allclose(answers[1] + 0.7, expected.forecasts_error_cov[0, 0], rtol=1e-8)


def process_covariance(d, times, design):
    """The model as a Gaussian process, with the slope integrated by its textbook formula."""
    s, t, rate = times[:, None], times[None], d.slope_rate
    low = np.minimum(s, t)
    slope = 2 * rate * low + np.exp(-rate * s) + np.exp(-rate * t) - np.exp(-rate * abs(s - t)) - 1
    deviation = d.deviation * np.exp(-d.deviation_rate * abs(s - t))
    return (
        d.level * low
        + d.slope * slope / rate**2
        + deviation
        + design @ design.T * (1 + d.drift * low)
    )


@pytest.fixture
def uneven():
    rng = np.random.default_rng(1)
    times = np.sort(rng.uniform(0, 30, 25))
    times[9] = times[8]
    dynamics = Dynamics(0.4, 0.2, 0.3, 0.6, 0.05, 0.15, 0.8)
    return dynamics, times, rng.normal(size=(25, 2)), rng.normal(size=25).cumsum()


def posterior(dynamics, times, design, y):
    covariance = process_covariance(dynamics, times, design)
    gains = np.linalg.solve(
        covariance[:20, :20] + dynamics.noise * np.eye(20), covariance[:20, 20:]
    )
    return y[:20] @ gains, covariance[20:, 20:] - covariance[20:, :20] @ gains


def test_uneven_and_tied_times_agree_with_a_gaussian_process(uneven):
    dynamics, times, design, y = uneven
    mean, covariance = posterior(*uneven)
    answers = filtered(
        dynamics, times[:20], design[:20], y[:20], times[20:], design[20:], np.full(5, 20)
    )[2]
    assert_allclose(answers[0], mean, rtol=1e-8)
    assert_allclose(answers[1], np.diag(covariance), rtol=1e-8)


def test_resuming_from_a_state_is_one_unbroken_run(uneven):
    dynamics, times, design, y = uneven
    none = times[:0], design[:0], np.zeros(0, int)
    first = filtered(dynamics, times[:11], design[:11], y[:11], *none)[0]
    resumed = filtered(dynamics, times[11:], design[11:], y[11:], *none, states=first)[0]
    assert_allclose(resumed, filtered(dynamics, times, design, y, *none)[0], rtol=1e-9)


def test_paths_have_the_correlation_of_the_posterior(uneven):
    dynamics, times, design, y = uneven
    state = filtered(
        dynamics, times[:20], design[:20], y[:20], times[:0], design[:0], np.zeros(0, int)
    )[0]
    known = unpacked(state, 3 + design.shape[1])[1][0]
    root = simulate(dynamics, 0, known, np.diff(times[19:]), design[20:], np.eye(5))
    covariance = posterior(*uneven)[1]
    deviations = np.sqrt(np.diag(covariance))
    assert_allclose(root @ root.T, covariance / np.outer(deviations, deviations), atol=1e-8)
