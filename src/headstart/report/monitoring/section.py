"""The part of a report that shows a `TableCheck`, beside the model's earlier tables."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from headstart._utils.words import counted
from headstart.predict.monitoring.errors import LEVEL
from headstart.predict.monitoring.records import TableCheck
from headstart.report.axes import BLUE, GREY, RED, legend_above, prepared, scale_y
from headstart.report.monitoring.verdict import answer, figures, findings
from headstart.report.page import Change, Picture, Section, Tile
from headstart.report.words import Table

Tables = Sequence[Mapping[str, Any]]

_MOST_LISTED = 12
_KEY = (
    "Bias is the mean of target minus prediction. The usual figure is the median over the last 20 "
    "ordinary tables or, without any, what the model expected."
)


def monitoring_section(check: TableCheck, tables: Tables, source: str) -> Section:
    """`tables` is the model's history, which ends with this table. `source` names it."""
    verdict, metric = answer(check), check.metric or "error"
    tone = "bad" if check.is_far_off else "unclear"
    pictures = [
        Picture(
            "Error, table by table",
            "Each table was predicted before it was learned. The last point is this one.",
            partial(_plot_history, tables, "error", metric),
        )
    ]
    if check.coverage is not None:
        caption = f"The share of each table's targets within their {LEVEL:.0%} intervals."
        plot = partial(_plot_history, tables, "coverage", "coverage")
        pictures.append(Picture("Coverage, table by table", caption, plot))
    keys = ["name", "n_rows", "error", "bias"]
    rows = [
        ["" if table[key] is None else table[key] for key in keys]
        + ["far off" * table["is_far_off"]]
        for table in reversed(tables[-_MOST_LISTED:])
    ]
    return Section(
        name="Monitoring",
        subject=f"{counted(check.n_rows, 'row')} in {source}",
        answer=verdict,
        tiles=[
            Tile(
                name[0].upper() + name[1:], [Change(own, "in this table", tone)], f"Usual: {usual}"
            )
            for name, own, usual in figures(check)
        ],
        key=_KEY,
        pictures=pictures,
        table=Table("The latest table is first.", ["table", "rows", metric, "bias", ""], rows),
        notes=list(findings(check)),
    )


def _plot_history(tables: Tables, key: str, label: str, *, ax: Axes) -> None:
    prepared(ax, "table", label)
    points = [(k, table) for k, table in enumerate(tables, 1) if table[key] is not None]
    ax.plot(*zip(*((k, x[key]) for k, x in points), strict=True), color=BLUE, marker="o", ms=3)
    if far := [(k, table[key]) for k, table in points if table["is_far_off"]]:
        ax.plot(*zip(*far, strict=True), "X", color=RED, ms=8, label="far off")
        legend_above(ax)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if key == "coverage":
        ax.axhline(LEVEL, color=GREY, ls="--")
        ax.set_ylim(-0.03, 1.03)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        scale_y(ax)
