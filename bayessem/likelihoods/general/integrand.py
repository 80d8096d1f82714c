"""The log-density of a case's data and of the few unknown values that cannot be integrated out exactly.

The unknowns are the latent variables, and the missing values on which others depend. Given one part of each product,
any predictor of a log SD, and the causes of the outcomes that are not normal, the rest are normal. The given ones are
written as m + Cz, for a mode m and a Cholesky factor C that follow the parameters, so that z is nearly standard normal.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.kernels.program import exp, log_abs, sqrt
from bayessem.likelihoods.families.dispatch import FAMILIES
from bayessem.likelihoods.general.elimination import (
    LOG_TWO_PI,
    Factor,
    as_normal,
    cover,
    eliminated,
    log_value,
    log_volume,
    solved,
    tangent,
)
from bayessem.likelihoods.general.program import CaseProgram, Recorder
from bayessem.likelihoods.general.structure import Structure
from bayessem.spec.description.families import Outcome
from bayessem.spec.traversal.polynomials import ONE, Polynomial
from bayessem.spec.traversal.recursion import Step
from bayessem.syntax.moderation import log_sd


class _Response:
    """An outcome that is not normal. `known` holds the value of each unknown and of one over each moderated SD."""

    def __init__(
        self, recorder: Recorder, structure: Structure, outcome: Outcome, forms: Mapping[str, Polynomial], data: Floats
    ) -> None:
        self._recorder, self._family = recorder, FAMILIES[outcome.family]
        self._number, self.forms = list(FAMILIES).index(outcome.family), [forms[name] for name in outcome.predictors]
        self._given = structure.given(outcome, recorder.values, [form.constant for form in self.forms])
        self._codings = self._family.coded(data, self._given)
        self._log_sd = forms.get(log_sd(outcome.predictors[0]), Polynomial())

    def _operands(self, known: Mapping[str, Any]) -> tuple[list[Polynomial], list[list[Any]]]:
        """Return each scaled linear predictor, and its other operands."""
        column, growth = self._recorder.column, exp(self._log_sd.at(known).constant * 2.0)
        given = self._given._replace(variance=self._given.variance * growth)
        operands = []
        for coding in self._codings:
            parameters = coding.parameters(given)
            picked = (
                sum(column(np.equal(own, k)) * parameters[k] for k in np.unique(own) if k >= 0)
                for own in (coding.first, coding.second)
            )
            operands.append([*picked, column(coding.value), column(coding.mark)])
        return [self.forms[0] * self._family.scale(given.variance), *self.forms[1:]], operands

    def log_density(self, known: Mapping[str, Any], moved: int = 0, step: Any = 0.0) -> Any:
        forms, operands = self._operands(known)
        values = [form.at(known).constant + step * float(k == moved) for k, form in enumerate(forms)]
        return self._recorder.family(
            self._number, [x for v, own in zip(values, operands, strict=True) for x in (v, *own)]
        )

    def approximation(self, known: Mapping[str, Any], is_first: bool) -> list[Factor]:
        """Return normal factors like it: first the family's own, and then one from differences around `known`."""
        column, factors = self._recorder.column, []
        for k, (form, operands, coding) in enumerate(zip(*self._operands(known), self._codings, strict=True)):
            if not form.symbols:
                continue
            weight = column(coding.precision)
            if is_first:
                centre = sum(column(w) * own for w, own in zip(coding.weights, operands, strict=False))
                centre += column(coding.centre)
            else:
                step = 0.5 / np.sqrt(np.maximum(coding.precision, 0.1))
                low, high = (self.log_density(known, k, column(sign * step)) for sign in (-1, 1))
                curvature = (self.log_density(known) * 2.0 - low - high) * column(step**-2)
                weight = sqrt(curvature * curvature + column(1e-20 + np.square(coding.precision) / 400))
                centre = form.at(known).constant + (high - low) * column(0.5 / step) / weight
            factors.append(Factor(tangent(form, known) - centre, weight))
        return factors


