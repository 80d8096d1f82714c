"""Offsets that put a prior on a parameter's value at its moderators' means, so that no origin changes it.

With y = b x + c x w, the effect of x at the mean m of w is b + c m. So the prior is on b less the offset -c m.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import prod

from bayessem.spec.description.equations import operands_of_product
from bayessem.spec.description.linear import Linear, exact
from bayessem.spec.description.products import Parts, multipliers_of
from bayessem.spec.description.reflections import reflections
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.priors.pilot import Pilot
from bayessem.syntax.moderation import log_sd


@dataclass(frozen=True)
class Offsets:
    table: Table
    pilot: Pilot
    products: Mapping[str, Parts]

    def of_path(self, path: Parameter) -> Linear:
        """Return a term's coefficient minus the same at the means of its moderators, which multiply it in products."""
        table, term, offset = self.table, self._parts(path.source.name), Linear()
        if path.op != "~" and not table.is_moderated:
            return offset
        for row, higher in table.paths_to[path.target]:
            if row in table.constants or row in table.nonlinear_rows:
                continue
            # The sampler sets the terms of higher order first.
            if all(len(self._parts(table.parameters[lead].rhs)) > len(term) for lead in table.forms[row].terms):
                for moderators in multipliers_of(term, self._parts(higher.rhs)):
                    at_means = prod(self._mean_in(higher.source, moderator) for moderator in moderators)
                    offset -= table.forms[row].times(exact(at_means))
        return offset

    def of_log_sd(self, node: Node) -> Linear:
        """Return a variable's log residual SD where its predictors are 0, minus that at their means."""
        table, offset = self.table, Linear()
        for row, path in table.paths_to.get(Node(node.block, log_sd(node.name)), ()):
            targets = (table.parameters[lead].target for lead in table.forms[row].terms)
            if row not in table.nonlinear_rows and table.variance_rows.keys().isdisjoint(targets):
                origin = 0.0 if table.above(path.source) else table.spread_origins.get(path.source.name, 0.0)
                offset -= table.forms[row].times(exact(self._mean(path.source) - origin))
        return offset if offset.terms else Linear()

    def of_intercept(self, node: Node) -> Linear:
        """Only a random log variance has one. It is twice that of the log SD."""
        for _, variance in self.table.random_variances:
            if node in self.table.rv_parts(variance):
                return self.of_log_sd(variance.target).times(Fraction(2))
        return Linear()

    def _parts(self, term: str) -> Parts:
        return self.products.get(term, (term,))

    def _mean_in(self, product: Node, moderator: str) -> float:
        """Return the mean of a moderator as a product uses it, which may be with its parts at higher levels."""
        table, node = self.table, Node(product.block, moderator)
        is_computed = product.name in table.blocks[product.block].products
        if is_computed and any(operand.above for operand in operands_of_product(table, product)):
            return self.pilot.observed_mean([node, *table.above(node)])
        return self._mean(node)

    def _mean(self, node: Node) -> float:
        """A factor whose sign is open counts as centred, so that the priors favour neither sign."""
        if not self.table.is_moderated:
            return self.pilot.observed_mean([node])
        parts = {node, *(Node(node.block, part) for part in self.products.get(node.name, ()))}
        return 0.0 if parts & self._reflecting else float(self.pilot.means[node])

    @cached_property
    def _reflecting(self) -> set[Node]:
        return {node for reflection in reflections(self.table.core) for node in reflection}
