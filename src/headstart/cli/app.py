"""The `headstart` command. Each subcommand has a file, and imports its work when it runs."""

import atexit
import gc
import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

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
from headstart.cli.retire import retire
from headstart.cli.rigs import ask, tell
from headstart.cli.share import share
from headstart.cli.terminal import announcing_compilation, flush_or_discard, listening, warn
from headstart.cli.tune import tune
from headstart.cli.undo import undo
from headstart.errors import HeadstartError, HeadstartWarning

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
app.command(retire)
app.command(forget)
app.command(share)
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
    """Run one command, and return its exit code.

    That is 0, or 1 for bad input, 2 for bad usage, 3 for a failure after the model was saved, and
    128 plus its number for a signal.
    """
    if arguments is None:  # The process ends next, and its last collections take a sixth of a run.
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    saves: list[object] = []
    with listening("headstart.store", saves.append):
        code, message = _run(arguments)
    if code and saves:
        code, message = 3 if code == 1 else code, message and f"the model was saved, but: {message}"
    if message:
        with suppress(OSError):
            warn(f"error: {' '.join(message.splitlines())}")
    if code:
        flush_or_discard()
    return code


def _run(arguments: Sequence[str] | None) -> tuple[int, str]:
    try:
        with warnings.catch_warnings(), collecting_rarely(), announcing_compilation(), _unwinding():
            warnings.simplefilter("default", HeadstartWarning)
            warnings.showwarning = lambda message, *_, **__: warn(f"Note: {with_flags(message)}")
            app(arguments, print_error=False, exit_on_error=False)
        print(end="", flush=True)
    except CycloptsError as error:
        return 2, f"{error} See --help."
    except HeadstartError as error:
        return 1, with_flags(error)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        return 141, ""
    except OSError as error:
        return 1, f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except MemoryError:
        return 1, "out of memory"
    except KeyboardInterrupt:
        return 130, "interrupted"
    except _Terminated as stop:
        return 128 + stop.args[0], "terminated"
    return 0, ""


class _Terminated(BaseException):
    """A signal, by its number, that asks the process to end."""


@contextmanager
def _unwinding() -> Iterator[None]:
    """Turn the signals that end a process into an exception, so that temporary files go."""

    def stop(number: int, _: object) -> None:
        raise _Terminated(number)

    is_main = threading.current_thread() is threading.main_thread()
    ending = [x for x in signal.Signals if x.name in ("SIGHUP", "SIGQUIT", "SIGTERM") and is_main]
    caught = [x for x in ending if signal.getsignal(x) is signal.SIG_DFL]  # nohup ignores one
    for number in caught:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in caught:
            signal.signal(number, signal.SIG_DFL)
