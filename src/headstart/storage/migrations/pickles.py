"""The pickles of 14fabd2 and d3ce1d6, which named private classes.

`pickle.load` looks for a class by importing its module, so an import hook answers for the old
names. A public class is found at its public path. Any other gets a stand-in, whose attributes are
turned into the plain state that a file would hold. `import headstart` runs this: keep it light.
"""

import sys
from collections.abc import Callable, Sequence
from copy import copy
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# The classes that those pickles name, by their module then. A dotted name is a public path.
OLD_NAMES = {
    "aggregation.adahedge": "AdaHedge",
    "aggregation.certificate": "headstart.aggregation.Certificate",
    "aggregation.fixed_rate": "FixedRate",
    "basis.ella": "Ella",
    "basis.prior": "Prior",
    "control.batch": "Batch",
    "control.constraints": "headstart.control.Polytope Folds",
    "control.constraints.polytope": "headstart.control.Polytope Folds",
    "control.episode": "headstart.control.Episode",
    "control.episodes": "headstart.control.Episode",
    "control.fitted_lqr": "FittedLqr",
    "control.gradients": "Likelihood",
    "control.learner": "headstart.control.PolicyLearner",
    "control.newton": "Newton Progress",
    "control.pid.logs": "LoopLog",
    "control.pid.process": "Process",
    "control.pid.tuner": "headstart.control.pid.LoopTuner LoopMemory",
    "control.policy": "headstart.control.Policy",
    "control.published.frozen": "headstart.control.FrozenBasis Account FrozenSearch",
    "control.published.search": "Column SafeSearch",
    "control.published.settings": "headstart.control.Published",
    "control.status": "headstart.control.Status",
    "control.surrogate": "Surrogate",
    "control.task": "Task",
    "control.transfer": "Described Transfer",
    "control.unconstrained": "headstart.control.UnconstrainedLearner PolicyGradient",
    "control.visits": "Record",
    "predict.calibration": "Calibration",
    "predict.classifier": "headstart.LifelongClassifier",
    "predict.curves": "Curve",
    "predict.encoding": "Encoder Source",
    "predict.estimator": "Learned",
    "predict.features": "FeatureMap",
    "predict.filtering": "Filters",
    "predict.head": "Head",
    "predict.layout": "Layout Roster",
    "predict.ledger": "Ledger",
    "predict.panel": "Panel",
    "predict.published.account": "Account",
    "predict.published.bayesian_linear": "headstart.predict.BayesianLinear",
    "predict.published.dictionary": "headstart.predict.DictionaryLearner _Run _Settings",
    "predict.published.ella": "headstart.predict.ELLA _State _Task",
    "predict.published.ewa_ll": "headstart.predict.EWALL _Run",
    "predict.published.ewa_tl": "headstart.predict.EWATL _Run",
    "predict.published.finite_hypotheses": "headstart.predict.FiniteHypotheses",
    "predict.published.online_gradient": "headstart.predict.OnlineGradient",
    "predict.published.replay": "Rows",
    "predict.published.representations": "Representations",
    "predict.published.samplers": "Population",
    "predict.regressor": "headstart.LifelongRegressor",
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


def as_envelope(kind: str, pickled: dict[str, Any]) -> dict[str, Any]:
    """Return any release's pickle of a model as its `format`, `state` and other `attributes`."""
    if pickled.keys() >= {"format", "state", "attributes"}:
        if pickled["format"] == 2:  # It is in the state too, where it is migrated.
            pickled["attributes"].pop("metadata_", None)
        return pickled
    rest, callables = dict(pickled), dict[str, Any]()
    state: dict[str, Any] | None
    if kind in ("PolicyLearner", "UnconstrainedLearner"):
        version, state = 1, _take_policy_learner(rest)
    elif kind in ("LifelongClassifier", "LifelongRegressor"):
        version, state = 1, _take_predictor(rest)
    elif kind in ("EWALL", "EWATL"):
        version, (state, callables) = 2, _take_chooser(rest)
    elif kind == "ELLA":
        version, state = 2, _plain(rest.pop("_state"))
    elif kind == "DictionaryLearner":
        version, state = 2, _take(rest, "_settings _run _history")
    else:
        version, state = 2, _take(rest, "loops in_seconds")
    return {"format": version, "state": state, "attributes": rest, "callables": callables}


def _take(attributes: dict[str, Any], names: str) -> dict[str, Any]:
    """Move these attributes into a state, as each `_take_` function does for a kind of model."""
    return {name.lstrip("_"): _plain(attributes.pop(name)) for name in names.split()}


def _take_policy_learner(attributes: dict[str, Any]) -> dict[str, Any]:
    names = "_noise _feature_scale _action_scale _tasks _plants _method_name _method"
    state = _take(attributes, names)
    generators = attributes.pop("_rng"), *attributes.pop("_generators")
    state["generators"] = [rng.bit_generator.state for rng in generators]
    state["handed_out"] = sorted(attributes.pop("_handed_out"))
    del attributes["_indices"]
    return state


def _take_predictor(attributes: dict[str, Any]) -> dict[str, Any] | None:
    if "_learned" not in attributes:
        return None
    settings = {name: _plain(attributes[name]) for name in _SETTINGS}
    settings["random_state"] = None
    for name in ("experts", "categorical"):
        if not isinstance(settings[name], str | int | None):
            settings[name] = list(settings[name])
    state = {"settings": settings, "metadata": attributes.pop("metadata_", {})}
    if (classes := attributes.get("classes_")) is not None:
        state |= {"classes": classes.tolist(), "class_type": classes.dtype.str}
    return state | _take(attributes, "_learned")


def _take_chooser(attributes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the state, and the user's code that goes with it."""
    maps, state = attributes.pop("_maps"), _take(attributes, "_account _run")
    kept = {"names": list(maps.maps), "seed": maps.seed, "first_rows": maps.first_rows}
    state["representations"], callables = kept, {"representations": maps.maps}
    for name in ("learner", "estimator", "penalty"):
        if f"_{name}" in attributes:
            callables[name] = attributes.pop(f"_{name}")
    if learner := callables.get("learner"):
        state["learner"] = {"kind": type(learner).__name__, "loss": learner.loss, "settings": None}
    return state, callables


def _plain(value: Any) -> Any:
    """Return `value` as a file would give it, with each of our objects as a dict."""
    import numpy as np

    if isinstance(value, np.ndarray | np.generic):
        return value if isinstance(value, np.ndarray) else value.item()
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


class _OldNames:
    """An import hook that answers for the names in `OLD_NAMES`, where today's modules do not."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        package, _, module = name.partition(".")
        if package != "headstart" or module not in OLD_NAMES:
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
        entries = OLD_NAMES[module.__name__.partition(".")[2]].split()
        homes = {name: home for home, _, name in (entry.rpartition(".") for entry in entries)}

        def find(name: str) -> Any:
            if name not in homes:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            if not homes[name]:
                return type(name, (_StandIn,), {"__module__": __name__})
            return getattr(import_module(homes[name]), name)

        vars(module).setdefault("__getattr__", find)


def answer_for_old_names() -> None:
    """Let `pickle.load` find the classes in `OLD_NAMES`."""
    if not any(isinstance(finder, _OldNames) for finder in sys.meta_path):
        sys.meta_path.insert(0, _OldNames())
