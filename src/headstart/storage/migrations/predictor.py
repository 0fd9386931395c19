"""Migrations of `LifelongRegressor` and `LifelongClassifier`."""

from collections.abc import Callable
from typing import Any

STEPS: dict[int, Callable[[str, dict[str, Any]], dict[str, Any]]] = {}
