"""What a reader of rotated loadings should know."""

from collections.abc import Iterator

from bayessem.common.errors import listing
from bayessem.data.sample import Sample
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification.cautions import Finding
from bayessem.posterior.rotation.draws import rivals_of


def rotation_cautions(posterior: Posterior, sample: Sample) -> Iterator[Finding]:
    table = posterior.spec.table
    for rotation in dict.fromkeys((own.criterion, own.is_oblique) for own in table.rotations if own.size > 1):
        kind = f"{'oblique' if rotation[1] else 'orthogonal'} {rotation[0]}"
        text = f"Each draw was rotated by {kind}. That is a choice: any other rotation fits equally well."
        yield Finding("rotation", (), text, "Try others with rotate().")
    for own, excess, item, change in rivals_of(posterior.spec, sample, posterior.thinned(500)):
        text = (
            f"The {own.criterion} criterion of {listing(map(table.name_of, own.factors[0]))} has a rival optimum, "
            f"within {max(excess, 0.001):.1%} of the best. There a standardized loading of {item} differs by "
            f"{change:.2f}, which the intervals may not show."
        )
        yield Finding("rival rotation", (), text, "Compare another rotation, or state a target.")
