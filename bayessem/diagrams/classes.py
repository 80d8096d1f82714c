"""Latent classes in a diagram. One panel stands for all classes, and each class variable is an ellipse in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bayessem.diagrams.content import Link, Mark, Panel, Variable
from bayessem.posterior.quantities import worst_status
from bayessem.show.spelling import in_greek
from bayessem.spec.description.classes.network import ClassNetwork
from bayessem.spec.description.classes.shares import Share
from bayessem.spec.description.classes.variables import ClassVariable, Term
from bayessem.spec.description.table import Block, Table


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
        """Return the panel of this block, with the class variables that decide its rows or that its paths reach."""
        block, variables = self.table.blocks[number], self._network.variables
        links = [
            link
            for variable in variables
            for link in (*self._to_indicators(variable, panel, block), *self._from_causes(variable, block))
        ]
        targets = {link.target for link in links}
        ends = targets | {link.source for link in links}
        rows = (row for row, p in enumerate(self.table.parameters) if p.kind != "memberships")
        deciding = {self.table.varies_with(row) for row in rows if self._stands_at(row, block)}
        nodes = [self._node(v) for v in variables if v.title in ends or v.name in deciding]
        earlier = {twin: (name, "at t − 1") for name, twin in self._network.twins.items() if twin in ends}
        nodes += [Variable(twin, title, "latent", False) for twin, title in earlier.items()]
        shown = [replace(v, is_endogenous=True) if v.name in targets else v for v in (*nodes, *panel.variables)]
        return Panel(block.without_class.title, tuple(shown), (*links, *panel.paths), panel.covariances)

    def _node(self, variable: ClassVariable) -> Variable:
        name, shares = variable.title, [self._chance((variable.name,), (k,)) for k in range(variable.count)]
        sizes = f"({variable.count})" if None in shares else " / ".join(f"{share:.0%}" for share in shares)
        return Variable(name, (*self.labels.get(name, in_greek(name)).split("\n"), sizes), "latent", False)

    def _stands_at(self, row: int, block: Block) -> bool:
        """Whether a row is of this block's group and level, in any class."""
        its_block = self.table.blocks[self.table.parameters[row].block]
        return (its_block.group, its_block.unit) == (block.group, block.unit)

    def _chance(self, scope: tuple[str, ...], classes: tuple[int, ...]) -> float | None:
        return self.chances.get(Share(self.table.groups[self.position], scope, classes))

    def _to_indicators(self, variable: ClassVariable, panel: Panel, block: Block) -> Iterator[Link]:
        """It points to each variable whose level differs by its classes."""
        table = self.table
        varying = {
            p.lhs
            for row, p in table.of_kind("intercepts", "means", "thresholds")
            if table.varies_with(row) == variable.name and self._stands_at(row, block)
        }
        in_paths = {link.source for link in panel.paths}
        in_paths |= {link.target for link in panel.paths if link.kind != "loading"}
        for name in (other.name for other in panel.variables if other.name in varying):
            yield Link(variable.name, name, Mark(), "regression" if name in in_paths else "loading")

    def _from_causes(self, variable: ClassVariable, block: Block) -> Iterator[Link]:
        terms = [term for of_class in self._network.terms[variable.name] for term in of_class]
        for cause in variable.causes:
            rows = [term.row for term in terms if cause in dict(term.given)]  # staying has none
            if any(self._stands_at(row, block) for row in rows or [term.row for term in terms]):
                status = worst_status(["identified", *(self.marks[row].status for row in rows)])
                mark = Mark(self._likeliest_moves(cause, variable), status=status)
                yield Link(cause, variable.title, mark, "regression")
        by_predictor: dict[str, list[Term]] = {}
        for term in (term for term in terms if term.predictor and self._stands_at(term.row, block)):
            by_predictor.setdefault(self.table.parameters[term.row].predictor, []).append(term)
        for predictor, its_terms in by_predictor.items():
            yield Link(predictor, variable.title, self._mark_of_slopes(its_terms), "regression")
        for name in (name for name in variable.random_log_odds if name in block.latents):
            yield Link(name, variable.title, Mark("1", is_fixed=True), "regression")

    def _mark_of_slopes(self, terms: Sequence[Term]) -> Mark:
        """Slopes that differ by an earlier class are too many to show."""
        parents = dict.fromkeys(parent for term in terms for parent, _ in term.given)
        if not parents:
            return self.marks[terms[0].row]
        return Mark(f"by {', '.join(parents)}", status=worst_status(self.marks[term.row].status for term in terms))

    def _likeliest_moves(self, cause: str, variable: ClassVariable) -> str:
        moves = []
        for earlier, label in enumerate(self._network.by_name[cause].labels):
            chances = [self._chance((cause, variable.name), (earlier, later)) or 0.0 for later in range(variable.count)]
            if likeliest := max(chances):
                moves.append(f"{label}→{variable.labels[chances.index(likeliest)]}: {likeliest:.0%}")
        return "\n".join(moves)
