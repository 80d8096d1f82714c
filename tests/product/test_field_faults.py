"""Kinds of fault that users of other SEM programs have reported. Those in results are tested with the results."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import ABILITIES, data, fit_unidentified, with_missing

import bayessem as bs

SCALAR = {"group": "school", "group_equal": ["loadings", "intercepts"]}


def test_the_verdict_on_a_two_group_growth_model_spans_the_groups():
    text, groups = "i =~ 1*t1 + 1*t2; s =~ 0*t1 + 1*t2", {"arm": ["drug", "placebo"]}
    found = bs.Model(text, growth=True, group=groups).identify()
    stems = ("t1~~t1", "t2~~t2", "i~~i", "s~~s", "i~~s")
    assert set(found.unidentified) == {f"{stem}[{arm}]" for stem in stems for arm in groups["arm"]}
    assert (found.deficiency, "s~~s[placebo]" in str(found.to_dict()["problems"])) == (4, True)
    borrowing = bs.Model(text + "; t1 ~~ c(0.5, NA)*t1; t2 ~~ c(0.5, NA)*t2", growth=True, group=groups)
    assert {name.partition("[")[2] for name in borrowing.identify().unidentified} == {"placebo]"}


def test_the_covariance_of_two_variables_never_observed_together_is_unidentified(holzinger):
    holzinger.loc[:149, "x1"] = holzinger.loc[150:, "x2"] = np.nan
    status = fit_unidentified("x1 ~~ x2 + x3\nx2 ~~ x3", holzinger).summary()["status"]
    assert status[status != "identified"].to_dict() == {"x1~~x2": "unidentified"}


def test_with_moments_to_spare_factors_without_a_scale_are_named_and_both_scalings_offered(holzinger):
    found = bs.Model(ABILITIES.replace("=~ ", "=~ NA*"), holzinger).identify()
    assert found.n_moments - found.n_free == 21
    assert [problem.cause for problem in found.problems] == ["no scale"] * 3
    fixed = [bs.Model(repair.syntax, holzinger).parameters.query("value == 1")["op"] for repair in found.repairs]
    assert [list(operators) for operators in fixed] == [["=~"] * 3, ["~~"] * 3]


@pytest.mark.parametrize("options", [{}, SCALAR], ids=["one group", "scalar"])
def test_an_effects_coded_model_raises_no_false_alarm(options, holzinger):
    fit = bs.fit(ABILITIES, holzinger, effect_coding=True, seed=1, **options)
    assert fit.converged
    assert set(fit.summary()["status"]) == {"identified"}


def test_relabelling_a_grouped_model_flips_everything_tied_to_the_factor(holzinger):
    """One chain is put in the mirror mode of f by hand, and has to come back."""
    fit = bs.fit("f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; g ~ f; f ~ ageyr", holzinger, std_lv=True, seed=1, **SCALAR)
    draws = fit.idata["posterior"].to_dataset().copy(deep=True)
    for kind in ("loadings", "regressions", "means"):
        names = draws[kind][draws[kind].dims[-1]].to_numpy()
        draws[kind][0] *= [-1 if "f" in name else 1 for name in names]
    mirrored = {str(name): fit.draws(name)[0, 0] * (-1 if name.count("f") == 1 else 1) for name in fit.summary().index}
    original = {name: fit.draws(name)[0, 0] for name in mirrored}
    assert fit.model.loglik(mirrored) == pytest.approx(fit.model.loglik(original))
    turned = fit.model.attach(xr.DataTree.from_dict({"posterior": draws}))
    np.testing.assert_allclose(turned.summary()[["mean", "sd"]], fit.summary()[["mean", "sd"]])


@pytest.mark.parametrize("marker", ["A1", "-1*A1", "-1*A2"])
def test_a_marker_that_is_reversed_or_fixed_at_minus_one_converges(marker):
    """A1 is worded in reverse, and is the weakest item."""
    others = " + ".join(item for item in ("A1", "A2", "A3", "A4", "A5") if item not in marker)
    fit = bs.fit(f"f =~ {marker} + {others}", bs.datasets.big_five().head(500), seed=1)
    assert fit.converged
    assert (np.sign(fit.draws("f=~A3")) == (1 if marker == "-1*A1" else -1)).all()


def test_marker_unit_variance_and_effects_scaling_of_a_grouped_model_have_one_maximum(holzinger):
    heights = []
    for scaling in ({}, {"std_lv": True}, {"effect_coding": True}):
        fit = bs.fit(
            "f =~ x4 + x5 + x6", holzinger, group="school", group_equal=["loadings", "intercepts"], seed=1, **scaling
        )
        heights.append(fit.model.loglik({name: fit.bounds(name).low for name in fit.summary().index}))
    assert np.ptp(heights) < 1e-3


def test_a_tight_prior_on_a_path_or_a_correlation_moves_it_and_is_printed_beside_it(holzinger):
    priors = {"x5~f": "normal(-1, 0.001)", "x4~~x5": "beta(9000, 1000)"}
    with pytest.warns(bs.BayesSEMWarning, match="A prior has pulled x5~f to -1"):
        fit = bs.fit("f =~ x1 + a*x2 + x3\nx4 + x5 ~ f", holzinger, priors=priors, seed=1)
    assert fit.draws("x5~f").mean() == pytest.approx(-1, abs=0.005)
    assert fit.draws("`x4~~x5` / sqrt(`x4~~x4` * `x5~~x5`)").mean() == pytest.approx(0.8, abs=0.02)
    assert fit.draws("x4~f").std() > 0.02
    assert "normal(-1, 0.001)" in next(line for line in str(fit).splitlines() if line.strip().startswith("x5~f "))


def test_the_model_says_that_a_label_in_a_grouped_mediation_ties_the_groups(holzinger):
    assert "One label ties all groups: a" in str(bs.Model("x4 ~ a*x1\nx5 ~ c(b1, b2)*x4", holzinger, group="school"))


def test_an_ordinal_category_that_is_empty_in_one_group_keeps_its_place():
    rows = data("items").query("not (arm == 1 and (o1 == 4 or o3 == 2))")
    summary = bs.fit("f =~ o1 + o3 + o4", rows, ordered=True, group="arm", seed=1).summary()
    assert summary.at["o1|t3[1]", "lower"] > summary.at["o1|t3[2]", "upper"]
    assert list(summary.index[summary["status"] == "weak"]) == ["o1|t3[1]"]
    assert summary.at["o3|t2[1]", "mean"] - summary.at["o3|t1[1]", "mean"] < 0.05


def test_ordinal_items_with_gaps_keep_their_rows_and_declared_categories():
    rows = with_missing(data("items").head(300), ["o1", "o2", "o3"])
    fit = bs.fit("f =~ o1 + o2 + o3", rows, ordered={"o1": [0, 1, 2, 3, 4], "o2": None, "o3": None}, seed=1)
    assert (fit.converged, fit.to_dict()["n"]) == (True, len(rows.dropna(subset=["o1", "o2", "o3"], how="all")))
    assert fit.summary().loc["o1|t1":"o1|t4", "status"].tolist() == ["weak", *["identified"] * 3]


def test_a_variance_fixed_on_an_ordinal_item_is_honoured():
    rows, values = data("items"), {"b1~x1": 0.5, "b1|t1": -0.4}
    plain, wide = (bs.Model(f"b1 ~ x1; b1 ~~ {variance}*b1", rows, ordered="b1") for variance in (1, 4))
    assert wide.loglik({name: 2 * value for name, value in values.items()}) == pytest.approx(plain.loglik(values))
    ratio = wide.fit(seed=1).draws("b1~x1").mean() / plain.fit(seed=2).draws("b1~x1").mean()
    assert ratio == pytest.approx(2, rel=0.03)


def test_a_complex_equality_is_honoured_or_refused(holzinger):
    text = "x1 ~ a*x2 + b*x3 + c*x4\n"
    fit = bs.fit(text + "d := (b - c) / 4; 3*(a - 0.1) == exp(1)*d", holzinger, seed=1)
    np.testing.assert_allclose(fit.draws("3*(a - 0.1)"), fit.draws("exp(1) * (b - c) / 4"), atol=1e-12)
    with pytest.raises(bs.BayesSEMError, match="non-linear equality"):
        bs.Model(text + "a*b == b*c + 1", holzinger)


def test_asking_for_factor_scores_changes_no_estimate(abilities_fit, holzinger):
    abilities_fit.scores(holzinger.head(5))
    abilities_fit.scores()
    assert abilities_fit.summary().equals(bs.fit(ABILITIES, holzinger, seed=1).summary())


def test_scores_of_shuffled_rows_in_unsorted_clusters_with_a_predictor_have_the_right_row_and_mean():
    rng, cluster = np.random.default_rng(1), np.repeat(np.arange(40), 6)
    x, between = rng.normal(10, 1, 240), rng.normal(size=40)[cluster]
    within = 2 * x + rng.normal(size=240)
    items = {f"y{k}": within + between + rng.normal(0, 0.3, 240) for k in (1, 2, 3)}
    rows = pd.DataFrame(items | {"x": x, "room": cluster * 17 % 41, "w": within, "b": between}).sample(
        frac=1, random_state=1
    )
    text = "level: 1\nfw =~ y1 + 1*y2 + 1*y3; fw ~ x\nlevel: 2\nfb =~ y1 + 1*y2 + 1*y3"
    scores = bs.fit(text, rows, cluster="room", seed=1).scores()
    assert scores.index.equals(rows.index)
    assert (scores["fw"].corr(rows["w"]) > 0.97, scores["fb"].corr(rows["b"]) > 0.85) == (True, True)
    assert abs(scores["fw"].mean() - within.mean()) < 3 * scores["fw_sd"].mean() < 3


def test_one_new_row_is_scored(abilities_fit, holzinger):
    pd.testing.assert_frame_equal(abilities_fit.scores(holzinger.loc[[17]]), abilities_fit.scores().loc[[17]])


def test_rows_that_miss_every_variable_are_counted_reported_and_left_out_of_n(abilities_fit, holzinger):
    fit = bs.fit(ABILITIES, holzinger.reindex(range(-3, 301)), seed=1)
    assert (fit.to_dict()["n"], "Left out 3 rows with nothing observed." in str(fit)) == (301, True)
    assert fit.summary().equals(abilities_fit.summary())


def test_a_column_left_constant_in_one_group_is_named_with_the_group(holzinger):
    with pytest.raises(bs.BayesSEMError, match="'sex' is constant in group 'Pasteur'"):
        bs.Model("x1 ~ sex", holzinger.query("school != 'Pasteur' or sex == 1"), group="school")


def test_a_name_with_a_space_or_an_accent_can_be_written_and_comes_back_unchanged(holzinger):
    rows = holzinger.rename(columns={"x1": "visual test #1", "x2": "größe", "x3": "<b>a~b</b>", "x4": "हिंदी"})
    fit = bs.fit("`my factor` =~ `visual test #1` + größe + `<b>a~b</b>` + हिंदी", rows, seed=1)
    assert list(fit.summary().index[:3]) == ["my factor=~größe", "my factor=~<b>a~b</b>", "my factor=~हिंदी"]
    np.testing.assert_array_equal(fit.draws("2 * `my factor=~größe`"), 2 * fit.draws("my factor =~ größe"))
    assert "<b>" not in fit._repr_html_() + fit.model._repr_html_()
    assert "&lt;b&gt;a~b" in fit._repr_html_()
