"""The findings of a fit, the gravest first."""

from collections.abc import Iterator, Sequence

import pandas as pd

from bayessem.common.errors import counted, listing
from bayessem.identification.causes import Problem
from bayessem.posterior.draws import Convergence, Posterior
from bayessem.posterior.identification.cautions import Finding
from bayessem.posterior.identification.nonconvergence import not_converged
from bayessem.posterior.identification.sensitivity import SENSITIVE
from bayessem.posterior.identification.status import TAIL_RATIO, WEAK_RATIO


def _named(status: pd.Series, value: str) -> tuple[str, ...]:
    return tuple(status.index[status == value])


def not_identified(names: Sequence[str]) -> Finding:
    text = f"The model is not identified: the prior, not the data, decides {listing(names)}."
    return Finding("unidentified", tuple(names), text, "See identify() and bounds().")


MODES_LEFT_OUT = Finding(
    "modes left out",
    (),
    "The posterior has more separate modes than the sampler can hold, and some are left out. So the probabilities of "
    "signs, and the intervals of whatever differs between the modes, are not to be trusted.",
    "Give each factor a strong marker or use std_lv=True, and keep each loop to one solution by an inequality.",
)


def coarsely_integrated(error: float) -> Finding:
    text = (
        "The latent variables could not be integrated out as finely as they should be, so posterior means may be off "
        f"by up to {error:.2g} posterior SDs, and the intervals too narrow."
    )
    advice = "See integration(). Use fewer factors or more items for each, or give steep loadings a tighter prior."
    return Finding("coarse integration", (), text, advice)


def unassessed(title: str | None) -> Finding:
    text = f"Identification was not assessed, as bayessem has no test of it for {title}."
    return Finding("unassessed", (), text, "Compare each posterior with its prior, and try other priors.")


def verdicts(
    posterior: Posterior, status: pd.Series, by_design: bool = False, others: Sequence[Finding] = ()
) -> Iterator[Finding]:
    """Yield what a reader must know before any number. `by_design`: only small-variance priors leave it flat."""
    unidentified, weak, state = _named(status, "unidentified"), _named(status, "weak"), posterior.convergence
    if not state.converged:
        yield not_converged(posterior, needs_repair=bool(unidentified) and not by_design)
    if unidentified and by_design:
        text = f"The model rests on its small-variance priors, which alone hold {listing(unidentified)} in place."
        yield Finding("small variance", unidentified, text, "They can hide misfit, so try other prior SDs.")
    elif unidentified:
        yield not_identified(unidentified)
    yield from others
    if weak:
        text = f"Weakly identified: these data leave {listing(weak)} largely to the prior."
        yield Finding("weak", weak, text, "See diagnose().")
    if state.converged:
        text = (
            f"The sampler converged: {counted(state.draws, 'draw')}, effective sample size {state.ess:,.0f} or more, "
            f"R-hat {state.r_hat:.3f} or less, {counted(state.divergences, 'divergence')}."
        )
        yield Finding("converged", (), text)


def explanations(convergence: Convergence, problems: Sequence[Problem], evidence: pd.DataFrame) -> Iterator[Finding]:
    """Yield the causes, each with the posterior's own evidence."""
    flagged = evidence.index[evidence["status"].isin(["unidentified", "weak"])]
    if len(flagged) and convergence.converged:
        yield Finding(
            "flat likelihood",
            (),
            "The sampler did its job. The spread comes from a flat likelihood, and more draws will not narrow it.",
        )
    elif len(flagged):
        yield Finding(
            "flat likelihood",
            (),
            "The likelihood is flat, and the sampler also failed to cover the flat region. "
            "The first makes the second likely.",
        )
    elif not convergence.converged:
        yield Finding(
            "sampler failed",
            (),
            "The likelihood is not flat where the sampler went, so the failure is the sampler's own.",
        )
    for problem in problems:
        yield Finding(
            problem.cause, problem.parameters, f"{problem.explanation} {_signs(evidence, problem.parameters)}"
        )
    if weak := _named(evidence["status"], "weak"):
        ratios = (evidence["likelihood_se"] / evidence["posterior_sd"])[list(weak)]
        text = (
            f"The likelihood alone would give {ratios.idxmax()} a median standard error {ratios.max():.3g} times its "
            f"posterior SD (weak: over {WEAK_RATIO} at half of the draws, or over {TAIL_RATIO:g} at a tenth). "
            f"{_signs(evidence, weak)} More rows, or stronger relations among the variables, would help."
        )
        yield Finding("weak evidence", weak, text)
    rest = evidence[evidence["status"] == "identified"]
    if sensitive := tuple(rest.index[rest["prior_sensitivity"] > SENSITIVE]):
        text = (
            f"Power-scaling the prior moves {listing(sensitive)} (sensitivity over {SENSITIVE}). "
            "Report their priors, and try others."
        )
        yield Finding("prior sensitivity", sensitive, text)


def _signs(evidence: pd.DataFrame, names: Sequence[str]) -> str:
    name = evidence.loc[list(names), "correlation"].abs().idxmax()
    row = evidence.loc[name]
    width = f"The middle half of {name}'s posterior is {row['iqr_ratio']:.0%} as wide as that of its prior."
    if not abs(row["correlation"]) > 0.5:
        return width
    return f"In the posterior, {name} and {row['partner']} have a rank correlation of {row['correlation']:.2f}. {width}"
