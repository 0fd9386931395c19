"""Hand the lines of a CSV file to polars, where they hold nothing that needs a decision."""

import polars as pl

from headstart.tables.formats.grid import names_totals

_LONGEST_LINE = 131_072  # The csv module's limit on a field, which has its own error.


def read_clean_lines(lines: list[str], separator: str, width: int) -> list[pl.Series] | None:
    """Return the cells as the csv module reads them, or None unless each line is one full row."""
    if not lines or separator == " " or not separator.isascii():
        return None
    mark = rf"\x{ord(separator):02x}"
    rows = pl.Series(lines, dtype=pl.String).str.strip_suffix("\n").str.strip_suffix("\r")
    # The csv module skips the spaces that a field starts with, and polars skips a byte-order mark.
    field = rf'(?:"(?:[^"]|"")*"|[^" \x{{feff}}{mark}][^"{mark}]*)?'
    unquoted = rows.str.replace_all('"[^"]*"', "") if rows.str.contains('"').any() else rows
    is_clean = (
        rows.str.contains(rf"^{field}(?:{mark}{field})*$")
        & rows.str.contains(rf'[^\s"\x1c-\x1f{mark}]')
        & (unquoted.str.count_matches(separator, literal=True) == width - 1)
        & (rows.str.len_bytes() < _LONGEST_LINE)
    )
    if not is_clean.all():
        return None
    frame = pl.read_csv(
        rows.str.join("\n").cast(pl.Binary).item() + b"\n",
        has_header=False,
        separator=separator,
        schema={str(at): pl.String for at in range(width)},
    ).fill_null("")
    if frame.height != len(lines) or names_totals(frame.row(-1)):
        return None
    return [column.alias("") for column in frame.get_columns()]
