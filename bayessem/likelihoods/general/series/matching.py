"""Takes in the outcomes that are not normal by matching moments, which is assumed density filtering (Maybeck 1982).

With the belief N(u) and an outcome's density p(y | u), the term is the logarithm of

    Z = ∫ p(y | u) N(u) du,

and the new belief is the normal with the mean and the covariance of p(y | u) N(u) / Z. A bounded latent response has
these in closed form. The responses that share their unknowns are taken together, by adaptive quadrature.

The true belief is not normal, so this likelihood is an approximation. It is smooth, and serves to centre the persons'
effects, to tune the sampler, and for the information. `particles.py` corrects it.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from bayessem.kernels.program import exp, log_abs
from bayessem.likelihoods.general.elimination import LOG_TWO_PI, as_normal, eliminated, log_volume, mode
from bayessem.likelihoods.general.responses import Response
from bayessem.likelihoods.general.series.belief import Belief
from bayessem.likelihoods.general.series.outcomes import OtherOutcomes
from bayessem.likelihoods.general.series.split import Split, standard
from bayessem.likelihoods.quadrature.rules import Rule, cubature, gauss_hermite
from bayessem.spec.traversal.polynomials import Polynomial

_AXIS_POINTS = {1: 5, 2: 3, 3: 3}  # by dimensions
_NEWTON_STEPS = 1


class Matching:
    """An `Update`. It keeps each outcome's site: the normal factor that is most like it around the new belief."""

    def __init__(self) -> None:
        self.sites: dict[str, tuple[Any, Any]] = {}  # its precision, and its centre less the family's first guess

    @property
    def reported(self) -> list[Any]:
        return [figure for site in self.sites.values() for figure in site]

    def __call__(self, outcomes: OtherOutcomes, belief: Belief, _: Sequence[Polynomial]) -> tuple[Any, Belief]:
        total, by_unknowns = 0.0, defaultdict(list)
        for response in outcomes.responses.values():
            by_unknowns[tuple(sorted(response.unknowns))].append(response)
        for unknowns, responses in by_unknowns.items():
            term, belief = _with_responses(responses, unknowns, belief)
            total = total + term
        for name in outcomes.bounded:
            term, belief = self._with_bounded(name, outcomes, belief)
            total = total + term

        point = means_of(belief)
        for name, response in outcomes.responses.items():
            pairs = zip(response.approximation(point, True), response.approximation(point, False), strict=True)
            for place, (first, better) in enumerate(pairs):
                self.sites[site_name(name, place)] = better.weight, first.form.constant - better.form.constant
        return total, belief

    def _with_bounded(self, name: str, outcomes: OtherOutcomes, belief: Belief) -> tuple[Any, Belief]:
        split, bounded = Split(belief, {name: 1.0}), outcomes.bounded[name]
        mean, sd = belief.mean(Polynomial.of(name)) + outcomes.centres[name], split.sds[name]
        log_mass, shift, variance = bounded.moments(mean, 1 / sd)
        centre = mean + sd * shift / (1 - variance)
        self.sites[site_name(name)] = (1 / variance - 1) / (sd * sd), centre + bounded.approximation.form.constant
        return log_mass, split.given({standard(name): shift}, [[variance]])


def site_name(outcome: str, place: int = 0) -> str:
    """`place` counts the linear predictors that have unknowns."""
    return f"{outcome},{place}"


def means_of(belief: Belief) -> dict[str, Any]:
    return {name: belief.mean(Polynomial.of(name)) for name in belief.names}


def _with_responses(responses: Sequence[Response], unknowns: Sequence[str], belief: Belief) -> tuple[Any, Belief]:
    if not unknowns:
        return sum(response.log_density({}) for response in responses), belief
    split = Split(belief, dict.fromkeys(unknowns, 1.0))
    symbols, centre = split.symbols, dict.fromkeys(split.symbols, 0.0)
    for step in range(1 + _NEWTON_STEPS):
        point = split.at(centre)
        sites = [split.in_symbols(site) for response in responses for site in response.approximation(point, step == 0)]
        pivots = eliminated(symbols, [*split.priors, *sites])[0]
        centre = mode(pivots)
    forms = dict(zip(symbols, as_normal(pivots, map(Polynomial.of, symbols)), strict=True))

    def log_integrand(e: Mapping[str, Any]) -> Any:
        point = split.at(e)
        return sum((response.log_density(point) for response in responses), sum(x * x for x in e.values()) * -0.5)

    at_centre, weights, moves = log_integrand(centre), [], []
    for log_weight, *z in _rule(len(symbols)).nodes.tolist():
        move = {
            symbol: form.without(()).at(dict(zip(symbols, z, strict=True))).constant for symbol, form in forms.items()
        }
        gain = log_integrand({symbol: centre[symbol] + move[symbol] for symbol in symbols}) - at_centre if any(z) else 0
        weights.append(exp(gain + log_weight))
        moves.append([*move.values()])
    mass = sum(weights)
    shares = [weight / mass for weight in weights]

    def mean_of(terms: Sequence[Any]) -> Any:
        return sum(share * term for share, term in zip(shares, terms, strict=True))

    shifts = [mean_of(column) for column in zip(*moves, strict=True)]
    places = range(len(symbols))
    covariance = [[mean_of([m[i] * m[j] for m in moves]) - shifts[i] * shifts[j] for j in places] for i in places]
    means = {symbol: centre[symbol] + shift for symbol, shift in zip(symbols, shifts, strict=True)}
    log_mass = at_centre + log_abs(mass) + log_volume(pivots) - LOG_TWO_PI * len(symbols)
    return log_mass, split.given(means, covariance)


def _rule(dimensions: int) -> Rule:
    return gauss_hermite(dimensions, _AXIS_POINTS[dimensions]) if dimensions in _AXIS_POINTS else cubature(dimensions)
