"""What `Model.diagram()` and `Fit.diagram()` return."""

import math
import os
import re
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Any

import pandas as pd

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.data.writing import as_path, write_bytes
from bayessem.diagrams.classes import ClassDrawing, over_classes
from bayessem.diagrams.content import Mark, Panel, panel_of
from bayessem.diagrams.drawing import Drawing, tiled
from bayessem.diagrams.graphviz import as_dot, rendered
from bayessem.diagrams.layout import drawing_of
from bayessem.diagrams.options import DiagramOptions, read_options
from bayessem.diagrams.tikz import as_tikz
from bayessem.diagrams.time import legend_of_time, with_time
from bayessem.likelihoods.layout import layouts_of
from bayessem.likelihoods.simulated_classes import in_any_class
from bayessem.show.colours import MEANINGS
from bayessem.show.spelling import in_greek
from bayessem.spec.description.classes.shares import Share
from bayessem.spec.description.table import Node, Table

type Shares = Mapping[Share, float]

MAX_ARROWS = 1_000
PAGE_WIDTH = 620  # points, within which two groups stand side by side
SALIENT = 0.5  # of an item's largest exploratory loading, under which another is drawn faint


class Diagram:
    """A path diagram. A notebook shows it, and `save` writes it.

    Ellipses are latent and boxes observed. One head is an effect, and two are a covariance. A short arrow from outside
    is an error, labelled with its variance. `Model.diagram` and `Fit.diagram` take these options.

    Other Parameters
    ----------------
    direction
        The way that causes, or time, run: `"right"`, `"down"`, `"left"` or `"up"`.
    positions
        Maps variables to `(x, y)` in inches, with y upwards. A factor takes its indicators along.
    labels
        Maps variables, or parameters' labels, to the text to show.
    indicators, variances, intervals
        False hides them.
    intercepts
        True shows those of observed variables. Latent means show wherever they are not 0.
    verdict
        False leaves unmarked what is unidentified or weak, as for an exercise.
    group
        Draws this group alone.

    Attributes
    ----------
    positions
        Where each variable stands, as a start for your own.

    Examples
    --------
    >>> bs.Model("f =~ x1 + b*x2 + x3").diagram().save("factor.png").name
    'factor.png'
    """

    def __init__(self, drawing: Drawing) -> None:
        self._drawing = drawing
        self.positions = {name: (round(float(x), 2), round(float(y), 2)) for name, (x, y) in drawing.positions.items()}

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

    @property
    def tikz(self) -> str:
        """The picture as a `tikzpicture` for LaTeX.

        Examples
        --------
        >>> r"$\\gamma$" in bs.Model("y ~ gamma*x").diagram().tikz
        True
        """
        return as_tikz(self._drawing)

    @property
    def dot(self) -> str:
        """The variables and arrows in Graphviz's DOT language. Each variance is a loop.

        Examples
        --------
        >>> bs.Model("y ~ x").diagram().dot.count("->")
        2
        """
        return as_dot(self._drawing)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write SVG, PNG, PDF, TikZ (`.tex`) or DOT, as the path's ending says, and return the path.

        Examples
        --------
        >>> bs.Model("y ~ x").diagram().save("model.pdf").name
        'model.pdf'
        """
        path = as_path(path)
        form = path.suffix.lower().removeprefix(".")
        if form in ("png", "pdf"):
            return write_bytes(path, rendered(self._drawing, form))
        if form not in ("svg", "tex", "tikz", "dot", "gv"):
            raise BayesSEMError(f"'{path}' names no picture format. End it in .svg, .png, .pdf, .tex or .dot.")
        if form == "svg":
            return write_bytes(path, self.svg.encode())
        return write_bytes(path, (self.dot if form in ("dot", "gv") else self.tikz).encode())

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return "<A path diagram. A notebook shows it, and save('diagram.svg') writes it as SVG, PNG or PDF.>"


def options_for(table: Table, given: Mapping[str, Any]) -> DiagramOptions:
    variables = list(dict.fromkeys(node.name for node in table.paths_to))
    variables += [variable.name for variable in table.class_variables]
    return read_options(given, variables, [p.label for p in table.parameters if p.label])


def model_diagram(table: Table, unidentified: Collection[str], options: DiagramOptions) -> Diagram:
    def mark(row: int) -> Mark:
        p = table.parameters[row]
        if row in table.constants:
            return Mark(f"{table.constants[row]:g}", is_fixed=True)
        text = options.labels.get(p.label, in_greek(p.label)) if p.label else ""
        return Mark(text, status="unidentified" if p.name in unidentified else "identified")

    return _diagram(table, {row: mark(row) for row in range(len(table.parameters))}, options, [], {})


def fit_diagram(table: Table, summary: pd.DataFrame, means: str, interval: str, options: DiagramOptions) -> Diagram:
    """`means` and `interval` say what the figures of `summary` are. A fixed row that it lacks shows its value."""
    records, is_assessed = summary.to_dict("index"), "unassessed" not in set(summary["status"])
    faint = _faint_loadings(table, summary["mean"])

    def mark(row: int) -> Mark:
        name, is_fixed = table.parameters[row].name, row in table.constants
        if name not in records or name in faint:
            return Mark(f"{table.constants[row]:g}" if is_fixed else "", is_fixed=is_fixed, is_faint=name in faint)
        record = records[name]
        width = record["upper"] - record["lower"]
        if not width > 1e-9 * abs(record["mean"]):
            return Mark("" if math.isnan(record["mean"]) else f"{record['mean']:.3g}", is_fixed=is_fixed)
        decimals = max(-math.floor(math.log10(width / 3)), 2 if width < 10 else 0)
        form = f"z.{decimals}f" if decimals < 6 and width < 1e6 else ".2e"
        mean, lower, upper = (format(record[key], form) for key in ("mean", "lower", "upper"))
        status = record["status"] if is_assessed and options.verdict else "identified"
        return Mark(mean, f"[{lower}, {upper}]" if options.intervals else "", status, is_fixed)

    notes = [f"{means}, with {interval} intervals." if options.intervals else f"{means}."]
    if not is_assessed:
        notes.append("Identification was not assessed.")
    if faint and options.indicators:
        notes.append("Grey: under half of the item's largest loading.")
    shares = {share: records[name]["mean"] for name, share in table.shares.items()}
    if any(share.is_transition for share in shares):
        notes.append("Between class variables: each class's likeliest next one, with its chance.")
    return _diagram(table, {row: mark(row) for row in range(len(table.parameters))}, options, notes, shares)


def _faint_loadings(table: Table, means: pd.Series) -> set[str]:
    """Return the names of the rotated loadings that are small beside their item's largest."""
    sizes: dict[Node, dict[str, float]] = {}
    for factor in table.exploratory:
        for row, path in table.paths_from[factor]:
            if path.op == "=~" and row not in table.constants:
                sizes.setdefault(path.target, {})[path.name] = abs(means[path.name])
    faint = set[str]()
    for of_item in sizes.values():
        faint.update(name for name, size in of_item.items() if size < SALIENT * max(of_item.values()))
    return faint


