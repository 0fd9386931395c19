"""Split predictions into a base, the task's share and each column's share.

The columns' shares are Shapley values (Shapley, 1953), against a typical row of the same task: each
is the mean change in the prediction as that column takes the row's value, over the orders in which
the columns could. Only `Model.predict` is called, so they cover all that is served.
"""

import math
from itertools import permutations

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart.predict.model import Model, Shares, Table
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.names import name_order

_MOST_EXACT = 6  # columns whose every order is taken, for 64 predictions a row
_PREDICTIONS_A_ROW = 64  # with more columns, orders are drawn until they cost about this many
_VALUES_AT_A_TIME = 2**20


def shares_of(
    model: Model, rows: Rows, classes: Ints | None, n_threads: int, shifts: Floats | None = None
) -> Shares:
    """Explain the rows' means or, given each row's class, the probabilities of those.

    `shifts` are what each row's task adds to the first columns, where those are directions.
    """

    def predict(variants: Rows, positions: Ints) -> Floats:
        mean = model.predict(variants, n_threads).mean
        return mean if classes is None else mean[np.arange(len(mean)), classes[positions]]

    columns = [j for j in range(len(model.encoder.sources)) if j != model.time_column]
    typical, everyone = rows.values.copy(), np.arange(rows.size)
    typical[:, columns] = _typical_row(model)[columns]
    n_directions = 0 if shifts is None else shifts.shape[1]
    typical[:, :n_directions] = 0.0
    base = predict(rows._replace(values=typical, task=np.full(rows.size, -1)), everyone)
    typical[:, :n_directions] = 0.0 if shifts is None else shifts
    own = predict(rows._replace(values=typical), everyone)

    taken, weights = _coalitions([model.encoder.sources[j].name for j in columns])
    is_own = np.zeros((len(taken), typical.shape[1]), bool)
    is_own[:, columns] = taken
    shares, step = np.zeros((len(columns), rows.size)), _VALUES_AT_A_TIME // (len(columns) + 8)
    # A row's variants are asked for together, so that its task's past is read once.
    for first in range(0, rows.size * len(taken), step):
        cases = np.arange(first, min(first + step, rows.size * len(taken)))
        positions, coalition = np.divmod(cases, len(taken))
        variants = rows.take(positions)
        values = np.where(is_own[coalition], variants.values, typical[positions])
        gains = np.zeros((positions[-1] + 1 - positions[0], len(taken)))
        gains[positions - positions[0], coalition] = (
            predict(variants._replace(values=values), positions) - own[positions]
        )
        shares[:, positions[0] : positions[-1] + 1] += weights @ gains.T
    return Shares(base, own - base, shares)


def ranked(sizes: dict[str, float]) -> Table:
    """Return the mean sizes of an explanation's shares as a table of importances."""
    names = sorted((name for name in sizes if name != "base"), key=lambda name: -sizes[name])
    return {"column": np.array(names, object), "importance": np.array([sizes[x] for x in names])}


def _typical_row(model: Model) -> Floats:
    """Return each number's mean. A category has no level in particular, like an unseen one."""
    is_number = [x.is_text is False and not x.is_outside for x in model.encoder.sources]
    return np.where(is_number, model.scaling.centre, np.nan)


def _coalitions(names: list[str]) -> tuple[Bools, Floats]:
    """Return sets of columns, and the (n_columns, n_sets) weights that turn gains into shares.

    An order that is drawn comes with its reverse, which is exact where columns interact in pairs.
    """
    n = len(names)
    orders: list[list[int]] = []
    if n <= _MOST_EXACT:
        orders += map(list, permutations(range(n)))
    else:
        rng, by_name = (
            np.random.default_rng(0),
            sorted(range(n), key=lambda j: name_order(names[j])),
        )
        for _ in range(math.ceil(_PREDICTIONS_A_ROW / 2 / n)):
            orders += [order := rng.permutation(by_name).tolist(), order[::-1]]
    places: dict[frozenset[int], int] = {}
    weights = np.zeros((n, min(2**n, n * len(orders))))
    for order in orders:
        for k, column in enumerate(order):
            place = places.setdefault(frozenset(order[: k + 1]), len(places))
            weights[column, place] += 1
            weights[order[k + 1 : k + 2], place] -= 1
    taken = np.zeros((len(places), n), bool)
    for members, place in places.items():
        taken[place, list(members)] = True
    return taken, weights[:, : len(places)] / len(orders)
