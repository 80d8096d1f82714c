import numpy as np
import pymc as pm
import pytest
from helpers import ABILITIES, CASES, assert_same_posterior, build, data
from scipy import stats

import bayessem as bs

TEXT = "f =~ x1 + a*x2 + x3\nx4 + x5 ~ f"


def priors_of(model):
    return model.parameters.set_index("name")["prior"]


def test_a_name_goes_before_its_kind_and_that_before_the_default(holzinger):
    given = {"loadings": "normal(1, 2)", "a": "cauchy(0, 1)", "x5 ~ f": "uniform(0, 3)", "x5~~x4": "beta(2, 5)"}
    priors = priors_of(bs.Model(TEXT, holzinger, priors=given))
    assert priors[["f=~x2", "f=~x3", "x5~f"]].tolist() == ["cauchy(0, 1)", "normal(1, 2)", "uniform(0, 3)"]
    assert priors["x4~~x5"] == "beta(2, 5) on the correlation"
    assert priors["x4~f"] == priors_of(bs.Model(TEXT, holzinger, priors={"loadings": "cauchy(0, 1)"}))["x4~f"]
    assert priors["x4~f"].startswith("normal(0, ")


@pytest.mark.parametrize(
    ("priors", "mention"),
    [
        ({"x1~~x1": "gamma(1, 1)"}, r"\[sd\], \[var\] or \[prec\]"),
        ({"sds": "uniform(-2, -1)"}, "no mass"),
        ({"correlations": "gamma(1, 1)"}, "correlation"),
        ({"loadings": "lkj(1)"}, "correlations only"),
        ({"loadings": "normal(0, 1)[sd]"}, "only on a variance"),
        ({"loadings": "normal(0, -1)"}, "positive sigma"),
        ({"loadings": "normal(0)"}, "mu, sigma"),
        ({"loadings": "nromal(0, 1)"}, "Did you mean 'normal'"),
        ({"loadings": "__import__('os')"}, "not a prior"),
        ({"loading": "normal(0, 1)"}, "Did you mean 'loadings'"),
        ({"f=~x1": "normal(0, 1)"}, "fixed at 1"),
        ({"a": "normal(0, 1)", "f=~x2": "normal(0, 2)"}, "two priors"),
        ({"a": pm.Weibull.dist(1, 1)}, "to_pymc"),
        ({"a": pm.Normal.dist(pm.Normal.dist(), 1)}, "to_pymc"),
        ({"a": 3}, "to_pymc"),
    ],
)
def test_a_wrong_prior_is_refused(priors, mention, holzinger):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(TEXT, holzinger, priors=priors)


