"""What a model has learned, put on a scale that can be drawn, with the help of some of its rows."""

import numpy as np

from headstart._results.evaluation import Basis
from headstart._utils.arrays import Ints
from headstart.tables.columns import as_labels
from headstart.tables.dataset import TableBatch
from headstart.tables.frames import CheckedColumns
from headstart.workflows.tabular.batches import design, standardised
from headstart.workflows.tabular.models import Estimator, shown_class

_N_UNUSUAL = 10
_N_DRAWS = 12


def basis_of(model: Estimator, sample: TableBatch) -> Basis:
    """Return the shared basis in effects, which unlike coefficients compare between columns."""
    classes = list(getattr(model, "classes_", []))
    shared = model.shared_basis(
        expert="full" if "full" in model.expert_weights() else None,
        label=shown_class(model),
    )
    summary = model.summary()
    kinds = {
        name: kind for name, kind in summary["columns"].items() if name not in summary["groups"]
    }
    names, x = design(sample, list(kinds))
    _, centres, units = standardised(x, slice(None))
    centre_of = dict(zip(names, centres, strict=True))
    unit_of = {name: unit for name, unit in zip(names, units, strict=True) if name in kinds}
    features = shared.pop("feature").tolist()
    del shared["spread"]
    coefficients = np.array(list(shared.values()))
    effects = coefficients * [unit_of.get(name, 1.0) for name in features]
    effects[:, 0] = coefficients @ [1.0, *(centre_of.get(name, 0.0) for name in features[1:])]
    return Basis(
        features=["level", *features[1:]],
        mean=effects[0],
        directions=effects[1:],
        label=str(classes[-1]) if classes else None,
    )


def unusual_tasks(model: Estimator, sample: TableBatch) -> dict[str, float]:
    """Return the tasks whose predictions differ most from those for a typical task.

    The distance is a root mean square over a task's rows: of the difference in the target's
    units, or of the probability that moves between classes.
    """
    ids, keys = sample.tasks, model.pipeline.schema.task_names

    def asked(rows: Ints | None) -> CheckedColumns:
        """Return the sample with the tasks of these rows, or with unknown ones."""
        own = {x: np.full(len(ids), None) if rows is None else sample.x[x][rows] for x in keys}
        return CheckedColumns(sample.x | own)

    if hasattr(model, "classes_"):
        # An unknown task's probabilities are hedged, so every known task would lie far from them.
        rng = np.random.default_rng(0)
        others = (asked(rng.permutation(len(ids))) for _ in range(_N_DRAWS))
        typical = sum(map(model.predict_proba, others)) / _N_DRAWS
        gaps = np.abs(model.predict_proba(sample.x) - typical).sum(axis=1) / 2
    else:
        gaps = model.predict(sample.x) - model.predict(asked(None))
    codes, labels = as_labels(ids)
    distances = np.sqrt(np.bincount(codes, gaps**2) / np.bincount(codes))
    farthest = np.argsort(-distances, kind="stable")[:_N_UNUSUAL]
    return {str(labels[code]): float(distances[code]) for code in farthest}
