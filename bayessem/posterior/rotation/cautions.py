"""What a reader of rotated loadings should know."""

from collections.abc import Iterator

from bayessem.common.errors import listing
from bayessem.data.sample import Sample
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification.cautions import Finding
from bayessem.posterior.rotation.draws import rivals_of


def rotation_cautions(posterior: Posterior, sample: Sample) -> Iterator[Finding]:
    table = posterior.spec.table
    kinds = [
        f"{'oblique' if rotation.is_oblique else 'orthogonal'} {rotation.criterion}"
        for rotation in table.rotations
        if rotation.size > 1
    ]
    for kind in dict.fromkeys(kinds):
        text = f"Each draw was rotated by {kind}. That is a choice: any other rotation fits equally well."
        yield Finding("rotation", (), text, "Try others with rotate().")
    for rival in rivals_of(posterior.spec, sample, posterior.thinned(500)):
        factors = listing(map(table.name_of, rival.rotation.factors[0]))
        text = (
            f"The {rival.rotation.criterion} criterion of {factors} has a rival optimum, within "
            f"{max(rival.excess, 0.001):.1%} of the best. There a standardized loading of {rival.item} differs by "
            f"{rival.change:.2f}, which the intervals may not show."
        )
        yield Finding("rival rotation", (), text, "Compare another rotation, or state a target.")
