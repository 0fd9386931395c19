"""The Kalman filter of one task, in continuous time.

    y(t) = level(t) + deviation(t) + design(t) . coefficients(t) + noise

The level is a random walk that also follows a slope. The slope and the deviation revert to 0
(Ornstein-Uhlenbeck), and the coefficients drift. Every variance is a multiple of the task's own
scale, which has an inverse-gamma prior (West and Harrison, "Bayesian Forecasting and Dynamic
Models", 1997). Transitions are exact for any gap, so a row's cost depends on neither the gap
before it nor the rows before it.
"""

import math
from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled, inner
from headstart.predict.families.likelihood import call_derivatives, call_site_rule

# A task's state is one row of floats: these, the mean, and the covariance's upper triangle.
TIME, COUNT, SQUARES, EVIDENCE, CUSUM, STEPPED, SURPRISE, MEAN = range(8)
LEVEL, SLOPE, DEVIATION, N_MOVING = range(4)

# Page's test for a step, on errors in s.d.: three rows at 2.8 pass it, or four at 2.4. The cap
# keeps two wild rows, such as a holiday's, from passing it alone.
_STEP_ALLOWANCE, _STEP_CAP, STEP_THRESHOLD = 1.25, 3.5, 4.6
WILD = 2.5
_LEAST_SCALE = 1e-14  # for a task that a line fits exactly
_TURN_ROWS = 3.0  # with fewer, a large error is how the slope is first learned
_STEP_ROWS = 6.0  # with fewer, a surprise more likely means that the task's scale is not yet known

FilterRows = tuple[Ints, Floats, Floats, Floats, Floats, Floats]
FilterQueries = tuple[Ints, Ints, Floats, Floats]


class Dynamics(NamedTuple):
    """Variances in units of the task's scale. Rates are for one step of time.

    `level` and `drift` are added in each step. `slope` and `deviation` are stationary variances.
    """

    noise: float
    level: float
    slope: float
    deviation: float
    drift: float
    slope_rate: float
    deviation_rate: float


class FilterRules(NamedTuple):
    """What is the same for all of an expert's tasks and dynamics.

    Attributes
    ----------
    prior_rows, prior_scale
        The prior of a task's scale, as that many rows with that mean square.
    memory
        The share of the past that the scale and the evidence keep at each row.
    step
        The threshold of the test for a step in the level.
    wild
        In s.d.: a larger error turns the slope only as one of this size would, and adds only its
        logarithm to the task's scale.
    n_fixed
        How many of the first coefficients do not drift.
    has_noise, site_rule, shape, derivatives
        The likelihood. With noise, its rule can only discount a row. Without, the scale is 1, and
        the rule turns each row into a Gaussian observation.
    """

    prior_rows: float
    prior_scale: float
    memory: float
    step: float
    wild: float
    n_fixed: int
    has_noise: bool = True
    site_rule: int = 0
    shape: float = 0.0
    derivatives: int = 0


def first_states(dynamics: Dynamics, n_tasks: int, n_coefficients: int, time: float) -> Floats:
    """Return the states of tasks with no rows, whose coefficients are standard normal."""
    variances = np.append([0.0, dynamics.slope, dynamics.deviation], np.ones(n_coefficients))
    size = len(variances)
    state = np.concatenate([np.zeros(MEAN + size), np.diag(variances)[np.triu_indices(size)]])
    state[TIME] = time
    return np.tile(state, (n_tasks, 1))


def unpacked(states: Floats, size: int) -> tuple[Floats, Floats]:
    """Return the tasks' (n_tasks, size) means and (n_tasks, size, size) covariances."""
    (rows, columns), covariances = np.triu_indices(size), np.empty((len(states), size, size))
    covariances[:, rows, columns] = covariances[:, columns, rows] = states[:, MEAN + size :]
    return states[:, MEAN : MEAN + size], covariances


def no_rows(n_tasks: int, n_coefficients: int) -> FilterRows:
    none = np.zeros(0)
    return np.zeros(n_tasks + 1, np.int64), none, np.zeros((0, n_coefficients)), none, none, none


def no_queries(n_tasks: int, n_coefficients: int) -> FilterQueries:
    after = np.zeros(0, np.int64)
    return np.zeros(n_tasks + 1, np.int64), after, np.zeros(0), np.zeros((0, n_coefficients))


