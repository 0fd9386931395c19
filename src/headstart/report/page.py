"""One HTML file that holds everything: styles, text, and plots as inline SVG."""

import io
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Protocol, Self

import matplotlib.style
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from headstart._utils.replacing import replacing
from headstart.report.words import Answer, Table, figure, less_or_more, visible

# At this size a plot's text is as legible on a phone as in a column of a wide page.
_INCHES = (4.5, 3.2)
_STYLE = {"svg.fonttype": "none", "font.size": 10, "text.color": "#1c2530"}


class Plot(Protocol):
    def __call__(self, *, ax: Axes) -> object: ...


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    plot: Plot


@dataclass(frozen=True)
class Change:
    """A large figure, and the words under it. `tone` is "good", "bad" or "unclear"."""

    amount: str
    words: str
    tone: str

    @classmethod
    def of(cls, saved: float, clear: bool, words: str) -> Self:
        tone = "unclear" if not clear else "good" if saved > 0 else "bad"
        return cls(less_or_more(saved), words, tone)


@dataclass(frozen=True)
class Tile:
    title: str
    changes: Sequence[Change]
    footnote: str


@dataclass(frozen=True, kw_only=True)
class Section:
    """One job's part of a page: the answer first, then pictures, figures and small print."""

    name: str
    subject: str
    answer: Answer
    tiles: Sequence[Tile] = ()
    key: str = ""
    pictures: Sequence[Picture] = ()
    table: Table | None = None
    further_tables: Sequence[Table] = ()
    notes: Sequence[str] = ()


def write_page(path: str | os.PathLike[str], sections: Sequence[Section]) -> None:
    """Write the page to `path`, which changes only if all goes well."""
    templates = Environment(
        loader=PackageLoader("headstart.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    html = templates.get_template("page.html").render(
        sections=sections, version=version("headstart"), svg=_svg
    )
    with replacing(path) as file:
        file.write(html.encode())


def _as_text(value: object) -> object:
    if isinstance(value, Markup):
        return value
    if isinstance(value, float):
        return figure(value)
    return f"{value:,}" if isinstance(value, int) else visible(str(value), 2000)


def _svg(plot: Plot, salt: str) -> Markup:
    """Draw a plot. `salt` keeps its ids apart from those of the page's other plots."""
    text = io.StringIO()
    look = matplotlib.style.context(["default", {**_STYLE, "svg.hashsalt": salt}])
    with look, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser has its own fonts
        drawing = Figure(_INCHES, layout="constrained")
        plot(ax=drawing.subplots())
        drawing.savefig(text, format="svg", transparent=True)
    # Matplotlib has escaped all text, so only its own tags can match.
    body = text.getvalue().partition("</metadata>")[2]
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    width, height = (72 * inches for inches in _INCHES)
    return Markup(f'<svg viewBox="0 0 {width:g} {height:g}">{body}')
