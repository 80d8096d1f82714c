"""Item response theory and plausible values."""

import numpy as np
import pandas as pd
import pytest
from fixed_fits import fit_at
from scipy.special import expit, ndtr

import bayessem as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")
PEOPLE = bs.datasets.big_five()


def answers(n=60, **counts):
    return pd.DataFrame(
        {name: np.random.default_rng(k).permutation(n) % c for k, (name, c) in enumerate(counts.items())}
    )


CUTS = {"a|t1": -1.0, "a|t2": 0.5, "b|t1": 0.3, "c|t1": -0.2}


def three_items(text="f =~ a + b + c", link="probit", values=()):
    model = bs.Model(text, answers(a=3, b=2, c=2, x=5), ordered=["a", "b", "c"], link=link)
    return fit_at(model, {"f=~b": -0.8, "f=~c": 0.5, "f~~f": 4.0, **CUTS, **dict(values)})


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_item_parameters_are_on_a_standard_factor(link):
    found = three_items(link=link).item_parameters()
    assert found["mean"].to_numpy() == pytest.approx([2, -0.5, 0.25, -1.6, -0.3 / 1.6, 1, -0.2])
    assert list(found.index[2:5]) == ["f=~a: difficulty 2", "f=~b: discrimination", "f=~b: difficulty"]
    assert set(found["metric"]) == {link}


def test_a_covariate_moves_the_factors_mean_and_sd():
    found = three_items("f =~ a + b + c; f ~ x", values={"f~x": 0.5}).item_parameters()["mean"]
    sd = np.sqrt(4 + 0.25 * 2)  # x has the mean 2 and the variance 2
    assert found[["f=~c: discrimination", "f=~c: difficulty"]].tolist() == pytest.approx([sd / 2, (-0.4 - 1) / sd])


@pytest.mark.parametrize(("link", "cdf"), [("probit", ndtr), ("logit", expit)])
def test_curves_and_information_follow_from_the_response_function(link, cdf):
    fit, theta = three_items(link=link), np.array([-1.0, 0.25, 2.0])

    def shares(at):
        return -np.diff([np.ones(3), cdf(2 * at + 1), cdf(2 * at - 0.5), np.zeros(3)], axis=0)

    assert fit.item_curves(items="a", at=theta)["mean"].to_numpy() == pytest.approx(shares(theta).ravel())
    assert fit.item_curves(items="b", at=theta)["mean"][3:].to_numpy() == pytest.approx(cdf(-1.6 * theta - 0.3))
    found = fit.information(at=theta).pivot_table("mean", "theta", "item")
    slopes = (shares(theta + 1e-5) - shares(theta - 1e-5)) / 2e-5
    assert found["a"].to_numpy() == pytest.approx((slopes**2 / shares(theta)).sum(axis=0), rel=1e-5)
    assert found["(test)"].to_numpy() == pytest.approx(found[["a", "b", "c"]].sum(axis=1))
    assert fit.information(at=[-40, 40])["mean"].between(0, 1e-9).all()


def test_a_cross_loading_item_has_parameters_on_each_factor():
    rows = answers(a=2, b=2, c=2, d=2, e=2)
    model = bs.Model("f =~ a + b + c; g =~ d + e + c", rows, ordered=list(rows))
    found = fit_at(model, {"f=~b": 1, "g=~e": 1, "f=~c": 0.5, "g=~c": 2, "g~~g": 9, "c|t1": 3}).item_parameters("g")
    assert found["mean"][["g=~c: discrimination", "g=~c: difficulty"]].tolist() == pytest.approx([6, 0.5])
    assert not found.index.str.startswith("f").any()


@pytest.mark.parametrize("equal", [(), ("loadings", "thresholds")])
def test_groups_share_a_scale_only_if_loadings_link_them(equal):
    rows = answers(a=2, b=2, c=2, g=2)
    model = bs.Model("f =~ a + b + c", rows, ordered=["a", "b", "c"], link="logit", group="g", group_equal=equal)
    one, two = (block.suffix for block in model.record.table.blocks)
    values = {f"f=~b{one}": 1, f"f=~c{one}": 1, f"f=~b{two}": 1, f"f=~c{two}": 1, f"f~~f{two}": 4}
    values |= {f"b|t1{one}": 1, f"b|t1{two}": 1} | ({f"f~1{two}": 0.7} if equal else {})
    found = fit_at(model, values).item_parameters().loc[[f"f=~b{two}: discrimination", f"f=~b{two}: difficulty"]]
    assert found["mean"].tolist() == pytest.approx([1, 1] if equal else [2, 0.5])
    assert set(found["standardized_in"]) == {f"f{one if equal else two}"}


def test_dependent_items_have_no_test_information():
    fit = three_items("f =~ a + b + c; a ~~ 0.3*b")
    with pytest.warns(bs.BayesSEMWarning, match="a~~b"):
        assert list(fit.information(at=0)["item"]) == ["a", "b", "c"]


