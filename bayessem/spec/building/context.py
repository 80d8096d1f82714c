"""Each block's variables, and how they stand to those of the other levels and groups."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from bayessem.spec.building.changes import measured_processes
from bayessem.spec.building.lags import state_of, trends_in
from bayessem.spec.building.moderation import moderated_block
from bayessem.spec.building.outcomes import predictors_and_parts, roles_with_parts
from bayessem.spec.building.random_effects import covarying_effects
from bayessem.spec.building.roles import Roles, roles_of
from bayessem.spec.building.sections import Section, in_each_class, sections_of, without_absent
from bayessem.spec.description.blocks import Block, crossed_units, nested_units
from bayessem.spec.description.families import Outcome, Outcomes, by_predictor, observed_value
from bayessem.spec.description.options import Design, Options
from bayessem.spec.description.parameters import Parameter, kind_of
from bayessem.syntax.changes import processes_in
from bayessem.syntax.levels import random_effect_of
from bayessem.syntax.statements import Operator, Relation, change_of


@dataclass(frozen=True, slots=True)
class Context:
    """All that decides the rows of a block."""

    number: int
    block: Block
    section: Section
    roles: Roles
    options: Options
    design: Design
    writes_means: bool  # whether any block of the text has a `~ 1`
    outcomes: Mapping[str, Outcome]  # by linear predictor, those whose lowest level this is
    outcomes_by_column: Outcomes  # the same
    split: frozenset[str]  # observed variables with a part at another level
    above: frozenset[str]  # variables with a part at a higher level
    mean_elsewhere: frozenset[str]  # variables whose mean is at another level
    rv_effects: frozenset[str]  # the random slopes and log variances of lower levels
    unit_variances: frozenset[str]  # the random log variances whose mean is 0
    covarying: Sequence[tuple[str, str]]  # the random effects that covary by default
    linked: frozenset[str]  # variables that an earlier group has too; a factor must share an indicator
    after_predictors: frozenset[str] = frozenset()  # those that differ by class, where a factor predicts the classes
    class_paths: tuple[Relation, ...] = ()  # the regressions of class variables on this block's variables
    class_indicators: Mapping[str, str] = field(default_factory=dict)  # those that differ by class, with its variable

    @property
    def automatic(self) -> bool:
        """Whether markers, variances and covariances are added, as by `sem()` and not by `lavaan()`."""
        return self.options.defaults == "sem"

    @property
    def efa_blocks(self) -> dict[str, list[str]]:
        """The factors of each `efa()` block."""
        factors: dict[str, list[str]] = {}
        for relation in self.section.relations:
            if relation.lhs.efa_block:
                factors.setdefault(relation.lhs.efa_block, []).append(relation.lhs.name)
        return {name: list(dict.fromkeys(members)) for name, members in factors.items()}

    @property
    def exploratory(self) -> set[str]:
        return {name for factors in self.efa_blocks.values() for name in factors}

    def linear_predictors(self, name: str) -> tuple[str, ...]:
        """Return the variables that stand for a column. Any other name stands for itself."""
        outcome = self.outcomes_by_column.get(name)
        return tuple(outcome.predictors) if outcome else (name,)

    def equal(self, kind: str, name: str) -> bool:
        """Whether this variable is held equal to an earlier group's in `kind`."""
        return name in self.linked and kind in (*self.options.group_equal, *self.options.wiggle)

    def is_standardized(self, name: str) -> bool:
        """Whether `std_lv` fixes this variance."""
        if not self.options.std_lv:
            return False
        return name in _scaling_variances(self.section.relations, self.block.latents)

    def row(self, lhs: str, op: Operator, rhs: str) -> Parameter:
        """Return a free parameter of this block."""
        block, kind = self.block, kind_of(lhs, op, rhs, self.block.latents)
        return Parameter(lhs, op, rhs, kind, self.number, block.suffix, is_of_change=lhs in block.changes)


def _scaling_variances(relations: Sequence[Relation], factors: Collection[str]) -> set[str]:
    """Return the names of the variances that can set the factors' scales. That of a process is its diffusion."""
    diffusions = {change_of(name) for name in measured_processes(relations) if name in factors}
    return diffusions | (set(factors) - processes_in(relations).keys())


