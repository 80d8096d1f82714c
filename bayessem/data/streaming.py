"""Complete continuous rows to their moments, in one pass and in constant memory."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.data.checks import check_root
from bayessem.data.codes import CodeScreen
from bayessem.data.decoding import decode
from bayessem.data.frames import notes_on_losses, notes_on_normal_outcomes, notes_on_reading
from bayessem.data.groups import in_group, ordered_groups, usable_rows
from bayessem.data.lagged_columns import notes_on_lagged_columns
from bayessem.data.sample import RowSource, Sample, SampleMoments, root_of, with_constant
from bayessem.data.scales import scales_of
from bayessem.spec.building.roles import roles_of
from bayessem.spec.description.limits import MAX_GROUPS
from bayessem.spec.description.options import Design, Options
from bayessem.syntax.statements import Statements


class _Moments:
    """One group's running QR factor. Rows are measured from the first, so that a far origin costs no digits."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self.names, self.n = names, 0
        self._origin, self._root = np.zeros(len(names)), np.zeros((0, len(names) + 1))

    def add(self, values: Floats) -> None:
        if len(values) and not self.n:
            self._origin = values[0].copy()
        self._root = root_of(np.vstack([self._root, with_constant(values - self._origin)]))
        self.n += len(values)

    def checked(self, where: str) -> SampleMoments:
        mean, root = self._origin + self._root[0, 1:] / self._root[0, 0], self._root[1:, 1:] / np.sqrt(self.n - 1)
        check_root(self.names, root, mean, where)
        return SampleMoments(self.names, root.T @ root, mean, self.n)


def summarised(
    chunks: Iterable[pd.DataFrame], statements: Statements, options: Options, source: RowSource
) -> Sample | None:
    """Return the sample as its moments, or None as soon as it is clear that the likelihood needs the rows."""
    headings = dict.fromkeys(relation.group for relation in statements.relations)
    variants = [roles_of([r for r in statements.relations if r.group == heading]) for heading in headings]
    # Which block is a group's shows only once all groups are known, so the blocks must agree on their columns.
    if options.cluster or len({(frozenset(r.observed), frozenset(r.covariates)) for r in variants}) > 1:
        return None
    names, groups = variants[0].observed, dict[str, _Moments]()
    marked, dropped, screen = Counter[str](), Counter[str](), CodeScreen()
    shapes: list[str] = []
    for number, frame in enumerate(chunks):
        decoded = decode(frame, statements, options, screen, {})
        if decoded.outcomes or len({*groups, *decoded.groups.categories}) > MAX_GROUPS:
            return None
        if number == 0:
            shapes += notes_on_normal_outcomes(decoded, statements, options)
            shapes += notes_on_lagged_columns(decoded.columns, None, statements.relations)
        marked.update(decoded.marked)
        dropped[f"no value of '{options.group}'"] += int(decoded.groups.isna().sum())
        for label in decoded.groups.categories:
            rows = usable_rows(decoded, np.flatnonzero(decoded.groups == label), variants[:1], options, dropped)
            values = decoded.values(names, rows)
            if np.isnan(values).any():
                return None
            groups.setdefault(label, _Moments(names)).add(values)
    screen.refuse()
    labels = ordered_groups(list(groups), options)
    if any(group.n <= len(names) for group in groups.values()):
        return None
    published = tuple(groups[label].checked(in_group(label)) for label in labels or [""])
    notes = (*notes_on_losses(marked, dropped), *notes_on_reading(frame, statements), *shapes)
    return Sample(published, Design(labels), scales_of(published), notes, source=source)
