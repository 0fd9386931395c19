"""Pickles that outlast a release.

A pickle holds a model's plain state and its format, and goes through the migrations as a file
does. Commit 14fabd2 pickled its private objects instead. Their old names lead to stand-ins here,
whose attributes are the state of format 1. `import headstart` runs this module: keep it light.
"""

import sys
from collections.abc import Callable, Sequence
from copy import copy
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from headstart.errors import ModelFileError

# The classes in the pickles of 14fabd2. After "=" comes the present home of a public one.
_RELEASED = {
    "_findings": "Evaluation=_results.evaluation.Evaluation Basis=_results.evaluation.Basis "
    "Comparison=_results.evaluation.Comparison Trace=_results.evaluation.Trace "
    "Curve=_results.evaluation.ErrorCurve Calibration=_results.evaluation.ClassCalibration",
    "aggregation.adahedge": "AdaHedge",
    "basis.prior": "Prior",
    "control.batch": "Batch",
    "control.constraints": "Polytope=control.Polytope Folds=control.constraints.polytope.Folds",
    "control.episode": "Episode=control.Episode",
    "control.fitted_lqr": "FittedLqr",
    "control.gradients": "Likelihood",
    "control.newton": "Newton Progress",
    "control.published.frozen": "Account FrozenSearch FrozenBasis=control.FrozenBasis",
    "control.published.settings": "Published=control.Published",
    "control.published.search": "Column SafeSearch",
    "control.surrogate": "Surrogate",
    "control.task": "Task",
    "control.transfer": "Described Transfer",
    "control.unconstrained": "PolicyGradient UnconstrainedLearner=control.UnconstrainedLearner",
    "control.visits": "Record",
    "predict.calibration": "Calibration",
    "predict.curves": "Curve",
    "predict.encoding": "Encoder Source",
    "predict.estimator": "Learned",
    "predict.features": "FeatureMap",
    "predict.filtering": "Filters",
    "predict.head": "Head",
    "predict.layout": "Layout Roster",
    "predict.ledger": "Ledger",
    "predict.panel": "Panel",
    "predict.sample": "Sample",
    "predict.schedule": "Schedule",
    "predict.stream": "Stream",
    "predict.summaries": "Scaling Summaries",
    "predict.tally": "Tally",
    "predict.trees": "Forests",
}
# What those classes kept only to save time.
_CACHES = {
    "Encoder": "feature_names families gaps level_features _titles _may_hold_text",
    "Head": "noises newcomer_variances",
    "Newton": "_pulls",
    "Panel": "filters _unseen",
    "Polytope": "_layouts",
    "Roster": "numbers",
    "Scaling": "factor",
    "Source": "codes",
    "Task": "limits",
}
_SETTINGS = ("task", "experts", "categorical", "random_state", "n_jobs")
_KEPT_ATTRIBUTES = ("_metadata_request", "_sklearn_output_config", "_file_stamps")


class PickledAsState:
    """Pickles a model that has `_state` and `_from_state`, and opens its earlier pickles."""

    def __getstate__(self: Any) -> dict[str, Any]:
        from headstart.storage.migrations import FORMAT

        kind, own = _kind_of(self), vars(self)
        plain = object.__new__(kind)  # A subclass may have settings that `kind` does not take.
        vars(plain).update(own)
        state = plain._state() if getattr(plain, "__sklearn_is_fitted__", lambda: True)() else None
        others = {k: v for k, v in own.items() if not k.startswith("_") or k in _KEPT_ATTRIBUTES}
        if type(self) is not kind:  # A user's subclass may have private attributes of its own.
            ours = vars(kind() if state is None else kind._from_state(state))
            others |= {name: value for name, value in own.items() if name not in ours}
        return {"format": FORMAT, "state": state, "attributes": others}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        from headstart.storage.files import interpreting
        from headstart.storage.migrations import FORMAT, migrate

        kind = _kind_of(self)
        if pickled.keys() != {"format", "state", "attributes"}:
            pickled = _from_14fabd2(pickled)
        if (version := pickled["format"]) > FORMAT:
            raise ModelFileError(f"this pickle has format {version}: upgrade headstart")
        with interpreting("this pickle"):
            state = pickled["state"] and migrate(kind.__name__, version, _plain(pickled["state"]))
            model = kind() if state is None else kind._from_state(state)
        vars(self).update(vars(model) | pickled["attributes"])


