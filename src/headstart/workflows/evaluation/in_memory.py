"""Bring a user's X and y into the form in which a file's rows are evaluated."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.base import clone

from headstart._results.evaluation import POOLED
from headstart._utils.settings import several
from headstart.tables.columns import as_numbers
from headstart.tables.dataset import TableBatch
from headstart.tables.frames import CheckedColumns, read_column
from headstart.workflows.evaluation.terms import is_fitted


def in_memory(model: Any, X: Any, y: Any, sample_weight: Any) -> tuple[Any, TableBatch, list[Any]]:
    """Return a copy of `model` whose settings name their columns, the table, and its classes."""
    # One pass over all the rows finds the classes, warns once, and lets an error name its row.
    checked = clone(model).set_params(experts=[POOLED])
    known = {"classes": model.classes_} if hasattr(model, "classes_") else {}
    checked.partial_fit(X, y, sample_weight=sample_weight, **known)
    schema, frame = checked.pipeline.schema, checked.pipeline.frame(X)
    x = dict(zip(schema.names, frame.columns, strict=True))
    if schema.time is not None:  # a series with a zone becomes an array, which can be cut
        x[schema.time.name] = schema.time.write(schema.time.read(x[schema.time.name]))
    if not is_fitted(model):
        x = {name: x[name] for j, name in enumerate(schema.names) if j not in schema.left_out}
    elif hasattr(model, "feature_names_in_") and set(model.feature_names_in_) <= x.keys():
        x = {name: x[name] for name in model.feature_names_in_}
    settings, named = model.get_params(), copy(model)
    for role in ("task", "time", "exposure", "groups", "categorical"):
        if settings.get(role) is not None:
            names = [schema.names[schema.position(column)] for column in several(settings[role])]
            named.set_params(**{role: names if role in ("groups", "categorical") else names[0]})
    target, weight = read_column(y).ravel(), None
    if sample_weight is not None:
        given = np.full(len(target), sample_weight) if np.isscalar(sample_weight) else sample_weight
        weight = as_numbers(read_column(given), "sample_weight")
    classes = checked.classes_.tolist() if hasattr(checked, "classes_") else []
    return named, TableBatch(CheckedColumns(x), target, weight), classes
