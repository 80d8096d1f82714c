"""The report's section on the chains' convergence."""

from collections.abc import Iterator

from bayessem.common.errors import counted
from bayessem.common.thresholds import MAX_DIVERGENT, MAX_R_HAT, MIN_ESS
from bayessem.posterior.draws import Posterior
from bayessem.show.document import Bullets
from bayessem.show.page import Part, picture_of
from bayessem.state.analysis import Analysis

MOST_TRACES = 4


def diagnostics(analysis: Analysis) -> Iterator[Part]:
    from bayessem.show.traces import trace_figure

    posterior = analysis.posterior
    worst, (chains, draws) = posterior.convergence, posterior.values.shape[1:]
    yield Bullets(
        [
            f"{counted(chains, 'chain')} of {counted(draws, 'draw')}, after warm-up.",
            f"The lowest bulk ESS is {worst.ess:,.0f}, for {worst.ess_of} (needed: {MIN_ESS}). The lowest tail ESS is "
            f"{posterior.diagnostics['ess_tail'].min():,.0f}.",
            f"The highest rank-normalized R-hat is {worst.r_hat:.3f}, for {worst.r_hat_of} (allowed: {MAX_R_HAT}).",
            f"{counted(worst.divergences, 'draw')} diverged (allowed: {MAX_DIVERGENT:.1%}).",
        ]
    )
    caption = (
        "Trace plots, with a colour for each chain. They start with the parameters that mixed worst. The chains should "
        "overlap, with no trend."
    )
    yield picture_of(trace_figure({name: posterior.reported[name] for name in _traced(posterior)}), caption)


def _traced(posterior: Posterior) -> list[str]:
    """Return the worst by each diagnostic, then what is defined or labelled, and then the others that mix slowly."""
    worst, table = posterior.convergence, posterior.spec.table
    varying = posterior.diagnostics.dropna().sort_values("ess_bulk").index
    named = [*table.definitions, *(parameter.name for parameter in table.parameters if parameter.label)]
    names = [worst.r_hat_of, worst.ess_of, *(name for name in named if name in varying), *varying]
    return list(dict.fromkeys(names))[:MOST_TRACES]
