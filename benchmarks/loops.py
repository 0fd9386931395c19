"""Simulated PID loops of many kinds, for the control benchmarks and tests.

An episode is 300 samples from rest, with a set-point step at the start, a load step near the middle
and sensor noise. The features are the error, its sum and the filtered fall of the measurement.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import njit
from scipy.optimize import minimize
from scipy.signal import cont2discrete

from headstart.control import Episode, Polytope

N_STEPS, FILTER, VALVE_RANGE, TRIP = 300, 0.3, 3.0, 2.5
MOVE_COST = 0.05


def _slow_pi(lag, delay):
    """Skogestad's rule for a response seven times slower than the delay allows."""
    kp = lag / (7 * (delay + 2))
    return kp, kp / min(lag, 28 * (delay + 2))


def _lags(*times):
    return np.poly([-1 / time for time in times]) * np.prod(times)


# From a time constant T and a delay L: numerator, denominator, delay, and a sluggish kp and ki.
PROCESSES = {
    "one lag": lambda T, L: ([1], _lags(T), L, *_slow_pi(T, L)),
    "two lags": lambda T, L: ([1], _lags(T, T / 4), L, *_slow_pi(T, L + T / 8)),
    "four lags": lambda T, L: ([1], _lags(*[T / 4] * 4), L // 3, *_slow_pi(T / 2, T / 2)),
    "reverse acting": lambda T, L: ([-1], _lags(T), L, *-np.array(_slow_pi(T, L))),
    "long delay": lambda T, L: ([1], _lags(T / 3), 20 + 2 * L, *_slow_pi(T / 3, 12 + L)),
    "fast": lambda T, L: ([1], _lags(T / 10), L // 6, *_slow_pi(T / 10, 1)),
    "inverse response": lambda T, L: ([-L, 1], _lags(T, T / 4), 1, *_slow_pi(T, L + T / 8)),
    "resonant": lambda T, L: ([1], [T**2 / 25, 0.12 * T, 1], L // 3, 0.1, 0.4 / T),
    "integrating": lambda T, L: ([1], [T, 0], L, T / (5 * L + 10), T / (5 * L + 10) ** 2 / 4),
    "unstable": lambda T, L: ([1], [2 * T, -1], L // 2, 2.5, 0.3 / T),
}


@njit
def _simulate(numerator, denominator, delay, play, velocity, gains, scene, sensor, dither):
    """Return the features, the commands, the valve's moves and the true errors."""
    targets, load, load_at = scene
    features, commands = np.zeros((N_STEPS + 1, 3)), np.zeros(N_STEPS)
    outputs, pushes, moves = np.zeros(N_STEPS + 1), np.zeros(N_STEPS), np.zeros(N_STEPS)
    stems = np.zeros(N_STEPS + delay)
    integral = fall = seen = error = applied = stem = 0.0
    for t in range(N_STEPS + 1):
        before, old_fall, old_error = seen, fall, error
        seen = outputs[t] + sensor[t]
        error, fall = targets[t] - seen, fall + FILTER * (before - seen - fall)
        row = (error - old_error, error, fall - old_fall) if velocity else (error, integral, fall)
        features[t, 0], features[t, 1], features[t, 2] = row
        if t == N_STEPS:
            break
        commands[t] = gains[0] * row[0] + gains[1] * row[1] + gains[2] * row[2] + dither[t]
        wanted = commands[t] + (applied if velocity else 0.0)
        moves[t] = min(max(wanted, -VALVE_RANGE), VALVE_RANGE) - applied
        applied += moves[t]
        if abs(wanted) <= VALVE_RANGE:
            integral += error
        stem = stems[t + delay] = min(max(stem, applied - play), applied + play)
        pushes[t] = stems[t] + (load if t >= load_at else 0.0)
        for k in range(1, min(len(denominator), t + 2)):
            outputs[t + 1] += numerator[k] * pushes[t + 1 - k] - denominator[k] * outputs[t + 1 - k]
    return features, commands, moves, (targets - outputs)[:-1]


@dataclass
class Loop:
    """numerator / denominator, in 1/z, after `delay` samples. `play` is half the backlash.

    The valve rests at `rest`, where the integral holds it. A `wandering` set point moves twice
    more. The log is rounded to `decimals`.
    """

    numerator: np.ndarray
    denominator: np.ndarray
    delay: int
    safe_gains: np.ndarray
    descriptors: np.ndarray
    seed: int
    sensor: float = 0.01
    play: float = 0.0
    velocity: bool = False
    absolute: bool = False
    rest: float = 0.0
    wandering: bool = False
    decimals: int = 15

    def __post_init__(self):
        self.rng = np.random.default_rng([self.seed, 0])

    @cached_property
    def constraint(self):
        ends = np.sort([np.zeros(3), np.sign(self.safe_gains[0]) * np.array([40, 4, 200])], axis=0)
        return Polytope.box(*ends)

    def terms(self):
        """Return what `add_task` is told. A velocity form's limit is not one on its action."""
        return {
            "constraint": self.constraint,
            "safe_gains": self.safe_gains,
            "descriptors": self.descriptors,
            "action_limits": None
            if self.velocity
            else (self.rest - VALVE_RANGE, self.rest + VALVE_RANGE),
        }

    def run(self, gains, noise=0.0):
        features, commands, moves, errors = self._play(gains, self.rng, noise)
        costs = self._price(features[:-1, int(self.velocity)], moves)
        tripped = np.abs(errors).max() > TRIP
        if self.rest:
            features[:, 1] += self.rest / np.ravel(gains)[1]
        logged = (part.round(self.decimals) for part in (features, commands + self.rest, costs))
        return Episode(*logged, diverged=tripped, gains=np.reshape(gains, (1, 3)))

    def errors(self, gains):
        """Return the true errors and the moves of eight fixed episodes."""
        rng = np.random.default_rng([self.seed, 1])
        return np.array([self._play(gains, rng, 0.0)[:1:-1] for _ in range(8)]).swapaxes(0, 1)

    def cost(self, gains):
        return self._price(*self.errors(gains)).sum(axis=1).mean()

    @cached_property
    def least_cost(self):
        """What Nelder-Mead finds from three starts, with no margin asked of the gains."""
        unit = np.where(self.safe_gains == 0, self.safe_gains[0], self.safe_gains)
        top = np.log(np.array([40, 4, 200]) / np.abs(unit))

        def search(start):
            simplex = start + np.vstack([np.zeros(3), 0.5 * np.eye(3)])
            return minimize(
                lambda z: np.log(self.cost(unit * np.exp(np.minimum(z, top)))),
                start,
                method="Nelder-Mead",
                options={"initial_simplex": simplex, "xatol": 0.02, "fatol": 1e-3},
            ).fun

        return np.exp(min(map(search, np.array([[0.0, 0, 0], [1, 1, 1], [1.5, 1, 3]]))))

    def gap(self, gains):
        return self.cost(gains) / self.least_cost - 1

    def open_loop(self, gains):
        """Return the numerator and denominator of controller times process, in 1/z."""
        (kp, ki, kd), lag, change = np.ravel(gains), [1, FILTER - 1], [1, -1]
        pid = (
            kp * np.convolve(change, lag)
            + ki * np.convolve([1, 0] if self.velocity else [0, 1], lag)
            + kd * FILTER * np.convolve(change, change)
        )
        top = np.append(np.zeros(self.delay), np.convolve(self.numerator, pid))
        return top, np.pad(np.convolve(self.denominator, np.convolve(change, lag)), (0, self.delay))

    def is_stable(self, gains):
        return np.abs(np.roots(np.add(*self.open_loop(gains)))).max() < 1 + 1e-6

    def peak_sensitivity(self, gains):
        z = np.exp(1j * np.geomspace(1e-3, np.pi, 2000))
        top, bottom = (np.polyval(part, z) for part in self.open_loop(gains))
        return np.abs(bottom / (top + bottom)).max()

    def _play(self, gains, rng, noise):
        signs = rng.choice([-1.0, 1.0], 2)
        targets = np.full(N_STEPS + 1, signs[0])
        if self.wandering:
            targets[100:], targets[200:] = rng.uniform(-1, 1, 2)
        scene = targets, signs[1] * rng.uniform(0.25, 0.5), rng.uniform(130, 170)
        sensor, dither = rng.normal(0, self.sensor, N_STEPS + 1), rng.normal(0, noise, N_STEPS)
        plant = self.numerator, self.denominator, self.delay, self.play, self.velocity
        return _simulate(*plant, np.array(gains, float).ravel(), scene, sensor, dither)

    def _price(self, errors, moves):
        return abs(errors) + 0.1 * abs(moves) if self.absolute else errors**2 + MOVE_COST * moves**2


def draw_loops(process, n_loops, seed=0, **difficulties):
    """Return loops of one kind. Safe gains and descriptors come from data that are 20% off."""
    rng, loops = np.random.default_rng(seed), []
    for number in range(n_loops):
        gain, lag, delay = (
            2 ** rng.uniform(-0.5, 1),
            30 * 2 ** rng.uniform(-1, 1),
            rng.integers(2, 13),
        )
        top, bottom, delay, *safe = PROCESSES[process](lag, int(delay))
        [numerator], denominator, _ = cont2discrete((gain * np.array(top), bottom), 1)
        wrong = np.exp(rng.normal(0, 0.2, 3))
        safe_gains = np.append(safe, 0) / (gain * wrong[0])
        descriptors = np.log(wrong * [gain, lag, delay + 1])
        plant = numerator, denominator, delay
        loops.append(Loop(*plant, safe_gains, descriptors, 1000 * seed + number, **difficulties))
    return loops
