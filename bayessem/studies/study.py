"""Simulation studies: how well a design would recover its parameters."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayessem.api.model import Model, model_of
from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.posterior.quantities import Interval
from bayessem.posterior.simulation import group_sizes, true_values
from bayessem.show.document import Document, Shown
from bayessem.show.frames import plain_records
from bayessem.show.studies import describe_study
from bayessem.spec.classes.share_values import rows_set_by
from bayessem.spec.description.table import Table
from bayessem.state.record import ModelRecord
from bayessem.studies.journal import Record
from bayessem.studies.recipes import Gaps, Recipe
from bayessem.studies.recovery import Recovery, estimates_of, performance
from bayessem.studies.runner import Outcome, Sizes, run_replications
from bayessem.studies.truths import Truth, misfixed
from bayessem.syntax.lavaan import parse

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_LINES = 6
NOTABLE_ROTATION = 0.02  # the change of a true value, in about standardized units
# The kinds of parameter in the order of `_foremost`, for a file that holds only their names.
_NAMES_BY_KIND = {
    "definitions": r"^[^~|]*$",
    "regressions": r"[^=~]~(?!~|1(?:\[|$))",
    "covariances": r"^(.*)~~(?!\1(?:\[|$))",
    "loadings": "=~",
    "any": "",
}


@dataclass(frozen=True, slots=True)
class Plan:
    """What a study's results need beyond its replications. It is saved with them."""

    truths: dict[str, float | None]
    names: dict[str, str]  # from a label or another spelling
    plotted: list[str]
    ci_prob: float | None
    notes: list[str]
    positive: list[str] = field(default_factory=list)  # files before version 3 do not say


