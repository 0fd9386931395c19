"""The errors that headstart raises on purpose. Each message is one line that names the cause."""

__all__ = ["HeadstartError", "InputError", "LimitError", "MissingExtraError", "ModelFileError"]


class HeadstartError(Exception):
    """Base class. The command line prints these without a traceback."""


class InputError(HeadstartError, ValueError):
    """Data or a setting that cannot be used. The model is left as it was."""


class LimitError(InputError):
    """Input past one of the documented limits."""


class ModelFileError(HeadstartError, ValueError):
    """A model file that is damaged, foreign or from a newer release."""


class MissingExtraError(HeadstartError, ImportError):
    """A feature whose optional dependencies are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra: in a clone of headstart, "
            f'run pip install ".[{extra}]"'
        )
