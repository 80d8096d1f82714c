"""The configural, metric and scalar models of one text, over groups, over time or over both."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayessem.api.fit import Fit
from bayessem.api.model import Model, Names, model_from
from bayessem.common.errors import BayesSEMError, listing
from bayessem.identification.drafts import Draft
from bayessem.identification.invariance import Step, exempt_rows, matched_indicators, with_residual_covariances
from bayessem.many_fits.comparison import paired_terms
from bayessem.posterior.checking.equalities import equality_tests
from bayessem.results.invariance import Invariance
from bayessem.spec.description.options import names_in_option
from bayessem.spec.description.spellings import with_lavaans_keywords
from bayessem.spec.description.table import Table
from bayessem.state.record import ModelRecord

type Time = Sequence[str] | Sequence[Sequence[str]] | Mapping[str, Sequence[str]] | None
type Equalities = dict[str, list[list[str]]]  # by step, the sets of parameters that it adds


@with_lavaans_keywords
def invariance(
    syntax: str,
    data: Any = None,
    group: Any = None,
    *,
    time: Time = None,
    partial: Names = None,
    approximate: float | None = None,
    draws: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    cores: int | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Invariance:
    """Fit the configural, metric and scalar models of a text, and say which equalities and items the data allow.

    The metric model has equal loadings, and the scalar one equal intercepts too. With probit items both also have
    equal thresholds, without which the loadings have no common scale (Wu and Estabrook 2016). Those of logit items are
    equal in the scalar model only.

    Parameters
    ----------
    syntax, data, group, **options
        As for `Model`.
    time
        The factors that are one construct at several occasions: a list, or a dict or list of such lists. Their
        indicators are matched by their order, and each item's residuals covary across occasions.
    partial
        The parameters, or whole items, that stay free in every step. `group_partial` means the same.
    approximate
        The prior SD of the differences, in standardized units, such as 0.1. By default the equalities are exact.
    draws, chains, seed, cores, progress
        As for `Model.fit`.

    Examples
    --------
    >>> text = "early =~ y1 + y2 + y3 + y4; late =~ y5 + y6 + y7 + y8"
    >>> ladder = bs.invariance(text, bs.datasets.democracy(), time=["early", "late"], seed=1)
    >>> list(ladder.fits)
    ['configural', 'metric', 'scalar']
    """
    models, equalities, notes = invariance_models(syntax, data, group, time, partial, approximate, **options)
    fits = {}
    for step, model in models.items():
        with warnings.catch_warnings():
            if model.record.table.wiggles:  # by design, and the notes say what the prior decides
                warnings.filterwarnings("ignore", "The model is not identified")
            fits[step] = model.fit(draws, chains, seed, cores=cores, progress=progress)
    tests = {
        step: equality_tests(fits[step].analysis.posterior, fits[step].analysis.likelihood, sets)
        for step, sets in equalities.items()
    }
    return Invariance(fits, _comparison(fits), pd.concat(tests, names=["step"]), [*_findings(fits), *notes])


def invariance_models(
    syntax: str,
    data: Any = None,
    group: Any = None,
    time: Time = None,
    partial: Names = None,
    approximate: float | None = None,
    **options: Any,
) -> tuple[dict[str, Model], Equalities, list[str]]:
    """Return each step's model, the equalities that it adds, and notes."""
    for name in (name for name in ("group_equal", "wiggle", "wiggle_sd") if options.pop(name, None)):
        raise BayesSEMError(f"invariance() sets the equalities itself. Leave out {name}, or give approximate=0.1.")
    is_sd = isinstance(approximate, int | float) and approximate is not True and 0 <= approximate < np.inf
    if approximate is not None and not is_sd:
        raise BayesSEMError(f"approximate must be a standardized SD, such as 0.1, not {approximate!r}.")
    spared = names_in_option("partial", partial) + names_in_option("group_partial", options.pop("group_partial", None))
    record, constructs = Model(syntax, data, group=group, **options).record, _constructs(time)
    if not record.table.latents or not (constructs or record.design.groups[1:]):
        raise BayesSEMError("invariance() compares factors. Give a text with '=~', and group= or time=.")
    if record.options.effect_coding and spared and (constructs or approximate):
        raise BayesSEMError("effect_coding would undo these exceptions. Use a marker, or std_lv=True.")
    matches = matched_indicators(record.table, constructs)
    if (categories := _common_categories(record.table, matches)) != record.table.categories:
        options["ordered"] = categories
        record = Model(syntax, data, group=group, **options).record
    configural, outcomes = with_residual_covariances(record.draft, matches), record.table.outcomes
    parts = [zip(*(outcomes[n].predictors for n in own), strict=True) for own in matches if own[0] in outcomes]
    first = {name: names[0] for names in chain(constructs, matches, *parts) for name in names}
    metric = Step(configural, first, exempt_rows(configural.table, spared), is_scalar=False)
    steps = {"metric": metric} | ({"scalar": replace(metric, is_scalar=True)} if record.table.has_means else {})
    models = {name: _model_of(step, record, approximate) for name, step in steps.items()}
    rows, added = configural.table.parameters, dict[str, list[list[str]]]()
    for name, step in steps.items():
        # An approximate scalar model loosens the thresholds that the metric one holds exactly equal.
        earlier = [own for own in metric.equal if step.is_scalar and not (approximate and rows[own[0]].op == "|")]
        added[name] = [[rows[row].name for row in own] for own in step.equal if own not in earlier]
    notes = [f"Matched over time: {'; '.join(', '.join(match) for match in matches)}."] * bool(matches)
    if labelled := [rows[row].name for own in step.compared for row in own if rows[row].label]:
        notes.append(f"These have your own labels, so no step changes them: {listing(labelled)}.")
    return {"configural": _with_data(configural, record), **models}, added, notes


