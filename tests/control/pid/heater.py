"""Logs of the tclab package's simulated heater, and the best settings for its true equations."""

import contextlib
import io
import random

import numpy as np
from scipy.optimize import differential_evolution
from scipy.signal import lfilter, ss2tf
from tclab import TCLabModel

from headstart.control.pid.logs import LoopLog
from headstart.workflows.fleets.tuning_plant import SimulatedLoop
from tests.control.pid.loops import advised, pid, true_polynomials, true_sensitivity

JITTER, NOISE = 2.0, 0.3223 / np.sqrt(12)  # percent of the heater's power; the sensor's rounding

# TCLabModel.update's equations for the two heaters and the first sensor.
_A = [[-1 / 20 - 1 / 100, 1 / 100, 0], [1 / 100, -1 / 20 - 1 / 100, 0], [1 / 140, 0, -1 / 140]]
_TOP, _BOTTOM = ss2tf(_A, [[200 / 5720], [0], [0]], [[0, 0, 1]], 0)
TRUE = SimulatedLoop(_TOP[0][2:], _BOTTOM, 0)


def _logged(seed, setpoint, control):
    random.seed(seed)
    with contextlib.redirect_stdout(io.StringIO()):
        lab, rows = TCLabModel(synced=False), []
    for t, target in enumerate(setpoint):
        lab.update(t)
        reading = lab.T1
        rows.append((t, reading, lab.Q1(control(t, target - reading)), target))
    return LoopLog(*np.array(rows, float).T)


def step_test(seed):
    return _logged(seed, np.full(1200, np.nan), lambda t, _: 60 if 30 <= t < 600 else 0)


def closed_loop(seed):
    integral = 0.0

    def control(t, error):
        nonlocal integral
        integral += 0.015 * error
        return 2 * error + integral

    return _logged(seed, np.repeat([21.0, 45, 35, 50], [30, 600, 600, 600]), control)


def cost(settings, n=3000):
    top, bottom = true_polynomials(TRUE, settings)
    closed, change = np.polynomial.polynomial.polyadd(top, bottom), [1, -1]
    plant, lag = TRUE.sampled()[0], [1, -np.exp(-1 / settings.filter)]
    tracking = np.convolve(lag, [settings.kp, settings.ki - settings.kp])
    tracked = lfilter(np.convolve(plant, tracking), closed, np.ones(n))
    loaded = lfilter(np.convolve(plant, np.convolve(lag, change)), closed, np.ones(n))
    return np.abs(1 - tracked).sum() ** 0.75 * np.abs(loaded).sum() ** 0.25


def gap(log):
    """Return the excess cost over the best within the same limits, and the true Ms."""
    after = advised(log, jitter=JITTER).after
    most_gain = JITTER / after.jitter * after.settings.noise_gain()

    def objective(point):
        settings = pid(*np.exp(point))
        excess = max(true_sensitivity(TRUE, settings) / 1.6, settings.noise_gain() / most_gain)
        return cost(settings) if excess <= 1 else 1e6 * min(excess, 1e3)

    bounds = np.log([(1, 300), (1e-3, 30), (1e-2, 3000)])
    best = differential_evolution(objective, bounds, popsize=8, tol=2e-3, polish=False, seed=0).fun
    return cost(after.settings) / best - 1, true_sensitivity(TRUE, after.settings)
