"""What a reader of the text alone would not expect of its model."""

from collections.abc import Iterator, Sequence

from bayessem.common.errors import listing
from bayessem.spec.building.context import Context
from bayessem.spec.description.equations import operands_of_product
from bayessem.spec.description.table import Node, Table


def notes_on_defaults(table: Table, contexts: Sequence[Context], zeroed: Sequence[str]) -> Iterator[str]:
    """`zeroed` names the default covariances that had to be fixed at 0."""
    unwritten = [p.stem for _, p in table.of_kind("variances", "intercepts") if p.span is None and p.fixed == 0]
    if unwritten and not contexts[0].automatic:
        yield f"Not written, and so 0 under defaults='lavaan': {listing(dict.fromkeys(unwritten))}."
    if zeroed:
        yield f"Fixed at 0, as a variable with no variance cannot covary: {listing(zeroed)}."
    composites = dict.fromkeys(p.composite for p in table.parameters if p.composite and p.op == "=~")
    if composites:
        yield (
            f"All that relates other variables to the indicators of {listing(composites)} passes through "
            "the composite. The loadings and residual covariances of its later indicators stand for their own moments."
        )
    yield from _on_untied_log_odds(table, contexts[0].options.group_equal)
    for context in contexts:
        yield from _on_covariates(context)
        yield from _on_labels(context)


def _on_untied_log_odds(table: Table, group_equal: Sequence[str]) -> Iterator[str]:
    slopes = dict.fromkeys(p.stem for _, p in table.of_kind("memberships") if p.rhs and p.fixed is None)
    if slopes and len(table.groups) > 1 and "regressions" in group_equal and "memberships" not in group_equal:
        yield f"group_equal='regressions' does not tie {listing(slopes, 3)}. 'memberships' ties all the log odds."


def _on_covariates(context: Context) -> Iterator[str]:
    roles, options = context.roles, context.options
    if made_random := [name for name in roles.made_random if name not in context.class_indicators]:
        yield (
            f"Named in '~~' or '~ 1', so modelled and not conditioned on: {listing(made_random)}. "
            "As in lavaan, these covary only as written."
        )
    if options.fixed_x and context.block.modelled_covariates:
        incomplete = [name for name in roles.covariates if name in context.design.incomplete]
        split = [name for name in roles.covariates if name in context.split]
        reason = f"missing values in {listing(incomplete)}" if incomplete else f"{listing(split)} at both levels"
        how = "jointly" if context.block.shapes else "as jointly normal"
        yield f"With {reason}, the covariates are modelled {how} and not conditioned on."
    if options.growth and not options.fixed_x and roles.covariates:
        yield f"As in lavaan, growth=True fixes the means of {listing(roles.covariates)} at 0. '~ 1' frees one."


def _on_labels(context: Context) -> Iterator[str]:
    if context.section.shared_by == 1 or context.options.class_counts:
        return
    modifiers = [modifier for relation in context.section.relations for modifier in relation.modifiers]
    labels = [str(m.values[0]) for m in modifiers if m.setting == "label" and len(m.values) == 1]
    shared = dict.fromkeys(label for label in labels if label not in context.options.wiggle)
    if shared:
        yield f"One label ties all groups: {listing(shared)}. To let them differ, write c(a1, a2)*x."


def notes_on_levels(table: Table) -> Iterator[str]:
    for _, path in table.slopes:
        name, higher_parts = path.source.name, table.above(path.source)
        if path.whole:
            yield (
                f"The random slope {path.slope} multiplies the whole of '{name}', not only its part within clusters. "
                f"So a path from '{name}' at level {table.blocks[higher_parts[0].block].unit.heading} is what its "
                "cluster part adds to that slope."
            )
        elif higher_parts:
            yield (
                f"The random slope {path.slope} multiplies the latent part of '{name}' within clusters. "
                f"For the whole of it, write whole({name})."
            )
    for number, block in enumerate(table.blocks):
        for product in block.products:
            operands = [operand for operand in operands_of_product(table, Node(number, product)) if not operand.above]
            split = [operand.name for operand in operands if len(table.parts_of(Node(number, operand.name))) > 1]
            if split:
                yield f"At level {block.unit.heading}, {product} multiplies only that level's part of {listing(split)}."
    covariances = (p for _, p in table.of_kind("covariances") if p.span is None and p.fixed is None)
    added = [f"{p.lhs} ~~ {p.rhs}" for p in covariances if not table.rv_nodes.isdisjoint((p.source, p.target))]
    if added:
        yield f"Random effects covary, unless you fix that at 0. Added: {listing(dict.fromkeys(added))}."
