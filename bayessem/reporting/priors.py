"""The report's section on the priors and their influence."""

from collections.abc import Iterator

import pandas as pd

from bayessem.common.errors import listing
from bayessem.posterior.effective_prior import effective_prior
from bayessem.posterior.identification.sensitivity import SENSITIVE
from bayessem.posterior.quantities import Interval
from bayessem.reporting.exhibits import ranked_table
from bayessem.reporting.model_fit import predictive_check
from bayessem.show.document import Paragraph
from bayessem.show.page import Part
from bayessem.state.analysis import Analysis


def priors(analysis: Analysis, interval: Interval) -> Iterator[Part]:
    if not analysis.model.allows("effective_prior()"):
        yield Paragraph(f"The priors beside the estimates are those of the text. {influence(analysis)}")
        return
    spec = analysis.posterior.spec
    chosen = [spec.table.parameters[row].name for row, entry in spec.priors.items() if entry != spec.defaults[row]]
    origin = f"The analyst chose the priors of {listing(chosen)}." if chosen else "This model uses only the defaults."
    yield Paragraph(
        "Each prior stands beside its estimate above. The defaults are weakly informative: they are scaled to the "
        f"data, and allow any plausible standardized effect. {origin}"
    )
    effective = effective_prior(analysis.prior, interval)
    cut = effective.index[effective["cut_by"] != ""]
    if len(cut):
        caption = "The effective priors, where the model's constraints cut the stated ones."
        yield ranked_table("effective_prior", caption, effective, pd.Series(0, cut), interval)
    yield from predictive_check(analysis, interval, prior=True)
    yield Paragraph(influence(analysis))
    sensitivity = analysis.sensitivity
    if sensitivity["prior"].notna().any():
        caption = (
            "The parameters most sensitive to the priors, by power-scaling (Kallioinen et al. 2024): their means with "
            "all priors raised to the powers 0.5 (weaker) and 2 (stronger), and their sensitivities to the prior and "
            "the likelihood. A mean is left out where only a refit could tell."
        )
        flagged_first = sensitivity["prior"] + (analysis.status != "identified")
        yield ranked_table("sensitivity", caption, sensitivity, flagged_first.dropna())


def influence(analysis: Analysis) -> str:
    """Power-scaling cannot see a prior that is flat along a ridge, so it speaks only for what is identified."""
    if not analysis.is_assessed:
        return "The influence of the priors was not assessed."
    is_identified = analysis.status == "identified"
    if not is_identified.any():
        return "The priors influence every parameter, as the data determine none."
    sensitivities = analysis.sensitivity["prior"][is_identified].sort_values(ascending=False)
    if sensitivities.isna().all():
        return "There are too few draws to judge the influence of the priors."
    opening = "The priors" if is_identified.all() else "Among the parameters that the data determine, the priors"
    sensitive = list(sensitivities.index[sensitivities > SENSITIVE])
    if sensitive:
        return f"{opening} noticeably influence {listing(sensitive, 5)} (power-scaling sensitivity over {SENSITIVE})."
    return f"{opening} have little influence: no power-scaling sensitivity exceeds {SENSITIVE}."
