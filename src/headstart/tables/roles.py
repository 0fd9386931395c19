"""Give each column of a table its role, from the user's flags and from what the model knows."""

from collections.abc import Sequence
from dataclasses import replace

from headstart.errors import InputError
from headstart.tables.inference import ColumnReader
from headstart.tables.names import Header, listed, quoted
from headstart.tables.options import FileOptions, TableOptions
from headstart.tables.readers.grid import Grid
from headstart.tables.schema import Kind, TableSchema

# The names that R, pandas and their readers give to a column of row names.
_ROW_NAMES = {"", "rownames", "row.names", "Unnamed: 0", "...1", "__index_level_0__"}


def with_roles(grid: Grid, options: TableOptions, layout: TableSchema) -> TableSchema:
    """Return a new model's layout with the columns that the flags give a role."""
    time, exposure, weight = (
        None if name is None else grid.header.names[grid.find(name)]
        for name in (options.time, options.exposure, options.weight)
    )
    groups = tuple(grid.header.names[grid.usable(at)] for at in sorted(chosen(grid, options.group)))
    return replace(layout, time=time, exposure=exposure, groups=groups, weight=weight)


def with_known_roles(grid: Grid, options: TableOptions, known: TableSchema) -> TableSchema:
    """Check the flags against an existing model. Only weights can be brought in later."""
    for flag, given, own in (
        ("--time", options.time, known.time),
        ("--exposure", options.exposure, known.exposure),
    ):
        if same_column(flag, given, own) != own:
            raise too_late(flag)
    if options.group and chosen(grid, options.group) != chosen(grid, known.groups):
        raise too_late("--group")
    if options.weight is None:
        return known
    weight = grid.header.names[grid.find(options.weight)]
    if Header(known.named("number", "date", "category", "empty")).positions(weight):
        raise too_late(f"--weight {quoted(weight)}")
    return replace(known, weight=weight)


def check_roles(grid: Grid, options: TableOptions, layout: TableSchema, target: str) -> None:
    """Refuse a column that has two roles, and flags that contradict each other."""
    named = [
        *(("--task", layout.task), ("--target", target), ("--time", layout.time)),
        *(("--exposure", layout.exposure), ("--weight", layout.weight)),
        *(("--group", name) for name in layout.groups),
    ]
    flags: dict[int, str] = {}
    for flag, name in named:
        if name is not None and flags.setdefault(grid.find(name), flag) != flag:
            raise InputError(f"{flags[grid.find(name)]} and {flag} name the same column")
    for at in sorted(chosen(grid, options.ignore) & flags.keys()):
        if flags[at] in ("--exposure", "--group"):
            raise InputError(f"{flags[at]} and --ignore name the same column")
    if (options.family or options.exposure) and (
        options.kind == "classification" or options.classes or layout.classes
    ):
        raise InputError("--family and --exposure are for a target of numbers, not of classes")
    if options.season and layout.time is None:
        raise InputError("--season needs --time")
    if layout.time and options.order_by and grid.find(options.order_by) != grid.find(layout.time):
        raise InputError("rows are learned in the order of --time: drop --order-by")


def including_roles(options: TableOptions, layout: TableSchema) -> TableOptions:
    """Return options under which the exposure and the groups are read like features."""
    needed = (*layout.groups, *filter(None, [layout.exposure]))
    features = (*options.features, *needed) if options.features else ()
    return replace(options, features=features, category=(*options.category, *layout.groups))


