"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from headstart.errors import InputError, Message, Setting
from headstart.tables.options import FileOptions, TableOptions

_READING = Parameter(
    name="*",
    group=Group("Reading the table", sort_key=1),
    negative=(),
    show_default=False,
    allow_leading_hyphen=True,
    json_list=False,
)

TablePath = Annotated[Path, Parameter(allow_leading_hyphen=True)]
FileFlags = Annotated[FileOptions, _READING]
TableFlags = Annotated[TableOptions, _READING]
Switch = Annotated[bool, Parameter(negative=(), show_default=False)]

NO_FILE_FLAGS = FileOptions()
NO_TABLE_FLAGS = TableOptions()

_FLAGS = {
    "add_columns": "add-column",
    "categorical": "category",
    "groups": "group",
    "n_jobs": "jobs",
    "random_state": "seed",
    "sample_weight": "weight",
    "since": "from",
    "until": "to",
}


def with_flags(message: object) -> str:
    """Return an error or a note, with the settings that it names spelled as flags."""
    return message.worded(_flag) if isinstance(message, Message) else str(message)


def _flag(setting: Setting) -> str:
    name, value = _FLAGS.get(setting.name, setting.name.replace("_", "-")), setting.value
    if value is None or isinstance(value, bool):
        return f"--no-{name}" if value is False else f"--{name}"
    return f"--{name} {','.join(map(str, value)) if isinstance(value, list | tuple) else value}"


def is_sharded(model: Path, scheduler: str | None = None, workers: int | None = None) -> bool:
    """Say whether a model is in shards. Workers are refused for one that is not."""
    if model.is_file() and (scheduler is not None or workers is not None):
        flag = Setting("workers" if scheduler is None else "scheduler")
        raise InputError(flag, f" is for a model in shards, and {model} is one file")
    return model.is_dir()


def quantile_levels(flag: str | None) -> list[float]:
    """Return the distinct numbers in `--quantiles`."""
    try:
        return [] if flag is None else list(dict.fromkeys(map(float, flag.split(","))))
    except ValueError:
        raise InputError(
            f"--quantiles takes numbers between commas, such as 0.1,0.9, not {flag!r}"
        ) from None


def expert_names(flag: str) -> str | list[str]:
    """Return `--experts` as the estimators take it: a pool's name, or a list of experts."""
    return flag if flag in ("all", "linear") else [name.strip() for name in flag.split(",")]
