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


def _plain_line(line: Line, printer: _Plain) -> str:
    """Set the pieces side by side, each centred on the tallest."""
    boxes = [
        _grid(piece, printer)
        if isinstance(piece, sympy.MatrixBase)
        else [
            piece.text if isinstance(piece, Spelling) else piece if isinstance(piece, str) else printer.doprint(piece)
        ]
        for piece in line.pieces
    ]
    height, rows = max(map(len, boxes)), []
    for place in range(height):
        places = (place - (height - len(box)) // 2 for box in boxes)
        cells = [
            box[k] if 0 <= k < len(box) else " " * display_width(box[0]) for box, k in zip(boxes, places, strict=True)
        ]
        rows.append("    " + " ".join(cells).replace(" · ", "*").replace(" , ", ", ").rstrip())
    return "\n".join(rows) + "\n" * (height > 1)


def as_text(sheet: Sheet, spellings: Spellings) -> str:
    printer, parts = _Plain(spellings), []
    for item in sheet:
        if isinstance(item, Line):
            parts.append(_plain_line(item, printer))
        else:
            parts.append(f"\n{item.text}" if isinstance(item, Heading) else textwrap.fill(item, WIDTH))
    return "\n".join(parts).replace("\n\n\n", "\n\n").strip("\n")


def as_latex(sheet: Sheet, spellings: Spellings) -> str:
    names = {symbol: f"{{{spelling.tex}}}" for symbol, spelling in spellings.items()}
    printer, rows = _Tex({"mat_str": "pmatrix", "mat_delim": "", "symbol_names": names}), []
    for item in sheet:
        if isinstance(item, Line):
            pieces = (
                p.tex if isinstance(p, Spelling) else _SIGNS.get(p, p) if isinstance(p, str) else printer.doprint(p)
                for p in item.pieces
            )
            rows.append(r"\quad \displaystyle " + " ".join(pieces) + r" \\[0.6em]")
        elif isinstance(item, Heading):
            rows.append(r"\rule{0pt}{1.4em}" + tex_text(item.text).replace(r"\text{", r"\textbf{") + r" \\[0.3em]")
        else:
            rows += [tex_text(line) + r" \\" for line in textwrap.wrap(item, _TEX_WIDTH)]
    return "\\begin{array}{l}\n" + "\n".join(rows) + "\n\\end{array}"
