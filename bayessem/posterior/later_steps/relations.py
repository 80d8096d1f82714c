"""The two later steps, from checked columns to named draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, counted, listing
from bayessem.data.further_columns import Column
from bayessem.posterior.later_steps.bch import OutcomeRegression, Weights
from bayessem.posterior.later_steps.first_step import Classified, FirstStep
from bayessem.posterior.later_steps.imputation import completed_sets, count_of_sets
from bayessem.posterior.later_steps.regression import Predictors
from bayessem.posterior.later_steps.two_step import ClassRegression
from bayessem.posterior.later_steps.uncertainty import SecondStep, drawn
from bayessem.spec.building.dummies import dummy_name

type ByGroup = Sequence[Sequence[Column]]

FEWEST_CASES, FEW_CASES = 2, 20  # of a class: under the first it has no mean, and under the second a rough one
MOSTLY_PRIOR = 0.25  # the share of a precision from which a coefficient counts as weak


class Caution(NamedTuple):
    text: str
    weak: Sequence[str] = ()  # the quantities that it makes weak


@dataclass(frozen=True)
class Comparison:
    """One quantity of one group, in each class."""

    stem: str  # such as "y~1" or "class~x"
    suffixes: Sequence[str]
    draws: Floats  # (draw, class)

    @property
    def names(self) -> list[str]:
        return [self.stem + suffix for suffix in self.suffixes]


class OutcomeDraws(NamedTuple):
    """One outcome in one group."""

    outcome: Column
    means: list[Comparison]  # one, or the probability of each level
    slopes: dict[str, Floats]
    cautions: list[Caution]


class PredictorDraws(NamedTuple):
    """One group's log odds against the last class, whose own are 0."""

    intercepts: Comparison
    slopes: dict[str, list[Comparison]]  # by column
    cautions: list[Caution]


class _Regression(Protocol):
    def estimates(self, draws: slice) -> Floats: ...
    def second_step(self, estimates: Floats) -> SecondStep: ...


def _pooled[R: _Regression](
    regression_of: Callable[[Predictors], R], sets: Sequence[Predictors], draws: int
) -> tuple[R, SecondStep]:
    """Give each draw of the first step one imputed set, so that the estimates vary by both (Rubin's rule)."""
    first = regression_of(sets[0])
    of_first = first.estimates(slice(0, None, len(sets)))
    estimates = np.empty((draws, of_first.shape[1]))
    estimates[:: len(sets)] = of_first
    for number, predictors in enumerate(sets[1:draws], 1):
        estimates[number :: len(sets)] = regression_of(predictors).estimates(slice(number, None, len(sets)))
    return first, first.second_step(estimates)


def _predictor_sets(
    columns: Sequence[Column], auxiliary: Sequence[Column], cases: Classified, rng: np.random.Generator
) -> list[Predictors]:
    sets = [Predictors.of(completed, cases.weights) for completed in completed_sets(columns, auxiliary, cases, rng)]
    complete_rows = ~np.any([column.is_missing for column in columns], axis=0)
    # Imputed values would hide that one column follows from another.
    has_enough = count_of_sets(columns) > 1 and complete_rows.mean() > 0.5
    sets[0].refuse_collinear(complete_rows if has_enough else slice(None), cases.where)
    return sets


def outcomes_by_class(
    first: FirstStep, outcomes: ByGroup, covariates: ByGroup, rng: np.random.Generator
) -> list[OutcomeDraws]:
    regressions, steps = [], []
    for cases, its_outcomes, its_covariates in zip(first.groups, outcomes, covariates, strict=True):
        weights, sets = Weights.of(cases, first.values), _predictor_sets(its_covariates, its_outcomes, cases, rng)
        for outcome in its_outcomes:
            _refuse_classes_without(OutcomeRegression(cases, weights, outcome, sets[0]))
            sets[0].refuse_collinear(~outcome.is_missing, f" where '{outcome.name}' is observed{cases.where}")
            regression, step = _pooled(partial(OutcomeRegression, cases, weights, outcome), sets, first.values.shape[1])
            regressions.append(regression)
            steps.append(step)
    return [_outcome_draws(*pair, rng) for pair in zip(regressions, drawn(first, steps, rng), strict=True)]


