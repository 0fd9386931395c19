"""The errors and warnings that headstart gives on purpose.

Each message is one line that names the cause. Match them by type and by attribute: the wording may
change.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

__all__ = [
    "AmbiguityError",
    "AmbiguousDatesError",
    "ColumnWarning",
    "ConflictError",
    "FarOffError",
    "HeadstartError",
    "HeadstartWarning",
    "InputError",
    "LearningWarning",
    "LimitError",
    "MisalignedWarning",
    "MissingColumnError",
    "MissingExtraError",
    "MistypedTimeError",
    "ModelFileError",
    "OmissionWarning",
    "RepeatError",
    "RepeatWarning",
    "RowError",
    "Setting",
    "ShiftWarning",
]


@dataclass(frozen=True)
class Setting:
    """A setting that a message names, with the value to give it, if any."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return f"{self.name}={'' if self.value is None else repr(self.value)}"


class Message(Exception):
    """Text and settings, joined. The command line spells each setting as its own flag.

    Attributes
    ----------
    column, row, value
        What the message is about, or None. In a file, `row` is the number that the file shows.

    Examples
    --------
    >>> error = InputError("it is far off: to accept it, give ", Setting("strict", False))
    >>> str(error), error.settings
    ('it is far off: to accept it, give strict=False', {'strict': False})
    """

    def __init__(
        self,
        *parts: str | Setting,
        column: str | None = None,
        row: int | None = None,
        value: object = None,
    ) -> None:
        super().__init__(*parts)
        self.column, self.row, self.value = column, row, value

    @property
    def settings(self) -> dict[str, object]:
        """The settings that the message names, each with the value that it suggests."""
        return {part.name: part.value for part in self.args if isinstance(part, Setting)}

    def worded(self, spell: Callable[[Setting], str]) -> str:
        """Return the message with its settings as `spell` writes them."""
        return "".join(spell(x) if isinstance(x, Setting) else str(x) for x in self.args)

    def __str__(self) -> str:
        return self.worded(str)


class HeadstartError(Message):
    """Base class. The command line prints these without a traceback."""


class InputError(HeadstartError, ValueError):
    """Data or a setting that cannot be used. The model is left as it was."""


class LimitError(InputError):
    """Input past one of the documented limits."""


class MissingColumnError(InputError):
    """A table that lacks the `column`."""


class AmbiguityError(InputError):
    """Input that can be read in several ways, which `readings` names."""

    def __init__(
        self,
        *parts: str | Setting,
        readings: Sequence[str] = (),
        column: str | None = None,
        row: int | None = None,
        value: object = None,
    ) -> None:
        super().__init__(*parts, column=column, row=row, value=value)
        self.readings = tuple(readings)


class AmbiguousDatesError(AmbiguityError):
    """Times such as 01/02/2024 or 202401, in a column whose other cells do not settle them."""


class RepeatError(AmbiguityError):
    """A table whose rows may be those that the model has learned. `value` counts them."""


class FarOffError(InputError):
    """A table that a mistake would explain, such as another unit. `check` has the findings."""

    def __init__(self, *parts: str | Setting, check: Any = None, column: str | None = None) -> None:
        super().__init__(*parts, column=column)
        self.check = check


class RowError(InputError):
    """A value in one row that cannot be used. A command names the file's line in its place.

    Attributes
    ----------
    role
        What the value is: "target", "weight", "exposure" or "time".
    problem
        The message without the row or the role.
    advice
        What follows the message or the problem.
    """

    row: int

    def __init__(
        self,
        message: str,
        row: int = 0,
        role: str = "",
        problem: str = "",
        advice: Sequence[str | Setting] = (),
    ) -> None:
        super().__init__(message, *advice, row=row)
        self.role, self.problem, self.advice = role, problem, tuple(advice)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.args[0], 0, "", "", self.advice), vars(self)


class MistypedTimeError(RowError):
    """A time so far from all others that its year must be wrong."""


class ModelFileError(HeadstartError, ValueError):
    """A model file that is damaged, foreign or from a newer release."""


class ConflictError(HeadstartError):
    """A save that would overwrite another writer's change. The file is left as it was."""


class MissingExtraError(HeadstartError, ImportError):
    """A feature whose optional dependencies are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra: in a clone of headstart, "
            f'run pip install ".[{extra}]"'
        )
        self.feature, self.extra = feature, extra

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), (self.feature, self.extra)


class HeadstartWarning(Message, UserWarning):
    """Base class. The call went through, and the command line prints this as a note."""


class ColumnWarning(HeadstartWarning):
    """A `column` that was left out, or that may not have been read as its owner meant."""


class MisalignedWarning(HeadstartWarning):
    """X and y, whose pandas indexes show that their rows do not pair up."""


class OmissionWarning(HeadstartWarning):
    """Tasks that get no forecast, as the future table lacks them. `value` counts them."""


class RepeatWarning(HeadstartWarning):
    """Rows that were not learned as new ones. `value` counts them."""


class ShiftWarning(HeadstartWarning):
    """Rows that are unlike those that the model has learned."""


class LearningWarning(HeadstartWarning):
    """A control task, named by `value`, that cannot learn from its episodes or has not.

    Attributes
    ----------
    cause
        "no exploration", "offset", "diverged", or else the state of the task's `Status`.
    """

    def __init__(self, message: str, *, value: str = "", cause: str = "") -> None:
        super().__init__(message, value=value)
        self.cause = cause
