"""Find what makes a table far off: a mistake in making it, and not a change in the world.

Errors alone cannot tell the two apart, since a holiday can be dozens of standard deviations from
its forecast. So each fault here is a named mistake that would explain the table. A new task may be
far from all others, and a few tasks may change at once, so those need stronger evidence.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.special import entr

from headstart._utils.arrays import Bools, Floats
from headstart._utils.words import rounded
from headstart.predict.model import Model, rows_behind
from headstart.predict.monitoring.errors import FAR, ClassErrors, Errors, NumberErrors
from headstart.predict.monitoring.records import ColumnShift, Fault
from headstart.predict.monitoring.shifts import FEWEST_ROWS, SHRUNK, usual_values
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.columns import Column, as_labels
from headstart.tables.names import quoted

_TENFOLD, GROSS = 8.0, 20.0  # times the usual size: for most of a fleet, and for any part of it
_PART = 0.1  # of the rows
_ROWS_TO_KNOW_RARITY = 100  # learned, before a value that has been near 0 is expected to stay so
_NEARLY_ALL = 0.9
_MOST_PAIRS = 28  # all those of eight columns; among more, the likeliest
_MOST_TRIED = 512  # rows, for each repair
_LEAST_GAIN = 0.2  # of the loss
_CHANCE = 1e-4  # that a repair seems to help a sound table
_WORTH_A_SEARCH = 1.2  # times the usual surprise
_OUT_OF_PLACE, _IN_PLACE = 3.0, 1.5  # root mean squared distances from a column's mean, in s.d.


@dataclass(frozen=True)
class Suspect:
    """A table's rows as the model reads them, with its errors on them.

    Attributes
    ----------
    labels
        Some of each category's values, as they were given.
    usual
        The surprise of the model's ordinary tables, at least 1.
    """

    model: Model
    rows: Rows
    errors: Errors
    shifts: list[ColumnShift]
    labels: dict[str, Column]
    usual: float
    n_threads: int

    def faults(self) -> list[Fault]:
        """Return the likeliest cause, or one for each column. A lone row never has any."""
        if self.rows.size < 2 or rows_behind(self.model) < FEWEST_ROWS:
            return []
        if pair := self._swapped_labels() or self._swapped_by_range():
            return [self._swap(pair)]
        if name := self._swapped_with_target():
            words = f"column {quoted(name)} and the target seem to have changed places"
            return [Fault("swap", [name], words)]
        if found := [fault for shift in self.shifts if (fault := self._column_fault(shift))]:
            return found
        if isinstance(self.errors, NumberErrors) and (ratio := self._target_unit(self.errors)):
            words = f"targets are {rounded(ratio, 2)} times as large as was predicted"
            return [Fault("unit", [], f"{words}: are they in another unit?")]
        if pair := self._swapped_by_error():
            return [self._swap(pair)]
        if self._is_misaligned():
            return [Fault("order", [], "the targets seem to belong to other rows")]
        return []

    @cached_property
    def _is_known(self) -> Bools:
        return self.rows.task >= 0

    @cached_property
    def _is_fleet(self) -> bool:
        """Whether the table has enough tasks to speak for them all."""
        known = self.rows.task[self._is_known]
        return len(np.unique(self.rows.task)) >= FEWEST_ROWS or (
            len(np.unique(known)) == self.model.n_tasks
        )

    def _swap(self, pair: tuple[int, int]) -> Fault:
        a, b = (self.model.encoder.sources[j].name for j in pair)
        words = f"columns {quoted(a)} and {quoted(b)} seem to have changed places"
        return Fault("swap", [a, b], words)

    def _grown(self, values: Floats, centre: Floats, unit: Floats) -> Bools | None:
        """Return the values that are in a larger unit than `centre` ± `unit`, if enough are."""
        sizes, is_clear = np.abs(values), np.abs(centre) >= 2 * unit  # clearly not 0
        factors = sizes / np.maximum(np.abs(centre), unit) * (np.abs(values - centre) > FAR * unit)
        n_rows = np.count_nonzero(sizes > 0)
        enough, most = max(min(FEWEST_ROWS, self.rows.size), 2), n_rows / 2
        # A value that is mostly 0 has rare large ones, so there the whole table must have grown.
        is_whole = self._is_fleet and rows_behind(self.model) >= _ROWS_TO_KNOW_RARITY
        step = 0.0 if (np.nan_to_num(values) % 1).any() else 0.5  # A flag that comes on is not far.
        usual = np.mean(centre**2 + np.maximum(unit, step) ** 2)
        is_whole = is_whole and np.nanmean(values**2) > GROSS**2 * usual
        for grown, least in (
            (is_clear & (factors > GROSS), _PART * n_rows),
            (is_clear & (factors > _TENFOLD) & self._is_known & self._is_fleet, most),
            ((factors > GROSS) & is_whole, most),
        ):
            if grown.sum() >= max(enough, least):
                return np.asarray(grown)
        return None

    def _target_unit(self, errors: NumberErrors) -> float | None:
        target, centre = errors.target, errors.prediction
        odd = self._grown(target, centre, errors.unit)
        if odd is None:
            is_clear = np.abs(centre) >= 2 * errors.unit
            ratios = target / np.where(is_clear, centre, np.inf)
            # Targets of 0, or a few percent of the usual, are a day when all was closed.
            odd = (ratios > 0) & (ratios < 1 / SHRUNK)
            odd |= is_clear & (np.abs(target + centre) < errors.unit * FAR / 2) & (ratios < -0.5)
            odd &= self._is_known | self._is_fleet
            if odd.mean() < _NEARLY_ALL * is_clear.mean() or odd.sum() < max(len(odd) / 2, 2):
                return None
        if abs(total := centre[odd].sum()) > errors.unit[odd].sum():
            return float(target[odd].sum() / total)
        return float(np.abs(target[odd]).sum() / errors.unit[odd].sum())

    def _column_fault(self, shift: ColumnShift) -> Fault | None:
        j, rows = self.model.encoder.places[shift.column], self.rows
        column, (centre, scale, _) = rows.values[:, j], usual_values(self.model)[:, j]
        if shift.kind == "empty":
            known = column[self._is_known]
            is_empty = len(known) >= FEWEST_ROWS and np.isnan(known).mean() >= _NEARLY_ALL
            return (
                Fault("empty", [shift.column], shift.note) if is_empty and self._is_fleet else None
            )
        if shift.kind not in ("rescaled", "far"):
            return None
        odd = self._grown(column, np.array(centre), np.array(scale))
        if odd is None and shift.kind == "rescaled" and np.nanmean(np.abs(column)) < abs(centre):
            odd = ~np.isnan(column) if self._is_fleet or self._is_known.all() else None
        if odd is None:
            return None
        factor = np.sqrt(np.mean(column[odd] ** 2)) / np.hypot(centre, scale)
        repaired = rows.values.copy()
        repaired[odd, j] /= factor
        # A column that has really grown, such as a count of days, predicts better as it is.
        before, after = self._losses(rows.values), self._losses(repaired)
        is_gross = not 1 / GROSS < factor < GROSS
        if _gain(before, after) or (is_gross and not _gain(after, before)):
            return Fault("unit", [shift.column], shift.note)
        return None

    def _swapped_labels(self) -> tuple[int, int] | None:
        """Return two categories whose unseen values are mostly the other's levels."""
        sources = self.model.encoder.sources

        def knows(source: int, other: int) -> bool:
            positions, labels = as_labels(self.labels[sources[other].name])
            return bool(np.mean(sources[source].levels.find(labels)[positions] >= 0) > 0.5)

        unseen = [self.model.encoder.places[x.column] for x in self.shifts if x.kind == "unseen"]
        return next(
            ((a, b) for a, b in combinations(unseen, 2) if knows(a, b) and knows(b, a)), None
        )

    @cached_property
    def _distances(self) -> Floats:
        """How far column a's values lie from what column b has had, or NaN."""
        (centre, scale, _), values = usual_values(self.model), self.rows.values
        present = ~np.isnan(values)
        counts = np.where(present.any(axis=0) & (scale > 0), present.sum(axis=0), np.nan)
        mean = np.nansum(values, axis=0) / counts
        spread = np.sqrt(np.nansum((values - mean) ** 2, axis=0) / counts)
        return np.asarray(np.hypot(np.subtract.outer(mean, centre), spread[:, None]) / scale)

    def _swapped_by_range(self) -> tuple[int, int] | None:
        """Return two numbers that are each out of place, and would be in place as the other."""
        if self.rows.size < FEWEST_ROWS:
            return None
        fits, own = self._distances, self._distances.diagonal()
        odd = np.maximum.outer(own, own) > _OUT_OF_PLACE
        odd &= np.minimum.outer(own, own) > _IN_PLACE
        for a, b in np.argwhere(np.triu(odd & (np.maximum(fits, fits.T) < _IN_PLACE)))[
            :_MOST_PAIRS
        ]:
            before, after = self._losses(self.rows.values), self._losses(self._exchanged(a, b))
            is_plain = min(own[a], own[b]) > _OUT_OF_PLACE and self._is_fleet
            if _gain(before, after) or (not _gain(after, before) and (is_plain or self._is_odd)):
                return int(a), int(b)
        return None

    def _swapped_with_target(self) -> str | None:
        """Return a number that is out of place, and is predicted well from the target."""
        if not self.shifts or self.rows.size < FEWEST_ROWS or isinstance(self.errors, ClassErrors):
            return None
        (centre, scale, _), rows = usual_values(self.model), self.rows
        fits = np.hypot(rows.target.mean() - centre, rows.target.std()) < _IN_PLACE * scale
        for j in np.flatnonzero(fits & (self._distances.diagonal() > _OUT_OF_PLACE)):
            values, has = rows.values.copy(), ~np.isnan(rows.values[:, j])
            values[:, j] = rows.target
            swapped = rows._replace(values=values, target=rows.values[:, j]).take(has)
            # A long tail alone puts some rows out of place.
            is_whole = (
                np.mean(np.abs(swapped.target - centre[j]) > _IN_PLACE * scale[j]) > _NEARLY_ALL
            )
            errors = NumberErrors.of(self.model, swapped, self.n_threads)
            if (is_whole or self._is_fleet) and errors.surprise < 2 * self.usual:
                return self.model.encoder.sources[j].name
        return None

    def _swapped_by_error(self) -> tuple[int, int] | None:
        """Return two numbers whose exchange makes the errors on known tasks ordinary again."""
        if self._is_known.sum() < FEWEST_ROWS or not self._is_odd:
            return None
        fits = self._distances
        plausible = np.maximum(fits, fits.T) < _OUT_OF_PLACE
        pairs = [(int(a), int(b)) for a, b in np.argwhere(np.triu(plausible, 1))]
        if len(pairs) > _MOST_PAIRS:
            # Exchanged columns leave errors that follow their difference.
            values = np.nan_to_num(self.rows.values - np.nan_to_num(usual_values(self.model)[0]))
            values -= values.mean(axis=0)
            products, along = values.T @ values, np.clip(self.errors.scores, -10, 10) @ values
            lengths = np.add.outer(products.diagonal(), products.diagonal()) - 2 * products
            follows = np.subtract.outer(along, along) ** 2 / np.maximum(lengths, 1e-300)
            pairs = sorted(pairs, key=lambda pair: -follows[pair])[:_MOST_PAIRS]
        known, best, most = self._is_known[self._tried], None, 0.0
        before = self._losses(self.rows.values)[known] if pairs else np.zeros(0)
        for pair in pairs:
            after = self._losses(self._exchanged(*pair))[known]
            is_ordinary = after.mean() < 2 * self.usual * self.errors.ordinary_loss
            if is_ordinary and (gain := _gain(before, after)) > most:
                best, most = pair, gain
        return best

    def _is_misaligned(self) -> bool:
        """Say whether known tasks' targets are as expected in all, and unrelated row by row."""
        errors = self.errors.take(self._is_known)
        if len(errors.target) < 2 * FEWEST_ROWS or not errors.is_surprising(self.usual):
            return False
        if isinstance(errors, ClassErrors):
            constant = entr(errors.shares).sum()  # the loss of a model that knows only the shares
            return bool(errors.losses(errors.chances).mean() > (1 + _LEAST_GAIN) * constant > 0)
        target, centre = errors.target, errors.prediction
        in_order = np.abs(np.sort(target) - np.sort(centre)).mean()
        at_random = np.abs(target - np.random.default_rng(0).permutation(centre)).mean()
        is_panel = self.model.time_column is None or self.model.n_tasks >= FEWEST_ROWS
        return is_panel and bool(4 * in_order < np.abs(target - centre).mean() > at_random / 2)

    @property
    def _is_odd(self) -> bool:
        return self.errors.surprise > _WORTH_A_SEARCH * self.usual

    @property
    def _tried(self) -> slice:
        return slice(None, None, 1 + (self.rows.size - 1) // _MOST_TRIED)

    def _exchanged(self, a: int, b: int) -> Floats:
        values = self.rows.values.copy()
        values[:, [a, b]] = values[:, [b, a]]
        return values

    @cached_property
    def _scales(self) -> Errors:
        return self.errors.take(self._tried)

    def _losses(self, values: Floats) -> Floats:
        rows = self.rows._replace(values=values).take(np.arange(self.rows.size)[self._tried])
        return self._scales.losses(self.model.predict(rows, self.n_threads).mean)


def _gain(before: Floats, after: Floats) -> float:
    """Return how much lower the mean loss is after a repair, or 0 if that is small or chance.

    The sum of the gains is a log likelihood ratio, once errors are in units of their own size.
    """
    gain, size = float(np.mean(before - after)), float(before.mean())
    is_clear = len(before) * gain / max(size, 1.0) > -np.log(_CHANCE)
    return gain if is_clear and gain > _LEAST_GAIN * size else 0.0
