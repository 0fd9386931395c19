"""How reports spell methods, numbers and users' names."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from headstart._results.evaluation import Comparison
from headstart._utils.words import printable

_METHODS = {
    "default": "headstart",
    "no_transfer": "learning alone",
    "alone": "learning alone",
    "pooled": "pooling",
    "last_value": "the last value",
    "last_season": "the last season",
    "warm_start": "a warm start",
    "lqr": "a fitted LQR",
    "published": "the published method",
}
_METRICS = {
    "RMSE": "the root mean squared error",
    "MAE": "the mean absolute error",
    "log loss": "log loss, which punishes confident mistakes",
    "Brier score": "the Brier score, the squared error of the probabilities",
}


def metric_words(metric: str) -> str:
    return _METRICS.get(metric, f"the mean {metric}, the family's counterpart of squared error")


def method_name(method: str) -> str:
    return _METHODS.get(method, method)


@dataclass(frozen=True)
class Table:
    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Answer:
    """`tone` is "good", "mixed" or "bad"."""

    tone: str
    headline: str
    explanation: str


def figure(value: float) -> str:
    """Return three significant figures, or a whole number with separators."""
    if math.isnan(value):
        return "none"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:#.3g}".rstrip(".")


def less_or_more(saved: float) -> str:
    """Return a share saved as "12% less" or "3% more". Rounding never claims all of it."""
    if saved < -10:
        return "over 1,000% more"
    return f"{-saved:,.0%} more" if saved < 0 else f"{min(abs(saved), 0.99):.0%} less"


def bracketed(saved: float, is_clear: bool) -> str:
    """Return a share saved for a table, in brackets unless it is clear."""
    return less_or_more(saved) if is_clear else f"({less_or_more(saved)})"


def beside_outside(comparisons: Mapping[str, Comparison]) -> str:
    """Return a sentence on each outside column, each after a space."""
    return "".join(
        f" It has {less_or_more(span.saved[name])} error than “{visible(name)}”, "
        f"{' against '.join(map(figure, span.errors.values()))}"
        + ("." if span.clear[name] else ", which could be chance.")
        for name, span in comparisons.items()
    )


def visible(text: str, longest: int = 200) -> str:
    """Spell out characters that cannot be seen, and cut the middle from a long text."""
    text = printable(text)
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
