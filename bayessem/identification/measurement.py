"""The first stage of a proof: the loadings, Phi and the error covariances from Sigma.

    Σ = Λ Φ Λ' + Ω

Each factor has a unit for the time being: that of its fixed loadings, or else that of one indicator. The scale rule
settles the units afterwards. In the code, f and g are factors, and a, b and z are known variables.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, combinations, combinations_with_replacement, product
from typing import Any

from bayessem.common.errors import listing
from bayessem.identification import finite_field, low_rank
from bayessem.identification.rules import Scene, Step, Weights
from bayessem.spec.description.partition import Graph
from bayessem.spec.description.table import Node


class Measurement:
    """One layer: the `indicators` among the `known` variables, and the `factors` that they measure.

    The `scaled` variables are known in their true units, so that a fixed value on one of them is of use. Variables
    that are uncorrelated with the rest may be set aside: the part of the `solved` ones is subtracted, and that of the
    `pending` ones counts as error.
    """

    def __init__(
        self,
        scene: Scene,
        graph: Graph,
        known: Collection[str],
        scaled: Collection[str],
        solved: Collection[str] = (),
        pending: Collection[str] = (),
    ) -> None:
        self._scene, self._table, self._scaled = scene, scene.table, scaled
        indicators = graph.indicators(known)
        self._pending = {a: [f for f in graph.parents[a] if f in pending] for a in indicators}
        self._graph = graph = graph.among(graph.parents.keys() - {*solved, *pending})
        self.indicators = [a for a in indicators if graph.parents[a]]
        self.direct = [name for name in graph.parents if name in known and name not in indicators]
        self.factors = list(dict.fromkeys(f for a in self.indicators for f in graph.parents[a] if f not in known))
        self._cleared: set[frozenset[str]] = set()  # the errors' variances and covariances that have been found
        self._pure = {f: [a for a in self.indicators if graph.parents[a].keys() == {f}] for f in self.factors}
        self._given = {
            (a, f)
            for a in self.indicators
            if a in scaled
            for f, row in graph.parents[a].items()
            if self._is_fixed(row) and (f in scaled or f not in known)
        }
        self.anchored = {f for _, f in self._given}
        self._given |= {(self._anchor(f), f) for f in self.factors if f not in self.anchored and self._pure[f]}
        self._given |= {(b, f) for a, f in self._given for b in self._pure.get(f, ()) if self._are_equal(a, b, f)}
        self._loadings = set(self._given)
        self._phi = {frozenset(pair) for pair in combinations_with_replacement(self.direct, 2)}

    def _is_fixed(self, row: int) -> bool:
        return row in self._table.constants

    def _are_equal(self, a: str, b: str, f: str) -> bool:
        rows = self._graph.parents
        return a in self._scaled and b in self._scaled and rows[b][f] in self._table.equal_to(rows[a][f])

    def _anchor(self, f: str) -> str:
        return max(self._pure[f], key=lambda a: sum(self._clear(a, b) for b in self._pure[f]))

    def _clear(self, a: str, b: str) -> bool:
        """Whether the errors add nothing unknown to the covariance of two known variables."""
        if a not in self._pending or b not in self._pending or frozenset((a, b)) in self._cleared:
            return True
        if any(self._scene.cov(f, g) != 0 for f, g in product(self._pending[a], self._pending[b])):
            return False
        if a != b:
            return b not in self._graph.partners[a]
        variance = self._table.constants.get(self._error_row(a))
        return variance == 0 or (variance is not None and a in self._scaled)

    def _error_row(self, a: str) -> int:
        return self._table.variance_rows[Node(self._scene.number, a)]

    def _is_settled(self, a: str) -> bool:
        return all((a, f) in self._loadings for f in self._graph.parents[a])

    def _proxies(self, f: str) -> list[str]:
        return [f] if f in self.direct else [a for a in self._pure[f] if self._is_settled(a)]

    def _open_pairs(self) -> list[tuple[str, str]]:
        pairs = combinations_with_replacement([*self.factors, *self.direct], 2)
        return [pair for pair in pairs if frozenset(pair) not in self._phi]

    def steps(self) -> Iterator[Step]:
        """Yield the argument. Its last step holds only if the whole layer is recovered."""
        rules = self._usual, self._linear, self._random_intercepts, self._simplex, self._low_rank
        while self._is_open:
            for rule in rules:  # the first that makes progress
                if progress := list(rule()):
                    yield from progress
                    break
            else:
                break
        open_factors = [f for f in self.factors if any(f in pair for pair in self._open_pairs())]
        without_variance = [f for f in open_factors if frozenset([f]) not in self._phi]
        if stuck := without_variance or open_factors or [a for a in self.indicators if not self._is_settled(a)]:
            yield Step(None, f"No rule reaches {listing(stuck)}.", None)
        else:
            text = f"What the factors leave of the covariances among {listing(self.indicators)} is their errors'."
            yield Step(None, text)

    @property
    def _is_open(self) -> bool:
        return bool(self._open_pairs()) or not all(map(self._is_settled, self.indicators))

    def _usual(self) -> list[Step]:
        return [*self._variances(), *self._covariances(), *self._extra_variables()]

    def _variances(self) -> Iterator[Step]:
        for f in (f for f in self.factors if frozenset([f]) not in self._phi):
            if step := self._from_known_loadings(f) or self._from_a_third_variable(f):
                self._phi.add(frozenset([f]))
                yield step

    def _from_known_loadings(self, f: str) -> Step | None:
        pairs = [pair for pair in combinations_with_replacement(self._proxies(f), 2) if self._clear(*pair)]
        if not pairs:
            return None
        a, b = pairs[0]
        if a == b:
            how = "known" if frozenset([a]) in self._cleared else "fixed"
            text = f"{a} measures {f} alone, and its error variance is {how}. The rest of its variance is that of {f}."
            return Step("Single-indicator rule", text)
        text = f"{a} and {b} measure {f} alone, with loadings in a known ratio and uncorrelated errors."
        return Step("Double measurement rule", f"{text} So cov({a}, {b}) gives the variance of {f}.")

    def _from_a_third_variable(self, f: str) -> Step | None:
        witnesses = dict.fromkeys([*self._pure[f], *self.direct, *self.indicators])
        for z, a, b in product(witnesses, self._proxies(f), self._pure[f]):
            apart = len({a, b, z}) == 3 and all(self._clear(*pair) for pair in ((a, b), (a, z), (b, z)))
            if apart and self._scene.cov(z, f) != 0:
                self._loadings.add((b, f))
                proof = (
                    f"So cov({b}, {z}) / cov({a}, {z}) is the ratio of the loadings of {b} and {a}, and cov({a}, {b}) "
                    f"then gives the variance of {f}."
                )
                if z not in self._pure[f]:
                    text = f"{a} and {b} measure {f} alone, {z} is correlated with {f}, and no two errors covary."
                    return Step("Two-indicator rule", f"{text} {proof} It fails where {z} and {f} are uncorrelated.")
                self._loadings.add((z, f))
                text = f"{a}, {b} and {z} measure {f} alone, with uncorrelated errors."
                return Step("Three-indicator rule", f"{text} {proof} The loading of {z} follows likewise.")
        return None

    def _covariances(self) -> Iterator[Step]:
        proofs = []
        for f, g in (pair for pair in self._open_pairs() if pair[0] != pair[1]):
            if pair := next((pair for pair in product(self._proxies(f), self._proxies(g)) if self._clear(*pair)), None):
                self._phi.add(frozenset((f, g)))
                if self._scene.cov(f, g) != 0:
                    a, b = pair
                    proofs.append(f"cov({f}, {g}) from cov({a}, {b})")
        if proofs:
            cases = listing(proofs, 6)
            yield Step("Combination rule", f"Variables with known loadings and uncorrelated errors give {cases}.")

    def _extra_variables(self) -> Iterator[Step]:
        added = []
        for z in (z for z in self.indicators if not self._is_settled(z)):
            parents = list(self._graph.parents[z])
            unknown = [f for f in parents if (z, f) not in self._loadings]
            instruments = [
                g
                for g in (*self.factors, *self.direct)
                if all(frozenset((f, g)) in self._phi for f in parents)
                and any(self._clear(z, w) for w in self._proxies(g))
            ]
            if self._scene.rank(unknown, instruments) == len(unknown):
                self._loadings.update((z, f) for f in unknown)
                added.append(z)
        if added:
            yield Step(
                "Extra variables rule",
                f"The loadings of {listing(added)} follow from covariances with variables whose loadings are known, "
                "and whose errors do not covary with theirs.",
            )

    def _linear(self) -> Iterator[Step]:
        """With known loadings, each covariance that is free of error is linear in Phi."""
        unknown, loadings = self._open_pairs(), self._loadings_of(filter(self._is_settled, self.indicators))

        def weight(a: str, b: str, f: str, g: str) -> Any:
            """Return that of cov(f, g) in cov(a, b)."""
            one_way = loadings[a].get(f, 0) * loadings[b].get(g, 0)
            return one_way if f == g else one_way + loadings[a].get(g, 0) * loadings[b].get(f, 0)

        pairs = [pair for pair in combinations_with_replacement(loadings, 2) if unknown and self._clear(*pair)]
        system = [[weight(a, b, f, g) for f, g in unknown] for a, b in pairs]
        if system and finite_field.rank(system, len(unknown)) == len(unknown):
            self._phi.update(map(frozenset, unknown))
            names = listing(dict.fromkeys(f for pair in unknown for f in pair if f in self.factors))
            text = f"With the loadings known, covariances between variables are linear equations in those of {names}"
            yield Step("Known loadings rule", f"{text}, and enough of them are independent.")

    @cached_property
    def _common(self) -> low_rank.Common:
        """The covariances without the errors' part."""
        loadings, common = self._loadings_of(self.indicators), {}
        for a in loadings:
            with_factor = {g: self._scene.cov_of_sums(loadings[a], {g: 1}) for g in (*self.factors, *self.direct)}
            common[a] = {b: sum(weight * with_factor[g] for g, weight in loadings[b].items()) for b in loadings}
        return common

    def _loadings_of(self, indicators: Iterable[str]) -> dict[str, Weights]:
        """Return their rows of Λ. A variable that is known directly loads on itself."""
        values, parents = self._scene.values, self._graph.parents
        rows: dict[str, Weights] = {a: {f: values[row] for f, row in parents[a].items()} for a in indicators}
        return rows | {name: {name: 1} for name in self.direct}

    def _random_intercepts(self) -> Iterator[Step]:
        """Three waves in which the first bears on the last only through the second, once the intercepts are removed."""
        series = [self._pure[f] for f in self.factors]
        rows = (self._graph.parents[a][f] for f in self.factors for a in self._pure[f])
        is_stable = all(self._table.constants.get(row) == 1 for row in rows)
        pairs = {frozenset(pair) for pair in combinations_with_replacement(self.factors, 2)}
        if not is_stable or pairs <= self._phi or not all(a in self._scaled for a in chain(*series)):
            return

        def cov(left: Sequence[str], right: Sequence[str]) -> Any:
            return finite_field.matrix_of(self._scene.matrix(left, right), len(right))

        waves = list(zip(*series, strict=False))
        for first, second, third in zip(waves, waves[1:], waves[2:], strict=False):
            s12, s13, s22, s23 = cov(first, second), cov(first, third), cov(second, second), cov(second, third)
            between = finite_field.matrix_of([[self._common[a][b] for b in first] for a in first], len(first))
            is_regular = all(matrix.det() != 0 for matrix in (s22 - between, s12 - s22, s23 - s22))
            if is_regular and s13 - between == (s12 - between) * (s22 - between).inv() * (s23 - between):
                self._phi |= pairs
                yield Step(
                    "Random intercept rule",
                    f"Apart from {listing(self.factors)}, the wave of {listing(first)} bears on that of "
                    f"{listing(third)} only through that of {listing(second)}. So the three waves' covariances give "
                    "those of the random intercepts. It fails where the waves do not change.",
                )
                return

    def _simplex(self) -> Iterator[Step]:
        proofs, sole_indicators = [], [items[0] for items in self._pure.values() if len(items) == 1]
        for a in (a for a in sole_indicators if not self._clear(a, a)):
            for r, s in combinations([z for z in self._common if self._common[a][z] != 0], 2):
                if self._clear(r, s) and low_rank.follows(self._common, a, a, [r], [s], self._clear):
                    self._cleared.add(frozenset([a]))
                    proofs.append(f"{a} from {r} and {s}")
                    break
        if proofs:
            text = "Two variables that are related only through a factor give its single indicator's error variance"
            yield Step("Simplex rule", f"{text}: that of {listing(proofs, 6)}.")
        alike = [a for a in self.indicators if a in self._scaled and not self._pending[a]]
        rows = {row for a in alike if self._clear(a, a) for row in self._table.equal_to(self._error_row(a))}
        if equal := [a for a in alike if not self._clear(a, a) and self._error_row(a) in rows]:
            self._cleared.update(frozenset([a]) for a in equal)
            yield Step("Simplex rule", f"The error variance of {listing(equal)} equals one that is known.")

    def _low_rank(self) -> Iterator[Step]:
        count = len(self._cleared)
        for pair in low_rank.completions(self._common, self._clear):
            self._cleared.add(frozenset(pair))
        if len(self._cleared) > count:
            names = listing(a for a in self.indicators if any(a in pair for pair in self._cleared))
            yield Step(
                "Cross-loading rule",
                f"Beside each of {names}, two separate sets of variables each measure its factors. Their covariances "
                "give the factors' part of its variance, and so its error's.",
            )

    def errors_follow(self) -> bool:
        """Whether the errors' covariances are determined, whatever the factors' rotation."""
        while list(self._low_rank()):
            continue
        return all(self._clear(a, b) for a, b in combinations_with_replacement(self.indicators, 2))