@compiled
def transition(dynamics: Dynamics, gap: float) -> tuple[float, ...]:
    """Return how the level, the slope and the deviation move over `gap` steps.

    These are the level's gain from the slope, the shares that the slope and the deviation keep,
    and the noise added: the level's, its covariance with the slope's, the slope's, the deviation's.
    """
    rate = dynamics.slope_rate
    lost = -math.expm1(-rate * gap)
    kept = math.exp(-dynamics.deviation_rate * gap)
    wander = max(2 * (rate * gap - lost) - lost**2, 0.0) / rate**2
    return (
        lost / rate,
        1 - lost,
        kept,
        dynamics.level * gap + dynamics.slope * wander,
        dynamics.slope * lost**2 / rate,
        dynamics.slope * lost * (2 - lost),
        dynamics.deviation * (1 - kept**2),
    )


@inner
def _advance(mean: Floats, covariance: Floats, move: tuple[float, ...]) -> None:
    """m <- T m and P <- T P T' + Q, for the level, the slope and the deviation."""
    gain, slope_kept, kept, level_noise, shared_noise, slope_noise, deviation_noise = move
    mean[LEVEL] += gain * mean[SLOPE]
    mean[SLOPE] *= slope_kept
    mean[DEVIATION] *= kept
    for j in range(len(mean)):
        covariance[LEVEL, j] += gain * covariance[SLOPE, j]
        covariance[SLOPE, j] *= slope_kept
        covariance[DEVIATION, j] *= kept
    for j in range(len(mean)):
        covariance[j, LEVEL] += gain * covariance[j, SLOPE]
        covariance[j, SLOPE] *= slope_kept
        covariance[j, DEVIATION] *= kept
    covariance[LEVEL, LEVEL] += level_noise
    covariance[LEVEL, SLOPE] += shared_noise
    covariance[SLOPE, LEVEL] += shared_noise
    covariance[SLOPE, SLOPE] += slope_noise
    covariance[DEVIATION, DEVIATION] += deviation_noise


@inner
def _project(mean: Floats, covariance: Floats, loads: Floats, out: Floats) -> tuple[float, float]:
    """Return z . m and z' P z, and leave P z in `out`."""
    for k in range(len(mean)):
        out[k] = 0.0
    for j in range(len(mean)):
        load = loads[j]
        for k in range(len(mean)):
            out[k] += load * covariance[j, k]
    expected, variance = 0.0, 0.0
    for k in range(len(mean)):
        expected += loads[k] * mean[k]
        variance += loads[k] * out[k]
    return expected, max(variance, 0.0)


@inner
def _observe(
    rules: FilterRules,
    belief: tuple[float, float, float, float, float],
    target: float,
    weight: float,
) -> tuple[float, float, float]:
    """Return a row as a Gaussian observation, with its noise at a scale of 1, and its log density.

    `belief` is the row's mean and variance, the noise, the scale and its degrees of freedom.
    """
    mean, variance, noise, scale, freedom = belief
    if rules.has_noise:
        total = variance + noise / weight
        if rules.site_rule:
            row = mean, total * scale, 0.0, target, 1.0, rules.shape, rules.derivatives
            kept = call_site_rule(rules.site_rule, row)[1]
        else:
            kept = 1.0
        square = kept * (target - mean) ** 2 / (total * scale)
        density = math.log(total * scale) + (freedom + 1) * math.log1p(square / freedom)
        return target, noise / weight + total * (1 / kept - 1), -0.5 * density
    spread = variance + noise
    row = mean, spread, 0.0, target, weight, rules.shape, rules.derivatives
    site, precision = call_site_rule(rules.site_rule, row)
    # Laplace's approximation, around the mean that the site leads to.
    moved = (site - mean) * spread * precision / (1 + spread * precision)
    loss = weight * call_derivatives(rules.derivatives, (mean + moved, target, rules.shape))[0]
    density = 2 * loss + moved**2 / spread + math.log1p(spread * precision)
    return site, noise + 1 / precision, -0.5 * density


