"""What a model claims about the moments. Each claim is zero at a generic point, in exact arithmetic.

A model has as many independent claims as degrees of freedom. Of the many tetrads and the like that vanish, one is kept
only if its gradient is no combination of those before it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import chain, combinations, product
from typing import Any

from bayessem.common.errors import listing
from bayessem.identification import finite_field
from bayessem.identification.evaluation import moment_values
from bayessem.identification.finite_field import PRIME
from bayessem.identification.instruments import equations_with_instruments
from bayessem.identification.moments import Moment, unseen_variances
from bayessem.identification.null_space import NullSpace, random_point
from bayessem.identification.rules import Scene, Weights, scenes_of
from bayessem.spec.description.partition import with_random_covariates
from bayessem.spec.description.paths import reached

MOST_VARIABLES = 50  # observed, in a group or level
MOST_MOMENTS = 600  # in the search for linear equalities

type Gradient = dict[Any, Any]  # by block and pair of variables


@dataclass(frozen=True, slots=True)
class Residual:
    """What is left of `outcome` after the predictors, at the slopes that the instruments give."""

    outcome: str
    predictors: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return self.outcome, *self.predictors

    def __str__(self) -> str:
        if not self.predictors:
            return self.outcome
        how = f"on {listing(self.predictors)}"
        if set(self.instruments) != set(self.predictors):
            how += f", with {listing(self.instruments)} as {'instruments' if self.instruments[1:] else 'instrument'}"
        return f"the residual of {self.outcome} ({how})"


@dataclass(frozen=True, slots=True)
class Uncorrelated:
    block: int
    left: Residual
    right: Residual

    @property
    def kind(self) -> str:
        is_partial = self.left.predictors == self.left.instruments == self.right.predictors == self.right.instruments
        return "partial correlation" if is_partial else "instrument"

    def __str__(self) -> str:
        if self.kind == "instrument":
            return f"{self.right} is uncorrelated with {self.left}"
        given = f", given {listing(self.left.predictors, 50)}" if self.left.predictors else ""
        return f"{self.left.outcome} and {self.right.outcome} are uncorrelated{given}"


@dataclass(frozen=True, slots=True)
class Tetrad:
    block: int
    rows: tuple[str, str]
    columns: tuple[str, str]
    kind: str = "tetrad"

    def __str__(self) -> str:
        (a, b), (c, d) = self.rows, self.columns
        return f"cor({a}, {c}) × cor({b}, {d}) equals cor({a}, {d}) × cor({b}, {c})"


@dataclass(frozen=True, slots=True)
class Equality:
    """The moments' weighted sum is `constant`."""

    terms: tuple[tuple[Fraction, Moment], ...]
    constant: Fraction
    text: str
    kind: str = "equality"

    def __str__(self) -> str:
        return self.text


type Implication = Uncorrelated | Tetrad | Equality


class _Span:
    """Sparse gradients in echelon form."""

    def __init__(self) -> None:
        self._rows: dict[int, dict[int, int]] = {}
        self._places: dict[Any, int] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, gradient: Gradient) -> bool:
        """Add a gradient if it is no combination of those here, and say whether it was."""
        rest = {self._places.setdefault(key, len(self._places)): int(x) for key, x in gradient.items() if x != 0}
        while rest and (lead := max(rest)) in self._rows:
            share = rest[lead]
            for place, x in self._rows[lead].items():
                if total := (rest.pop(place, 0) - share * x) % PRIME:
                    rest[place] = total
        if rest:
            inverse = pow(rest[lead], -1, PRIME)
            self._rows[lead] = {place: x * inverse % PRIME for place, x in rest.items()}
        return bool(rest)


