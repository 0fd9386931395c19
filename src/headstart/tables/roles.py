"""Give each column of a table its role, from the user's flags and from what the model knows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from headstart.errors import InputError, Setting
from headstart.tables.diagnostics import ROW_NAMES
from headstart.tables.inference import ColumnReader
from headstart.tables.keys import TaskKey
from headstart.tables.names import Header, listed, quoted
from headstart.tables.options import FileOptions, TableOptions
from headstart.tables.readers.grid import Grid
from headstart.tables.schema import LEARNED, Kind, Schema
from headstart.tables.time_column import TimeColumn


def names_in(grid: Grid, entry: str | None) -> tuple[str, ...]:
    """Return the header's names for an entry: one name, or several between commas, in order."""
    if entry is None:
        return ()
    names = [entry] if grid.header.positions(entry) else entry.split(",")
    return tuple(dict.fromkeys(grid.header.names[grid.find(name)] for name in names))


def with_roles(grid: Grid, options: TableOptions, task: str | None) -> Schema:
    """Return a new model's schema with the columns that the options give a role."""
    exposure, weight, censored = (
        None if name is None else grid.header.names[grid.find(name)]
        for name in (options.exposure, options.weight, options.censored)
    )
    ids, times = names_in(grid, task), names_in(grid, options.time)
    groups = (grid.header.names[grid.usable(at)] for at in sorted(chosen(grid, options.group)))
    return Schema(
        task=TaskKey(ids) if ids else None,
        time=TimeColumn.named(times) if times else None,
        exposure=exposure,
        groups=tuple(name for name in groups if name not in ids or len(ids) == 1),
        weight=weight,
        censored=censored,
    )


def with_known_roles(grid: Grid, options: TableOptions, known: Schema) -> Schema:
    """Check the options against an existing model. Only weights and limits can come later."""
    for setting, given, own in (
        ("time", options.time, known.time.name if known.time else None),
        ("exposure", options.exposure, known.exposure),
    ):
        if same_column(setting, given, own) != own:
            raise too_late(setting)
    ids = chosen(grid, known.task_names)
    if options.group and chosen(grid, options.group) - ids != chosen(grid, known.groups):
        raise too_late("groups")
    for role, setting in ("weight", "sample_weight"), ("censored", "censored"):
        if (given := getattr(options, role)) is not None:
            name: Any = grid.header.names[grid.find(given)]
            if Header(known.named(*LEARNED)).positions(name):
                raise too_late(setting, name)
            known = replace(known, **{role: name})
    return known


def check_roles(grid: Grid, options: TableOptions, schema: Schema, target: str) -> None:
    """Refuse a column that has two roles, and options that contradict each other."""
    named: dict[str, Sequence[str | None]] = {
        "task": schema.task_names,
        "target": [target],
        "time": schema.time_names,
        "exposure": [schema.exposure],
        "sample_weight": [schema.weight],
        "censored": [schema.censored],
        "groups": schema.groups,
    }
    found = {role: [grid.find(name) for name in names if name] for role, names in named.items()}
    refuse_two_roles(**{role: [grid.header.names[at] for at in own] for role, own in found.items()})
    for role in "exposure", "groups":
        both = chosen(grid, options.ignore) & {*found[role]}
        names = [grid.header.names[at] for at in both]
        refuse_two_roles(**{role: names, "ignore": names})
    if (options.family or options.exposure or options.absent == "zero") and (
        options.kind == "classification" or options.classes or schema.classes
    ):
        setting = Setting(
            "family" if options.family else "exposure" if options.exposure else "absent"
        )
        raise InputError(setting, " is for a target of numbers, not of classes")
    for name in "season", "holidays", "absent", "past", "censored":
        if getattr(options, name) and schema.time is None:
            raise InputError(Setting(name), " needs ", Setting("time"))
    if schema.time and options.order_by and grid.find(options.order_by) not in found["time"]:
        raise InputError("rows are learned in order of time: drop ", Setting("order_by"))


def refuse_two_roles(**roles: Sequence[str]) -> None:
    first: dict[str, str] = {}
    for role, names in roles.items():
        for name in names:
            if first.setdefault(name, role) != role:
                problem = f" name the same column, {quoted(name)}"
                raise InputError(Setting(first[name]), " and ", Setting(role), problem, column=name)


def including_roles(options: TableOptions, schema: Schema) -> TableOptions:
    """Return options under which the columns that have a role are read like features."""
    needed = (*schema.groups, *options.past, *options.outside, *filter(None, [schema.exposure]))
    features = (*options.features, *needed) if options.features else ()
    return replace(options, features=features, category=(*options.category, *schema.groups))


