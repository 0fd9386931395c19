"""Ask every expert that is awake about some rows, and judge what they say by one loss."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from headstart._utils.arrays import Bools, Floats, Ints
from headstart._utils.buffers import TaskRuns, group_rows
from headstart._utils.compiled import compiled
from headstart.aggregation.hedge import Scorer
from headstart.predict.families.base import Belief, Forecast
from headstart.predict.families.gaussian import HUBER_THRESHOLD, huber_scorer
from headstart.predict.families.likelihood import Observed
from headstart.predict.families.links import LogLink
from headstart.predict.hierarchical.contexts import choose_contexts
from headstart.predict.hierarchical.output import Summaries
from headstart.predict.hierarchical.state import LARGEST, NEGATIVES, ROWS, Shared, TaskStates
from headstart.predict.hierarchical.variants import Variant
from headstart.predict.preprocessing.rows import Rows

WILD = 6.5  # a normal score that one row in ten billion has
AUTO_LOSS = (
    f"Huber loss of error / scale, with threshold {HUBER_THRESHOLD:g}; the scale is the noise s.d. "
    "at the last refit (loss_scale_), and both vary by row while a log link leads"
)
_HEADROOM = 2.0  # times the largest target, up to which a log link is believed
_FEWEST_NEGATIVES = 2  # for a task to be allowed negative predictions
_VALUES_AT_A_TIME = 2**19  # 4 MB of design rows stay in the cache
_WIDEST_BLOCK = 128  # past this, a shorter stretch would cost more in overhead than it saves


class Standing(NamedTuple):
    """What each row's task had shown before it.

    Attributes
    ----------
    is_signed
        Whether a prediction may be negative.
    ceiling
        The rate up to which a log link is believed.
    """

    rows_seen: Ints
    is_signed: Bools
    ceiling: Floats

    @classmethod
    def of(cls, shared: Shared, tallies: Floats, runs: TaskRuns, rows: Rows, in_turn: bool) -> Self:
        """Read the tallies of grouped rows' tasks. `in_turn`, count each row into them."""
        fewest = float(_FEWEST_NEGATIVES * shared.is_floored)
        given = runs.starts, rows.target, rows.exposure, fewest, shared.largest, in_turn
        return cls(*_tally(tallies, *given))

    @classmethod
    def of_new_tasks(cls, shared: Shared, rows_seen: Ints) -> Self:
        n_rows, ceiling = len(rows_seen), _HEADROOM * shared.largest or np.inf
        return cls(rows_seen, np.full(n_rows, not shared.is_floored), np.full(n_rows, ceiling))


class Opinions(NamedTuple):
    """What the awake experts say of some rows, in the rows' given order.

    Attributes
    ----------
    forecasts
        Each awake variant's, on its link's scale.
    values : (n_experts, n_rows, ...)
        What the weights mix: means or, under a named family, its values. NaN is no opinion.
    """

    forecasts: dict[int, Forecast]
    values: Floats
    contexts: Ints
    standing: Standing

    @classmethod
    def of(
        cls, shared: Shared, forecasts: dict[int, Forecast], rows: Rows, standing: Standing
    ) -> Self:
        """Put the variants' forecasts, and any outside columns, on one scale."""
        lead, is_signed = forecasts[shared.lead], standing.is_signed
        values = [
            values_of(shared, shared.variants[k], each, lead, rows, is_signed)
            for k, each in forecasts.items()
        ]
        if shared.encoder.outside:
            values.insert(0, outside_values(shared, lead, rows, is_signed))
        joined = values[0] if len(values) == 1 else np.concatenate(values)
        return cls(forecasts, joined, choose_contexts(standing.rows_seen, lead), standing)

    @classmethod
    def end_to_end(cls, parts: list[Self]) -> Self:
        forecasts = {k: Forecast.end_to_end([x.forecasts[k] for x in parts]) for k in parts[0][0]}
        values = np.concatenate([part.values for part in parts], axis=1)
        standing = map(np.concatenate, zip(*(part.standing for part in parts), strict=True))
        contexts = np.concatenate([part.contexts for part in parts])
        return cls(forecasts, values, contexts, Standing(*standing))

    def weights(self, shared: Shared) -> Floats:
        """Return the (n_rows, n_experts) weights as they stand, over those with an opinion."""
        if len(self.forecasts) > 1 or shared.encoder.outside:
            abstains = np.isnan(self.values if self.values.ndim == 2 else self.values[:, :, 0])
            if abstains.any():
                return shared.weights.weights_for(self.contexts, abstains)
        return shared.weights.weights_for(self.contexts)


