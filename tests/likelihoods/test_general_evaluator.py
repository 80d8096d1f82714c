"""The general evaluator on models that no fast path takes, against sums over grids written with SciPy alone."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp, softmax
from scipy.stats import multivariate_normal, nbinom, norm, poisson

import bayessem as bs
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.likelihoods.general.integrand import Wanted
from bayessem.likelihoods.layout import layouts_of
from bayessem.sampling.target import likelihood_alone

AXIS = np.linspace(-7, 7, 141)  # of a standard normal
LOG_MASS = norm.logpdf(AXIS) + np.log(0.1)
FIRST, SECOND = (axis.ravel() for axis in np.meshgrid(AXIS, AXIS))
PLANE_MASS = np.add.outer(LOG_MASS, LOG_MASS).ravel()


@pytest.fixture
def rows():
    """Unequal clusters in no order, in four schools."""
    rng = np.random.default_rng(0)
    cluster = rng.permutation(np.repeat(np.arange(12), rng.integers(1, 7, 12)))
    n, by_cluster = len(cluster), rng.normal(size=(3, 12))[:, cluster]
    columns = {"c": cluster, "school": cluster // 3, "x": rng.normal(size=n), "w": by_cluster[0]}
    columns |= {"y": by_cluster[1] + rng.normal(size=n), "count": rng.poisson(np.exp(1 + by_cluster[1]))}
    return pd.DataFrame(columns | {"u": 1.0 * (by_cluster[2] > 0), "a": 1 * (rng.random(n) < 0.5)})


def evaluator_at(model, named):
    table = model.record.table
    values = table.complete({row: named[table.parameters[row].name] for row in table.independent})
    return Evaluator(layouts_of(table)[0], model.record.sample.cases[0]), np.array(values, dtype=float)[:, None]


def assert_log_likelihoods(model, named, expected, tolerance=2e-4):
    evaluator, values = evaluator_at(model, named)
    np.testing.assert_allclose(np.sort(evaluator.log_likelihoods(values)[0]), np.sort(expected), atol=tolerance)


LOCATION_SCALE = 'level: 1\n y ~ x\n y ~~ rv("v")*y\n sd(y) ~ x\nlevel: 2\n y ~~ v'
SCALE_VALUES = {"y~x[1]": 0.3, "sd(y)~x[1]": 0.2, "y~1[2]": 0.1, "v~1[2]": -0.2}
SCALE_VALUES |= {"y~~y[2]": 1.0, "v~~v[2]": 0.25, "y~~v[2]": 0.3}
INTERCEPT, LOG_VARIANCE = 0.1 + FIRST, -0.2 + 0.3 * FIRST + 0.4 * SECOND


def location_scale_terms(cluster):
    x, y = cluster["x"].to_numpy()[:, None], cluster["y"].to_numpy()[:, None]
    return PLANE_MASS + norm.logpdf(y, INTERCEPT + 0.3 * x, np.exp(LOG_VARIANCE / 2 + 0.2 * x)).sum(axis=0)


def test_a_random_variance(rows):
    expected = [logsumexp(location_scale_terms(cluster)) for _, cluster in rows.groupby("c")]
    assert_log_likelihoods(bs.Model(LOCATION_SCALE, rows, cluster="c"), SCALE_VALUES, expected)


def test_the_posterior_of_a_random_variance(rows):
    model = bs.Model(LOCATION_SCALE, rows, cluster="c")
    evaluator, values = evaluator_at(model, SCALE_VALUES)
    wanted = [Wanted(), Wanted(["y", "v"])]
    draws = evaluator.latent_values(np.tile(values, 2000), wanted, np.random.default_rng(0))[1].draws
    for place, label in enumerate(model.record.sample.cases[0].clusters.categories):
        weights = softmax(location_scale_terms(rows[rows["c"] == int(label)]))
        for drawn, grid in zip(draws[:, place].T, (INTERCEPT, LOG_VARIANCE), strict=True):
            mean = weights @ grid
            sd = np.sqrt(weights @ (grid - mean) ** 2)
            assert (drawn.mean(), drawn.std()) == pytest.approx((mean, sd), abs=0.1 * sd)


THREE_LEVELS = 'level: 1\n count ~ x\nlevel: 2\n count ~ rv("s")*w\nlevel: 3\n count ~~ 0*count'
COUNT_VALUES = {"count~x[1]": 0.1, "count~~count[2]": 0.49, "count~1[3]": 1.0, "s~1[3]": 0.2, "s~~s[3]": 0.09}


def three_level_model(rows):
    return bs.Model(THREE_LEVELS, rows, cluster=["c", "school"], family={"count": "poisson"})


def test_counts_with_a_random_slope_of_level_two(rows):
    def of_cluster(cluster):
        x, w, count = cluster[["x", "w", "count"]].to_numpy().T[..., None, None]
        log_mean = 1.0 + 0.1 * x + (0.2 + 0.3 * AXIS[:, None]) * w + 0.7 * AXIS
        return logsumexp(LOG_MASS + poisson.logpmf(count, np.exp(log_mean)).sum(axis=0), axis=1)

    by_school = (sum(of_cluster(cluster) for _, cluster in school.groupby("c")) for _, school in rows.groupby("school"))
    assert_log_likelihoods(three_level_model(rows), COUNT_VALUES, [logsumexp(LOG_MASS + terms) for terms in by_school])


@pytest.mark.parametrize("is_normal", [False, True])
def test_scores_are_the_derivatives_of_the_log_likelihoods(rows, is_normal):
    model = bs.Model(THREE_LEVELS, rows, cluster=["c", "school"]) if is_normal else three_level_model(rows)
    (evaluator, values), free = (
        evaluator_at(model, COUNT_VALUES | {"count~~count[1]": 2.0}),
        list(model.record.table.free),
    )
    steps = 1e-4 * np.eye(len(values))[:, free]
    up, down = np.split(evaluator.log_likelihoods(np.hstack([values + steps, values - steps])), 2)
    numeric = (up - down).T / 2e-4
    np.testing.assert_allclose(evaluator.scores(values, free)[0], numeric, atol=0.002 * np.abs(numeric).max())


def test_a_slope_multiplies_the_part_within_clusters(rows):
    text = 'level: 1\n y ~ rv("s")*x\nlevel: 2\n y ~~ 0*x + 0*s\n x ~~ 0*s'
    named = {"y~~y[1]": 1.0, "x~~x[1]": 0.81, "y~~y[2]": 0.5, "x~~x[2]": 0.25, "s~~s[2]": 0.16}
    named |= {"y~1[2]": 0.0, "x~1[2]": 0.3, "s~1[2]": 0.5}

    def of_cluster(cluster):
        ones, identity = np.ones((len(cluster), len(cluster))), np.eye(len(cluster))
        data, terms = np.append(cluster["x"] - 0.3, cluster["y"]), []
        for slope in 0.5 + 0.4 * AXIS:
            within = 0.81 * np.outer([1, slope], [1, slope]) + np.diag([0, 1.0])
            terms.append(
                multivariate_normal.logpdf(data, cov=np.kron(within, identity) + np.kron(np.diag([0.25, 0.5]), ones))
            )
        return logsumexp(LOG_MASS + terms)

    expected = [of_cluster(cluster) for _, cluster in rows.groupby("c")]
    assert_log_likelihoods(bs.Model(text, rows, cluster="c"), named, expected)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_an_incomplete_binary_mediator_of_level_two(rows, link):
    """A logit predicts by its value, which is summed over, and a probit by its latent response."""
    rows = rows.assign(u=rows["u"].mask(rows["c"] % 3 == 0))
    model = bs.Model("level: 1\n y ~ x\nlevel: 2\n u ~ w\n y ~ u", rows, cluster="c", ordered="u", link=link)
    named = {"y~x[1]": 0.3, "y~~y[1]": 1.0, "u~w[2]": 0.6, "u|t1[2]": 0.2, "y~u[2]": 0.8, "y~~y[2]": 0.5, "y~1[2]": 0.1}

    def of_cluster(cluster):
        u, predictor = cluster["u"].iloc[0], 0.6 * cluster["w"].iloc[0]
        if link == "logit":
            acting = answers = np.array([0.0, 1.0])
            masses = np.log(expit((2 * acting - 1) * (predictor - 0.2)))
        else:
            acting = 0.2 + np.linspace(-8, 8, 3201)[1:] - 0.0025  # the cells end at the threshold
            answers, masses = acting > 0.2, norm.logpdf(acting, predictor) + np.log(0.005)
        residuals = (cluster["y"] - 0.3 * cluster["x"] - 0.1).to_numpy() - 0.8 * acting[:, None]
        terms = masses + multivariate_normal.logpdf(residuals, cov=np.eye(len(cluster)) + 0.5)
        return logsumexp(terms if np.isnan(u) else terms[answers == u])

    assert_log_likelihoods(model, named, [of_cluster(cluster) for _, cluster in rows.groupby("c")])


def test_probit_responses_that_covary_beside_a_moderated_sd(rows):
    rows = rows.assign(b=1 * (rows["y"] > 0))
    model = bs.Model("a + b ~ x\na ~~ b\nsd(a) ~ w", rows, ordered=["a", "b"])
    named = {"a~x": 0.5, "b~x": -0.3, "a~~b": 0.6, "sd(a)~w": 0.4, "a|t1": 0.1, "b|t1": -0.2}
    signs = 2 * rows[["a", "b"]].to_numpy() - 1
    margins = signs * np.column_stack([(0.5 * rows["x"] - 0.1) / np.exp(0.4 * rows["w"]), 0.2 - 0.3 * rows["x"]])
    correlations = ([[1, 0.6 * sign], [0.6 * sign, 1]] for sign in signs.prod(axis=1))
    expected = [multivariate_normal.logcdf(ends, cov=cov) for ends, cov in zip(margins, correlations, strict=True)]
    assert_log_likelihoods(model, named, expected)


def test_many_distinct_counts(rows):
    rows = rows.assign(count=np.arange(len(rows)) * 3)
    model = bs.Model(
        "level: 1\n count ~ x\nlevel: 2\n count ~~ count", rows, cluster="c", family={"count": "negative_binomial"}
    )
    named = {"count~x[1]": 0.1, "count~~count[1]": 0.5, "count~~count[2]": 0.25, "count~1[2]": 4.0}

    def of_cluster(cluster):
        x, count = cluster[["x", "count"]].to_numpy().T[..., None]
        return logsumexp(LOG_MASS + nbinom.logpmf(count, 2, 2 / (2 + np.exp(4 + 0.1 * x + 0.5 * AXIS))).sum(axis=0))

    assert_log_likelihoods(model, named, [of_cluster(cluster) for _, cluster in rows.groupby("c")])
    evaluator, values = evaluator_at(model, named)
    free = list(model.record.table.free)
    steps = 1e-5 * np.eye(len(values))[:, free]
    up, down = np.split(evaluator.log_likelihoods(np.hstack([values + steps, values - steps])), 2)
    np.testing.assert_allclose(evaluator.scores(values, free)[0], (up - down).T / 2e-5, atol=0.05)
    assert len(evaluator.levels[0].patterns[0].program.columns) < 10


def test_a_variance_of_exactly_zero(rows):
    model = bs.Model("level: 1\n count ~ x\nlevel: 2\n count ~~ count", rows, cluster="c", family={"count": "poisson"})
    terms = pd.Series(poisson.logpmf(rows["count"], np.exp(1 + 0.1 * rows["x"])), rows["c"])
    named = {"count~x[1]": 0.1, "count~~count[2]": 0.0, "count~1[2]": 1.0}
    assert_log_likelihoods(model, named, terms.groupby("c").sum())


@pytest.mark.parametrize(("link", "cdf"), [("logit", expit), ("probit", norm.cdf)])
def test_binary_answers_in_clusters_that_fill_runs_of_blocks(link, cdf):
    """Such blocks read their clusters' values and write their sums only once. A second outcome keeps rows with gaps."""
    rng = np.random.default_rng(0)
    cluster = rng.permutation(np.repeat(np.arange(45), rng.integers(3, 60, 45)))
    x, y, z = rng.normal(size=(3, len(cluster)))
    answers = np.where(rng.random(len(x)) < 0.1, np.nan, y + x + rng.normal(size=45)[cluster] > 0)
    rows = pd.DataFrame({"c": cluster, "x": x, "a": answers, "z": z})
    text = "level: 1\n a + z ~ x\n a ~~ 0*z\nlevel: 2\n a ~~ a"
    model = bs.Model(text, rows, cluster="c", ordered=["a"], link=link)
    named = {"a~x[1]": 0.8, "a|t1[1]": 0.2, "a~~a[2]": 0.49, "z~x[1]": 0.0, "z~1[1]": 0.0, "z~~z[1]": 1.0}

    def expected(slope):
        margins = (2 * answers[:, None] - 1) * (slope * x[:, None] + 0.7 * AXIS - 0.2)
        by_case = np.nan_to_num(np.log(cdf(margins))) + norm.logpdf(z)[:, None]
        return logsumexp(pd.DataFrame(by_case).groupby(cluster).sum().to_numpy() + LOG_MASS, axis=1)

    assert_log_likelihoods(model, named, expected(0.8))
    (evaluator, values), table = evaluator_at(model, named), model.record.table
    scores = evaluator.scores(values, [table.rows_by_name["a~x[1]"]])[0, :, 0]
    np.testing.assert_allclose(np.sort(scores), np.sort(expected(0.8001) - expected(0.7999)) / 2e-4, atol=0.01)

    target = likelihood_alone(table, evaluator.parts(values[:, 0]))
    point = np.append(values[list(table.independent), 0], rng.normal(size=45))
    move = 1e-6 * rng.normal(size=len(point))
    totals, gradients = target.evaluate(point + np.outer([0, 1, -1], move))
    assert gradients[0] @ move == pytest.approx((totals[1] - totals[2]) / 2, rel=1e-5)
