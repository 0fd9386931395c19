"""Processes of many kinds under sluggish control, their logs, and references to judge by."""

import numpy as np
from numpy.polynomial.polynomial import polyadd

from headstart.control.pid.advice import Goal
from headstart.control.pid.controller import Settings
from headstart.control.pid.logs import LoopLog
from headstart.control.pid.tuner import LoopTuner
from headstart.workflows.fleets.tuning_plant import SimulatedLoop, lags


def pid(kp, ki, kd=0.0, weight=1.0):
    return Settings(kp, ki, kd, 3.0, weight)


KINDS = {
    "first order": (SimulatedLoop([2], lags(30), 6), pid(0.3, 0.01)),
    "second order": (SimulatedLoop([0.5], lags(40, 12), 4), pid(1.2, 0.03)),
    "fifth order": (SimulatedLoop([1], lags(8, 8, 8, 8, 8), 0), pid(0.15, 0.006)),
    "negative gain": (SimulatedLoop([-30], lags(25, 4), 8), pid(-0.012, -0.0005)),
    "long dead time": (SimulatedLoop([1], lags(6), 45), pid(0.05, 0.004)),
    "no lag": (SimulatedLoop([1.5], lags(0.3), 5), pid(0.05, 0.012)),
    "no dead time": (SimulatedLoop([1], lags(50), 0), pid(0.8, 0.02)),
    "integrating": (SimulatedLoop([0.02], [5, 1, 0], 5), pid(0.7, 0.003)),
    "oscillating": (SimulatedLoop([1], [100, 5, 1], 3), pid(0.05, 0.008)),
    "inverse response": (SimulatedLoop([-12, 1], lags(25, 8), 2), pid(0.25, 0.008)),
    "lead": (SimulatedLoop([60, 1], lags(30, 8), 4), pid(0.1, 0.008)),
    "runaway": (SimulatedLoop([1], [80, -1], 3), pid(3.5, 0.02)),
}


def logged(loop, settings, seed=0, *, n=1200, noise=0.01, load=0.3, wander=0.0, steps=(1, -1, 0)):
    """Return a log of set-point steps, with a load step between each two and a wandering load."""
    rng = np.random.default_rng(seed)
    setpoint, pushes = np.zeros(n), wander * rng.normal(size=n)
    for k, level in enumerate(steps):
        setpoint[40 + k * n // len(steps) :] = level
        pushes[int((k + rng.uniform(0.5, 0.8)) * n / len(steps))] += load * rng.choice([-1, 1])
    size = abs(loop.bottom[-1] or 0.01) / abs(loop.top[-1])
    y, u = loop.run(settings, setpoint, size * np.cumsum(pushes), noise * rng.normal(size=n))
    return LoopLog(np.arange(float(n)), y, u, setpoint)


def backlash(width):
    return lambda output, last: min(max(last, output - width / 2), output + width / 2)


def by_hand(loop, output, noise=0.01, seed=0):
    n, rng = len(output), np.random.default_rng(seed)
    y, u = loop.run(pid(0, 0), np.zeros(n), np.zeros(n), rng.normal(0, noise, n), output)
    return LoopLog(np.arange(float(n)), 20 + y, 50 + u, np.full(n, np.nan))


def operated(
    loop, settings, levels=(0, 1, 0, -1, 0), *, n=600, load=0.0, noise=0.01, seed=0, **more
):
    """Return a log in which the set point holds each level in turn."""
    setpoint = np.repeat(np.array(levels, float), n // len(levels))
    errors = np.random.default_rng(seed).normal(0, noise, n)
    y, u = loop.run(settings, setpoint, load + np.zeros(n), errors, **more)
    return LoopLog(np.arange(float(n)), y, u, setpoint)


def outcome_of(log, tuner=None, **goal):
    return (tuner or LoopTuner()).tune({"loop": [log]}, Goal(**goal))["loop"]


def advised(log, tuner=None, **goal):
    return outcome_of(log, tuner, **goal).advice


def true_polynomials(loop, settings):
    """Return the top and bottom of the open loop, in 1/z."""
    (top, bottom), c = loop.sampled(), np.convolve
    share = 1 - np.exp(-1 / settings.filter)
    lag, change = [1, share - 1], [1, -1]
    terms = np.array([c(change, lag), c([0, 1], lag), share * c(change, change)])
    law = np.array([settings.kp, settings.ki, settings.kd]) @ terms
    return np.append(np.zeros(loop.delay), c(top, law)), c(bottom, c(change, lag))


def true_sensitivity(loop, settings):
    top, bottom = true_polynomials(loop, settings)
    closed = polyadd(top, bottom)
    if np.abs(np.roots(closed)).max() >= 1:
        return np.inf
    w = np.exp(-1j * np.geomspace(1e-4, np.pi, 5000))
    return np.abs(np.polyval(bottom[::-1], w) / np.polyval(closed[::-1], w)).max()


def true_errors(loop, settings, n=4000):
    """Return the absolute errors after a unit step of the set point, and of the load."""
    one, zero = np.ones(n), np.zeros(n)
    tracked, loaded = (loop.run(settings, r, d, zero)[0] for r, d in ((one, zero), (zero, one)))
    return np.abs(1 - tracked).sum(), np.abs(loaded).sum()


def true_cost(loop, settings):
    tracking, load = true_errors(loop, settings)
    return tracking**0.75 * load**0.25
