"""A sample's rows as series: in steps for `lag()`, and at their exact times for `change()`."""

from collections.abc import Sequence
from dataclasses import replace

from bayessem.data.intervals import in_order, with_exact_times
from bayessem.data.occasions import with_days, with_occasions
from bayessem.data.sample import Cases
from bayessem.data.times import Times
from bayessem.data.trends import notes_on_trends
from bayessem.spec.building.roles import roles_of
from bayessem.spec.description.options import Design, Options
from bayessem.syntax.changes import processes_in
from bayessem.syntax.lags import lags_in
from bayessem.syntax.statements import Statements


def as_series(
    groups: Sequence[Cases], design: Design, times: Times, statements: Statements, options: Options
) -> tuple[list[Cases], Design, list[str]]:
    """Return the groups with the columns of a series, if the text has any dynamics, the design and the notes."""
    design = replace(design, time_unit=times.unit, time_origin=times.origin)
    relations, options = statements.relations, replace(options, time_unit=times.unit)
    if not (lags_in(relations) or statements.has_chains):
        return list(groups), design, [*times.notes]
    groups = [with_days(cases, times.days) for cases in groups]
    if processes_in(relations):
        groups, design, notes = with_exact_times(groups, design, times.values, options)
    else:
        groups, step, notes = with_occasions(groups, times.values, options)
        design = replace(design, time_step=step)
    if options.restart:
        days = "calendar day" if options.restart == options.time else f"value of '{options.restart}'"
        notes.append(f"Each {days} begins a new series, into which nothing carries over.")
    covariates = roles_of(relations).covariates
    dynamic = [r.lhs.name for r in relations if r.rhs.lag] + [lag.variable for lag in lags_in(relations)]
    dynamic += [r.rhs.name for r in relations if r.op == "=~" and r.lhs.name in dynamic]
    outcomes = [name for name in dict.fromkeys(dynamic) if name not in covariates]
    return groups, design, [*times.notes, *notes, *notes_on_trends(groups, outcomes, str(options.time))]


def as_new_series(cases: Cases, design: Design, times: Times, statements: Statements, options: Options) -> Cases:
    """Rows that were not fitted take the fitted step."""
    relations = statements.relations
    if not (lags_in(relations) or statements.has_chains):
        return cases
    cases = with_days(cases, times.days)
    if processes_in(relations):
        return in_order(cases, times.values[cases.positions])
    (cases,), _, _ = with_occasions([cases], times.values, replace(options, time_step=design.time_step))
    return cases
