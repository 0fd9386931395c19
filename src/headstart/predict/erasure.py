"""Erase forgotten tasks from what a model remembers of its files."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from headstart.predict.pipeline import Pipeline

TABLES_KEY = "tables"  # of `metadata_`, where the commands keep what they know of the files
_SHORTEST_ID = 3  # in a file's name: the 7 of week-7.csv is no task


def without_names(
    pipeline: Pipeline, metadata: dict[str, Any], tasks: set[str]
) -> tuple[Pipeline, dict[str, Any]]:
    """Return the pipeline and the metadata that no longer name these tasks."""
    history = tuple(replace(x, name=_nameless(x.name, tasks)) for x in pipeline.history)
    if isinstance(files := metadata.get(TABLES_KEY), dict) and "learned" in files:
        learned = [x | {"name": _nameless(x["name"], tasks)} for x in files["learned"]]
        metadata = metadata | {TABLES_KEY: files | {"learned": learned}}
    return replace(pipeline, schema=pipeline.schema.without(tasks), history=history), metadata


def _nameless(name: str, tasks: Collection[str]) -> str:
    """Return a file's name, unless it names one of these tasks."""
    stem = name.partition(".")[0]
    for task in tasks:
        is_within = len(task) >= _SHORTEST_ID and task in name
        if task == stem or (is_within and re.search(rf"(?<!\d){re.escape(task)}(?!\d)", name)):
            return "a forgotten task's file"
    return name
