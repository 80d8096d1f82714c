"""Predictors stored as text or categories, against the same model with hand-made dummies."""

import numpy as np
import pandas as pd
import pytest
from helpers import short_fit

import bayessem as bs
from bayessem.cli import main
from bayessem.data import loading

LEVELS = ["control", "diet", "drug"]


@pytest.fixture
def rows():
    rng = np.random.default_rng(2)
    arm, x, cluster = rng.integers(0, 3, 300), rng.normal(size=300), np.arange(300) // 10
    y = np.take([0, 1, -0.5], arm) + 0.5 * x + rng.normal(size=30)[cluster] + rng.normal(size=300)
    made = pd.DataFrame({"arm": np.take(LEVELS, arm), "code": arm + 1, "x": x, "y": y, "c": cluster})
    made = made.assign(diet=1.0 * (arm == 1), drug=1.0 * (arm == 2), site=np.where(cluster % 2, "rural", "city"))
    indicators = {name: y + rng.normal(size=300) for name in ("u", "v")}
    return made.assign(rural=1.0 * (cluster % 2), count=rng.poisson(2, 300), **indicators)


def by_hand(name):
    return name.replace("arm(diet)", "diet").replace("arm(drug)", "drug").replace("site(rural)", "rural")


def assert_same_model(coded, plain):
    rng, table = np.random.default_rng(1), coded.parameters.query("free")
    assert set(table["name"].map(by_hand)) == set(plain.parameters.query("free")["name"])
    values = {row.name: 1.0 if row.lhs == row.rhs else rng.uniform(0, 0.2) for row in table.itertuples()}
    assert coded.loglik(values) == pytest.approx(plain.loglik({by_hand(name): v for name, v in values.items()}))


@pytest.mark.parametrize(
    ("coded", "plain", "options"),
    [
        ("y ~ arm + x", "y ~ diet + drug + x", {}),
        ("y ~ arm + x", "y ~ diet + drug + x", {"fixed_x": False}),
        ("y ~ a*arm(diet) + b*arm(drug); d := a - b", "y ~ diet + drug", {}),
        ("y ~ arm(drug)", "y ~ drug", {}),
        ("y ~ arm + x + arm:x", "y ~ diet + drug + x + diet:x + drug:x", {}),
        ("y ~ arm + x + b*x:arm(diet)", "y ~ diet + drug + x + x:diet", {}),
        ("y ~ arm + site + arm:site", "y ~ diet + drug + rural + diet:rural + drug:rural", {}),
        ("f =~ u + v; y ~ f + arm + f:arm", "f =~ u + v; y ~ f + diet + drug + f:diet + f:drug", {}),
        ("y ~ x; sd(y) ~ arm", "y ~ x; sd(y) ~ diet + drug", {}),
        ("count ~ arm", "count ~ diet + drug", {"family": {"count": "poisson"}}),
        ("u + v ~ 1; class ~ arm", "u + v ~ 1; class ~ diet + drug", {"classes": 2}),
        ("k <~ x + arm; y + u ~ k", "k <~ x + diet + drug; y + u ~ k", {}),
        ("y ~ arm", "y ~ diet + drug", {"group": "rural"}),
        ("level: 1\ny ~ arm\nlevel: 2\ny ~ site", "level: 1\ny ~ diet + drug\nlevel: 2\ny ~ rural", {"cluster": "c"}),
        ('level: 1\ny ~ rv("s")*arm(diet)\nlevel: 2', 'level: 1\ny ~ rv("s")*diet\nlevel: 2', {"cluster": "c"}),
    ],
)
def test_a_categorical_predictor_is_its_dummies(coded, plain, options, rows):
    assert_same_model(bs.Model(coded, rows, **options), bs.Model(plain, rows, **options))


def test_gaps_leave_the_dummies_missing(rows):
    gappy = rows.assign(**rows[["arm", "diet", "drug"]].mask(rows["y"] > 1.5, axis=0))
    plain = bs.Model("y ~ diet + drug", gappy)
    assert_same_model(bs.Model("y ~ arm", gappy), plain)
    assert_same_model(bs.Model("y ~ arm", gappy.fillna({"arm": "refused"}), na_values="refused"), plain)


def test_arms_stored_as_a_factor_get_their_mean_differences(rows):
    fit = bs.fit("y ~ code", rows.astype({"code": "category"}), seed=1)
    means = rows.groupby("code")["y"].mean()
    for level in (2, 3):
        assert fit.draws(f"y~code({level})").mean() == pytest.approx(means[level] - means[1], abs=0.03)


def slopes(rows, text="y ~ arm", **options):
    return bs.Model(text, rows, **options).parameters.query("op == '~'")["rhs"].tolist()


def test_the_reference_is_the_first_level_in_use(rows):
    assert slopes(rows.assign(arm=pd.Categorical(rows["arm"], ["none", "drug", "control", "diet"]))) == [
        "arm(control)",
        "arm(diet)",
    ]
    assert slopes(rows, dummy_code={"arm": ["diet", "drug", "control"]}) == ["arm(drug)", "arm(control)"]
    assert slopes(rows.assign(y=rows["y"].mask(rows["arm"] == "control"))) == ["arm(drug)"]
    assert slopes(rows, "y ~ code", dummy_code="code") == ["code(2)", "code(3)"]
    assert slopes(rows.assign(arm=" " + rows["arm"].str.replace("drug", "low dose")), 'y ~ arm("low dose")') == [
        "arm(low dose)"
    ]


