"""Latent classes in a diagram. One panel stands for all classes, and each class variable is an ellipse in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from bayessem.diagrams.content import Link, Mark, Panel, Variable
from bayessem.posterior.quantities import worst_status
from bayessem.show.spelling import in_greek
from bayessem.spec.description.class_network import ClassNetwork
from bayessem.spec.description.class_variables import ClassVariable, as_first
from bayessem.spec.description.membership import Share
from bayessem.spec.description.table import Table


def over_classes(table: Table, marks: Mapping[int, Mark]) -> dict[int, Mark]:
    """Where the classes differ, a mark lists all of theirs."""
    joined = dict(marks)
    for line in set(table.in_all_classes):
        by_class = [marks[row] for row in line if not table.parameters[row].is_copy]
        if len(set(by_class)) > 1:
            text = " / ".join(mark.text or "free" for mark in by_class) if any(mark.text for mark in by_class) else ""
            joined |= dict.fromkeys(line, Mark(text, status=worst_status(mark.status for mark in by_class)))
    return joined


@dataclass(frozen=True)
class ClassDrawing:
    """The class variables of the group at this position. `chances` are a fit's shares and transitions."""

    table: Table
    position: int
    marks: Mapping[int, Mark]
    chances: Mapping[Share, float]
    labels: Mapping[str, str]

    @property
    def _network(self) -> ClassNetwork:
        return self.table.class_networks[self.position]

    def added_to(self, panel: Panel, number: int) -> Panel:
        """Return the panel of the block with this number, with the variables that classify its units."""
        block = self.table.blocks[number]
        variables = [variable for variable in self._network.variables if variable.level == block.level]
        links = [link for v in variables for link in (*self._to_indicators(v, panel), *self._from_causes(v))]
        ends = {end for link in links for end in (link.source, link.target)}
        targets = {link.target for link in links}
        nodes = [self._node(v) for v in self._network.variables if v in variables or v.name in ends]
        nodes += [self._node(v, at_first=True) for v in variables if v.lag_of and as_first(v.name) in ends]
        shown = [replace(v, is_endogenous=True) if v.name in targets else v for v in (*nodes, *panel.variables)]
        title = replace(block, latent_class=None).title
        return Panel(title, tuple(shown), (*links, *panel.paths), panel.covariances)

    def _node(self, variable: ClassVariable, at_first: bool = False) -> Variable:
        name = as_first(variable.name) if at_first else variable.name
        shares = [self._chance((variable.name,), (k,)) for k in range(variable.count)]
        has_shares = None not in shares and (at_first or not variable.lag_of)  # a twin's are the first occasion's
        sizes = " / ".join(f"{share:.0%}" for share in shares) if has_shares else f"({variable.count})"
        return Variable(name, (*self.labels.get(name, in_greek(name)).split("\n"), sizes), "latent", False)

    def _chance(self, scope: tuple[str, ...], classes: tuple[int, ...]) -> float | None:
        return self.chances.get(Share(self.table.groups[self.position], scope, classes))

    def _to_indicators(self, variable: ClassVariable, panel: Panel) -> Iterator[Link]:
        """It points to each variable whose level differs by its classes."""
        table = self.table
        varying = {
            p.lhs
            for row, p in table.of_kind("intercepts", "means", "thresholds")
            if table.varies_with(row) == variable.name and table.group_of(p.block) == self.position
        }
        in_paths = {link.source for link in panel.paths}
        in_paths |= {link.target for link in panel.paths if link.kind != "loading"}
        for name in (other.name for other in panel.variables if other.name in varying):
            yield Link(variable.name, name, Mark(), "regression" if name in in_paths else "loading")

    def _from_causes(self, variable: ClassVariable) -> Iterator[Link]:
        terms = [term for of_class in self._network.terms[variable.name] for term in of_class]
        target = as_first(variable.name)
        for cause in variable.causes:
            statuses = (self.marks[term.row].status for term in terms if cause in dict(term.given))
            mark = Mark(self._likeliest_moves(cause, variable), status=worst_status(["identified", *statuses]))
            yield Link(cause, target, mark, "regression")
        for predictor in dict.fromkeys(term.predictor for term in terms if term.predictor):
            its_terms = [term for term in terms if term.predictor == predictor]
            mark = self.marks[its_terms[0].row]
            if parents := dict.fromkeys(parent for term in its_terms for parent, _ in term.given):
                status = worst_status(self.marks[term.row].status for term in its_terms)
                mark = Mark(f"by {', '.join(parents)}", status=status)
            yield Link(predictor, target, mark, "regression")

    def _likeliest_moves(self, cause: str, variable: ClassVariable) -> str:
        moves = []
        for earlier in range(self._network.by_name[cause].count):
            chances = [self._chance((cause, variable.name), (earlier, later)) or 0.0 for later in range(variable.count)]
            if likeliest := max(chances):
                moves.append(f"{earlier + 1}→{chances.index(likeliest) + 1}: {likeliest:.0%}")
        return "\n".join(moves)
