"""Read the files of Stata, SPSS and SAS."""

import io

import polars as pl

from headstart.errors import InputError, MissingExtraError
from headstart.tables.columns import label
from headstart.tables.names import listed, quoted
from headstart.tables.readers.grid import Grid, grid_of
from headstart.tables.readers.source import TableSource

PACKAGES = {"dta": "Stata", "sav": "SPSS", "sas7bdat": "SAS", "xport": "SAS"}


def open_statistical(source: TableSource) -> Grid:
    """Open the file. Codes are read as their labels, in columns where every one has a label."""
    package = PACKAGES[source.format]
    try:
        import pyreadstat
    except ImportError as error:
        raise MissingExtraError(f"Reading {package} files", "stats") from error
    with source.open() as stream:
        data = io.BytesIO(stream.read())
    try:
        frame, about = getattr(pyreadstat, f"read_{source.format}")(data, output_format="polars")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(f"{source.label} cannot be read as a {package} file: {error}") from error
    notes = {}
    for name, labels in about.variable_value_labels.items():
        codes = frame[name].drop_nulls().unique().to_list()
        texts = {code: labels[code] for code in codes if code in labels}
        if len(texts) == len(codes):
            frame = frame.with_columns(pl.col(name).replace_strict(texts, return_dtype=pl.String))
        elif texts:
            meanings = listed([f"{label(code)} = {text}" for code, text in sorted(texts.items())])
            notes[name] = f"column {quoted(name)} is read by its codes, with those of {meanings}"
    return grid_of(source.label, frame.lazy(), notes=notes)
