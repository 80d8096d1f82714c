"""The report's section on what the data determine, why not more, and what would help."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from bayessem.common.errors import counted, listing
from bayessem.identification.repairs import Repair
from bayessem.posterior.identification import plot_data
from bayessem.posterior.identification.findings import explanations, unassessed
from bayessem.results.diagnosis import describe_assumptions
from bayessem.results.identification import MOST_FUNCTIONS, MOST_NAMES, describe_method, describe_problems
from bayessem.show.document import Code, Grid, Paragraph
from bayessem.show.fits import solutions_grids
from bayessem.show.page import Exhibit, Part, picture_of
from bayessem.state.analysis import Analysis

MOST_BOUNDS, MOST_PAIRS, MOST_REPAIRS, MOST_DRAWS = 8, 2, 3, 1000
BOUNDS_TIMES_ROWS = 90  # fewer parameters get bounds where many move along the ridge


def identification(analysis: Analysis) -> Iterator[Part]:
    if not analysis.is_assessed:
        yield Paragraph(unassessed(analysis.likelihood.title).text)
        return
    found, findings = analysis.identification, {finding.kind: finding for finding in analysis.verdicts}
    yield Paragraph(
        f"The model has {counted(found.n_free, 'free parameter')} for {counted(found.n_moments, 'moment')}. By the "
        f"{found.method} rank of the moments' Jacobian, the data can determine {found.n_free - found.deficiency:,}."
    )
    yield from describe_method(found)
    pairs = []
    if (analysis.status != "identified").any() and found.n_free > 1:
        one_of_each = list({problem.cause: problem for problem in found.problems[::-1]}.values())[::-1]
        chosen = plot_data.chosen_pairs(analysis.posterior.fewer(MOST_DRAWS), one_of_each, analysis.status)
        for names in chosen[:MOST_PAIRS]:
            pair = analysis.pair(*names, with_ridge="small variance" not in findings)
            step = max(len(pair.x) // MOST_DRAWS, 1)
            pairs.append(replace(pair, x=pair.x[::step], y=pair.y[::step]))
    if "small variance" in findings:
        yield Paragraph(f"The text alone is identified. {findings['small variance'].text}")
    elif found.deficiency:
        yield from _causes(analysis)
        yield from _bounds(analysis)
    elif analysis.is_unique:
        table = analysis.model.table
        choice = (
            "the classes' order" if table.classes else "rotations" if table.rotations else "any factor's mirror image"
        )
        yield Paragraph(f"No second solution fits equally well, apart from {choice}.")
    elif "ambiguous" not in findings:
        yield Paragraph("No second solution was found, but that is no proof. identify() searches for longer.")
    if "ambiguous" in findings:
        yield Paragraph(f"These data cannot choose among the solutions below. {findings['ambiguous'].advice}")
        caption = "Separate solutions that imply the same moments. The bounds of each parameter cover them all."
        yield from (Exhibit("solutions", caption, analysis.solutions, g) for g in solutions_grids(analysis.solutions))
    if "weak" in findings:
        evidence = explanations(analysis.posterior.convergence, [], analysis.evidence)
        yield from (Paragraph(f"{findings['weak'].statement} {e.text}") for e in evidence if e.kind == "weak evidence")
    if pairs:
        from bayessem.show.plots import ridge_figure

        caption = "Draws of parameters that the data leave open. Among equally good fits, the prior decides."
        yield picture_of(ridge_figure(pairs), caption)
    yield from describe_assumptions(analysis.assumptions)
    if "unidentified" in findings:
        text = analysis.posterior.spec.table.text
        yield from _repairs("Repairs", found.repairs, text)
        yield from _repairs("Or change the study", found.redesigns, text)


def _causes(analysis: Analysis) -> Iterator[Part]:
    found = analysis.identification
    yield Paragraph("Why", strong=True)
    yield describe_problems(found.problems)
    if still := [*(name for name, is_identified in found.defined.items() if is_identified), *found.still_identified]:
        yield Paragraph(f"Identified all the same: {listing(still, MOST_NAMES)}.")
    if found.functions:
        yield Paragraph("Identified instead, with their values at the best fit", strong=True)
        yield Code("\n".join(map(analysis.identified_set.equation, found.functions[:MOST_FUNCTIONS])))


def _bounds(analysis: Analysis) -> Iterator[Exhibit]:
    """Yield the bounds of the foremost unidentified parameters."""
    table, flat = analysis.posterior.spec.table, list(analysis.status.index[analysis.status == "unidentified"])
    flat = [name for name in flat if not analysis.depends_on_rotation(name)]
    if not flat:
        return
    rows = {name: table.rows_by_name[name] for name in flat if name not in table.definitions}
    ranks = {name: (not table.parameters[row].label, not table.parameters[row].is_path) for name, row in rows.items()}
    count = max(min(MOST_BOUNDS, BOUNDS_TIMES_ROWS // len(flat)), 4)
    shown = sorted(flat, key=lambda name: ranks.get(name, (False, False)))[:count]
    ends = analysis.identified_set.ends([table.expression(name) for name in shown])
    frame = pd.DataFrame(ends, pd.Index(shown, name="name"), ["low", "high"])
    cells = [
        [plot_data.title_of(table, name), *(f"{end:.3g}".replace("inf", "∞") for end in own)]
        for name, own in zip(shown, ends, strict=True)
    ]
    caption = "Bounds: the values that fit exactly as well as the best fit. More rows would not narrow them."
    caption += f" Shown: {len(shown)} of {len(flat):,}." * (len(shown) < len(flat))
    yield Exhibit("bounds", caption, frame, Grid(["", "low", "high"], "<>>", cells))


def _repairs(heading: str, repairs: Sequence[Repair], text: str) -> Iterator[Part]:
    if repairs:
        yield Paragraph(f"{heading} (each verified to be identified)", strong=True)
    for number, repair in enumerate(repairs[:MOST_REPAIRS], 1):
        added = repair.syntax.removeprefix(text.rstrip() + "\n")
        yield Paragraph(f"{number}. {repair} {'The new text:' if added == repair.syntax else 'Add to the text:'}")
        yield Code(added)
