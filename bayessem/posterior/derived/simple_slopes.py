"""The predicted outcome at chosen values of a source and its moderators, for plots of simple slopes.

A prediction starts with every variable at its mean, and moves one variable at a time. Each move adds the integral of
that variable's total effect, which is a polynomial, so that a Gauss-Legendre rule is exact.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

from numpy.polynomial.legendre import leggauss

from bayessem.posterior.derived.effects import Derivatives, Moderators, with_values
from bayessem.posterior.derived.formulas import Solution
from bayessem.posterior.derived.links import Link, link_between
from bayessem.spec.description.table import Node


@dataclass(frozen=True)
class Prediction:
    """The draws of a link's outcome, with the moderators at `held`. `means` has those of all that may be moved."""

    link: Link
    solution: Solution
    means: Mapping[str, float]
    held: Moderators
    draws: Any

    @classmethod
    def at_means(cls, link: Link, solution: Solution, means: Mapping[str, float], held: Moderators) -> "Prediction":
        table = solution.table
        start = cls(link, solution, means, held, sum(map(solution.mean, table.at_all_levels(link.outcome))))
        draws = start.draws
        for name, parts in table.products.items():  # a product's mean includes its parts' covariance
            if nodes := table.at_all_levels(link.outcome._replace(name=name)):
                excess = sum(map(solution.mean, nodes)) - prod(means[part] for part in parts)
                draws = draws - start._total_effect(name, held) * excess
        return cls(link, solution, means, held, draws)

    def moved_to(self, setting: Mapping[str, float]) -> "Prediction":
        """Return the prediction with these variables moved from their means."""
        draws, held = self.draws, self.held
        for name, value in setting.items():
            draws, held = draws + self._change(name, held, value), with_values(held, {name: value})
        return Prediction(self.link, self.solution, self.means, held, draws)

    def _change(self, name: str, held: Moderators, end: float) -> Any:
        graph, solution, start = self.link.graph, self.solution, self.means[name]
        nodes, weights = leggauss(graph.highest_power(name) // 2 + 1)
        points = (start + end) / 2 + nodes * (end - start) / 2
        slopes = [self._total_effect(name, with_values(held, {name: point})) for point in points.tolist()]
        change = sum(weight * slope for weight, slope in zip(weights, slopes, strict=True)) * (end - start) / 2
        # A random slope turns the line where its predictor is 0, and not at that one's mean.
        moved = with_values(held, {name: end})
        before, after = (
            Derivatives(graph, solution, with_values(held, {name: start})),
            Derivatives(graph, solution, moved),
        )
        for row, path in graph.table.slopes:
            if path.block == self.link.outcome.block:
                onward = 1.0 if path.target == self.link.outcome else self._total_effect(path.target.name, moved)
                predictor = solution.mean_of_sum(graph.table.multiplied_parts(path))
                change = change + (after.mean_slope(row) - before.mean_slope(row)) * predictor * onward
        return change

    def _total_effect(self, name: str, held: Moderators) -> Any:
        """Return a variable's effect on the outcome, from the link's level if it has one there."""
        graph, block = self.link.graph, self.link.source.block
        for source in sorted(graph.table.at_all_levels(Node(block, name)), key=lambda node: node.block != block):
            for end in graph.table.at_all_levels(self.link.outcome):
                if link := link_between(graph, source, end):
                    return Derivatives(graph, self.solution, held).of(link)["total"]
        return 0.0
