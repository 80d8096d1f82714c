"""What `Model.diagram()` and `Fit.diagram()` return."""

import math
import os
import re
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path

import pandas as pd

from bayessem.data.writing import as_path, write_bytes
from bayessem.diagrams.content import Mark, Panel, panel_of
from bayessem.diagrams.drawing import Drawing, tiled
from bayessem.diagrams.graphviz import rendered
from bayessem.diagrams.layout import drawing_of
from bayessem.errors import BayesSEMError, listing, suggest
from bayessem.spec.table import Table

FORMATS = ("svg", "png", "pdf")
MAX_ARROWS = 1_000


class Diagram:
    """A path diagram. A notebook shows it, and `save` writes it.

    Ellipses are latent and boxes observed. One head is an effect, and two are a covariance. A short arrow from outside
    is an error, labelled with its variance.

    Examples
    --------
    >>> bs.Model("f =~ x1 + b*x2 + x3").diagram().save("factor.png").name
    'factor.png'
    """

    def __init__(self, drawing: Drawing) -> None:
        self._drawing = drawing

    @cached_property
    def svg(self) -> str:
        """The picture as SVG, fit to stand within a page.

        Examples
        --------
        >>> bs.Model("f =~ x1 + b*x2 + x3").diagram().svg[:4]
        '<svg'
        """
        text = '<svg style="max-width:100%;height:auto"' + rendered(self._drawing, "svg").decode().partition("<svg")[2]
        return re.sub(r'<title>.*?</title>\n?|<!--.*?-->\n?|(?<=<g) id="\w+"', "", text)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write SVG, PNG or PDF, as the path's ending says, and return the path.

        Examples
        --------
        >>> bs.Model("y ~ x").diagram().save("model.pdf").name
        'model.pdf'
        """
        path = as_path(path)
        if (form := path.suffix.lower().removeprefix(".")) not in FORMATS:
            raise BayesSEMError(f"'{path}' names no picture format. End it in .svg, .png or .pdf.")
        return write_bytes(path, self.svg.encode() if form == "svg" else rendered(self._drawing, form))

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return "<A path diagram. A notebook shows it, and save('diagram.svg') writes it as SVG, PNG or PDF.>"


def model_diagram(table: Table, unidentified: Collection[str], group: str | None, intercepts: bool) -> Diagram:
    def mark(row: int) -> Mark:
        p = table.parameters[row]
        if row in table.constants:
            return Mark(f"{table.constants[row]:g}", is_fixed=True)
        return Mark(p.label or "", status="unidentified" if p.name in unidentified else "identified")

    return _diagram(table, {row: mark(row) for row in range(len(table.parameters))}, group, intercepts, [])


def fit_diagram(table: Table, summary: pd.DataFrame, what: str, group: str | None, intercepts: bool) -> Diagram:
    """`what` says what the figures of `summary` are. A fixed row that it does not hold shows its value."""
    records, is_assessed = summary.to_dict("index"), "unassessed" not in set(summary["status"])

    def mark(row: int) -> Mark:
        is_fixed, record = row in table.constants, records.get(table.parameters[row].name)
        if record is None:
            return Mark(f"{table.constants[row]:g}" if is_fixed else "", is_fixed=is_fixed)
        if not (width := record["upper"] - record["lower"]) > 1e-9 * abs(record["mean"]):
            return Mark("" if math.isnan(record["mean"]) else f"{record['mean']:.3g}", is_fixed=is_fixed)
        decimals = max(-math.floor(math.log10(width / 3)), 2 if width < 10 else 0)
        form = f"z.{decimals}f" if decimals < 6 and width < 1e6 else ".2e"
        mean, lower, upper = (format(record[key], form) for key in ("mean", "lower", "upper"))
        return Mark(mean, f"[{lower}, {upper}]", record["status"] if is_assessed else "identified", is_fixed)

    notes = [what + " Identification was not assessed." * (not is_assessed)]
    return _diagram(table, {row: mark(row) for row in range(len(table.parameters))}, group, intercepts, notes)


def _diagram(table: Table, marks: Mapping[int, Mark], group: str | None, intercepts: bool, notes: list[str]) -> Diagram:
    groups = list(dict.fromkeys(block.group for block in table.blocks if block.group is not None))
    if group is not None and str(group) not in groups:
        advice = f"The groups are {listing(groups)}." if groups else "This model has none, so leave group= out."
        raise BayesSEMError(f"There is no group '{group}'.{suggest(str(group), groups)} {advice}")
    numbers = [k for k, block in enumerate(table.blocks) if group is None or block.group == str(group)]
    marks = {**marks, **{row: Mark(f"● {p.slope}") for row, p in table.slopes}}
    panels = [panel_of(table.core.given_slopes, number, marks, intercepts) for number in numbers]
    if sum(len(panel.paths) + len(panel.covariances) for panel in panels) > MAX_ARROWS:
        raise BayesSEMError(f"The diagram would have over {MAX_ARROWS:,} arrows, the limit. Draw one group, or a part.")
    drawings = list(map(drawing_of, panels))
    levels = batched(drawings, table.depth)
    stacks = [tiled([[own] for own in reversed(stack)]) for stack in levels] if table.has_levels else drawings
    whole = tiled(list(batched(stacks, 2)))
    notes = [
        *notes,
        *_legend(table, panels),
        *["Parameters under small-variance priors are left out."] * bool(table.small_rows),
    ]
    if notes:
        whole.caption(textwrap.wrap(" ".join(notes), max(int(whole.extent.half.real / 2.3), 45)), 8.5, side=-1)
    return Diagram(whole)


def _legend(table: Table, panels: Sequence[Panel]) -> Iterator[str]:
    variables = [variable for panel in panels for variable in panel.variables]
    marks = [link.mark for panel in panels for link in (*panel.paths, *panel.covariances)]
    marks += [mark for variable in variables for mark in (variable.variance, variable.intercept) if mark]
    statuses = {mark.status for mark in marks}
    for applies, text in (
        (any(mark.is_fixed for mark in marks), "Dashed: fixed."),
        (any(variable.form == "ordinal" for variable in variables), "Rounded box: ordinal."),
        (any(len(block.covariates) > 1 for block in table.blocks), "Covariates may covary freely."),
        (bool(table.slopes), "●\u00a0Random slope."),
        ("unidentified" in statuses, "†\u00a0Not identified."),
        ("ambiguous" in statuses, "§\u00a0Ambiguous: another solution fits as well."),
        ("weak" in statuses, "‡\u00a0Weakly identified."),
    ):
        yield from [text] * applies
