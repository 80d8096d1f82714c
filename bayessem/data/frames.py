"""A data frame to the rows that a model uses."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, counted, listing, suggest
from bayessem.data.censoring import checked_limits
from bayessem.data.checks import by_cluster, check_split, check_spread, check_upper
from bayessem.data.codes import NEGATIVE_CODES, CodeScreen, suspects_for
from bayessem.data.coefficients import leave_out_unplaced, scales_with
from bayessem.data.columns import (
    NOTES,
    SHADOWED,
    categories_in,
    column_of,
    is_ordered,
    labels_in,
    levels_in,
    marks_for,
    numbers_in,
    refuse_look_alikes,
    require_known,
    without_marks,
)
from bayessem.data.dummies import (
    dummy_column,
    labels_among,
    levels_of_predictors,
    notes_on_dummies,
    without_unused_levels,
)
from bayessem.data.levels import check_nesting, nested, notes_on_levels, slope_predictors
from bayessem.data.outcomes import checked_values, notes_on_shapes, predictor_columns
from bayessem.data.sample import Cases, Sample, filled
from bayessem.data.surveys import Survey
from bayessem.data.wanted import wanted_by
from bayessem.spec.building.absent import dispensable
from bayessem.spec.building.design import ordinal_names
from bayessem.spec.building.dummies import Levels, column_behind, dummies_of, dummy_coded
from bayessem.spec.building.outcomes import outcomes_of, predicting_by_value, refuse_unknown_levels
from bayessem.spec.building.products import missing_with_products, notes_on_products, products_in
from bayessem.spec.building.roles import Roles, observed_variables, roles_of
from bayessem.spec.building.sections import sections_of, without_absent
from bayessem.spec.description.families import Outcomes
from bayessem.spec.description.limits import MAX_GROUPS
from bayessem.spec.description.options import EVERY_COLUMN, Design, Options
from bayessem.syntax.moderation import coefficient_column, columns_in, misplaced_products, with_computed
from bayessem.syntax.pasted import notes_on_labels
from bayessem.syntax.statements import Statements, Variable

type Mask = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Decoded:
    """A frame as numbers and labels. `marked` counts each column's values that `na_values` made missing."""

    columns: Mapping[str, Floats]
    outcomes: Outcomes
    dependents: Mapping[str, Sequence[str]]  # of each outcome that predicts by its value
    groups: pd.Categorical
    clusters: pd.Categorical | None
    index: pd.Index
    marked: Counter[str]
    survey: Survey
    coefficients: Mapping[str, Floats]  # of `column()`, with the mean where missing
    notes: Sequence[str]
    subclusters: pd.Categorical | None
    labels: Mapping[str, pd.Categorical]  # of the categorical predictors

    def values(self, names: Sequence[str], rows: NDArray[np.intp]) -> Floats:
        return np.array([self.columns[name][rows] for name in names]).T

    def cases(self, names: tuple[str, ...], rows: NDArray[np.intp]) -> Cases:
        clusters = None if self.clusters is None else self.clusters[rows].remove_unused_categories()
        columns = {name: self.columns[name][rows] for name in names}
        for name in (name for name in names if name in self.outcomes):
            columns.update(predictor_columns(columns[name], self.outcomes[name], name in self.dependents))
        columns |= {name: column[rows] for name, column in self.coefficients.items()}
        cases = Cases(tuple(columns), np.column_stack(list(columns.values())), self.index[rows], clusters, rows)
        inner = self.subclusters
        return cases if inner is None else replace(cases, subclusters=inner[rows].remove_unused_categories())

    def levels(self, kind: str) -> dict[str, tuple[Any, ...]]:
        return {name: outcome.levels for name, outcome in self.outcomes.items() if outcome.traits.values == kind}


