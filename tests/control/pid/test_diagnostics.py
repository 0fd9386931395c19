"""Faults are named, healthy loops are left alone, and no fault leads to unsafe settings."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from headstart.control.pid.logs import LoopLog
from headstart.control.pid.tuner import LoopTuner
from headstart.workflows.fleets.tuning_plant import SimulatedLoop, lags, sticking
from tests.control.pid.loops import backlash, by_hand, operated, outcome_of, pid, true_sensitivity

FLOW, FLOW_PI = SimulatedLoop([2], lags(4), 2), pid(0.2, 0.04)
HEAT, HEAT_PI = SimulatedLoop([1], lags(20, 4), 3), pid(1.0, 0.04)
T = np.arange(600)
STEADY = (0,)


def valved(loop, characteristic):
    return replace(loop, valve=lambda output, last: characteristic(output))


def names(outcome):
    return [each.name for each in outcome.diagnoses]


def assert_blocked(outcome, name, size=None, rel=0.15):
    assert (names(outcome), outcome.advice.verdict, outcome.advice.after) == (
        [name],
        "repair",
        None,
    )
    assert size is None or outcome.diagnoses[0].size == pytest.approx(size, rel=rel)


@pytest.mark.parametrize(
    ("loop", "present", "valve", "levels"),
    [
        (FLOW, FLOW_PI, sticking(0.3), (0, 1, 0, -1, 0)),
        (HEAT, HEAT_PI, backlash(0.3), (0, 1, 0, -1, 0)),
        (HEAT, HEAT_PI, sticking(0.3), STEADY),
    ],
    ids=["slips", "backlash", "cycles at a steady set point"],
)
def test_a_sticking_valve_is_named_with_its_band(loop, present, valve, levels):
    log = operated(replace(loop, valve=valve), present, levels, load=0.13)
    assert_blocked(outcome_of(log.rows(T >= 60)), "stiction", 0.3)


def test_a_valve_that_sticks_unevenly_is_not_called_well_tuned():
    rng, band = np.random.default_rng(1), [0.6]

    def valve(output, last):
        if abs(output - last) < band[0]:
            return last
        band[0] = rng.uniform(0.4, 0.9)
        return last + rng.uniform(0.4, 1) * (output - last)

    log = operated(replace(FLOW, valve=valve), pid(0.1, 0.02), (0.3, -0.4), noise=0.05)
    assert_blocked(outcome_of(log), "stiction")


def test_a_slow_cycle_in_a_long_log_is_seen_whole():
    loop = replace(FLOW, valve=sticking(0.5))
    log = operated(loop, pid(0.05, 0.002), STEADY, n=8000, load=0.2)
    assert_blocked(outcome_of(log), "stiction", 0.5)


@pytest.mark.parametrize("levels", [STEADY, (0, 1, 0, -1, 0)], ids=["steady", "steps"])
@pytest.mark.parametrize(("loop", "present", "size"), [(FLOW, FLOW_PI, 1), (HEAT, HEAT_PI, 0.5)])
def test_a_cycle_from_outside_is_named_with_its_period(loop, present, size, levels):
    log = operated(loop, present, levels, load=size * np.sin(2 * np.pi * T / 53))
    assert_blocked(outcome_of(log.rows(T >= 60)), "outside oscillation", 53, rel=0.03)


def test_a_cycle_from_outside_may_drift():
    pace = 1 + 0.15 * np.sin(2 * np.pi * T / 500)
    log = operated(FLOW, FLOW_PI, STEADY, load=np.sin(np.cumsum(2 * np.pi / 25 * pace)))
    assert_blocked(outcome_of(log), "outside oscillation", 25)


def test_a_loop_that_rings_in_noise_is_not_blamed_on_another():
    load = np.random.default_rng(7).normal(0, 0.5, 600)
    outcome = outcome_of(operated(HEAT, pid(4.6, 0.25), STEADY, load=load))
    assert (names(outcome), outcome.advice.verdict) == ([], "test")
    assert 20 < outcome.period < 35


def test_a_conical_tank_gets_settings_for_its_narrow_end():
    output, y = np.repeat([0.0, 1, 0.5, -1, -0.5, 0], 100), [0.0]
    for push in np.append(np.zeros(4), output[:-5]):
        y.append(y[-1] + (push - y[-1]) / (20 * 2 ** y[-1]))
    noise = np.random.default_rng(0).normal(0, 0.01, 600)
    outcome = outcome_of(LoopLog(1.0 * T, y + noise, output, np.nan * T))
    assert names(outcome) == ["nonlinear"]
    assert true_sensitivity(SimulatedLoop([1], lags(10), 4), outcome.advice.after.settings) < 1.9


def test_a_cycle_that_the_loop_makes_itself_is_a_matter_of_tuning():
    outcome = outcome_of(operated(HEAT, pid(5.2, 0.25)))
    assert (names(outcome), outcome.advice.verdict) == ([], "detune")
    assert true_sensitivity(HEAT, outcome.advice.after.settings) < 1.7


def test_a_loop_may_have_two_faults():
    loop = replace(FLOW, valve=backlash(0.4))
    log = operated(loop, FLOW_PI, load=0.04 * np.sin(2 * np.pi * T / 23))
    assert names(outcome_of(log)) == ["stiction", "outside oscillation"]


def test_a_valve_that_runs_out_inside_the_outputs_range_is_saturated():
    log = operated(valved(HEAT, lambda output: min(output, 0.6)), HEAT_PI)
    assert_blocked(outcome_of(log), "saturation", 0.6)


def test_an_output_that_is_logged_before_its_limit_gets_no_settings():
    log = operated(valved(HEAT, lambda output: np.clip(output, -1.3, 1.3)), pid(2, 0.06))
    assert 0.03 < np.mean(np.abs(log.output) > 1.3) < 0.15
    assert_blocked(outcome_of(log), "saturation")


def test_an_output_at_its_limit_is_a_fault_only_if_the_error_stands():
    short, enough = (replace(HEAT, limits=(-limit, limit)) for limit in (0.6, 1.15))
    assert_blocked(outcome_of(operated(short, pid(2, 0.06))), "saturation", 0.6)
    assert names(outcome_of(operated(enough, pid(2, 0.06)))) == []


def with_sensor(reading):
    """Return the log of FLOW under its PI law, which acts on `reading(t, true, last, noise)`."""
    rows, true, integral, outputs = [(0.0, 0.0)], 0.0, 0.0, [0.0] * 2
    setpoint, noise = (
        np.repeat([0.0, 1, -1, 0.5, 0], 120),
        np.random.default_rng(0).normal(0, 0.01, 600),
    )
    for t in T:
        y = reading(t, true + noise[t], rows[-1][0], noise[t])
        outputs.append(0.2 * (setpoint[t] - y) + integral)
        integral += 0.04 * (setpoint[t] - y)
        true += 0.22 * (2 * outputs[-3] - true)
        rows.append((y, outputs[-1]))
    return LoopLog(1.0 * T, *np.array(rows[1:]).T, setpoint)


SENSORS = {
    "one value": lambda t, true, last, noise: 3.0,
    "noise alone": lambda t, true, last, noise: 3 + noise,
    "freezes": lambda t, true, last, noise: true if t < 300 else last,
    "drops out": lambda t, true, last, noise: true if t < 300 else noise,
}


@pytest.mark.parametrize("sensor", SENSORS)
def test_a_dead_sensor_is_named(sensor):
    assert_blocked(outcome_of(with_sensor(SENSORS[sensor])), "sensor")


def test_a_historian_that_stalls_is_no_fault_of_the_sensor():
    log = operated(HEAT, HEAT_PI)
    stalled = np.where((T > 60) & (T < 110), 60, T)
    log = replace(log, measurement=log.measurement[stalled], output=log.output[stalled])
    assert names(outcome_of(log)) == []


def test_a_gain_of_2_when_heating_and_8_when_cooling_gets_settings_for_both():
    loop = valved(HEAT, lambda output: output * (2 if output > 0 else 8))
    outcome = outcome_of(operated(loop, pid(0.2, 0.01)))
    assert names(outcome) == ["nonlinear"]
    assert outcome.diagnoses[0].size == pytest.approx(4, rel=0.15)
    for gain in (2, 8):
        assert true_sensitivity(replace(HEAT, top=[gain]), outcome.advice.after.settings) < 1.7


def test_a_gain_that_changes_is_not_put_down_to_an_upset_after_each_step():
    quick = SimulatedLoop([1], lags(3.2, 0.5), 2)
    log = operated(valved(quick, lambda u: u * (3 if u < 0 else 1)), pid(0.2, 0.06), noise=0.006)
    after = outcome_of(log).advice.after
    assert true_sensitivity(replace(quick, top=[3]), after.settings) < 1.8


def test_an_equal_percentage_valve_gets_settings_for_its_steepest():
    log = operated(valved(FLOW, np.expm1), FLOW_PI)
    outcome, steepest = outcome_of(log), replace(FLOW, top=[2 * np.exp(log.output.max())])
    assert names(outcome) == ["nonlinear"]
    assert 1.4 < true_sensitivity(steepest, outcome.advice.after.settings) < 1.7


def test_a_process_that_cools_quicker_than_it_warms_gets_settings_for_the_quicker():
    output, y = np.repeat([0.0, 1, 0, 1, 0], 120), [0.0]
    for push in np.roll(output, 4)[:-1]:
        y.append(y[-1] + (push - y[-1]) / (30 if push > y[-1] else 10))
    noise = np.random.default_rng(0).normal(0, 0.01, 600)
    outcome = outcome_of(LoopLog(1.0 * T, y + noise, output, np.nan * T))
    assert names(outcome) == ["nonlinear"]
    assert true_sensitivity(SimulatedLoop([1], lags(9.5), 4), outcome.advice.after.settings) < 1.8


def test_a_standing_error_under_proportional_control_is_an_offset():
    load = lfilter([0.1], [1, -0.9], np.random.default_rng(7).normal(size=600))
    outcome = outcome_of(operated(FLOW, pid(0.3, 0), (8,), load=load).rows(T >= 60))
    assert (names(outcome), outcome.advice.after) == (["offset"], None)
    assert outcome.diagnoses[0].size == pytest.approx(8 / 1.6, rel=0.1)


def test_an_offset_is_cured_if_the_log_shows_the_process():
    outcome = outcome_of(operated(FLOW, pid(0.3, 0), (1, 2, 1, 3)))
    assert names(outcome) == ["offset"]
    assert outcome.advice.after.settings.ki > 0
    assert true_sensitivity(FLOW, outcome.advice.after.settings) < 1.7


LOADS = {
    "steps": np.repeat([0, 1, -0.5, 0.8, 0, -1, 0.4, 0], 75),
    "smooth": lfilter([0.02], [1, -1.9, 0.9025], np.random.default_rng(3).normal(size=600)),
}


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("has_setpoint", [True, False])
def test_feedforward_at_a_steady_set_point_is_not_taken_for_a_test(load, has_setpoint):
    log = operated(HEAT, HEAT_PI, STEADY, load=LOADS[load], feedforward=-1.2 * LOADS[load])
    log = log if has_setpoint else replace(log, setpoint=np.nan * T)
    outcome = outcome_of(log)
    assert outcome.advice.after is None
    assert names(outcome) == ["unexplained output"] or load == "smooth"


@pytest.mark.parametrize("load", LOADS)
@pytest.mark.parametrize("is_logged", [True, False])
def test_feedforward_does_not_spoil_what_set_point_steps_show(load, is_logged):
    added = -1.2 * LOADS[load]
    log = operated(HEAT, HEAT_PI, load=LOADS[load], feedforward=added)
    outcome = outcome_of(replace(log, feedforward=added) if is_logged else log)
    if is_logged or load == "steps":
        assert names(outcome) == ([] if is_logged else ["unexplained output"])
        assert outcome.advice.process.gain == pytest.approx(1, rel=0.1)
    after = outcome.advice.after
    assert after is None or true_sensitivity(HEAT, after.settings) < 1.8


def test_a_test_signal_that_is_added_in_automatic_shows_the_process():
    outcome = outcome_of(operated(HEAT, HEAT_PI, STEADY, feedforward=LOADS["steps"]))
    assert names(outcome) == []
    assert true_sensitivity(HEAT, outcome.advice.after.settings) < 1.7


def test_steps_in_manual_at_a_steady_set_point_are_no_fault():
    log = by_hand(HEAT, np.repeat([0.0, 1, 0], 150))
    outcome = outcome_of(replace(log, setpoint=np.full(450, 20.0)))
    assert (names(outcome), outcome.advice.verdict) == ([], "set")


def test_a_faulty_log_is_neither_kept_nor_outvoted_by_earlier_ones():
    tuner, worn = LoopTuner(), replace(FLOW, valve=sticking(0.3))
    outcome_of(sound := operated(FLOW, FLOW_PI), tuner)
    assert_blocked(outcome_of(operated(worn, FLOW_PI, seed=1), tuner), "stiction")
    [kept] = tuner.loops["loop"].logs
    assert kept.output.tolist() == sound.output.tolist()


def test_a_log_that_no_model_predicts_gets_no_settings_and_displaces_none():
    tuner = LoopTuner()
    outcome_of(sound := operated(HEAT, HEAT_PI), tuner)
    storm = np.cumsum(np.random.default_rng(7).normal(0, 1, 600))
    outcome = outcome_of(operated(HEAT, HEAT_PI, (0, 5, 0), load=storm, seed=1), tuner)
    assert (outcome.error > 0.7, outcome.advice.after) == (True, None)
    [kept] = tuner.loops["loop"].logs
    assert kept.output.tolist() == sound.output.tolist()
