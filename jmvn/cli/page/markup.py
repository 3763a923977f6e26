"""Building HTML in which any text is escaped, and which needs no other file."""

import base64
import html
import io
from collections.abc import Collection, Iterable
from importlib import resources
from string.templatelib import Template

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from jmvn.io.column_names import escape_controls

# Text stays text, so that the browser supplies any glyph that matplotlib's font lacks.
_SVG_OPTIONS = {"svg.fonttype": "none", "svg.hashsalt": "jmvn"}


def render_html(content: object) -> str:
    """A template's literal parts are markup, a list is concatenated, and all else is escaped.

    >>> render_html(t"<p>{['a & b', t'<br>', '<i>']}</p>")
    '<p>a &amp; b<br>&lt;i&gt;</p>'
    """
    match content:
        case Template():
            return "".join(
                part if isinstance(part, str) else render_html(part.value) for part in content
            )
        case list():
            return "".join(map(render_html, content))
    return html.escape(escape_controls(str(content)))


def build_document(title: str, body: list[Template]) -> Template:
    style = Template(resources.read_text(__name__, "style.css"))
    return t"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
{body}
</body>
</html>
"""


def build_section(heading: str, content: Iterable[Template]) -> Template:
    return t"<section>\n<h2>{heading}</h2>\n{list(content)}</section>\n"


def build_paragraph(*sentences: str, style: str = "") -> Template:
    return t'<p class="{style}">{" ".join(sentences)}</p>\n' if sentences else t""


def build_list(items: Iterable[object]) -> Template:
    return t"<ul>\n{[t'<li>{item}</li>\n' for item in items]}</ul>\n"


def build_table(frame: pd.DataFrame, numeric: Collection[str] = ()) -> Template:
    """A table of formatted cells, whose `numeric` columns are aligned to the right."""
    styles = ["number" if name in numeric else "" for name in frame]
    head = [t'<th class="{style}">{name}</th>' for style, name in zip(styles, frame, strict=True)]
    rows = [
        [t'<td class="{style}">{cell}</td>' for style, cell in zip(styles, row, strict=True)]
        for row in frame.itertuples(index=False)
    ]
    return t"""<div class="table"><table>
<thead><tr>{head}</tr></thead>
<tbody>
{[t"<tr>{row}</tr>\n" for row in rows]}</tbody>
</table></div>
"""


def embed_figure(figure: Figure, caption: str) -> Template:
    """The figure as an image in a data URI. This closes it."""
    buffer = io.BytesIO()
    with plt.rc_context(_SVG_OPTIONS):  # type: ignore[arg-type]
        figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
    plt.close(figure)
    data = base64.b64encode(buffer.getvalue()).decode()
    return t"""<figure>
<img src="data:image/svg+xml;base64,{data}" alt="{caption}">
<figcaption>{caption}</figcaption>
</figure>
"""
