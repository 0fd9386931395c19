"""The loops that are compiled: a Kalman filter, a step response, a Nyquist test and a valve.

Time is in samples. `plant` is `Process.sampled`: the position and velocity x of a second-order
system follow x <- [[f00, f01], [f10, f11]] x + [g0, g1] v, and the measurement is x0 + zero x1.
The input v is the controller's output after the dead time and one more lag, with the pole `pole`.
"""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from headstart._utils.arrays import Floats
from headstart._utils.compiled import compiled

Plant: TypeAlias = tuple[float, float, float, float, float, float, float, float, float]
Complexes: TypeAlias = NDArray[np.complex128]
Marks: TypeAlias = NDArray[np.int8]

# A mark says that the load steps at a sample, or that a stretch starts there: in any state, at
# rest under an unknown earlier output, or at rest under a known one.
LOAD_STEP, RESTART, AT_REST, STEADY = 1, 2, 3, 4

STICKS, GLIDES, STEPS = 0, 1, 2  # what a valve does after it has slipped


@compiled
def whiten(
    measurement: Floats,
    output: Floats,
    earlier: Floats,
    marks: Marks,
    plant: Plant,
    variances: tuple[float, float, float, float],
    colour: float,
    errors: Floats,
) -> float:
    """Write the standardised one-step errors to `errors` (2, n); return their log variances' sum.

    The state is x, a load that adds to v, and a drift that adds to the measurement. `variances`
    are those of the load's and the drift's random walks, of an unknown position and of an unknown
    load, over the sensor's. The filter is linear, so the errors of a process with gain k are
    errors[0] - k errors[1]: row 0 filters the measurement, and row 1 the response to the output.
    Each error may echo `colour` times the one before, as in a filtered or interpolated log.
    """
    f00, f01, f10, f11, g0, g1, zero, pole, delay = plant
    load_walk, drift_walk, any_position, any_load = variances
    whole, part = int(delay), delay - int(delay)
    y0 = y1 = y2 = y3 = u0 = u1 = u2 = u3 = lagged = level = base = own = driven = 0.0
    p00 = p01 = p02 = p03 = p11 = p12 = p13 = p22 = p23 = p33 = 0.0
    first, log_sum, product = 0, 0.0, 1.0
    for t in range(len(measurement)):
        if marks[t] >= RESTART:
            y0 = y1 = y2 = y3 = u0 = u1 = u2 = u3 = lagged = own = driven = 0.0
            p01 = p02 = p03 = p12 = p13 = p23 = p33 = 0.0
            p00, p11, p22, first, level = any_position, any_load, any_load, t, math.nan
            base = earlier[t] if marks[t] == STEADY else output[t]
            if marks[t] >= AT_REST:
                p00, p11, p22, p33 = 0.0, 0.0, 0.0, any_position
        errors[0, t] = errors[1, t] = 0.0
        if not math.isnan(measurement[t]):
            level = measurement[t] if math.isnan(level) else level
            c0, c1 = p00 + zero * p01 + p03, p01 + zero * p11 + p13
            c2, c3 = p02 + zero * p12 + p23, p03 + zero * p13 + p33
            variance = max(c0 + zero * c1 + c3, 0.0) + 1.0
            inverse = 1.0 / variance
            k0, k1, k2, k3 = c0 * inverse, c1 * inverse, c2 * inverse, c3 * inverse
            ey, eu = measurement[t] - level - y0 - zero * y1 - y3, u0 + zero * u1 + u3
            y0, y1, y2, y3 = y0 + k0 * ey, y1 + k1 * ey, y2 + k2 * ey, y3 + k3 * ey
            u0, u1, u2, u3 = u0 - k0 * eu, u1 - k1 * eu, u2 - k2 * eu, u3 - k3 * eu
            p00, p01, p02, p03 = p00 - k0 * c0, p01 - k0 * c1, p02 - k0 * c2, p03 - k0 * c3
            p11, p12, p13 = p11 - k1 * c1, p12 - k1 * c2, p13 - k1 * c3
            p22, p23, p33 = p22 - k2 * c2, p23 - k2 * c3, p33 - k3 * c3
            own = ey * math.sqrt(inverse) - colour * own
            driven = eu * math.sqrt(inverse) - colour * driven
            errors[0, t], errors[1, t] = own, driven
            product *= variance
            if product > 1e100:  # A logarithm for each sample would double the time.
                log_sum, product = log_sum + math.log(product), 1.0

        late = output[t - whole] if t - whole >= first else base
        later = output[t - whole - 1] if t - whole > first else base
        lagged += (1.0 - pole) * (late + part * (later - late) - base - lagged)
        y0, y1 = f00 * y0 + f01 * y1 + g0 * y2, f10 * y0 + f11 * y1 + g1 * y2
        push = u2 + lagged
        u0, u1 = f00 * u0 + f01 * u1 + g0 * push, f10 * u0 + f11 * u1 + g1 * push
        p22 += any_load if marks[t] == LOAD_STEP else load_walk
        a0, a1 = f00 * p00 + f01 * p01 + g0 * p02, f00 * p01 + f01 * p11 + g0 * p12
        b0, b1 = f10 * p00 + f11 * p01 + g1 * p02, f10 * p01 + f11 * p11 + g1 * p12
        p02, p12 = f00 * p02 + f01 * p12 + g0 * p22, f10 * p02 + f11 * p12 + g1 * p22
        p03, p13 = f00 * p03 + f01 * p13 + g0 * p23, f10 * p03 + f11 * p13 + g1 * p23
        p00, p01 = f00 * a0 + f01 * a1 + g0 * p02, f10 * a0 + f11 * a1 + g1 * p02
        p11, p33 = f10 * b0 + f11 * b1 + g1 * p12, p33 + drift_walk
        if t == first + whole and marks[first] != STEADY:  # The unknown output acts as a load.
            h0, h1 = g0 * (1.0 - part), g1 * (1.0 - part)
            p00, p01 = p00 + any_load * h0 * h0, p01 + any_load * h0 * h1
            p02, p11 = p02 + any_load * h0, p11 + any_load * h1 * h1
            p12, p22 = p12 + any_load * h1, p22 + any_load
    return log_sum + math.log(product)