class _Block:
    """The claims about one block's covariances."""

    def __init__(self, scene: Scene, covariates: Sequence[str], offered: set[frozenset[str]]) -> None:
        self.scene, self.covariates, self._offered = scene, covariates, offered
        self.names = scene.table.blocks[scene.number].observed
        self.weights = cache(self._weights)

    def _is_offered(self, rows: Iterable[str], columns: Iterable[str]) -> bool:
        pairs = (frozenset(pair) for pair in product(rows, columns))
        return all(len(pair) == 1 or pair in self._offered or not pair.isdisjoint(self.covariates) for pair in pairs)

    def _weights(self, residual: Residual) -> Weights | None:
        cov, (outcome, *predictors) = self.scene.cov, residual.names
        matrix = self.scene.matrix(residual.instruments, predictors)
        slopes = finite_field.solution(matrix, [cov(z, outcome) for z in residual.instruments]) if matrix else []
        if slopes is None or not self._is_offered(residual.instruments, residual.names):
            return None
        return {outcome: finite_field.element(1)} | {x: -slope for x, slope in zip(predictors, slopes, strict=True)}

    def holds(self, left: Residual, right: Residual) -> bool:
        one, other = self.weights(left), self.weights(right)
        if not (one and other and self._is_offered(left.names, right.names)):
            return False
        return bool(self.scene.cov_of_sums(one, other) == 0)

    def outer(self, *pairs: tuple[Weights, Weights]) -> Gradient:
        """Return the gradient of a sum of covariances. The covariates' own moments are constants."""
        total: Gradient = defaultdict(int)
        for left, right in pairs:
            for a, b in product(left, right):
                if a not in self.covariates or b not in self.covariates:
                    total[self.scene.number, frozenset((a, b))] += left[a] * right[b]
        return total

    def _gradient(self, left: Residual, right: Residual) -> Gradient:
        one, other = self.weights(left) or {}, self.weights(right) or {}
        pairs = [(one, other)]
        for residual, weights, rest in ((left, one, other), (right, other, one)):
            if residual.predictors:  # its slopes move with the covariances too
                matrix = self.scene.matrix(residual.predictors, residual.instruments)
                with_rest = [-self.scene.cov_of_sums({x: 1}, rest) for x in residual.predictors]
                shares = finite_field.solution(matrix, with_rest) or []
                pairs.append((weights, dict(zip(residual.instruments, shares, strict=True))))
        return self.outer(*pairs)

    def _claim(self, left: Residual, right: Residual) -> tuple[Implication, Gradient]:
        return Uncorrelated(self.scene.number, left, right), self._gradient(left, right)

    def partial_correlations(self) -> Iterator[tuple[Implication, Gradient]]:
        """If any set of variables separates two others, their ancestors do. A smaller set is tried first."""
        parents = self.scene.graph.parents
        ancestors = {name: reached(name, parents) for name in self.names}

        def residuals(pair: Sequence[str], given: Iterable[str]) -> tuple[Residual, Residual]:
            controls = tuple(name for name in self.names if name in given and name not in pair)
            return Residual(pair[0], controls, controls), Residual(pair[1], controls, controls)

        for a, b in combinations(self.names, 2):
            if a in parents[b] or b in parents[a] or b in self.scene.graph.partners[a] or {a, b} <= {*self.covariates}:
                continue
            sets = (), parents[a], parents[b], {*parents[a], *parents[b]}, ancestors[a] | ancestors[b]
            for given in sets:
                left, right = residuals((a, b), given)
                if self.holds(left, right):
                    for name in left.predictors * 2:  # dropping one control may let another go
                        fewer = residuals((a, b), set(left.predictors) - {name})
                        if name in left.predictors and self.holds(*fewer):
                            left, right = fewer
                    yield self._claim(left, right)
                    break

    def tetrads(self) -> Iterator[tuple[Implication, Gradient]]:
        """Those within one factor's indicators come first, then those with three of them, and so on."""
        cov = {a: {b: int(self.scene.cov(a, b)) for b in self.names} for a in self.names}
        causes = {name: frozenset(self.scene.graph.parents[name]) for name in self.names}
        vanishing = []
        for a, b, c, d in combinations(self.names, 4):
            ab, ac, ad = cov[a][b] * cov[c][d] % PRIME, cov[a][c] * cov[b][d] % PRIME, cov[a][d] * cov[b][c] % PRIME
            if ac == ad != 0:
                vanishing.append((a, b, c, d))
            if ab == ad != 0:
                vanishing.append((a, c, b, d))
            if ab == ac != 0:
                vanishing.append((a, d, b, c))
        for a, b, c, d in sorted(vanishing, key=lambda names: len({causes[name] for name in names})):
            if self._is_offered((a, b), (c, d)):
                slopes = {(a, c): cov[b][d], (b, d): cov[a][c], (a, d): -cov[b][c], (b, c): -cov[a][d]}
                gradient = {
                    (self.scene.number, frozenset(pair)): slope % PRIME
                    for pair, slope in slopes.items()
                    if not {*pair} <= {*self.covariates}
                }
                yield Tetrad(self.scene.number, (a, b), (c, d)), gradient

    def instruments(self) -> Iterator[tuple[Implication, Gradient]]:
        """Spare instruments must agree with the first ones, and the residuals that result may be uncorrelated."""
        residuals = []
        for equation in (equation for equation in equations_with_instruments(self.scene) if equation.is_solved):
            chosen = tuple(self.scene.instruments_among(equation.instruments, equation.predictors))
            residuals.append(Residual(str(equation.outcome), tuple(equation.predictors), chosen))
        pairs = (*product(residuals, map(Residual, self.names)), *combinations(residuals, 2))
        yield from (self._claim(*pair) for pair in pairs if self.holds(*pair))

    def gradient_of(self, moment: Moment) -> Gradient:
        """The model's moments are conditional on the covariates."""
        given = tuple(self.covariates)
        residual = self.weights(Residual(moment.node.name, given, given)) or {}
        if moment.kind == "covariance":
            return self.outer((residual, self.weights(Residual(moment.other, given, given)) or {}))
        matrix, design = self.scene.matrix(given, given), dict(moment.design)
        right = [finite_field.element(Fraction(design.get(name, 0))) for name in given]
        shares = (finite_field.solution(matrix, right) or []) if given else []
        mean = {moment.node: finite_field.element(1)} if moment.kind == "mean" else {}
        return self.outer(({moment.node.name: 1}, dict(zip(given, shares, strict=True)))) | mean