def new_features(grid: Grid, options: TableOptions, taken: Sequence[int]) -> list[ColumnReader]:
    """Return a reader for each named column that is not `taken` as task or target."""
    wanted = chosen(grid, options.features)
    ignored, categories = chosen(grid, options.ignore), chosen(grid, options.category)
    variables = [name for name, group in grid.groups.items() if not {*group} <= {*taken, *ignored}]
    if len(variables) > 1 and not wanted:
        raise InputError(f"{grid.label} holds {listed(variables)}: choose with --features")
    readers: dict[str, ColumnReader] = {}
    for position, name in enumerate(grid.header.names):
        if position in taken or not name:
            continue
        reader = ColumnReader(grid, position, _distinct_name(grid.header, position), options)
        if position in ignored or (wanted and position not in wanted):
            reader.kind, reader.remark = "ignored", "as asked"
        elif position in grid.faults:
            raise InputError(f"{grid.faults[position]}. Or leave it out with --ignore")
        elif position in grid.nested:
            reader.kind, reader.remark = "ignored", "lists, records or bytes"
        elif position in categories:
            reader.kind, reader.remark = "category", "as asked"
        elif name in _ROW_NAMES:
            reader.kind, reader.remark = "ignored", "row names"
        readers[reader.name] = reader
    return list(readers.values())


def known_features(grid: Grid, options: FileOptions, known: TableSchema) -> list[ColumnReader]:
    """Return a reader for each of the model's features that the table has."""
    header = Header(_distinct_name(grid.header, at) for at in range(len(grid.header.names)))
    if lacking := header.lacks(known.named("number", "date", "category")):
        raise header.no_such(lacking, grid.label)
    readers = []
    for column in known.columns:
        if column.kind != "ignored" and header.positions(column.name):
            position = grid.usable(header.find(column.name, grid.label))
            reader = ColumnReader(grid, position, column.name, options)
            reader.recall(column)
            # An estimator turns dates into days, and does not remember that it did.
            reader.may_be_dates = known.target is None and column.kind == "number"
            readers.append(reader)
    return readers


def check_flags(grid: Grid, options: TableOptions, known: TableSchema) -> None:
    """Refuse flags that ask an existing model to read its columns in another way."""
    kinds: dict[int, Kind] = {
        at: column.kind for column in known.columns for at in grid.header.positions(column.name)
    }
    flags: tuple[tuple[str, Sequence[str], set[Kind]], ...] = (
        ("--ignore", options.ignore, {"ignored", "empty"}),
        ("--category", options.category, {"category", "empty"}),
    )
    for flag, names, allowed in flags:
        for at in sorted(chosen(grid, names) & kinds.keys()):
            if kinds[at] not in allowed:
                raise too_late(f"{flag} {quoted(grid.header.names[at])}")
    if wanted := chosen(grid, options.features):
        wanted -= chosen(grid, [*filter(None, [known.time, known.weight])])
        used = {at for at, kind in kinds.items() if kind != "ignored"}
        if not used <= wanted <= kinds.keys():
            raise too_late("--features")
    if options.kind and (options.kind == "classification") != bool(known.classes):
        raise too_late(f"--kind {options.kind}")
    if not set(options.classes) <= set(map(str, known.classes)):
        raise too_late("--classes")


def apply_flags(readers: Sequence[ColumnReader], grid: Grid, options: TableOptions) -> None:
    """Let the flags decide for columns that were empty in all earlier tables."""
    ignored, categories = chosen(grid, options.ignore), chosen(grid, options.category)
    for reader in readers:
        if reader.kind == "empty" and reader.position in ignored | categories:
            reader.kind = "ignored" if reader.position in ignored else "category"


def same_column(flag: str, given: str | None, remembered: str | None) -> str | None:
    """Return the model's name for the task or the target, which a flag may repeat."""
    if given and remembered and not Header([remembered]).positions(given):
        raise InputError(
            f"this model's {flag} is {quoted(remembered)}, not {quoted(given)}: "
            "rename the column, or start another model"
        )
    return remembered or given


def first_copies(names: Sequence[str]) -> list[str]:
    """Return `names` without the numbered repeats, which no header spells out."""
    present = set(names)
    return [name for name in names if name.rpartition(" (")[0] not in present]


def too_late(flag: str) -> InputError:
    return InputError(f"{flag} differs from how this model was started: drop it, or start another")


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