class Integrand:
    """For cases that lack the same of the variables on which others depend."""

    def __init__(self, structure: Structure, cases: Cases) -> None:
        self._structure, self._cases = structure, cases
        self._recorder = recorder = Recorder(structure.table, cases.n)
        self._unknowns: list[str] = []
        self._factors: list[Factor] = []
        self._log_sds: dict[str, Polynomial] = {}  # those with unknowns, by the symbol for one over the SD
        self._rest = Polynomial()  # what the log-density has beside the factors and the responses
        covariates = {name: ONE * recorder.column(cases.take([name])[:, 0]) for name in structure.layout.covariates}
        self._forms = structure.recursion.run(recorder.values, covariates, ONE, self._settle)
        self._responses = [
            _Response(recorder, structure, outcome, self._forms, cases.take(outcome.predictors))
            for outcome in structure.outcomes
        ]

    def _settle(self, step: Step) -> tuple[Polynomial, Polynomial]:
        structure, recorder, name = self._structure, self._recorder, step.name
        if step.variance is None or name in structure.table.outcome_of:
            return step.mean, Polynomial()
        source, seen, is_unknown = structure.exact.get(name, name), 1.0, True
        if source in structure.layout.names:
            data = self._cases.take([source])[:, 0]
            absent, value = np.isnan(data), ONE * recorder.column(np.nan_to_num(data))
            is_unknown = bool(absent.all()) and source in structure.needed
            seen = 1.0 if is_unknown else recorder.column(~absent)
        if is_unknown:
            value = Polynomial.of(name)
            self._unknowns.append(name)
        elif source != name:
            intercept, loading = structure.measurement(source, recorder.values)
            value, self._rest = (value - intercept) * (1 / loading), self._rest - log_abs(loading)
        residual = value - step.mean
        if step.log_sd is not None:
            self._rest -= step.log_sd * seen
            self._log_sds |= {log_sd(name): step.log_sd} if step.log_sd.symbols else {}
            residual *= Polynomial.of(log_sd(name)) if step.log_sd.symbols else exp(step.log_sd.constant * -1.0)
        self._rest += (log_abs(step.variance) + LOG_TWO_PI) * -0.5 * seen
        self._factors.append(Factor(residual - step.shared, 1 / step.variance * seen, name))
        return value, self._factors[-1].form

    def _scales(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {symbol: exp(form.at(values).constant * -1.0) for symbol, form in self._log_sds.items()}

    def _is_curved(self, form: Polynomial) -> bool:
        return any(len(monomial) > 1 or self._log_sds.keys() & set(monomial) for monomial in form.terms)

    def program(self, wanted: Sequence[str] = ()) -> CaseProgram:
        """The outputs are each wanted variable's mean, its square, its variance and a draw, given the node."""
        latents = [self._forms[name] for name in wanted]
        forms = [*(factor.form for factor in self._factors), *latents]
        products = list(dict.fromkeys(monomial for form in forms for monomial in form.terms if len(monomial) > 1))
        others = [*self._log_sds.values(), *(form for response in self._responses for form in response.forms)]
        chosen = cover(products, [*self._log_sds, *(s for form in others for s in form.symbols)], self._unknowns)
        backwards = self._unknowns[::-1]
        given = [name for name in backwards if name in chosen]
        later = [name for name in backwards if name not in chosen and any(name in own for own in products)]
        early, factors = eliminated((name for name in backwards if name not in (*given, *later)), self._factors)
        curved = [factor for factor in factors if self._is_curved(factor.form)]
        linear, constants = eliminated([*later, *given], [f for f in factors if not self._is_curved(f.form)])
        constants = log_value(constants, log_volume(early))
        proposal = self._approximation([*later, *given], linear, curved)[len(later) :]
        node = solved(proposal, {name: self._recorder.coordinate() for name in given})
        node |= self._scales(node)
        pivots, left = eliminated(later, [f._replace(form=f.form.at(node)) for f in (*linear, *curved)])
        total = constants + log_volume(proposal) - 0.5 * LOG_TWO_PI * len(given) + self._rest.at(node).constant
        total = sum((r.log_density(node) for r in self._responses), log_value(left, total + log_volume(pivots)))
        outputs: list[Any] = []
        if wanted:
            pivots = [*(pivot._replace(form=pivot.form.at(node)) for pivot in early), *pivots]
            randoms = {pivot.name: self._recorder.random() for pivot in pivots}
            for form in as_normal(pivots, (form.at(node) for form in latents)):
                variance = sum(weight * weight for weight in form.without(()).terms.values())
                outputs += [form.constant, form.constant * form.constant, variance, form.at(randoms).constant]
        return self._recorder.compiled(total, outputs)

    def _approximation(self, names: list[str], linear: list[Factor], curved: list[Factor]) -> list[Factor]:
        """Return the pivots of a normal approximation, after Gauss-Newton steps from the linear factors' mode."""
        pivots, responses = linear, [r for r in self._responses if any(form.symbols for form in r.forms)]
        for number in range(1 + bool(responses) + any(factor.name in names for factor in curved) if names else 0):
            point = solved(pivots)
            scales = self._scales(point)
            factors = [f._replace(form=tangent(f.form.at(scales), point)) for f in curved]
            factors += [f for response in responses for f in response.approximation(point, number == 0)]
            is_adaptive = self._recorder.is_adaptive
            factors = [f if f.name in names else f._replace(weight=f.weight * is_adaptive) for f in factors]
            pivots = eliminated(names, [*linear, *factors])[0]
        return pivots
