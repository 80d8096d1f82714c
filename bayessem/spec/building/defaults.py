"""The rows of one block: those that were written, and those that lavaan adds."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from bayessem.common.errors import counted
from bayessem.spec.building.outcomes import refuse_impossible_row
from bayessem.spec.building.roles import Roles
from bayessem.spec.building.sections import Section
from bayessem.spec.building.ties import squeezed
from bayessem.spec.description.families import Outcome, observed_value
from bayessem.spec.description.options import Design, Options
from bayessem.spec.description.shapes import fixed_moments
from bayessem.spec.description.table import Block, Parameter, kind_of
from bayessem.syntax.moderation import columns_in
from bayessem.syntax.statements import Operator, Relation

type Key = tuple[str, Operator, str]


@dataclass(frozen=True, slots=True)
class Context:
    """All that decides the rows of a block."""

    number: int
    block: Block
    section: Section
    roles: Roles
    options: Options
    design: Design
    split: frozenset[str]  # variables with a part at another level
    above: frozenset[str]  # those with a part at a higher level
    writes_means: bool  # whether any block of the text has a `~ 1`
    outcomes: Mapping[str, Outcome]  # by linear predictor
    mean_elsewhere: frozenset[str]  # variables and random slopes whose mean is at another level
    slopes: frozenset[str]  # with the random log variances
    unit_variances: frozenset[str]  # the random log variances whose mean is 0
    covarying: Sequence[tuple[str, str]]  # the random effects that covary by default
    linked: frozenset[str]  # variables that an earlier group has too; a factor must share an indicator

    @property
    def automatic(self) -> bool:
        """Whether markers, variances and covariances are added, as by `sem()` and not by `lavaan()`."""
        return self.options.defaults == "sem"

    @property
    def efa_blocks(self) -> dict[str, list[str]]:
        """The factors of each `efa()` block."""
        found: dict[str, dict[str, None]] = {}
        for factor in (relation.lhs for relation in self.section.relations if relation.lhs.efa_block):
            found.setdefault(str(factor.efa_block), {})[factor.name] = None
        return {name: list(factors) for name, factors in found.items()}

    def equal(self, kind: str, name: str) -> bool:
        """Whether this variable is held equal to an earlier group's in `kind`."""
        return name in self.linked and kind in (*self.options.group_equal, *self.options.wiggle)


def _key(lhs: str, op: Operator, rhs: str) -> Key:
    return (min(lhs, rhs), op, max(lhs, rhs)) if op == "~~" else (lhs, op, rhs)


def rows_of(context: Context) -> Iterator[tuple[Parameter, dict[str, Any]]]:
    """Yield each row, with the settings that its modifiers give."""
    written: dict[Key, list[Relation]] = {}
    for relation in context.section.relations:
        if not _only_names(context, relation):
            written.setdefault(_key(relation.lhs.name, relation.op, relation.rhs.name), []).append(relation)
    loadings = [(lhs, rhs) for lhs, op, rhs in written if op == "=~" and lhs != rhs]
    exploratory = {name for factors in context.efa_blocks.values() for name in factors}
    markers = {lhs: rhs for lhs, rhs in reversed(loadings) if lhs not in exploratory}
    weights = {r.composite: r.rhs.name for r in reversed(context.section.relations) if r.composite}
    factors, indicators = Counter(lhs for lhs, _ in loadings), Counter(rhs for _, rhs in loadings)
    sole = {rhs for lhs, rhs in loadings if factors[lhs] == 1 and indicators[rhs] == 1}
    sole -= {relation.rhs.name for relation, *_ in columns_in(context.section.relations)}
    for first, *repeats in written.values():
        row = replace(_row(context, first.lhs.name, first.op, first.rhs.name), span=first.rhs.span)
        modifiers = [modifier for relation in (first, *repeats) for modifier in relation.modifiers]
        by_class = bool(context.options.classes) and any(len(m.values) > 1 and m.setting != "start" for m in modifiers)
        row = replace(row, composite=first.composite, by_class=by_class)
        _refuse_misplaced(context, row)
        settings = settings_of(context.section, row, [first, *repeats])
        is_one = weights.get(row.composite or "") == row.rhs or (row.kind == "variances" and row.lhs in exploratory)
        default = 1.0 if is_one else _written_value(context, row, markers)
        fixed = 1.0 if "column" in settings else settings.get("fixed", default)
        if "correlation" in settings:
            row = replace(row, correlation=_checked_correlation(row, settings))
            fixed = None if row.correlation else 0.0
        if fixed is not None and settings.get("start") is not None and "fixed" not in settings:
            fixed = settings["start"]
        details: dict[str, Any] = {name: settings.get(name) for name in ("label", "start", "prior", "column", "slope")}
        if details["slope"] and len(settings) > 1:
            kind = "variance" if row.op == "~~" else "slope"
            raise row.error(f"{row.stem} is a random {kind}, so it cannot be fixed, labelled or given a prior as well.")
        outcome = context.outcomes.get(row.lhs)
        if details["slope"] and row.op == "~~":
            details["log_variance"], details["slope"] = details["slope"], None
            fixed = (outcome and outcome.fixed_variance(row.lhs)) or 1.0
        elif details["slope"]:
            details["whole"] = any(relation.whole for relation in (first, *repeats)) and _has_higher_part(context, row)
            fixed = 0.0
        refuse_impossible_row(row := replace(row, fixed=fixed, **details), context.outcomes)
        if row.kind == "variances" and outcome and outcome.traits.variance:
            row = replace(row, fixed=outcome.traits.variance)  # the text has it rounded
        yield replace(row, by_value=row.op == "~" and observed_value(row.rhs) in context.block.covariates), settings
    by_kind = _composite_values(context) | {(name, "~~", name): 1.0 for name in exploratory}
    by_kind |= fixed_moments(context.block.shapes)
    added = (key for key in _added(context) if _key(*key) not in written)
    for key in {_key(*key): key for key in added}.values():
        row = _row(context, *key)
        yield replace(row, fixed=by_kind[key] if key in by_kind else _added_value(context, row, sole)), {}


