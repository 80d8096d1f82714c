"""Which relations belong to which group and level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bayessem.common.errors import BayesSEMError, counted, listing
from bayessem.spec.building.absent import without_items
from bayessem.spec.building.crossed import crossed_levels
from bayessem.spec.building.lags import with_covariate_models
from bayessem.spec.building.random_effects import with_random_intercepts
from bayessem.spec.building.roles import roles_of
from bayessem.spec.description.options import Options
from bayessem.syntax.levels import innermost_first
from bayessem.syntax.statements import Modifier, Relation


@dataclass(frozen=True, slots=True)
class Section:
    """The relations of one block."""

    group: str | None
    level: int | None
    position: int  # of the group
    shared_by: int  # the number of groups for which these relations were written
    relations: tuple[Relation, ...]
    headings: tuple[str | None, str | None]  # of its group and its level, as written
    latent_class: int | None = None  # counted from 1
    class_counts: tuple[int, ...] = ()  # the numbers of classes for which a modifier may have a value each

    @property
    def population(self) -> tuple[int, int | None]:
        """What its levels have in common."""
        return self.position, self.latent_class

    def has(self, relation: Relation) -> bool:
        """Whether a relation of a class variable was written under this section's headings."""
        return self.headings == (relation.group, relation.level)

    def is_by_class(self, modifier: Modifier) -> bool:
        return len(modifier.values) not in (1, self.shared_by)

    def value_in(self, modifier: Modifier, stem: str) -> float | str | None:
        """Return this block's. There is one value, or one for each group, each class, or each class of each group."""
        values, groups = modifier.values, self.shared_by
        if len(values) == 1:
            return values[0]
        if len(values) == groups and groups in self.class_counts:
            raise modifier.span.error(
                f"{stem} has {groups} values, which could be for the groups or for the classes. Give {groups**2}: "
                "those of the first group's classes, and then the next group's."
            )
        if len(values) == groups:
            return values[self.position]
        for classes in self.class_counts:
            number = min(self.latent_class or 1, classes) - 1
            if len(values) == classes:
                return values[number]
            if len(values) == groups * classes:
                return values[self.position * classes + number]
        expected = counted(groups if groups > 1 else max(self.class_counts, default=1), "group")
        raise modifier.span.error(
            f"{stem} has {len(values)} values for {expected}. "
            "Give one value, or one for each group of group= or each of the classes=."
        )


def sections_of(relations: Sequence[Relation], groups: Sequence[str], options: Options) -> list[Section]:
    """Return a section for each group, or one for each of its levels."""
    headings = _headings(relations, "group")
    if headings and options.group is None:
        raise relations[0].lhs.span.error("'group:' blocks need the groups' column. Name it with group=.")
    if headings and len(headings) != len(groups):
        raise BayesSEMError(
            f"The text has {counted(len(headings), 'group block')}, but '{options.group}' has "
            f"{counted(len(groups), 'group')}: {listing(groups)}. Write one block for each."
        )
    if set(headings) == set(groups):
        headings = list(groups)
    elif any(
        heading in groups and heading != group and not heading.isdigit()
        for heading, group in zip(headings, groups, strict=False)
    ):
        raise BayesSEMError(
            f"The blocks are called {listing(headings)}, but the groups are {listing(groups)}. "
            "Name every block after its group, or number them."
        )
    sections = []
    for position, group in enumerate(groups or [None]):
        of_group = [r for r in relations if not headings or r.group == headings[position]]
        shared_by = 1 if headings else max(len(groups), 1)
        for level, part in _levels(of_group, options):
            named = tuple(relation for relation in part if relation.lhs.name)  # which a placeholder is not
            written_under = (part[0].group, part[0].level) if part else (None, None)
            sections.append(Section(group, level, position, shared_by, named, written_under))
    _refuse_mixed_roles(relations, sections)
    return sections


def in_each_class(sections: Sequence[Section], options: Options) -> list[Section]:
    """Return each group's sections once for each class, if there are classes."""
    counts = tuple(options.class_counts.values())
    repeated = [
        replace(section, latent_class=number + 1, class_counts=counts)
        for number in range(max(counts, default=0))
        for section in sections
    ]
    return sorted(repeated or sections, key=lambda section: section.position)


def without_absent(sections: Sequence[Section], absent: Mapping[str, Sequence[str]]) -> list[Section]:
    """Return the sections without the items that their groups never got."""
    return [replace(s, relations=without_items(s.relations, absent.get(s.group or "", ()))) for s in sections]


def _headings(relations: Sequence[Relation], which: str) -> list[str]:
    headings = list(dict.fromkeys(getattr(relation, which) for relation in relations))
    if None in headings and len(headings) > 1:
        raise relations[0].lhs.span.error(f"this stands above the first '{which}:' line. Move it into a block.")
    return [] if None in headings else headings


def _levels(relations: Sequence[Relation], options: Options) -> list[tuple[int | None, tuple[Relation, ...]]]:
    headings = _headings(relations, "level")
    if not headings and options.cluster is None:
        return [(None, with_covariate_models(relations, options))]
    if options.cluster is None:
        raise relations[0].lhs.span.error("'level:' blocks need the clusters' column. Name it with cluster=.")
    if options.crossed:
        return list(enumerate(crossed_levels(relations, headings, options), 1))
    if options.subcluster and len(headings) != 3:
        raise BayesSEMError(
            f"With cluster=['{options.subcluster}', '{options.cluster}'] the text needs three blocks, 'level: 1', "
            f"'level: 2' and 'level: 3'. It has {len(headings)}."
        )
    if not options.subcluster and len(headings) != 2:
        advice = " For three levels, name two columns, as in cluster=['class', 'school']." if len(headings) == 3 else ""
        raise BayesSEMError(
            f"With cluster='{options.cluster}' the text needs two blocks, 'level: 1' for within clusters and "
            f"'level: 2' for between them. It has {len(headings)}.{advice}"
        )
    levels = [tuple(r for r in relations if r.level == heading) for heading in innermost_first(headings)]
    levels[0] = with_covariate_models(levels[0], options)
    return list(enumerate(with_random_intercepts(levels) if options.defaults == "sem" else levels, 1))


def _refuse_mixed_roles(relations: Sequence[Relation], sections: Sequence[Section]) -> None:
    latents = set(roles_of(relations).latents)
    for section in sections:
        for name in latents.intersection(roles_of(section.relations).observed):
            variable = next(v for r in section.relations for v in (r.lhs, r.rhs) if v.name == name)
            raise variable.span.error(f"'{name}' is latent in another block, but has no '=~' in this one. Add one.")