def sample_from_frame(frame: pd.DataFrame, statements: Statements, options: Options) -> Sample:
    written, coded = statements, levels_of_predictors(frame, statements.relations, options)
    statements = dummy_coded(written, coded)
    decoded = decode(frame, statements, options, screen := CodeScreen(), coded)
    screen.refuse()
    if computes_products := _lacks_a_part(decoded, statements, options):
        statements = with_computed(statements)
        decoded = decode(frame, statements, options, CodeScreen(), coded)
    for name in (name for name, outcome in decoded.outcomes.items() if len(outcome.levels) == 1):
        raise BayesSEMError(f"Column '{name}' is constant, so it tells nothing. Remove it from the model.")
    if frame.empty:
        raise BayesSEMError("The data have no rows. Check how they were read or filtered, or leave data out.")
    if options.cluster and decoded.clusters is not None:
        refuse_look_alikes(options.cluster, decoded.clusters.categories, "number the clusters")
    if options.subcluster and decoded.subclusters is not None:
        refuse_look_alikes(options.subcluster, decoded.subclusters.categories, "number the clusters")
    labels = ordered_groups(list(decoded.groups.categories), options)
    dropped = Counter({f"no value of '{options.group}'": int(decoded.groups.isna().sum())})
    absent = _absent_items(decoded, statements, labels, options)
    roles_of_group = dict(zip(labels or [""], roles_by_group(statements, labels, options, absent), strict=True))
    kept = {label: _rows_of(decoded, label, roles, options, dropped) for label, roles in roles_of_group.items()}
    undeclared = {name: column for name, column in decoded.labels.items() if not options.dummy_code.get(name)}
    if (fewer := without_unused_levels(frame, undeclared, np.concatenate(list(kept.values())))) is not None:
        return sample_from_frame(fewer, written, options)
    groups, predictors = [], list(slope_predictors(statements.relations))
    for label, roles in roles_of_group.items():
        cases = _checked(decoded.cases(names_in(roles), kept[label]), roles, in_group(label), predictors)
        groups.append(decoded.survey.added_to(cases, in_group(label)))
    with_missing = frozenset(
        name for c in groups for name in np.array(c.columns)[np.isnan(c.values).any(axis=0)].tolist()
    )
    scales = scales_with(groups, decoded.outcomes, list(decoded.coefficients))
    notes = [*decoded.notes, *notes_on_losses(decoded.marked, dropped)]
    notes += notes_on_dummies(coded, wanted_by(statements, options).variables)
    notes += [f"Group '{label}' lacks {listing(items)}, which its model omits." for label, items in absent.items()]
    if incomplete := sum(int(np.isnan(cases.values).any(axis=1).sum()) for cases in groups):
        notes.append(f"Kept {counted(incomplete, 'incomplete row')}, assuming that values are missing at random.")
    if unscaled := [name for name in decoded.columns if name not in (*scales.order, *decoded.levels("nominal"))]:
        notes.append(f"Too few rows give no scale to {listing(unscaled)}: default priors assume mean 0 and SD 1.")
    # A row that lacks a product may lose every outcome, and is then not among those kept.
    missing = (
        with_missing
        if options.cluster
        else [name for name, column in decoded.columns.items() if np.isnan(column).any()]
    )
    if computes_products:
        notes.append("A product's missing parts are integrated out, so measures() gives a p-value and no fit indices.")
    notes += notes_on_products(statements.relations, () if options.listwise else missing)
    notes += [
        f"'{name}' predicts by its observed value. In rows where that is missing, what depends on it is left out too: "
        f"{listing(later)}. This assumes that the chance of its being missing does not depend on those."
        for name, later in decoded.dependents.items()
        if name in missing and later and not options.listwise
    ]
    lacking = [name for name in predictors if np.isnan(decoded.columns[name]).any()]
    notes += notes_on_levels(statements.relations, groups, lacking, options)
    notes += (*notes_on_reading(frame, statements), *notes_on_normal_outcomes(decoded, statements, options))
    notes += decoded.survey.notes(groups)
    notes += checked_limits(decoded.columns, decoded.outcomes)
    design = Design(
        labels,
        decoded.levels("ordinal"),
        with_missing,
        levels=decoded.levels("nominal"),
        computes_products=computes_products,
        absent=absent,
        dummy_coded=coded,
    )
    return Sample(tuple(groups), design, scales, tuple(notes), frame.index)


def _absent_items(
    decoded: Decoded, statements: Statements, labels: Sequence[str], options: Options
) -> dict[str, tuple[str, ...]]:
    """Return the items that a group lacks while another has them, where its model can do without."""
    if not labels:
        return {}
    sections, absent = sections_of(statements.relations, labels, options), {}
    observed = {name: ~np.isnan(column) for name, column in decoded.columns.items()}
    for label in labels:
        members = np.asarray(decoded.groups == label)
        unobserved = [name for name, seen in observed.items() if seen.any() and not seen[members].any()]
        relations = [relation for section in sections if section.group == label for relation in section.relations]
        if items := dispensable(relations, unobserved):
            absent[label] = items
    return absent