def _has_higher_part(context: Context, path: Parameter) -> bool:
    """Whether `whole()` adds anything to this predictor. An outcome's observed value is whole as it stands."""
    return path.rhs in context.above and observed_value(path.rhs) not in context.block.covariates


def _only_names(context: Context, relation: Relation) -> bool:
    """Whether a relation only puts its variable in the block.

    So does `y ~~ y` as the sole mention, at its lowest level, of an outcome whose family sets its variance.
    """
    if relation.is_implied:
        return True
    name, outcome = relation.lhs.name, context.outcomes.get(relation.lhs.name)
    is_bare = relation.op == "~~" and relation.rhs.name == name and not relation.modifiers
    if not (is_bare and outcome and context.block.level):
        return False
    is_sole = all(r is relation or name not in (r.lhs.name, r.rhs.name) for r in context.section.relations)
    return is_sole and (outcome.family == "probit" or outcome.fixed_variance(name) is not None)


def _checked_correlation(row: Parameter, settings: dict[str, Any]) -> float:
    if row.kind != "covariances":
        raise row.error("cor() fixes the correlation of two variables, as in 'x ~~ cor(0.3)*y'. Remove it here.")
    if not -1 < settings["correlation"] < 1:
        raise row.error(f"a correlation lies between -1 and 1, and {row.stem} is given {settings['correlation']:g}.")
    if settings.get("fixed") is not None:
        raise row.error(f"{row.stem} is given both a covariance and a correlation. Keep one.")
    return float(settings["correlation"])


def _composite_values(context: Context) -> dict[Key, float | None]:
    """A weighted sum has no intercept. A composite with loadings has a free one, in place of its first indicator's."""
    values: dict[Key, float | None] = {}
    for weight in (relation for relation in context.section.relations if relation.composite):
        if weight.op == "=~":
            values |= {(weight.lhs.name, "~1", ""): None, (weight.rhs.name, "~1", ""): 0.0}
        else:
            values[weight.lhs.name, "~1", ""] = 0.0
    return values


def _row(context: Context, lhs: str, op: Operator, rhs: str) -> Parameter:
    return Parameter(lhs, op, rhs, kind_of(lhs, op, rhs, context.block.latents), context.number, context.block.suffix)


def _refuse_misplaced(context: Context, row: Parameter) -> None:
    if row.op == "~1" and not context.design.has_means:
        raise row.error(f"{row.name} needs the means. Give sample_mean, or remove the intercept.")
    if row.op != "|":
        return
    if row.lhs in context.design.categories and row.lhs not in context.outcomes:
        raise row.error(f"a threshold is the same in all clusters. Write {row.stem} at the lowest level of {row.lhs}.")
    if row.lhs not in context.design.categories:
        raise row.error(
            f"'{row.lhs}' has a threshold, so it must be an observed, ordinal variable. Add it to ordered=."
        )
    most = len(context.design.categories[row.lhs]) - 1
    if int(row.rhs[1:]) > most:
        raise row.error(f"'{row.lhs}' has {most + 1} categories, so its last threshold is t{most}. Remove {row.rhs}.")


def settings_of(section: Section, row: Parameter, relations: list[Relation]) -> dict[str, Any]:
    """Merge the modifiers of a term and its repeats, taking this group's entry of each."""
    settings: dict[str, Any] = {}
    groups = section.shared_by
    for modifier in (modifier for relation in relations for modifier in relation.modifiers):
        if len(modifier.values) not in (1, groups):
            raise modifier.span.error(
                f"{row.stem} has {len(modifier.values)} values for {counted(groups, 'group')}. "
                "Give one value, or one for each group of group= or each of the classes=."
            )
        value = modifier.values[section.position if len(modifier.values) > 1 else 0]
        if value == "" or (value is None and modifier.setting != "fixed"):
            continue
        if settings.setdefault(modifier.setting, value) != value:
            earlier, later = ("NA" if item is None else item for item in (settings[modifier.setting], value))
            raise modifier.span.error(f"{row.stem} is given both {earlier} and {later}. Keep one.")
    return settings


