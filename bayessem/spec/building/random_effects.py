"""What a multilevel text leaves unsaid: the random intercepts that its `rv()` effects need, and their covariances.

Without its intercept, a random slope or variance takes up the clusters' differences in level. And unless a slope may
covary with its intercept, the model changes with the origin of the slope's predictor.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from bayessem.spec.building.products import dependents, products_in
from bayessem.spec.building.roles import roles_of
from bayessem.spec.description.paths import descendants_of
from bayessem.spec.description.table import Table
from bayessem.syntax.lags import lags_in
from bayessem.syntax.levels import implied_variance, random_effect_of
from bayessem.syntax.statements import Relation

type Level = tuple[Relation, ...]


def with_random_intercepts(levels: Sequence[Level], are_persons: bool = True) -> list[Level]:
    """Return one group's levels, the innermost first, with each slope's outcome named wherever the slope varies.

    Where its clusters `are_persons`, level 2 names each lagged variable, whose lag is the distance from that part.
    """
    completed = [levels[0]]
    for upper in levels[1:]:
        lower = [relation for level in completed for relation in level]
        lagged = {lag.variable for lag in lags_in(completed[-1]) if are_persons}
        added = (implied_variance(name, upper[0]) for name in _lacking_intercepts(lower, upper, lagged))
        completed.append((*added, *upper))
    return completed


def _lacking_intercepts(lower: Sequence[Relation], upper: Sequence[Relation], lagged: set[str]) -> list[str]:
    """Return the observed variables that need a part at the upper level, and that it does not name.

    A variable's part there no longer reaches what it predicts below, so those need parts too. A factor's part is that
    of its indicators.
    """
    below, above = roles_of(lower), roles_of(upper)
    named = set(above.variables)
    outcomes = {r.lhs.subject.name for _, r in _effects_among(above.latents, lower) if r.op != "=~"}
    needed: set[str] = set()
    for outcome, later in dependents(lower, (outcomes | lagged) - named).items():
        if outcome in below.observed or named.isdisjoint(later):
            needed |= {outcome, *later}
    needed -= {*named, *products_in(lower)}
    return [name for name in below.observed if name in needed]


def covarying_effects(
    relations: Sequence[Relation], lower: Sequence[Relation], parts: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield the pairs of a level's variables that covary by default, beyond lavaan's.

    `lower` holds the relations of the levels below, and `parts` the variables that are at another level too.
    """
    roles = roles_of(relations)
    random = list(_effects_among(roles.latents, lower))
    effects = {name for name, _ in random}
    outcomes = {(r.rhs if r.op == "=~" else r.lhs.subject).name for _, r in random}
    implied = {r.lhs.name for r in relations if r.is_implied}
    indicators = {r.rhs.name for r in relations if r.op == "=~" and r.lhs.name != r.rhs.name}
    joined = {frozenset((r.lhs.name, r.rhs.name)) for r in relations if r.op == "~"}
    candidates = [name for name in roles.variables if name in {*effects, *outcomes, *parts} and name not in indicators]
    for first, second in combinations(candidates, 2):
        pair = frozenset((first, second))
        is_with_effect = not pair.isdisjoint(effects) and pair <= effects | outcomes
        if (is_with_effect or pair & implied) and pair not in joined:
            yield first, second


def _effects_among(latents: Collection[str], relations: Sequence[Relation]) -> Iterator[tuple[str, Relation]]:
    """Yield each of these latent variables that an `rv()` names, with that relation."""
    for relation in relations:
        effect = random_effect_of(relation)
        if effect and effect.name in latents:
            yield effect.name, relation


def refuse_slopes_in_loops(table: Table) -> None:
    """A normal slope takes every value, and so in some clusters one at which a feedback loop has no solution."""
    descendants = descendants_of(table.given_slopes) if table.slopes else {}
    for _, path in table.slopes:
        if path.source in descendants[path.target]:
            raise path.error(
                "a random slope in a feedback loop would make the loop unstable in some clusters. "
                "Remove rv(), or a path of the loop."
            )
