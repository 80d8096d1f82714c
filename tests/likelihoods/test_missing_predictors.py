"""Missing mediators and covariates are integrated out under their own distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, softmax

import bayessem as bs
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.likelihoods.layout import layouts_of
from bayessem.spec.description.shapes import Discrete, Transformed

COUNT, LOGIT = {"family": {"y": "poisson"}}, {"ordered": "y", "link": "logit"}
MEDIATION = "m ~ x\ny ~ m + x"
GRID = np.linspace(-9, 9, 1801)[:, None]  # of a standard normal
LOG_STEP = np.log(0.01)


def with_gaps(rows, name, chance, rng):
    return rows.assign(**{name: rows[name].mask(rng.random(len(rows)) < chance)})


def log_likelihoods(model, named):
    """Return each row's, at values given by name."""
    table = model.record.table
    values = table.complete({row: named[table.parameters[row].name] for row in table.independent})
    evaluator = Evaluator(layouts_of(table)[0], model.record.sample.cases[0])
    return evaluator.log_likelihoods(np.array(values, dtype=float)[:, None])[0]


def summed(column, support, log_terms):
    """Return each row's term at its value or, where that is missing, the sum of its (value, row) terms."""
    is_possible = column.isna().to_numpy() | (np.array(support)[:, None] == column.to_numpy())
    return logsumexp(np.where(is_possible, log_terms, -np.inf), axis=0)


def shapes_of(model):
    return {shape.name: shape for shape in model.record.table.blocks[0].shapes}


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize("family", ["logit", "poisson", "zero_inflated_poisson"])
def test_a_missing_discrete_mediator_is_summed_over_its_values(family, rng):
    x, y = rng.normal(size=(2, 60))
    rows = with_gaps(pd.DataFrame({"x": x, "m": rng.integers(0, 3, 60), "y": y}), "m", 0.4, rng)
    named = {"m~x": 0.4, "m~1": 0.2, "zero(m)~1": -1.0, "m|t1": -0.5, "m|t2": 0.7}
    named |= {"y~m": 0.6, "y~x": 0.3, "y~m:x": -0.2, "y~1": 0.1, "y~~y": 0.81}
    if family == "logit":
        options, m = {"ordered": "m", "link": "logit"}, np.arange(3)[:, None]
        chances = np.diff(expit(np.array([-np.inf, -0.5, 0.7, np.inf])[:, None] - 0.4 * x), axis=0)
    else:
        options, m = {"family": {"m": family}}, np.arange(60)[:, None]
        extra_zeros = 0.0 if family == "poisson" else expit(-1.0)
        chances = extra_zeros * (m == 0) + (1 - extra_zeros) * stats.poisson.pmf(m, np.exp(0.2 + 0.4 * x))
    terms = np.log(chances) + stats.norm.logpdf(y, 0.1 + 0.6 * m + 0.3 * x - 0.2 * m * x, 0.9)
    found = log_likelihoods(bs.Model(f"{MEDIATION} + m:x", rows, **options), named)
    np.testing.assert_allclose(found, summed(rows.m, m[:, 0], terms), atol=1e-8)


def test_a_missing_nominal_mediator_is_summed_over_its_levels(rng):
    x, y = rng.normal(size=(2, 60))
    rows = with_gaps(pd.DataFrame({"x": x, "m": rng.integers(0, 3, 60), "y": y}), "m", 0.4, rng)
    named = {"m(0)~x": 0.4, "m(1)~x": -0.3, "m(0)~1": 0.2, "m(1)~1": 0.0, "y~1": 0.1, "y~~y": 1.0}
    named |= {"y~m(0)": 0.6, "y~m(1)": -0.5, "y~x": 0.3, "y~m(0):x": 0.2, "y~m(1):x": 0.1}
    chances = softmax([0.2 + 0.4 * x, -0.3 * x, 0 * x], axis=0)
    terms = np.log(chances) + stats.norm.logpdf(y, 0.1 + 0.3 * x + np.array([0.6 + 0.2 * x, -0.5 + 0.1 * x, 0 * x]))
    found = log_likelihoods(bs.Model(f"{MEDIATION} + m:x", rows, family={"m": "nominal"}), named)
    np.testing.assert_allclose(found, summed(rows.m, range(3), terms), atol=1e-8)


