"""Settings from logs, judged on the processes that wrote them."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from headstart.control.pid.advice import Goal, advise
from headstart.control.pid.controller import recover
from headstart.control.pid.excitation import at_scan_rate, shortfall
from headstart.control.pid.identification import Fit
from headstart.control.pid.logs import LoopLog, on_grid
from headstart.control.pid.process import Process
from headstart.control.pid.tuner import LoopTuner
from headstart.control.pid.validation import Validation
from headstart.workflows.fleets.tuning_plant import SimulatedLoop, lags
from tests.control.pid import heater
from tests.control.pid.loops import (
    KINDS,
    advised,
    by_hand,
    logged,
    operated,
    outcome_of,
    pid,
    true_cost,
    true_errors,
    true_sensitivity,
)

LOOP, SLUGGISH = KINDS["second order"]


def assert_good(advice, loop=LOOP, present=SLUGGISH, peak=1.8, cost=0.5):
    assert advice.after is not None, advice.reason
    assert true_sensitivity(loop, advice.after.settings) < peak
    assert true_cost(loop, advice.after.settings) < cost * true_cost(loop, present)


def columns(log):
    return np.array([log.time, log.measurement, log.output, log.setpoint])


@pytest.mark.parametrize("kind", KINDS)
def test_no_order_dead_time_or_sign_is_assumed(kind):
    advice = advised(logged(*KINDS[kind], n=900))
    assert advice.verdict == "retune"
    assert advice.after.margins.peak < 1.61
    assert_good(advice, *KINDS[kind])


@pytest.mark.parametrize("log", [heater.step_test, heater.closed_loop])
def test_settings_for_tclabs_heater_are_near_the_best_within_the_limits(log):
    gap, peak = heater.gap(log(0))
    assert gap < 0.1
    assert peak < 1.7


def blanked(log, at, value):
    measurement = log.measurement.copy()
    measurement[at] = value
    return replace(log, measurement=measurement)


def repeated(log, n_rows):
    last = np.arange(len(log.time)) // n_rows * n_rows
    return replace(log, measurement=log.measurement[last], output=log.output[last])


RNG = np.random.default_rng(5)
BLEMISHES = {
    "rounded": lambda log: replace(log, measurement=log.measurement.round(1)),
    "rows lost": lambda log: log.rows(RNG.random(1200) < 0.6),
    "jitter": lambda log: replace(log, time=log.time + RNG.uniform(-0.1, 0.1, 1200)),
    "gap": lambda log: log.rows((log.time < 430) | (log.time > 600)),
    "spikes": lambda log: blanked(log, [60, 455, 900], 30.0),
    "frozen": lambda log: blanked(log, slice(445, 520), log.measurement[445]),
    "sensor at its end": lambda log: replace(log, measurement=log.measurement.clip(-0.6)),
    "logged slowly": lambda log: log.rows(slice(None, None, 3)),
    "readings repeated": lambda log: repeated(log, 8),
    "no set point": lambda log: replace(log, setpoint=np.full(1200, np.nan)),
}


@pytest.mark.parametrize("blemish", BLEMISHES)
def test_a_historians_blemishes_do_no_harm(blemish):
    cost = 0.55 if blemish == "readings repeated" else 0.5  # Its controller is 8 times slower.
    assert_good(advised(BLEMISHES[blemish](logged(LOOP, SLUGGISH))), cost=cost)


def test_a_controller_that_is_slower_than_its_log_is_tuned_for_its_own_rate():
    fast, slow = SimulatedLoop([1], lags(50), 0), SimulatedLoop([1], lags(10), 0)
    scans = logged(slow, pid(0.8, 0.1), n=240, load=0)
    log = by_hand(fast, np.repeat(scans.output, 5))
    log.measurement[::5] = 20 + scans.measurement
    log = replace(log, setpoint=20 + np.repeat(scans.setpoint, 5))
    outcome = LoopTuner().tune({"loop": [log]}, Goal())["loop"]
    assert outcome.series.step == 5
    assert true_sensitivity(slow, outcome.advice.after.settings.rescaled(1 / 5)) < 1.7


def test_a_test_of_regular_steps_is_not_taken_for_a_slow_controller():
    log = by_hand(LOOP, np.repeat(np.random.default_rng(0).normal(size=60), 10))
    assert at_scan_rate(log) is log


def test_a_log_too_slow_to_tell_dead_time_from_lag_gets_settings_for_both():
    loop, present = KINDS["no lag"]
    log = logged(loop, present, n=1500).rows(slice(None, None, 10))
    assert outcome_of(log).notes
    as_lag = Fit(Process(0.42, 0.3, 0.5), np.zeros((6, 6)), (), ())
    after = advise(as_lag, Validation(0.0), on_grid([log], 10.0), 10.0, present, Goal()).after
    assert true_sensitivity(loop, after.settings) < 2.2


def test_the_kick_that_interpolation_smears_is_not_taken_for_a_weight():
    log = logged(*KINDS["first order"])
    y, u = (np.interp(log.time, log.time[::10], x[::10]) for x in (log.measurement, log.output))
    assert advised(replace(log, measurement=y, output=u)).after.settings.weight == 1


@pytest.mark.parametrize("seed", [22, 34])
def test_a_lead_is_not_taken_for_a_wandering_load(seed):
    log = logged(*KINDS["lead"], seed, n=10_000, steps=(1, 0, -1, 0, 1, 0), wander=0.002)
    assert advised(log).process.zero == pytest.approx(60, rel=0.3)


def test_a_long_log_is_condensed():
    loop, present = SimulatedLoop([1], lags(400, 100), 60), pid(0.5, 0.001)
    advice = advised(logged(loop, present, n=12_000))
    assert advice.process.gain == pytest.approx(1, rel=0.03)
    assert advice.process.apparent_delay == pytest.approx(60 + 80, rel=0.1)
    assert true_sensitivity(loop, advice.after.settings) < 1.7


def test_saturation_and_a_manual_spell_hide_neither_the_process_nor_the_settings():
    t, present = np.arange(1200), pid(4, 0.06, 10)
    manual = np.where((t > 500) & (t < 800), np.where(t < 650, 0.5, -1.5), np.nan)
    setpoint, noise = 1.0 * (t > 30) - 2 * (t > 900), np.random.default_rng(0).normal(0, 0.01, 1200)
    y, u = replace(LOOP, limits=(-3, 3)).run(present, setpoint, 0 * t, noise, manual)
    assert np.sum(np.abs(u) == 3) > 30
    advice = advised(LoopLog(1.0 * t, y, u, setpoint))
    assert advice.process.gain == pytest.approx(0.5, rel=0.02)
    assert_allclose(advice.before.settings.law()[:3], [4, 0.06, 10], rtol=0.02)


def test_a_set_point_weight_is_recovered_and_kept():
    log = logged(LOOP, pid(2, 0.05, weight=0.0))
    after = advised(log).after
    assert after.error == pytest.approx(
        true_errors(LOOP, replace(after.settings, weight=0))[0], rel=0.05
    )
    found = recover(on_grid([log], 1.0))
    assert_allclose([found.kp, found.ki, found.kd, found.weight], [2, 0.05, 0, 0], atol=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_runs_that_begin_at_their_step_may_be_spliced_together(seed):
    runs = [columns(logged(LOOP, SLUGGISH, seed + k, n=340, steps=[1]))[:, 40:] for k in range(3)]
    table = np.hstack(runs)
    assert_good(advised(LoopLog(np.arange(900.0), *table[1:])))


def test_units_and_offsets_only_rescale_the_settings():
    log = logged(LOOP, SLUGGISH)
    y, r = (300 + 40 * signal for signal in (log.measurement, log.setpoint))
    plain = advised(log).after.settings
    scaled = advised(LoopLog(1.7e9 + 60 * log.time, y, 50 - 8 * log.output, r)).after.settings
    assert_allclose(scaled.rescaled(1 / 60).law()[:3], -0.2 * np.array(plain.law()[:3]), rtol=0.03)


@pytest.mark.parametrize("seed", range(2))
def test_a_random_binary_test_shows_the_sign_of_an_inverse_response(seed):
    loop, present = KINDS["inverse response"]
    output = np.repeat(np.random.default_rng(seed).choice([-2.0, 2.0], 100), 5)
    assert_good(advised(by_hand(loop, output, 0.02, seed)), loop, present)


@pytest.mark.parametrize("kind", ["first order", "long dead time", "oscillating", "integrating"])
@pytest.mark.parametrize("levels", [None, 2, 6])
@pytest.mark.parametrize("has_setpoint", [True, False])
def test_feedback_against_loads_alone_gets_no_settings(kind, levels, has_setpoint):
    log = logged(*KINDS[kind], 4, steps=(0, 0, 0), noise=0.02)
    if levels:
        log = replace(log, output=(levels * log.output / np.ptp(log.output)).round())
    log = log if has_setpoint else replace(log, setpoint=np.nan * log.time)
    assert shortfall(on_grid([log], 1.0)) or advised(log).after is None


@pytest.mark.parametrize("seed", range(2))
def test_a_step_that_is_lost_in_noise_gets_no_settings(seed):
    output = np.repeat([0.0, 0.02], 150)
    assert advised(by_hand(LOOP, output, 0.05, seed)).verdict == "test"


def test_a_lag_that_noise_may_hide_is_allowed_for():
    loop = SimulatedLoop([1], lags(100, 3), 1)
    for seed in range(4):
        advice = advised(
            by_hand(loop, np.repeat([0.0, 1, 0], [20, 200, 200]), 0.02, seed), jitter=9
        )
        assert true_sensitivity(loop, advice.after.settings) < 2


def test_good_settings_are_kept_and_wild_ones_calmed():
    good = advised(logged(LOOP, SLUGGISH)).after.settings
    kept = advised(logged(LOOP, good, 1))
    assert kept.verdict == "keep"
    assert_allclose(kept.after.settings.law(), good.law(), rtol=0.01)
    cycling = logged(replace(LOOP, limits=(-6, 6)), pid(30, 2))
    calmed = advised(cycling)
    assert (calmed.verdict, calmed.before.error) == ("detune", np.inf)
    assert_good(calmed)


def test_the_goal_is_obeyed():
    log = logged(*KINDS["first order"])
    gentle, fast = (advised(log, max_sensitivity=peak).after for peak in (1.3, 2.0))
    assert gentle.margins.peak < 1.305 < 1.6 < fast.margins.peak < 2.01
    assert fast.cost < 0.8 * gentle.cost
    assert advised(log, pi=True).after.settings.kd == 0 != fast.settings.kd
    assert advised(log, jitter=0.008).after.jitter <= 0.008
    assert advised(log, filter=10).after.settings.filter == 10


def test_a_margin_that_no_settings_keep_is_said_so():
    loop = SimulatedLoop([1], [20, -1], 8)
    advice = advised(logged(loop, pid(1.6, 0.006, 3), load=0.05))
    assert (advice.verdict, advice.after) == ("no margin", None)


def test_a_later_log_adds_to_an_earlier_one_but_a_repeat_does_not():
    tuner, logs = LoopTuner(), [logged(LOOP, SLUGGISH, k, n=600, noise=0.05) for k in range(3)]
    doubts = [advised(log, tuner).doubt for log in logs]
    assert doubts[2] < 0.8 * advised(logs[2]).doubt
    assert advised(logs[2], tuner).doubt == doubts[2]
    quiet = logged(LOOP, SLUGGISH, n=200, steps=(0,), load=0)
    assert advised(quiet).verdict == "test"
    assert_good(advised(quiet, tuner), cost=0.6)  # In this noise the gain may only double.


def test_earlier_logs_are_dropped_when_the_process_has_changed():
    tuner, worn = LoopTuner(), replace(LOOP, top=[1.0], delay=12)
    advised(logged(LOOP, SLUGGISH), tuner)
    outcome = outcome_of(logged(worn, SLUGGISH, 1), tuner)
    assert len(tuner.loops["loop"].logs) == 1
    assert true_sensitivity(worn, outcome.advice.after.settings) < 1.7


def test_similar_loops_help_a_weak_log_and_unlike_ones_do_not():
    def step(loop, noise, seed):
        return by_hand(loop, np.repeat([0.0, 1], [20, 130]), noise, seed)

    fleet, (loop, present) = LoopTuner(), KINDS["first order"]
    peers = {f"{k}": [step(replace(loop, top=[1.7 + 0.1 * k]), 0.01, k)] for k in range(7)}
    fleet.tune(peers, Goal())

    def helped(log):
        return advised(log, LoopTuner(dict(fleet.loops)), jitter=1)

    weak = [step(loop, 0.35, seed) for seed in range(3)]
    alone, together = [advised(log, jitter=1) for log in weak], list(map(helped, weak))
    costs = [
        [true_cost(loop, advice.after.settings if advice.after else present) for advice in each]
        for each in (alone, together)
    ]
    assert np.mean(costs[1]) < 0.8 * np.mean(costs[0])
    assert all(true_sensitivity(loop, a.after.settings) < 2 for a in together if a.after)
    later = replace(loop, delay=2 * loop.delay)
    assert true_sensitivity(later, helped(step(later, 0.35, 2)).after.settings) < 2.5
    stranger = step(replace(loop, top=[20]), 2, 0)
    assert helped(stranger).process == advised(stranger).process


def test_a_controller_that_integrates_before_it_acts_stays_within_the_limit():
    loop = SimulatedLoop([1], lags(2), 0)
    new = advised(operated(loop, pid(0.3, 0.1)), pi=True).after.settings
    assert true_sensitivity(loop, replace(new, kp=new.kp + new.ki)) < 1.65


def test_a_controller_that_acts_a_row_late_is_allowed_for():
    slower = SimulatedLoop([1], lags(8), 2)
    log = operated(slower, pid(1, 0.1))
    advice = advised(replace(log, output=np.append(0, log.output[:-1])))
    assert advice.before.settings.kp == pytest.approx(1, rel=0.02)
    assert true_sensitivity(slower, advice.after.settings) < 1.7


def test_a_heading_may_pass_north():
    log = operated(SimulatedLoop([0.1], [4, 1, 0], 2), pid(0.5, 0.004), (0, 20, -15, 10), noise=0.1)
    y, r = ((355 + signal) % 360 for signal in (log.measurement, log.setpoint))
    plain, wrapped = advised(log), advised(replace(log, measurement=y, setpoint=r))
    assert wrapped.before.settings.kp == pytest.approx(0.5, rel=0.01)
    assert wrapped.after.settings.kp == pytest.approx(plain.after.settings.kp, rel=0.02)


T = np.arange(600)
SMOOTH = {
    "chirp": np.sin(0.01 * T + 0.0002 * T**2),
    "multisine": sum(np.sin(2 * np.pi * k * T / 600 + k * k) for k in (2, 5, 11, 23)),
}


@pytest.mark.parametrize("test", SMOOTH)
def test_a_smooth_test_in_manual_shows_the_process(test):
    assert_good(advised(by_hand(LOOP, SMOOTH[test], noise=0.003)))


def test_a_warm_up_under_control_needs_no_rest_before_it():
    loop = replace(LOOP, limits=(0, 100))
    assert_good(advised(operated(loop, pid(3, 0.04), (40,), noise=0.05)))


def test_a_warm_up_at_one_output_is_a_step_from_0_only_if_the_user_says_so():
    log = by_hand(LOOP, np.full(300, 60.0), noise=0.05)
    log = replace(log, output=log.output - 50)
    assert advised(log).verdict == "test"
    assert_good(advised(replace(log, manual=np.ones(300))))


@pytest.mark.parametrize("lag", [0.05, 0.5])
def test_a_process_that_is_nearly_all_dead_time_gets_settings(lag):
    loop = SimulatedLoop([1], lags(lag), 10)
    after = advised(operated(loop, pid(0.012, 0.014), (0, 1, 0), n=300)).after
    assert 1.4 < true_sensitivity(loop, after.settings) < 1.7


def test_a_measured_disturbance_sharpens_the_model():
    load = np.cumsum(np.random.default_rng(7).normal(0, 0.1, 600))
    log = operated(LOOP, SLUGGISH, load=load)
    measured = outcome_of(replace(log, disturbance=70 - 3 * load))
    assert measured.error < outcome_of(log).error / 4
    assert_good(measured.advice)


def test_the_worse_a_model_predicts_the_nearer_the_gain_stays():
    series, exact = on_grid([logged(LOOP, SLUGGISH)], 1.0), Process(0.5 / 52, 1 / 52, 4, 480 / 52)
    fit = Fit(exact, np.zeros((6, 6)), (), ())
    sure, rough, poor = (
        advise(fit, Validation(error, (exact, exact)), series, 1.0, SLUGGISH, Goal())
        for error in (0.005, 0.2, 0.8)
    )
    assert rough.after.settings.kp < 2.2 * SLUGGISH.kp < sure.after.settings.kp / 2
    assert (sure.held_back, rough.held_back, poor.after) == (False, True, None)


def test_settings_are_kept_only_if_they_suit_every_part_of_the_log():
    series, exact = on_grid([logged(LOOP, SLUGGISH)], 1.0), Process(0.5 / 52, 1 / 52, 4, 480 / 52)
    fit = Fit(exact, np.zeros((6, 6)), (), ())
    good = advise(fit, Validation(0.0), series, 1.0, None, Goal()).after.settings
    agreed, split = (
        advise(fit, Validation(0.0, (exact, part)), series, 1.0, good, Goal())
        for part in (exact, replace(exact, delay=10))
    )
    assert (agreed.verdict, split.verdict) == ("keep", "detune")
    assert true_sensitivity(replace(LOOP, delay=10), split.after.settings) < 2.05


def test_a_dead_time_that_changes_within_the_log_is_designed_for():
    early, late = (operated(replace(LOOP, delay=d), SLUGGISH, (0, 1, 0), seed=d) for d in (3, 12))
    log = LoopLog(np.arange(1200.0), *np.hstack([columns(early), columns(late)])[1:])
    assert true_sensitivity(replace(LOOP, delay=12), advised(log).after.settings) < 2.05


def test_logs_with_filtered_noise_agree_on_a_level():
    tank = SimulatedLoop([0.004], [1, 0], 1)
    for seed in range(3):
        rng, setpoint = np.random.default_rng(seed), 1.0 * (T > 300)
        noise = np.convolve(np.cumsum(rng.normal(0, 0.004, 600)), [1, 0.8])[:600]
        y, u = tank.run(pid(7, 0.2), setpoint, 0 * T, noise)
        advice = advised(LoopLog(1.0 * T, y, u, setpoint))
        assert advice.process.rate == pytest.approx(0.004, rel=0.25)
        assert true_sensitivity(tank, advice.after.settings) < 2


def test_the_goal_of_rejecting_loads_trades_away_tracking():
    loop, present = SimulatedLoop([1], lags(60), 3), pid(3, 0.05)
    log = operated(loop, present, noise=0.003)
    follows, rejects = (advised(log, aim=aim).after.settings for aim in ("setpoint", "load"))
    assert true_errors(loop, rejects)[1] < 0.9 * true_errors(loop, follows)[1]
    assert true_sensitivity(loop, rejects) < 1.7


def test_the_goal_of_a_level_spares_the_output_within_the_span():
    tank, tight = SimulatedLoop([0.02], [5, 1, 0], 2), pid(3, 0.05)
    log = operated(tank, tight)
    advice = advised(log, aim="level", span=(-40, 40))
    one, zero = np.ones(5000), np.zeros(5000)
    level, _ = tank.run(advice.after.settings, zero, np.ptp(log.output) * one, zero)
    assert (advice.verdict, advice.after.settings.kd) == ("detune", 0)
    assert advice.after.settings.kp < tight.kp / 4
    assert 5 < np.abs(level).max() < 20
