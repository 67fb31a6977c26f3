"""The few pieces of HTML that a report is made of. Each escapes the text that it is given."""

import io
import re
import warnings
from collections.abc import Container, Iterable, Sequence
from html import escape
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

_SVG_METADATA = ("Creator", "Date", "Format", "Type")


class Html(str):
    """Text that is already markup."""


def tag(name: str, *children: str, css: str = "") -> Html:
    inner = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    attribute = f' class="{css}"' if css else ""
    return Html(f"<{name}{attribute}>{inner}</{name}>\n")


def box(css: str, paragraphs: Iterable[str]) -> Html:
    return tag("div", *(tag("p", text) for text in paragraphs), css=css)


def folded(title: str, *children: str) -> Html:
    return tag("details", tag("summary", title), *children)


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Container[int] = ()
) -> Html:
    def line(cells: Sequence[str], name: str) -> Html:
        return tag(
            "tr", *(tag(name, c, css="number" * (i in numeric)) for i, c in enumerate(cells))
        )

    lines = [line(header, "th"), *(line(row, "td") for row in rows)]
    return tag("div", tag("table", *lines), css="scroll")


def chart(figure: Figure) -> Html:
    """Inline SVG whose labels are real text."""
    drawing = io.StringIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pmwal"}),
        warnings.catch_warnings(),
    ):
        # The browser draws the text, with fonts that Matplotlib does not know.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(drawing, format="svg", metadata=dict.fromkeys(_SVG_METADATA))
    body = drawing.getvalue().partition("<svg")[2]
    # HTML knows SVG's namespaces, and without their addresses the file names no host at all.
    body = re.sub(r' xmlns(:xlink)?="[^"]*"', "", body, count=2)
    label = escape(figure.get_suptitle())
    return tag("figure", Html(f'<svg role="img" aria-label="{label}"{body}'))


def page(title: str, *children: str) -> str:
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"{tag('title', title)}<style>\n{style}</style>\n</head>\n"
        f"<body>\n{tag('main', tag('h1', title), *children)}</body>\n</html>\n"
    )
