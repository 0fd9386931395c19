"""What a model has learned about its further groups, cut down to what a reader can take in."""

from typing import Any

import numpy as np

from headstart._results.evaluation import Grouping

_N_AT_EACH_END = 5


def shown_class(model: Any) -> Any:
    """Return the `label` for a model's views: of three classes or more, the last."""
    classes = list(getattr(model, "classes_", []))
    return classes[-1] if len(classes) > 2 else None


def grouping_of(model: Any) -> Grouping | None:
    """Return each source's variance, and each group's highest and lowest levels."""
    label, effects = shown_class(model), {}
    for group in model.summary()["groups"]:
        table = model.group_effects(group, label=label)
        order = np.argsort(-table["effect"], kind="stable")
        if len(order) > 2 * _N_AT_EACH_END:
            order = np.append(order[:_N_AT_EACH_END], order[-_N_AT_EACH_END:])
        effects[group] = _records({k: v[order] for k, v in table.items() if k != "group"})
    if not effects:
        return None
    return Grouping(variances=_records(model.variance_components(label=label)), effects=effects)


def _records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
