"""Which columns tell a class variable's classes apart."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from bayessem.spec.classes.parts import class_variables_behind
from bayessem.spec.description.classes.variables import ClassVariable
from bayessem.spec.description.table import Node, Table


@dataclass(frozen=True)
class ClassMeasurement:
    table: Table
    variable: ClassVariable

    @cached_property
    def _behind(self) -> dict[str, set[str]]:
        """For each column that depends on the classes, the class variables on which it does."""
        table, behind = self.table, defaultdict[str, set[str]](set)
        in_rows = set(table.blocks[0].observed).difference(table.blocks[0].modelled_covariates)
        for number, block in ((number, block) for number, block in enumerate(table.blocks) if block.latent_class == 1):
            for name, variables in class_variables_behind(table, number).items():
                # A random slope or variance acts on the outcomes of the level below.
                columns = in_rows if Node(number, name) in table.rv_nodes else {name}.intersection(block.observed)
                for column in columns if variables else ():
                    behind[column] |= variables
        for column, outcome in table.outcomes.items():
            if variables := set[str]().union(*(behind.get(name, ()) for name in outcome.predictors)):
                behind[column] = variables
        return dict(behind)

    @property
    def all_indicators(self) -> list[str]:
        """The columns that help to form the classes of any variable."""
        return list(self._behind)

    @property
    def indicators(self) -> list[str]:
        """Those that depend on this variable. One that has none, such as `mover`, is told by all."""
        own = [name for name, variables in self._behind.items() if self.variable.name in variables]
        return own or self.all_indicators

    @property
    def set_aside(self) -> set[str]:
        """The indicators of other variables alone."""
        return set(self.all_indicators).difference(self.indicators)

    @property
    def other_variables(self) -> list[str]:
        """The other class variables on which its `indicators` depend."""
        return sorted(set[str]().union(*(self._behind[name] for name in self.indicators)) - {self.variable.name})

    @property
    def direct_predictors(self) -> list[str]:
        """The covariates that act on the `indicators`, or on their factors, other than through the classes."""
        if self.classifies_clusters:  # those of the rows, such as a growth curve's time, are part of the design
            return []
        block = self.table.blocks[0]
        affected = {*self.indicators, *block.latents}
        paths = (p for p in self.table.parameters if p.kind == "regressions" and p.block == 0 and p.lhs in affected)
        return list(dict.fromkeys(p.rhs for p in paths if p.rhs in (*block.covariates, *block.modelled_covariates)))

    @property
    def classifies_clusters(self) -> bool:
        """Whether all rows of a cluster share their class, as they also do one that lasts through a chain."""
        return self.table.class_networks[0].unit_of(self.variable.name) in ("cluster", "series")
