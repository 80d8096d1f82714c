"""Latent products, sd() and column(), against closed forms, brute-force integration and simulation."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from fixed_fits import fit_at
from helpers import with_missing
from moderated import GROWTH, INTERACTION, ITEMS, factors, moderated_model, rows
from scipy.special import logsumexp, ndtr, softmax
from scipy.stats import multivariate_normal, norm

import bayessem as bs
from bayessem.likelihoods.general.integration import TOLERANCES
from bayessem.posterior.simulation import true_values
from bayessem.spec.description.reflections import flipped_rows

AXIS = np.linspace(-8, 8, 321)


def named(model, values):
    """Return a value for each free parameter: the one given, or else a plain one."""
    table = model.record.table
    complete = true_values(table, values)
    return {table.parameters[row].name: complete[row] for row in table.independent}


def terms(model, values):
    likelihood = model.record.likelihood
    complete = np.array(true_values(likelihood.table, values))[:, None]
    return likelihood.casewise(likelihood.layouts[0], likelihood.data.cases[0], complete)[0]


def log_normal(value, mean, variance):
    return 0 * mean if np.isnan(value) else norm.logpdf(value, mean, np.sqrt(variance))


@pytest.mark.parametrize(("product", "square", "noise"), [(0.3, 0, 0.5), (1.5, 0, 0.1), (0.5, 0.8, 0.3)])
def test_a_cases_likelihood_is_its_integral_over_both_factors(product, square, noise):
    text = f"f =~ f1 + f2\ng =~ g1 + g2\nf ~~ 0*g\ny ~ f + g + f:g + f:f + {square}*g:g"
    values = {"y~f:g": product, "y~f:f": square, "y~~y": noise}
    made = with_missing(bs.Model(text).simulate(24, values, seed=1), ["f1", "f2", "g1"], 0.3)
    f, g = np.meshgrid(AXIS, AXIS, sparse=True)
    expected = [
        logsumexp(
            sum(
                log_normal(value, own, 1) for value, own in ((0, f), (0, g), (r.f1, f), (r.f2, f), (r.g1, g), (r.g2, g))
            )
            + log_normal(r.y, 0.3 * (f + g) + product * f * g + square * (f * f + g * g), noise)
        )
        for r in made.itertuples()
    ]
    np.testing.assert_allclose(
        terms(bs.Model(text, made), values),
        expected + 2 * np.log(AXIS[1] - AXIS[0]),
        atol=TOLERANCES[2 if square else 1],
    )


def test_both_modes_of_a_square_count_in_the_likelihood_and_the_scores():
    text, values = "f =~ w\nw ~~ 3*w\ny ~ 0*f + 1*f:f", {"y~~y": 0.1}
    made = bs.Model(text).simulate(40, values, seed=2)
    model, f = bs.Model(text, made), np.linspace(-8, 8, 4001)
    joint = np.array([norm.logpdf(f) + log_normal(r.w, f, 3) + log_normal(r.y, f * f, 0.1) for r in made.itertuples()])
    np.testing.assert_allclose(terms(model, values), logsumexp(joint, axis=1) + np.log(f[1] - f[0]), atol=TOLERANCES[1])
    shares, fit = softmax(joint, axis=1), fit_at(model, named(model, values), 500)
    scores, mean = fit.scores(), shares @ f
    np.testing.assert_allclose(scores["f"], mean, atol=0.01)
    np.testing.assert_allclose(scores["f_sd"], np.sqrt(shares @ f**2 - mean**2), atol=0.01)
    drawn = fit.plausible_values(sets=400, seed=1)["f"].unstack().to_numpy()
    np.testing.assert_allclose((drawn > 0).mean(axis=0), shares @ (f > 0), atol=0.11)
    assert len(np.unique(drawn)) == drawn.size


def test_moderated_loadings_intercepts_and_sds_give_each_case_its_own_normal():
    model = moderated_model("moderated_item", 50)
    values = {"f~a": 0.4, "sd(f)~a": 0.3, "sd(f3)~a": -0.5, "f3~a": 0.2, "f3~f:a": 0.6, "f2~~f3": 0.4, "f~~f": 2}
    expected = []
    for a, *data in model.record.sample.cases[0].take(["a", "f1", "f2", "f3"]):
        loadings, sds, seen = np.array([1, 1, 1 + 0.6 * a]), np.array([1, 1, np.exp(-0.5 * a)]), ~np.isnan(data)
        cov = 2 * np.exp(0.6 * a) * np.outer(loadings, loadings)
        cov += np.outer(sds, sds) * [[1, 0, 0], [0, 1, 0.4], [0, 0.4, 1]]
        mean = 0.4 * a * loadings + [0, 0, 0.2 * a]
        expected.append(multivariate_normal(mean[seen], cov[seen][:, seen]).logpdf(np.array(data)[seen]))
    np.testing.assert_allclose(terms(model, values), expected, atol=1e-8)


def test_a_column_gives_each_case_its_own_loading():
    model, values = bs.Model(GROWTH, rows(30), growth=True), {"s~1": 0.8, "s~~s": 0.5, "i~~s": 0.2}
    expected = []
    for times, data in zip(rows(30).filter(regex="^t").to_numpy(), rows(30).filter(regex="^v").to_numpy(), strict=True):
        design = np.column_stack([np.ones(3), times])
        cov = design @ [[1, 0.2], [0.2, 0.5]] @ design.T + np.eye(3)
        expected.append(multivariate_normal(0.8 * times, cov).logpdf(data))
    np.testing.assert_allclose(terms(model, values), expected, atol=1e-8)
    assert list(model.simulate(5, seed=1).columns.sort_values()) == ["t0", "t1", "t2", "v0", "v1", "v2"]


def test_an_effect_through_a_column_is_at_its_mean():
    model = bs.Model('f1 ~ a\ny ~ column("t2")*f1', rows())
    effects = fit_at(model, named(model, {})).effects("a", "y")["mean"]
    assert effects["y~a: indirect"] == pytest.approx(0.3 * rows()["t2"].mean())


def test_a_value_with_no_time_is_left_out_with_a_note():
    lost = rows(30).index < 3
    model = bs.Model(GROWTH, rows(30).assign(t2=lambda d: d["t2"].mask(lost)), growth=True)
    assert "Left out 3 values of v2" in " ".join(model.notes)
    np.testing.assert_allclose(
        terms(model, {}), terms(bs.Model(GROWTH, rows(30).assign(v2=lambda d: d["v2"].mask(lost)), growth=True), {})
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (factors("fg") + "g ~ f + a\nf1 ~~ g1", {}),
        ("f1 ~ g1 + a\ng1 ~ f1 + b\nf1 ~~ g1\nf2 ~ f1", {}),
        ("f =~ f1\ng =~ g1 + g2\np =~ 0\np ~~ 0*p\np ~ f + a\ng ~ 1*p", {}),
        (factors("f", "o") + "f ~ a", {"ordered": ITEMS}),
        (factors("f") + "f =~ count\nf ~ a", {"family": {"count": "negative_binomial"}}),
        (factors("f") + "f =~ of1\nf ~ a", {"family": {"of1": "nominal"}}),
    ],
)
def test_with_no_moderation_the_likelihood_is_that_of_the_plain_model(text, options):
    data = with_missing(rows(60), ["f1", "g1", "g2", "of2"]).assign(one=1)
    plain, moderated = (bs.Model(f"{text}\ny ~ {own}a", data, **options) for own in ("1*", 'column("one")*'))
    assert moderated.record.table.is_moderated
    np.testing.assert_allclose(terms(moderated, {}), terms(plain, {}), atol=2e-3 if options else 1e-8)


def test_a_binary_moderator_of_ordinal_items_is_two_groups():
    text = factors("f", "o") + "of1 | 0*t1 + 1*t2\nof2 | 0*t1 + 1*t2\nof3 | 0*t1 + 1*t2\nof1 + of3 ~ 0*1\n"
    moderated = text + f"f ~~ 1*f\nf ~ 0.5*b\nsd(f) + sd(of2) ~ {np.log(2)}*b\nof3 ~ 0.4*f:b\nf =~ 1*of2 + 1*of3"
    groups = text + "f ~~ c(1, 4)*f\nf ~ c(0, 0.5)*1\nof2 ~~ c(1, 4)*of2\nf =~ 1*of2 + c(1, 1.4)*of3"
    expected = bs.Model(groups, rows(80), ordered=ITEMS, group={"b": [0, 1]}).loglik({})
    assert bs.Model(moderated, rows(80), ordered=ITEMS).loglik({}) == pytest.approx(expected, abs=0.02)


NESTED = "f =~ f1\ng =~ g1\nf ~ a\nf ~~ 0.3*g\nh1 ~ f + f:g + f:a\ny ~ h1 + h1:g + g:g\nsd(y) ~ g + a\nsd(h1) ~ b + a"


def test_variances_and_r_squared_are_those_of_simulated_data():
    model = bs.Model(NESTED, rows())
    made, fit = model.simulate(400_000, seed=1), fit_at(model, named(model, {}))
    residual = made.eval("y - 0.3 * (h1 + h1 * g1 + g1 * g1)")
    assert fit.r_squared().at["y", "mean"] == pytest.approx(1 - residual.var() / made["y"].var(), abs=0.006)
    standardized, sds = fit.summary(standardized=True)["mean"], made.std()
    assert standardized["y~h1:g"] == pytest.approx(0.3 * sds["h1"] * sds["g1"] / sds["y"], rel=0.01)
    assert standardized["sd(h1)~b"] == pytest.approx(0.3 * sds["b"], rel=0.01)
    assert fit.effects("g", "y").at["y~g: direct", "mean"] == pytest.approx(0.3 * made["h1"].mean(), abs=0.003)


def test_a_natural_effect_allows_for_a_moderated_sd():
    model = bs.Model("f1 ~ b\nsd(f1) + sd(o) ~ b\no ~ f1", rows().eval("o = of1 > 0"), ordered="o")
    effects = fit_at(model, named(model, {"o|t1": 1, "o~f1": 0.8, "sd(o)~b": 0.5})).effects("b", "o")["mean"]
    after = ndtr((0.8 * 0.3 - 1) / np.hypot(0.8 * np.exp(0.3), np.exp(0.5)))
    assert effects["o~b: total"] == pytest.approx(after - ndtr(-1 / np.hypot(0.8, 1)), abs=0.002)


def test_item_parameters_are_at_the_moderators_mean():
    model = bs.Model(factors("f", "o") + "of3 ~ f:b\nsd(of3) ~ b", rows(), ordered=ITEMS, std_lv=True)
    found, mean = fit_at(model, named(model, {})).item_parameters()["mean"], rows()["b"].mean()
    assert found["f=~of3: discrimination"] == pytest.approx((1 + 0.3 * mean) / np.exp(0.3 * mean))


@pytest.mark.parametrize(
    ("text", "deficiency", "method"),
    [
        (INTERACTION, 0, "exact"),
        ("f =~ f1\nf1 ~~ f1\ny ~ f + f:f", 0, "exact"),
        ("f =~ f1\nf1 ~~ f1\ny ~ f + 0*f:f", 1, "exact"),
        (INTERACTION + "f =~ NA*f1", 1, "lower bound"),
        (factors("fg") + "y ~ f:g + g:f", 1, "lower bound"),
        (factors("f") + "f ~ a\nf1 + f2 + f3 ~ a + 0*f:a", 1, "exact"),
        (factors("f") + "f1 + f2 + f3 ~ f:b\nsd(f) ~ b", 1, "exact"),  # two groups, one with no scale
        (factors("f") + "f1 + f2 + f3 ~ f:a\nsd(f) ~ a", 0, "exact"),  # a line is no exponential
        ("y ~ b\nsd(y) ~ b + b:b", 1, "exact"),
        ("y ~ a\nsd(y) ~ a + a:a", 0, "exact"),
        ('i =~ 1*v1 + 1*v2\ns =~ column("t1")*v1 + column("t2")*v2\ni + s ~ 1\nv1 + v2 ~ 0', 0, "exact"),
        ('i =~ 1*v0 + 1*v1\ns =~ column("t0")*v0 + column("one")*v1\ni + s ~ 1\nv0 + v1 ~ 0', 2, "exact"),
        ('s =~ column("a")*y', 0, "exact"),
    ],
)
def test_the_deficiency(text, deficiency, method):
    found = bs.Model(text, rows().assign(one=1)).identify()
    assert (found.deficiency, found.method) == (deficiency, method)
    assert ("not identified" in str(found)) == bool(deficiency)
    assert found.identified or all(
        bs.Model(r.syntax, rows().assign(one=1)).identify().identified for r in found.repairs
    )


def test_an_outcome_seen_at_one_value_of_its_moderator_shows_no_moderation():
    data = rows().assign(f3=lambda d: d["f3"].mask(d["b"] == 1))
    found = bs.Model(factors("f") + "f3 ~ f:b\nsd(f3) ~ b", data).identify()
    assert found.unidentified == ["f3~f:b", "sd(f3)~b"]
    assert {problem.cause for problem in found.problems} == {"too few values"}


@pytest.mark.parametrize(("line", "cause"), [("f =~ NA*f1", "no scale"), ("f ~ NA*1", "no origin")])
def test_a_part_that_lacks_a_convention_is_named(line, cause):
    assert [problem.cause for problem in bs.Model(INTERACTION + line).identify().problems] == [cause]


@cache
def interaction():
    return bs.fit(factors("fg") + "h1 ~ f + g + f:g", with_missing(rows(), ["f2", "h1"]), std_lv=True, seed=1)


def test_a_product_keeps_its_sign_when_a_factor_turns():
    assert interaction().converged
    turned = interaction().model.record.spec.symmetries[0]
    table = interaction().model.record.table
    assert "h1~f:g" in {table.parameters[row].name for row in flipped_rows(table, turned)}
    row = interaction().summary().loc["h1~f:g"]
    assert 0 < row["lower"] < 0.3 < row["upper"]


@pytest.mark.slow
def test_a_fit_is_checked_compared_saved_and_reported(tmp_path):
    fit, linear = interaction(), bs.fit(factors("fg") + "h1 ~ f + g", with_missing(rows(), ["f2", "h1"]), seed=1)
    assert fit.measures().ppp > 0.05
    assert fit.measures().df is None
    assert bs.compare(product=fit, linear=linear).index[0] == "product"
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bs.load(tmp_path / "fit.nc").scores(rows(5), seed=1), fit.scores(rows(5), seed=1))
    fit.report(tmp_path / "report.html")
    assert "adaptive quadrature" in (tmp_path / "report.html").read_text()


def test_the_origin_of_a_covariate_changes_no_moderated_sd():
    first, second = (bs.fit("y ~ a\nsd(y) ~ a", rows(40).eval(f"a = a + {k}"), seed=1) for k in (0, 100))
    for name, moved in (("`sd(y)~a`", "`sd(y)~a`"), ("log(`y~~y`)", "log(`y~~y`) + 200*`sd(y)~a`")):
        assert second.draws(moved).mean() == pytest.approx(first.draws(name).mean(), abs=0.1 * first.draws(name).std())


@pytest.mark.slow
def test_sampling_weights_count_as_repeated_rows():
    data, text = rows(200).eval("w = 1 + 2 * (y > 0.5)"), factors("f") + "y ~ f + f:f"
    weighted, repeated = (
        bs.fit(text, data, sampling_weights="w", seed=1),
        bs.fit(text, data.loc[data.index.repeat(data["w"])], seed=1),
    )
    for name in ("y~f:f", "y~1"):
        assert weighted.draws(name).mean() == pytest.approx(
            repeated.draws(name).mean(), abs=0.3 * weighted.draws(name).std()
        )
        assert weighted.draws(name).std() > 1.1 * repeated.draws(name).std()


@pytest.mark.parametrize(
    ("text", "options", "mention"),
    [
        (INTERACTION + "f:g ~~ f", {}, "only be a predictor"),
        (INTERACTION + "f ~ h", {}, "feedback loop"),
        ("sd(y) ~ 1", {}, "y ~~ y"),
        ("f1 ~ sd(y)", {}, "only be regressed"),
        ("y ~ a\nsd(y) ~ absent", {}, "neither a data column"),
        ("sd(absent) ~ a", {}, "neither a data column"),
        ("count + sd(count) ~ a", {"family": {"count": "poisson"}}, "no residual SD"),
        ("f =~ f1\nsd(f1) ~ a", {}, "fixed at 0"),
        ('s =~ column("absent")*y', {}, "neither a data column"),
        ('s =~ column("t1", "t2")*y', {}, "one column"),
        ('s =~ k*column("t1")*y', {}, "no other modifier"),
        ('y ~~ column("t1")*y', {}, "coefficient of a loading"),
        ('f1 ~ a\ns =~ column("f1")*y', {}, "is modelled"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(text, options, mention):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(text, rows().assign(c=np.arange(400) // 10), **options)


def test_published_moments_and_algebra_are_refused():
    with pytest.raises(bs.BayesSEMError, match="need the rows"):
        bs.Model(INTERACTION, sample_cov=rows().cov(), n=400)
    with pytest.raises(bs.BayesSEMError, match="linear equations"):
        bs.Model(INTERACTION).equations()