@compiled
def respond(
    plant: Plant,
    gain: float,
    law: tuple[float, float, float, float, float],
    setpoint: float,
    load: float,
    path: Floats,
) -> tuple[float, float]:
    """Write a loop's measurement and output, from rest, to `path` (2, n). Return Σ|e| and Σe.

    `law` is kp, ki, kd, the derivative filter's share of each new slope, and the set-point weight.
    """
    f00, f01, f10, f11, g0, g1, zero, pole, delay = plant
    kp, ki, kd, share, weight = law
    whole, part = int(delay), delay - int(delay)
    x0 = x1 = lagged = last = slope = integral = absolute = 0.0
    for t in range(path.shape[1]):
        y = x0 + zero * x1
        slope += share * (y - last - slope)
        path[0, t], path[1, t] = y, kp * (weight * setpoint - y) + ki * integral - kd * slope
        integral, absolute, last = integral + setpoint - y, absolute + abs(setpoint - y), y
        late = path[1, t - whole] + load if t >= whole else 0.0
        later = path[1, t - whole - 1] + load if t > whole else 0.0
        lagged += (1.0 - pole) * (gain * (late + part * (later - late)) - lagged)
        x0, x1 = f00 * x0 + f01 * x1 + g0 * lagged, f10 * x0 + f11 * x1 + g1 * lagged
    return absolute, integral


@compiled
def peak_sensitivity(loop: Floats, n_resolved: int, n_half_turns: int) -> float:
    """Return the larger peak of |1 / (1 + L)| and |L / (1 + L)|, or infinity if it is unstable.

    `loop` holds the real and imaginary parts of L in turn, at rising frequencies: complex numbers
    take twice as long to compile. Past the first `n_resolved`, the dead time turns L too fast for
    the grid, and the worst phase is assumed. By Nyquist's criterion, a stable loop's 1 + L passes
    the negative real axis a net `n_half_turns` times anticlockwise.
    """
    peak, turns, last_x, last_y = 0.0, 0, 1.0 + loop[0], loop[1]
    for j in range(len(loop) // 2):
        real, y = loop[2 * j], loop[2 * j + 1]
        size, x = real * real + y * y, 1.0 + real
        distance = x * x + y * y
        if j >= n_resolved:
            distance = max(1.0 - math.sqrt(size), 0.0)
            distance *= distance
        elif (y < 0.0) != (last_y < 0.0) and (x * last_y - last_x * y) / (last_y - y) < 0.0:
            turns += 1 if y < 0.0 else -1
        peak, last_x, last_y = max(peak, max(1.0, size) / distance), x, y
    return math.sqrt(peak) if turns == n_half_turns else math.inf


@compiled
def stem(output: Floats, band: float, slack: float, start: float, form: int) -> Floats:
    """Return the position of a sticking valve, which begins `start` from the output.

    It stays until the output is `band` away, and then slips to within `slack` (He and others,
    2007). Backlash has slack = band. One that `GLIDES` follows the output from then on, and sticks
    again only when that turns back (Kano and others, 2004). One that `STEPS` moves by whole bands,
    so that in a limit cycle it is a relay, and an error in one slip does not pass to the next.
    """
    positions, position, direction = np.empty(len(output)), output[0] + start, 0.0
    for t in range(len(output)):
        gap = output[t] - position
        if form == STEPS:
            position += band * int(gap / band)
        elif abs(gap) > band or (form == GLIDES and direction * gap > slack):
            direction = 1.0 if gap > 0.0 else -1.0
            position = output[t] - direction * slack
        else:
            direction = 0.0
        positions[t] = position
    return positions