def _panels(table: Table, marks: Mapping[int, Mark], options: DiagramOptions, shares: Shares) -> list[Panel]:
    groups = [group for group in table.groups if group is not None]
    if options.group is not None and (group := str(options.group)) not in groups:
        advice = f"The groups are {listing(groups)}." if groups else "This model has none, so leave group= out."
        raise BayesSEMError(f"There is no group '{group}'.{suggest(group, groups)} {advice}")
    marks, panels = over_classes(table, marks), []
    for layout in layouts_of(table.core):
        if options.group is not None and layout.blocks[0].group != str(options.group):
            continue
        classes, drawn = ClassDrawing(table, layout.position, marks, shares, options.labels), in_any_class(layout)
        for number in drawn.numbers:
            panel = with_time(panel_of(drawn.table, number, marks, options), table.blocks[number], options.labels)
            panels.append(classes.added_to(panel, number))
    return panels


def _diagram(
    table: Table, marks: Mapping[int, Mark], options: DiagramOptions, notes: list[str], shares: Shares
) -> Diagram:
    panels = _panels(table, marks, options, shares)
    panels = panels if options.indicators else [panel.without(panel.indicators) for panel in panels]
    if sum(len(panel.paths) + len(panel.covariances) for panel in panels) > MAX_ARROWS:
        raise BayesSEMError(f"The diagram would have over {MAX_ARROWS:,} arrows, the limit. Draw one group, or a part.")
    levels = batched((drawing_of(panel, options) for panel in panels), table.depth)
    stacks = [tiled([[level] for level in reversed(stack)]) for stack in levels]
    is_narrow = 4 * max(stack.extent.half.real for stack in stacks) < PAGE_WIDTH
    whole = tiled(list(batched(stacks, 2 if is_narrow or len(stacks) > 3 else 1)))
    if notes := [*notes, *_legend(table, panels)]:
        whole.caption(textwrap.wrap(" ".join(notes), max(int(whole.extent.half.real / 2.3), 45)), 8.5, side=-1)
    return Diagram(whole)


def _legend(table: Table, panels: Sequence[Panel]) -> Iterator[str]:
    variables = [variable for panel in panels for variable in panel.variables]
    marks = [link.mark for panel in panels for link in (*panel.paths, *panel.covariances)]
    marks += [mark for variable in variables for mark in (variable.variance, variable.intercept) if mark]
    statuses, forms = {mark.status for mark in marks}, {variable.form for variable in variables}
    covariates = {name for block in table.blocks for name in block.covariates}
    for applies, text in (
        (any(mark.is_fixed for mark in marks), "Dashed: fixed."),
        ("ordinal" in forms, "Rounded box: ordinal."),
        ("composite" in forms, "Hexagon: composite."),
        ("product" in forms, "Dot: product."),
        (
            any(sum(v.name in covariates for v in panel.variables) > 1 for panel in panels),
            "Covariates may covary freely.",
        ),
        (bool(table.slopes), "●\u00a0Random slope."),
        (bool(table.random_variances), "●\u00a0exp:\u00a0random variance."),
        (any(p.column for p in table.parameters), "◇\u00a0Each row's own value."),
        (any(" / " in mark.text for mark in marks), "A slash separates the classes."),
        (bool(table.small_rows), "Parameters under small-variance priors are left out."),
        *((status in statuses, text) for status, text in MEANINGS.items()),
    ):
        if applies:
            yield text
    yield from legend_of_time(table.blocks[0])
