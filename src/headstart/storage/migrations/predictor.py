"""Migrations of `LifelongRegressor` and `LifelongClassifier`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headstart.storage.migrations import forecaster, schema

Plain = dict[str, Any]


def from_format_1(kind: str, state: Plain) -> Plain:
    """Give the model its family, and its counts a table of their own. Predictions stay the same."""
    learned, settings = state["learned"], state["settings"]
    stream, labels = learned["stream"], learned["roster"]["labels"]
    heads, ledger, errors = stream["heads"], stream["ledger"], stream["calibration"]["counts"]
    if not stream["n_classes"]:
        settings = settings | {"family": "gaussian"}
    sources = [each | {"levels": _index(each["levels"])} for each in stream["encoder"]["sources"]]
    pool = {
        "encoder": stream["encoder"] | {"sources": sources},
        "experts": ledger["names"],
        "family": _family(stream),
        "outputs": [_output(head) for head in heads],
        "counts": _table(heads[0]["linear"]["summaries"]["spans"][:, 2:].copy()),
        "sample": stream["sample"] and _sample(stream["sample"]),
        "weights": ledger | {"banked": np.zeros(len(ledger["names"]))},
        # Format 1 counted errors by their size alone.
        "calibration": {"counts": np.hstack([errors[:, ::-1], errors]) / 2},
        "schedule": stream["schedule"],
        "seed": stream["seed"],
        "batch_rows": stream.get("batch_rows", 0),
    }
    fitted = {
        "schema": learned["layout"],
        "tasks": _index(labels),
        "engine": {"tag": "pool", "state": pool},
    }
    return state | {"settings": settings, "learned": fitted}


def _index(labels: list[str]) -> Plain:
    return {"labels": labels, "size": len(labels)}


def _family(stream: Plain) -> Plain:
    if n_classes := stream["n_classes"]:
        tally = stream.get("tally") or {
            "counts": np.zeros(n_classes),
            "fitted": np.zeros(n_classes),
        }
        return {"tag": "classes", **tally}
    head = stream["heads"][0]
    first = head["names"][0]
    group = head["linear"] if first in head["linear"]["serving"] else head["flexible"]
    scale = float(head["linear"]["scaling"]["scale"][-1])
    return {"tag": "gaussian", "noise_scale": scale * math.sqrt(group["priors"][first]["noise"])}


def _output(head: Plain) -> Plain:
    linear, flexible = head["linear"], head["flexible"]
    output = {
        "n_experts": len(head["names"]),
        "linear": _group(linear),
        "statistics": _statistics(linear["summaries"]),
    }
    if flexible is None:
        return output
    # Flexible summaries held the target in standard units, and now hold it as the linear ones do.
    group, statistics = _group(flexible), _statistics(flexible["summaries"])
    for name in ("centre", "scale", "gaps"):
        group["scaling"][name] = np.append(group["scaling"][name][:-1], linear["scaling"][name][-1])
    rows, spans = statistics["store"]["rows"].copy(), statistics["spans"]["base"]
    rows[:, -1] *= linear["scaling"]["scale"][-1]
    rows[spans[spans[:, 1] > 0, 0], -1] = linear["scaling"]["centre"][-1]
    statistics["store"] = {"rows": rows}
    experts = {"features": head["features"], "group": group, "statistics": statistics}
    return output | {"flexible": experts}


def _group(panel: Plain) -> Plain:
    scaling = panel["scaling"] | {"reach": np.full(len(panel["scaling"]["centre"]), np.inf)}
    return {"scaling": scaling} | {name: panel[name] for name in ("serving", "priors", "penalty")}


def _statistics(summaries: Plain) -> Plain:
    rows = summaries["rows"][: summaries["end"]]
    return {"store": {"rows": rows}, "spans": _table(summaries["spans"]), "live": summaries["live"]}


def _table(rows: Any) -> Plain:
    return {"base": rows, "patched": np.zeros(0, np.int64), "patch": rows[:0].copy()}


def _sample(sample: Plain) -> Plain:
    """Put a weight and an exposure of 1 between each row's target and its task."""
    rows = np.insert(sample["rows"][: sample["size"]], [-2, -2], 1.0, axis=1)
    return {"store": {"rows": rows}, "thin_at": sample["thin_at"]}


def from_format_2(kind: str, state: Plain) -> Plain:
    """Put the wide columns and the classes with the model that they belong to."""
    learned = schema.from_format_2(state)["learned"]
    model, wide = learned.pop("engine"), learned.pop("wide", None)
    if model["tag"] == "pool":
        model = _hierarchical(model["state"], state["settings"].get("family") == "auto")
    else:
        model = forecaster.from_format_2(model)
    files = state["metadata"].get("tables")
    if isinstance(files, dict) and set(files) <= {"learned"}:  # what the commands kept
        del state["metadata"]["tables"]
        learned["fingerprints"] = [] if learned["schema"]["time"] else files.get("learned", [])
    learned["model"] = {"tag": "reduced", "wide": wide, "inner": model} if wide else model
    if "classes" in state:
        learned["classes"] = {"values": state.pop("classes"), "dtype": state.pop("class_type")}
    return state