def _rows_of(
    decoded: Decoded, label: str, roles: Sequence[Roles], options: Options, dropped: Counter[str]
) -> NDArray[np.intp]:
    rows = decoded.survey.sampled(np.flatnonzero(decoded.groups == label), dropped)
    kept = usable_rows(decoded, rows, roles, options, dropped)
    if not len(kept):
        _refuse_empty(names_in(roles), decoded.values(names_in(roles), rows), in_group(label))
    return kept


def _lacks_a_part(decoded: Decoded, statements: Statements, options: Options) -> bool:
    """Whether a product with an outcome for a part is ever missing, in a model that can integrate over its parts."""
    is_plain = not (options.listwise or options.cluster)
    products = {product for product, _ in missing_with_products(statements.relations)}
    is_lacking = any(np.isnan(decoded.columns[product]).any() for product in products)
    return is_lacking and is_plain and not (decoded.outcomes or misplaced_products(statements.relations))


def notes_on_losses(marked: Counter[str], dropped: Counter[str]) -> Iterator[str]:
    if marked.total():
        yield f"na_values made {counted(marked.total(), 'value')} missing, in {listing(sorted(+marked))}."
    yield from (f"Left out {counted(count, 'row')} with {reason}." for reason, count in dropped.items() if count)


def notes_on_reading(frame: pd.DataFrame, statements: Statements) -> Iterator[str]:
    yield from frame.attrs.get(NOTES, ())
    if shadowed := [name for name in roles_of(statements.relations).latents if name in frame.columns]:
        yield f"{SHADOWED}{listing(shadowed)}."
    yield from notes_on_labels(statements.relations, frame.columns)


def notes_on_normal_outcomes(decoded: Decoded, statements: Statements, options: Options) -> Iterator[str]:
    roles = roles_of(statements.relations)
    others = {*roles.covariates, *roles.made_random, *decoded.outcomes, *products_in(statements.relations)}
    return notes_on_shapes({n: y for n, y in decoded.columns.items() if n not in others}, not options.cluster)


