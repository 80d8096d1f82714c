"""The report's opening: whether the sampler converged, what the data determine, and whether the model fits."""

from bayessem.posterior.quantities import Interval
from bayessem.reporting.priors import influence
from bayessem.results.measures import SELDOM
from bayessem.show.page import Callout
from bayessem.state.analysis import Analysis

_FIRST_KINDS = {"prior conflict": 0, "collapsed class": 0, "converged": 1, "not converged": 1}


def verdict(analysis: Analysis, interval: Interval) -> list[Callout]:
    findings = sorted(analysis.verdicts, key=lambda finding: _FIRST_KINDS.get(finding.kind, 2))
    callouts = [Callout(finding.statement, grave=finding.kind != "converged") for finding in findings]
    if (analysis.status == "identified").all():
        callouts.append(Callout(_identified(analysis)))
    if analysis.model.allows("measures()"):
        measures = analysis.measures(interval)
        callouts.append(Callout(measures.verdict, grave=not measures.ppp >= SELDOM))
    return [*callouts, Callout(influence(analysis)), *(Callout(finding.statement) for finding in analysis.cautions)]


def _identified(analysis: Analysis) -> str:
    if analysis.is_unique:
        return "The model is identified: the data determine every parameter."
    return "The model is locally identified. No second solution was found, though none is ruled out."