def new_features(grid: Grid, options: TableOptions, taken: Sequence[int]) -> list[ColumnReader]:
    """Return a reader for each named column that is not `taken` as task or target."""
    wanted = chosen(grid, options.features)
    ignored, categories = chosen(grid, options.ignore), chosen(grid, options.category)
    variables = [name for name, group in grid.groups.items() if not {*group} <= {*taken, *ignored}]
    if len(variables) > 1 and not wanted:
        raise InputError(
            f"{grid.label} holds {listed(variables)}: choose with ", Setting("features")
        )
    readers: dict[str, ColumnReader] = {}
    for position, name in enumerate(grid.header.names):
        if position in taken or not name:
            continue
        reader = ColumnReader(grid, position, _distinct_name(grid.header, position), options)
        if position in ignored or (wanted and position not in wanted):
            reader.kind, reader.remark = "ignored", "as asked"
        elif position in grid.faults:
            raise InputError(
                f"{grid.faults[position]}. Or leave it out with ", Setting("ignore"), column=name
            )
        elif position in grid.nested:
            reader.kind, reader.remark = "ignored", "lists, records or bytes"
        elif position in categories:
            reader.kind, reader.remark = "category", "as asked"
        elif name in ROW_NAMES:
            reader.kind, reader.remark = "ignored", "row names"
        readers[reader.name] = reader
    return list(readers.values())


def known_features(grid: Grid, options: FileOptions, known: Schema) -> list[ColumnReader]:
    """Return a reader for each of the model's features that the table has."""
    header = Header(_distinct_name(grid.header, at) for at in range(len(grid.header.names)))
    if lacking := header.lacks(known.named("number", "date", "category")):
        raise header.no_such(lacking, grid.label)
    readers = []
    for column in known.columns:
        if column.kind != "ignored" and header.positions(column.name):
            position = grid.usable(header.find(column.name, grid.label))
            reader = ColumnReader(grid, position, column.name, options)
            reader.recall(column, may_be_dates=known.target is None)
            readers.append(reader)
    return sorted(readers, key=lambda reader: reader.position)


def check_flags(grid: Grid, options: TableOptions, known: Schema) -> None:
    """Refuse flags that ask an existing model to read its columns in another way."""
    kinds: dict[int, Kind] = {
        at: column.kind for column in known.columns for at in grid.header.positions(column.name)
    }
    flags: tuple[tuple[str, Sequence[str], set[Kind]], ...] = (
        ("ignore", options.ignore, {"ignored", "empty", "distinct"}),
        ("categorical", options.category, {"category", "empty"}),
    )
    for flag, names, allowed in flags:
        for at in sorted(chosen(grid, names) & kinds.keys()):
            if kinds[at] not in allowed:
                raise too_late(flag, grid.header.names[at])
    if wanted := chosen(grid, options.features):
        wanted -= chosen(grid, [*known.time_names, *filter(None, [known.weight])])
        used = {at for at, kind in kinds.items() if kind in LEARNED}
        if not used <= wanted <= kinds.keys():
            raise too_late("features")
    if options.kind and (options.kind == "classification") != bool(known.classes):
        raise too_late("kind", options.kind)
    if not set(options.classes) <= set(map(str, known.classes)):
        raise too_late("classes")


def apply_flags(readers: Sequence[ColumnReader], grid: Grid, options: TableOptions) -> None:
    """Let the flags decide for columns that were empty in all earlier tables."""
    ignored, categories = chosen(grid, options.ignore), chosen(grid, options.category)
    for reader in readers:
        if reader.kind in ("empty", "distinct") and reader.position in ignored | categories:
            reader.kind = "ignored" if reader.position in ignored else "category"


def same_column(setting: str, given: str | None, remembered: str | None) -> str | None:
    """Return the model's name for the task or the target, which a flag may repeat."""
    if (
        given
        and remembered
        and (
            Header(remembered.split(",")).lacks(given.split(","))
            or given.count(",") != remembered.count(",")
        )
    ):
        raise InputError(
            "this model's ",
            Setting(setting),
            f" is {quoted(remembered)}, not {quoted(given)}: "
            "rename the column, or start another model",
            column=given,
        )
    return remembered or given


def first_copies(names: Sequence[str]) -> list[str]:
    """Return `names` without the numbered repeats, which no header spells out."""
    present = set(names)
    return [name for name in names if name.rpartition(" (")[0] not in present]


def too_late(setting: str, value: object = None) -> InputError:
    problem = " differs from how this model was started: drop it, or start another"
    return InputError(Setting(setting, value), problem)


def _distinct_name(header: Header, position: int) -> str:
    """Number the second and later columns of one name."""
    name = header.names[position]
    count = header.positions(name).index(position) + 1
    return f"{name} ({count})" if count > 1 and name else name


def chosen(grid: Grid, entries: Sequence[str]) -> set[int]:
    """Return the columns that a flag names. An entry is a name, or several between commas."""
    groups, found = Header(grid.groups), set()
    for entry in entries:
        for name in [entry] if grid.header.positions(entry) else entry.split(","):
            members = [at for i in groups.positions(name) for at in [*grid.groups.values()][i]]
            if not (positions := members or grid.header.positions(name)):
                raise grid.header.no_such([name], grid.label)
            found.update(positions)
    return found