def _kind_of(model: object) -> Any:
    return next(cls for cls in type(model).__mro__ if cls.__module__.startswith("headstart."))


def _from_14fabd2(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return what that commit's `save` would have written, and the attributes that it left out."""
    rest, state = dict(attributes), None
    if "_method" in rest:
        names = "noise", "feature_scale", "action_scale", "tasks", "plants", "method_name", "method"
        state = {name: _plain(rest.pop(f"_{name}")) for name in names}
        generators = rest.pop("_rng"), *rest.pop("_generators")
        state["generators"] = [rng.bit_generator.state for rng in generators]
        state["handed_out"] = sorted(rest.pop("_handed_out"))
        del rest["_indices"]
    elif "_learned" in rest:
        settings = {name: _plain(rest[name]) for name in _SETTINGS}
        settings["random_state"] = None
        for name in ("experts", "categorical"):
            if not isinstance(settings[name], str | int | None):
                settings[name] = list(settings[name])
        state = {"settings": settings, "learned": _plain(rest.pop("_learned")), "metadata": {}}
        if (classes := rest.get("classes_")) is not None:
            state |= {"classes": classes.tolist(), "class_type": classes.dtype.str}
    return {"format": 1, "state": state, "attributes": rest}


def _plain(value: Any) -> Any:
    """Return `value` as a file would give it, with arrays of its own that can be written to."""
    import numpy as np

    if isinstance(value, np.ndarray | np.generic):
        return np.array(value) if isinstance(value, np.ndarray) else value.item()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if not type(value).__module__.startswith("headstart."):
        return value
    name = type(value).__name__
    caches = _CACHES.get(name, "").split()
    fields = {key: _plain(item) for key, item in vars(value).items() if key not in caches}
    if name == "Sample":  # These two had spare room, which `save` dropped.
        fields["rows"] = fields["rows"][: fields["size"]]
    elif name == "Summaries":
        spans = fields["spans"][: np.flatnonzero(fields["spans"][:, 1]).max(initial=-1) + 1]
        if fields["live"] < fields["end"]:
            firsts = spans[:, 1].cumsum() - spans[:, 1]
            shifts = (spans[:, 0] - firsts).repeat(spans[:, 1])
            fields["rows"], spans[:, 0] = fields["rows"][shifts + np.arange(len(shifts))], firsts
        fields |= {"rows": fields["rows"][: fields["live"]], "spans": spans, "end": fields["live"]}
    return fields


class _StandIn:
    """Takes the attributes of an object whose class is gone."""

    def __new__(cls, *_: object) -> "_StandIn":
        return super().__new__(cls)


class _ReleasedNames:
    """An import hook that answers for the names in `_RELEASED`, where today's modules do not."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        package, _, module = name.partition(".")
        if package != "headstart" or module not in _RELEASED:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec is None:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        run: Callable[[ModuleType], None] = spec.loader.exec_module

        def run_and_answer(module: ModuleType) -> None:
            run(module)
            self.exec_module(module)

        spec.loader = copy(spec.loader)
        spec.loader.exec_module = run_and_answer
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        entries = _RELEASED[module.__name__.partition(".")[2]].split()
        homes = {name: home for name, _, home in (entry.partition("=") for entry in entries)}

        def find(name: str) -> Any:
            if name not in homes:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            if not homes[name]:
                return type(name, (_StandIn,), {"__module__": __name__})
            home, _, present_name = homes[name].rpartition(".")
            return getattr(import_module(f"headstart.{home}"), present_name)

        vars(module).setdefault("__getattr__", find)


def answer_for_released_names() -> None:
    """Let `pickle.load` find the classes of 14fabd2, as it looks for them by importing."""
    if not any(isinstance(finder, _ReleasedNames) for finder in sys.meta_path):
        sys.meta_path.insert(0, _ReleasedNames())