@compiled
def run_filter(
    dynamics: Dynamics,
    rules: FilterRules,
    states: Floats,
    rows: FilterRows,
    queries: FilterQueries,
) -> tuple[Floats, Floats, Floats]:
    """Learn each task's rows, and answer its queries on the way.

    Parameters
    ----------
    states : (n_tasks, width)
    rows
        Where each task's rows start, and their times, design, offsets, targets and weights.
    queries
        Where each task's queries start, how many of its `rows` each may use (ascending), and
        their times and design.

    Returns
    -------
    states : (n_tasks, width)
    learned : (6, n_rows)
        The error before learning over its s.d. at a scale of 1, the log density up to a constant,
        the target and weight of the Gaussian observation that was learned, and the error and its
        precision.
    answers : (7, n_queries)
        The mean, its variance at a scale of 1, the task's scale, its evidence, the slope's part
        of the mean, a flag that is 1 just after a step in the level and then fades, and the last
        row's error in s.d.
    """
    starts, times, design, offsets, targets, weights = rows
    query_starts, query_after, query_times, query_design = queries
    size = N_MOVING + design.shape[1]
    states = states.copy()
    learned, answers = np.empty((6, len(times))), np.empty((7, len(query_times)))
    mean, covariance = np.empty(size), np.empty((size, size))
    loads, gains = np.empty(size), np.empty(size)
    last_gap, move = 1.0, transition(dynamics, 1.0)
    for task in range(len(states)):
        state, at = states[task], MEAN + size
        for j in range(size):
            mean[j] = state[MEAN + j]
            for k in range(j, size):
                covariance[j, k] = covariance[k, j] = state[at]
                at += 1
        q = query_starts[task]
        for i in range(starts[task], starts[task + 1] + 1):
            freedom = rules.prior_rows + state[COUNT]
            scale = (rules.prior_rows * rules.prior_scale + state[SQUARES]) / freedom
            scale = scale if rules.has_noise else 1.0
            while q < query_starts[task + 1] and query_after[q] == i - starts[task]:
                gap = max(query_times[q] - state[TIME], 0.0)
                ahead = transition(dynamics, gap)
                loads[LEVEL], loads[SLOPE], loads[DEVIATION] = 1.0, ahead[0], ahead[2]
                added = ahead[3] + ahead[6]
                for j in range(design.shape[1]):
                    loads[N_MOVING + j] = load = query_design[q, j]
                    added += dynamics.drift * gap * load**2 if j >= rules.n_fixed else 0.0
                expected, variance = _project(mean, covariance, loads, gains)
                answers[0, q], answers[1, q], answers[2, q] = expected, variance + added, scale
                answers[3, q], answers[4, q] = state[EVIDENCE], ahead[0] * mean[SLOPE]
                answers[5, q], answers[6, q] = state[STEPPED], state[SURPRISE]
                q += 1
            if i == starts[task + 1]:
                break

            gap = max(times[i] - state[TIME], 0.0)
            if gap != last_gap:
                last_gap, move = gap, transition(dynamics, gap)
            _advance(mean, covariance, move)
            for j in range(N_MOVING + rules.n_fixed, size):
                covariance[j, j] += dynamics.drift * gap
            loads[LEVEL], loads[SLOPE], loads[DEVIATION] = 1.0, 0.0, 1.0
            for j in range(design.shape[1]):
                loads[N_MOVING + j] = design[i, j]
            expected, variance = _project(mean, covariance, loads, gains)
            expected += offsets[i]
            belief = expected, variance, dynamics.noise, scale, freedom
            site, noise, density = _observe(rules, belief, targets[i], weights[i])
            error, total = site - expected, variance + noise
            learned[0, i], learned[1, i] = error / math.sqrt(total), density
            learned[2, i], learned[3, i] = site, dynamics.noise / noise

            plain = variance + dynamics.noise / weights[i]  # a discount must not hide a step
            surprise = error / math.sqrt(scale * (plain if rules.has_noise else total))
            run = state[CUSUM] if state[CUSUM] * surprise > 0 else 0.0
            run = max(abs(run) + min(abs(surprise), _STEP_CAP) - _STEP_ALLOWANCE, 0.0)
            state[STEPPED] *= rules.memory
            if run > rules.step and state[COUNT] > _STEP_ROWS:
                jump, run, state[STEPPED] = error**2 / scale, 0.0, 1.0
                covariance[LEVEL, LEVEL] += jump
                gains[LEVEL] += jump
                total = jump + (plain if rules.has_noise else total)
            if abs(surprise) > rules.wild and state[COUNT] > _TURN_ROWS:
                mean[SLOPE] -= gains[SLOPE] / total * error * (1 - rules.wild / abs(surprise))
            learned[4, i], learned[5, i] = error, 1 / (total * scale)
            for j in range(size):
                gain = gains[j] / total
                mean[j] += gain * error
                for k in range(size):
                    covariance[j, k] -= gain * gains[k]
            state[TIME], state[CUSUM] = times[i], math.copysign(run, surprise)
            state[COUNT] = rules.memory * state[COUNT] + 1
            square, usual = error**2 / total, rules.wild**2 * scale
            if square > usual and state[COUNT] > _STEP_ROWS:
                square = usual * (1 + math.log(square / usual))
            state[SQUARES], state[SURPRISE] = rules.memory * state[SQUARES] + square, surprise
            state[EVIDENCE] = rules.memory * state[EVIDENCE] + density
        at = MEAN + size
        for j in range(size):
            state[MEAN + j] = mean[j]
            for k in range(j, size):
                state[at] = covariance[j, k]
                at += 1
    return states, learned, answers


