"""The answer and the tables that the terminal and the report share."""

import math
import statistics
from collections import Counter
from collections.abc import Callable

from headstart._utils.words import counted
from headstart.control.pid.advice import STEPS, Prediction
from headstart.control.pid.diagnostics import Diagnosis
from headstart.control.pid.results import TunedLoop, Tuning
from headstart.report.words import Answer, figure

KEY = (
    "The error is the integral of |set point - measurement| after a unit step of the set point. "
    "Ms is the peak of the sensitivity: lower is more robust. At worst is Ms on the least "
    "favourable model that the log allows."
)

_OTHERS = {
    "repair": ("has a fault that no settings cure", "have faults that no settings cure"),
    "detune": ("needs calmer settings", "need calmer settings"),
    "keep": ("is well tuned already", "are well tuned already"),
    "no margin": ("cannot keep the margin", "cannot keep the margin"),
    "test": ("needs a step test", "need a step test"),
    "bad log": ("has a log that cannot be read", "have logs that cannot be read"),
}


def median_saved(result: Tuning) -> float | None:
    """Return the median share of the cost saved, over the loops that are to be retuned."""
    saved = [loop.saved or 0.0 for loop in result.loops if loop.advice.verdict == "retune"]
    return statistics.median(saved) if saved else None


def answer(result: Tuning) -> Answer:
    counts, n = Counter(loop.advice.verdict for loop in result.loops), len(result.loops)
    n_new = counts["retune"] + counts["detune"] + counts["set"]
    sentences = []
    if (saved := median_saved(result)) is not None:
        which = "" if counts["retune"] == 1 else ", at the median"
        sentences.append(
            f"Retuning {counted(counts['retune'], 'loop')} would cut the error after "
            f"{STEPS[result.goal.aim]} by {min(saved, 0.99):.0%}{which}."
        )
    if counts["set"]:
        sentences.append(
            f"For {counted(counts['set'], 'loop')} the log shows no settings to compare."
        )
    for verdict, count in counts.items():
        if verdict in _OTHERS:
            sentences.append(f"{counted(count, 'loop')} {_OTHERS[verdict][count > 1]}.")
    n_served = n_new + counts["keep"]
    tone = "good" if n_served == n else "mixed" if n_served else "bad"
    if faults := fault_counts(result):
        sentences.append(f"Diagnosed: {', '.join(f'{k} in {v:,}' for k, v in faults.items())}.")
    if n_new:
        headline = f"New settings for {'' if n_new == n else f'{n_new:,} of '}{counted(n, 'loop')}"
    else:
        headline = "No loop needs new settings" if n_served == n else "No new settings"
    return Answer(tone, f"{headline}.", " ".join(sentences))


def fault_counts(result: Tuning) -> Counter[str]:
    return Counter(each.name for loop in result.worst_first for each in loop.diagnoses)


def sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."


def finding(diagnosis: Diagnosis) -> str:
    return f"{sentence(diagnosis.evidence)} {sentence(diagnosis.remedy)}"


def units(result: Tuning) -> str:
    return f"Times are in {'seconds' if result.in_seconds else 'the unit of the time column'}."


def settings_table(result: Tuning) -> tuple[list[str], list[list[object]]]:
    keys = ["kp", "ki", "kd", "Kp", "Ti", "Td", "filter"]
    rows = [loop.row() for loop in result.worst_first]
    cells = [[row["loop"], row["verdict"], *(number(row[key]) for key in keys)] for row in rows]
    return ["loop", "verdict", *keys], [list(row) for row in cells]


def prediction_table(result: Tuning, arrow: str = "->") -> tuple[list[str], list[list[object]]]:
    rows: list[list[object]] = [
        [
            loop.name,
            _change(loop, lambda found: number(found.error), arrow),
            _change(loop, lambda found: f"{found.overshoot:.0%}", arrow),
            _change(loop, lambda found: f"{found.margins.sensitivity:.2f}", arrow),
            "unstable" if math.isinf(loop.advice.worst) else f"{loop.advice.worst:.2f}",
            number(after.margins.gain),
            f"{after.margins.phase:.0f}°",
        ]
        for loop in result.worst_first
        if (after := loop.advice.after) is not None
    ]
    return ["loop", "error", "overshoot", "Ms", "at worst", "gain margin", "phase margin"], rows


def number(value: object) -> str:
    if not isinstance(value, float):
        return ""
    return "0" if value == 0 else "infinite" if math.isinf(value) else figure(value)


def _change(loop: TunedLoop, spell: Callable[[Prediction], str], arrow: str) -> str:
    """Return a figure before and after, or the one that there is."""
    before, after = loop.advice.before, loop.advice.after
    both = filter(None, [after] if before is after else [before, after])
    spelled = ("unstable" if math.isinf(each.margins.peak) else spell(each) for each in both)
    return f" {arrow} ".join(spelled)
