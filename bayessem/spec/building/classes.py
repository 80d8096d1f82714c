"""The rows that latent classes add to a table, and what they cannot be combined with."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bayessem.common.errors import BayesSEMError
from bayessem.spec.building.context import Context
from bayessem.spec.building.written import Entry, settings_of
from bayessem.spec.description import limits
from bayessem.spec.description.membership import CLASS, share_name
from bayessem.spec.description.options import Options
from bayessem.spec.description.table import Parameter, Table
from bayessem.syntax.expressions import parse_expression
from bayessem.syntax.scanner import quote
from bayessem.syntax.statements import Definition, Operator, Relation

_WITHOUT = {
    "group": "Let the groups predict the classes, as in 'class ~ sex', or fit each group alone.",
    "cluster": "Fit one level.",
    "sampling_cluster": "Leave it out.",
    "sampling_weights": "Leave them out.",
    "wiggle": "Hold the parameters equal, or free them.",
}


def apart_from_membership(relations: Sequence[Relation], options: Options) -> tuple[list[Relation], list[Relation]]:
    """Return the relations within a class, and those of `class` itself."""
    if not options.classes:
        return list(relations), []
    limits.refuse_over(limits.MAX_CLASSES, options.classes, "classes", "Ask for fewer.")
    for option, advice in _WITHOUT.items():
        if getattr(options, option):
            name = option.replace("sampling_cluster", "cluster")
            raise BayesSEMError(f"classes= is not supported with {name}=. {advice}")
    within = [r for r in relations if r.lhs.name != CLASS]
    return within, [r for r in relations if r.lhs.name == CLASS]


def with_predictors(contexts: Sequence[Context], membership: Sequence[Relation]) -> list[Context]:
    """Count the predictors of the classes among each one's covariates."""
    block, predictors = contexts[0].block, [r.rhs for r in membership if r.op == "~"]
    if not predictors:
        return list(contexts)
    for variable in predictors:
        if variable.name in contexts[0].design.incomplete or variable.name in block.modelled_covariates:
            raise variable.span.error(
                f"'{variable.name}' predicts the classes, so it is conditioned on, which needs complete covariates. "
                "Use missing='listwise', or leave out the rows that lack one, and keep fixed_x=True."
            )
        if variable.name in (*block.observed, *block.latents):
            raise variable.span.error(f"'{variable.name}' depends on the classes, so it cannot predict them too.")
    covariates = tuple(dict.fromkeys([*block.covariates, *(variable.name for variable in predictors)]))
    return [replace(context, block=replace(context.block, covariates=covariates)) for context in contexts]


def membership_rows(contexts: Sequence[Context], membership: Sequence[Relation]) -> Iterator[Entry]:
    """Yield each class's intercept and slopes, on the log odds against the last class."""
    count = contexts[0].options.classes
    written: dict[tuple[Operator, str], list[Relation]] = {("~1", ""): []}
    for relation in membership:
        written.setdefault((relation.op, relation.rhs.name), []).append(relation)
    for context in contexts if count else ():
        section = replace(context.section, shared_by=count - 1)
        for (op, rhs), mentions in written.items():
            row = Parameter(CLASS, op, rhs, "memberships", context.number, context.block.suffix)
            if context.number == count - 1:
                yield Entry(replace(row, fixed=0.0))
                continue
            row = replace(row, span=mentions[0].rhs.span if mentions else None)
            settings = settings_of(section, row, mentions)
            if settings.keys() & {"slope", "column", "correlation"}:
                raise row.error(f"{row.stem} takes a value, a label, a prior or bounds, and nothing else. Remove it.")
            fixed, label, start, prior = map(settings.get, ("fixed", "label", "start", "prior"))
            yield Entry(replace(row, fixed=fixed, label=label, start=start, prior=prior), settings)


def share_definitions(table: Table) -> Iterator[Definition]:
    """These hold where the predictors are 0. The sample's `Membership` then takes their place."""
    odds = [f"exp({quote(p.name)})" for _, p in table.of_kind("memberships") if p.op == "~1"]
    for number, class_odds in enumerate(odds if len(odds) > 1 else ()):
        expression = parse_expression(f"{class_odds} / ({' + '.join(odds)})")
        yield Definition(share_name(number), expression, expression.span)


def refuse_unsupported(table: Table) -> None:
    if not table.classes:
        return
    if table.rotations:
        raise BayesSEMError("classes= is not supported with efa() blocks. Write out each factor's indicators.")
    for product, parts in table.products.items():
        if not (table.is_moderated or {product, *parts}.isdisjoint(table.blocks[0].observed)):
            raise BayesSEMError(
                f"With classes=, {product} has no normal distribution of its own. Use it only as a predictor, and keep "
                "fixed_x=True."
            )
    has_predictors, shares = any(p.op == "~" for _, p in table.of_kind("memberships")), range(table.classes)
    for inequality in table.inequalities if has_predictors else ():
        if set(map(share_name, shares)).intersection(table.uses(inequality.margin)[1]):
            raise inequality.margin.span.error("a share has no bounds where the classes have predictors. Remove this.")
    is_membership = [p.kind == "memberships" for p in table.parameters]
    for row, rule in table.rules.items():
        if any(is_membership[term] != is_membership[row] for term in rule.terms):
            raise table.parameters[row].error("a coefficient of 'class' can equal only others of 'class'.")
