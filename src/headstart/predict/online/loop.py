"""The default predictor's loop: forecast each row, score it, learn it, and refit now and then.

Between refits the priors are fixed, so an expert's forecasts for a task depend on that task's rows
alone. A stretch of rows is therefore forecast task by task, and then scored in the order given,
with the result that a row at a time would have.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart._utils.threads import one_blas_thread
from headstart.predict.experts.fitting import is_flexible
from headstart.predict.experts.group import has_moved
from headstart.predict.experts.output import Head
from headstart.predict.families.tally import Tally
from headstart.predict.inputs.encoding import Encoder
from headstart.predict.online.expert_weights import N_ACCOUNTS, Ledger, choose_accounts
from headstart.predict.online.intervals import Calibration
from headstart.predict.online.mixing import Classes, Numbers, mix
from headstart.predict.online.refit import Refit
from headstart.predict.online.schedule import Schedule
from headstart.predict.state.buffers import group_rows
from headstart.predict.state.filtering import Forecast
from headstart.predict.state.row_sample import Sample

_VALUES_AT_A_TIME = 2**19


class Served(NamedTuple):
    """Predictions in the target's units or as probabilities, and half of each interval's width."""

    prediction: Floats
    half_width: Floats
    rows_seen: Ints


@dataclass
class Stream:
    """Everything learned. Rows come as encoded values, with tasks numbered by first appearance.

    Attributes
    ----------
    n_classes : int
        0 for a numeric target. Classes come as their positions.
    sample
        None where the pool has only linear experts, except until a classifier's tally settles.
    batch_rows : int
        Rows that were learned as one batch, and never scored.
    """

    encoder: Encoder
    n_classes: int
    heads: list[Head]
    sample: Sample | None
    ledger: Ledger
    calibration: Calibration
    schedule: Schedule
    seed: int
    batch_rows: int = 0
    tally: Tally | None = None

    @classmethod
    def start(cls, encoder: Encoder, names: list[str], n_classes: int, seed: int) -> Self:
        n_heads = n_classes if n_classes > 2 else 1
        return cls(
            encoder,
            n_classes,
            [Head.start(names, encoder, logistic=n_classes > 0) for _ in range(n_heads)],
            Sample.empty(len(encoder.sources)) if is_flexible(names) or n_classes else None,
            Ledger.start(names),
            Calibration.start(N_ACCOUNTS),
            Schedule(),
            seed,
            tally=Tally.start(n_classes) if n_classes else None,
        )

    @property
    def loss_scale(self) -> float:
        """The size of error, in the target's units, that the next round's Huber loss calls 1."""
        return float(self.heads[0].linear.scaling.scale[-1]) * math.sqrt(self.heads[0].noises[0])

    def rows_seen(self, tasks: Ints) -> Ints:
        return self.heads[0].linear.summaries.counts(tasks)

    def predict(self, values: Floats, tasks: Ints, level: float | None, n_threads: int) -> Served:
        """Predict rows, of which task -1 is unknown. Intervals need a `level`."""
        parts, step = [], self._rows_at_a_time
        for first in range(0, len(values), step):
            rows = slice(first, first + step)
            design = self.encoder.design(values[rows])
            opinions, seen = self._consult(design, tasks[rows], None, n_threads, design.shape[1])
            accounts = choose_accounts(seen, opinions.unlike)
            weights = self.ledger.weights_for(accounts)
            mixed = mix(weights, opinions.predictions)
            parts.append(self._serve(opinions, weights, mixed, accounts, seen, level))
        return _join(parts)

    def learn(
        self, values: Floats, targets: Floats, tasks: Ints, level: float | None, n_threads: int
    ) -> Served:
        """Learn rows in order. Return what was predicted for each just before, or NaN."""
        if len(values) > self._rows_at_a_time:
            n_new = max(int(tasks.max()) + 1 - self.schedule.n_tasks, 0)
            for head in self.heads:
                head.linear.summaries.make_room(len(values), n_new)
        parts, first = [], 0
        while first < len(values):
            ahead = tasks[first : first + self._rows_at_a_time]
            rows = slice(first, first + self.schedule.rows_until_due(ahead))
            if moved := self._rows_until_moved(targets[rows]):
                rows = slice(first, first + moved)
            parts.append(self._step(values[rows], targets[rows], tasks[rows], level, n_threads))
            if moved or self.schedule.has_doubled:
                self._refit(n_threads)
            first = rows.stop
        if self.schedule.is_due_after_call(len(values)):
            self._refit(n_threads)
        return _join(parts)

    def checkpoint(self, tasks: Ints) -> Callable[[], None]:
        """Return the function that undoes learning rows of `tasks`."""
        fields = dict(vars(self))
        undoes = [panel.summaries.checkpoint(tasks) for h in self.heads for panel in h.panels]

        def restore() -> None:
            vars(self).update(fields)
            for undo in undoes:
                undo()

        return restore

    def trimmed(self) -> Self:
        """Return the stream without its spare room, to be stored."""
        for head in self.heads:
            for panel in head.panels:
                panel.summaries.compact()
        sample = self.sample and replace(self.sample, rows=self.sample.rows[: self.sample.size])
        return replace(self, sample=sample)

    @property
    def _rows_at_a_time(self) -> int:
        return _VALUES_AT_A_TIME // min(self.encoder.n_features + 8 * len(self.heads), 128)

    def _rows_until_moved(self, targets: Floats) -> int:
        """Return how many rows it takes a target that has been constant to vary, or else 0.

        Nothing can be predicted or scored until the refit that then gives it a scale.
        """
        scaling = self.heads[0].linear.scaling
        if scaling.scale[-1] > 0:
            return 0
        moved = has_moved(targets, scaling.centre[-1])
        return int(moved.argmax()) + 1 if moved.any() else 0

    def _step(
        self, values: Floats, targets: Floats, tasks: Ints, level: float | None, n_threads: int
    ) -> Served:
        """Score and learn rows among which no refit falls."""
        n_known = self.encoder.n_features
        self.encoder = self.encoder.grow(values, self.schedule.n_rows)
        self.heads = [head.widened(self.encoder) for head in self.heads]
        self.tally = self.tally and self.tally.counted(targets)
        if self.sample is not None:
            self.sample = self.sample.extended(values, targets, tasks, self.schedule.n_rows)
        design, scaling = self.encoder.design(values), self.heads[0].linear.scaling
        design[:, -1] = targets
        scored = self.schedule.fitted_rows > 0 and scaling.scale[-1] > 0
        self.schedule = self.schedule.after(tasks, self.heads[0].linear.count_novel(design))
        opinions, seen = self._consult(design, tasks, targets, n_threads, n_known)
        if not scored:
            unknown = np.full(opinions.predictions.shape[1:], np.nan)
            return Served(unknown, np.full(len(tasks), np.nan), seen)

        targets = (targets - scaling.centre[-1]) * scaling.factor[-1]
        accounts = choose_accounts(seen, opinions.unlike)
        self.ledger, weights, mixed = self.ledger.played(
            opinions.predictions, opinions.scorer(targets), accounts
        )
        served = self._serve(opinions, weights, mixed, accounts, seen, level)
        if isinstance(opinions, Numbers):
            errors = np.abs(targets - mixed) / opinions.deviation(weights, mixed)
            self.calibration = self.calibration.counted(errors, accounts)
        return served

    def _consult(
        self, design: Floats, tasks: Ints, targets: Floats | None, n_threads: int, n_known: int
    ) -> tuple[Numbers | Classes, Ints]:
        """Return the experts' forecasts and each row's rows seen. Given `targets`, learn too.

        Features from `n_known` on are new with these rows. The row that brings one is forecast
        without it, as `predict` would have done.
        """
        groups, learn = group_rows(tasks), targets is not None
        debuts = design[:, n_known:-1].argmax(axis=0)
        order, inverse = groups.permutations()
        seen = self.heads[0].linear.summaries.rows_before(groups, learn)[inverse]
        design, forecasts = design[order], []
        for index, head in enumerate(self.heads):
            if targets is not None:
                design[:, -1] = self._head_targets(targets[order], index)
            forecast = head.forecast(groups, design, learn=learn, n_threads=n_threads)
            forecasts.append(Forecast(forecast.stacked[:, :, inverse]))
            for row in debuts:
                forecasts[-1].variance[:, row] -= head.newcomer_variances
        if self.n_classes:
            return Classes.from_heads(forecasts), seen
        noises = self.heads[0].noises
        return Numbers(forecasts[0], noises, math.sqrt(noises[0])), seen

    def _serve(
        self,
        opinions: Numbers | Classes,
        weights: Floats,
        mixed: Floats,
        accounts: Ints,
        seen: Ints,
        level: float | None,
    ) -> Served:
        half_width, scaling = np.full(len(seen), np.nan), self.heads[0].linear.scaling
        if isinstance(opinions, Classes):
            return Served(mixed, half_width, seen)
        if level is not None:
            multipliers = self.calibration.multipliers(level)[accounts]
            half_width = scaling.scale[-1] * multipliers * opinions.deviation(weights, mixed)
        return Served(scaling.centre[-1] + scaling.scale[-1] * mixed, half_width, seen)

    def _head_targets(self, targets: Floats, index: int) -> Floats:
        return (targets == index).astype(float) if self.n_classes > 2 else targets

    def _refit(self, n_threads: int) -> None:
        n_tasks, n_rows, heads = self.schedule.n_tasks, self.schedule.n_rows, []
        kept, redo = None if self.sample is None else self.sample.shuffled(), False
        if kept and self.tally:
            # A thinned sample lacks rows, so it replaces only stand-ins that are plainly wrong.
            whole = len(kept.tasks) == n_rows
            redo = not self.tally.has_settled if whole else self.tally.has_shifted
            if self.tally.has_settled and not is_flexible(self.ledger.names):
                self.sample = None
        self.tally = self.tally and self.tally.refitted()
        with one_blas_thread():
            for index, head in enumerate(self.heads):
                rng = np.random.default_rng([self.seed, n_rows, index])
                own = kept and kept._replace(targets=self._head_targets(kept.targets, index))
                heads.append(Refit(self.encoder, n_tasks, own, redo, rng, n_threads).apply(head))
        self.heads, self.schedule = heads, self.schedule.refitted()
        self.ledger, self.calibration = self.ledger.inherited(), self.calibration.faded()


def _join(parts: list[Served]) -> Served:
    return parts[0] if len(parts) == 1 else Served(*map(np.concatenate, zip(*parts, strict=True)))
