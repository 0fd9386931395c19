"""What it means that a task has no row at a step: that nothing is known, or that nothing happened.

Under absent="zero" the table is a *ledger*. The model holds only the steps that have lines, and
makes a few tasks' zeros at a time, from each one's first line to the fleet's last.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import scipy

from headstart._utils.arrays import Floats, Ints
from headstart._utils.compiled import compiled
from headstart.errors import AmbiguityError, LimitError, Setting
from headstart.predict.forecasting.calendar import Clock
from headstart.predict.preprocessing.rows import Rows
from headstart.tables.time_column import DAY, WEEK

Absent = Literal["zero", "unknown"]

_FINEST = 900.0  # seconds: times that are not on so coarse a grid are moments of a day
_FEWEST_TIMES, _MOST_STEPS = 10, 1_000_000
_MOSTLY_THERE = 0.9  # of the steps, for a feature that changes to be carried over the others
# To look like a ledger: the rows and tasks that can show it, the most zeros and the least gaps.
_FEWEST_ROWS, _FEWEST_TASKS, _MOST_ZEROS, _LEAST_ABSENT = 15, 8, 0.002, 0.05


@dataclass(frozen=True)
class Steps:
    """The steps of a ledger.

    Attributes
    ----------
    resolution : float
        What times are rounded down to, in seconds, or 0.
    is_signed : bool
        Whether totals may be negative. If not, a return cancels its task's latest sales.
    stamps : (n_steps, 2)
    unknown
        The columns of the values that cannot be known where there is no line.
    """

    resolution: float
    is_signed: bool
    clock: Clock
    stamps: Floats
    unknown: Ints

    @classmethod
    def start(cls, kind: str, rows: Rows, may_be_negative: bool) -> Self:
        """Decide from a first table how finely its times are read, and what negative lines are."""
        assert rows.time is not None
        local, resolution = np.unique(rows.time[:, 1]), 0.0 if kind == "number" else DAY
        if resolution and len(local) >= _FEWEST_TIMES and not np.any(local % _FINEST):
            resolution = float(np.gcd.reduce(np.append(local, DAY).astype(np.int64)))
            resolution = DAY if not np.any(np.diff(local) % DAY) else resolution
        is_signed = may_be_negative or 3 * rows.target.sum() < np.abs(rows.target).sum()
        clock = Clock.through(kind, local[:0])
        return cls(resolution, bool(is_signed), clock, np.zeros((0, 2)), np.zeros(0, np.int64))

    def floored(self, rows: Rows) -> Rows:
        """Return the rows at the starts of their days, or finer steps."""
        assert rows.time is not None
        if not self.resolution:
            return rows
        return rows._replace(time=rows.time - rows.time[:, 1:] % self.resolution)

    def summed(self, rows: Rows) -> Rows:
        """Return a row for each task and time, with its last line's features and mean weight."""
        assert rows.time is not None
        rows = rows.take(np.lexsort((rows.time[:, 0], rows.task)))
        assert rows.time is not None
        is_first = (np.diff(rows.task, prepend=-1) != 0) | (
            np.diff(rows.time[:, 0], prepend=0) != 0
        )
        if is_first.all():
            return rows
        firsts = np.flatnonzero(is_first)
        sizes = np.diff(firsts, append=rows.size)
        return rows.take(firsts + sizes - 1)._replace(
            target=np.add.reduceat(rows.target, firsts),
            weight=np.add.reduceat(rows.weight, firsts) / sizes,
            unmet=None if rows.unmet is None else np.fmax.reduceat(rows.unmet, firsts),
        )

    def through(self, stamps: Floats) -> Self:
        """Return the steps that also pass through these times."""
        stamps = np.vstack([self.stamps, stamps])
        known = stamps[np.unique(stamps[:, 1], return_index=True)[1]]
        clock = Clock.through(self.clock.kind, known[:, 1])
        if clock.kind != "number" and len(known) < _FEWEST_TIMES and clock.step % WEEK:
            clock = clock if clock.in_months else replace(clock, step=self.resolution)
        if not clock.follows_calendar:  # the hour that a change of the clocks repeats is a step too
            known = stamps[np.unique(stamps[:, 0], return_index=True)[1]]
        places = clock.steps(known)[0]
        places = np.round(places - places[0]).astype(np.int64)
        if places[-1] >= _MOST_STEPS:
            raise LimitError(
                f"the ledger's times span {places[-1]:,} steps of {clock}, past the limit of "
                f"{_MOST_STEPS:,}: round them to the step that you plan in"
            )
        wanted = np.arange(places[-1] + 1)
        before = places.searchsorted(wanted, side="right") - 1
        made = clock.moved(known[before], clock.step * (wanted - places[before])[:, None])[:, 0]
        return replace(self, clock=clock, stamps=made)

    def places(self, stamps: Floats) -> Ints:
        """Return how many steps come before each time's own."""
        own, asked = (self.clock.steps(each)[0] for each in (self.stamps, stamps))
        return own.searchsorted(asked - 0.5)

    def judging(self, moving: Ints, n_rows: int, n_steps: int) -> Self:
        """Give up the `moving` columns if most steps would have to guess them.

        They would be known only where something was sold, which the experts would learn.
        """
        return replace(self, unknown=moving[: 0 if n_rows >= _MOSTLY_THERE * n_steps else None])

    def filled(self, rows: Rows, runs: Ints, firsts: Ints, stops: Ints) -> tuple[Ints, Rows]:
        """Return where each run starts, and its rows for the steps from `firsts` to `stops`.

        A step with no line has the features of the latest that has one.
        """
        assert rows.time is not None
        starts, places = np.append(0, np.cumsum(stops - firsts)), self.places(rows.time)
        at, size = starts[runs] + places - firsts[runs], int(starts[-1])
        is_kept = self.clock.steps(rows.time)[0] > self.clock.steps(self.stamps[:1])[0] - 0.5
        targets = np.bincount(at[is_kept], rows.target[is_kept], size).astype(float)
        latest = at.searchsorted(np.arange(size), side="right") - 1
        steps = np.arange(size) + (firsts - starts[:-1]).repeat(stops - firsts)
        targets = targets if self.is_signed else _netted(starts, targets)
        made = Rows.of(rows.values[latest], rows.task[latest], targets)
        return starts, made._replace(weight=rows.weight[latest], time=self.stamps[steps])


