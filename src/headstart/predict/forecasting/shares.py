"""Split a forecast into shares that add up to it, by changing one input at a time.

The path starts from an unknown task with typical features, at the row's own time. It takes on the
columns that describe the task, then the task's own past, and then the columns that move. Within a
set, each column gets its mean change over the two orders, first to last and last to first.
"""

from typing import NamedTuple

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.predict.forecasting.engine import Forecaster
from headstart.predict.inputs.rows import Rows
from headstart.predict.online.serving import NO_LEVELS


class ForecastShares(NamedTuple):
    """On the scale of the prediction. `columns` has the values' columns on its first axis.

    The time's own share is 0: the fleet's trend and season are in `base`.
    """

    base: Floats
    columns: Floats
    task: Floats


def explain(engine: Forecaster, rows: Rows, n_threads: int = 1) -> ForecastShares:
    state, sources = engine.dynamic, engine.state.encoder.sources
    history, others = state.history, np.arange(len(sources)) != state.time_position
    moves = history.moving()[:-1]
    values = rows.values.copy()
    for j in np.flatnonzero(others):
        values[:, j] = _typical(history.values[:, j], bool(sources[j].is_text))

    def predicted(tasks: Ints, values: Floats) -> Floats:
        return engine.predict(rows._replace(task=tasks, values=values), NO_LEVELS, n_threads).mean

    def walk(tasks: Ints, chosen: Ints, start: Floats) -> Floats:
        end = start
        for order in (chosen, chosen[::-1]):
            changed, end = values.copy(), start
            for j in order:
                changed[:, j] = rows.values[:, j]
                before, end = end, predicted(tasks, changed)
                columns[j] += (end - before) / 2
        values[:, chosen] = rows.values[:, chosen]
        return end

    unknown = np.full(rows.size, -1)
    base = predicted(unknown, values)
    columns = np.zeros((len(sources), *base.shape))
    described = walk(unknown, np.flatnonzero(others & ~moves), base)
    own = predicted(rows.task, values)
    walk(rows.task, np.flatnonzero(others & moves), own)
    return ForecastShares(base, columns, own - described)


def _typical(values: Floats, is_text: bool) -> float:
    """Return a number's mean, or a category's commonest code."""
    known = values[~np.isnan(values)]
    if not len(known):
        return np.nan
    return float(np.bincount(known.astype(np.int64)).argmax() if is_text else known.mean())
