"""What a multilevel text leaves unsaid: the random intercepts that its slopes need, and their covariances.

Without its intercept, a random slope takes up the clusters' differences in level. And unless the two may covary, the
model changes with the origin of the slope's predictor.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from bayessem.spec.building.products import dependents, products_in
from bayessem.spec.building.roles import roles_of
from bayessem.syntax.levels import implied_variance, random_effect_of
from bayessem.syntax.statements import Relation

type Level = tuple[Relation, ...]


def with_random_intercepts(levels: Sequence[Level]) -> list[Level]:
    """Return one group's levels, the innermost first, with each slope's outcome named wherever the slope varies."""
    completed = [levels[0]]
    for upper in levels[1:]:
        lower = [relation for level in completed for relation in level]
        added = (implied_variance(name, upper[0]) for name in _lacking_intercepts(lower, upper))
        completed.append((*added, *upper))
    return completed


def _lacking_intercepts(lower: Sequence[Relation], upper: Sequence[Relation]) -> list[str]:
    """Return the observed variables that need a part at the upper level, and that it does not name.

    A variable's part there no longer reaches what it predicts below, so those need parts too. A factor's part is that
    of its indicators.
    """
    below, above = roles_of(lower), roles_of(upper)
    named = {*above.observed, *above.latents}
    outcomes = {
        r.lhs.name for r in lower if r.op != "=~" and (slope := random_effect_of(r)) and slope.name in above.latents
    }
    needed: set[str] = set()
    for outcome, later in dependents(lower, outcomes - named).items():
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
    variables = (*roles.observed, *roles.latents)
    random_paths = [(slope.name, r) for r in lower if (slope := random_effect_of(r)) and slope.name in roles.latents]
    slopes = {name for name, _ in random_paths}
    outcomes = {(r.rhs if r.op == "=~" else r.lhs).name for _, r in random_paths}
    implied = {r.lhs.name for r in relations if r.is_implied}
    indicators = {r.rhs.name for r in relations if r.op == "=~" and r.lhs.name != r.rhs.name}
    joined = {frozenset((r.lhs.name, r.rhs.name)) for r in relations if r.op == "~"}
    effects = [name for name in variables if name in {*slopes, *outcomes, *parts} and name not in indicators]
    for first, second in combinations(effects, 2):
        pair = frozenset((first, second))
        is_with_slope = bool(pair & slopes) and pair <= slopes | outcomes
        if (is_with_slope or pair & implied) and pair not in joined:
            yield first, second
