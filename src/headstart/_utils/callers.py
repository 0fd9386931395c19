"""Point a warning at the user's own line."""

import inspect
import warnings


def warn(warning: Warning) -> None:
    """Give a warning at the line of the nearest caller outside headstart."""
    warnings.warn(warning, stacklevel=callers_level())


def callers_level() -> int:
    """Return the `stacklevel` of the nearest caller outside headstart."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("headstart."):
        frame, level = frame.f_back, level + 1
    return level