def test_numbers_stay_numbers(rows):
    for column in (rows["code"].astype(str), pd.Categorical(rows["code"], ordered=True), rows["diet"] > 0):
        assert slopes(rows.assign(arm=column)) == ["arm"]
    assert slopes(rows.rename(columns={"x": "arm(kg)"}), "y ~ `arm(kg)`") == ["arm(kg)"]


@pytest.mark.parametrize(
    ("text", "column", "options", "message"),
    [
        ("y ~ arm", ["1", "2", "three"], {}, "'three' in row 2, which is not a number"),
        ("y ~ arm", ["12%", "15%", "2.5%"], {}, "not a number.*dummy_code"),
        ("y ~ arm", [f"P{k}" for k in range(300)], {}, "not a number"),
        ("y ~ arm", [f"P{k}" for k in range(300)], {"dummy_code": "arm"}, "300 levels.*limit"),
        ("y ~ arm", ["diet", "Diet", "drug"], {}, "both 'diet' and 'Diet'"),
        ("y ~ arm", ["diet", "#REF!", "drug"], {}, "spreadsheet's error"),
        ("y ~ arm", [1, 2, -99], {"dummy_code": "arm"}, "code for a missing value"),
        ("y ~ arm", ["diet"], {}, "constant"),
        ("y ~ arm", LEVELS, {"dummy_code": {"arm": LEVELS[:2]}}, "'drug' in row 2, which is not among"),
        ("y ~ arm", LEVELS, {"dummy_code": "ram"}, "not a predictor.*arm"),
        ("y ~ arm", LEVELS, {"dummy_code": "y"}, "nominal"),
        ("y ~ b*arm", LEVELS, {}, r"2 coefficients.*arm\(diet\)"),
        ("y ~ 0 + arm", LEVELS, {}, "mean of 'control'"),
        ("y ~ arm(placebo)", LEVELS, {}, "no such level.*control, diet and drug"),
        ("y ~ x(1)", LEVELS, {}, "dummy_code='x'"),
        ("y ~ arm + arm:arm", LEVELS, {}, "no square"),
        ("y ~ arm + x; arm ~~ x", LEVELS, {}, "can only be a predictor"),
        ("y ~ arm", LEVELS, {"group": "arm"}, "labels the groups"),
    ],
)
def test_what_is_ambiguous_is_refused(text, column, options, message, rows):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.Model(text, rows.assign(arm=np.resize(column, 300)), **options)


def test_an_unordered_mediator_is_not_one_slope(rows):
    with pytest.raises(bs.BayesSEMError, match="nominal"):
        bs.Model("code ~ x; y ~ code", rows.astype({"code": "category"}))


def test_a_fit_scores_simulates_and_saves_by_the_column(rows, tmp_path):
    fit = short_fit(bs.Model("f =~ y + u + v; f ~ arm", rows))
    one_arm = rows[rows["arm"] == "drug"]
    pd.testing.assert_frame_equal(fit.scores(one_arm), fit.scores().loc[one_arm.index])
    assert fit.simulate(seed=1)["arm"].tolist() == rows["arm"].tolist()
    with pytest.raises(bs.BayesSEMError, match=r"'placebo'.*not among"):
        fit.scores(rows.assign(arm="placebo"))
    fit.save(tmp_path / "fit.nc")
    with pytest.warns(bs.BayesSEMWarning):
        assert bs.load(tmp_path / "fit.nc").scores(one_arm).equals(fit.scores(one_arm))


def test_a_model_with_no_data_simulates_its_levels():
    made = bs.Model("y ~ arm", dummy_code={"arm": LEVELS}).simulate(6000, {"y~arm(diet)": 1, "y~arm(drug)": -2}, seed=1)
    assert made.groupby("arm")["y"].mean().to_dict() == pytest.approx({"control": 0, "diet": 1, "drug": -2}, abs=0.1)


def test_a_repair_of_a_model_with_a_categorical_predictor_builds(rows):
    repairs = bs.Model("x ~ arm; y ~ x + arm; x ~~ y", rows).identify().repairs
    assert repairs
    assert all(bs.Model(repair.syntax, rows).identify().identified for repair in repairs)


def test_a_file_gives_the_frames_model_at_any_size(rows, tmp_path, monkeypatch, capsys):
    rows.to_csv(path := tmp_path / "rows.csv", index=False)
    monkeypatch.setattr(loading, "LARGE", 100)
    assert_same_model(bs.Model("y ~ a*arm(diet) + arm(drug)", path), bs.Model("y ~ diet + drug", rows))
    main(["fit", "y ~ code", str(path), "--dummy-code", "code=3,1,2", "--seed", "1"])
    assert "code(1)" in capsys.readouterr().out
