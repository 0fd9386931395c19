"""The `headstart` command. Each subcommand has a file, and imports its work when it runs."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from headstart._utils.garbage import collecting_rarely
from headstart.cli.control import control
from headstart.cli.demo import demo
from headstart.cli.evaluate import evaluate
from headstart.cli.flags import with_flags
from headstart.cli.forecast import forecast
from headstart.cli.forget import forget
from headstart.cli.inspect import inspect
from headstart.cli.learn import learn
from headstart.cli.predict import predict
from headstart.cli.reproduce import dictionary, ella, safe_control
from headstart.cli.rigs import ask, tell
from headstart.cli.terminal import announcing_compilation, warn
from headstart.cli.tune import tune
from headstart.cli.undo import undo
from headstart.errors import HeadstartError

app = App(
    name="headstart",
    help="Learn from a stream of related tasks, so that each new task starts ahead.",
    result_action="return_value",
)
app.command(demo)
app.command(evaluate)
app.command(learn)
app.command(predict)
app.command(forecast)
app.command(inspect)
app.command(undo)
app.command(forget)
app.command(tune)
app.command(control)
app.command(ask)
app.command(tell)
reproduce = App(name="reproduce", help="Redo a published experiment.")
reproduce.command(dictionary)
reproduce.command(ella)
reproduce.command(safe_control)
app.command(reproduce)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. Return 0, or 1 for bad input, 2 for bad usage, 130 for an interrupt."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), collecting_rarely(), announcing_compilation():
            warnings.showwarning = lambda message, *_, **__: warn(f"Note: {with_flags(message)}")
            app(arguments, print_error=False, exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        return _fail(f"{error} See --help.", 2)
    except HeadstartError as error:
        return _fail(with_flags(error))
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would complain when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        return _fail("out of memory")
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    return 0


def _fail(message: str, code: int = 1) -> int:
    warn(f"error: {' '.join(message.splitlines())}")
    return code
