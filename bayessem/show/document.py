"""Paragraphs and tables that render as terminal text or as a notebook's HTML. Users' text stays text in both."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from bayessem.syntax.scanner import display_width

WIDTH = 110


@dataclass(frozen=True, slots=True)
class Paragraph:
    text: str
    strong: bool = False


@dataclass(frozen=True, slots=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True, slots=True)
class Code:
    text: str


@dataclass(frozen=True, slots=True)
class Grid:
    """`align` has "<" or ">" for each column. A row that is one string heads a section."""

    header: Sequence[str]
    align: str
    rows: Sequence[Sequence[str] | str]


type Element = Paragraph | Bullets | Code | Grid
type Document = Sequence[Element]


class Shown(ABC):
    """Prints as its document."""

    @abstractmethod
    def _document(self) -> Document: ...

    def __repr__(self) -> str:
        return as_text(self._document())

    def _repr_html_(self) -> str:
        return as_html(self._document())


def as_text(document: Document) -> str:
    return "\n\n".join(filter(None, map(_text, document)))


def _wrapped(text: str, first: str = "") -> str:
    indent = " " * len(first)
    return textwrap.fill(
        text, WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def _text(element: Element) -> str:
    match element:
        case Paragraph(text):
            return _wrapped(text)
        case Bullets(items):
            return "\n".join(_wrapped(item, "- ") for item in items)
        case Code(text):
            return textwrap.indent(textwrap.dedent(text).strip("\n"), "    ")
    return _grid_text(element)


def _grid_text(grid: Grid) -> str:
    rows = [row if isinstance(row, str) else ["  " + row[0], *row[1:]] for row in (grid.header, *grid.rows)]
    columns = zip(*(row for row in rows if not isinstance(row, str)), strict=True)
    widths = [max(map(display_width, column)) for column in columns]

    def padded(cell: str, width: int, side: str) -> str:
        spaces = " " * (width - display_width(cell))
        return cell + spaces if side == "<" else spaces + cell

    lines = [row if isinstance(row, str) else "  ".join(map(padded, row, widths, grid.align)).rstrip() for row in rows]
    return "\n".join(lines)


def as_html(document: Document) -> str:
    """The classes keep a notebook from typesetting a name with dollar signs as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, document))}</div>'


def _html(element: Element) -> str:
    match element:
        case Paragraph(text, strong):
            return f"<p><strong>{escape(text)}</strong></p>" if strong else f"<p>{escape(text)}</p>"
        case Bullets(items):
            return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>" if items else ""
        case Code(text):
            return f'<pre style="margin:0 0 1em 2em">{escape(textwrap.dedent(text).strip())}</pre>'

    def line(row: Sequence[str] | str, tag: str) -> str:
        if isinstance(row, str):
            return f'<tr><th colspan="{len(element.header)}" style="text-align:left">{escape(row)}</th></tr>'
        sides = ("left" if side == "<" else "right" for side in element.align)
        cells = (
            f'<{tag} style="text-align:{side};padding:0.2em 0.6em">{escape(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line(row, "td") for row in element.rows)
    return f"<table><thead>{line(element.header, 'th')}</thead><tbody>{body}</tbody></table>"