def refuse_ledger(rows: Rows, kind: str) -> None:
    """Refuse a table that has gaps and no zeros, if its targets also look like sales.

    Those are skewed, and either pile up at 1, or come several to a step, or are more often there
    for the tasks that have larger ones.
    """
    assert rows.time is not None
    if rows.size < _FEWEST_ROWS or np.mean(rows.target == 0) > _MOST_ZEROS or kind == "duration":
        return
    is_whole, is_sale = not np.any(rows.target % 1), rows.target > 0
    if is_sale.mean() < 0.8 or (kind == "number" and not is_whole):
        return
    steps = Steps.start(kind, rows, False)
    lines, rows = rows.take(is_sale), steps.summed(steps.floored(rows.take(is_sale)))
    assert rows.time is not None
    owners = np.unique(rows.task, return_inverse=True)[1]
    counts, distinct = np.bincount(owners), np.unique(rows.time[:, 1])
    opened = Clock.fit(kind, 0 * distinct.astype(int), np.column_stack([distinct, distinct]))
    clock = Clock.through(kind, distinct)
    places = np.round(clock.steps(rows.time)[1])
    if opened.timetable or np.ptp(places) < 1.1 * len(
        distinct
    ):  # only the fleet's open times count
        places = distinct.searchsorted(rows.time[:, 1]).astype(float)
    spans = places[counts.cumsum() - 1] - places[counts.cumsum() - counts] + 1
    if (absent := 1 - counts.sum() / spans.sum()) < _LEAST_ABSENT:
        return
    means = np.bincount(owners, rows.target) / counts
    relative, is_long = (rows.target / means[owners]), spans >= _FEWEST_TIMES
    is_skewed = relative.std() > 0.3 and scipy.stats.skew(relative) > 0.5
    ones = np.mean(rows.target == 1) * is_whole
    looks_so = ones > 0.6 or (is_skewed and ones > 0.1)
    if is_skewed and kind == "date" and not looks_so:
        presence, sizes = (counts / spans)[is_long], means[is_long]
        looks_so = lines.size > 1.1 * rows.size and is_whole and np.mean(lines.target == 1) > 0.05
        if len(sizes) >= _FEWEST_TASKS and np.ptp(presence) and np.ptp(sizes):
            found = scipy.stats.spearmanr(presence, sizes)
            looks_so |= found.statistic > 0.4 and found.pvalue < 0.002
    if looks_so:
        raise AmbiguityError(
            f"the target is never 0, and tasks have no row in {absent:.0%} of their steps. If "
            "nothing was sold in those, as in a till's export, give ",
            Setting("absent", "zero"),
            "; if they were only not recorded, give ",
            Setting("absent", "unknown"),
            readings=["zero", "unknown"],
        )


@compiled
def _netted(starts: Ints, targets: Floats) -> Floats:
    """Let each negative total cancel its run's latest positive ones, as far as there are any."""
    netted = np.empty(len(targets))
    for run in range(len(starts) - 1):
        owed = 0.0
        for i in range(starts[run + 1] - 1, starts[run] - 1, -1):
            netted[i], owed = max(targets[i] - owed, 0.0), max(owed - targets[i], 0.0)
    return netted
