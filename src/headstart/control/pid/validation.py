"""Check a model on a part of the log that it was not fitted to.

The error bars of one fit assume that the model's form is right, and on a real plant it never is.
"""

import math
from dataclasses import dataclass

import numpy as np

from headstart._utils.arrays import Floats
from headstart.control.pid.controller import automatic
from headstart.control.pid.identification import Candidate, replayed, units
from headstart.control.pid.kernels import RESTART
from headstart.control.pid.likelihood import Likelihood, unprompted
from headstart.control.pid.logs import Series, extent, filled
from headstart.control.pid.process import Process

MOST_ERROR = 0.7  # past which a model explains less than half of the response's variance

_LEAST_SHARE = 0.15  # of the test's energy, in each part
_FEWEST_SAMPLES = 30  # in each part


@dataclass(frozen=True)
class Validation:
    """How well a model predicts the response to the output's moves.

    Attributes
    ----------
    error
        The root mean square of the misfit beyond the sensor's noise, over that of the response.
    parts
        The processes of the log's two parts, each of which was judged on the other. There are
        none if the log has one move only, and `error` is then that of the fit itself.
    """

    error: float
    parts: tuple[Process, ...] = ()


def validate(model: Candidate, series: Series) -> Validation:
    """Fit each part of the series alone, and replay the other with no load step near a move."""
    data, n = unprompted(model.likelihood, model.reach), len(series)
    if _blames_loads(model):
        return Validation(math.inf)
    drive = model.likelihood.drive(model.point)
    span = max(data.rise, 2 * model.process.apparent_delay, 4)
    span = int(min(span, n / 8))

    def squares(process: Process) -> Floats:
        return _squares(data, replayed(process, data, drive), span)

    if (cut := _cut(series)) is None:
        return Validation(_ratio(squares(model.process)))
    lead = int(2 * model.process.delay) + 1
    parts = [model.refitted(data.part(*ends)).process for ends in ((0, cut), (cut, n, lead))]
    held_out = np.hstack([squares(parts[1])[:, :cut], squares(parts[0])[:, cut:]])
    return Validation(_ratio(held_out), tuple(part.rescaled(*units(series)) for part in parts))


def _blames_loads(model: Candidate) -> bool:
    """Say whether the model needs an upset just after nearly every one of several moves."""
    moves, reach = np.flatnonzero(model.likelihood.prompts), model.reach / 2
    moves = moves[np.diff(moves, prepend=-np.inf) > reach]
    waits = model.likelihood.upsets - moves[:, None]
    return len(moves) > 1 and np.any((waits >= 0) & (waits <= reach), axis=1).mean() > 0.7


def _cut(series: Series) -> int | None:
    """Return a sample shortly before a large move, with enough of the test on either side."""
    is_led = extent(series.setpoint) > 0.1 * extent(series.measurement)
    test = filled(series.setpoint) if is_led else series.output - series.feedforward
    energy = np.diff(test, prepend=test[0]) ** 2 * (is_led | ~(series.starts | automatic(series)))
    before = (np.cumsum(energy) - energy) / (energy.sum() + 1e-300)
    energy_at = energy * (np.minimum(before, 1 - before) > _LEAST_SHARE)
    energy_at[:_FEWEST_SAMPLES] = energy_at[-_FEWEST_SAMPLES:] = 0
    # The rest of a move that the log has smeared over a few samples is no move of its own.
    recent = np.convolve(energy, np.arange(_FEWEST_SAMPLES) > 0)[: len(energy)]
    energy_at *= recent < energy.sum() * _LEAST_SHARE
    at = int(np.argmax(energy_at))
    if energy_at[at] <= 0.05 * energy.max():
        return None
    last = np.flatnonzero(energy[:at] > energy[at] / 4).max(initial=0)
    return at - (at - int(last)) // 5


def _ratio(squares: Floats) -> float:
    misfit, response = squares.sum(axis=1)
    return math.sqrt(max(misfit, 0.0) / response) if response > 0 else math.inf


def _squares(data: Likelihood, modelled: Floats, span: int) -> Floats:
    """Return each sample's squared misfit and response, weighted by that response.

    Both are changes over `span` samples, about the time that matters to feedback. So a load's slow
    wander counts for little, and so does one that steps while nothing else moves.
    """
    index, starts = np.arange(len(modelled)), np.flatnonzero(data.marks >= RESTART)
    stretch = np.searchsorted(starts, index, "right")
    first = np.maximum(index - span, starts[stretch - 1])
    end = np.minimum(index + span, np.append(starts, len(index))[stretch])
    sums = np.cumsum([filled(data.measurement), filled(modelled)], axis=1)
    sums, n_before, n_after = (
        np.pad(sums, ((0, 0), (1, 0))),
        np.maximum(index - first, 1),
        end - index,
    )
    after, before = sums[:, end] - sums[:, index], sums[:, index] - sums[:, first]
    logged, made = (after / n_after - before / n_before) * (index > first)
    noise = data.noise**2 * (1 / n_before + 1 / n_after)
    return np.asarray(made**2 * [(logged - made) ** 2 - noise, made**2])