def _hierarchical(pool: Plain, is_auto: bool) -> Plain:
    """Part a pool into what is shared and its tasks. Its experts become one variant.

    Where a log link had been chosen, a Gaussian variant goes before it, made from the summaries
    that format 2 kept for a negative target. Such a model is refitted as it is loaded.
    """
    experts, weights, schedule = pool["experts"], _hedge(pool["weights"]), pool["schedule"]
    outputs, summaries = map(list, zip(*map(_parted, pool["outputs"]), strict=True))
    variant = {
        "name": "",
        "family": pool["family"],
        "compression": None,
        "awake": [name for k, name in enumerate(experts) if k not in weights["resting"]],
        "outputs": outputs,
        "weight_unit": pool.get("weight_unit", 1.0),
    }
    variants, states = [variant], [summaries]
    if is_auto and (link := pool["family"]["tag"]) != "gaussian":
        output, own = _gaussian(outputs[0], summaries[0], pool["choice"]["gaussian"])
        first = {"family": {"tag": "gaussian"}, "awake": experts, "outputs": [output]}
        variants = [variant | first, variant | {"name": link, "awake": experts}]
        states, schedule = [[own], summaries], schedule | {"fitted_rows": 0}
        weights = _even([*experts, *(f"{link}/{name}" for name in weights["names"])])
    counts = pool["calibration"]["counts"]
    shared = {
        "encoder": pool["encoder"],
        "experts": experts,
        "variants": variants,
        "weights": weights,
        "calibration": {"counts": np.vstack([counts, 0 * counts])},
        "schedule": schedule,
        "seed": pool["seed"],
        "is_auto": is_auto,
        "has_exposure": bool((pool.get("choice") or {}).get("has_exposure")),
        "lead": len(variants) - 1,
        "batch_rows": pool.get("batch_rows", 0),
        "forgotten_rows": pool.get("forgotten_rows", 0),
    }
    tasks = {"tallies": _tallies(pool), "summaries": states, "sample": pool["sample"]}
    return {
        "tag": "hierarchical",
        "shared": shared,
        "tasks": tasks | {"users": pool.get("users", {})},
    }


def _parted(output: Plain) -> tuple[Plain, Plain]:
    flexible, effects = output.get("flexible"), output.get("effects")
    return output, {
        "linear": output.pop("statistics"),
        "flexible": flexible and flexible.pop("statistics"),
        "homes": effects.pop("homes") if effects else _table(np.zeros((0, 1))),
    }


def _gaussian(output: Plain, summaries: Plain, statistics: Plain) -> tuple[Plain, Plain]:
    """Return an output that has a noise to fit, and the summaries with all of its features."""
    linear, effects, rows = output["linear"], output.get("effects"), statistics["store"]["rows"]
    scaling = linear["scaling"] | {"gaps": np.append(linear["scaling"]["gaps"][:-1], 0)}
    store = {"rows": np.insert(rows, [-1] * (len(scaling["gaps"]) - rows.shape[1]), 0.0, axis=1)}
    effects = effects and effects | {"levels": [_table(x["base"][:0]) for x in effects["levels"]]}
    return output | {
        "linear": linear | {"scaling": scaling},
        "flexible": None,
        "effects": effects,
    }, {
        "linear": statistics | {"store": store},
        "flexible": None,
        "homes": _table(summaries["homes"]["base"][:0]),
    }


def _tallies(pool: Plain) -> Plain:
    """A choice of family stayed open until a target was negative."""
    counts = pool["counts"]["base"][:, 0]
    tallies = np.column_stack([counts, np.zeros((len(counts), 3))])
    rows = pool["sample"]["store"]["rows"] if pool["sample"] else np.zeros((0, 5))
    targets, exposures, tasks = rows[:, -5], rows[:, -3], rows[:, -2].astype(np.int64)
    is_known = pool.get("choice") or len(rows) == counts.sum()
    tallies[:, 1] = np.bincount(tasks, targets < 0, len(counts)) if is_known else counts
    np.maximum.at(tallies[:, 3], tasks, targets / exposures)
    return _table(tallies)


def _even(names: list[str]) -> Plain:
    """Return weights that have seen no round, as under another loss."""
    zeros = np.zeros(len(names))
    context = {"totals": zeros, "gap": 20.0, "log_prior": zeros - math.log(len(names))}
    sums = dict.fromkeys(("rounds", "served", "regrets", "banked"), zeros)
    return {"names": names, "contexts": [context] * 5, **sums}


def _hedge(weights: Plain) -> Plain:
    """Format 2 did not record who rested when. If any did, those that rest now are left out."""
    n_rounds, excess, resting = weights["n_rounds"], weights["excess"], weights.get("resting", [])
    is_steady = ~np.isin(np.arange(len(weights["names"])), resting)
    loss = weights["least"] + excess
    return {
        "names": weights["names"],
        "contexts": weights["accounts"],
        "rounds": float(n_rounds) * is_steady,
        "served": loss * is_steady,
        "regrets": (excess - weights["expert_excess"]) * is_steady,
        "banked": weights["banked"],
        "n_rounds": n_rounds,
        "loss": loss,
        "overflow": weights["overflow"],
        "resting": resting,
    }


STEPS: dict[int, Callable[[str, Plain], Plain]] = {1: from_format_1, 2: from_format_2}
