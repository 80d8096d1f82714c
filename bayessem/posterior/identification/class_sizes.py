"""The classes, and the cells of a table of transitions, that hold too few cases to say much."""

from collections.abc import Iterator

import numpy as np

from bayessem.common.errors import capitalized, counted, listing
from bayessem.data.classified_rows import one_row_of_each
from bayessem.data.sample import Sample
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification.cautions import Finding
from bayessem.spec.description.classes.shares import Share
from bayessem.spec.description.table import Table

EMPTY = {"case": 8, "occasion": 8, "series": 8, "cluster": 3}  # at the lower quartile of a class's size
_NOUNS = {"case": "case", "occasion": "occasion", "series": "person", "cluster": "cluster"}
FEW_MOVES = 5  # at the median
RULED_OUT = 1e-5  # a probability so small that the text must have fixed it


def _units(table: Table, sample: Sample, share: Share) -> tuple[int, str]:
    """Return how many units the last variable of a share classifies, and what they are."""
    group = table.groups.index(share.group)
    network, cases = table.class_networks[group], sample.cases[group]
    variable = network.by_name[share.scope[-1]]
    return len(one_row_of_each(table, variable, cases)), network.unit_of(variable.name)


def empty_classes(posterior: Posterior, sample: Sample) -> Iterator[Finding]:
    table = posterior.spec.table
    for name, share in ((name, share) for name, share in table.shares.items() if not share.is_transition):
        count, unit = _units(table, sample, share)
        sizes = posterior.reported[name] * count
        if np.quantile(sizes, 0.25) < EMPTY[unit]:
            size = counted(round(np.median(sizes)), _NOUNS[unit])
            text = (
                f"{capitalized(share.in_words)} is nearly empty, with about {size}, so its parameters rest on the "
                "priors or on a few outliers."
            )
            is_of_mover = share.scope == (table.class_networks[0].mover,)
            advice = "Leave out stayers=True." if is_of_mover else "Fit fewer classes."
            yield Finding("empty class", (name,), text, advice)


def empty_cells(posterior: Posterior, sample: Sample) -> Iterator[Finding]:
    """A table that several steps share has the cases of them all."""
    table, moves = posterior.spec.table, dict[str, float]()
    shares = {(share.group, share.scope, share.classes): name for name, share in table.shares.items()}
    for name, share in ((name, share) for name, share in table.shares.items() if share.is_transition):
        earlier = table.class_networks[0].by_name[share.scope[0]]
        origin = shares.get((share.group, (earlier.written_name,), share.classes[:1]))
        chances = posterior.reported[name]
        if origin and np.median(chances) > RULED_OUT:
            moves[name] = float(np.median(chances * posterior.reported[origin])) * _units(table, sample, share)[0]

    def in_all_steps(name: str) -> float:
        alike = (other for other in moves if np.allclose(posterior.reported[other], posterior.reported[name]))
        return sum(map(moves.__getitem__, alike))

    if names := tuple(name for name, count in moves.items() if count < FEW_MOVES and in_all_steps(name) < FEW_MOVES):
        text = (
            f"Fewer than {FEW_MOVES} cases are in the cell of {listing(names, 4, 'or')}. The data show that such a "
            "probability is small, but its log odds and any effect on them rest on the priors."
        )
        yield Finding("empty cell", names, text, "Report the probabilities, and not their odds ratios.")
