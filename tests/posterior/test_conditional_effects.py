"""Effects across a moderator's values."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import fit_unidentified

import bayessem as bs

FIRST_STAGE = "m ~ a*x + e*w + d*x:w\ny ~ b*m + c*x"
pytestmark = pytest.mark.usefixtures("closed_figures")


@pytest.fixture
def closed_figures():
    yield
    plt.close("all")


def simulated(text, n=400, values=None, **options):
    return bs.Model(text, **options).simulate(n, values, seed=1)


def assert_row(row, draws):
    assert row[["mean", "sd", "lower"]].tolist() == pytest.approx(
        [draws.mean(), draws.std(ddof=1), np.quantile(draws, 0.025)], rel=1e-6
    )


@pytest.fixture(scope="module")
def rows():
    return simulated(FIRST_STAGE).assign(w=lambda own: 10 + 2 * own["w"] + own["x"] / 2)


@pytest.fixture(scope="module")
def fit(rows):
    return bs.fit(FIRST_STAGE, rows, seed=1)


def test_indirect_effects_and_the_index_are_hayess(fit, rows):
    found = fit.conditional_effects("x", "y")
    assert [name.split()[1] for name in found.index] == ["indirect"] * 4 + ["total"] * 4
    values = rows["w"].mean() + rows["w"].std(ddof=0) * np.array([-1, 0, 1])
    assert found["value"].iloc[:3].to_numpy() == pytest.approx(values)
    for place, value in enumerate(values):
        assert_row(found.iloc[place], fit.draws(f"(a + d*{value})*b"))
    assert_row(index := found.loc["y~x: indirect per unit of w"], fit.draws("d*b"))
    assert (index["meaning"], index["status"]) == ("index of moderated mediation", "identified")
    assert found["ess_bulk"].min() > 400
    in_sds = fit.conditional_effects("x", "y", standardized=True).loc["y~x: indirect per SD of w"]
    assert_row(in_sds, fit.draws("d*b", standardized=True))


def test_either_part_may_be_the_moderator(fit):
    assert not any(name.startswith("m~w") for name in fit.conditional_effects().index)
    assert_row(fit.conditional_effects("w", "m", at={"x": 2}).loc["m~w: direct at x = 2"], fit.draws("e + 2*d"))


def test_the_regions_end_where_an_interval_touches_zero(fit, rows):
    regions = fit.johnson_neyman("x", "y").loc["y~x: indirect"]
    assert regions["effect"].tolist() == ["negative", "unclear", "positive"]
    assert [regions["from"].iloc[0], regions["to"].iloc[-1]] == pytest.approx(rows["w"].agg(["min", "max"]).tolist())
    for end, share in zip(regions["to"], (0.025, 0.975), strict=False):
        assert fit.probability(f"(a + d*{end})*b > 0") == pytest.approx(share, abs=0.002)
    assert len(fit.plot_johnson_neyman().axes) == 3


def test_simple_slopes_are_the_regressions_predictions(fit):
    for line, w in zip(fit.plot_slopes("x", "m", at={"w": [8, 12]}).axes[0].lines, (8, 12), strict=True):
        expected = [fit.draws(f"`m~1` + e*{w} + (a + d*{w})*({x})").mean() for x in line.get_xdata()]
        assert line.get_ydata() == pytest.approx(expected)


def test_a_square_has_one_curve_and_a_slope_at_each_value():
    fit = bs.fit("y ~ b*x + q*x:x", simulated("y ~ x + x:x"), seed=1)
    found = fit.conditional_effects(at={"x": [-1, 2]})
    assert_row(found.loc["y~x: direct at x = 2"], fit.draws("b + 4*q"))
    assert_row(found.loc["y~x: direct per unit of x"], fit.draws("2*q"))
    (line,) = fit.plot_slopes().axes[0].lines
    assert line.get_ydata() == pytest.approx(
        [fit.draws(f"`y~1` + b*({x}) + q*({x})^2").mean() for x in line.get_xdata()]
    )


def test_a_moderator_of_two_stages_has_no_single_index():
    text = "m ~ a*x + w + d*x:w\ny ~ b*m + w + e*m:w + v + g*m:v"
    fit = bs.fit(text, rows := simulated(text), seed=1)
    row, w = fit.conditional_effects("x", "y", "w", at={"v": 2}).iloc[-1], rows["w"].mean()
    assert_row(row, fit.draws(f"d*(b + e*({w}) + 2*g) + e*(a + d*({w}))"))
    assert row["meaning"].startswith("only at w = ")
    assert row["other_moderators"] == "v = 2"


def test_each_group_has_its_own_values_and_a_binary_moderator_both():
    rows = simulated("y ~ x + w + v + x:w + x:v", group="g").assign(v=lambda own: own["v"] > 0)
    rows["w"] += 5 * (rows["g"] == "2")
    found = bs.fit("y ~ x + w + v + x:w + x:v", rows, group="g", seed=1).conditional_effects("x")
    assert found.loc[found["meaning"] == "mean", "value"].tolist() == pytest.approx(
        rows.groupby("g")["w"].mean().tolist()
    )
    assert found.filter(like="[2]: direct at v", axis=0)["value"].tolist() == [0, 1]


def test_a_latent_moderator_is_probed_at_its_own_sd():
    text = "f =~ x1 + x2 + x3\nm ~ a*x + f + d*x:f\ny ~ b*m"
    fit = bs.fit(text, simulated(text), seed=1)
    found = fit.conditional_effects("x", "y")
    assert found["value"].iloc[2] == pytest.approx(np.sqrt(fit.draws("f~~f")).mean(), rel=0.01)
    assert_row(found.iloc[2], fit.draws(f"(a + d*{found['value'].iloc[2]})*b"))
    assert_row(found.iloc[3], fit.draws("d*b"))
    assert "conditional_effects" in fit.report().tables


def test_an_effect_has_the_status_of_what_it_rests_on():
    text = "m ~ x + w + x:w\ny ~ m + x + w + x:w\nm ~~ y"
    status = fit_unidentified(text, simulated(text)).conditional_effects("x", "y")["status"]
    assert set(status.filter(like="total")) == {"identified"}
    assert set(status.filter(like="direct")) == {"unidentified"}


def test_a_count_has_effects_on_its_log_mean():
    options = {"family": {"y": "poisson"}}
    fit = bs.fit("y ~ b*x + w + d*x:w", simulated("y ~ x + w + x:w", **options), seed=1, **options)
    assert_row(row := fit.conditional_effects(at={"w": [0, 1]}).iloc[1], fit.draws("b + d"))
    assert row["scale"] == "log mean of y"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"moderator": "y"}, "no moderator"),
        ({"at": {"z": 1}}, "'z'"),
        ({"at": {"w": []}}, "a number or a list"),
        ({"at": [1, 2]}, "a number or a list"),
        ({"source": "m"}, "No such effect"),
    ],
)
def test_mistakes_are_named(fit, arguments, words):
    with pytest.raises(bs.BayesSEMError, match=words):
        fit.conditional_effects(**arguments)
