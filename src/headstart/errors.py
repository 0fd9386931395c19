"""The errors that headstart raises on purpose. Each message is one line that names the cause."""

__all__ = ["HeadstartError", "InputError", "LimitError", "MissingExtraError", "ModelFileError"]


class HeadstartError(Exception):
    """Base class. The command line prints these without a traceback."""


class InputError(HeadstartError, ValueError):
    """Data or a setting that cannot be used. The model is left as it was."""


class LimitError(InputError):
    """Input past one of the documented limits."""


class RowError(InputError):
    """A value in one row that cannot be used. A command names the file's line in its place.

    Attributes
    ----------
    role
        What the value is: "target", "weight" or "exposure".
    problem
        The message without the row or the role.
    """

    def __init__(self, message: str, row: int = 0, role: str = "", problem: str = "") -> None:
        super().__init__(message)
        self.row, self.role, self.problem = row, role, problem


class ModelFileError(HeadstartError, ValueError):
    """A model file that is damaged, foreign or from a newer release."""


class MissingExtraError(HeadstartError, ImportError):
    """A feature whose optional dependencies are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra: in a clone of headstart, "
            f'run pip install ".[{extra}]"'
        )
