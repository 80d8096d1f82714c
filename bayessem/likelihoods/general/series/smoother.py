"""The posterior of each occasion's variables, given its whole series (Rauch, Tung and Striebel 1965).

The filter gives the joint normal of an occasion's variables x and of the state s' that it hands on, given the data so
far. Once s' is known, later data say no more about x. So, given all the data,

    x = a + J s' + N(0, R),        J = Cov(x, s') Cov(s')⁺,    a = E(x) - J E(s'),    R = Cov(x) - J Cov(s', x).

Among the x is the state s that the occasion took, so these regressions form a chain from the last occasion back. Two
links of it make one,

    (a₁, J₁, R₁) ∘ (a₂, J₂, R₂) = (a₁ + J₁ a₂,  J₁ J₂,  R₁ + J₁ R₂ J₁'),

and joining them in pairs takes linear time with no loop over the occasions (Särkkä and García-Fernández 2021). With a
draw of each N(0, R) added to its a, the same chain gives a joint draw.

Arrays have the variables' axes first, and then those of the draws and the slots.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.parts import lower_triangle
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.level import Runner
from bayessem.likelihoods.general.series.level import SeriesLevel
from bayessem.likelihoods.general.series.occasion import Occasion, recorded_series
from bayessem.likelihoods.general.series.program import SeriesProgram
from bayessem.likelihoods.layout import in_chunks
from bayessem.spec.traversal.dynamics import first_covariance, transition_of
from bayessem.spec.traversal.polynomials import Polynomial
from bayessem.syntax.moderation import expected_value

ROUNDING = 1e-15  # as a share of the state's first variance; an entry with less is known already


class Link(NamedTuple):
    intercept: Floats  # a, with a second axis for the mean and any draw
    gain: Floats  # J
    covariance: Floats  # R

    def at(self, slots: slice) -> "Link":
        return Link(*(array[..., slots] for array in self))

    def of(self, variables: slice) -> "Link":
        return Link(self.intercept[variables], self.gain[variables], self.covariance[variables, variables])

    def after(self, later: "Link") -> "Link":
        passed_on = _product(_product(self.gain, later.covariance), self.gain.swapaxes(0, 1))
        intercept = self.intercept + _product(self.gain, later.intercept)
        return Link(intercept, _product(self.gain, later.gain), self.covariance + passed_on)


class Smoother(Runner):
    """The level of the series, which gives the posterior of its wanted variables at these (row, draw) values."""

    def __init__(self, runner: Runner, values: Floats) -> None:
        super().__init__(runner.level, runner.plans)
        assert isinstance(runner.level, SeriesLevel)
        self._series, self._values = runner.level, values
        self._is_normal: list[bool] = []  # of each wanted variable, once the program is recorded

    @cached_property
    def _program(self) -> SeriesProgram:
        series = self._series
        return recorded_series(
            series.variables, series.rows, series.timeline, reported=self._reported, kept=series.wanted.names
        )

    def _reported(self, occasion: Occasion) -> list[Any]:
        """Return the state's first variances, and then the filtered means and covariances of s', s and the wanted."""
        variables, wanted, belief = self._series.variables, self._series.wanted, occasion.belief
        recursion, steps = variables.recursion, occasion.steps
        forms = dict(occasion.forms)
        if wanted.are_whole:
            forms |= {name: forms[name] + step.above for name, step in steps.items()}
        forms |= {expected_value(name): step.mean + step.above for name, step in steps.items()}
        # A variable is not normal if it depends on a product of factors, or if its SD depends on a factor.
        self._is_normal = [
            all(len(monomial) < 2 for monomial in forms[name].terms)
            and not (name in variables.measured and name not in (*belief.names, *variables.outcomes))
            for name in wanted.names
        ]
        forms |= {
            name: Polynomial() for name, is_normal in zip(wanted.names, self._is_normal, strict=True) if not is_normal
        }
        joint = [
            *occasion.next_state,
            *(forms[lag.name] for lag in recursion.lags),
            *map(forms.__getitem__, wanted.names),
        ]
        at_first = first_covariance(recursion, transition_of(recursion, occasion.values, occasion.above))
        covariances = lower_triangle(belief.covariance_matrix(joint))
        return [*(line[place] for place, line in enumerate(at_first)), *map(belief.mean, joint), *covariances]

    def smoothed(self, above: Floats | None, rng: np.random.Generator | None) -> Floats:
        """Return the means, the variances and a joint draw, each as (draw, row, variable).

        `above` is (draw, parent, value). Without `rng`, the draws are only the means. What is not normal is NaN.
        """
        series, draws = self._series, self._values.shape[1]
        figures = np.empty((3, draws, series.rows.n, len(series.wanted.names)))
        if not series.wanted.names:
            return figures
        above = np.zeros((draws, series.parent_count, 0)) if above is None else above
        program, (addresses, by_occasion) = self._program, series.addresses(above.shape[2])
        call = program.call(
            Task.VALUES, self.plans[0], addresses, reported=program.outputs, row_addresses=by_occasion, by_slot=True
        )
        parameters, state = program.at(self._values), np.pad(above.reshape(draws, -1), [(0, 0), (0, 1)])
        shape = len(series.timeline.rows), 1 + len(program.outputs)
        for some in in_chunks(np.arange(draws), shape[0] * shape[1]):
            written = np.zeros((len(some), *shape))
            call.run(parameters[some], state[some], written)
            figures[:, some] = self._from_filtered(np.moveaxis(written[..., 1:], 2, 0), rng)
        figures[..., np.logical_not(self._is_normal)] = np.nan
        return figures

    def _from_filtered(self, reported: Floats, rng: np.random.Generator | None) -> Floats:
        timeline, size = self._series.timeline, len(self._series.variables.recursion.lags)
        count = 2 * size + len(self._series.wanted.names)
        first_variances, means, lower = np.split(reported, [size, size + count])
        rows, columns = np.tril_indices(count)
        covariance = np.empty((count, count, *means.shape[1:]))
        covariance[rows, columns] = covariance[columns, rows] = lower
        is_last = np.isin(np.arange(len(timeline.rows)), timeline.starts + timeline.lengths - 1)
        links = _given_next_state(means, covariance, np.where(is_last, np.inf, ROUNDING * first_variances))
        if rng:
            drawn = links.intercept + _noise(links.covariance, rng)
            links = links._replace(intercept=np.hstack([links.intercept, drawn]))
        states = _to_the_end(links.of(slice(size)))
        wanted = links.of(slice(size, None)).after(Link(*(np.roll(array, -1, axis=-1) for array in states)))
        figures = np.array(
            [wanted.intercept[:, 0], np.einsum("ii...->i...", wanted.covariance), wanted.intercept[:, -1]]
        )
        return np.moveaxis(figures[..., timeline.slots], 1, -1)


def _given_next_state(means: Floats, covariance: Floats, negligible: Floats) -> Link:
    """Regress the later variables on the first, one at a time. Those with a `negligible` variance are passed over."""
    size = len(negligible)
    regressions = np.zeros((len(means), 1 + size, *means.shape[1:]))  # a, and then J
    regressions[:, 0] = means
    for k in range(size):
        variance, with_others = covariance[0, 0], covariance[1:, 0]
        gains = with_others / np.where(variance > negligible[k], variance, np.inf)
        residual = -regressions[0]
        residual[1 + k] += 1
        regressions = regressions[1:] + gains[:, None] * residual
        covariance = covariance[1:, 1:] - gains[:, None] * with_others
    return Link(regressions[:, :1], regressions[:, 1:], covariance)


def _to_the_end(links: Link) -> Link:
    """Join each slot's link with all later ones. A series' last has J = 0, so no series reaches into the next."""
    count = links.gain.shape[-1]
    if count == 1:
        return links
    odd = count % 2  # if so, the first slot has no partner
    of_pairs = _to_the_end(links.at(slice(odd, None, 2)).after(links.at(slice(odd + 1, None, 2))))
    before_pairs = slice(1 - odd, count - 1, 2)
    of_others = links.at(before_pairs).after(of_pairs.at(slice(1 - odd, None)))
    joined = Link(*(array.copy() for array in links))
    for array, pairs, others in zip(joined, of_pairs, of_others, strict=True):
        array[..., odd::2], array[..., before_pairs] = pairs, others
    return joined


def _noise(covariance: Floats, rng: np.random.Generator) -> Floats:
    """Return a column of normal draws. The covariance is singular wherever something is observed without error."""
    variances, axes = np.linalg.eigh(np.moveaxis(covariance, (0, 1), (2, 3)))
    drawn = np.matvec(axes, np.sqrt(variances.clip(0)) * rng.normal(size=variances.shape))
    return np.moveaxis(drawn, 2, 0)[:, None]


def _product(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("ij...,jk...->ik...", left, right))
