"""What a text in continuous time leaves unsaid, and what it cannot mean.

A variable with a `change()` has a process, which takes the place of its residual:

    y = intercept + its other predictors + process(y) + white noise.

The white noise is measurement error. Its variance is 0 unless it is written, or belongs to the outcome's family.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations

from bayessem.common.errors import BayesSEMError, listing
from bayessem.spec.building.roles import roles_of
from bayessem.spec.description.options import Options
from bayessem.syntax.changes import change_term, process_term, processes_in
from bayessem.syntax.lags import lags_in
from bayessem.syntax.levels import implied_relation
from bayessem.syntax.statements import Relation, Variable, change_of

MAX_PROCESSES = 12


def _predictors_without_change(relations: Sequence[Relation]) -> list[Variable]:
    processes = processes_in(relations)
    predictors = (r.rhs.subject for r in relations if r.lhs.changing and r.op == "~")
    return list({variable.name: variable for variable in predictors if variable.name not in processes}.values())


def with_covariate_processes(relations: Sequence[Relation], options: Options) -> tuple[Relation, ...]:
    """A predictor of a change acts between the occasions too, where it is unknown. So it gets a drift of its own."""
    predictors = _predictors_without_change(relations)
    if not predictors:
        return tuple(relations)
    if options.defaults != "sem":
        name = predictors[0].name
        raise predictors[0].span.error(
            f"'{name}' acts between the occasions too, so it needs a process of its own. "
            f"Add 'change({name}) ~ {name}' and 'change({name}) ~~ change({name})'."
        )
    implied = partial(implied_relation, like=relations[-1])
    return (*relations, *(implied(change_term(x, x.span), "~", process_term(x)) for x in predictors))


def measured_processes(relations: Sequence[Relation]) -> list[str]:
    """Return the processes of observed variables, and of factors with indicators. A rate `v =~ 0` is neither."""
    with_indicators = {r.lhs.name for r in relations if r.op == "=~" and r.lhs.name != r.rhs.name}
    unmeasured = set(roles_of(relations).latents) - with_indicators
    return [name for name in processes_in(relations) if name not in unmeasured]


def covarying_changes(relations: Sequence[Relation]) -> Iterator[tuple[str, str]]:
    """Yield the diffusions that covary by default. As with residuals, a loading or a path keeps them apart."""
    indicators = {r.rhs.name for r in relations if r.op == "=~"}
    joined = {frozenset((r.lhs.name, r.rhs.name)) for r in relations if r.op == "~"}
    for pair in combinations([name for name in measured_processes(relations) if name not in indicators], 2):
        if frozenset(pair) not in joined:
            yield change_of(pair[0]), change_of(pair[1])


def notes_on_changes(relations: Sequence[Relation]) -> Iterator[str]:
    if names := [variable.name for variable in _predictors_without_change(relations)]:
        yield (
            f"The effects of {listing(names)} on a change go on between the occasions. So each has a process of its "
            f"own, such as change({names[0]}) ~ {names[0]}. For an effect on the level at the same occasion, write "
            f"'y ~ {names[0]}' instead."
        )
    processes = processes_in(relations)
    caused = {r.lhs.name for r in relations if r.op == "~" and r.rhs.name in processes}
    caused |= {r.rhs.name for r in relations if r.op == "=~" and r.lhs.name in processes and r.lhs.name != r.rhs.name}
    if names := [name for name in processes if name in caused]:
        yield f"The process of {listing(names)} is what the other processes leave unexplained at an occasion."


def refuse_unsupported_changes(relations: Sequence[Relation], occasions: Sequence[Relation], options: Options) -> None:
    """`occasions` are those of the relations that belong to the lowest level."""
    for term in processes_in(r for r in relations if r.level != occasions[0].level).values():
        raise term.span.error(f"only occasions have an order. Move {term.name} to 'level: 1'.")
    processes = processes_in(occasions)
    if not processes:
        return
    first = next(iter(processes.values()))
    if options.time is None:
        raise first.span.error(f"{first.name} needs the column of the times. Name it, as in time='hour'.")
    if options.time_step:
        raise BayesSEMError(
            "With change(), each row keeps its exact time, and there are no steps. Leave time_step out."
        )
    for lag in (lag for lag in lags_in(occasions) if lag.steps):
        raise first.span.error(
            f"{first.name} is in continuous time, and {lag.name} counts steps. Use one of the two throughout."
        )
    if len(processes) > MAX_PROCESSES:
        raise BayesSEMError(f"The model has {len(processes)} processes, and the limit is {MAX_PROCESSES}. Use fewer.")
    _refuse_as_processes(occasions, options)


def _refuse_as_processes(relations: Sequence[Relation], options: Options) -> None:
    """A process on which no change depends is a random walk, which has no mean and no stationary start."""
    drifts = [r for r in relations if r.lhs.changing and r.op == "~"]
    pulling = {r.rhs.name for r in drifts}
    rotated = {r.lhs.name for r in relations if r.lhs.efa_block}
    for term in (*processes_in(relations).values(), *(r.rhs for r in drifts)):
        name = term.subject.name
        if name == options.time:
            raise term.span.error(f"'{name}' is the time, and no process. Put a trend in the mean, as in 'y ~ {name}'.")
        if name in rotated:
            raise term.span.error(f"'{name}' is rotated, which would mix its drift with others'. Leave efa() out.")
        if term.changing and name not in pulling:
            raise term.span.error(
                f"nothing draws '{name}' back to its mean, so it would wander without end. Add '{term.name} ~ {name}'."
            )
