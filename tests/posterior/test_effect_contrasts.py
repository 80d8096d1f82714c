"""Which change an effect is of: exclusive dummies, categorical predictors, default contrasts and classes."""

import re

import numpy as np
import pandas as pd
import pytest
from fixed_fits import fit_at
from helpers import short_fit
from scipy.special import expit, ndtr

import bayessem as bs
from bayessem.posterior.derived.moderation import probes_of
from bayessem.posterior.quantities import Interval

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")
COUNT, LOGIT = {"family": {"y": "poisson"}}, {"ordered": "y", "link": "logit"}
ARMS = ["control", "diet", "drug"]
MODERATED = "y ~ x + arm + x:arm"
SLOPES = {"y~x": 0.5, "y~arm(diet)": 1, "y~arm(drug)": -1, "y~x:arm(diet)": 0.2, "y~x:arm(drug)": -0.7}


def trial(n=300):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"arm": rng.choice(ARMS, n), "x": 1 + rng.normal(size=n), "m": rng.normal(size=n)})
    rows = rows.assign(diet=1 * (rows.arm == "diet"), drug=1 * (rows.arm == "drug"))
    return rows.assign(y=rng.poisson(2, n), passed=rng.integers(0, 2, n), c=np.arange(n) // 5)


def totals(fit, *names, **options):
    return fit.effects(*names, **options)["mean"].filter(like="total").tolist()


@pytest.mark.parametrize(("terms", "names"), [("diet + drug", ("diet", "drug")), ("arm", ("arm(diet)", "arm(drug)"))])
def test_each_level_is_set_against_the_reference(terms, names):
    rows = trial()
    fit = fit_at(bs.Model(f"y ~ {terms} + x", rows, **COUNT), {f"y~{names[0]}": 0.7, f"y~{names[1]}": 2, "y~x": 0.2})
    assert totals(fit)[:2] == pytest.approx(np.expm1([0.7, 2]) * np.exp(0.2 * rows.x).mean(), rel=0.002)
    assert totals(fit, names[0], at={"x": 3}) == pytest.approx([np.expm1(0.7) * np.exp(0.6)])


def test_a_rival_dummy_is_held_at_zero_in_the_mediator_too():
    model = bs.Model("passed ~ diet + drug\ny ~ passed + diet", trial(), ordered="passed", link="logit", **COUNT)
    fit = fit_at(model, {"passed~diet": 1, "passed~drug": 3, "y~passed": 1, "y~diet": 0.5})
    untreated, treated = 1 + np.expm1(1) * expit([0, 1])
    expected = [np.expm1(0.5) * untreated, np.exp(0.5) * (treated - untreated)]
    assert fit.effects("diet", "y")["mean"].tolist()[:2] == pytest.approx(expected, rel=0.005)


def test_rare_columns_that_never_meet_are_not_one_factor():
    rows = trial().assign(a=np.arange(300) < 12, b=np.arange(300) >= 288).astype({"a": int, "b": int})
    fit = fit_at(bs.Model("y ~ a + b", rows, **COUNT), {"y~a": 1, "y~b": 3})
    assert totals(fit, "a") == pytest.approx([np.expm1(1) * np.exp(3 * rows.b).mean()], rel=0.01)


def test_groups_with_predictors_of_their_own():
    model = bs.Model("group: 0\ny ~ diet + drug\ngroup: 1\ny ~ x", trial(), group="passed", **COUNT)
    fit = fit_at(model, {"y~diet[0]": 1, "y~drug[0]": 2})
    assert totals(fit, "diet") == pytest.approx([np.expm1(1)])


def test_many_small_levels_are_one_factor():
    dummies = pd.get_dummies(np.arange(150) % 15, prefix="d", drop_first=True, dtype=int)
    model = bs.Model("y ~ " + " + ".join(dummies), dummies.assign(y=trial(150).y), **COUNT)
    assert totals(fit_at(model, {f"y~{name}": 1 for name in dummies})) == pytest.approx([np.expm1(1)] * 14)


@pytest.mark.parametrize(
    "x",
    [
        0.1 + 0.02 * np.linspace(-2, 2, 300),
        5e6 + 1e5 * np.linspace(-2, 2, 300),
        2020 + np.linspace(0, 1e-3, 300),
        np.where(np.arange(300) < 290, 0, np.arange(300) / 50),
        np.tile([10, 30], 150),
        np.tile([-0.1, 0.1], 150),
    ],
    ids=["narrow", "wide", "far", "skewed", "two far values", "two near values"],
)
def test_the_default_contrast_lies_within_the_range(x):
    slope, threshold = 1 / x.std(), x.mean() / x.std()
    model = bs.Model("y ~ x", pd.DataFrame({"x": x, "y": trial().passed}), **LOGIT)
    row = fit_at(model, {"y~x": slope, "y|t1": threshold}).effects().loc["y~x: total"]
    ends = np.array(re.findall(r"-?[\d.]+", row["contrast"]), dtype=float)
    assert x.min() <= ends[0] < ends[1] <= x.max()
    assert row["mean"] == pytest.approx(np.diff(expit(slope * ends - threshold))[0], rel=0.005)
    assert len(set(x)) > 2 or set(ends) == set(x)


def test_a_residual_sd_that_depends_on_a_far_predictor():
    rows = trial().assign(year=2010 + 10 * (np.arange(300) % 2))
    model = bs.Model("passed ~ diet\nsd(passed) ~ year", rows, ordered="passed")
    fit = fit_at(model, {"passed~diet": 1, "sd(passed)~year": 0.1})
    sds = np.exp(0.1 * (rows.year - model.record.table.spread_origins["year"]))
    assert totals(fit, "diet") == pytest.approx([ndtr(1 / sds).mean() - 0.5], rel=0.002)


def test_each_class_has_its_own_effects():
    model = bs.Model("y ~ c(a, b)*passed", trial(), classes=2, **COUNT)
    fit = fit_at(model, {"a": 0.3, "b": 0.5, "y~1[2]": 2})
    assert totals(fit) == pytest.approx([np.expm1(0.3), np.exp(2) * np.expm1(0.5)])


def test_a_categorical_source_in_a_linear_model():
    fit = fit_at(bs.Model("m ~ arm\ny ~ m + arm", trial()), {"m~arm(diet)": 1, "m~arm(drug)": 2, "y~m": 0.5})
    found = fit.effects("arm", "y")
    assert found["mean"].filter(like="indirect").to_dict() == {"y~arm(diet): indirect": 0.5, "y~arm(drug): indirect": 1}
    assert found.at["y~arm(drug): total", "contrast"] == "arm from control to drug"


def test_levels_that_change_a_mediators_slope_have_natural_effects():
    values = {"m~1": 2, "m~arm(diet)": 1, "m~arm(drug)": 3, "y~m": 0.5, "y~m:arm(diet)": 0.4, "y~m:arm(drug)": -1}
    found = fit_at(bs.Model("m ~ arm\ny ~ m + arm + m:arm", trial()), values).effects("arm(diet)", "y")
    assert found["mean"].tolist() == pytest.approx([0.4 * 2, 0.9 * 1, 0.9 * 3 - 0.5 * 2], abs=0.002)


def test_a_reference_that_the_text_chooses():
    model = bs.Model("y ~ arm(control) + arm(diet)", trial(), **COUNT)
    found = fit_at(model, {"y~arm(control)": 1, "y~arm(diet)": 2}).effects("arm").loc["y~arm(control): total"]
    assert (found["mean"], found["contrast"]) == (pytest.approx(np.expm1(1)), "arm from drug to control")


def test_a_categorical_moderator_has_a_row_for_each_level():
    fit = fit_at(bs.Model(MODERATED, trial()), SLOPES)
    found = fit.conditional_effects()["mean"].rename(lambda name: name.removeprefix("y~x: direct at arm = "))
    expected = {"control": 0.5, "diet": 0.7, "drug": -0.2, "diet minus control": 0.2, "drug minus control": -0.7}
    assert found.to_dict() == pytest.approx(expected)
    assert fit.conditional_effects(at={"arm": ["drug", "diet"]})["value"].tolist()[:2] == ["drug", "diet"]
    row = fit.effects("x", "y", at={"arm": "drug"}).loc["y~x: total"]
    assert (row["mean"], row["moderators"]) == (pytest.approx(-0.2), "arm = drug")


def test_a_hand_made_dummy_moderates_with_its_rivals_at_zero():
    model = bs.Model("y ~ x + diet + drug + x:diet + x:drug", trial())
    fit = fit_at(model, {"y~x": 0.5, "y~x:diet": 0.2, "y~x:drug": -0.7})
    assert fit.conditional_effects("x", "y", "diet")["mean"].tolist() == pytest.approx([0.5, 0.7, 0.2])
    assert totals(fit, "x", at={"drug": 1}) == pytest.approx([-0.2])
    with pytest.raises(bs.BayesSEMError, match="together"):
        fit.effects("x", at={"diet": 1, "drug": 1})


def test_simple_slopes_are_the_predictions_for_each_level():
    fit = fit_at(bs.Model(MODERATED, trial()), SLOPES)
    intercepts, slopes = np.array([0, 1, -1]), np.array([0.5, 0.7, -0.2])
    (probe,) = probes_of(fit.analysis.derived, "x", "y")
    for intercept, slope, line in zip(intercepts, slopes, probe.lines(Interval()).values(), strict=True):
        np.testing.assert_allclose(line["mean"], intercept + slope * line.index, atol=1e-9)
    probe = probes_of(fit.analysis.derived, "arm", "y", "x", {"x": [0, 2]})[0]
    for x, line in zip((0, 2), probe.lines(Interval()).values(), strict=True):
        np.testing.assert_allclose(line["mean"][ARMS], intercepts + slopes * x, atol=1e-9)
    (panel,) = fit.plot_slopes("arm", "y").axes
    assert [label.get_text() for label in panel.get_xticklabels()] == ARMS


def test_regions_in_which_a_level_differs_from_the_reference():
    regions = fit_at(bs.Model(MODERATED, trial()), SLOPES | {"y~arm(drug)": 0.7}).johnson_neyman("arm", "y")
    drug = regions.loc["y~arm(drug): direct"]
    assert (drug["effect"].tolist(), drug["to"].iloc[0]) == (["positive", "negative"], pytest.approx(1))


def test_levels_of_the_clusters_moderate_a_random_slope():
    rows = trial().assign(arm=np.repeat(ARMS, 100))
    model = bs.Model('level: 1\ny ~ rv("s")*x\nlevel: 2\ny + s ~ arm', rows, cluster="c")
    fit = fit_at(model, {"s~1[2]": 0.5, "s~arm(diet)[2]": 0.2, "s~arm(drug)[2]": -0.7})
    assert fit.conditional_effects("x", "y")["mean"].tolist() == pytest.approx([0.5, 0.7, -0.2, 0.2, -0.7])


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda fit: fit.effects("x", at={"arm": "pill"}), "no level 'pill'"),
        (lambda fit: fit.effects("x", at={"arm": ["diet", "drug"]}), "one level"),
        (lambda fit: fit.conditional_effects(at={"arm": [0, 1]}), "no level 0"),
        (lambda fit: fit.effects("arm", contrast=("diet", "drug")), "dummy_code"),
        (lambda fit: fit.effects("x", "arm"), "No path"),
        (lambda fit: fit.johnson_neyman("x"), "make 'arm' the source"),
        (lambda fit: fit.plot_johnson_neyman(), "no ranges"),
        (lambda fit: fit.what_if("arm ~~ y", "`y~x`"), r"arm\(diet\) or arm\(drug\)"),
    ],
)
def test_questions_that_levels_cannot_answer_are_refused(ask, words):
    with pytest.raises(bs.BayesSEMError, match=words):
        ask(fit_at(bs.Model(MODERATED, trial()), SLOPES))


