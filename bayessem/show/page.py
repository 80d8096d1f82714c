"""Sections of text, tables and pictures as one HTML page, with no script and nothing to fetch."""

import io
import warnings
from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import count
from typing import TYPE_CHECKING

import pandas as pd

from bayessem.show.colours import BLUE, VERMILION
from bayessem.show.document import Element, Grid, as_html
from bayessem.show.frames import with_signs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE = f"""
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: white; max-width: 60rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word; }}
h1 {{ font-size: 1.7em; line-height: 1.2; }}
h2 {{ font-size: 1.25em; margin-top: 2em; border-bottom: 1px solid #ccc; break-after: avoid; }}
nav {{ display: flex; flex-wrap: wrap; gap: 0 1.2em; }}
a {{ color: {BLUE}; }}
pre {{ white-space: pre-wrap; background: #f5f5f5; padding: 0.6em 1em; margin-left: 0 !important; font-size: 0.9em; }}
figure {{ margin: 1.5em 0; }}
.scrolls {{ overflow-x: auto; }}
figcaption {{ margin: 0.4em 0; color: #333; break-after: avoid; break-inside: avoid; }}
.picture {{ break-inside: avoid; }}
.picture img, .picture svg {{ display: block; max-width: 100%; max-height: 50rem; height: auto; margin: auto; }}
table {{ border-collapse: collapse; font-size: 0.88em; line-height: 1.3; font-variant-numeric: tabular-nums;
  border-block: 1.5px solid #333; }}
thead th {{ border-bottom: 1px solid #333; vertical-align: bottom; }}
tbody th {{ padding: 0.5em 0.6em 0.1em; font-style: italic; }}
td {{ vertical-align: top; }}
thead th, td[style*="right"] {{ white-space: nowrap; }}
td:first-child {{ min-width: 8em; }}
tr {{ break-inside: avoid; }}
tr:has(th) {{ break-after: avoid; }}
.callout {{ border-left: 4px solid {BLUE}; background: #f3f8fb; padding: 0.5em 1em; margin: 0.5em 0; }}
.callout.grave {{ border-color: {VERMILION}; background: #fdf4ee; font-weight: 600; }}
@media (max-width: 40rem) {{
  body {{ margin-top: 1rem; padding: 0 0.7rem; }}
  td:first-child, thead th:first-child {{ position: sticky; left: 0; background: white; max-width: 42vw; }}
  figure td:not(:first-child) {{ white-space: nowrap; }}
  .picture img {{ min-width: 30rem; }}
  .picture svg {{ max-width: none !important; max-height: none; }}
}}
@page {{ margin: 18mm; @bottom-center {{ content: counter(page); font: 9pt sans-serif; }} }}
@media print {{
  body {{ font-size: 9.5pt; margin: 0; padding: 0; max-width: none; }}
  nav {{ display: none; }}
  .scrolls {{ overflow: visible; }}
  .picture img, .picture svg {{ max-height: 14cm; }}
}}
"""


@dataclass(frozen=True, slots=True)
class Callout:
    text: str
    grave: bool = False


@dataclass(frozen=True, slots=True)
class Exhibit:
    """A numbered table: its figures under a `name` for export, and the `grid` that shows them."""

    name: str
    caption: str
    frame: pd.DataFrame
    grid: Grid


@dataclass(frozen=True, slots=True)
class Picture:
    """`markup` is trusted HTML."""

    caption: str
    markup: str


type Part = Element | Callout | Exhibit | Picture


@dataclass(frozen=True, slots=True)
class Section:
    heading: str
    parts: Sequence[Part]


def picture_of(figure: "Figure", caption: str) -> Picture:
    """Close the figure. As an image, its ids and styles stay out of the page, and its text stays text."""
    import matplotlib.pyplot as plt

    buffer = io.BytesIO()
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bayessem"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in fonts of its own
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    plt.close(figure)
    source = f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
    return Picture(caption, f'<img alt="{escape(caption.partition(". ")[0])}" src="{source}">')


def page_of(title: str, sections: Sequence[Section]) -> str:
    tables, figures = count(1), count(1)
    links = "".join(f'<a href="#section-{k}">{escape(section.heading)}</a>' for k, section in enumerate(sections))
    body = "\n".join(
        f'<section id="section-{k}"><h2>{escape(section.heading)}</h2>\n'
        + "\n".join(_markup(part, tables, figures) for part in section.parts)
        + "</section>"
        for k, section in enumerate(sections)
    )
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{escape(title)}</h1><nav>{links}</nav>\n<main>{body}</main></body></html>\n"
    )


def _markup(part: Part, tables: Iterator[int], figures: Iterator[int]) -> str:
    match part:
        case Callout(text, grave):
            return f'<p class="{"callout grave" if grave else "callout"}">{escape(text)}</p>'
        case Exhibit(_, caption, _, grid):
            marked, legend = with_signs(grid)
            label = f"<figcaption><b>Table {next(tables)}.</b> {escape(caption)} {legend}</figcaption>"
            return f'<figure>{label}<div class="scrolls" tabindex="0">{as_html([marked])}</div></figure>'
        case Picture(caption, markup):
            label = f"<figcaption><b>Figure {next(figures)}.</b> {escape(caption)}</figcaption>"
            return f'<figure class="picture"><div class="scrolls" tabindex="0">{markup}</div>{label}</figure>'
    return f'<div class="scrolls">{as_html([part])}</div>' if isinstance(part, Grid) else as_html([part])
