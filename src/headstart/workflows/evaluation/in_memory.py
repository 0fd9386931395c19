"""Bring a user's X and y into the form in which a file's rows are evaluated."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from headstart._results.evaluation import POOLED
from headstart._utils.settings import several
from headstart.predict.preprocessing.rows import read_censored
from headstart.tables.columns import as_numbers
from headstart.tables.dataset import TableBatch
from headstart.tables.frames import CheckedColumns, read_column
from headstart.tables.schema import ColumnSpec
from headstart.workflows.evaluation.terms import is_fitted
from headstart.workflows.tabular.models import Estimator, as_setting

_LIMITS = " censored"  # no column has such a name


def in_memory(
    model: Estimator, X: Any, y: Any, sample_weight: Any, censored: Any = None
) -> tuple[Estimator, TableBatch, list[Any]]:
    """Return a copy of `model` whose settings name their columns, the table, and its classes."""
    # One pass over all the rows finds the classes, warns once, and lets an error name its row.
    checked = clone(model).set_params(experts=[POOLED])
    known = {"classes": model.classes_} if hasattr(model, "classes_") else {}
    checked.partial_fit(X, y, sample_weight=sample_weight, **known)
    schema, frame = checked.pipeline.schema, checked.pipeline.frame(X)
    roles, x = checked.pipeline.roles(frame), dict(zip(schema.names, frame.columns, strict=True))
    x |= {
        k: v for k, v in zip(schema.feature_names, roles.features, strict=True) if k in schema.specs
    }
    if schema.time is not None and not schema.time.parts:
        x[schema.time.name] = schema.time.write(roles.time)  # with a zone, it can now be cut
    if not is_fitted(model):
        x = {name: x[name] for name in schema.names if name not in schema.named("ignored")}
    elif hasattr(model, "feature_names_in_") and set(model.feature_names_in_) <= x.keys():
        x = {name: x[name] for name in model.feature_names_in_}
    settings, named = model.get_params(), copy(model)
    for role in ("task", "time", "exposure", "groups", "categorical", "past", "outside"):
        if settings.get(role) is not None:
            names = [schema.name_of(column) for column in several(settings[role])]
            is_list = role not in ("task", "time", "exposure")
            named.set_params(**{role: names if is_list else as_setting(names)})
    target, weight = read_column(y).ravel(), None
    if sample_weight is not None:
        given = np.full(len(target), sample_weight) if np.isscalar(sample_weight) else sample_weight
        weight = as_numbers(read_column(given), "sample_weight")
    if censored is not None:
        x[_LIMITS] = read_censored(censored, len(target)) == 0
        schema = replace(schema.with_specs([ColumnSpec(_LIMITS, "ignored")]), censored=_LIMITS)
    classes = checked.classes_.tolist() if hasattr(checked, "classes_") else []
    return named, TableBatch(CheckedColumns(x, schema), target, weight), classes
