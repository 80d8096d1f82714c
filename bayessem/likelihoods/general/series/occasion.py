"""The density of an occasion's data given the earlier ones, and the state that it hands on.

The traversal of the block adds each variable to a `Belief`, which starts as the carried state. Every unknown there is a
deviation from the variable's mean given the covariates and the person's effects. So a variable's form is that mean plus
its own symbol, and a lag is a symbol alone. An absent occasion is one at which nothing is seen.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Cases
from bayessem.data.timeline import Timeline
from bayessem.kernels.parts import lower_triangle
from bayessem.likelihoods.general.program import Input, RowInput
from bayessem.likelihoods.general.series.belief import Belief
from bayessem.likelihoods.general.series.interval import after_interval
from bayessem.likelihoods.general.series.matching import Matching
from bayessem.likelihoods.general.series.outcomes import OtherOutcomes, Update, refuse_missing_mediators
from bayessem.likelihoods.general.series.program import SeriesProgram, SeriesRecorder
from bayessem.likelihoods.general.variables import Variables
from bayessem.spec.traversal.diffusion import processes_of
from bayessem.spec.traversal.dynamics import first_covariance, scale_of, transition_of
from bayessem.spec.traversal.polynomials import ONE, Polynomial
from bayessem.spec.traversal.recursion import Step


def recorded_series(
    variables: Variables,
    rows: Cases,
    timeline: Timeline,
    *,
    update: Update | None = None,
    reported: Callable[["Occasion"], list[Any]] = lambda _: [],
    kept: Collection[str] = (),
) -> SeriesProgram:
    """What is carried is the state's means, and then the lower triangle of its covariance.

    Unless there is another `update`, the outcomes that are not normal are taken in by matching moments. The
    belief forgets a variable that nothing else depends on, unless it is `kept`.
    """
    refuse_missing_mediators(variables, rows)
    recorder, recursion = SeriesRecorder(variables.table, timeline), variables.recursion
    above = {
        name: recorder.input(RowInput.GATHERED if name in recursion.by_occasion else Input.ABOVE)
        for name in recursion.from_above
    }
    state = [lag.name for lag in recursion.lags]
    means, covariance = recorder.carried_state(len(state))
    occasion = Occasion(recorder, variables, rows, above, Belief(state, means, covariance), update, kept)

    at_first = first_covariance(recursion, transition_of(recursion, recorder.values, above))
    belief, following = occasion.belief, occasion.next_state
    next_covariance = lower_triangle(belief.covariance_matrix(following))
    return recorder.compiled_series(
        occasion.log_density,
        first=[*(0.0 for _ in state), *lower_triangle(at_first)],
        following=[*map(belief.mean, following), *next_covariance],
        reported=reported(occasion),
        is_approximate=update is None and occasion.outcomes.have_unknowns,
    )


class Occasion:
    def __init__(
        self,
        recorder: SeriesRecorder,
        variables: Variables,
        rows: Cases,
        above: Mapping[str, Any],
        belief: Belief,
        update: Update | None = None,
        kept: Collection[str] = (),
    ) -> None:
        self._recorder, self._variables, self.belief = recorder, variables, belief
        self.values, self.above, self._kept, self.steps = recorder.values, above, kept, dict[str, Step]()
        self.log_density: Any = 0.0
        self.outcomes = OtherOutcomes(recorder, variables, rows, above)
        recursion, handed = variables.recursion, {name: ONE * value for name, value in above.items()}
        inputs = {name: ONE * recorder.column(self.outcomes.covariate(name)) for name in variables.block.covariates}
        inputs |= {lag.name: Polynomial.of(lag.name) for lag in recursion.lags}
        self.forms = recursion.run(recorder.values, inputs, ONE, self._settle, handed)
        self.next_state = [form.without(()) for form in recursion.next_state(recorder.values, self.forms, ONE, handed)]
        if variables.block.processes:
            processes = processes_of(recursion, recorder.values, above)
            self.next_state = after_interval(processes, recorder, variables, rows, belief)
        self.outcomes.add_responses(self.forms, belief)
        if self.outcomes.responses or self.outcomes.bounded:
            term, self.belief = (update or Matching())(self.outcomes, belief, self.next_state)
            self.log_density += term

    def _settle(self, step: Step) -> tuple[Polynomial, Polynomial]:
        variables, name, scale = self._variables, step.name, scale_of(step)
        self.steps[name] = step
        if self.outcomes.takes(step):
            return step.mean, Polynomial()
        expected, explained = step.mean.constant, step.mean.without(()) + step.shared * scale
        if step.variance is None and name not in variables.measured:
            return step.mean, Polynomial()
        self.belief.add(name, explained, 0.0 if step.variance is None else step.variance * (scale * scale))
        if name in variables.measured:
            if isinstance(self.belief.variance(name), int | float) and not self.belief.variance(name):
                raise BayesSEMError(f"Other variables determine '{name}' exactly. Give it a residual variance.")
            centre, column = expected + step.above.constant, self._recorder.column
            data = self.outcomes.exact_values(name, centre)
            deviation = column(np.nan_to_num(data)) - centre
            self.log_density += self.belief.observe(name, deviation, column(~np.isnan(data)))
        if name not in (*variables.recursion.linked, *variables.bounded, *self._kept):
            self.belief.forget(name)
        return Polynomial.of(name) + expected, (Polynomial.of(name) - explained) * (1 / scale)
