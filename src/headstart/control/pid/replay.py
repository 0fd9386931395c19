"""Drive a fitted model with the logged output, so that it can be laid over the measurement."""

from dataclasses import replace

import numpy as np
from scipy.signal import fftconvolve

from headstart._utils.arrays import Floats
from headstart.control.pid import kernels
from headstart.control.pid.identification import Fit
from headstart.control.pid.logs import Series
from headstart.control.pid.process import Process

_MOST_GROWTH = 4.0  # time constants, after which a runaway's replay is started again


def replayed(fit: Fit, series: Series) -> Floats:
    """Return the model's measurement. Each stretch's start and each load step's size are fitted."""
    process, n = fit.process.rescaled(1 / series.step), len(series)
    starts = np.flatnonzero(fit.marks >= kernels.RESTART).tolist()
    if process.leak * n < -_MOST_GROWTH:
        length = max(_MOST_GROWTH / -process.leak, 3 * process.apparent_delay + 10)
        starts = sorted({*starts, *range(0, n, int(length))})
    longest = int(np.diff([*starts, n]).max())
    late, prompt = (_step(p, longest) for p in (process, replace(process, delay=0.0, lag=0.0)))
    modelled = np.full(n, np.nan)
    for first, end in zip(starts, [*starts[1:], n], strict=True):
        y, u, size = series.measurement[first:end], series.output[first:end], end - first
        driven = fftconvolve(np.diff(u, prepend=u[0]), late[:size])[:size]
        loads = [0, *np.flatnonzero(fit.marks[first:end] == kernels.LOAD_STEP)]
        steps = [np.append(np.zeros(at), prompt[: size - at]) for at in loads]
        free = np.column_stack([late[:size], np.diff(prompt)[:size], *steps])
        free = np.column_stack([free / (np.abs(free).max(axis=0) + 1e-300), np.ones(size)])
        seen = ~np.isnan(y)
        modelled[first:end] = driven + free @ np.linalg.lstsq(free[seen], (y - driven)[seen])[0]
    return modelled


def _step(process: Process, n: int) -> Floats:
    path = np.empty((2, n + 1))
    kernels.respond(process.sampled(), process.rate, (0.0, 0.0, 0.0, 1.0, 1.0), 0.0, 1.0, path)
    return np.array(path[0])
