"""What Mplus does unasked and lavaan's notation does not: the lines that supply it, or else a remark."""

from collections.abc import Iterable, Iterator

from bayessem.common.errors import listing
from bayessem.syntax.mplus.settings import Settings
from bayessem.syntax.mplus.statements import Translation


def added_lines(model: Translation, settings: Settings) -> Iterator[str]:
    """Yield the means and thresholds that Mplus estimates or fixes, and the translated statements do not."""
    ordinal, unnamed = settings.options.get("ordered", ()), _unnamed(model, settings)
    if names := [name for name in unnamed if name in ordinal]:
        yield f"{' + '.join(names)} | t1  # Mplus models every variable that it uses"
    if names := [name for name in unnamed if name not in ordinal]:
        yield f"{' + '.join(names)} ~ 1  # Mplus models every variable that it uses"
    if growth := [term for term in model.terms if term.is_growth]:
        settled = {*ordinal, *(name for term in growth for name in (term.left, term.right))}
        settled |= {term.left for term in model.terms if term.right == "1"}
        if names := _without(_outcomes(model), [*settled, *_factors(model)]):
            yield f"{' + '.join(names)} ~ 1  # which growth=True would fix"
        if names := _without(_factors(model), settled):
            yield f"{' + '.join(names)} ~ 0*1  # which growth=True would free"


def other_defaults(model: Translation, settings: Settings) -> Iterator[str]:
    yield from _of_covariates(model, settings)
    yield from _of_ordinal_items(model, settings)
    if "group_equal" in model.options():
        indicators = [term.right for term in model.terms if term.operator == "=~" and not term.is_growth]
        outcomes = [*_outcomes(model), *_unnamed(model, settings), *(t.left for t in model.terms if t.right == "1")]
        if others := _without(outcomes, [*indicators, *_factors(model)]):
            yield f"Mplus lets the intercepts or thresholds of {listing(others)} differ by group. Use group_partial."
    repeated = [term.right for term in model.terms if term.is_growth]
    if set(repeated) & {*settings.options.get("ordered", ()), *_factors(model)}:
        yield (
            "For the growth of ordinal items or of factors, Mplus fixes the mean of the intercept factor at 0. It "
            "holds the items' thresholds equal over time, or the factors' intercepts at 0. Write these out."
        )
    if any(term.is_lag for term in model.terms) and "time" not in settings.options:
        yield "Mplus takes the rows in their order. Add a column that numbers the occasions, and name it with time=."
    if model.has_levels:
        yield from _of_levels(model, settings)


def _of_covariates(model: Translation, settings: Settings) -> Iterator[str]:
    predictors = [term.right for term in model.terms if term.operator == "~" and term.right != "1" and not term.is_lag]
    covariates = _without(predictors, [*_outcomes(model), *_factors(model), *model.slopes])
    modelled = {name for t in model.terms if t.operator == "~~" or t.right == "1" for name in (t.left, t.right)}
    if named := [name for name in covariates if name in modelled]:
        yield (
            f"As the model names the moments of {listing(named)}, Mplus lets such covariates covary with each other "
            "and with exogenous factors. Write those covariances."
        )
    if settings.has_missing and "missing" not in settings.options and (fixed := _without(covariates, modelled)):
        yield f"Mplus drops the rows that lack {listing(fixed, last='or')}. Here they are kept."


def _of_ordinal_items(model: Translation, settings: Settings) -> Iterator[str]:
    if not (ordinal := settings.options.get("ordered")):
        return
    if settings.is_maximum_likelihood:
        mediators = [term.right for term in model.terms if term.operator == "~" and term.right in ordinal]
        if mediators and "link" not in settings.options:
            names = listing(dict.fromkeys(mediators))
            yield f"Under ML, Mplus predicts from the observed value of {names}. Here it is the latent response."
    elif settings.words.get("ESTIMATOR") != "BAYES":
        if settings.words.get("PARAMETERIZATION") != "THETA":
            yield "Mplus's delta scaling. Here it is theta, so fixed values and equalities are on another scale."
        if "group_equal" in model.options():
            yield "Mplus frees the scale of binary items in later groups. Here their residual variances stay 1."
        if any(term.is_growth and term.right in ordinal for term in model.terms):
            yield "Mplus frees the scale of ordinal items after the first occasion. Here it is fixed."


def _of_levels(model: Translation, settings: Settings) -> Iterator[str]:
    levels = {1, 2, 3} if settings.types & {"THREELEVEL", "CROSSCLASSIFIED"} else {1, 2}
    at_one_level = [*settings.lists.get("WITHIN", ()), *settings.lists.get("BETWEEN", ())]
    named = [{name for t in model.terms if t.level == level for name in (t.left, t.right)} for level in levels]
    if lacking := [
        name for name in _without(settings.used, at_one_level) if not all(name in at_level for at_level in named)
    ]:
        yield f"Mplus gives {listing(lacking)} a variance at every level. Add 'y ~~ y' to each block that lacks one."
    for line in added_lines(model, settings):
        yield f"In the highest block that has each variable: {line}"
    if model.slopes:
        yield (
            "In Mplus a random slope has only the covariances that are written. Here it covaries with the other slopes "
            f"and its outcome's intercept: to stop that, write 'y ~~ 0*{model.slopes[0]}'."
        )


def _factors(model: Translation) -> list[str]:
    return [term.left for term in model.terms if term.operator == "=~"]


def _outcomes(model: Translation) -> list[str]:
    paths = [term for term in model.terms if term.operator in ("=~", "~") and term.right != "1"]
    return _without([term.right if term.operator == "=~" else term.left for term in paths], ["class"])


def _unnamed(model: Translation, settings: Settings) -> list[str]:
    named = [name for term in model.terms for name in (term.left, term.right)]
    return _without(settings.used, [*named, *model.untranslated_names])


def _without(names: Iterable[str], unwanted: Iterable[str]) -> list[str]:
    left_out = set(unwanted)
    return [name for name in dict.fromkeys(names) if name not in left_out]
