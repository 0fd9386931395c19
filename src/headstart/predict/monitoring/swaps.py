"""Find two columns that have changed places, by trying them the other way round."""

from itertools import combinations

import numpy as np

from headstart._utils.arrays import Floats
from headstart.predict.model import Model
from headstart.predict.monitoring.errors import Errors
from headstart.predict.monitoring.shifts import usual_values
from headstart.predict.preprocessing.encoder import Encoder
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.columns import Column, as_labels

_MOST_PAIRS = 28  # all those of eight columns; among more, the likeliest
_LEAST_GAIN = 0.2  # of the loss
_CLEAR = 4.0  # in standard errors: chance passes it once in a thousand tables of 28 pairs
_OUT_OF_PLACE, _IN_PLACE = 3.0, 1.5  # root mean squared distances from a column's mean, in s.d.


def swapped_by_range(model: Model, rows: Rows) -> tuple[int, int] | None:
    """Return two numbers that are each out of place, and would be in place as the other."""
    fits = _distances(model, rows.values)
    own = fits.diagonal()
    odd = np.maximum.outer(own, own) > _OUT_OF_PLACE
    odd &= np.minimum.outer(own, own) > _IN_PLACE
    pairs = np.argwhere(odd & (np.maximum(fits, fits.T) < _IN_PLACE))
    return (int(pairs[0, 0]), int(pairs[0, 1])) if len(pairs) else None


def swapped_by_error(
    model: Model, rows: Rows, errors: Errors, n_threads: int
) -> tuple[int, int] | None:
    """Return two numbers whose exchange clearly mends the predictions of these rows."""
    fits = _distances(model, rows.values)
    plausible = np.maximum(fits, fits.T) < _OUT_OF_PLACE
    pairs = [pair for pair in combinations(range(len(fits)), 2) if plausible[pair]]
    if len(pairs) > _MOST_PAIRS:
        # Exchanged columns leave errors that follow their difference.
        values = np.nan_to_num(rows.values - np.nan_to_num(usual_values(model)[0]))
        values -= values.mean(axis=0)
        products, along = values.T @ values, np.clip(errors.scores, -10, 10) @ values
        lengths = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
        follows = np.subtract.outer(along, along) ** 2 / np.maximum(lengths, 1e-300)
        pairs = sorted(pairs, key=lambda pair: -follows[pair])[:_MOST_PAIRS]

    def losses(values: Floats) -> Floats:
        served = model.predict(rows._replace(values=values), n_threads)
        return errors.losses(served.mean)

    before, best, most = losses(rows.values), None, 0.0
    for a, b in pairs:
        values = rows.values.copy()
        values[:, [a, b]] = values[:, [b, a]]
        gains = before - losses(values)
        least = max(_LEAST_GAIN * before.mean(), _CLEAR * gains.std() / np.sqrt(rows.size), most)
        if gains.mean() > least:
            best, most = (a, b), float(gains.mean())
    return best


def swapped_labels(encoder: Encoder, unseen: dict[str, Column]) -> tuple[int, int] | None:
    """Return two categories whose `unseen` values are mostly the other's levels."""

    def knows(source: int, other: int) -> bool:
        positions, labels = as_labels(unseen[encoder.sources[other].name])
        return bool(np.mean(encoder.sources[source].levels.find(labels)[positions] >= 0) > 0.5)

    suspects = [j for j, source in enumerate(encoder.sources) if source.name in unseen]
    return next(((a, b) for a, b in combinations(suspects, 2) if knows(a, b) and knows(b, a)), None)


def _distances(model: Model, values: Floats) -> Floats:
    """Return how far column a's values lie from what column b has had, or NaN."""
    (centre, scale, _), present = usual_values(model), ~np.isnan(values)
    counts = np.where(present.any(axis=0) & (scale > 0), present.sum(axis=0), np.nan)
    mean = np.nansum(values, axis=0) / counts
    spread = np.sqrt(np.nansum((values - mean) ** 2, axis=0) / counts)
    return np.asarray(np.hypot(np.subtract.outer(mean, centre), spread[:, None]) / scale)