def decode(frame: pd.DataFrame, statements: Statements, options: Options, screen: CodeScreen, coded: Levels) -> Decoded:
    """Read each cell that the model uses. Nothing here depends on the number or the spread of the rows.

    The statements name the dummies of the `coded` predictors.
    """
    refuse_unknown_levels(statements.relations, coded)
    dummies = {name: found for name, found in dummies_of(coded).items() if found[0] in frame.columns}
    variables, latents = observed_variables(statements.relations), roles_of(statements.relations).latents
    known = [*frame.columns, *dummies]
    for variable in variables.values():
        require_known(variable, known, latents)
        source = column_behind(variable.name, frame.columns)
        if source in (options.group, options.sampling_cluster, options.subcluster, options.cluster):
            raise variable.span.error(f"'{source}' labels the groups or clusters, so it cannot be a variable too.")
    for _, name, span in columns_in(statements.relations):
        require_known(Variable(name, span), frame.columns, latents)
    needed = wanted_by(statements, options).needed
    cells, marked = _cells(frame, [dummies[name][0] if name in dummies else name for name in needed], options)
    labels = {name: labels_among(cells[name], coded[name]) for name in coded if name in cells}
    cells |= {name: dummy_column(labels[dummies[name][0]], dummies[name][1]) for name in needed if name in dummies}
    stored_in_order = [name for name in variables if name in cells and is_ordered(cells[name])]
    ordinal = ordinal_names(statements, options, frame.columns, stored_in_order)
    columns, categories, levels, numbers = {}, {}, {}, dict[str, Floats]()
    for name, variable in variables.items():
        if variable.factors:
            numbers |= {factor.name: numbers_in(cells[factor.name]) for factor in variable.factors}
            columns[name] = np.prod([numbers[factor.name] for factor in variable.factors], axis=0)
        elif name in ordinal:
            columns[name], categories[name] = categories_in(cells[name], options.ordered.get(name, ()))
            if not options.ordered.get(name):
                numbers[name] = _as_numbers(categories[name], columns[name])
        elif options.family.get(name) == "nominal":
            advice = f"list them, as in family={{'{name}': {{'nominal': [...]}}}}"
            declared = options.levels.get(name) or levels_in(cells[name], advice)
            columns[name], levels[name] = categories_in(cells[name], declared, "family")
            if name not in options.levels:
                numbers[name] = _as_numbers(levels[name], columns[name])
        else:
            columns[name] = numbers[name] = numbers_in(cells[name])
    outcomes = outcomes_of(statements.relations, options, categories, levels)
    for name in (name for name in outcomes if name in cells):
        columns[name] = checked_values(cells[name], columns[name], outcomes[name])
    given = {name: numbers_in(cells[name]) for _, name, _ in columns_in(statements.relations)}
    numbers, notes = numbers | given, list(leave_out_unplaced(columns, given, statements.relations))
    coefficients = {coefficient_column(name): filled(own[:, None])[:, 0] for name, own in given.items()}
    dependents = dict(predicting_by_value(statements.relations, outcomes))
    for name, later in (*dependents.items(), *slope_predictors(statements.relations).items()):
        columns |= {other: np.where(np.isnan(columns[name]), np.nan, columns[other]) for other in later}
    one_group = pd.Categorical.from_codes(np.zeros(len(frame), dtype=np.int8), [""])
    groups = labels_in(cells[options.group]) if options.group else one_group
    clusters = labels_in(cells[options.cluster]) if options.cluster else None
    inner = labels_in(cells[options.subcluster]) if options.subcluster else None
    labelled = [
        (None if options.group_labels else options.group, groups),
        (options.cluster, clusters),
        (options.subcluster, inner),
        *((name, column) for name, column in labels.items() if not options.dummy_code.get(name)),
    ]
    if inner is not None and clusters is not None:
        inner, clusters = nested(inner, clusters, options)
    for product, name in missing_with_products(statements.relations):
        column = pd.Series(columns[product])
        at = {relation.level for relation in statements.relations if relation.rhs.name == product}
        if clusters is not None and statements.relations[0].level not in at:
            codes = (clusters if inner is None else inner).codes
            column = column.groupby(codes).transform("first")  # one row may give its cluster's value
        columns[name] = np.where(column.isna(), np.nan, columns[name])
    if EVERY_COLUMN not in options.keep_codes:
        for name in (name for name in numbers if name not in options.keep_codes):
            values = numbers[name] if clusters is None else _once_in_each(clusters, numbers[name])
            screen.add(name, values, suspects_for(outcomes.get(name)))
        for title, named in labelled:
            if title and named is not None and title not in options.keep_codes:  # any positive number may be a label
                screen.add(title, _as_numbers(named.categories, named.codes), NEGATIVE_CODES)
    survey = Survey.of(cells, options, screen)
    return Decoded(
        columns, outcomes, dependents, groups, clusters, frame.index, marked, survey, coefficients, notes, inner, labels
    )


def _once_in_each(clusters: pd.Categorical, values: Floats) -> Floats:
    return pd.DataFrame({"value": values, "cluster": clusters.codes}).drop_duplicates()["value"].to_numpy()


def _as_numbers(categories: Iterable[Any], places: NDArray[Any]) -> Floats:
    numbers = pd.to_numeric(pd.Series(list(map(str, categories)), dtype=str), errors="coerce").to_numpy(float)
    return np.append(numbers, np.nan)[np.where(places >= 0, places, -1).astype(int)]


def _cells(frame: pd.DataFrame, names: Iterable[str], options: Options) -> tuple[dict[str, pd.Series], Counter[str]]:
    for name in {*options.na_values, *options.keep_codes} - {EVERY_COLUMN, *frame.columns}:
        option = "na_values" if name in options.na_values else "keep_codes"
        raise BayesSEMError(f"{option} names '{name}', which is not a column.{suggest(name, frame.columns)}")
    cells, marked = {}, Counter[str]()
    for name in dict.fromkeys(names):
        option = {options.group: "group", options.sampling_weights: "sampling_weights"}.get(name, "cluster")
        cells[name] = column = column_of(frame, name, option)
        if marks := marks_for(name, options):
            cells[name] = without_marks(column, marks)
            marked[name] = int(column.count() - cells[name].count())
    return cells, marked


