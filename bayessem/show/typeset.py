"""Sheets of prose and formulas, which render as terminal text or as LaTeX."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from bayessem.show.document import WIDTH
from bayessem.show.spelling import Spelling, tex_text
from bayessem.syntax.scanner import display_width

MOST_LINES = 40
_TEX_WIDTH = 95  # characters of prose in a line of mathematics, which cannot wrap by itself
_SIGNS = {"≠": r"\neq", "±": r"\pm", "·": r"\,", "≤": r"\leq", ",": r",\quad"}

type Spellings = Mapping[Any, Spelling]


@dataclass(frozen=True, slots=True)
class Heading:
    text: str


class Line:
    """A formula: SymPy expressions and matrices, spelled names, and signs such as "=" between them."""

    def __init__(self, *pieces: Any) -> None:
        self.pieces = pieces


type Sheet = Sequence[str | Heading | Line]


def cut_short(lines: Sequence[Line], attribute: str) -> Sheet:
    more = f"The attribute '{attribute}' also holds the other {len(lines) - MOST_LINES:,}."
    return [*lines[:MOST_LINES], more] if len(lines) > MOST_LINES else lines


def fits_a_line(matrix: Any, spellings: Spellings) -> bool:
    is_small = matrix.rows <= MOST_LINES and matrix.cols <= 12 and all(len(e.args) < 12 for e in matrix)
    return is_small and display_width(_grid(matrix, _Plain(spellings))[0]) <= WIDTH - 12


class _Ordered:
    """Puts a sum's negative terms last, as people write 1 - a*b."""

    def _as_ordered_terms(self, expr: Any, order: Any = None) -> list[Any]:
        return sorted(expr.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())


def _decimal(number: Any) -> str | None:
    """Return a fraction that a user typed as a decimal in that form again."""
    return f"{float(number):.15g}" if 10**15 % number.q == 0 else None


class _Plain(_Ordered, StrPrinter):
    def __init__(self, spellings: Spellings) -> None:
        super().__init__()
        self._spellings = spellings

    def _print_Symbol(self, symbol: Any) -> str:  # noqa: N802
        return self._spellings[symbol].text

    def _print_Rational(self, number: Any) -> str:  # noqa: N802
        return _decimal(number) or super()._print_Rational(number)

    def _print_Pow(self, power: Any, rational: bool = False) -> str:  # noqa: N802
        return super()._print_Pow(power, rational).replace("**", "^")


class _Tex(_Ordered, LatexPrinter):
    def _print_Rational(self, number: Any) -> str:  # noqa: N802
        return _decimal(number) or super()._print_Rational(number)


def _grid(matrix: Any, printer: _Plain) -> list[str]:
    cells = [[printer.doprint(entry) for entry in row] for row in matrix.tolist()]
    widths = [max(map(display_width, column)) for column in zip(*cells, strict=True)]
    return [
        f"[ {'  '.join(cell + ' ' * (width - display_width(cell)) for cell, width in zip(row, widths, strict=True))} ]"
        for row in cells
    ]


def _plain_piece(piece: Any, printer: _Plain) -> list[str]:
    """Return the lines of text that one piece of a formula takes."""
    if isinstance(piece, sympy.MatrixBase):
        return _grid(piece, printer)
    if isinstance(piece, Spelling):
        return [piece.text]
    return [piece if isinstance(piece, str) else printer.doprint(piece)]


def _tex_piece(piece: Any, printer: _Tex) -> str:
    if isinstance(piece, Spelling):
        return piece.tex
    return _SIGNS.get(piece, piece) if isinstance(piece, str) else str(printer.doprint(piece))


def _plain_line(line: Line, printer: _Plain) -> str:
    """Set the pieces side by side, each centred on the tallest."""
    boxes = [_plain_piece(piece, printer) for piece in line.pieces]
    height, rows = max(map(len, boxes)), []
    for place in range(height):
        places = (place - (height - len(box)) // 2 for box in boxes)
        cells = [
            box[k] if 0 <= k < len(box) else " " * display_width(box[0]) for box, k in zip(boxes, places, strict=True)
        ]
        rows.append("    " + " ".join(cells).replace(" · ", "*").replace(" , ", ", ").rstrip())
    if height > 1:
        rows.append("")
    return "\n".join(rows)


def as_text(sheet: Sheet, spellings: Spellings) -> str:
    printer, parts = _Plain(spellings), []
    for entry in sheet:
        if isinstance(entry, Line):
            parts.append(_plain_line(entry, printer))
        else:
            parts.append(f"\n{entry.text}" if isinstance(entry, Heading) else textwrap.fill(entry, WIDTH))
    return "\n".join(parts).replace("\n\n\n", "\n\n").strip("\n")


def as_latex(sheet: Sheet, spellings: Spellings) -> str:
    names = {symbol: f"{{{spelling.tex}}}" for symbol, spelling in spellings.items()}
    printer, rows = _Tex({"mat_str": "pmatrix", "mat_delim": "", "symbol_names": names}), []
    for entry in sheet:
        if isinstance(entry, Line):
            pieces = [_tex_piece(piece, printer) for piece in entry.pieces]
            rows.append(r"\quad \displaystyle " + " ".join(pieces) + r" \\[0.6em]")
        elif isinstance(entry, Heading):
            rows.append(r"\rule{0pt}{1.4em}" + tex_text(entry.text).replace(r"\text{", r"\textbf{") + r" \\[0.3em]")
        else:
            rows += [tex_text(line) + r" \\" for line in textwrap.wrap(entry, _TEX_WIDTH)]
    return "\\begin{array}{l}\n" + "\n".join(rows) + "\n\\end{array}"
