"""Erase forgotten tasks from what a model remembers of its files."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from headstart.predict.pipeline import Pipeline

TABLES_KEY = "tables"  # of `metadata_`, where the commands keep what they know of the files
_SHORTEST_ID = 3  # in a file's name: the 7 of week-7.csv is no task


def described_tasks(metadata: dict[str, Any]) -> set[str]:
    """Return the tasks whose own values a table gave, perhaps before any row had a target."""
    columns = _files(metadata).get("layout", {}).get("columns", ())
    return {task for column in columns for task in column.get("by_task") or ()}


def without_names(
    pipeline: Pipeline, metadata: dict[str, Any], tasks: set[str]
) -> tuple[Pipeline, dict[str, Any]]:
    """Return the pipeline and the metadata that no longer name these tasks."""
    history = tuple(replace(x, name=_nameless(x.name, tasks)) for x in pipeline.history)
    if files := _files(metadata):
        metadata = metadata | {TABLES_KEY: _files_without(files, tasks, pipeline)}
    return replace(pipeline, history=history), metadata


def _files(metadata: dict[str, Any]) -> dict[str, Any]:
    files = metadata.get(TABLES_KEY)
    return files if isinstance(files, dict) and "layout" in files else {}


def _nameless(name: str, tasks: Collection[str]) -> str:
    """Return a file's name, unless it names one of these tasks."""
    stem = name.partition(".")[0]
    for task in tasks:
        is_within = len(task) >= _SHORTEST_ID and task in name
        if task == stem or (is_within and re.search(rf"(?<!\d){re.escape(task)}(?!\d)", name)):
            return "a forgotten task's file"
    return name


def _files_without(files: dict[str, Any], tasks: set[str], after: Pipeline) -> dict[str, Any]:
    """Return what the commands stored, less these tasks' values and the labels that have gone."""
    kept = {x.name: set(x.levels.present) for x in after.model.encoder.sources if x.is_text}
    columns = []
    for column in files["layout"]["columns"]:
        known = kept.get(column["name"], ())
        own: dict[str, Any] = {
            "labels": [text for text in column.get("labels", ()) if text in known]
        }
        if column.get("by_task"):
            own["by_task"] = {t: v for t, v in column["by_task"].items() if t not in tasks}
        columns.append(column | own)
    learned = [x | {"name": _nameless(x["name"], tasks)} for x in files.get("learned", ())]
    return files | {"layout": files["layout"] | {"columns": columns}, "learned": learned}