def ordered_groups(found: Sequence[str], options: Options) -> tuple[str, ...]:
    """Return the groups in their declared order, or else as they were found."""
    if options.group is None:
        return ()
    if not found:
        raise BayesSEMError(f"Column '{options.group}' has no values. Choose another for group=, or check the data.")
    if len(found) > MAX_GROUPS:
        raise BayesSEMError(
            f"Column '{options.group}' has {len(found):,} different values, and group= takes up to "
            f"{MAX_GROUPS}. Choose another column, or use cluster= for many small groups."
        )
    if options.group_labels and set(options.group_labels) != set(found):
        raise BayesSEMError(
            f"group= lists {listing(options.group_labels)}, but column '{options.group}' holds "
            f"{listing(found)}. List them all, or filter the rows."
        )
    if not options.group_labels:
        refuse_look_alikes(options.group, found, f"list all groups, as in group={{'{options.group}': [...]}}")
    return options.group_labels or tuple(found)


def roles_by_group(
    statements: Statements, labels: Sequence[str], options: Options, absent: Mapping[str, Sequence[str]]
) -> list[list[Roles]]:
    """Return each group's roles, level by level."""
    roles: list[list[Roles]] = [[] for _ in labels or [""]]
    for section in without_absent(sections_of(statements.relations, labels, options), absent):
        roles[section.position].append(roles_of(section.relations))
    return roles


def names_in(roles: Sequence[Roles]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for level in roles for name in level.observed))


def in_group(label: str) -> str:
    return f" in group '{label}'" if label else ""


def usable_rows(
    decoded: Decoded, rows: NDArray[np.intp], roles: Sequence[Roles], options: Options, dropped: Counter[str]
) -> NDArray[np.intp]:
    """Return those of a group's rows that a fit can use, and add the others to `dropped` by their reason."""
    missing, kept = np.isnan(decoded.values(names_in(roles), rows)), np.ones(len(rows), dtype=bool)
    unclustered = ~kept if decoded.clusters is None else decoded.clusters[rows].isna()
    for reason, unusable in _unusable(missing, unclustered, roles, options):
        dropped[reason] += int((unusable & kept).sum())
        kept &= ~unusable
    return rows[kept]


def _unusable(missing: Mask, unclustered: Mask, roles: Sequence[Roles], options: Options) -> Iterator[tuple[str, Mask]]:
    yield f"no value of '{options.cluster}'" + f" or '{options.subcluster}'" * bool(options.subcluster), unclustered
    yield "nothing observed", missing.all(axis=1)
    if options.listwise:
        yield "a missing value (missing='listwise')", missing.any(axis=1)
    outcomes = np.array([any(n in r.observed and n not in r.covariates for r in roles) for n in names_in(roles)])
    idle = missing[:, outcomes].all(axis=1)
    if options.fixed_x and not missing[~idle][:, ~outcomes].any():
        yield "no outcome observed", idle


def _refuse_empty(names: Sequence[str], values: Floats, where: str) -> None:
    counts: Mapping[str, int] = dict(zip(names, (~np.isnan(values)).sum(axis=0).tolist(), strict=True))
    sparsest = min(counts, key=counts.__getitem__)
    raise BayesSEMError(
        f"No rows are left{where} once the incomplete ones are removed. Column '{sparsest}' has the fewest values, "
        f"{counts[sparsest]}. Remove it from the model, or check the data and missing=."
    )


def _checked(cases: Cases, roles: Sequence[Roles], where: str, with_slopes: Sequence[str]) -> Cases:
    within = roles[0].observed
    check_spread(within, cases.take(within) if cases.columns != within else cases.values, where)
    check_nesting(cases, where)
    for level, own in enumerate(roles[1:], 2):
        names = (*own.observed, *with_slopes) if level == 2 else own.observed
        check_split(
            cases.at_level(level), [name for name in names_in(roles[: level - 1]) if name in names], where, level
        )
    for level, upper in spread_upper(cases, roles, where).items():
        check_spread(upper, by_cluster(cases.at_level(level), upper), where)
    return cases


def spread_upper(cases: Cases, roles: Sequence[Roles], where: str) -> dict[int, list[str]]:
    """Spread a higher level's value that one row gives to its whole cluster. Return those variables, by level."""
    found = {}
    for level, own in enumerate(roles[1:], 2):
        if (upper := [name for name in own.observed if name not in names_in(roles[: level - 1])]) and cases.n:
            check_upper(units := cases.at_level(level), upper, where, level)
            cases.values[:, [cases.columns.index(name) for name in upper]] = by_cluster(units, upper)[units.codes]
            found[level] = upper
    return found
