"""What the levels of grouping explain, as tables."""

from typing import Any

import numpy as np

from headstart._utils.arrays import Floats, Ints
from headstart.errors import InputError
from headstart.predict.hierarchical.experts import INTERCEPT
from headstart.predict.hierarchical.random_effects import GroupEffects
from headstart.predict.hierarchical.state import ROWS, Shared, TaskStates
from headstart.predict.preprocessing.encoder import Encoder


def group_effects(
    encoder: Encoder, effects: GroupEffects | None, group: str | None
) -> dict[str, Any]:
    sources = encoder.sources
    names = [sources[j].name for j in effects.sources] if effects else []
    if group is not None and group not in names:
        raise InputError(f"group must be one of {names}; got {group!r}")
    columns: dict[str, list[Any]] = {
        name: [np.zeros(0, kind)]
        for name, kind in zip(
            ("group", "level", "effect", "std_error", "n_rows"),
            (object, object, float, float, np.int64),
            strict=True,
        )
    }
    for f, name in enumerate(names):
        if effects and group in (None, name):
            labels = sources[effects.sources[f]].levels.present
            codes = sources[effects.sources[f]].levels.find(labels)
            means, precisions = effects.posterior(np.tile(codes, (len(names), 1)))
            columns["group"].append(np.full(len(codes), name, object))
            columns["level"].append(np.array(labels, object))
            columns["effect"].append(means[f])
            columns["std_error"].append(np.sqrt(effects.noise / precisions[f]))
            columns["n_rows"].append(effects.rows_at(f, codes))
    return {name: np.concatenate(parts) for name, parts in columns.items()}


def variance_components(
    shared: Shared, tasks: TaskStates, output: int, task: str
) -> dict[str, Any]:
    lead = shared.variants[shared.lead]
    linear, effects = lead.outputs[output].linear, lead.outputs[output].effects
    names, sizes = [task], [int(np.count_nonzero(tasks.tallies.dense()[:, ROWS]))]
    if effects is None:
        prior, unit = linear.priors.get(INTERCEPT.name, linear.reference), linear.units.scale**2
        variances: Floats = np.array([prior.spread[0, 0] * unit])
        noise = prior.noise * unit
    else:
        sources = [shared.encoder.sources[j] for j in effects.sources]
        names += [source.name for source in sources]
        sizes += [source.levels.size - source.levels.n_dropped for source in sources]
        variances, noise = effects.noise / effects.ridges, effects.noise
    holders = [""] * len(names)
    if effects is not None and tasks.sample is not None:
        rows = tasks.sample.shuffled()
        codes, finest_first = np.vstack([rows.task, effects.codes(rows)]), np.argsort(sizes)[::-1]
        for f in range(len(names)):
            coarser = (g for g in finest_first if sizes[g] < sizes[f])
            holders[f] = next((names[g] for g in coarser if is_nested(codes[f], codes[g])), "")
    if lead.responses[output].likelihood.has_noise:
        names, sizes, holders = [*names, "noise"], [*sizes, shared.schedule.n_rows], [*holders, ""]
        variances = np.append(variances, noise)
    return {
        "source": np.array(names, object),
        "variance": variances,
        "n_levels": np.array(sizes),
        "nested_in": np.array(holders, object),
    }


def is_nested(inner: Ints, outer: Ints) -> bool:
    known = (inner >= 0) & (outer >= 0)
    pairs = np.unique(inner[known] * (outer.max() + 1) + outer[known])
    return bool(known.any() and len(pairs) == len(np.unique(inner[known])))