def _model_of(step: Step, record: ModelRecord, approximate: float | None) -> Model:
    draft, labels = step.written()
    if draft.core.deficiency > step.configural.core.deficiency:
        raise BayesSEMError(
            f"The {'scalar' if step.is_scalar else 'metric'} model is not identified, as too few parameters are equal. "
            f"Make fewer exceptions, or see identify() of this text:\n{draft.statements.text}"
        )
    if approximate:
        draft = replace(draft, options=replace(draft.options, wiggle=tuple(labels), wiggle_sd=float(approximate)))
    return _with_data(draft, record)


def _with_data(draft: Draft, record: ModelRecord) -> Model:
    return model_from(ModelRecord.of(draft.statements, draft.options, record.priors, record.sample))


def _constructs(time: Time) -> list[tuple[str, ...]]:
    given: Any = list(time.values()) if isinstance(time, Mapping) else [] if time is None else time
    is_nested = isinstance(given, list | tuple) and not any(isinstance(own, str) for own in given)
    constructs = [names_in_option("time", own) for own in (given if is_nested else [given])]
    factors = list(chain(*constructs))
    if any(len(own) < 2 for own in constructs) or len(set(factors)) < len(factors):
        raise BayesSEMError(
            f"time must list each construct's factors at two or more occasions, such as ['f1', 'f2'], not {time!r}. "
            "The data need one row for each person, with a column for each item at each occasion."
        )
    return constructs


def _common_categories(table: Table, matches: Sequence[Sequence[str]]) -> dict[str, tuple[Any, ...]]:
    """Give an item the same categories at all occasions, as one that nobody chose would shift the thresholds."""
    categories = dict(table.categories)
    for match in (match for match in matches if match[0] in table.outcomes):
        levels = [table.outcomes[name].levels for name in match]
        most, is_ordinal = max(levels, key=len), match[0] in categories
        if any(own != tuple(level for level in most if level in own or not is_ordinal) for own in levels):
            option = "ordered" if is_ordinal else "family"
            raise BayesSEMError(f"{listing(match)} have different categories. List the same for each in {option}=.")
        categories |= dict.fromkeys(match if is_ordinal else (), most)
    return categories


def _comparison(fits: Mapping[str, Fit[Model]]) -> pd.DataFrame:
    measures = {step: fit.measures() for step, fit in fits.items()}
    table = pd.DataFrame(
        [{"df": m.df, "ppp": m.ppp, **m.table["mean"].drop(["bcfi", "btli"])} for m in measures.values()]
    )
    table = table.set_axis(pd.Index(list(fits), name="step")).assign(elpd=np.nan, elpd_diff=np.nan, dse=np.nan)
    if fits["configural"].analysis.sample.has_rows:
        terms = paired_terms(fits)
        table["elpd"] = [own.sum() for own in terms.values()]
        for before, step in pairwise(fits):
            gains = terms[step] - terms[before]
            table.loc[step, ["elpd_diff", "dse"]] = gains.sum(), np.sqrt(len(gains) * gains.var())
    table["cfi"] = [fit.analysis.checks.overall.cfi for fit in fits.values()]
    return table.assign(cfi_diff=table["cfi"].diff())


def _findings(fits: Mapping[str, Fit[Model]]) -> list[str]:
    is_identified = not fits["configural"].analysis.model.has_ridge
    notes = [f"Configural model: {fits['configural'].measures().verdict}"]
    for step, fit in fits.items():
        for finding in (finding for finding in fit.analysis.verdicts if finding.kind != "converged"):
            is_by_design = finding.kind == "unidentified" and is_identified and fit.analysis.model.table.wiggles
            by_prior = f"By design, the prior on the differences decides {listing(finding.parameters)}."
            notes.append(f"{step.capitalize()} model: {by_prior if is_by_design else finding.text}")
    if "scalar" not in fits:
        notes.append("The scalar step needs the means. Give sample_mean.")
    if not fits["configural"].analysis.sample.has_rows:
        notes.append("There is no elpd, as sample_cov has no cases.")
    return notes
