"""The filter, the sampled model and the margins, against slow references and python-control."""

import control
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

from headstart.control.pid import kernels
from headstart.control.pid.advice import predict
from headstart.control.pid.likelihood import Likelihood
from headstart.control.pid.logs import on_grid
from headstart.control.pid.margins import margins
from headstart.control.pid.process import Process
from headstart.workflows.fleets.tuning_plant import SimulatedLoop
from tests.control.pid.loops import (
    KINDS,
    logged,
    pid,
    true_errors,
    true_polynomials,
    true_sensitivity,
)

CASES = {
    "first order": (Process(0.05, 0.04, 6), pid(1.5, 0.05, 2)),
    "negative": (Process(-0.05, 0.02, 3, inertia=8), pid(-1.5, -0.03, -9)),
    "integrating": (Process(0.02, 0.0, 5, inertia=4), pid(2, 0.03, 6)),
    "oscillating": (Process(0.2, 0.2, 2, inertia=20), pid(0.3, 0.02, 6)),
    "repeated pole": (Process(0.05, 0.05, 2, inertia=5), pid(1, 0.04, 1)),
    "inverse": (Process(0.03, 0.03, 2, inertia=6, zero=-10), pid(1, 0.03, 3)),
    "runaway": (Process(0.02, -0.01, 3), pid(5, 0.1, 3)),
}


def simulated(process):
    bottom = np.trim_zeros([process.inertia, 1, process.leak], "f")
    top = np.trim_zeros([process.rate * process.zero, process.rate], "f")
    return SimulatedLoop(top, bottom, int(process.delay))


@pytest.mark.filterwarnings("ignore:stability_margins")
@pytest.mark.parametrize("name", CASES)
def test_margins_agree_with_python_control(name):
    process, settings = CASES[name]
    loop = simulated(process)
    z, share = control.tf([1, 0], [1], 1), 1 - np.exp(-1 / 3)
    law = settings.kp + settings.ki / (z - 1) + settings.kd * share * (z - 1) / (z - 1 + share)
    open_loop = control.c2d(control.tf(loop.top, loop.bottom), 1) * law / z**loop.delay
    response = control.frd(open_loop, np.geomspace(1e-3, 3.1, 2000))
    gains, phases, distances, *_ = control.stability_margins(response, returnall=True)

    found = margins(process, settings)
    assert found.gain == pytest.approx(gains[gains > 1].min(), rel=2e-3)
    assert found.phase == pytest.approx(phases.min(), abs=0.1)
    assert found.sensitivity == pytest.approx(1 / distances.min(), rel=2e-3)


def test_the_stability_test_agrees_with_the_closed_loops_poles():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(400):
        leak = rng.choice([0, 1e-6, -1e-6, -0.02, 0.02, 0.5])
        inertia = rng.choice([0, 3, 30])
        zero = rng.choice([0, -8, 8]) * (inertia > 0)
        process = Process(0.05, leak, rng.choice([0, 4, 30]), inertia, zero)
        settings = pid(*rng.choice([1, 1, 1, -1]) * np.exp(rng.normal([0, -4.5, 0.5], 1.5)))
        top, bottom = true_polynomials(simulated(process), settings)
        radius = np.abs(np.roots(np.polynomial.polynomial.polyadd(top, bottom))).max()
        if abs(radius - 1) > 1e-4:
            verdicts.append((radius < 1, np.isfinite(margins(process, settings).peak)))
    stable, passed = np.array(verdicts).T
    assert 80 < stable.sum() < 300
    assert (passed == stable).all()


@pytest.mark.parametrize("name", CASES)
def test_predicted_errors_are_those_of_a_simulation(name):
    process, settings = CASES[name]
    found = predict(process.rescaled(60), settings.rescaled(60), step=60, noise=0.1)
    tracking, load = true_errors(simulated(process), settings)
    assert_allclose([found.error, found.load_error], [60 * tracking, 60 * load], rtol=0.01)
    peak = true_sensitivity(simulated(process), settings)
    assert found.margins.sensitivity == pytest.approx(peak, rel=2e-3)


def test_the_noise_gain_is_that_of_the_controller():
    noise = np.random.default_rng(0).normal(size=20_000)
    _, output = SimulatedLoop([1e-9], [1, 1], 0).run(pid(2, 0, 9), 0 * noise, 0 * noise, noise)
    assert output.std() == pytest.approx(pid(2, 0, 9).noise_gain(), rel=0.02)