def contexts_of(
    relations: Sequence[Relation], class_paths: Sequence[Relation], options: Options, design: Design, outcomes: Outcomes
) -> Iterator[Context]:
    sections = without_absent(sections_of(relations, design.groups, options), design.absent)
    sections = in_each_class(sections, options)
    measured = list(_outcomes_by_section(sections, outcomes))
    to_classes = [tuple(filter(section.has, class_paths)) for section in sections]
    all_relations = [(*section.relations, *paths) for section, paths in zip(sections, to_classes, strict=True)]
    all_roles = list(map(roles_with_parts, all_relations, measured))
    writes_means = any(relation.op == "~1" for relation in relations)
    earlier = _EarlierGroups()
    for number, (section, roles) in enumerate(zip(sections, all_roles, strict=True)):
        levels = [k for k, other in enumerate(sections) if other.population == section.population]
        lower_relations = [relation for k in levels if k < number for relation in sections[k].relations]
        observed_elsewhere = {name for k in levels if k != number for name in all_roles[k].observed}
        named_higher = {name for k in levels if k > number for name in all_roles[k].variables}

        split = frozenset(roles.observed) & observed_elsewhere
        effects = (effect.name for effect in map(random_effect_of, lower_relations) if effect)
        rv_effects = frozenset(effects).intersection(roles.latents)
        above = mean_elsewhere = (split | rv_effects) & named_higher
        for name, level in _written_intercepts([sections[k] for k in levels]).items():
            mean_elsewhere = mean_elsewhere - {name} if level == section.level else mean_elsewhere | {name}

        outcomes_here = by_predictor(measured[number])
        by_value = {name for name, outcome in outcomes_here.items() if not outcome.traits.is_latent_normal}
        covarying: tuple[tuple[str, str], ...] = ()
        if options.defaults == "sem" and (split or rv_effects):
            covarying = tuple(covarying_effects(section.relations, lower_relations, split - by_value))
        yield Context(
            number=number,
            block=_block(replace(section, relations=all_relations[number]), roles, options, design, split, by_value),
            section=section,
            roles=roles,
            options=options,
            design=design,
            writes_means=writes_means,
            outcomes=outcomes_here,
            outcomes_by_column=measured[number],
            split=split,
            above=above,
            mean_elsewhere=mean_elsewhere,
            rv_effects=rv_effects,
            unit_variances=_unit_variances(lower_relations, outcomes, options),
            covarying=covarying,
            linked=earlier.shared_with(section, roles),
            class_paths=to_classes[number],
        )
        earlier.add(section, roles)


def _block(
    section: Section, roles: Roles, options: Options, design: Design, split: frozenset[str], by_value: set[str]
) -> Block:
    never_fixed = design.incomplete | split
    is_conditional = options.fixed_x and never_fixed.isdisjoint(roles.covariates)
    trends = trends_in(section.relations, options) - never_fixed
    covariates = tuple(name for name in roles.covariates if is_conditional or name in trends)
    modelled = tuple(name for name in roles.covariates if name not in covariates)
    observed = tuple(name for name in roles.observed if name not in covariates)
    covariates += tuple(observed_value(name) for name in predictors_and_parts(section.relations) if name in by_value)
    shapes = tuple(shape for shape in design.shapes.get(section.group or "", ()) if shape.name in modelled)
    if shapes or section.class_counts:  # a shape or a share is given the complete covariates, so these come first
        last = dict.fromkeys([*(shape.name for shape in shapes), *(name for name in modelled if name in never_fixed)])
        observed = (*(name for name in observed if name not in last), *last)
    units = (crossed_units if options.crossed else nested_units)(options.cluster_columns)
    block = Block(
        observed,
        roles.latents,
        covariates,
        modelled,
        shapes=shapes,
        lags=state_of(section.relations),
        group=section.group,
        latent_class=section.latent_class,
        unit=next(unit for unit in units if unit.level == section.level),
    )
    return moderated_block(block, section.relations)


def _outcomes_by_section(sections: Sequence[Section], outcomes: Outcomes) -> Iterator[Outcomes]:
    """Yield the outcomes that no lower level of each section's group has. The others' parts there are normal."""
    for number, section in enumerate(sections):
        lower = (other for other in sections[:number] if other.population == section.population)
        below = {name for other in lower for name in roles_of(other.relations).observed}
        yield {column: outcome for column, outcome in outcomes.items() if below.isdisjoint(outcome.predictors)}


def _unit_variances(lower: Sequence[Relation], outcomes: Outcomes, options: Options) -> frozenset[str]:
    """Return the random log variances whose mean is 0 by default, since their variance sets a scale.

    Such are those of an ordinal outcome's latent response, and of a factor under `std_lv`.
    """
    scaled = {column for column, outcome in outcomes.items() if outcome.traits.values == "ordinal"}
    if options.std_lv:
        scaled |= _scaling_variances(lower, {r.lhs.name for r in lower if r.op == "=~" and r.lhs.name != r.rhs.name})
    variances = (r for r in lower if r.op == "~~" and r.lhs.name in scaled)
    return frozenset(effect.name for effect in map(random_effect_of, variances) if effect)


def _written_intercepts(levels: Sequence[Section]) -> dict[str, int | None]:
    """Return the level of each intercept that is written below parts which are only implied. It stays there."""
    highest: dict[str, int | None] = {}
    intercepts: dict[str, int | None] = {}
    implied: set[str] = set()
    for section in levels:
        for relation in section.relations:
            if relation.is_implied:
                implied.add(relation.lhs.name)
                continue
            highest |= dict.fromkeys((relation.lhs.name, relation.rhs.name), section.level)
            if relation.op == "~1":
                intercepts[relation.lhs.name] = section.level
    return {name: level for name, level in intercepts.items() if name in implied and highest[name] == level}


class _EarlierGroups:
    """The observed variables and the loadings of the groups so far, by level."""

    def __init__(self) -> None:
        self._first_groups: dict[tuple[object, ...], int] = {}

    def add(self, section: Section, roles: Roles) -> None:
        for key in self._names_by_key(section, roles):
            self._first_groups.setdefault(key, section.position)

    def shared_with(self, section: Section, roles: Roles) -> frozenset[str]:
        names = self._names_by_key(section, roles).items()
        return frozenset(
            name for key, name in names if self._first_groups.get(key, section.position) < section.position
        )

    @staticmethod
    def _names_by_key(section: Section, roles: Roles) -> dict[tuple[object, ...], str]:
        loadings = {(section.level, r.lhs.name, r.rhs.name): r.lhs.name for r in section.relations if r.op == "=~"}
        observed = {(section.level, name, None): name for name in roles.observed}
        return dict([*observed.items(), *loadings.items()])