def _written_value(context: Context, row: Parameter, markers: dict[str, str]) -> float | None:
    """Return where lavaan fixes a written row, before its modifiers apply."""
    options = context.options
    by_marker = context.automatic and not (options.std_lv or options.effect_coding)
    if row.op == "=~" and markers.get(row.lhs) == row.rhs and by_marker:
        # A later group's marker is freed, to be fixed again by its tie to the first group.
        return None if context.equal("loadings", row.lhs) and "loadings" not in options.wiggle else 1.0
    if row.kind == "variances" and row.lhs in set(context.block.latents) - context.slopes and options.std_lv:
        return 1.0
    return 0.0 if row.op == "~1" and row.lhs in context.mean_elsewhere else None


def _added(context: Context) -> Iterator[Key]:
    block, roles = context.block, context.roles
    for name in (name for name in block.observed if name in context.outcomes):
        yield from ((name, "|", f"t{k}") for k in range(1, len(context.design.categories.get(name, ()))))
    yield from ((name, "~~", name) for name in (*block.observed, *block.latents))
    covarying = (roles.exogenous_latents, roles.terminal_outcomes) if context.automatic else ()
    for names in (*covarying, block.modelled_covariates, *context.efa_blocks.values()):
        yield from (
            (first, "~~", second) for first, second in combinations([n for n in names if n not in context.slopes], 2)
        )
    yield from ((first, "~~", second) for first, second in context.covarying)
    if context.design.has_means:
        yield from ((name, "~1", "") for name in (*block.observed, *block.latents))


def _measured(context: Context, name: str) -> bool:
    return any(r.op == "=~" and r.rhs.name == name for r in context.section.relations)


def _has_logit_item(context: Context, mean: Parameter) -> bool:
    """Whether the factor has one with a threshold that group_partial does not free."""
    items = (r.rhs.name for r in context.section.relations if r.op == "=~" and r.lhs.name == mean.lhs)
    logits = [name for name in items if name in context.outcomes and context.outcomes[name].family == "logit"]
    cuts = {squeezed(f"{name}|t{k}") for name in logits for k in range(1, len(context.design.categories[name]))}
    return bool(cuts.difference(map(squeezed, context.options.group_partial)))


def _added_value(context: Context, row: Parameter, sole_indicators: set[str]) -> float | None:
    options, latent = context.options, row.lhs in context.block.latents
    categories = len(context.design.categories.get(row.lhs, ()))
    zero_unless_written = not context.automatic and row.lhs not in context.roles.covariates
    outcome = context.outcomes.get(row.lhs)

    def equal(kind: str) -> bool:
        return context.equal(kind, row.lhs)

    match row.kind:
        case "variances" | "means" if row.lhs in context.slopes:
            return 0.0 if row.kind == "means" and row.lhs in context.mean_elsewhere | context.unit_variances else None
        case "variances" if outcome and outcome.family == "probit":
            return None if categories > 2 and equal("thresholds") else 1.0
        case "variances" if outcome:
            return outcome.fixed_variance(row.lhs)
        case "variances" if latent and options.std_lv and equal("loadings") and not equal("lv.variances"):
            return None
        case "variances" if zero_unless_written:
            return float(latent and options.std_lv)
        case "variances":
            return 0.0 if row.lhs in sole_indicators else 1.0 if latent and options.std_lv else None
        case "covariances" if context.slopes & {row.lhs, row.rhs}:
            return None
        case "covariances" if options.orthogonal and latent and row.rhs in context.block.latents:
            return 0.0
        case "means" if options.classes and not options.growth:
            is_last = context.section.position == options.classes - 1
            has_indicators = any(
                r.op == "=~" and r.lhs.name == row.lhs != r.rhs.name for r in context.section.relations
            )
            differs = has_indicators and not _measured(context, row.lhs) and "means" not in options.group_equal
            return None if differs and not is_last else 0.0
        case "means":
            is_anchored = equal("intercepts") or (equal("thresholds") and _has_logit_item(context, row))
            return None if options.growth or (is_anchored and not equal("means")) else 0.0
        case "intercepts" if outcome and categories:
            return None if outcome.family == "probit" and equal("thresholds") and not options.growth else 0.0
        case "intercepts" if categories or row.lhs in context.mean_elsewhere:
            return 0.0
        case "intercepts" if outcome and row.lhs not in outcome.own and not _measured(context, row.lhs):
            return None
        case "intercepts" if zero_unless_written and context.writes_means:
            return 0.0  # a text with no `~ 1` has no mean structure, which free intercepts reproduce
        case "intercepts" if options.growth:
            # A covariate that is modelled only because it cannot be conditioned on keeps its mean.
            return None if options.fixed_x and row.lhs in context.roles.covariates else 0.0
    return None