def test_a_missing_student_t_mediator_is_integrated_out(rng):
    x, m, y = rng.normal(size=(3, 60))
    rows = with_gaps(pd.DataFrame({"x": x, "m": m, "y": y}), "m", 0.4, rng)
    rows.loc[:5, "y"] = np.nan
    rows = rows.dropna(subset=["m", "y"], how="all")
    named = {"m~x": 0.4, "m~1": 0.2, "m~~m": 0.64, "log_df(m)~1": np.log(4), "y~m": 0.8, "y~x": 0.3, "y~1": 0.0}

    def terms(m):
        of_y = stats.norm.logpdf(rows.y.to_numpy(), 0.8 * m + 0.3 * rows.x.to_numpy())
        return stats.t.logpdf(m, 4, 0.2 + 0.4 * rows.x.to_numpy(), 0.8) + np.nan_to_num(of_y)

    expected = np.where(rows.m.isna(), logsumexp(terms(2 * GRID), axis=0) + np.log(0.02), terms(rows.m.to_numpy()))
    found = log_likelihoods(bs.Model(MEDIATION, rows, family={"m": "student_t"}), named | {"y~~y": 1.0})
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_a_product_multiplies_a_probit_outcomes_latent_response(rng):
    x, y = rng.normal(size=(2, 60))
    rows = pd.DataFrame({"x": x, "m": rng.integers(0, 2, 60), "y": y})
    named = {"m~x": 0.4, "m|t1": 0.2, "y~m": 0.6, "y~x": 0.3, "y~m:x": -0.2, "y~1": 0.1, "y~~y": 1.0}
    slope = 0.6 - 0.2 * x
    residual, sd = y - 0.1 - 0.3 * x - slope * 0.4 * x, np.sqrt(1 + slope**2)
    margin = (0.4 * x + slope * residual / sd**2 - 0.2) * sd
    expected = stats.norm.logpdf(residual, 0, sd) + stats.norm.logcdf(np.where(rows.m, margin, -margin))
    np.testing.assert_allclose(log_likelihoods(bs.Model(f"{MEDIATION} + m:x", rows, ordered="m"), named), expected)


COVARIATES = {"w~1": 0.0, "w~~w": 1.0, "y~w": 0.2, "y~x": -0.4, "y~1": 1.0}


def test_a_binary_covariate_has_the_logistic_regression_of_discriminant_analysis(rng):
    w, y = rng.normal(size=80), rng.poisson(2, 80)
    rows = with_gaps(pd.DataFrame({"w": w, "x": 1.0 * (rng.random(80) < 0.3), "y": y}), "x", 0.4, rng)
    model = bs.Model("y ~ x + w", rows, **COUNT)
    share, x = shapes_of(model)["x"].mean, np.array([[0], [1]])
    gap = 0.15 / (share * (1 - share))  # between the means of w, where its covariance with x is 0.15
    densities = stats.norm.pdf(w, gap * (x - share), np.sqrt(1 - 0.15 * gap)) * [[1 - share], [share]]
    terms = np.log(densities / densities.sum(axis=0)) + stats.poisson.logpmf(y, np.exp(1 - 0.4 * x + 0.2 * w))
    found = log_likelihoods(model, COVARIATES | {"x~1": share, "x~~w": 0.15})
    np.testing.assert_allclose(found, stats.norm.logpdf(w) + summed(rows.x, [0, 1], terms), atol=1e-8)


def test_a_categorical_covariate_is_summed_over_its_levels(rng):
    y, levels = rng.poisson(2, 80), ["a", "b", "c", "d"]
    rows = with_gaps(pd.DataFrame({"arm": rng.choice(levels, 80), "y": y}), "arm", 0.4, rng)
    model = bs.Model("y ~ arm", rows, **COUNT)
    dummies = [f"arm({level})" for level in levels[1:]]
    variances = np.array([shapes_of(model)[name].fixed[-1] for name in dummies])
    shares, slopes = 0.5 - np.sqrt(0.25 - variances), np.array([0.3, -0.2, 0.5])
    named = dict(
        zip([f"{name}~1" for name in dummies] + [f"y~{name}" for name in dummies], [*shares, *slopes], strict=True)
    )
    terms = np.log([[1 - shares.sum(), *shares]]).T + stats.poisson.logpmf(y, np.exp([[0, *slopes]]).T)
    found = log_likelihoods(model, named | {"y~1": 0.0})
    np.testing.assert_allclose(found, summed(rows.arm, levels, terms), atol=1e-8)
    assert set(model.simulate(200, seed=1)["arm"]) == set(levels)


