"""Totals of forecasts: means that add up, and quantiles from joint draws."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import scipy
from scipy.special import ndtr

from headstart._utils.arrays import Floats, Ints
from headstart._utils.hashing import label_hashes, row_hashes
from headstart.predict.families.binomial import Binomial
from headstart.predict.families.count import Count
from headstart.predict.forecasting.model import Forecaster
from headstart.predict.forecasting.predictive import Forecast, MarginalForecast
from headstart.predict.forecasting.shocks import shock_pool
from headstart.predict.preprocessing.rows import Rows

_FEWEST_DRAWS, _MOST_DRAWS, _USUAL_NUMBERS = 400, 2000, 20_000_000
_NUMBERS_AT_A_TIME = 2**21
_NEARLY = np.array([0.03, 0.06])  # in the logs of a mean and of the variance over it
_SCORES = np.linspace(-3.6, 3.6, 73)  # at which each row's quantiles are found, and then looked up


def totals(
    model: Forecaster, rows: Rows, cells: Ints, levels: Floats, n_threads: int
) -> tuple[Floats, Floats]:
    """Return the mean of each cell's total, and its (n_levels, n_cells) quantiles."""
    parts = [
        (means, total_quantiles(model, sums, means, levels))
        for means, sums in drawn_totals(model, rows, cells, n_threads)
    ]
    means, quantiles = map(np.hstack, zip(*parts, strict=True))
    return means, quantiles


def n_draws_for(n_rows: int) -> int:
    return int(np.clip(_USUAL_NUMBERS // n_rows, _FEWEST_DRAWS, _MOST_DRAWS))


def drawn_totals(
    model: Forecaster, rows: Rows, cells: Ints, n_threads: int, shard: tuple[int, int] | None = None
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the means and the (n_cells, n_draws) draws of the cells' totals, some at a time.

    A task's rows must lie together, and `cells` should rise with them as far as it can: only the
    cells that are not yet complete are held. The draws are seeded by the model. A `shard` gives its
    number and the rows of all shards. Its shocks are then theirs, so that their draws add up.
    """
    n_cells, rng = int(cells.max()) + 1, np.random.default_rng(model.settings.seed)
    n_rows = shard[1] if shard else rows.size
    n_draws, means = n_draws_for(n_rows), np.zeros(n_cells)
    pool, sums, done = shock_pool(n_rows, n_draws, rng), np.zeros((0, n_draws)), 0
    levels = model.fleet.design.levels(rows.values)
    if shard:  # whose codes for the levels are its own
        rng = np.random.default_rng([model.settings.seed, 1 + shard[0]])
        for g, j in enumerate(model.fleet.design.categories.tolist(), 1):
            levels[:, g] = label_hashes(levels[:, g], model.encoder.sources[j].levels.labels)
    known: dict[int, Floats] = {}
    firsts = np.flatnonzero(np.diff(rows.task, prepend=rows.task[0] - 1))
    cuts = firsts[np.unique(firsts * n_draws // _NUMBERS_AT_A_TIME, return_index=True)[1]]
    still_to_come = np.append(np.minimum.accumulate(cells[::-1])[::-1], n_cells)
    for first, stop in pairwise([*cuts.tolist(), rows.size]):
        forecast, own = model.predict(rows.take(slice(first, stop)), n_threads), cells[first:stop]
        np.add.at(means, own, forecast.mean)
        shape = max(own.max() + 1 - done, len(sums)), len(own)
        adding = scipy.sparse.csr_array(
            (np.ones(len(own)), (own - done, np.arange(len(own)))), shape
        )
        scores = forecast.scores(n_draws, rng, pool, levels=levels[first:stop])
        earlier, sums = sums, adding @ _draws(forecast, scores, known)
        sums[: len(earlier)] += earlier
        ready = slice(done, int(still_to_come[stop]))
        complete, sums, done = sums[: ready.stop - done], sums[ready.stop - done :], ready.stop
        if len(complete):
            yield means[ready], complete


def _draws(forecast: Forecast, scores: Floats, known: dict[int, Floats]) -> Floats:
    places = np.rint((scores - _SCORES[0]) / (_SCORES[1] - _SCORES[0])).astype(np.int64)
    table = _quantile_table(forecast, known)
    return np.take_along_axis(table, places.clip(0, len(_SCORES) - 1, out=places), axis=1)


def _quantile_table(forecast: Forecast, known: dict[int, Floats]) -> Floats:
    """Counts' quantiles are slow to find, so rows with nearly the same moments share theirs."""
    if not isinstance(forecast.fleet.family, Count):
        return np.ascontiguousarray(forecast.quantile(ndtr(_SCORES)).T)
    rows, outlook = forecast.rows, forecast.outlooks[0]
    means = np.maximum(forecast.mean, 1e-6)
    ratios = np.maximum(forecast.variance * rows.exposure**2 / means, 1.0)
    bins = np.round(np.log([means, ratios]).T / _NEARLY)
    keys = row_hashes(np.column_stack([bins, outlook.cells]))
    keys, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    if len(new := firsts[[key not in known for key in keys.tolist()]]):
        found = MarginalForecast(forecast.fleet, rows.take(new), [outlook.take(new)])
        known.update(zip(keys[which[new]].tolist(), found.quantile(ndtr(_SCORES)).T, strict=True))
    return np.array([known[key] for key in keys.tolist()])[which]


def total_quantiles(model: Forecaster, sums: Floats, means: Floats, levels: Floats) -> Floats:
    """Centre the draws on the means. A slight bias in each row would outgrow a total's spread."""
    found, drawn = np.quantile(sums, levels, axis=1), sums.mean(axis=1)
    if model.fleet.limits[0] < 0:
        return np.asarray(found + means - drawn)
    found *= means / np.where(drawn > 0, drawn, 1.0)
    return np.asarray(found.round() if isinstance(model.family, Count | Binomial) else found)
