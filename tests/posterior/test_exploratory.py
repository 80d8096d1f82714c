"""Exploratory factors: the prior, the rotations, and what is said of them."""

import numpy as np
import pandas as pd
import pytest
from helpers import data, short_fit, with_missing
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import minimize
from scipy.stats import ks_2samp, kstwobign

import bayessem as bs
from bayessem.spec.traversal.moments import as_array, implied_moments

ITEMS = [f"x{k}" for k in range(1, 10)]
PATTERN = {"f1": ITEMS[:3], "f2": ITEMS[3:6], "f3": ITEMS[6:]}


def block(items, count, name="e", letter="f"):
    return " + ".join(f'efa("{name}")*{letter}{k + 1}' for k in range(count)) + " =~ " + " + ".join(items)


@pytest.fixture(scope="module")
def three():
    return bs.fit(block(ITEMS, 3), data("holzinger"), seed=1)


def one_draw(fit):
    """Return a draw's standardized loadings and factor correlations."""
    posterior, names = fit.analysis.posterior, ["f1", "f2", "f3"]
    loadings = [[fit.draws(f"{f}=~{item}", standardized=True)[0, 0] for f in names] for item in ITEMS]
    (implied,) = implied_moments(posterior.spec.table, posterior.flat[:, 0].tolist())
    return np.array(loadings), as_array(implied.cov_rows(names))


def test_geomin_agrees_with_lavaan(three):
    lavaan = {"f3=~x1": (0.712, 0.092), "f1=~x5": (1.153, 0.074), "f3=~x7": (-0.278, 0.109), "f2=~x7": (0.843, 0.105)}
    lavaan |= {"f2~~f3": (0.432, 0.097), "f1~~f3": (0.373, 0.118), "x8~~x8": (0.479, 0.080)}
    for name, (estimate, error) in lavaan.items():
        assert np.median(three.draws(name)) == pytest.approx(estimate, abs=error), name
    assert "rival optimum" in " ".join(str(three).split())


def test_neither_the_seed_nor_the_order_of_the_items_matters(three):
    """Geomin makes a cross-loading a spike beside a slab, whose quartiles jump. So compare whole distributions."""
    other = bs.fit(block(ITEMS[::-1], 3), data("holzinger"), seed=2)
    sizes = [fit.summary()["ess_bulk"] for fit in (three, other)]
    for name in sizes[0].index:
        distance = ks_2samp(three.draws(name).ravel(), other.draws(name).ravel()).statistic
        assert distance < kstwobign.isf(1e-4) * np.hypot(sizes[0][name] ** -0.5, sizes[1][name] ** -0.5), name


def test_three_correlated_factors_have_a_report_and_effective_priors(three):
    assert "f1~~f2" not in three.effective_prior().index and "x1~~x1" in three.effective_prior().index
    assert "loadings" in three.report().tables


def test_the_echelon_form_has_the_prior_of_independent_loadings():
    fit = short_fit(bs.Model(block(ITEMS[:6], 3), data("holzinger"), priors={"loadings": "normal(0, 1)"}), 2000)
    prior = fit.analysis.prior
    (implied,) = implied_moments(prior.spec.table, list(prior.flat))
    exact = (np.random.default_rng(0).normal(size=(20_000, 3)) ** 2).sum(axis=1)
    for item in ITEMS[:6]:
        assert ks_2samp(implied.cov[item][item] - prior.draws(f"{item}~~{item}").ravel(), exact).statistic < 0.07


CRITERIA = {
    "geomin": lambda a: np.exp(np.log(a**2 + 0.001).mean(axis=1)).sum(),
    "oblimin": lambda a: ((a**2).sum(axis=1) ** 2 - (a**4).sum(axis=1)).sum(),
    "bifactor": lambda a: np.exp(np.log(a[:, 1:] ** 2 + 0.001).mean(axis=1)).sum(),
    "target": lambda a: (a**2 * (1 - np.repeat(np.eye(3), 3, axis=0))).sum(),
    "varimax": lambda a: -(a**2).var(axis=0).sum(),
}


