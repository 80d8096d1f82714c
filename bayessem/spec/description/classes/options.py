"""The options of latent classes, checked."""

from collections.abc import Iterable, Mapping
from typing import Any

from bayessem.common.errors import BayesSEMError, whole_number
from bayessem.spec.description import limits
from bayessem.spec.description.classes.variables import CLASS, MOVER, ClassVariable

_FOR_ANY_CLASSES = ("class_equal", "class_partial", "free_variances", "free_covariances")
_FOR_SEVERAL_VARIABLES = ("invariant", "stayers")
_IN_NAMES_OF_DRAWS = "[](),:~|`/"
LONGEST_NAME = 60


def read_classes(classes: object) -> dict[str, Any]:
    """Return the field of `Options` that holds a number of classes, or a dict of them by variable."""
    if classes is None:
        return {}
    if not isinstance(classes, Mapping | list | tuple):
        return {"classes": _count("classes", classes)}
    are_names = (isinstance(name, str) and name.replace(".", "_").isidentifier() for name in classes)
    if not (isinstance(classes, Mapping) and classes and all(are_names)):
        raise BayesSEMError(
            f"classes must be a number, or a dict of names such as {{'c1': 3, 'c2': 3}}, not {classes!r}."
        )
    limits.refuse_over(limits.MAX_CLASS_VARIABLES, len(classes), "class variables", "Use long format, with time=.")
    return {"class_variables": {name: _count(f"classes['{name}']", count) for name, count in classes.items()}}


def _count(option: str, value: object) -> int:
    if isinstance(value, list | tuple):
        raise BayesSEMError(
            f"{option} must be a number, not {value!r}. Name the classes afterwards, by with_classes()."
        )
    count = whole_number(option, value, 1)
    limits.refuse_over(limits.MAX_CLASSES, count, "classes", "Ask for fewer.")
    return count


def read_class_names(names: object, variable: ClassVariable) -> tuple[str, ...]:
    given = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str | Mapping | set) else ()
    if len(given) != variable.count or not all(isinstance(name, str) for name in given):
        raise BayesSEMError(
            f"'{variable.name}' has {variable.count} classes, so names must be a list of so many texts, not {names!r}."
        )
    for name in given:
        is_plain = name.isprintable() and name == name.strip() and set(name).isdisjoint(_IN_NAMES_OF_DRAWS)
        if not (is_plain and 0 < len(name) <= LONGEST_NAME) or name.isdecimal() or name == CLASS:
            raise BayesSEMError(
                f"{name!r} cannot name a class, as it becomes part of names such as share[calm]. Use up to "
                f"{LONGEST_NAME} characters, with none of {_IN_NAMES_OF_DRAWS} and no space at an end. A number and "
                f"the word '{CLASS}' are taken."
            )
        if given.count(name) > 1:
            raise BayesSEMError(f"Two classes of '{variable.name}' are named '{name}'. Give each its own name.")
    return tuple(map(str, given))


def refuse_idle_class_options(fields: Mapping[str, Any]) -> None:
    """`fields` are those of `Options`."""
    variables = fields["class_variables"]
    for option in _FOR_ANY_CLASSES:
        if fields[option] and not (fields["classes"] or variables):
            raise BayesSEMError(f"{option} is about latent classes, and there are none. Give classes= too.")
    for option in _FOR_SEVERAL_VARIABLES:
        if fields[option] and len(variables) < 2 and not (fields["time"] and (variables or fields["classes"])):
            raise BayesSEMError(f"{option}=True needs several class variables, as in classes={{'c1': 3, 'c2': 3}}.")
    if fields["stayers"] and MOVER in variables:
        raise BayesSEMError(f"stayers=True adds the class variable '{MOVER}'. Leave it out of classes=.")