@pytest.mark.parametrize(
    ("definition", "options", "words"),
    [
        ("a*b", {"ordered": "passed", "link": "logit"}, "two scales"),
        ("c + a*b", {"family": {"passed": "poisson"}}, "two scales"),
        ("exp(a*b)", COUNT, "linear predictor"),
        ("a - b", {"ordered": "passed", "link": "logit"}, None),
        ("a*b", {"ordered": "passed"}, None),  # a probit mediator acts by its latent response
        ("a*b", {}, None),
    ],
)
def test_a_product_across_a_link_points_to_effects(definition, options, words):
    model = bs.Model(f"passed ~ a*x\ny ~ b*passed + c*x\nindirect := {definition}", trial(), **options)
    notes = [finding.text for finding in fit_at(model, {}).analysis.cautions if "effects()" in finding.text]
    assert [words in note for note in notes] == ([True] if words else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "options", "row"),
    [
        ("passed ~ a*x\nm ~ b*passed + x\nab := a*b", {"ordered": "passed", "link": "logit"}, "m~x: indirect"),
        ("y ~ a*x\nm ~ b*y\nab := a*b", COUNT, "m~x: indirect"),
        ("y ~ x", {"classes": 2, **COUNT}, "y~x[2]: total"),
        ("m ~ x + arm + x:arm\ny ~ m + arm", COUNT, "y~arm(drug): indirect"),
    ],
)
def test_the_report_has_the_effects(text, options, row):
    fit = short_fit(bs.Model(text, trial(), **options), 50)
    assert "observed(" not in str(fit.diagnose())
    assert np.isfinite(fit.report().tables["effects"].at[row, "mean"])
