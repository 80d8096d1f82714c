"""Tables as a Word document."""

import io
from collections.abc import Sequence
from typing import Any

from bayessem.common.errors import from_extra
from bayessem.show.apa import ITALIC, ApaTable, column_shares
from bayessem.show.document import Grid


def word_document(tables: Sequence[ApaTable]) -> bytes:
    """Each table with a title gets its number, a page of its own and its note."""
    docx = from_extra("docx", "word", "A Word table")
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    style, page = document.styles["Normal"], document.sections[0]
    style.font.name, style.font.size = "Times New Roman", docx.shared.Pt(10)
    style.paragraph_format.space_before = style.paragraph_format.space_after = docx.shared.Pt(1)
    page.left_margin = page.right_margin = docx.shared.Inches(1)

    def paragraph(*runs: tuple[str, str]) -> Any:
        added = document.add_paragraph()
        added.paragraph_format.space_before = added.paragraph_format.space_after = docx.shared.Pt(6)
        for text, face in runs:
            font = added.add_run(text).font
            font.size, font.bold, font.italic = docx.shared.Pt(12), face == "bold", face == "italic"
        return added

    for number, table in enumerate(tables, 1):
        if table.title:
            paragraph((f"Table {number}", "bold")).paragraph_format.page_break_before = number > 1
            paragraph((table.title, "italic"))
        _add_grid(docx, document, table.grid, page.page_width - page.left_margin - page.right_margin)
        if table.note:
            paragraph(("Note. ", "italic"), (table.note, "plain"))
    content = io.BytesIO()
    document.save(content)  # an archive that fails on disk fails again when it is collected
    return content.getvalue()


def _add_grid(docx: Any, document: Any, grid: Grid, room: int) -> None:
    """Draw rules above and below the headings and at the foot. The headings repeat on each page."""

    def element(markup: str) -> Any:
        return docx.oxml.parse_xml(markup.replace(">", f" {docx.oxml.ns.nsdecls('w')}>", 1))

    table, lines = document.add_table(0, len(grid.header)), [grid.header, *grid.rows]
    table.autofit = False
    for column, share in zip(table.columns, column_shares(grid), strict=True):
        column.width = int(share * room)
    for number, texts in enumerate(lines):
        cells = table.add_row().cells
        if isinstance(texts, str):
            heading = cells[0].merge(cells[-1]).paragraphs[0]
            heading.add_run(texts).italic = heading.paragraph_format.keep_with_next = True
            continue
        sides = {len(lines) - 1: ["bottom"], 0: ["top", "bottom"]}.get(number, [])
        rules = "".join(f'<w:{side} w:val="single" w:sz="6"/>' for side in sides)
        for cell, text, side in zip(cells, texts, grid.align, strict=True):
            cell.paragraphs[0].add_run(text).italic = not number and text in ITALIC
            if side == ">":
                cell.paragraphs[0].alignment = docx.enum.text.WD_ALIGN_PARAGRAPH.RIGHT
            if rules:  # python-docx has no API for borders or for repeated headings
                cell._tc.get_or_add_tcPr().append(element(f"<w:tcBorders>{rules}</w:tcBorders>"))
    table.rows[0]._tr.get_or_add_trPr().append(element("<w:tblHeader></w:tblHeader>"))