@compiled
def run_mixture(
    dynamics: Floats,
    log_shares: Floats,
    rules: FilterRules,
    states: Floats,
    rows: FilterRows,
    queries: FilterQueries,
) -> tuple[Floats, Floats]:
    """Do `run_filter` under each dynamics, and weigh the answers by share * evidence.

    Returns
    -------
    states : (n_tasks, n_dynamics * width)
    answers : (6, n_queries)
        The mean, its variance, the noise, the slope's part of the mean in s.d., the flag of a
        step, and the last error in s.d.
    """
    width, states = states.shape[1] // len(dynamics), states.copy()
    answers = np.empty((len(dynamics), 7, len(queries[2])))
    for k, d in enumerate(dynamics):
        own, each = (
            states[:, k * width : (k + 1) * width],
            Dynamics(d[0], d[1], d[2], d[3], d[4], d[5], d[6]),
        )
        after, _, answer = run_filter(each, rules, own.copy(), rows, queries)
        _copy(after, own)
        _copy(answer, answers[k])
    out, shares = np.zeros((6, answers.shape[2])), np.empty(len(answers))
    for q in range(answers.shape[2]):
        top = -np.inf
        for k in range(len(answers)):
            top = max(top, answers[k, 3, q] + log_shares[k])
        for k in range(len(answers)):
            shares[k] = math.exp(answers[k, 3, q] + log_shares[k] - top)
        shares /= shares.sum()
        for k in range(len(answers)):
            out[0, q] += shares[k] * answers[k, 0, q]
        for k in range(len(answers)):
            scale, apart = max(answers[k, 2, q], _LEAST_SCALE), answers[k, 0, q] - out[0, q]
            out[1, q] += shares[k] * (answers[k, 1, q] * scale + apart**2)
            out[2, q] += shares[k] * dynamics[k, 0] * scale
            for j in range(3):
                out[3 + j, q] += shares[k] * answers[k, 4 + j, q]
        out[3, q] /= math.sqrt(out[1, q] + out[2, q])
    return states, out


@inner
def _copy(source: Floats, target: Floats) -> None:
    """A loop compiles in a fraction of the time of an assignment to a slice."""
    for i in range(len(source)):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@compiled
def simulate(
    dynamics: Dynamics,
    n_fixed: int,
    covariance: Floats,
    gaps: Floats,
    design: Floats,
    normals: Floats,
) -> Floats:
    """Turn independent (n_rows, n_draws) normals into standard scores of one task's paths.

    Each row's value, without noise, is drawn given the earlier ones, by filtering them as exact
    observations: z . m + sqrt(z' P z) * normal. The `prior` covariance learns none, and gives the
    s.d. to standardise by.
    """
    size, n_draws = len(covariance), normals.shape[1]
    known, prior, means = covariance.copy(), covariance.copy(), np.zeros((size, n_draws))
    loads, gains, unused = np.empty(size), np.empty(size), np.zeros(size)
    scores = np.zeros(normals.shape)
    for i in range(len(gaps)):
        move = transition(dynamics, gaps[i])
        for each in (known, prior):
            _advance(unused, each, move)
            for j in range(N_MOVING + n_fixed, size):
                each[j, j] += dynamics.drift * gaps[i]
        loads[LEVEL], loads[SLOPE], loads[DEVIATION] = 1.0, 0.0, 1.0
        loads[N_MOVING:] = design[i]
        whole = max(_project(unused, prior, loads, gains)[1], 1e-300)
        left = _project(unused, known, loads, gains)[1]
        root = math.sqrt(left) if left > 1e-10 * whole else 0.0
        gains *= 1 / root if root else 0.0
        for d in range(n_draws):
            means[LEVEL, d] += move[0] * means[SLOPE, d]
            means[SLOPE, d] *= move[1]
            means[DEVIATION, d] *= move[2]
        for j in range(size):
            load, gain = loads[j] / math.sqrt(whole), gains[j]
            for d in range(n_draws):
                means[j, d] += gain * normals[i, d]
                scores[i, d] += load * means[j, d]
            for k in range(size):
                known[j, k] -= gain * gains[k]
    return scores
