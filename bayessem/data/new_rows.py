"""Rows that were not fitted, read as the fitted ones were. They may be few, incomplete, or all of one group."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError, listing
from bayessem.data.codes import CodeScreen
from bayessem.data.columns import column_of, is_ordered, place_of
from bayessem.data.frames import decode, in_group, names_in, roles_by_group, spread_upper
from bayessem.data.loading import Data, Source
from bayessem.data.sample import Cases, Sample
from bayessem.data.wanted import Wanted
from bayessem.spec.building.dummies import column_behind, dummy_coded
from bayessem.spec.building.outcomes import by_column
from bayessem.spec.description.options import EVERY_COLUMN, Design, Options
from bayessem.spec.description.table import Table
from bayessem.spec.description.units import Scales
from bayessem.syntax.moderation import with_computed
from bayessem.syntax.statements import Statements


def sample_to_score(
    data: Data, statements: Statements, options: Options, design: Design, table: Table, fitted: Sample | None = None
) -> Sample:
    """Return each of the model's groups, perhaps empty, without the rows that have no value, group or cluster."""
    if not design.has_means:
        raise BayesSEMError("A score compares a row with the means, and this model has none. Give it sample_mean.")
    statements = by_column(with_computed(statements) if design.computes_products else statements, options)
    statements = dummy_coded(statements, design.dummy_coded)
    options = replace(options, sampling_weights=None, sampling_cluster=None, frequency_weights=None)
    options = replace(options, dummy_code=design.dummy_coded)
    source = Source(data, statements, options, new_rows=True)
    frame = _completed(source.frame("Scoring"), source.wanted)
    numeric = [name for name in source.wanted.variables if name in frame.columns and name not in design.categories]
    frame = frame.astype({name: object for name in numeric if is_ordered(column_of(frame, name))})
    marks = {name: own for name, own in options.na_values.items() if name in (EVERY_COLUMN, *frame.columns)}
    kept = tuple(name for name in options.keep_codes if name in (EVERY_COLUMN, *frame.columns))
    options = replace(options, ordered=design.categories, all_ordered=False, na_values=marks, keep_codes=kept)
    used = {n: kind for n, kind in options.family.items() if n in table.outcomes}
    limits = {n: ends for n, ends in options.censored.items() if n in table.outcomes}
    options = replace(options, family=used, censored=limits, levels=design.levels)
    decoded = decode(frame, statements, options, screen := CodeScreen(), design.dummy_coded)
    for group in fitted.groups if fitted else ():  # a few new rows have no range of their own
        if isinstance(group, Cases):
            values = group.values
        else:
            assert group.mean is not None
            values = group.mean + np.outer(np.linspace(-3, 3, 25), np.sqrt(np.diag(group.cov)))
        for name, column in zip(group.columns, values.T, strict=True):
            screen.add(name, column, suspects=())
    screen.refuse()
    for label in (label for label in decoded.groups.categories if design.groups and label not in design.groups):
        raise BayesSEMError(
            f"Column '{options.group}' has '{label}', but the fitted groups are {listing(design.groups)}. "
            "Correct it, or leave those rows out."
        )
    groups = []
    for position, roles in enumerate(roles_by_group(statements, design.groups, options, design.absent)):
        names, label = names_in(roles), design.groups[position] if design.groups else ""
        own = (decoded.groups == label) & (decoded.clusters is None or decoded.clusters.notna())
        own &= ~np.all([np.isnan(decoded.columns[name]) for name in names], axis=0)
        groups.append(cases := decoded.cases(names, np.flatnonzero(own)))
        spread_upper(cases, roles, in_group(label))
        covariates = [
            name for k, b in enumerate(table.blocks) if table.group_of(k) == position for name in b.covariates
        ]
        for row, column in np.argwhere(np.isnan(cases.take(covariates)))[:1]:
            raise BayesSEMError(
                f"'{covariates[column]}' is missing in {place_of(frame, cases.index[row])}, and the model is "
                "conditional on it. Leave such rows out, or fit with fixed_x=False."
            )
    return Sample(tuple(groups), design, Scales(), index=frame.index)


def _completed(frame: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    """Add absent variables as missing. One that is merely spelled otherwise is refused, lest its values be lost."""
    absent = [name for name in wanted.variables if column_behind(name, frame.columns) not in frame.columns]
    unused = {name.strip().casefold(): name for name in frame.columns if name not in wanted.needed}
    for name in (name for name in absent if name.casefold() in unused):
        raise BayesSEMError(f"The rows have a column '{unused[name.casefold()]}', and the model '{name}'. Rename it.")
    if len(absent) == len(wanted.variables):
        raise BayesSEMError(f"The rows have none of the model's columns, {listing(absent)}. Check their names.")
    return frame.assign(**dict.fromkeys(absent, np.nan))
