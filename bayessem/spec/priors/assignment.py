"""The prior of every independent parameter: the user's where given, and the default elsewhere."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.spec.building.small_variance import OPTION_KINDS, small_prior
from bayessem.spec.description.covariances import covariance_sets
from bayessem.spec.description.distributions import Prior, checked, parse_prior
from bayessem.spec.description.linear import Linear
from bayessem.spec.description.options import Options
from bayessem.spec.description.table import Kind, Node, Parameter, Table
from bayessem.spec.description.units import unit_of
from bayessem.spec.priors.default_priors import WIDTH, Assignment

PRIOR_KINDS: dict[str, Kind] = {
    "loadings": "loadings",
    "regressions": "regressions",
    "intercepts": "intercepts",
    "means": "means",
    "sds": "variances",
    "correlations": "covariances",
    "thresholds": "thresholds",
    "memberships": "memberships",
}


def assign_priors(
    table: Table,
    defaults: Mapping[int, Assignment],
    given: Mapping[str, str | Prior],
    options: Options,
    units: Mapping[Node, float],
) -> dict[int, Assignment]:
    """A parameter takes its own prior, or else a small-variance prior, its kind's, or the default."""
    assignments = dict(defaults)
    for key in given.keys() & PRIOR_KINDS.keys():
        if key in table.rows_by_name:
            raise BayesSEMError(f"priors['{key}'] could mean the kind or your label '{key}'. Rename the label.")
        prior = _read(given[key], PRIOR_KINDS[key], f"priors['{key}']", bare_is_sd=True)
        rows = [row for row in table.independent if table.parameters[row].kind == PRIOR_KINDS[key]]
        assignments |= {row: Assignment(prior, defaults[row].unit) for row in rows}
    for row in defaults.keys() & table.small_rows:
        kind, default = table.parameters[row].kind, defaults[row]
        prior = small_prior(kind, options.small_variance[OPTION_KINDS[kind]], default.prior.arguments[-1] / WIDTH)
        assignments[row] = replace(default, prior=prior, remark=f"small-variance {default.remark}".strip())
    assignments |= _differences(table, units, options.wiggle_sd)
    chosen: dict[int, Prior] = {}
    for row, prior in _on_single_rows(table, given):
        lead = _lead(table, row)
        if chosen.setdefault(lead, prior) != prior:
            parameter = table.parameters[row]
            raise parameter.error(f"{parameter.name} has two priors, {chosen[lead]} and {prior}. Keep one.")
        assignments[lead] = Assignment(prior, defaults[lead].unit)
    _refuse_partial_lkj(table, assignments)
    return assignments


def _read(given: str | Prior, kind: Kind, where: str, bare_is_sd: bool = False) -> Prior:
    try:
        prior = parse_prior(given) if isinstance(given, str) else given
        if kind == "variances" and prior.scale is None:
            if not bare_is_sd:
                raise BayesSEMError(
                    f"'{prior}' could be on the SD, the variance or the precision. "
                    "Write it as text that ends in [sd], [var] or [prec]."
                )
            prior = checked(replace(prior, scale="sd"))
        if kind != "variances" and prior.scale:
            raise BayesSEMError(f"[{prior.scale}] belongs only on a variance. Remove it from '{prior}'.")
        if kind == "covariances" and prior.family in ("normal", "uniform"):
            prior = checked(replace(prior, within_one=True))
        elif kind == "covariances" and (prior.family not in ("beta", "lkj") or prior.half):
            raise BayesSEMError(
                f"'{prior}' does not fit a correlation, which lies in (-1, 1). "
                "Use a normal or a uniform, cut to that, beta(a, b), stretched to it, or lkj(eta)."
            )
        if kind != "covariances" and prior.family == "lkj":
            raise BayesSEMError(f"'{prior}' is a prior for correlations only. Use another family, such as normal.")
    except BayesSEMError as error:
        raise BayesSEMError(f"{where}: {error}") from None
    return prior


def _on_single_rows(table: Table, given: Mapping[str, str | Prior]) -> Iterator[tuple[int, Prior]]:
    for row, parameter in enumerate(table.parameters):
        if parameter.prior is not None:
            try:
                yield row, _read(parameter.prior, parameter.kind, f"the prior on {parameter.name}")
            except BayesSEMError as error:
                raise parameter.error(str(error)) from None
    for key, prior in given.items():
        if key in PRIOR_KINDS:
            continue
        named, squeezed = table.find(key), key.replace(" ", "")
        in_all_blocks = [
            row for row in table.free if squeezed in (s.replace(" ", "") for s in table.parameters[row].stems)
        ]
        if named is None and not in_all_blocks:
            advice = " Use 'sds'." if key == "variances" else suggest(key, [*PRIOR_KINDS, *table.rows_by_name])
            raise BayesSEMError(
                f"priors has the key '{key}', which is no kind, parameter or label.{advice} The kinds are "
                f"{listing(PRIOR_KINDS)}."
            )
        for row in in_all_blocks if named is None else [named]:
            yield row, _read(prior, table.parameters[row].kind, f"priors['{key}']")


def _lead(table: Table, row: int) -> int:
    """Return the independent row that a prior on `row` is about."""
    parameter, lead = table.parameters[row], table.forms[row].copied_row
    if row in table.constants:
        raise parameter.error(
            f"{parameter.name} is fixed at {table.constants[row]:g}, so it cannot have a prior. "
            "Remove the prior, or free it with NA*."
        )
    if lead is None or _is_spread(table.parameters[lead]) != _is_spread(parameter):
        others = listing(table.parameters[term].name for term in table.forms[row].terms)
        raise parameter.error(f"{parameter.name} follows from {others}, so it cannot have its own prior. Remove it.")
    return lead


def _is_spread(parameter: Parameter) -> Kind | None:
    return parameter.kind if parameter.op == "~~" else None


def _differences(table: Table, units: Mapping[Node, float], sd: float) -> dict[int, Assignment]:
    """Give each later row a prior around the mean of the earlier ones, such that any two differ by `sd` units."""
    assignments = {}
    for rows in table.wiggles:
        unit = max(unit_of(table.parameters[row], units) for row in rows)
        whose = "groups'" if len({table.parameters[row].stem for row in rows}) == 1 else "ones'"
        for count, row in enumerate(rows[1:], 1):
            earlier = Linear(dict.fromkeys(rows[:count], Fraction(1, count)))
            prior = Prior("normal", (0.0, sd * unit * ((1 + 1 / count) / 2) ** 0.5))
            assignments[row] = Assignment(prior, unit, earlier, remark=f"around the earlier {whose} mean")
    return assignments


def _refuse_partial_lkj(table: Table, assignments: Mapping[int, Assignment]) -> None:
    for members in covariance_sets(table):
        priors = {row: assignments[row].prior for row in members.cells.values() if row in assignments}
        for row, prior in priors.items():
            if prior.family == "lkj" and prior.arguments != (1.0,) and len(set(priors.values())) > 1:
                raise table.parameters[row].error(
                    f"{prior} describes all the correlations among {listing(node.name for node in members.nodes)}, "
                    "but some have another prior. Give it to all of them, or use beta(a, b) on each."
                )
