"""The look that all plots share."""

from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from headstart.report.words import visible

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, PINK, SKY, RED = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
)
GREY = "#8a929c"
COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
_NUMBER = "{x:,g}"
_DASHES = ("-", "--", ":", "-.")


def prepared(ax: Axes | None, x_label: str, y_label: str) -> Axes:
    """Return `ax`, or pyplot's current axis, with labels and a light frame."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.gca()
    ax.set(xlabel=literal(x_label, 60), ylabel=literal(y_label, 40), axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(_NUMBER)  # the default's "1e9" in the corner would hit the legend
    ax.grid(axis="y", color="#e8ebee")
    return ax


def literal(text: object, longest: int = 24) -> str:
    """Return a user's text so that matplotlib draws it as it is, and never as maths."""
    return visible(str(text), longest).replace("$", r"\$")


def line_styles(names: Iterable[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each name with its line's style. The first stands out."""
    for i, (name, colour, dashes) in enumerate(zip(names, cycle(COLOURS), cycle(_DASHES))):
        first = i == 0
        yield (
            name,
            {"color": colour, "ls": dashes, "lw": 2.4 if first else 1.7, "zorder": 2 + first},
        )


def legend_above(ax: Axes, n_columns: int = 3, size: str = "small") -> None:
    n_entries = len(ax.get_legend_handles_labels()[0])
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2 if n_entries == 4 else n_columns,
        frameon=False,
        fontsize=size,
        borderaxespad=0.2,
        borderpad=0,
        columnspacing=1.2,
        handlelength=1.8,
    )


def scale_y(ax: Axes) -> None:
    """Give positive lines a log scale if their range is wide, and else show 0 if it is near."""
    low, high = ax.dataLim.intervaly
    if 0 < 20 * low < high:
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        ax.yaxis.set_major_formatter(_NUMBER)
        ax.yaxis.set_minor_locator(NullLocator())
    elif 0 < 2 * low < high:
        ax.set_ylim(bottom=0)
