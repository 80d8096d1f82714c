"""The cases laid out for the kernel of classes with independent items."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.parts import Part, by_column, part_of
from bayessem.likelihoods.bundles.layout import bundled
from bayessem.likelihoods.bundles.tables import LANES
from bayessem.likelihoods.mixture.answers import Answers
from bayessem.likelihoods.mixture.item_kernel import Header, item_mixture
from bayessem.likelihoods.mixture.parts import Weights
from bayessem.likelihoods.quadrature.parts import described
from bayessem.spec.description.classes.variables import CLASS
from bayessem.spec.traversal.moments import Implied

# Operations for each eight classes: of a case, of its use of a line or a statistic, of its odds, and of a product.
CASE_COST, USE_COST, ODDS_COST, PRODUCT_COST = 12, 6, 50, 16


def item_part(answers: Answers, statistics: Floats, counts: Floats, weights: Weights) -> Part:
    """`statistics` is (case, statistic), and starts with the constant."""

    def moments(values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        by_class = weights(values, implied)
        of_statistics = [others for _, *others in by_class]
        of_answers = [
            [constant, *answers.log_probabilities(layout, values)]
            for (constant, *_), layout in zip(by_class, answers.layouts, strict=True)
        ]
        return by_column(of_statistics) + by_column(of_answers)

    # Sorted cases would wait for one another, to add to the same line. The padding repeats cases, with no count.
    order = np.random.default_rng(0).permutation(len(counts))
    padded = np.resize(order, len(order) + -len(order) % LANES)
    padded_counts = np.pad(counts[order], (0, len(padded) - len(order)))
    # The constant is an item with one answer, which needs no exponential.
    codes = np.column_stack([np.zeros(len(padded)), answers.codes[padded]])
    bundles = bundled(codes, [1, *answers.categories])
    header = Header(
        classes=len(answers.layouts),
        cases=len(padded),
        statistics=statistics.shape[1] - 1,
        answers=1 + sum(answers.categories),
        products=len(bundles.pairs),
        bundles=bundles.places.shape[1],
    )
    part = part_of(
        item_mixture, moments, [header, bundles.pairs, bundles.places.T], [padded_counts, statistics[padded, 1:]]
    )
    return described(replace(part, cost=_cost(header)), summed=[CLASS])


def _cost(header: Header) -> int:
    of_case = CASE_COST + USE_COST * (header.bundles + header.statistics) + (ODDS_COST if header.statistics else 0)
    return -(-header.classes // LANES) * (header.cases * of_case + PRODUCT_COST * (header.answers + header.products))