def test_a_skewed_covariate_is_a_function_of_a_normal_variable(rng):
    w, x = rng.normal(size=120), np.exp(rng.normal(size=120))
    y = rng.poisson(np.exp(1 - 0.4 * x))
    rows = with_gaps(pd.DataFrame({"w": w, "x": x, "y": y}), "x", 0.3, rng)
    model = bs.Model("y ~ x + w", rows, **COUNT)
    g, mean, sd = shapes_of(model)["x"].value, 1.5 + 0.5 * w, np.sqrt(3 - 0.25)

    def of_y(x):
        return stats.poisson.logpmf(y, np.exp(1 - 0.4 * x + 0.2 * w))

    u = np.array([brentq(lambda u, value=value: g(u) - value, -100, 100) for value in x])
    recorded = stats.norm.logpdf(u, mean, sd) - np.log((g(u + 1e-6) - g(u - 1e-6)) / 2e-6) + of_y(x)
    missing = logsumexp(stats.norm.logpdf(GRID) + of_y(g(mean + sd * GRID)), axis=0) + LOG_STEP
    found = log_likelihoods(model, COVARIATES | {"x~1": 1.5, "x~~x": 3.0, "x~~w": 0.5})
    np.testing.assert_allclose(found, stats.norm.logpdf(w) + np.where(rows.x.isna(), missing, recorded), atol=2e-4)


@pytest.mark.parametrize(
    ("distribution", "kind"),
    [
        (stats.norm(), type(None)),
        (stats.lognorm(1), Transformed),
        (stats.expon(2000), Transformed),
        (stats.uniform(), Transformed),
        (stats.binom(4, 0.2), Discrete),
    ],
)
def test_a_shape_follows_the_recorded_values(distribution, kind, rng):
    rows = pd.DataFrame({"x": distribution.rvs(2000, random_state=rng), "y": rng.poisson(2, 2000)})
    rows = with_gaps(rows, "x", 0.3, rng)
    model = bs.Model("y ~ x", rows, **COUNT)
    assert isinstance(shapes_of(model).get("x"), kind)
    moments = {"x~1": rows.x.mean(), "y~x": 0.0, "x~~x": rows.x.var()}
    assert stats.ks_2samp(model.simulate(2000, moments, seed=1)["x"], rows.x.dropna()).statistic < 0.06


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("y ~ x", {}),
        ("y ~ x", COUNT | {"fixed_x": False}),
        ("y ~ x", COUNT | {"missing": "listwise"}),
        ("y ~ w; z ~ x", COUNT),
    ],
)
def test_a_covariate_stays_normal_where_only_its_moments_matter_or_that_is_asked(text, options, rng):
    rows = pd.DataFrame(rng.exponential(size=(300, 3)), columns=["x", "w", "z"]).assign(y=rng.poisson(2, 300))
    assert not shapes_of(bs.Model(text, with_gaps(rows, "x", 0.3, rng), **options))


def test_many_covariates_that_are_missing_together_are_not_refused(rng):
    names = [f"x{k}" for k in range(8)]
    rows = pd.DataFrame(rng.integers(0, 5, (300, 8)), columns=names).assign(y=rng.poisson(2, 300))
    rows.loc[:30, names] = np.nan
    shapes = shapes_of(bs.Model(f"y ~ {' + '.join(names)}", rows, **COUNT)).values()
    assert 1 < np.prod([len(shape.values) for shape in shapes if isinstance(shape, Discrete)]) < 100


def test_a_dummy_that_predicts_only_a_factor_stays_normal_and_a_skewed_covariate_does_not(rng):
    rows = pd.DataFrame(rng.integers(0, 2, (300, 4)), columns=["a", "b", "c", "d"]).assign(x=rng.exponential(size=300))
    rows = with_gaps(with_gaps(rows, "x", 0.2, rng), "d", 0.2, rng)
    assert list(shapes_of(bs.Model("f =~ a + b + c; f ~ d + x", rows, ordered=["a", "b", "c"]))) == ["x"]


