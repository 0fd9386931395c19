"""`headstart ask` and `headstart tell`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from headstart.cli.flags import NO_FILE_FLAGS, FileFlags, Switch, TablePath
from headstart.cli.reports import check_out
from headstart.cli.terminal import say, show_json, shown, warn
from headstart.errors import InputError

if TYPE_CHECKING:
    from headstart.workflows.fleets.rigs import RigGains


def ask(
    task: str,
    /,
    *,
    model: Path,
    fleet: Path | None = None,
    best: Switch = False,
    out: Path | None = None,
    json: Switch = False,
) -> None:
    """Get the gains to run next on a plant that you run yourself. Report the result with tell.

    There is a row for each action and a column for each feature. Asking again gives the same gains
    until the task has been told a result.

    Parameters
    ----------
    task
        The plant's name in the fleet file.
    model
        The model file. With --fleet, it is started if it does not exist.
    fleet
        A TOML file with the tasks, their safe gains and their limits. New tasks are added to the
        model, and changed limits replace the old ones.
    best
        Give the best gains known, to leave in service, in place of the next trial.
    out
        The file to write: CSV, .tsv, .xlsx or .parquet. Default: CSV on standard output.
    json
        Print the gains and the task's status as JSON.
    """
    from headstart.workflows.fleets.rigs import ask_gains
    from headstart.workflows.fleets.training import write_gains

    out = None if str(out) == "-" else out
    check_out(out, model, fleet)
    answer = ask_gains(task, model, fleet, best=best, on_wait=lambda: _say_waiting(model))
    if out is not None or not json:
        write_gains(out, {task: answer.policy.gains}, answer.feature_names, answer.action_names)
    if json:
        show_json(_as_json(answer))
    elif answer.policy.noise.any() and not best:
        sizes = ", ".join(map(shown, answer.policy.noise.tolist()))
        warn(f"Note: add Gaussian noise of standard deviation {sizes} to the actions at each step.")


def tell(
    task: str,
    /,
    *,
    model: Path,
    score: float | None = None,
    episode: TablePath | None = None,
    gains: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    diverged: Switch = False,
    terminated: Switch = False,
    fleet: Path | None = None,
    json: Switch = False,
    reading: FileFlags = NO_FILE_FLAGS,
) -> None:
    """Report how a plant did, by one score or by a table of its steps, and see its status.

    Parameters
    ----------
    task
        The plant's name in the fleet file.
    model
        The model file.
    score
        One number for the episode. Lower is better.
    episode
        A table with a row for each step, and a column for each feature, each action and the cost.
        A column named episode separates several.
    gains
        The gains that ran, between commas, if they were not those that ask gave.
    diverged
        The plant ran away, or was stopped. This needs no score and no table.
    terminated
        The task itself ended at the table's last row, so no cost follows.
    fleet
        As for ask.
    json
        Print the best gains known and the task's status as JSON.
    """
    from headstart.workflows.fleets.rigs import tell_episodes, tell_score

    if (score is None) == (episode is None) and not (diverged and score is None):
        raise InputError("give either --score or --episode, or else --diverged alone")
    if terminated and episode is None:
        raise InputError("--terminated describes a table: give it with --episode")
    try:
        ran = None if gains is None else [float(gain) for gain in gains.split(",")]
    except ValueError:
        raise InputError(f"--gains takes numbers between commas, not {gains!r}") from None

    def on_wait() -> None:
        _say_waiting(model)

    if episode is None:
        answer = tell_score(task, model, fleet, score, ran, diverged=diverged, on_wait=on_wait)
    else:
        ending = {"diverged": diverged, "terminated": terminated}
        answer = tell_episodes(task, model, fleet, episode, reading, ran, **ending, on_wait=on_wait)
    if json:
        show_json(_as_json(answer))
        return
    if answer.gains_told is not None:
        say(f"Noted for the gains {', '.join(map(shown, answer.gains_told.ravel().tolist()))}.")
    say(f"{shown(task)} is {answer.status}")


def _say_waiting(model: Path) -> None:
    warn(f"Waiting for another writer of {model} to finish.")


def _as_json(answer: "RigGains") -> dict[str, object]:
    return {
        "task": answer.task,
        "features": answer.feature_names,
        "actions": answer.action_names,
        "gains": answer.policy.gains,
        "noise": answer.policy.noise,
        "status": asdict(answer.status),
    }
