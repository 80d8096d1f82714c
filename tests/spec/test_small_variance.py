"""Small-variance priors on what a text omits."""

import pytest
from helpers import ABILITIES, assert_same_posterior, data, fit_unidentified

import bayessem as bs

TWO = "visual =~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6"


def small(model):
    priors = model.parameters.set_index("name")["prior"]
    return priors[priors.str.contains("small-variance")]


def test_only_what_is_omitted_is_added_and_the_rest_keeps_its_priors(holzinger):
    text = TWO + " + 0*x1\nx2 ~~ x3\nx6 ~~ 0*x6\ntextual ~ x3\nvisual ~ ageyr"
    priors = {"loadings": "normal(1, 1)", "visual=~x5": "normal(0, 3)"}
    plain = bs.Model(text, holzinger, priors={"loadings": "normal(1, 1)"}).parameters
    model = bs.Model(text, holzinger, small_variance={"loadings": 0.2, "residual_covariances": 0.05}, priors=priors)
    assert model.parameters.head(len(plain)).equals(plain)
    added = small(model)
    assert list(added.index[:3]) == ["visual=~x4", "visual=~x6", "textual=~x2"]
    assert len(added) == 3 + 9
    for std_lv in (False, True):
        prior = small(bs.Model(TWO, holzinger, small_variance=0.2, std_lv=std_lv))["visual=~x4"]
        assert prior.startswith(f"normal(0, {0.2 * holzinger['x4'].std():.6g}) small-variance")
    assert added["x1~~x2"].startswith("beta(199.5, 199.5)")
    assert "rest on the prior" in str(model)


def test_effects_coding_averages_the_written_loadings(holzinger):
    model = bs.Model(TWO, holzinger, effect_coding=True, small_variance="loadings")
    assert model.parameters.set_index("name").at["visual=~x3", "prior"] == "= 3 - visual=~x1 - visual=~x2"


def test_groups_share_cross_loadings_as_they_share_loadings(holzinger):
    free, tied = (
        bs.Model(TWO, holzinger, group="school", small_variance="loadings", group_equal=equal).identify().n_free
        for equal in (None, "loadings")
    )
    assert (free, tied) == (2 * (19 + 6), 2 * 19 - 4 + 6)


@pytest.mark.parametrize(
    ("text", "option", "mention"),
    [
        ("f =~ x1 + x2 + x3", "loadings", "nothing omitted"),
        ("x1 ~ x2", True, "nothing omitted"),
        (TWO, "intercepts", "no kind 'intercepts'"),
        (TWO, {"loadings": 0}, "standardized SDs"),
        (TWO, 2, "standardized SDs"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(text, option, mention, holzinger):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(text, holzinger, small_variance=option)


def test_a_vanishing_sd_gives_the_plain_model(abilities_fit, holzinger):
    fit = fit_unidentified(ABILITIES, holzinger, small_variance=0.001)
    for name, row in abilities_fit.summary().iterrows():
        assert abs(fit.draws(name).mean() - row["mean"]) < 0.15 * row["sd"]
    correlations = fit.idata["posterior"]["correlations"].sel(covariance="x1~~x9")
    assert float(correlations.std()) == pytest.approx(0.001, rel=0.1)


def test_the_known_cross_loading_is_found_and_rests_on_the_prior(holzinger):
    fit = fit_unidentified(ABILITIES, holzinger, small_variance="loadings", std_lv=True)
    added = fit.summary().loc[small(fit.model).index]
    assert (added["mean"].idxmax(), added["lower"].max() > 0) == ("visual=~x9", True)
    assert (added["status"] != "identified").all()


@pytest.mark.slow
def test_both_kinds_converge_in_any_unit(holzinger):
    fit = fit_unidentified(TWO, holzinger, small_variance=True)
    other = fit_unidentified(TWO, holzinger.assign(x5=holzinger["x5"] * 100), seed=2, small_variance=True)
    assert_same_posterior(fit, other, scale={name: 100 ** name.count("x5") for name in fit.summary().index})


@pytest.mark.slow
def test_ordinal_items_in_groups_converge():
    rows, text = data("items").head(300), "f =~ b1 + b2 + b3\ng =~ o1 + o2 + o3"
    fit = fit_unidentified(text, rows, ordered=True, group="arm", group_equal="loadings", small_variance="loadings")
    assert fit.converged
    assert fit.summary(standardized=True).at["f=~o2[1]", "sd"] < 0.1