def test_refusals_name_the_cause():
    fit, normal = three_items(), fit_at(bs.Model("f =~ x1 + x2 + x3", bs.datasets.holzinger()), {})
    for call, words in [
        (normal.item_parameters, r"item_parameters\(\) needs binary or ordinal items"),
        (lambda: fit.information("g"), "'g' is not a factor"),
        (lambda: fit.item_curves(items=["z"]), "'z' is not an ordinal item"),
        (lambda: fit.item_curves(at="high"), "at= takes"),
        (lambda: normal.plausible_values(sets=0), "sets must be"),
    ]:
        with pytest.raises(bs.BayesSEMError, match=words):
            call()


def test_plots_have_a_panel_for_each_item_or_factor():
    fit = three_items()
    assert [panel.get_title() for panel in fit.plot_item_curves().axes] == ["a", "b", "c"]
    assert len(fit.plot_information().axes) == 1
    assert len(fit.plot_information(items=["a", "b"]).axes) == 2


@pytest.mark.slow
def test_item_parameters_do_not_depend_on_the_factors_scaling():
    items = ["N1", "N2", "N3", "N4"]
    fits = [
        bs.fit(text, PEOPLE.head(400), ordered=items, link="logit", seed=1, draws=300)
        for text in ("f =~ N1 + N2 + N3 + N4", "f =~ NA*N1 + N2 + N3 + N4")
    ]
    marker, unscaled = (fit.item_parameters() for fit in fits)
    assert fits[1].summary().at["f=~N2", "status"] == "unidentified"
    assert set(unscaled["status"]) == {"identified"}
    assert ((marker["mean"] - unscaled["mean"]).abs() < 0.6 * marker["sd"]).all()
    assert "discriminations" in fits[0].report().tables


@pytest.mark.slow
def test_item_parameters_agree_with_mirt():
    items = [f"{scale}{number}" for scale in "CN" for number in range(1, 6)]
    text = "c =~ C1 + C2 + C3 + C4 + C5; n =~ N1 + N2 + N3 + N4 + N5"
    found = bs.fit(text, PEOPLE, ordered=items, link="logit", draws=200, seed=1).item_parameters("c").iloc[:7]
    intercepts = np.array([4.4233, 3.0496, 1.9778, 0.47231, -1.688])  # mirt's for C1, whose slope is 1.3434
    assert ((found["mean"] - [1.3434, *(-intercepts / 1.3434), 1.4535]).abs() < 0.3 * found["sd"]).all()


TWO_FACTORS = "f =~ 1*a + 1*b + 1*c; g =~ 1*d + 1*e + 1*h"


@pytest.mark.parametrize("kind", ["normal", "logit", "probit", "poisson"])
@pytest.mark.slow
def test_plausible_values_keep_the_factors_correlation(kind):
    rng, names = np.random.default_rng(1), list("abcdeh")
    factors = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 3000).repeat(3, axis=1)
    noise = rng.logistic(size=factors.shape) if kind == "logit" else rng.normal(size=factors.shape)
    made = {"normal": factors + noise, "poisson": rng.poisson(np.exp(factors))}.get(kind, factors + noise > 0)
    rows = pd.DataFrame(made.astype(float), columns=names).mask(rng.random(factors.shape) < 0.2)
    options = {"normal": {}, "poisson": {"family": dict.fromkeys(names, kind)}}.get(
        kind, {"ordered": names, "link": kind}
    )
    fit = fit_at(bs.Model(TWO_FACTORS, rows, **options), {"f~~g": 0.5}, draws=40)
    drawn = fit.plausible_values(sets=8).dropna()
    assert drawn.cov().to_numpy() == pytest.approx(np.array([[1, 0.5], [0.5, 1]]), abs=0.06)
    assert abs(drawn.corr().at["f", "g"] - 0.5) < 0.03 < 0.08 < fit.scores().corr().at["f", "g"] - 0.5
    new = fit.plausible_values(rows.loc[[7, 3], ["a", "b", "d"]].fillna(1), sets=2)
    assert new.index.tolist() == [(1, 7), (1, 3), (2, 7), (2, 3)]
    assert new.notna().all(axis=None)


def test_plausible_values_at_two_levels_have_the_joint_posterior():
    rng = np.random.default_rng(2)
    rows = pd.DataFrame(rng.normal(size=(60, 2)), columns=["a", "b"]).assign(school=np.arange(60) % 30)
    rows.loc[0, "a"] = np.nan
    model = bs.Model("level: 1\nw =~ 1*a + 1*b\nlevel: 2\ns =~ 1*a + 1*b", rows, cluster="school")
    drawn = fit_at(model, {}, draws=1500).plausible_values(rows.loc[[0, 30]], sets=1500).unstack()
    assert drawn["s"][0].equals(drawn["s"][30])
    loadings = np.array([[1, 0, 1], [0, 1, 1], [0, 1, 1]])  # of b in row 0, and a and b in row 30, on w, w and s
    noise = np.eye(3) + np.array([[1, 0, 1], [0, 1, 0], [1, 0, 1]])
    gain = loadings.T @ np.linalg.inv(loadings @ loadings.T + noise)
    assert drawn.iloc[:, :3].cov().to_numpy() == pytest.approx(np.eye(3) - gain @ loadings, abs=0.07)
    assert drawn.iloc[:, :3].mean().to_numpy() == pytest.approx(gain @ [rows.b[0], rows.a[30], rows.b[30]], abs=0.07)
