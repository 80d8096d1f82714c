"""Intraclass correlations, standardized random slopes, the SRMR and the entropy, against independent answers."""

import numpy as np
import pandas as pd
import pytest
from fixed_fits import fit_at
from scipy.special import expit

import bayessem as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")
SCHOOLS, CLASSES, PUPILS = 4000, 3, 3


def nested(rng, *sds, schools=SCHOOLS):
    """Return (school, class, pupil) values with these SDs between pupils, classes and schools."""
    shapes = (schools, CLASSES, PUPILS), (schools, CLASSES, 1), (schools, 1, 1)
    return sum((sd * rng.normal(size=shape) for sd, shape in zip(sds, shapes, strict=False)), np.zeros(shapes[0]))


def frame(**columns):
    rows = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    return rows.assign(c=rows.index // PUPILS, school=rows.index // (PUPILS * CLASSES))


def shares(y):
    """The shares between classes and between schools, from the products of different pupils' values."""
    z = (y - y.mean()) / y.std()
    means = z.mean(axis=2)
    same_class, same_school = np.mean(z * np.roll(z, 1, axis=2)), np.mean(means * np.roll(means, 1, axis=1))
    return same_class - same_school, same_school


def icc(text, rows, values, cluster="c", **options):
    return fit_at(bs.Model(text, rows, cluster=cluster, **options), values).icc()["mean"].filter(regex="^y").tolist()


@pytest.mark.parametrize("gaps", [False, True])
def test_a_covariate_counts_at_the_level_where_it_varies(gaps):
    rng = np.random.default_rng(1)
    w = nested(rng, 0, 1)
    x = 0.7 * w + nested(rng, 0.5, 0.7)
    y = x + 0.5 * w + nested(rng, 1, 1)
    rows, values = frame(x=x, w=w, y=y), {"y~x[1]": 1, "y~w[2]": 0.5}
    if gaps:
        rows.loc[::7, "x"], values["x~~x[1]"] = np.nan, x.var()
    assert icc("level: 1\ny ~ x\nlevel: 2\ny ~ w", rows, values) == pytest.approx([sum(shares(y))], abs=0.01)


def test_a_balanced_covariate_lies_wholly_within():
    time = np.tile([0.0, 1, 2], 30)
    rows = frame(time=time, y=np.sin(np.arange(90)))
    assert icc("level: 1\ny ~ time\nlevel: 2\ny ~~ y", rows, {"y~time[1]": 3}) == pytest.approx([1 / (2 + 9 * 2 / 3)])


def test_three_levels_with_a_random_slope_and_covariates_that_vary_higher_up():
    rng = np.random.default_rng(2)
    x, w = 1 + nested(rng, 1, 0.7, 0.7), nested(rng, 0, 1, 1)
    y = (0.8 + nested(rng, 0, 0.5, 0.3)) * x + 0.6 * w + nested(rng, 1, 1, 1)
    text = 'level: 1\ny ~ rv("s")*x\nlevel: 2\ny ~ w\ny ~~ s\nlevel: 3\ny ~~ s'
    values = {"s~1[3]": 0.8, "s~~s[2]": 0.25, "s~~s[3]": 0.09, "y~w[2]": 0.6}
    assert icc(text, frame(x=x, w=w, y=y), values, ["c", "school"]) == pytest.approx(shares(y), abs=0.015)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "zero_inflated_negative_binomial"])
def test_a_counts_share_is_that_of_the_counts(family):
    rng = np.random.default_rng(3)
    x, u, v = (nested(rng, *sds, schools=40_000) for sds in ((1, 0.5), (0, 1), (0, 1)))
    means = np.exp(1 + 0.3 * x + 0.4 * u)
    text, values = "level: 1\ny ~ x\nlevel: 2\ny ~~ y", {"y~1[2]": 1, "y~x[1]": 0.3, "y~~y[2]": 0.16}
    if "negative" in family:
        means, values["y~~y[1]"] = means * rng.gamma(5, 0.2, x.shape), 0.2
    y = rng.poisson(means)
    if "zero" in family:
        y = y * (rng.random(x.shape) > expit(-1 + 0.5 * x - 0.6 * u + 0.8 * v))
        text = "level: 1\ny + zero(y) ~ x\nlevel: 2\ny ~~ zero(y)"
        values |= {"zero(y)~1[2]": -1, "zero(y)~x[1]": 0.5, "y~~zero(y)[2]": -0.24}
    rows = frame(x=x[:SCHOOLS], y=y[:SCHOOLS])
    assert icc(text, rows, values, family={"y": family}) == pytest.approx([sum(shares(y))], abs=0.006)


