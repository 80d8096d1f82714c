"""The shares and the transitions of a hidden Markov chain.

`share(first(c))` is a mean over the series' first rows. The others are means over the later rows, each with predictors
x that are taken to hold through a series of the sample's mean length T. With the first occasion's probabilities p, and
the table P(x), the classes before a step then have the mean probabilities

    r = p (I + P + ... + P^(T - 2)) / (T - 1).

`transition(lag(c), c)` is the mean of r(j) P(j, k) over that of r(j), and `share(c)` the mean over all T occasions.
"""

from collections.abc import Sequence
from typing import Any

from bayessem.spec.description.classes.chains import Chain
from bayessem.spec.description.classes.network import Cells


def mean_margins(
    chain: Chain, chances: Sequence[Cells], occasions: int, scopes: Sequence[tuple[str, ...]]
) -> dict[tuple[str, ...], Cells]:
    """Return each scope's probabilities in a mean step, or for a variable of the state, at a mean occasion."""
    first, steps = chain.first(chances), occasions - 1
    in_all_steps = _visits([first.numbers.get(state, 0) for state in chain.states], chain.table(chances), steps)
    joint = chain.moved(Cells(chain.scope, dict(zip(chain.states, in_all_steps, strict=True))), chances)
    margins = dict[tuple[str, ...], Cells]()
    for scope in scopes:
        counts = joint.summed_to(scope).numbers
        if len(scope) == 1 and scope[0] in chain.scope:
            at_first = first.summed_to(scope).numbers
            margins[scope] = Cells(scope, {cell: (n + at_first[cell]) / occasions for cell, n in counts.items()})
        else:
            margins[scope] = Cells(scope, {cell: n / steps for cell, n in counts.items()})
    return margins


def _visits(first: list[Any], table: list[list[Any]], count: int) -> list[Any]:
    """Return p (I + P + ... + P^(count - 1)). Each binary digit of the count takes one squaring."""

    def moved(line: list[Any]) -> list[Any]:
        return [sum(a * b for a, b in zip(line, column, strict=True)) for column in zip(*table, strict=True)]

    def added(left: list[Any], right: list[Any]) -> list[Any]:
        return [a + b for a, b in zip(left, right, strict=True)]

    total, of_run = None, first  # a run has as many steps as `table` now stands for
    while True:
        if count % 2:
            total = of_run if total is None else added(of_run, moved(total))
        count //= 2
        if not count:
            return total or first
        of_run, table = added(of_run, moved(of_run)), list(map(moved, table))
