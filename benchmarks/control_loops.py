"""How near the best PID each kind of loop gets, whether any is harmed, and an update's CPU time.

python -m benchmarks.control_loops [--workers N] [--loops N] [--episodes N] [WORD ...]

Words choose the rows that hold one of them.
"""

import time
import warnings

import numpy as np

from benchmarks.loops import PROCESSES, draw_loops
from benchmarks.spreading import parser, spread
from headstart.control import PolicyLearner

DIFFICULTIES = {
    "": {},
    "noisy sensor, backlash": {"sensor": 0.04, "play": 0.15},
    "velocity form": {"velocity": True},
    "absolute error": {"absolute": True},
    "valve resting at 50": {"rest": 50.0},
    "three set points": {"wandering": True},
    "log rounded to 0.01": {"decimals": 2},
}
LEARNERS = {
    "no dither": {"noise": 0},
    "no dither, alone": {"noise": 0, "method": "alone"},
    "dither": {"noise": 0.3},
    "scores": {"method": "scores"},
}
ROWS = [
    *((process, "", "no dither") for process in PROCESSES),
    *(("two lags", difficulty, "no dither") for difficulty in list(DIFFICULTIES)[1:]),
    ("two lags", "", "no dither, alone"),
    ("two lags", "", "dither"),
    *((process, "", "scores") for process in ("two lags", "long delay", "integrating")),
    ("two lags", "absolute error", "scores"),
]
HARMED = 1.02  # times the safe gains' cost


def tune(learner, name, loop, n_episodes):
    """Yield the gains that ran, the policy after them, and the seconds that learning took."""
    for _ in range(n_episodes):
        trial = learner.ask(name)
        episode = loop.run(trial.gains, trial.noise[0])
        began = time.process_time()
        learner.update(name, episode)
        yield trial.gains, learner.policy(name).gains, time.process_time() - began


def run_row(process, difficulty, way, n_loops, n_episodes):
    warnings.simplefilter("ignore", UserWarning)
    loops = draw_loops(process, n_loops, **DIFFICULTIES[difficulty])
    spare, learner = (PolicyLearner(3, 1, random_state=0, **LEARNERS[way]) for _ in range(2))
    for name, loop in enumerate(draw_loops("fast", 3)):  # compiles
        spare.add_task(name, **loop.terms())
        list(tune(spare, name, loop, 3))
    gaps, harmed, unstable, seconds = [], 0, [], []
    for name, loop in enumerate(loops):
        learner.add_task(name, **loop.terms())
        start = learner.policy(name).gains
        ran, best, times = zip(*tune(learner, name, loop, n_episodes), strict=True)
        gaps.append([loop.gap(g) for g in (loop.safe_gains, start, best[3], best[11], best[-1])])
        harmed += not loop.is_stable(best[-1]) or 1 + gaps[-1][-1] > HARMED * (1 + gaps[-1][0])
        unstable += [not loop.is_stable(gains) for gains in ran]
        seconds += times
    return [
        ", ".join(filter(None, [process, difficulty])),
        way,
        *(f"{gap:.0%}" for gap in [*np.median(gaps, axis=0), np.max(gaps, axis=0)[-1]]),
        str(harmed),
        f"{np.mean(unstable):.1%}",
        f"{np.mean(seconds):.2f}, {max(seconds):.2f}",
    ]


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--loops", type=int, default=5)
    arguments.add_argument("--episodes", type=int, default=20)
    arguments.add_argument("words", nargs="*", default=[""])
    flags = arguments.parse_args()
    print(
        f"| process | learner | safe gains | start | after 4 | after 12 | after {flags.episodes} "
        "| worst loop | harmed | unstable episodes | seconds an update: mean, most |\n|"
        + " --- |"
        * 11
    )
    rows = [row for row in ROWS if any(word in " ".join(row) for word in flags.words)]
    for cells in spread(run_row, [(*row, flags.loops, flags.episodes) for row in rows], flags):
        print("|", " | ".join(cells), "|")
