"""Forecasts fall in *cells*, by how far ahead they are and how much of their task is known.

Each cell has its own weights and its own calibration.
"""

import numpy as np

from headstart._utils.arrays import Floats, Ints

YOUNG_ROWS = 8  # a task with no more than these is young
_EDGES = np.array([1.5, 2.5, 3.5, 5.5, 8.5, 16.5, 48.5])  # between the bands of horizon, in steps
N_BANDS = len(_EDGES) + 1
N_CELLS = 2 * N_BANDS + 1  # old tasks' bands, young tasks' bands, and tasks with no rows

AGES = np.arange(N_CELLS) // N_BANDS
BANDS = np.where(AGES == 2, N_BANDS - 1, np.arange(N_CELLS) % N_BANDS)


def cells_of(horizons: Floats, rows_seen: Ints, reach: float) -> Ints:
    """Return each forecast's cell. One beyond `reach`, where no replay went, counts as at it."""
    bands = np.searchsorted(_EDGES, np.minimum(horizons, reach))
    return np.where(rows_seen == 0, N_CELLS - 1, bands + N_BANDS * (rows_seen <= YOUNG_ROWS))