def spread(draws):
    return np.subtract(*np.quantile(draws, [0.84, 0.16])) / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "estimate", "error"),
    [({"ordered": "m", "link": "logit"}, 1.514, 0.058), ({"family": {"m": "student_t"}}, 0.784, 0.019)],
)
def test_a_mediator_that_is_missing_where_the_outcome_is_high(options, estimate, error, rng):
    """The references are the full-information maximum-likelihood estimates."""
    x = rng.normal(size=2000)
    if "link" in options:
        m = 1.0 * (rng.random(2000) < expit(x))
        y, middle = 1.5 * m + 0.3 * x + rng.normal(size=2000), 1.2
    else:
        m = 0.5 * x + rng.standard_t(5, 2000)
        y, middle = 0.8 * m + rng.normal(size=2000), 0.8
    rows = with_gaps(pd.DataFrame({"x": x, "m": m, "y": y}), "m", expit(2 * (y - middle)), rng)
    fit = bs.fit(MEDIATION, rows, seed=1, **options)
    assert fit.converged
    assert np.median(fit.draws("y~m")) == pytest.approx(estimate, abs=error)


@pytest.mark.slow
def test_a_product_of_covariates_with_gaps_is_like_that_of_the_complete_rows(rng):
    x, w = rng.normal(size=(2, 5000))
    rows = pd.DataFrame({"x": x, "w": w, "y": 0.4 * x + 0.4 * w + 0.8 * x * w + rng.normal(size=5000)})
    rows = with_gaps(rows, "x", expit(3 * (w - 0.3)), rng)
    complete, found = (bs.fit("y ~ x + w + x:w", data, seed=1).draws("y~x:w") for data in (rows.dropna(), rows))
    assert np.median(found) == pytest.approx(np.median(complete), abs=2 * spread(complete))


@pytest.mark.slow
def test_a_fit_with_shapes_is_like_that_of_the_complete_rows_and_can_be_saved(rng, tmp_path):
    rows = pd.DataFrame({"x": np.exp(rng.normal(size=1000)), "arm": rng.choice(["a", "b", "c"], 1000)})
    rows["y"] = rng.poisson(np.exp(2 - 0.8 * rows.x + 0.4 * (rows.arm == "b")))
    rows = with_gaps(with_gaps(rows, "x", 0.3, rng), "arm", 0.1, rng)
    complete, fit = (bs.fit("y ~ x + arm", data, seed=1, **COUNT) for data in (rows.dropna(), rows))
    for name in ("y~x", "y~arm(b)"):
        expected = complete.draws(name)
        assert np.median(fit.draws(name)) == pytest.approx(np.median(expected), abs=2 * spread(expected))
    fit.save(tmp_path / "fit.nc")
    assert shapes_of(bs.load(tmp_path / "fit.nc").model) == shapes_of(fit.model)


@pytest.mark.parametrize("arms", [2, 3])
def test_the_shares_of_a_complete_predictor_beside_an_incomplete_one_have_their_binomial_errors(arms, rng):
    n = 1000
    rows = pd.DataFrame({"x": rng.normal(size=n), "arm": rng.choice(list("abc")[:arms], n), "y": rng.poisson(1, n)})
    record = bs.Model("y ~ x + arm", with_gaps(rows, "x", 0.2, rng), **COUNT).record
    table, dummies = record.table, pd.get_dummies(rows["arm"], dtype=float).rename(columns="arm({})".format)
    covariates = dummies.assign(x=rows["x"])
    named = {f"{name}~1": mean for name, mean in covariates.mean().items()}
    named |= {f"{left}~~{right}": moment for (left, right), moment in covariates.cov().stack().items()}
    names = [table.parameters[row].name for row in table.independent]
    values = table.complete({row: named.get(name, 0.0) for row, name in zip(table.independent, names, strict=True)})
    (information,) = record.likelihood.total_information(np.array(values, dtype=float)[:, None])
    errors = pd.Series(np.sqrt(np.diag(np.linalg.inv(information))), names)
    for name in dummies.columns[1:]:
        assert errors[f"{name}~1"] == pytest.approx(dummies[name].sem(), rel=0.1)
