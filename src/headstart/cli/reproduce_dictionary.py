"""`headstart reproduce dictionary`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from headstart._utils.words import counted
from headstart.cli.flags import Switch
from headstart.cli.reports import check_report, save_dictionary
from headstart.cli.terminal import progress, say, show_json, show_table

if TYPE_CHECKING:
    from headstart.workflows.reproduce.dictionary import DictionaryExperiment


def dictionary(
    *,
    problem: Literal["both", "published", "transfer"] = "both",
    runs: int = 5,
    seed: int = 0,
    report: Path | None = None,
    json: Switch = False,
) -> None:
    """Redo the dictionary experiment of Alquier, Mai and Pontil (2017).

    It adds what the paper leaves out: the same learner with no transfer at all.

    Parameters
    ----------
    problem
        The published one, a wider one with short tasks where transfer pays, or both.
    runs
        How many times to draw each problem.
    seed
        The first run's seed.
    report
        An HTML file to write, with the answer and its pictures.
    json
        Print the figures, and each method's mean loss on each task, as JSON.
    """
    from headstart.workflows.reproduce.dictionary import PROBLEMS, reproduce_dictionary

    check_report(report)
    experiments = [
        reproduce_dictionary(name, n_runs=runs, seed=seed, watch=progress)
        for name in (PROBLEMS if problem == "both" else [problem])
    ]
    if report:
        save_dictionary(report, experiments)
    if json:
        show_json({experiment.name: _as_json(experiment) for experiment in experiments})
        return
    for experiment in experiments:
        _show(experiment, runs)
    say("\nThe oracle knows the true dictionary. 'late' is the loss over the last third of the")
    say("tasks, as a ratio to the oracle's. No regret bound covers a sampler's run.")


def _as_json(experiment: "DictionaryExperiment") -> dict[str, object]:
    curves = {method: curve.mean(axis=0) for method, curve in experiment.curves.items()}
    return {**asdict(experiment.problem), "figures": experiment.figures(), "curves": curves}


def _show(experiment: "DictionaryExperiment", n_runs: int) -> None:
    problem = experiment.problem
    show_table(
        f"The {experiment.name} problem: {problem.n_tasks} tasks of {problem.n_rows} rows, "
        f"{problem.n_features} features, {problem.n_atoms} atoms; {counted(n_runs, 'run')}",
        ["method", "total loss", "sd", "late", "worst late"],
        [[method, *figures.values()] for method, figures in experiment.figures().items()],
    )
