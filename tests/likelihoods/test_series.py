"""The likelihood of series, against the normal density of all of a person's values at once."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import bayessem as bs
from bayessem.likelihoods.interface import Likelihood
from bayessem.sampling.target import likelihood_alone
from bayessem.spec.description.values import values_by_row

OCCASIONS, BURN_IN = 9, 70


def dense_covariance(paths, covariances, observed, burn_in=BURN_IN):
    """Write a long series out as one set of equations, and keep the last occasions, variable by variable."""
    names = list(dict.fromkeys([*observed, *(name for key in (*paths, *covariances) for name in key[:2])]))
    length, unit = burn_in + OCCASIONS, dict(zip(names, np.eye(len(names)), strict=True))
    effects = sum(b * np.kron(np.outer(unit[y], unit[x]), np.eye(length, k=-lag)) for (y, x, lag), b in paths.items())
    noise = sum(
        s * np.maximum(np.outer(unit[a], unit[b]), np.outer(unit[b], unit[a])) for (a, b), s in covariances.items()
    )
    total = np.linalg.inv(np.eye(len(names) * length) - effects)
    kept = total[[k * length + t for k in range(len(observed)) for t in range(burn_in, length)]]
    return kept @ np.kron(noise, np.eye(length)) @ kept.T


def dense_loglik(rows, observed, means, covariance):
    """`means` maps the rows to each variable's mean."""
    on_grid = rows.set_index(rows["t"] - rows["t"].min()).reindex(range(OCCASIONS))
    residuals = np.concatenate([on_grid[name] - mean for name, mean in zip(observed, means(on_grid), strict=True)])
    seen = ~np.isnan(residuals)
    return stats.multivariate_normal.logpdf(residuals[seen], cov=covariance[np.ix_(seen, seen)])