@pytest.mark.parametrize("orthogonal", [False, True])
@pytest.mark.parametrize("rotation", CRITERIA)
def test_each_draw_is_at_an_optimum_and_implies_what_it_did(three, rotation, orthogonal):
    fit = three.rotate(rotation, target=PATTERN if rotation == "target" else None, orthogonal=orthogonal)
    (loadings, correlations), (before, earlier) = one_draw(fit), one_draw(three)
    np.testing.assert_allclose(loadings @ correlations @ loadings.T, before @ earlier @ before.T, atol=1e-9)
    is_orthogonal = orthogonal or rotation == "varimax"
    assert np.allclose(correlations, np.eye(3)) == is_orthogonal
    root = np.linalg.cholesky(correlations)

    def criterion(x):
        axes = root + x.reshape(3, 3)
        axes = orthogonal_procrustes(np.eye(3), axes)[0] if is_orthogonal else (axes.T / np.linalg.norm(axes, axis=1)).T
        return CRITERIA[rotation](loadings @ root @ np.linalg.inv(axes))

    assert minimize(criterion, np.zeros(9)).fun == pytest.approx(criterion(np.zeros(9)), abs=1e-4)


def test_another_rotation_equals_a_new_fit(three):
    options = {"rotation": "target", "target": PATTERN}
    refitted = bs.fit(block(ITEMS, 3), data("holzinger"), seed=1, **options)
    np.testing.assert_allclose(three.rotate(**options).loadings().table, refitted.loadings().table, atol=0.002)
    assert refitted.loadings().table.idxmax(axis=1).tolist() == [name for name in PATTERN for _ in range(3)]


@pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")
def test_paths_means_and_shared_loadings_turn_with_the_factors(tmp_path):
    text = f"{block(ITEMS[:6], 2)}\nf1 + f2 ~ ageyr\nx9 ~ f1 + f2"
    rows = with_missing(data("holzinger"), ["x1", "x9"])
    fit = short_fit(bs.Model(text, rows, group="school", group_equal=["loadings", "intercepts"]), 60)
    other, likelihood = fit.rotate("varimax"), fit.analysis.likelihood
    np.testing.assert_allclose(*(likelihood.totals(own.analysis.posterior.flat) for own in (fit, other)))
    assert "f1~~f1[Grant-White]" in fit.summary().index
    other.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bs.load(tmp_path / "fit.nc").summary(), other.summary())
    assert "Standardized loadings" in fit.report().html


@pytest.mark.parametrize(("items", "factors", "deficiency"), [(4, 2, 1), (5, 2, 0), (6, 3, 0), (5, 3, 2), (3, 1, 0)])
def test_the_rotation_is_left_out_of_the_verdict(items, factors, deficiency):
    found = bs.Model(block(ITEMS[:items], factors)).identify()
    assert found.deficiency == deficiency
    assert found.counts.degrees_of_freedom == ((items - factors) ** 2 - items - factors) // 2
    assert ("is a choice" in str(found)) == (factors > 1)
    assert not deficiency or found.redesigns[0].description.startswith("add one more indicator")


def test_the_comparison_finds_three_abilities_and_stops_where_nothing_is_identified():
    found = bs.compare_factors(ITEMS, data("holzinger"), 3, seed=1)
    assert (found.suggested, found.table["parameters"].tolist()) == (3, [27, 35, 42])
    assert "No such data could determine 2 factors" in str(bs.compare_factors(ITEMS[3:7], data("holzinger"), 2, seed=1))


@pytest.mark.slow
def test_ordinal_items_load_where_their_scales_say():
    items = ["N1", "N2", "N3", "N4", "C1", "C2", "C3", "C4"]
    fit = bs.fit(block(items, 2), bs.datasets.big_five().head(400), ordered=True, seed=1)
    assert fit.loadings().table.abs().idxmax(axis=1).tolist() == ["f1"] * 4 + ["f2"] * 4


@pytest.mark.parametrize(
    ("more", "options", "mention"),
    [
        ("x9 ~ f1", {}, "nothing like it for f2"),
        ("x9 ~ 0*f1 + f2", {}, "no rotation keeps"),
        ("f1 ~ f2", {}, "links two factors"),
        ("f1 ~~ 2*f1", {}, "fixes f1~~f1 at 1"),
        ("f1 =~ 0*x1", {}, "rotation='target'"),
        ("f1 =~ a*x1\na > 0", {}, "bounds what efa"),
        ("", {"priors": {"f1=~x1": "normal(1, 1)"}}, "normal around 0"),
        ("", {"priors": {"correlations": "lkj(2)"}}, "follows from the rotation"),
        ("", {"rotation": "promax"}, "There is no rotation"),
        ("", {"rotation": "target", "target": {"f1": ["x1"]}}, "target lacks 'f2'"),
        ("", {"rotation": "target", "target": {"f1": ITEMS[:6], "f2": ["x1"]}}, "too much open"),
        ("", {"group": "school", "group_equal": "regressions", "wiggle": "loadings"}, "wiggle cannot hold"),
    ],
)
def test_what_no_rotation_keeps_is_refused(more, options, mention):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(f"{block(ITEMS[:6], 2)}\n{more}", data("holzinger"), **options)
