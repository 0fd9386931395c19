"""The seasonal shapes that a fleet shares, to be looked at."""

from typing import Any

import numpy as np

from headstart.predict.forecasting.state import ForecastState
from headstart.predict.preprocessing.times import TimeColumn

_FEW = 8  # with more tasks, their prior means are averaged, which takes in their categories


def seasonal_shapes(
    state: ForecastState, column: TimeColumn, n_directions: int, head: int
) -> dict[str, Any]:
    """Return one cycle of each season, from the latest time on, as a table of columns."""
    model = state.model
    expert, seasons, clock = model.blends[head].experts[-1], model.seasons, model.clock
    population, start = expert.population, model.regressors.n_fixed
    harmonics = slice(start, start + 2 * len(seasons.frequencies))
    spread = population.spread[harmonics, harmonics] * population.prior_scale
    mean = (
        population.means.mean(axis=0) if len(population.tasks) > _FEW else population.effects[0][0]
    )
    latest = state.history.time[[np.argmax(state.history.time[:, 0])]]
    names = ["mean", "spread", *(f"direction_{k + 1}" for k in range(n_directions))]
    periods, stamps, shapes = [np.zeros(0)], [latest[:0]], [np.zeros((0, len(names)))]
    for owner, period in enumerate(seasons.periods.tolist()):
        n_steps = period * (clock.open_slots.mean() if len(clock.open_slots) else 1.0)
        stamps.append(clock.ahead(column, latest, max(round(n_steps), 1))[0])
        own = model.regressors.harmonics(clock.steps(stamps[-1])[1]) * np.tile(
            seasons.owners == owner, 2
        )
        roots = own @ np.linalg.cholesky(spread)
        vectors, sizes, _ = np.linalg.svd(roots, full_matrices=False)
        directions = np.pad(vectors * sizes, ((0, 0), (0, n_directions)))[:, :n_directions]
        directions *= np.where(directions.max(axis=0) < -directions.min(axis=0), -1, 1)
        shapes.append(
            np.column_stack([own @ mean[harmonics], np.linalg.norm(roots, axis=1), directions])
        )
        periods.append(np.full(len(own), period))
    table = expert.scale.unit * np.vstack(shapes)
    return {
        "season": np.concatenate(periods),
        "time": column.write(np.vstack(stamps)),
        "scale": np.full(len(table), expert.scale.tag, object),
        **dict(zip(names, table.T, strict=True)),
    }
