"""Which indicator comes first in a composite with causes or covariances.

Such a composite is written in terms of its first indicator, and that form breaks down as its weight nears zero. The
posterior then keeps the weight away from zero, whatever the data say.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from bayessem.spec.specification import Specification
from bayessem.syntax.statements import Statements, Variable

# A standardized weight has an error of roughly 1.5 / sqrt(n), so this many times 1 / sqrt(n) is some five errors.
CLEAR_OF_ZERO = 8.0
MUCH_STRONGER = 2.0

type Weights = dict[str, float]  # standardized and without sign, by indicator, the first one first


def standardized_weights(spec: Specification) -> dict[str, Weights]:
    """Return each such composite's weights at the pilot estimate. Of several groups, the smallest counts."""
    table, pilot = spec.table, spec.pilot
    by_composite: dict[str, Weights] = defaultdict(dict)
    firsts = [(row, p) for row, p in table.paths if p.composite and p.op == "=~"]
    for first_row, first in firsts:
        later = [
            (row, p) for row, p in table.paths if (p.composite, p.block, p.op) == (first.composite, first.block, "~")
        ]
        for row, path in [(first_row, first), *later]:
            indicator = path.target._replace(name=path.rhs)
            weight = abs(pilot.values[row]) * pilot.sds[indicator] / pilot.sds[first.source]
            weights = by_composite[first.lhs]
            weights[path.rhs] = min(weights.get(path.rhs, np.inf), weight)
    return by_composite


def strongest(weights: Weights) -> str:
    return max(weights, key=weights.__getitem__)


def is_weak(indicator: str, weights: Weights, n: int) -> bool:
    weight = weights[indicator]
    return weight * np.sqrt(n) < CLEAR_OF_ZERO and weight * MUCH_STRONGER < weights[strongest(weights)]


def with_first(statements: Statements, composite: str, indicator: str) -> str:
    """Return the text in which this indicator and the composite's first one have changed places."""
    text = statements.text
    for old, new in sorted(_exchanges(statements, composite, indicator), key=lambda pair: -pair[0].span.start):
        text = text[: old.span.start] + new.span.text + text[old.span.end :]
    return text


def _exchanges(statements: Statements, composite: str, indicator: str) -> Iterator[tuple[Variable, Variable]]:
    weights = [r for r in statements.relations if r.composite == composite]
    for first in (r for r in weights if r.op == "=~"):
        same_block = (r for r in weights if (r.group, r.level) == (first.group, first.level))
        if other := next((r.rhs for r in same_block if r.op == "~" and r.rhs.name == indicator), None):
            yield from ((first.rhs, other), (other, first.rhs))


def has_stated_unit(statements: Statements, composite: str, prior_keys: Collection[str]) -> bool:
    """Whether the user said something that holds only in the first indicator's unit: a value, label, prior or bound."""
    written = (r for r in statements.relations if composite in (r.composite, r.lhs.name, r.rhs.name))
    is_set = any(m.setting != "label" or r.composite for r in written for m in r.modifiers if m.span is not r.statement)
    return is_set or bool(statements.constraints) or any(composite in key for key in prior_keys)
