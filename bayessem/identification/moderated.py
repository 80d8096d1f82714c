"""The moments on offer where each case has a distribution of its own.

They are the means and covariances at some rows of the covariates, chosen to be as different as the data allow. Where
latent products make the variables skewed, third and fourth cumulants of random sums of the variables join them.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import chain, combinations

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.identification.moments import DesignRow, Moment, observable_moments
from bayessem.identification.null_space import NullSpace
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.population import Population
from bayessem.spec.traversal.recursion import Recursion

MOST_ROWS = 16  # beyond those that the means need
SPARE_CUMULANTS = 2


def generic_population(table: Table, number: int, rows: Floats | None = None) -> Population:
    names = table.blocks[number].covariates
    rows = np.random.default_rng(0).normal(size=(4 * len(names) + 40, len(names))).round(2) if rows is None else rows
    with np.errstate(over="ignore", invalid="ignore"):  # only its terms matter, and a generic log SD can be vast
        return Population(Recursion(table, number), generic_values(table), dict(zip(names, rows.T, strict=True)), float)


def moderated_moments(table: Table, sample: Sample | None) -> list[Moment]:
    plain = [moment for moment in observable_moments(table, sample) if moment.kind != "slope"]
    moments: list[Moment] = []
    skewed: list[tuple[int, list[tuple[DesignRow, list[str]]]]] = []
    for number, block in enumerate(table.blocks):
        size = 4 * len(block.covariates) + 40
        rows = np.random.default_rng(0).normal(size=(size, len(block.covariates))).round(2)
        seen = np.ones((size, len(block.observed)), dtype=bool)
        if sample:
            rows, seen = (
                sample.cases[number].take(block.covariates),
                ~np.isnan(sample.cases[number].take(block.observed)),
            )
        population = generic_population(table, number, rows)
        offered = [
            (tuple(zip(block.covariates, rows[row].tolist(), strict=True)), names, is_new)
            for row, names, is_new in _chosen(population, block.observed, seen, block.terms[len(block.products) :])
        ]
        moments += [
            moment._replace(design=((None, 1.0),) * (moment.kind == "mean"), at=at)
            for at, names, is_new in offered
            for moment in plain
            if moment.node.block == number and moment.node.name in names
            if moment.kind == "mean" or (is_new and moment.other in names)
        ]
        if population.curved:
            fullest = seen[np.argsort(-seen.sum(axis=1), kind="stable")]
            patterns = fullest[np.sort(np.unique(fullest, axis=0, return_index=True)[1])]
            patterns = patterns[:1] if patterns[0].all() else patterns
            sets = [[name for name, is_seen in zip(block.observed, own, strict=True) if is_seen] for own in patterns]
            skewed.append((number, [(at, [n for n in own if n in names]) for own in sets for at, names, _ in offered]))
    if skewed and (deficiency := len(NullSpace(table, moments).directions)):
        rng, sds = random.Random(0), sample.scales.sds if sample else {}
        for number, choices in skewed:
            for at, names in filter(lambda choice: choice[1], rng.choices(choices, k=deficiency + SPARE_CUMULANTS)):
                sizes = {name: len(names) * (1.0 if name in table.outcome_of else sds.get(name, 1.0)) for name in names}
                weights = tuple((name, rng.uniform(-1, 2) / size) for name, size in sizes.items())
                moments += [Moment(kind, Node(number, names[0]), design=weights, at=at) for kind in ("third", "fourth")]
    return moments


def _chosen(
    population: Population, names: Sequence[str], seen: Floats, log_sds: Sequence[str]
) -> Iterator[tuple[int, list[str], bool]]:
    """Yield each row, the variables that it may speak for, and whether its moderators' values are new."""
    columns = {name: own / own.std() for name, own in population.rows.items()}
    monomials = dict.fromkeys(own for form in population.forms.values() for own in form.terms)
    mixed = [own for own in monomials if set(own) - columns.keys()]
    mixed += [own for name in log_sds for own in population.forms[name].terms]
    moderators = list(dict.fromkeys(s for own in mixed for s in own if s in columns))
    in_means = [(), *dict.fromkeys(tuple(s for s in own if s in columns) for own in monomials)]
    in_spreads = [
        (),
        *((name,) * power for name in moderators for power in (1, 2, 3, 4, 5)),
        *combinations(moderators, 2),
    ]
    first, second = (
        np.column_stack([np.prod([np.ones(len(seen)), *map(columns.__getitem__, own)], axis=0) for own in terms])
        for terms in (in_means, in_spreads)
    )

    def spanning(rows: Floats) -> tuple[list[int], list[int]]:
        return _spanning(first, rows), _spanning(second, rows)[:MOST_ROWS]

    common = spanning(np.ones(len(seen), dtype=bool))
    speaks_for: dict[int, list[str]] = {}
    for name, rows in zip(names, seen.T, strict=True):
        own = common if rows.all() else spanning(rows)
        for row in dict.fromkeys(chain(*(common if list(map(len, own)) == list(map(len, common)) else own))):
            speaks_for.setdefault(row, []).append(name)
    met = set()
    for row, own_names in speaks_for.items():
        own_names = [name for name, is_seen in zip(names, seen[row], strict=True) if is_seen or name in own_names]
        key = tuple(second[row]), tuple(own_names)
        yield row, own_names, key not in met
        met.add(key)


def _spanning(features: Floats, among: Floats) -> list[int]:
    """Return rows whose features span those of all the rows that are marked."""
    from scipy.linalg import qr

    rows = np.flatnonzero(among)
    unit = features[rows] / np.linalg.norm(features[rows], axis=1, keepdims=True)
    triangle, order = qr(unit.T, mode="r", pivoting=True)
    return rows[order[: int((np.abs(np.diag(triangle)) > 1e-9).sum())]].tolist()
