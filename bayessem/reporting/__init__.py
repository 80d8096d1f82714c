"""Puts a fit's results in the order and the words of a report."""

from bayessem.kernels.threads import single_threaded_blas
from bayessem.posterior.quantities import Interval
from bayessem.reporting import findings, provenance
from bayessem.reporting.identification import identification
from bayessem.reporting.latent_structure import latent_classes, loadings
from bayessem.reporting.moderation import moderation
from bayessem.reporting.provenance import Diagrammer
from bayessem.results.report import Report
from bayessem.show.page import Section
from bayessem.spec.description.membership import CLASS
from bayessem.state.analysis import Analysis


@single_threaded_blas()
def report_of(analysis: Analysis, diagram: Diagrammer, title: str, interval: Interval) -> Report:
    verdict, methods = findings.verdict(analysis, interval), provenance.methods(analysis, interval)
    estimates = loadings, latent_classes, findings.estimates, moderation
    sections = [
        Section("Verdict", verdict),
        Section("Identification", list(identification(analysis))),
        Section("Model", list(provenance.model(analysis, diagram))),
        Section("Estimates", [part for parts in estimates for part in parts(analysis, interval)]),
        Section("Fit", list(findings.fit(analysis, interval))),
        Section("Priors and their influence", list(findings.priors(analysis, interval))),
        Section("Diagnostics", list(findings.diagnostics(analysis))),
        Section("Data", list(provenance.data(analysis))),
        Section("Reproducing this analysis", list(provenance.reproduction(analysis))),
        Section("Methods paragraph", list(provenance.for_authors(methods))),
    ]
    table = analysis.model.table
    variables = dict.fromkeys([*(node.name for node in table.paths_to), *table.outcomes, *table.definitions, CLASS])
    return Report(str(title), [callout.text for callout in verdict], methods, sections, list(variables), interval)