def _equalities(null_space: NullSpace, blocks: Sequence[_Block]) -> Iterator[tuple[Implication, Gradient]]:
    """A linear equality is a sum of moments that is the same at more random points than there are moments."""
    table = null_space.table
    scaled = {node.name for node in unseen_variances(table)}
    moments = [m for m in null_space.moments if scaled.isdisjoint((m.node.name, m.other))]
    moments = [m for m in moments if len(m.design) <= 1 and not m.plus]
    if len(moments) > MOST_MOMENTS:
        return
    points = (table.complete(random_point(table, seed), finite_field.element) for seed in range(len(moments) + 3))
    rows = [[1, *moment_values(table, moments, at, finite_field.scaled_root, finite_field.element)] for at in points]
    for vector in finite_field.null_space(rows, len(moments) + 1):
        last = next(x for x in reversed(vector) if x != 0)
        constant, *weights = (finite_field.as_fraction(x / last) for x in vector)
        if constant is not None and None not in weights:
            terms = tuple((weight, moment) for weight, moment in zip(weights, moments, strict=True) if weight)[::-1]
            gradient: Gradient = defaultdict(int)
            for weight, moment in terms:
                for key, slope in blocks[moment.node.block].gradient_of(moment).items():
                    gradient[key] += finite_field.element(weight) * slope
            yield Equality(terms, -constant, _equality_text(null_space, terms, -constant)), gradient


def _equality_text(null_space: NullSpace, terms: Sequence[tuple[Fraction, Moment]], constant: Fraction) -> str:
    def spelled(weight: Fraction, moment: Moment) -> str:
        block, name = null_space.table.blocks[moment.node.block], moment.node.name
        given = " | covariates" if block.covariates else ""
        if moment.kind == "covariance":
            text = f"var({name}{given})" if name == moment.other else f"cov({moment.other}, {name}{given})"
        elif moment.kind == "slope":
            ((covariate, _),) = moment.design
            text = f"slope({name} on {covariate})"
        else:
            text = f"{'intercept' if given else 'mean'}({name})"
        multiple = "" if abs(weight) == 1 else f"{float(abs(weight)):.4g} × "
        return multiple + text + block.suffix

    left = [spelled(weight, moment) for weight, moment in terms if weight > 0]
    right = [spelled(weight, moment) for weight, moment in terms if weight < 0]
    if constant or not right:
        right.append(f"{float(constant):.6g}")
    return f"{' + '.join(left)} equals {' + '.join(right)}".replace("+ -", "− ")


def implications_of(null_space: NullSpace) -> tuple[list[Implication], int]:
    """Return the claims, and how many of them are independent. Every pair that can be separated has its claim."""
    table, span = null_space.table, _Span()
    offered: dict[int, set[frozenset[str]]] = defaultdict(set)
    for moment in null_space.moments:
        offered[moment.node.block].add(frozenset((moment.node.name, moment.other)))
    scenes = scenes_of(with_random_covariates(table))
    blocks = [_Block(scene, table.blocks[scene.number].covariates, offered[scene.number]) for scene in scenes]
    claims = []
    for block in blocks:
        for claim, gradient in block.partial_correlations():
            span.add(gradient)
            claims.append(claim)
    fixed_paths = Counter(path.source for row, path in table.paths if row in table.constants)
    has_ties = bool(table.rules) or any(fixed_paths[node] > 1 for node in table.latents)
    equalities = _equalities(null_space, blocks)
    sources = [*(block.tetrads() for block in blocks), *(block.instruments() for block in blocks)]
    offers = chain(equalities, *sources) if has_ties else chain(*sources, equalities)
    while len(span) < null_space.degrees_of_freedom and (offer := next(offers, None)):
        claim, gradient = offer
        if span.add(gradient):
            claims.append(claim)
    return claims, len(span)
