"""A data frame to the rows that a model uses."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayessem.data.checks import by_cluster, check_levels, check_spread
from bayessem.data.columns import categories_in, column_of, is_ordered, labels_in, numbers_in, require_known
from bayessem.data.sample import Cases, Sample
from bayessem.data.scales import scales_of
from bayessem.errors import BayesSEMError, counted, listing
from bayessem.spec.design import ordinal_names
from bayessem.spec.options import MAX_GROUPS, Design, Options
from bayessem.spec.roles import Roles, observed_variables, roles_of
from bayessem.spec.sections import sections_of
from bayessem.syntax.statements import Statements

type Mask = NDArray[np.bool_]


def sample_from_frame(frame: pd.DataFrame, statements: Statements, options: Options) -> Sample:
    frame = frame.rename(columns=str)
    columns, categories = _read_columns(frame, statements, options)
    if frame.empty:
        raise BayesSEMError("The data have no rows. Check how they were read or filtered, or leave data out.")
    groups = _groups(frame, options)
    clusters = labels_in(column_of(frame, options.cluster, "cluster")) if options.cluster else None
    labels = tuple(groups.categories) if options.group else ()
    sections = sections_of(statements.relations, labels, options)
    dropped = {f"no value of '{options.group}'": int(groups.isna().sum())}
    all_cases = []
    for position in range(max(len(labels), 1)):
        roles = [roles_of(section.relations) for section in sections if section.position == position]
        names = tuple(dict.fromkeys(name for level in roles for name in level.observed))
        rows = np.flatnonzero(groups.codes == position)
        values = np.column_stack([columns[name][rows] for name in names])
        kept = np.ones(len(rows), dtype=bool)
        unclustered = clusters[rows].isna() if clusters is not None else ~kept
        for reason, unusable in _unusable(np.isnan(values), unclustered, names, roles, options):
            dropped[reason] = dropped.get(reason, 0) + int((unusable & kept).sum())
            kept &= ~unusable
        where = f" in group '{labels[position]}'" if labels else ""
        if not kept.any():
            _refuse_empty(names, values, where)
        own_clusters = clusters[rows[kept]].remove_unused_categories() if clusters is not None else None
        cases = Cases(names, values if kept.all() else values[kept], frame.index[rows[kept]], own_clusters)
        all_cases.append(_checked(cases, roles, where))
    gaps = frozenset(name for c in all_cases for name in np.array(c.columns)[np.isnan(c.values).any(axis=0)].tolist())
    scales = scales_of(all_cases)
    notes = [f"Left out {counted(count, 'row')} with {reason}." for reason, count in dropped.items() if count]
    if incomplete := sum(int(np.isnan(cases.values).any(axis=1).sum()) for cases in all_cases):
        notes.append(f"Kept {counted(incomplete, 'incomplete row')}, assuming that values are missing at random.")
    if unscaled := [name for name in columns if name not in scales.order]:
        notes.append(f"Too few rows give no scale to {listing(unscaled)}: default priors assume mean 0 and SD 1.")
    if shadowed := [name for name in roles_of(statements.relations).latents if name in frame.columns]:
        notes.append(f"Latent here, so the data's columns of the same name are not used: {listing(shadowed)}.")
    return Sample(tuple(all_cases), Design(labels, categories, gaps), scales, tuple(notes))


def _read_columns(
    frame: pd.DataFrame, statements: Statements, options: Options
) -> tuple[dict[str, NDArray[np.float64]], dict[str, tuple[Any, ...]]]:
    variables, latents = observed_variables(statements.relations), roles_of(statements.relations).latents
    for variable in variables.values():
        require_known(variable, frame.columns, latents)
        if variable.name in (options.group, options.cluster):
            raise variable.span.error(
                f"'{variable.name}' labels the groups or clusters, so it cannot be a variable too."
            )
    plain = {name: column_of(frame, name) for name, variable in variables.items() if not variable.factors}
    ordinal = ordinal_names(statements, options, frame.columns, [name for name in plain if is_ordered(plain[name])])
    columns, categories = {}, {}
    for name, variable in variables.items():
        if variable.factors:
            first, second = (numbers_in(column_of(frame, factor.name)) for factor in variable.factors)
            columns[name] = first * second
        elif name in ordinal:
            columns[name], categories[name] = categories_in(plain[name], options.ordered.get(name, ()))
            if len(categories[name]) == 1:
                raise BayesSEMError(f"Column '{name}' is constant, so it tells nothing. Remove it from the model.")
        else:
            columns[name] = numbers_in(plain[name])
    return columns, categories


def _groups(frame: pd.DataFrame, options: Options) -> pd.Categorical:
    if options.group is None:
        return pd.Categorical.from_codes(np.zeros(len(frame), dtype=np.int8), [""])
    groups = labels_in(column_of(frame, options.group, "group"))
    if not 0 < len(groups.categories) <= MAX_GROUPS:
        raise BayesSEMError(
            f"Column '{options.group}' has {len(groups.categories):,} different values, and group= takes 1 to "
            f"{MAX_GROUPS}. Choose another column, or use cluster= for many small groups."
        )
    if options.group_labels and set(options.group_labels) != set(groups.categories):
        raise BayesSEMError(
            f"group= lists {listing(options.group_labels)}, but column '{options.group}' holds "
            f"{listing(groups.categories)}. List them all, or filter the rows."
        )
    return groups.reorder_categories(list(options.group_labels)) if options.group_labels else groups


def _unusable(
    gaps: Mask, unclustered: Mask, names: Sequence[str], roles: Sequence[Roles], options: Options
) -> Iterator[tuple[str, Mask]]:
    yield f"no value of '{options.cluster}'", unclustered
    yield "nothing observed", gaps.all(axis=1)
    if options.listwise:
        yield "a missing value (missing='listwise')", gaps.any(axis=1)
    outcomes = np.array([any(name in r.observed and name not in r.covariates for r in roles) for name in names])
    idle = gaps[:, outcomes].all(axis=1)
    if options.fixed_x and not gaps[~idle][:, ~outcomes].any():
        yield "no outcome observed", idle


def _refuse_empty(names: Sequence[str], values: NDArray[np.float64], where: str) -> None:
    counts: Mapping[str, int] = dict(zip(names, (~np.isnan(values)).sum(axis=0).tolist(), strict=True))
    sparsest = min(counts, key=counts.__getitem__)
    raise BayesSEMError(
        f"No rows are left{where} once the incomplete ones are removed. Column '{sparsest}' has the fewest values, "
        f"{counts[sparsest]}. Remove it from the model, or check the data and missing=."
    )


def _checked(cases: Cases, roles: Sequence[Roles], where: str) -> Cases:
    """Check a group. A value of the second level that one row gives is spread to its whole cluster."""
    within = roles[0].observed
    check_spread(within, cases.take(within) if len(roles) > 1 else cases.values, where)
    if cases.clusters is not None:
        upper = [name for name in roles[1].observed if name not in within]
        check_levels(cases, within, roles[1].observed, where)
        if upper:
            values = by_cluster(cases, upper)
            check_spread(upper, values, where)
            cases.values[:, [cases.columns.index(name) for name in upper]] = values[cases.codes]
    return cases