class Study(Shown):
    """The result of `study`. It prints how many fits went wrong, then each parameter's figures.

    Attributes
    ----------
    fits
        A row for each fit: `n`, `replication`, `converged`, and the `error` of one that failed.
    estimates
        A row for each parameter of each fit, with its true value, posterior mean, interval and status.
    seed
        The seed that gives this study again.

    Examples
    --------
    >>> result = bs.study("y ~ b*x", {"b": 0.8}, n=[50, 100], replications=2, seed=1, cores=1)
    >>> len(result.fits)
    4
    """

    def __init__(self, outcome: Outcome, plan: Plan) -> None:
        self.seed, self.fits, self.estimates = outcome.seed, outcome.frame(), estimates_of(outcome)
        self._plan = plan

    def summary(self) -> pd.DataFrame:
        """Return a row for each parameter and sample size, indexed by `name` and `n`.

        `bias` and `rmse` are the posterior mean's. `coverage` and `power` are the shares of intervals that hold the
        true value and that exclude zero, `width` is their mean width, and `weak` is the share of fits with that
        status. Each has a Monte Carlo error, such as `power_se`. They rest on `fits` fits, which include those
        `not_converged` and exclude those that `failed`. A variance or a class's share has no `power`.

        Examples
        --------
        >>> result = bs.study("y ~ b*x", {"b": 0.8}, n=[50, 100], replications=2, seed=1, cores=1)
        >>> result.summary().loc["y~x", "power"].tolist()
        [1.0, 1.0]
        """
        return performance(self.estimates, self.fits, self._plan.truths, self._plan.positive)

    def plot(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Plot each measure against the sample size, for up to six parameters: by default `:=` and labelled ones.

        Examples
        --------
        >>> result = bs.study("y ~ b*x", {"b": 0.8}, n=[50, 100], replications=2, seed=1, cores=1)
        >>> result.plot("b").savefig("power.png")
        """
        from bayessem.show.study_plots import study_figure

        wanted = self._plan.plotted if names is None else names
        chosen = [wanted] if isinstance(wanted, str) else list(wanted)
        if not 0 < len(chosen) <= MOST_LINES:
            raise BayesSEMError(f"A plot holds one to {MOST_LINES} parameters. Make several.")
        return study_figure(self.summary().loc[list(map(self._name_of, chosen))], self.fits, self._plan.ci_prob)

    def to_dict(self) -> dict[str, Any]:
        """Return the summary, the notes and each cause of failure with its count, as plain data for JSON.

        Examples
        --------
        >>> result = bs.study("y ~ b*x", {"b": 0.8}, n=[50, 100], replications=2, seed=1, cores=1)
        >>> result.to_dict()["errors"]
        {}
        """
        return {
            "seed": self.seed,
            "ci_prob": self._plan.ci_prob,
            "notes": list(self._plan.notes),
            "errors": self.fits["error"].value_counts().to_dict(),
            "parameters": plain_records(self.summary()),
        }

    def _name_of(self, given: str) -> str:
        """Return the table's name for a name or a label. Spaces do not matter."""
        name, truths = str(given), self._plan.truths
        if name in truths:
            return name
        spellings = {parameter: parameter for parameter in truths} | self._plan.names
        without_spaces = {spelling.replace(" ", ""): parameter for spelling, parameter in spellings.items()}
        parameter = without_spaces.get(name.replace(" ", ""), name)
        if parameter not in truths:
            advice = suggest(name, truths) or f" They are {listing(truths)}."
            raise BayesSEMError(f"'{name}' is no free or defined parameter.{advice}")
        return parameter

    def _document(self) -> Document:
        return describe_study(self.summary(), self.fits, self._plan.ci_prob, self._plan.notes, self.seed)


def saved_study(outcome: Outcome, about: Record | None) -> Study:
    """A file can hold two divisions of one total among the groups. They are two designs, so only one is shown."""
    plan = Plan(**about) if about else _plan_from(estimates_of(outcome))
    shown = {sum(job.sizes): job.sizes for job in outcome.records}
    records = {job: record for job, record in outcome.records.items() if job.sizes == shown[sum(job.sizes)]}
    if others := sorted({job.sizes for job in outcome.records.keys() - records.keys()}):
        plan.notes.append(f"Left out the fits with the group sizes {listing(others)}, as others have the same total.")
    return Study(replace(outcome, records=records), plan)


def _plan_from(estimates: pd.DataFrame) -> Plan:
    """A file of version 1 has only its replications, each of which holds the true values."""
    truths = estimates.groupby("name", sort=False)["true"].first()
    by_kind = [[name for name in truths.index if re.search(pattern, name)] for pattern in _NAMES_BY_KIND.values()]
    plotted = next(names for names in by_kind if names)
    note = "This file is from a release that saved neither the intervals' probability, the labels nor the notes."
    return Plan(dict(truths), {}, plotted[:MOST_LINES], None, [note])


def study(
    model: Model | str,
    values: Mapping[str, float] | None = None,
    n: Any = None,
    replications: int = 200,
    *,
    fitted: Model | str | None = None,
    cluster_size: int | Sequence[int] | None = None,
    gaps: Gaps = None,
    ci_prob: float = 0.95,
    draws: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    executor: Any = None,
    cores: int | None = None,
    path: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Study:
    """Simulate many data sets of each size, fit each, and measure how well the true values come back.

    Parameters
    ----------
    model
        The true model: a `Model`, or a text to build one from with `options`.
    values, cluster_size
        As for `Model.simulate`.
    n
        A list of sample sizes, by default the data's size. Each is a total, or a dict or list with one for each group.
    replications
        The number of data sets of each size.
    fitted
        The model to fit, if it is not the true one. A text takes the true model's options and priors.
    gaps
        Makes values missing: the share of each outcome's values, a dict of shares by column, or a function that
        takes the DataFrame and a NumPy generator and returns the DataFrame to fit.
    ci_prob, draws, chains
        As for a fit and its summary.
    seed
        The same seed gives the same results, whatever runs them.
    executor
        A Dask `Client` or a `concurrent.futures.Executor`. By default, local processes.
    cores
        The number of local processes, by default one for each core. With 1, the fits run in this process.
    path
        A file that keeps each fit's result. A later call runs only what it lacks. By default, results are kept in
        the user's cache until the study ends, so that the same call resumes a study that was stopped.
    progress
        Whether to show a progress bar. By default it shows in a terminal or a notebook.

    Examples
    --------
    >>> import bayessem as bs
    >>> result = bs.study("y ~ b*x", {"b": 0.8}, n=[100], replications=3, seed=1, cores=1)
    >>> float(result.summary().loc[("y~x", 100), "power"])
    1.0
    """
    model, values = model_of(model, options), {} if values is None else values
    table, recipe = model.record.spec.table, Recipe(model.record, cluster_size, gaps, draws, chains)
    truth = Truth(table, true_values(table, values))
    sizes, probe = _sizes(n, model), recipe.probe(truth.values)
    recovery = Recovery(recipe, truth, _to_fit(model.record, fitted).with_data(probe), Interval(ci_prob).prob)
    plan = _plan(recovery, values)
    running: dict[str, Any] = {"seed": seed, "executor": executor, "cores": cores, "path": path, "progress": progress}
    return Study(run_replications(recovery, sizes, replications, about=asdict(plan), **running), plan)


def _plan(recovery: Recovery, given: Mapping[str, float]) -> Plan:
    spec, rows = recovery.fitted.spec, recovery.true_rows(recovery.fitted)
    truths = {name: true if math.isfinite(true) else None for name, true in recovery.truth.reported(spec, rows).items()}
    positive = [p.name for _, p in spec.table.of_kind("variances")] + list(spec.table.shares)
    names = {name: spec.table.parameters[row].name for name, row in spec.table.rows_by_name.items()}
    return Plan(truths, names, _foremost(spec.table), recovery.ci_prob, _notes(recovery, given, rows), positive)


def _sizes(n: Any, model: Model) -> list[Sizes]:
    if n is None:
        return [tuple(model.record.data("With no n, study()").sizes)]
    totals = list(n) if isinstance(n, list | tuple | range | np.ndarray | pd.Series | pd.Index) else [n]
    sizes = [tuple(group_sizes(size, model.record.design.groups, model.record.sample)) for size in totals]
    if not sizes or len(set(map(sum, sizes))) < len(sizes):
        raise BayesSEMError("n takes a list of sample sizes with different totals, such as [100, 200].")
    return sizes


def _to_fit(true: ModelRecord, fitted: Model | str | None) -> ModelRecord:
    """Return a model that is ready for the true one's data: what it merely assumed gives way to their design."""
    if fitted is None:
        return true
    if isinstance(fitted, str):
        return replace(true, statements=parse(fitted))
    if not isinstance(fitted, Model):
        raise BayesSEMError(f"fitted must be a Model or a model's text, not {type(fitted).__name__}.")
    record, options, design = fitted.record, fitted.record.options, true.design
    categories = {
        name: options.ordered.get(name) or design.categories.get(name, ()) for name in record.design.categories
    }
    groups = options.group_labels or (design.groups if options.group == true.options.group else ())
    levels = {name: options.levels.get(name) or design.levels.get(name, ()) for name in record.design.levels}
    return replace(record, design=replace(record.design, groups=groups, categories=categories, levels=levels))


def _notes(recovery: Recovery, given: Mapping[str, float], rows: Floats) -> list[str]:
    true, notes = recovery.truth.table, []
    named = rows_set_by(true, given.keys())
    assumed = [
        f"{true.parameters[row].name} = {recovery.truth.values[row]:.3g}"
        for row in true.independent
        if row not in named and recovery.truth.values[row] and true.parameters[row].start is None
    ]
    if assumed:
        notes.append(f"No value was given for some parameters, so the data were made with {listing(assumed, 12)}.")
    fitted = recovery.fitted.spec
    moves = np.abs(rows - recovery.truth.rows(fitted.table)) / [fitted.unit(row) for row in range(len(rows))]
    if (moves > NOTABLE_ROTATION).any():
        notes.append(
            f"The true values are not where {fitted.table.rotations[0].criterion} rotates them. The table has them in "
            "that rotation, which fits equally well and is what the fits estimate."
        )
    if wrongly_fixed := misfixed(fitted.table, rows):
        wrong = (f"{name} at {fixed:g} (truly {value:.3g})" for name, (fixed, value) in wrongly_fixed.items())
        notes.append(f"The fitted model fixes {listing(wrong)}. What this shifts counts as bias.")
    return notes


def _foremost(table: Table) -> list[str]:
    """Return the parameters that a study is most likely about."""
    free = [table.parameters[row] for row in table.independent]
    candidates = [[*table.definitions, *(parameter.name for parameter in free if parameter.label)]]
    for kind in ("regressions", "covariances", "loadings"):
        candidates.append([parameter.name for parameter in free if parameter.kind == kind])
    candidates.append([parameter.name for parameter in free])
    return next((names for names in candidates if names), [])[:MOST_LINES]