@pytest.mark.parametrize("start", [kernels.RESTART, kernels.AT_REST, kernels.STEADY])
def test_the_filter_gives_the_gaussian_likelihood_of_all_rows_at_once(start):
    rng, n, process = np.random.default_rng(1), 30, Process(1, 0.1, 2.25, 3, -2, 1.5)
    y, u, earlier = rng.normal(size=(3, n))
    y[7], marks = np.nan, np.zeros(n, np.int8)
    marks[[0, 12]] = start, kernels.LOAD_STEP
    walk, drift, position, load = variances = 0.02, 0.05, 9.0, 4.0
    errors = np.empty((2, n))
    log_sum = kernels.whiten(y, u, earlier, marks, process.sampled(), variances, 0.0, errors)

    step = expm(np.array([[0, 1, 0], [-0.1 / 3, -1 / 3, 1 / 3], [0, 0, 0]]))

    def response(pushes, x=(0.0, 0.0)):
        path = []
        for push in pushes:
            path.append(x[0] - 2 * x[1])
            x = (step @ [*x, push])[:2]
        return np.array(path)

    t, base = np.arange(n), earlier[0] if start == kernels.STEADY else u[0]
    late = np.interp(t - 2.25, np.arange(-1, n), np.append(base, u)) - base
    mean = response(np.convolve(late, 0.4 * 0.6**t)[:n])
    sources = [(load if k == 12 else walk, response(t >= k)) for k in t]
    sources += [(drift, 1.0 * (t > k)) for k in t]
    if start == kernels.RESTART:
        sources += [(position, response(0 * t, (1, 0))), (load, response(0 * t, (0, 1)))]
        sources += [(load, response(1 + 0 * t))]
    else:
        sources += [(position, np.ones(n))]
    if start != kernels.STEADY:
        sources += [(load, response(np.clip(t - 1.25, 0, 1)))]
    seen = ~np.isnan(y)
    covariance = (np.eye(n) + sum(v * np.outer(s, s) for v, s in sources))[np.ix_(seen, seen)]
    expected = np.linalg.solve(np.linalg.cholesky(covariance), np.array([y - y[0], mean]).T[seen])
    assert_allclose(errors[:, seen], expected.T, atol=1e-9)
    assert log_sum == pytest.approx(np.linalg.slogdet(covariance)[1])

    kernels.whiten(y, u, earlier, marks, process.sampled(), variances, 0.6, errors)
    echo = np.eye(n - 1) + 0.6 * np.eye(n - 1, k=-1)
    assert_allclose(errors[:, seen], np.linalg.solve(echo, expected).T, atol=1e-9)


@pytest.mark.parametrize(
    ("slack", "form", "expected"),
    [
        (2.0, kernels.STICKS, [0, 0, 0, 1, 2, 3, 3, 3, 3, 3, 2]),
        (0.0, kernels.STICKS, [0, 0, 0, 3, 3, 3, 3, 3, 3, 3, 0]),
        (0.5, kernels.GLIDES, [0, 0, 0, 2.5, 3.5, 4.5, 4.5, 4.5, 2.5, 1.5, 0.5]),
        (0.0, kernels.STEPS, [0, 0, 2, 2, 4, 4, 4, 4, 2, 2, 0]),
    ],
    ids=["backlash", "slips and sticks", "slips and glides", "steps"],
)
def test_a_valve_with_a_band_of_two_follows_a_triangle(slack, form, expected):
    output = np.array([0.0, 1, 2, 3, 4, 5, 4, 3, 2, 1, 0])
    assert kernels.stem(output, 2.0, slack, 0.0, form).tolist() == expected


def test_a_load_step_tried_on_its_stretch_alone_gives_the_whole_logs_deviance():
    series = on_grid([logged(*KINDS["first order"], seed, n=300) for seed in range(3)], 1.0)
    whole, point = Likelihood.of(series, series.output), np.array([0.03, 6.2, 1, 0, 0, -2, -5, 0.3])
    for at in (5, 420, 899):
        expected = whole.marked(at, kernels.LOAD_STEP).deviance(point)
        assert whole.with_load_step(point, at - 2)(at) == pytest.approx(expected)
