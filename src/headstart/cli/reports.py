"""What the commands that write a report share."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from headstart.cli.terminal import say, show_table, warn
from headstart.errors import InputError

if TYPE_CHECKING:
    from headstart._results.backtest import Backtest
    from headstart._results.evaluation import Evaluation
    from headstart._results.fleets import FleetResult
    from headstart.report.page import Section


def check_report(path: Path | None, *others: Path | None) -> None:
    """Refuse, before any work, a report that cannot be written or would replace one of `others`."""
    _check_output(path, others, "the report", "report.html")


def check_out(path: Path | None, *others: Path | None) -> None:
    """Do the same for the table that --out names."""
    _check_output(path, others, "--out", "result.csv")


def _check_output(
    path: Path | None, others: Sequence[Path | None], what: str, example: str
) -> None:
    if path is None:
        return
    for other in filter(None, others):
        if path.resolve() == other.resolve() or (
            path.exists() and other.exists() and path.samefile(other)
        ):
            raise InputError(f"{what} would overwrite {other}: choose another file")
    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file for {what}, such as {example}")
    if path.is_file() or not path.exists():
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise InputError(f"cannot write {what} {path}: {error.strerror}") from None


def save_report(path: Path, *sections: "Section") -> None:
    """Write the report, and say so on standard error, which leaves --json's output whole."""
    from headstart.report.page import write_page

    write_page(path, sections)
    warn(f"Wrote {path}: open it in a browser.")


def save_evaluation(path: Path, found: "Evaluation | Backtest", table: Path) -> None:
    from headstart.report.writing import section_of

    save_report(path, section_of(found, table_name(table)))


def save_fleet(path: Path, result: "FleetResult") -> None:
    from headstart.report.control import control_section

    save_report(path, control_section(result))


def table_name(table: Path) -> str:
    """Return what a report calls a table: its name, without the folders of this computer."""
    return "standard input" if str(table) == "-" else table.name


def show_evaluation(found: "Evaluation") -> None:
    """Print the answer, and the errors by rows seen."""
    from headstart.report.verdicts.prediction import answer, error_table

    verdict = answer(found)
    say(f"{verdict.headline}\n{verdict.explanation}")
    if found.overall is not None:
        title = f"{found.metric} of {found.target}, each row predicted before it was learned"
        show_table(title, *error_table(found))
        say("A change in brackets is under 2%, or could be chance.")
    if found.coverage is not None:
        say(f"90% intervals held {found.coverage:.1%} of the targets.")


def show_backtest(found: "Backtest") -> None:
    """Print the answer, and the errors by horizon."""
    from headstart.report.verdicts.forecast import accuracy_table, answer, error_table

    verdict = answer(found)
    say(f"{verdict.headline}\n{verdict.explanation}")
    if found.old is not None:
        show_table(f"{found.metric} of the forecasts of {found.target}", *error_table(found))
        say("A change in brackets is under 2%, or could be chance. Coverage is of 90% intervals.")
    if found.accuracy:
        table = accuracy_table(found)
        show_table(table.caption, list(table.headers), table.rows)


def backtest_json(found: "Backtest") -> dict[str, object]:
    from headstart.report.verdicts.forecast import answer

    beats = {name: found.beats(name) for name in (found.old.overall.saved if found.old else ())}
    fields = asdict(replace(found, forecasts={}, by_task={}))
    del fields["forecasts"], fields["by_task"]  # which --out writes
    return {"answer": answer(found).headline, "beats": beats, **fields}


def evaluation_json(found: "Evaluation") -> dict[str, object]:
    from headstart._results.evaluation import BASELINES
    from headstart.report.verdicts.prediction import answer

    beats = {baseline: found.beats(baseline) for baseline in BASELINES}
    return {"answer": answer(found).headline, "beats": beats, **asdict(found)}
