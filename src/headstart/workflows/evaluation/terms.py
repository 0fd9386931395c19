"""Put a model and its baselines on equal terms: one family, one error, and the same features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from headstart._results.evaluation import ALONE, POOLED
from headstart._utils.arrays import Floats
from headstart.predict.families.registry import AUTO
from headstart.predict.hierarchical.experts import choose_pool, flexible_experts
from headstart.tables.columns import as_labels, as_numbers, label
from headstart.tables.dataset import TableBatch
from headstart.workflows.evaluation.metrics import BY_FAMILY, LOG_LOSS, RMSE, TWEEDIE, Metric
from headstart.workflows.tabular.batches import naming_rows, part
from headstart.workflows.tabular.models import Estimator


@dataclass(frozen=True)
class Terms:
    """The columns' roles, and how predictions are scored. A target with `classes` has no family."""

    task: str
    classes: Sequence[Any] = ()
    family: str | None = None
    metric: Metric = RMSE
    exposure: str | None = None

    @classmethod
    def of(cls, model: Estimator, classes: Sequence[Any], batches: Iterable[TableBatch]) -> Self:
        """Settle the terms for a table, with a quick fit to its first batch.

        Left to choose, each method could take another family, and a deviance cannot score a
        Gaussian model's negative predictions.
        """
        batches = iter(batches)
        first, pilot = next(batches), clone(model).set_params(experts=[POOLED])
        with naming_rows(first):
            pilot.partial_fit(first.x, first.y, **learning_arguments(first, classes))
        task, exposure = pilot.pipeline.schema.task_name, pilot.pipeline.schema.exposure
        if hasattr(pilot, "classes_"):
            return cls(task, pilot.classes_.tolist(), metric=LOG_LOSS)
        family, has_zero = (model if is_fitted(model) else pilot).family_, False
        for batch in (first, *batches) if family in ("count", "positive") else ():
            y = as_numbers(batch.y, "the target y")
            has_zero |= bool(np.any(y == 0))
            if model.family == AUTO and y.min() < 0:
                family = "gaussian"
            elif model.family == AUTO and family == "count" and np.any(y % 1):
                family = "positive"
        metric = TWEEDIE if family == "positive" and has_zero else BY_FAMILY[family]
        return cls(task, (), family, metric, exposure)

    def fresh(self, model: Estimator) -> Estimator:
        """Return an estimator with the settings of `model` and this family."""
        fresh: Estimator = clone(model)
        fresh.set_params(**{"family": self.family} if self.family else {})
        return fresh

    def baselines(self, model: Estimator) -> list[Estimator]:
        """Return the models that learn each task alone, and all tasks as one.

        Pooling has trees if `model` has: what they gain on a bent line is no gain from transfer.
        """
        experts = model.experts if flexible_experts(choose_pool(model.experts)) else None
        pooled = {"task": None, "experts": experts} if experts else {"experts": [POOLED]}
        return [
            self.fresh(model).set_params(experts=[ALONE]),
            self.fresh(model).set_params(**pooled),
        ]

    def targets(self, batch: TableBatch) -> Floats:
        """Return numbers, or each class's position."""
        if not self.classes:
            return as_numbers(batch.y, "the target y")
        known = [label(value) for value in self.classes]
        positions, labels = as_labels(batch.y)
        return np.array([known.index(name) for name in labels], float)[positions]

    def exposures(self, batch: TableBatch) -> Floats:
        if self.exposure is None:
            return np.ones(len(batch.y))
        return as_numbers(batch.x[self.exposure], "the exposure")

    def counting(self, batch: TableBatch) -> TableBatch:
        """Leave out the rows that a model would: those with no weight, or nothing exposed."""
        is_void = weights_of(batch) == 0
        if self.exposure is not None:
            is_void |= (self.exposures(batch) == 0) & (self.targets(batch) == 0)
        return part(batch, np.flatnonzero(~is_void)) if is_void.any() else batch


def weights_of(batch: TableBatch) -> Floats:
    return np.ones(len(batch.y)) if batch.weight is None else batch.weight


def learning_arguments(batch: TableBatch, classes: Sequence[Any]) -> dict[str, Any]:
    return {"sample_weight": batch.weight} | ({"classes": classes} if len(classes) else {})


def is_fitted(model: Estimator) -> bool:
    return bool(model.__sklearn_is_fitted__())