def _refuse_classes_without(regression: OutcomeRegression) -> None:
    cases, name = regression.cases, regression.outcome.name
    for suffix, share, size in zip(cases.suffixes, cases.shares, regression.sizes, strict=True):
        if share * cases.weights.sum() < FEWEST_CASES:
            raise BayesSEMError(f"Class {suffix} is all but empty, so it has no mean of '{name}'. Fit fewer classes.")
        if size < FEWEST_CASES:
            raise BayesSEMError(
                f"Hardly any case of class {suffix} has a value of '{name}', so its mean there is unknown. "
                "Leave that outcome out, or fit fewer classes."
            )


def _outcome_draws(regression: OutcomeRegression, draws: Floats, rng: np.random.Generator) -> OutcomeDraws:
    cases, outcome, sizes = regression.cases, regression.outcome, regression.sizes
    by_row = draws.reshape(len(draws), -1, len(outcome.terms))
    means, slopes = by_row[:, : cases.count], by_row[:, cases.count :]
    if outcome.is_categorical:
        means = _positive(np.concatenate([1 - means.sum(axis=2, keepdims=True), means], axis=2), sizes, rng)
        means /= means.sum(axis=2, keepdims=True)
    elif outcome.kind == "count":
        means = _positive(means, sizes, rng)
    titles = [dummy_name(outcome.name, level) for level in outcome.levels] or [outcome.name]
    comparisons = [
        Comparison(f"{title}~1", cases.suffixes, of_level)
        for title, of_level in zip(titles, np.moveaxis(means, 2, 0)[-len(titles) :], strict=True)
    ]
    names = [f"{term}~{name}{cases.suffix}" for name, term in product(regression.covariates.names, outcome.terms)]
    cautions = [
        Caution(
            f"Class {suffix} has only about {counted(round(size), 'case')} with '{outcome.name}', so its interval is "
            "rough.",
            [comparison.stem + suffix for comparison in comparisons],
        )
        for suffix, size in zip(cases.suffixes, sizes, strict=True)
        if size < FEW_CASES
    ]
    named_slopes = dict(zip(names, slopes.reshape(len(draws), -1).T, strict=True))
    return OutcomeDraws(outcome, comparisons, named_slopes, cautions)


def _positive(means: Floats, sizes: Floats, rng: np.random.Generator) -> Floats:
    """Return (draw, class, column) draws of probabilities or mean counts, as if from a normal that is cut at 0.

    Negative weights can put an estimate below 0. Each draw keeps its quantile, so that those far above 0 do not move.
    The uncertainty of one more case is added, as a category that nobody chose has no variance in the sample.
    """
    means = means + rng.standard_normal(means.shape) / sizes[:, None]
    centre, sd = means.mean(axis=0), means.std(axis=0)
    log_tail = log_ndtr((centre - means) / sd) + log_ndtr(centre / sd)
    return np.asarray(np.maximum(centre - sd * ndtri_exp(log_tail), 1e-12 * sd))


def predictors_of_classes(first: FirstStep, columns: ByGroup, rng: np.random.Generator) -> list[PredictorDraws]:
    regressions, steps = [], []
    for cases, its_columns in zip(first.groups, columns, strict=True):
        sets = _predictor_sets(its_columns, (), cases, rng)
        regression, step = _pooled(partial(ClassRegression, cases, first.values), sets, first.values.shape[1])
        regressions.append(regression)
        steps.append(step)
    return [
        _predictor_draws(first.variable.name, columns[0], *pair)
        for pair in zip(regressions, drawn(first, steps, rng), strict=True)
    ]


def _predictor_draws(
    variable: str, columns: Sequence[Column], regression: ClassRegression, draws: Floats
) -> PredictorDraws:
    cases, terms = regression.cases, ["1", *regression.predictors.names]
    by_term = np.pad(draws.reshape(len(draws), len(terms), -1), ((0, 0), (0, 0), (0, 1)))
    comparisons = {
        term: Comparison(f"{variable}~{term}", cases.suffixes, by_term[:, place]) for place, term in enumerate(terms)
    }
    weak = [term for term, share in zip(terms, regression.prior_shares, strict=True) if share > MOSTLY_PRIOR]
    cautions = []
    if weak:
        cautions.append(
            Caution(
                f"The coefficients of {listing('the intercept' if term == '1' else repr(term) for term in weak)}"
                f"{cases.where} rest much on their prior, so their intervals are rough. A class is small or hard to "
                "tell, or it has almost no cases at some values of the predictor (separation).",
                [name for term in weak for name in comparisons[term].names],
            )
        )
    slopes = {column.name: [comparisons[term] for term in column.terms] for column in columns}
    return PredictorDraws(comparisons["1"], slopes, cautions)