class Consulted(NamedTuple):
    """The opinions, and all that has changed if the rows were remembered.

    `tallies` are those of `runs.tasks`, and `n_novel` rows used features new to the priors.
    """

    opinions: Opinions
    variants: list[Variant]
    summaries: list[list[Summaries]]
    tallies: Floats
    runs: TaskRuns
    n_novel: int


def rows_at_a_time(shared: Shared) -> int:
    n_outputs = sum(len(variant.outputs) for variant in shared.variants)
    return _VALUES_AT_A_TIME // min(shared.encoder.n_features + 8 * n_outputs, _WIDEST_BLOCK)


def consult(
    shared: Shared,
    tasks: TaskStates,
    rows: Rows,
    n_threads: int,
    *,
    in_turn: bool = False,
    n_known: int | None = None,
) -> Consulted:
    """Forecast rows: all from their tasks' past, or `in_turn`, each also from those before it.

    Given `n_known`, they are remembered. Features from there on are new with these rows, and the
    row that brings one is forecast without it, as `predict` would have done.
    """
    runs, remember, encoder = group_rows(rows.task), n_known is not None, shared.encoder
    order, inverse = runs.permutations()
    has_debuts = n_known is not None and n_known < encoder.n_features
    grouped, after = rows.take(order), tasks.tallies.get(runs.tasks)
    standing, n_novel = Standing.of(shared, after, runs, grouped, in_turn), 0
    if not isinstance(inverse, slice):
        standing = Standing._make(each[inverse] for each in standing)
    variants, summaries, forecasts = list(shared.variants), list(tasks.summaries), {}
    for k, variant in enumerate(shared.variants):
        if not variant.awake:
            continue
        viewed = variant.view(grouped)
        design, outputs, made = encoder.design(viewed.values), [], []
        debuts = design[inverse, n_known:-1].argmax(axis=0) if has_debuts else ()
        for output, past, response in zip(
            variant.outputs, tasks.summaries[k], variant.responses, strict=True
        ):
            observed = response.observe(viewed)
            if not in_turn:
                observed = Observed(observed.target, np.zeros(rows.size), observed.offset)
            effects = output.effects
            placed = effects.place(past.homes, viewed, runs, in_turn) if effects else None
            forecast, output, past = output.run(
                *(past, design, runs, observed, response.likelihood, n_threads),
                remember=remember,
                placed=placed,
            )
            forecast = forecast if isinstance(inverse, slice) else forecast.take(inverse)
            for row in debuts:
                known = forecast.variance[:, row] - output.newcomer_variances
                forecast.variance[:, row] = np.maximum(known, 0)
            outputs.append((output, past))
            made.append(forecast)
        forecasts[k] = variant.forecast(made, encoder, viewed.take(inverse), standing.ceiling)
        if remember:
            summaries[k] = [past for _, past in outputs]
            family = variant.family if shared.fixed else variant.family.counted(viewed)
            if family is not variant.family or encoder.pooled:
                variants[k] = replace(variant, family=family, outputs=[x for x, _ in outputs])
            n_novel = n_novel if k else variant.outputs[0].linear.count_novel(design)
    opinions = Opinions.of(shared, forecasts, rows, standing)
    return Consulted(opinions, variants, summaries, after, runs, n_novel)