def untidy(persons, with_gaps, seed=0):
    """Shuffled rows, with absent occasions, and with single values missing in some columns."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(persons * OCCASIONS, 3)), columns=["x", "y", "z"])
    frame["person"], frame["t"] = np.divmod(np.arange(len(frame)), OCCASIONS)
    for name in with_gaps:
        frame[name] = frame[name].mask((rng.random(len(frame)) < 0.2) & (frame["t"] != 1))
    return frame[(rng.random(len(frame)) < 0.8) | frame["t"].isin([1, 2])].sample(frac=1, random_state=seed)


class Series(NamedTuple):
    text: str
    values: dict
    observed: str
    paths: dict  # by outcome, predictor and lag
    covariances: dict
    means: object


SERIES = {
    "second_order": Series(
        "y ~ lag(y) + lag(y, 3)",
        {"y~lag(y)": 0.5, "y~lag(y,3)": -0.3, "y~~y": 0.8, "y~1": 0.4},
        "y",
        {("y", "y", 1): 0.5, ("y", "y", 3): -0.3},
        {("y", "y"): 0.8},
        lambda rows: [0.4],
    ),
    "trend_is_in_the_mean": Series(
        "y ~ lag(y) + t",
        {"y~lag(y)": 0.6, "y~t": 0.2, "y~~y": 0.8, "y~1": -1},
        "y",
        {("y", "y", 1): 0.6},
        {("y", "y"): 0.8},
        lambda rows: [0.2 * rows["t"] - 1],
    ),
    "covariate_carries_over": Series(
        "y ~ lag(y) + x",
        {"y~lag(y)": 0.6, "y~x": 0.7, "x~lag(x)": 0.3, "y~~y": 0.8, "x~~x": 1.2, "y~1": -1, "x~1": 0.5},
        "xy",
        {("y", "y", 1): 0.6, ("y", "x", 0): 0.7, ("x", "x", 1): 0.3},
        {("y", "y"): 0.8, ("x", "x"): 1.2},
        lambda rows: [0.5, 0.7 * 0.5 - 1],
    ),
    "residuals_of_a_mediation": Series(
        "x ~ z + lag(residual(x)); y ~ x + lag(residual(y)) + lag(residual(x))",
        {"x~z": 0.4, "y~x": 0.7, "x~lag(residual(x))": 0.5, "y~lag(residual(y))": 0.3, "y~lag(residual(x))": -0.2}
        | {"x~~x": 1.2, "y~~y": 0.8, "x~1": 0.5, "y~1": -1},
        "xy",
        {("x", "u", 0): 1, ("y", "v", 0): 1, ("y", "x", 0): 0.7}
        | {("u", "u", 1): 0.5, ("v", "v", 1): 0.3, ("v", "u", 1): -0.2},
        {("u", "u"): 1.2, ("v", "v"): 0.8},
        lambda rows: [0.5 + 0.4 * rows["z"], 0.7 * (0.5 + 0.4 * rows["z"]) - 1],
    ),
    "moving_average": Series(
        "e =~ y; y ~ lag(y) + lag(e)",
        {"y~lag(y)": 0.6, "y~lag(e)": 0.4, "e~~e": 0.9, "y~1": 0.3},
        "y",
        {("y", "e", 0): 1, ("y", "e", 1): 0.4, ("y", "y", 1): 0.6},
        {("e", "e"): 0.9},
        lambda rows: [0.3],
    ),
    "factor_with_covarying_errors": Series(
        "f =~ x + y; f ~ lag(f); x ~~ y; y ~ lag(residual(y))",
        {"f=~y": -0.8, "f~lag(f)": 0.6, "y~lag(residual(y))": 0.2, "x~~y": 0.2}
        | {"x~~x": 0.5, "y~~y": 0.7, "f~~f": 0.9, "x~1": 0.1, "y~1": 0.3},
        "xy",
        {("x", "f", 0): 1, ("y", "f", 0): -0.8, ("y", "v", 0): 1, ("f", "f", 1): 0.6, ("v", "v", 1): 0.2},
        {("x", "x"): 0.5, ("v", "v"): 0.7, ("x", "v"): 0.2, ("f", "f"): 0.9},
        lambda rows: [0.1, 0.3],
    ),
    "feedback_within_an_occasion": Series(
        "x ~ y + lag(x); y ~ x + lag(y)",
        {"x~y": 0.3, "y~x": -0.4, "x~lag(x)": 0.5, "y~lag(y)": 0.2, "x~~x": 0.5, "y~~y": 0.7, "x~1": 0, "y~1": 1.12},
        "xy",
        {("x", "y", 0): 0.3, ("y", "x", 0): -0.4, ("x", "x", 1): 0.5, ("y", "y", 1): 0.2},
        {("x", "x"): 0.5, ("y", "y"): 0.7},
        lambda rows: [0.3, 1.0],
    ),
}


@pytest.mark.parametrize("name", SERIES)
def test_one_series_has_the_density_of_all_its_values(name):
    case = SERIES[name]
    rows = untidy(1, case.observed, seed=3)
    expected = dense_loglik(
        rows, case.observed, case.means, dense_covariance(case.paths, case.covariances, case.observed)
    )
    assert bs.Model(case.text, rows, time="t").loglik(case.values) == pytest.approx(expected, abs=1e-8)


def test_each_group_has_a_series_of_its_own():
    rows, values, expected = untidy(2, "y"), {}, 0.0
    for person, carry in enumerate([0.6, -0.4]):
        values |= {f"y~lag(y)[{person}]": carry, f"y~~y[{person}]": 0.8, f"y~1[{person}]": person}
        covariance = dense_covariance({("y", "y", 1): carry}, {("y", "y"): 0.8}, "y")
        expected += dense_loglik(rows[rows["person"] == person], "y", lambda _, mean=person: [mean], covariance)
    assert bs.Model("y ~ lag(y)", rows, time="t", group="person").loglik(values) == pytest.approx(expected)


VAR = "level: 1\n x + y ~ lag(x) + lag(y)\nlevel: 2\n x ~~ y"
VAR_VALUES = {"x~lag(x)[1]": 0.5, "x~lag(y)[1]": 0.2, "y~lag(x)[1]": -0.3, "y~lag(y)[1]": 0.4}
VAR_VALUES |= {"x~~x[1]": 0.9, "y~~y[1]": 0.7, "x~~y[1]": 0.2, "x~~x[2]": 0.5, "y~~y[2]": 0.4, "x~~y[2]": -0.1}
VAR_VALUES |= {"x~1[2]": 0.1, "y~1[2]": -0.2}


def test_a_persons_latent_mean_adds_to_every_covariance():
    rows = untidy(35, "xy")  # more than one block of the kernel
    paths = {("x", "x", 1): 0.5, ("x", "y", 1): 0.2, ("y", "x", 1): -0.3, ("y", "y", 1): 0.4}
    covariance = dense_covariance(paths, {("x", "x"): 0.9, ("y", "y"): 0.7, ("x", "y"): 0.2}, "xy")
    covariance += np.kron([[0.5, -0.1], [-0.1, 0.4]], np.ones((OCCASIONS, OCCASIONS)))
    expected = sum(dense_loglik(own, "xy", lambda _: [0.1, -0.2], covariance) for _, own in rows.groupby("person"))
    assert bs.Model(VAR, rows, cluster="person", time="t").loglik(VAR_VALUES) == pytest.approx(expected)


def test_random_dynamics_are_integrated_out():
    rows, text = untidy(4, "y"), 'level: 1\n y ~ rv("a")*lag(y)\n y ~~ rv("v")*y\nlevel: 2\n y ~~ 0*a + 0*v\n a ~~ 0*v'
    values = {"a~1[2]": 0.3, "a~~a[2]": 0.02, "v~1[2]": -0.2, "v~~v[2]": 0.2, "y~1[2]": 0.1, "y~~y[2]": 0.4}
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    persons, terms = [own for _, own in rows.groupby("person")], []
    for a, weight_a in zip(0.3 + nodes * 0.02**0.5, weights / weights.sum(), strict=True):
        within = dense_covariance({("y", "y", 1): a}, {("y", "y"): 1.0}, "y", burn_in=32)
        for v, weight_v in zip(-0.2 + nodes * 0.2**0.5, weights / weights.sum(), strict=True):
            given = [dense_loglik(own, "y", lambda _: [0.1], within * np.exp(v) + 0.4) for own in persons]
            terms.append(np.add(given, np.log(weight_a * weight_v)))
    found = bs.Model(text, rows, cluster="person", time="t").loglik(values)
    assert found == pytest.approx(logsumexp(terms, axis=0).sum(), abs=2e-3)


def test_the_terms_of_one_series_are_each_occasion_given_its_past():
    case, rows = SERIES["second_order"], untidy(1, "y").dropna()
    record, covariance = bs.Model(case.text, rows, time="t").record, dense_covariance(case.paths, case.covariances, "y")
    likelihood, values = record.likelihood, np.array(values_by_row(record.table, case.values))[:, None]
    (terms,) = likelihood.casewise(likelihood.layouts[0], likelihood.data.cases[0], values)
    so_far = [dense_loglik(rows[rows["t"] <= t], "y", case.means, covariance) for t in rows["t"]]
    assert [terms[rows["t"] <= t].sum() for t in rows["t"]] == pytest.approx(so_far)


@pytest.mark.parametrize("name", ["second_order", "residuals_of_a_mediation", "factor_with_covarying_errors"])
def test_the_reverse_pass_gives_the_gradient(name):
    case = SERIES[name]
    record = bs.Model(case.text, untidy(1, case.observed, seed=3), time="t").record
    table, values = record.table, np.array(values_by_row(record.table, case.values))
    target = likelihood_alone(table, Likelihood(table, record.sample).kernel_parts(values))
    point = values[list(table.independent)]
    steps = 1e-6 * np.eye(len(point))
    (_,), (gradient,) = target.evaluate(point[None])
    assert gradient == pytest.approx(
        (target.evaluate(point + steps)[0] - target.evaluate(point - steps)[0]) / 2e-6, abs=1e-5
    )


def test_unstable_coefficients_have_no_likelihood():
    model = bs.Model("y ~ lag(y)", untidy(1, "y"), time="t")
    assert model.loglik({"y~lag(y)": 1.1, "y~~y": 1, "y~1": 0}) == -np.inf
