"""Bounds on ridges of several dimensions, against closed forms."""

import numpy as np
import pytest

import bayessem as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")
INF = np.inf


def check(fit, expected):
    for name, ends in expected.items():
        assert fit.bounds(name) == pytest.approx(ends, rel=1e-3, abs=1e-4), name


def quick_fit(text, rows, **options):
    return bs.Model(text, rows, **options).fit(draws=90, chains=2, seed=1)


def test_two_predictors_with_error_give_the_hull_of_three_regressions():
    """Klepper and Leamer (1984), where the regressions agree in sign."""
    rows = bs.Model("y ~ a*u + b*v").simulate(500, {"a": 1, "b": 0.7}, seed=1)
    precision = np.linalg.inv(rows[["y", "u", "v"]].cov(ddof=0))
    slopes = -precision[:, 1:] / precision[:, :1]
    assert (slopes > 0).all()
    fit = quick_fit("f =~ u; g =~ v; u ~~ NA*u; v ~~ NA*v; y ~ a*f + b*g", rows)
    corners = {"a": slopes[:, 0], "b": slopes[:, 1], "a + b": slopes.sum(axis=1)}
    check(fit, {name: (own.min(), own.max()) for name, own in corners.items()})


def test_a_factor_with_free_residual_covariances_is_bounded_by_an_ellipsoid(holzinger):
    """The residual matrix S - l l' is positive semidefinite where l' inv(S) l <= 1."""
    cov = holzinger[["x1", "x4", "x7"]].cov(ddof=0).to_numpy()
    fit = quick_fit("f =~ a*x1 + b*x4 + c*x7; x1 ~~ x4 + x7; x4 ~~ x7", holzinger, std_lv=True)
    assert fit.bounds("a + b + c").high == pytest.approx(cov.sum() ** 0.5, rel=1e-3)
    spread = (cov[0, 0] * cov[1, 1]) ** 0.5
    check(fit, {"x1~~x1": (0, cov[0, 0]), "a*b": ((cov[0, 1] - spread) / 2, (cov[0, 1] + spread) / 2)})


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"std_lv": True, "orthogonal": True}, {"std_lv": True}, {}])
def test_two_factors_with_every_loading_free(holzinger, options):
    """A rotation can give one factor all of an item's common variance. An oblique one has no limit."""
    items = "x1 + x2 + x3 + x4 + x5 + x6"
    fit = quick_fit(f"f =~ NA*{items}; g =~ NA*{items}", holzinger, **options)
    common = holzinger["x4"].var(ddof=0) - fit.bounds("x4~~x4").low
    high = common if "orthogonal" in options else INF
    check(fit, {"`f=~x4`^2": (0, high)})
    if options == {"std_lv": True}:
        check(fit, {"f~~g": (-1, 1)})
    assert np.isfinite(fit.plot_ridge().axes[0].lines[0].get_xydata()).all()


def test_covariances_that_were_never_observed_limit_each_other(holzinger):
    """With a and b apart, and b and c apart, only b's covariance with d limits a~~b."""
    rows = holzinger[["x4", "x5", "x6", "x1"]].set_axis(list("abcd"), axis=1)
    rows.loc[::2, ["a", "c"]] = rows.loc[1::2, "b"] = np.nan
    fit = quick_fit("a ~~ b + c + d; b ~~ c + d; c ~~ d", rows)
    aa, bb, dd, ad, bd = (fit.bounds(name).low for name in ("a~~a", "b~~b", "d~~d", "a~~d", "b~~d"))
    reach = np.sqrt((aa - ad**2 / dd) * (bb - bd**2 / dd))
    check(fit, {"a~~b": (ad * bd / dd - reach, ad * bd / dd + reach)})


def test_a_bound_on_one_groups_variance_scales_the_loadings_of_all(holzinger):
    text = "f =~ NA*x4 + c(a, a)*x4 + x5 + x6; g =~ NA*x1 + c(b, b)*x2 + x3; f ~~ c(u, v)*f; u > 0.25"
    fit = quick_fit(text, holzinger, group="school", group_equal="loadings")
    top, ratio = 2 * fit.bounds("a * sqrt(u)").low, fit.bounds("v / u").low
    check(fit, {"a": (0, top), "v": (ratio / 4, INF), "b": (0, INF), "1 / (u - 1)": (-INF, INF)})


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_a_large_finite_end_stays_finite_in_any_units(unit):
    rows = bs.Model("y ~ b*w").simulate(200_000, {"b": 0.02}, seed=1) * [unit, 1]
    (ww, wy), (_, yy) = rows[["w", "y"]].cov(ddof=0).to_numpy()
    bounds = quick_fit("f =~ w; w ~~ NA*w; y ~ b*f", rows).bounds("b")
    np.testing.assert_allclose(bounds, (wy / ww, yy / wy), rtol=2e-3)