def judge(shared: Shared, values: Floats, lead: Forecast, rows: Rows) -> Scorer:
    """Return the loss by which all experts are weighed, which is convex in their values."""
    if not shared.is_auto:
        return shared.family.scorer(values, rows)
    scale = shared.variants[0].family.loss_scale * rows.exposure
    if not isinstance(family := shared.family, LogLink):
        return huber_scorer(values, rows.target, scale)
    # Midway between the two links' noise, neither is favoured by its own idea of an error. Where
    # rare large targets carry the mean, a threshold among them would favour experts that guess low.
    mean = family.mean(lead.mean[0], rows)
    deviation = family.deviation(mean)
    threshold = HUBER_THRESHOLD * (1 + (deviation / mean) ** 2)
    return huber_scorer(values, rows.target, np.sqrt(scale * deviation), threshold)


def values_of(
    shared: Shared,
    variant: Variant,
    forecast: Forecast,
    lead: Forecast,
    rows: Rows,
    is_signed: Bools,
) -> Floats:
    """Return a variant's values on the scale where the weights mix them.

    A log link has no opinion of a task that may be negative. While it does not lead, nor has it one
    that would be a wild target: a small weight on that would still be a large error.
    """
    if not shared.is_auto:
        return forecast.mean
    means = variant.family.mean(forecast.mean, rows)
    if variant.factors is not None:
        means = means * np.where(is_signed, 1.0, variant.factors[:, None])
    if isinstance(variant.family, LogLink):
        if shared.family.is_symmetric:
            belief, asked = _first_belief(lead), rows._replace(target=means)
            is_signed = is_signed | (
                np.abs(shared.family.normal_scores(belief, asked, means)) > WILD
            )
        return np.where(is_signed, np.nan, means)
    return np.where(is_signed, means, np.maximum(means, 0)) if shared.is_floored else means


def outside_values(shared: Shared, lead: Forecast, rows: Rows, is_signed: Bools) -> Floats:
    """Return the outside columns as values. One that would be a wild target is no opinion."""
    family, given = shared.family, rows.values[:, shared.encoder.outside].T
    values = family.value_of(given, rows)
    if family.has_intervals:
        belief = _first_belief(lead)
        for own, value in zip(given, values, strict=True):
            asked = rows._replace(target=np.where(np.isnan(value), 0.0, own))
            scores = family.normal_scores(belief, asked, np.full(rows.size, 0.5))
            value[~(np.abs(scores) < WILD)] = np.nan
    if not shared.is_auto:
        return values
    return np.where(np.isnan(values), np.nan, np.where(is_signed, given, np.maximum(given, 0)))


def _first_belief(forecast: Forecast) -> Belief:
    variance, noise = (x[0] * forecast.surprise[0] for x in (forecast.variance, forecast.noise))
    return Belief(forecast.mean[0], variance + forecast.doubt, noise)


@compiled
def _tally(
    tallies: Floats,
    starts: Ints,
    targets: Floats,
    exposures: Floats,
    fewest_negatives: float,
    largest: float,
    in_turn: bool,
) -> tuple[Ints, Bools, Floats]:
    seen, is_signed = np.empty(len(targets), np.int64), np.empty(len(targets), np.bool_)
    ceiling = np.empty(len(targets))
    for t in range(len(tallies)):
        for i in range(starts[t], starts[t + 1]):
            seen[i], is_signed[i] = tallies[t, ROWS], tallies[t, NEGATIVES] >= fewest_negatives
            ceiling[i] = _HEADROOM * max(tallies[t, LARGEST], largest) if largest else np.inf
            if in_turn:
                tallies[t, ROWS] += 1
                tallies[t, NEGATIVES] += targets[i] < 0
                tallies[t, LARGEST] = max(tallies[t, LARGEST], targets[i] / exposures[i])
    return seen, is_signed, ceiling
