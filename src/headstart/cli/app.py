"""The `headstart` command. Each subcommand has a file, and imports its work when it runs."""

from collections.abc import Sequence

from cyclopts import App

from headstart.cli.terminal import warn
from headstart.errors import HeadstartError

app = App(
    name="headstart",
    help="Learn from a stream of related tasks, so that each new task starts ahead.",
    result_action="return_value",
)
reproduce = App(name="reproduce", help="Redo a published experiment.")
app.command(reproduce)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    try:
        app(arguments)
    except (HeadstartError, OSError) as error:
        warn(f"error: {error}")
        return 1
    return 0
