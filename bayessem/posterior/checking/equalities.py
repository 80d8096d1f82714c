"""Score tests of a model's equalities, exact or approximate, for outcomes of any family."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.stats import chi2

from bayessem.arrays import Floats
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import scaled_inverse
from bayessem.likelihoods.survey.design import Survey
from bayessem.posterior.draws import Posterior
from bayessem.spec.specification import Specification
from bayessem.spec.table import Table

type Test = tuple[str, float, int]  # a name, a chi-square and its degrees of freedom

_TOLERANCE = 1e-6  # the share of a direction's information under which the free parameters can mimic it


def strained_equalities(posterior: Posterior, likelihood: Likelihood, sets: Sequence[Sequence[str]]) -> pd.DataFrame:
    """Test each member of these sets of equal parameters against the others, and an item's thresholds jointly.

    Of a pair only the later is tested, as freeing either is the same. The level is 0.05 for all tests together.
    """
    table, candidates = posterior.spec.table, dict[str, list[int]]()
    for names in sets:
        for row in (table.rows_by_name[name] for name in (names if len(names) > 2 else names[1:])):
            p = table.parameters[row]
            candidates.setdefault(f"{p.lhs}|t{p.suffix}" if p.op == "|" else p.name, []).append(row)
    level = min(0.05 / max(len(candidates), 1), 0.01)
    found = []
    for name, statistic, df in _score_tests(posterior, likelihood, candidates):
        if (p_value := chi2.sf(statistic, df)) >= level:
            break
        found.append((name, table.parameters[candidates[name][0]].target.name, statistic, df, p_value))
    return strained_frame(found)


def strained_frame(tests: Sequence[tuple[str, str, float, int, float]]) -> pd.DataFrame:
    return pd.DataFrame(tests, columns=["name", "item", "chi2", "df", "p"]).set_index("name")


def _log_p(test: Test) -> tuple[float, float]:
    return chi2.logsf(*test[1:]), -test[1]  # the statistic decides where the p-value underflows


def _score_tests(posterior: Posterior, likelihood: Likelihood, candidates: Mapping[str, list[int]]) -> Iterator[Test]:
    """Yield the largest test, and then the largest as if that one were freed, so that it casts no blame on others.

    The score is Neyman's, with the free parameters' scores regressed out, so it can be taken at the posterior mean.
    """
    table, tested = posterior.spec.table, [row for rows in candidates.values() for row in rows]
    rows, gradient, information, scores = _derivatives(posterior, likelihood, _without_equalities(table, tested))
    differences = _standardized_differences(posterior.spec)  # each counts as one more observation, of 0
    jacobian = table.jacobian_at(posterior.flat.mean(axis=1))
    free = np.vstack([jacobian[rows], differences @ jacobian])
    gradient = np.append(gradient, -differences @ posterior.flat.mean(axis=1))
    information = block_diag(information, np.eye(len(differences)))
    axes = np.diag(np.diag(information).clip(1e-300) ** -0.5)
    pending = {name: axes[:, [rows.index(row) for row in own]] for name, own in candidates.items()}
    while True:
        weights = information @ free @ scaled_inverse(free.T @ information @ free, 1e-10) @ free.T
        score, left, tests = gradient - weights @ gradient, information - weights @ information, []
        for name, directions in pending.items():
            sizes, vectors = np.linalg.eigh(directions.T @ left @ directions)
            if (kept := sizes > _TOLERANCE).any():
                statistic = ((score @ directions @ vectors)[kept] ** 2 / sizes[kept]).sum()
                if scores is not None:  # Boos's (1992) generalized score test, with the variance between units
                    own = (directions - weights.T @ directions) @ vectors[:, kept]
                    spread, mean = np.vstack([scores @ own[: len(rows)], own[len(rows) :]]), gradient @ own
                    statistic = mean @ np.linalg.pinv(spread.T @ spread + np.outer(mean, mean) / len(scores)) @ mean
                tests.append((name, float(statistic), int(kept.sum())))
        if not tests:
            return
        yield (worst := min(tests, key=_log_p))
        free = np.hstack([free, pending.pop(worst[0])])


def _standardized_differences(spec: Specification) -> Floats:
    """Return the linear combinations of the parameters to which approximate equalities give standard normal priors."""
    priors = {row: spec.priors[row] for rows in spec.table.wiggles for row in rows if spec.priors[row].offset.terms}
    axes = np.eye(len(spec.table.parameters))
    lines = [
        (axes[row] - entry.offset.at(axes.__getitem__)) / entry.prior.arguments[-1] for row, entry in priors.items()
    ]
    return np.reshape(lines, (-1, len(axes)))


def _without_equalities(table: Table, tested: Sequence[int]) -> Table:
    parameters = (replace(p, fixed=None) if row in tested else p for row, p in enumerate(table.parameters))
    return replace(table, parameters=tuple(parameters), rules={})


def _derivatives(
    posterior: Posterior, likelihood: Likelihood, table: Table
) -> tuple[list[int], Floats, Floats, Floats | None]:
    """Return the free rows, and at the posterior mean the gradient, the information and a survey's units' scores."""
    likelihood, rows = replace(likelihood, table=table), list(table.free)
    mean = posterior.flat.mean(axis=1, keepdims=True)
    information, gradient = likelihood.total_information(mean)[0], np.zeros(len(mean))
    steps = np.zeros((len(mean), len(mean)))
    steps[rows, rows] = 1e-3 / np.sqrt(np.diag(information).clip(1e-300))
    for layout, cases in zip(likelihood.layouts, likelihood.data.cases, strict=True):
        own = [row for row in rows if table.parameters[row].block in layout.numbers and steps[row, row] < 1e100]
        totals = likelihood.casewise(layout, cases, np.hstack([mean + steps[:, own], mean - steps[:, own]]))
        totals = totals.sum(axis=1) if cases.weights is None else totals @ cases.weights
        gradient[own] = (totals[: len(own)] - totals[len(own) :]) / (2 * steps[own, own])
    if not isinstance(likelihood, Survey):
        return rows, gradient[rows], information, None
    steps = np.where(steps < 1e100, steps, 0.0)[:, rows]
    scores = likelihood.unit_scores(mean + steps, mean - steps) / (2 * steps.sum(axis=0) + 1e-300)
    return rows, gradient[rows], information, scores
