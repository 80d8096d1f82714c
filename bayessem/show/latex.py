"""Tables as LaTeX."""

import re
from collections.abc import Iterator, Sequence

from bayessem.show.apa import ITALIC, ApaTable, column_shares
from bayessem.show.document import Grid
from bayessem.show.spelling import latex_escaped

_PREAMBLE = r"""\documentclass[11pt]{article}
\usepackage[T1]{fontenc}
\usepackage{lmodern, array, booktabs, longtable}
\usepackage[margin=1in]{geometry}
\setlength{\parindent}{0pt}
\setlength{\tabcolsep}{3pt}
\begin{document}
"""


def _line(cells: Sequence[str] | str, width: int, is_header: bool = False) -> str:
    if isinstance(cells, str):
        return rf"\multicolumn{{{width}}}{{l}}{{\textit{{{latex_escaped(cells)}}}}} \\*"
    texts = (f"${cell}$" if re.fullmatch(r"-[\d.]+", cell) else latex_escaped(cell) for cell in cells)
    return " & ".join(rf"\textit{{{text}}}" if is_header and text in ITALIC else text for text in texts) + r" \\"


def tabular(grid: Grid) -> str:
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{tabular}{" + grid.align.replace("<", "l").replace(">", "r") + "}",
        *(r"\toprule", _line(grid.header, 0), r"\midrule", *(_line(row, 0) for row in grid.rows), r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def latex_document(tables: Sequence[ApaTable]) -> str:
    pages = ("\n".join(_page(number, table)) for number, table in enumerate(tables, 1))
    return _PREAMBLE + "\n\\clearpage\n\n".join(pages) + "\n\\end{document}\n"


def _column(side: str, share: float) -> str:
    """Return the format of a column that wraps within this share of the line."""
    ragged = "right" if side == "<" else "left"
    return rf">{{\ragged{ragged}\arraybackslash}}p{{\dimexpr{0.999 * share:.4f}\linewidth-2\tabcolsep}}"


def _page(number: int, table: ApaTable) -> Iterator[str]:
    grid, size = table.grid, len(table.grid.header)
    columns = map(_column, grid.align, column_shares(grid))
    yield rf"\textbf{{Table {number}}}\par\medskip\textit{{{latex_escaped(table.title)}}}"
    yield rf"{{\footnotesize\begin{{longtable}}{{{''.join(columns)}}}"
    yield from (r"\toprule", _line(grid.header, size, is_header=True), r"\midrule\endhead\bottomrule\endfoot")
    yield from (_line(row, size) for row in grid.rows)
    yield r"\end{longtable}}"
    yield rf"{{\small\textit{{Note.}} {latex_escaped(table.note)}\par}}"
