"""Whether a fitted cycle has an alias that these data cannot rule out.

An exact alias needs a valid diffusion, and that of the best fit often just misses being one. So each alias is moved
into the parameter space, and the likelihood is maximized from there. It counts if it then fits about as well.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.identification.aliases import Alias, aliases_of, drift_at
from bayessem.identification.moments import Moment
from bayessem.identification.numeric import MomentMap
from bayessem.likelihoods.interface import Likelihood
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification.cautions import Finding

AS_WELL = 3.0  # in the log-likelihood; half of the 95% point of chi-square, for the two restrictions of an alias
APART = 2.0  # posterior SDs, within which a parameter counts as the same in an alias
SMALLEST_VARIANCE = 0.01  # of the best fit's, for a start
ADVICE = "Unequal intervals would tell a cycle from its aliases."


@dataclass(frozen=True)
class Aliasing:
    """`maximized` climbs from some values to the likelihood's nearest maximum."""

    posterior: Posterior
    moments: Sequence[Moment]
    likelihood: Likelihood
    best: Floats
    maximized: Callable[[Floats], Floats]

    @cached_property
    def _candidates(self) -> list[Alias]:
        with np.errstate(all="ignore"):
            return list(aliases_of(self.posterior.spec, self.moments, self.best))

    @cached_property
    def aliases(self) -> list[Alias]:
        """Those that fit about as well as the best fit."""
        return [alias for candidate in self._candidates for alias in self._fitted(candidate)]

    def _fitted(self, alias: Alias) -> Iterator[Alias]:
        start = self._admissible(alias.values)
        if start is None:
            return
        best, at_start = self.likelihood.totals(np.column_stack([self.best, start]))
        if not np.isfinite(at_start):
            return
        values = start if abs(at_start - best) < 1e-3 else self.maximized(start)
        frequencies = np.linalg.eigvals(drift_at(self.posterior.spec.table, alias.block, values)).imag
        is_still_alias = (
            np.abs(frequencies - alias.alias_frequency).min() < abs(alias.alias_frequency - alias.frequency) / 2
        )
        if is_still_alias and self.likelihood.totals(values[:, None])[0] > best - AS_WELL:
            is_apart = np.abs(values - self.best) > APART * self.posterior.flat.std(axis=1)
            is_of_change = [parameter.is_of_change for parameter in self.posterior.spec.table.parameters]
            yield alias._replace(values=np.where(is_apart | is_of_change, values, self.best))

    def _admissible(self, values: Floats) -> Floats | None:
        """Raise the variances above zero, and shrink the covariances until they are valid."""
        spec, table = self.posterior.spec, self.posterior.spec.table
        mapping, kinds = MomentMap(spec, [], table.independent, values), [p.kind for p in table.parameters]
        is_variance, is_covariance = np.equal(kinds, "variances"), np.equal(kinds, "covariances")
        raised = np.where(is_variance, np.maximum(values, SMALLEST_VARIANCE * self.best), values)
        for share in (1.0, 0.9, 0.7, 0.4, 0.0):
            x = mapping.point(np.where(is_covariance, share * raised, raised))
            if mapping.margins(x).min() >= 0:
                return np.array(mapping.values(x))
        return None

    def highest_frequency(self, values: Floats) -> float:
        table = self.posterior.spec.table
        return sum(np.linalg.eigvals(drift_at(table, block, values)).imag.max() for block in table.lowest_blocks)

    @property
    def statement(self) -> str:
        """Why the fit is ambiguous, if an alias makes it so."""
        return f"The intervals are equal, so {_periods(self.aliases[0])}." if self.aliases else ""

    @property
    def cautions(self) -> list[Finding]:
        if self.aliases or not self._candidates:
            return []
        text = (
            f"At these equal intervals, {_periods(self._candidates[0])}. The model's restrictions rule that alias out, "
            "such as that of a valid diffusion, and the occasions alone would not."
        )
        return [Finding("alias", (), text, ADVICE)]


def _periods(alias: Alias) -> str:
    period, other = 2 * np.pi / alias.frequency, 2 * np.pi / alias.alias_frequency
    return f"a cycle with the period {period:.3g} looks like one with the period {other:.3g}"