@pytest.mark.parametrize(
    ("given", "text"),
    [
        (pm.Normal.dist(1, tau=4), "normal(1, 0.5)"),
        (pm.StudentT.dist(3, mu=1, sigma=2), "student_t(3, 1, 2)"),
        (pm.Cauchy.dist(1, 2), "cauchy(1, 2)"),
        (pm.Laplace.dist(1, 2), "double_exponential(1, 2)"),
        (pm.Logistic.dist(1, 2), "logistic(1, 2)"),
        (pm.Uniform.dist(1, 2), "uniform(1, 2)"),
        (pm.Exponential.dist(4), "exponential(4)"),
        (pm.Gamma.dist(2, 4), "gamma(2, 4)"),
        (pm.InverseGamma.dist(2, 4), "inv_gamma(2, 4)"),
        (pm.LogNormal.dist(1, 2), "lognormal(1, 2)"),
        (pm.Beta.dist(2, 4), "beta(2, 4)"),
        (pm.HalfNormal.dist(2), "normal(0, 2) T[0,]"),
        (pm.HalfCauchy.dist(2), "cauchy(0, 2) T[0,]"),
        (pm.HalfStudentT.dist(3, sigma=2), "student_t(3, 0, 2) T[0,]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pymc_distribution_becomes_the_same_record(given, text):
    assert priors_of(bs.Model(TEXT, priors={"a": given}))["f=~x2"] == text


@pytest.mark.parametrize(
    ("key", "prior", "quantity", "exact"),
    [
        ("b", "student_t(4, 1, 2)", "b", stats.t(4, 1, 2)),
        ("b", "double_exponential(1, 2)", "b", stats.laplace(1, 2)),
        ("b", "logistic(1, 2)", "b", stats.logistic(1, 2)),
        ("b", "uniform(1, 4)", "b", stats.uniform(1, 3)),
        ("b", "beta(2, 5)", "b", stats.beta(2, 5)),
        ("b", "normal(1, 2) T[0,]", "b", stats.truncnorm(-0.5, np.inf, 1, 2)),
        ("v", "exponential(2)[sd]", "sqrt(v)", stats.expon(scale=0.5)),
        ("v", "lognormal(0, 0.5)[sd]", "sqrt(v)", stats.lognorm(0.5)),
        ("v", "inv_gamma(3, 2)[var]", "v", stats.invgamma(3, scale=2)),
        ("v", "gamma(3, 2)[prec]", "1/v", stats.gamma(3, scale=0.5)),
        ("correlations", "lkj(2)", "r / sqrt(v*w)", stats.beta(2.5, 2.5, -1, 2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore:A prior has pulled")
def test_the_sampler_draws_each_prior_as_stated(key, prior, quantity, exact, holzinger):
    model = bs.Model("x1 ~ b*x4\nx1 ~~ v*x1 + r*x2 + x3\nx2 ~~ w*x2 + x3", holzinger, priors={key: prior})
    draws = model.fit(draws=2000, seed=1).analysis.prior.draws(quantity)
    shares = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    np.testing.assert_allclose((draws[..., None] < exact.ppf(shares)).mean(axis=(0, 1)), shares, atol=0.03)


def test_an_incomplete_pattern_is_uniform_where_it_is_valid():
    fit = build(CASES["sem_democracy"]).fit(draws=2000, seed=1)
    ours = fit.add_groups("prior")["prior"]["correlations"].sel(covariance="y2~~y4").to_numpy()
    proposals = np.random.default_rng(0).uniform(-1, 1, (200_000, 4))
    matrices = np.tile(np.eye(4), (len(proposals), 1, 1))
    matrices[:, [1, 2, 3, 3], [0, 1, 2, 0]] = proposals
    valid = proposals[np.linalg.eigvalsh(matrices)[:, 0] > 0, 0]
    assert ours.std() == pytest.approx(valid.std(), abs=0.015)


def test_a_change_of_unit_changes_the_posterior_by_that_alone(abilities_fit, holzinger):
    other = bs.fit(ABILITIES, holzinger.assign(x1=holzinger["x1"] * 1e4, x5=holzinger["x5"] / 1e3), seed=2)
    units = {"x1": 1e4, "visual": 1e4, "x5": 1e-3}
    scale = {}
    for row in other.model.parameters.itertuples():
        left, right = units.get(row.lhs, 1), units.get(row.rhs, 1)
        scale[row.name] = right / left if row.op == "=~" else left * right
    assert_same_posterior(abilities_fit, other, scale=scale)


@pytest.mark.parametrize(
    ("text", "source", "moved", "options"),
    [
        ("x1 ~ b*ageyr + x4", "holzinger", ["ageyr", "x1"], {}),
        ("x1 ~ b*ageyr + x4 + ageyr:x4", "holzinger", ["ageyr"], {}),
        ("f =~ x4 + x5 + x6\nf ~ b*ageyr", "holzinger", ["ageyr", "x5"], {}),
        ("x4 ~ ageyr\nx5 ~ b*x4", "holzinger", ["x4"], {}),
        ("f =~ x4 + b*x5 + x6", "holzinger", ["x4"], {"effect_coding": True}),
        (
            "f =~ x4 + x5 + x6\nf ~ b*ageyr",
            "holzinger",
            ["ageyr"],
            {"group": "school", "group_equal": ["loadings", "intercepts"]},
        ),
        (
            "i =~ 1*t1 + 1*t2 + 1*t3 + 1*t4\ns =~ 0*t1 + t2 + t3 + 1*t4\ni + s ~ x1\nb := `s~x1`",
            "growth",
            ["t1", "t2", "t3", "t4", "x1"],
            {"growth": True},
        ),
        ("o2 ~ b*x1", "items", ["x1"], {"ordered": "o2"}),
        ("level: 1\ny1 ~ b*x1\nlevel: 2\ny1 ~ w1", "twolevel", ["x1", "w1", "y1"], {"cluster": "cluster"}),
    ],
)
def test_a_change_of_origin_leaves_the_slopes_alone(text, source, moved, options):
    rows = data(source).head(200)
    near, far = (
        bs.fit(text, frame, seed=1, **options).draws("b") for frame in (rows, rows.assign(**(rows[moved] + 2000)))
    )
    assert far.mean() == pytest.approx(near.mean(), abs=0.12 * near.std())
    assert far.std() == pytest.approx(near.std(), rel=0.08)


def test_collinear_predictors_are_not_shrunk(holzinger):
    rows = holzinger.assign(year=holzinger["ageyr"] + 100).eval("square = year ** 2")
    exact = np.polyfit(rows["year"], rows["x4"], 2)[0]
    draws = bs.fit("x4 ~ year + b*square", rows, seed=1).draws("b")
    assert draws.mean() == pytest.approx(exact, abs=0.1 * draws.std())


def test_each_group_gives_its_own_priors(holzinger):
    priors = priors_of(bs.Model("x1 ~ x4", holzinger, group="school"))
    for school, rows in holzinger.groupby("school"):
        assert priors[f"x1~x4[{school}]"] == f"normal(0, {2.5 * rows['x1'].std() / rows['x4'].std():.6g})"


def test_without_a_scale_the_model_says_what_it_assumes(holzinger):
    for model in (bs.Model("x1 ~ 1"), bs.Model("x1 ~ 1", holzinger.head(1))):
        assert priors_of(model)["x1~1"] == "normal(0, 2.5)"
        assert "mean 0 and SD 1" in str(model)