def test_a_nominal_level_has_the_share_of_its_logistic_response():
    rng = np.random.default_rng(4)
    rows = frame(x=nested(rng, 1, schools=10), y=np.arange(90) % 3)
    found = icc("level: 1\ny ~ 0*x\nlevel: 2\ny(0) ~~ y(0)", rows, {}, family={"y": "nominal"})
    assert found == pytest.approx([1 / (1 + np.pi**2 / 3)])


@pytest.mark.parametrize("depth", [2, 3])
def test_a_random_slope_is_standardized_in_the_unit_of_its_path(depth):
    rng = np.random.default_rng(5)
    rows = frame(x=nested(rng, 3, schools=20), w=nested(rng, 0, 2, schools=20), y=nested(rng, 1, schools=20))
    rows["w"] -= rows["w"].mean()
    text = 'level: 1\ny ~ rv("s")*x\nlevel: 2\ns ~ g*w\ny ~~ s\n' + ("level: 3\ny ~~ s\n" if depth == 3 else "")
    values = {"b": 0.3, "g": 0.05, "s~~s[2]": 0.04, "y~~s[2]": 0.1} | ({"s~~s[3]": 0.02} if depth == 3 else {})
    model = bs.Model(text + "s ~ b*1\ntwice := 2*b\nat_4 := b + 4*g", rows, cluster=["c", "school"][: depth - 1])
    fit, sd_x, sd_w = fit_at(model, values), rows.x.std(ddof=0), rows.w.std(ddof=0)
    mean_square = 0.3**2 + (0.05 * sd_w) ** 2 + 0.04 + 0.02 * (depth - 2)
    unit = sd_x / np.sqrt(1 + mean_square * sd_x**2)
    expected = {f"s~1[{depth}]": 0.3 * unit, "s~w[2]": 0.05 * sd_w * unit, "s~~s[2]": 0.04 * unit**2, "y~~s[2]": 0.5}
    found = fit.summary(standardized=True)["mean"]
    assert found[list(expected)].to_dict() == pytest.approx(expected)
    assert {name: fit.draws(name, standardized=True).mean() for name in expected} == pytest.approx(expected)
    assert fit.effects("x", "y", standardized=True)["mean"].iloc[0] == pytest.approx(0.3 * unit)
    assert found[["twice", "at_4"]].tolist() == pytest.approx([0.6 * unit, np.nan], nan_ok=True)


@pytest.mark.parametrize(("shift", "factor", "lavaans", "largest"), [(0, 2, 0.832, "~~"), (1, 1, 0.263, "~1")])
def test_the_srmr_sees_unequal_means_and_variances(shift, factor, lavaans, largest):
    rng, group = np.random.default_rng(1), np.repeat([0, 1], 500)[:, None]
    values = (rng.normal(size=(1000, 1)) + 0.7 * rng.normal(size=(1000, 4))) * factor**group + shift * group
    equal = ["loadings", "intercepts", "residuals", "lv.variances", "means"]
    rows = pd.DataFrame(values, columns=list("abcd")).assign(g=group)
    fit = bs.fit("f =~ a + b + c + d", rows, group="g", group_equal=equal, seed=1)
    assert fit.measures().table.at["srmr", "mean"] == pytest.approx(lavaans, rel=0.03)
    residuals = fit.residuals()["mean"]
    assert largest in residuals.index[0]
    by_group = [np.sqrt((residuals.filter(like=f"[{k}]") ** 2).mean()) for k in (0, 1)]
    assert np.mean(by_group) == pytest.approx(lavaans, rel=0.03)


def test_posterior_uncertainty_does_not_inflate_the_srmr(abilities_fit):
    assert abilities_fit.measures().table.at["srmr", "mean"] == pytest.approx(0.0652, rel=0.06)  # lavaan


def test_the_entropy_counts_each_row_as_often_as_its_frequency():
    patterns = pd.DataFrame({"y": [-2.0, 0, 1, 3], "times": [40, 2, 3, 30]})
    written_out = patterns.loc[patterns.index.repeat(patterns["times"])].reset_index(drop=True)
    models = (
        bs.Model("y ~ 1", patterns, classes=2, frequency_weights="times"),
        bs.Model("y ~ 1", written_out, classes=2),
    )
    weighted, plain = (fit_at(model, {"y~1[1]": -1, "y~1[2]": 2}).entropy() for model in models)
    assert weighted == pytest.approx(plain)
