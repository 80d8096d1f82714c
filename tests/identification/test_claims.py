"""Implications and instruments."""

import random

import numpy as np
import pytest
from helpers import ABILITIES, CASES, build, read_json, short_fit
from random_models import factor_model, path_model
from scipy.stats import norm

import bayessem as bs
from bayessem.identification.implications import implications_of
from bayessem.posterior.checking.implications import conjugate_draws, moments_of
from bayessem.spec.description.values import generic_values

GROWTH = "i =~ 1*t1 + 1*t2 + 1*t3 + 1*t4; s =~ 0*t1 + 1*t2 + 2*t3 + 3*t4"


@pytest.mark.parametrize(
    ("text", "options", "kinds"),
    [
        ("m ~ x; y ~ m", {}, {"partial correlation": 1}),
        (ABILITIES, {}, {"tetrad": 24}),
        (f"{ABILITIES}\nvisual =~ x9\nspeed =~ x10", {}, {"tetrad": 26, "instrument": 5}),
        ("b ~ a; c ~ b + a; d ~ c; b ~~ d", {}, {"instrument": 1}),  # Verma's constraint
        (f"{GROWTH}; i + s ~ x", {"growth": True}, {"equality": 7}),
        ("y ~ b*x + b*z", {"group": "g", "group_equal": "intercepts"}, {"equality": 4}),
        ("m ~ x; y ~ m + x", {}, {}),
    ],
)
def test_the_list_has_a_claim_for_each_degree_of_freedom(text, options, kinds):
    found = bs.Model(text, **options).implications()
    assert set(found.table["kind"]) == set(kinds)
    assert (len(found.table), found.degrees_of_freedom, found.unlisted) == (*[sum(kinds.values())] * 2, 0)


@pytest.mark.slow
def test_each_claim_holds_on_simulated_data():
    rng, scores, kinds = random.Random(7), [], set()
    for make in [path_model, factor_model] * 60:
        try:
            model = bs.Model(make(rng))
            table = model.record.table
            values = dict(zip((p.name for p in table.parameters), generic_values(table), strict=True))
            record = bs.Model(model.syntax, model.simulate(3000, values, seed=len(scores))).record
        except bs.BayesSEMError:
            continue
        claims, independent = implications_of(record.draft.null_space)
        assert independent <= record.draft.null_space.degrees_of_freedom, model.syntax
        draws = conjugate_draws(record.table, record.sample, np.random.default_rng(0))
        moments = moments_of(record.table, record.sample, draws, 2000)
        sizes = [moments.size_of(claim) for claim in claims]
        scores += [own.mean() / own.std() for own in sizes]
        kinds |= {claim.kind for claim in claims}
    assert kinds == {"partial correlation", "tetrad", "instrument", "equality"} and len(scores) > 500
    assert np.abs(scores).max() < 4.5 and 0.8 < np.std(scores) < 1.15


def information_in_categories(rows, cuts):
    """Return the share of the information on z's mean, given m and y, that is left once z is cut."""
    predictors = np.column_stack([np.ones(len(rows)), rows[["m", "y"]]])
    means = predictors @ np.linalg.lstsq(predictors, rows["z"])[0]
    edges = (np.array([-np.inf, *cuts, np.inf]) - means[:, None]) / (rows["z"] - means).std()
    return (np.diff(norm.pdf(edges)) ** 2 / np.diff(norm.cdf(edges))).sum(axis=1).mean()


@pytest.mark.parametrize("design", ["complete", "missing", "ordinal", "published"])
def test_the_worst_claim_gives_the_misfit_an_address(design):
    text = "m ~ x; y ~ m; z ~ y"
    rows = bs.Model(f"{text} + b*m; y ~~ 0*z").simulate(1500, {"b": 0.4}, seed=1)
    given = {
        "complete": {"data": rows},
        "missing": {"data": rows.assign(y=rows["y"].mask((rows["m"] > 0.8) & (rows["x"] > 0)))},
        "ordinal": {"data": rows.assign(z=np.digitize(rows["z"], [-0.7, 0, 0.7])), "ordered": "z"},
        "published": {"sample_cov": rows.cov(), "n": len(rows)},
    }[design]
    table = bs.fit(text, seed=1, **given).implications().table
    assert table.index[0] == "m and z are uncorrelated, given y"
    precision = np.linalg.inv(rows[["m", "z", "y"]].cov())
    partial = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    assert table["mean"].iloc[0] == pytest.approx(partial, abs=0.003 if design in ("complete", "published") else 0.03)
    kept = information_in_categories(rows, [-0.7, 0, 0.7]) if design == "ordinal" else 1.0
    assert table["sd"].iloc[0] == pytest.approx((1 - partial**2) / np.sqrt(1500 * kept), rel=0.15)


@pytest.mark.parametrize("cuts", [[0.3], [-1.5, -0.5, 0.5, 1.5]])
@pytest.mark.slow
def test_the_claims_of_a_true_ordinal_model_have_standard_normal_sizes(cuts):
    text = "\n".join(f"f{k} =~ a{k} + b{k} + c{k} + d{k}" for k in range(3)) + "\nf0 + f1 + f2 ~ x"
    scores = []
    for seed in range(6):
        rows = bs.Model(text).simulate(600, seed=seed)
        items = (
            rows.drop(columns="x")
            .apply(np.digitize, bins=cuts)
            .mask(np.random.default_rng(seed).random((600, 12)) < 0.05)
        )
        fit = short_fit(bs.Model(text, items.assign(x=rows["x"]), ordered=list(items)))
        scores += fit.implications().table["z"].tolist()
    assert len(scores) == 6 * 60 and 0.8 < np.std(scores) < 1.15


def test_each_level_has_its_claims():
    text = "level: 1\n m ~ x\n y ~ m\nlevel: 2\n m ~~ 0*y"
    rows = bs.Model(text.replace("0*y", "0.6*y"), cluster="c").simulate(1500, seed=1)
    table = bs.fit(text, rows, cluster="c", seed=1).implications().table
    assert list(table.index) == ["m and y are uncorrelated [2]", "y and x are uncorrelated, given m [1]"]
    assert table["z"].iloc[0] > 5 > 3 > abs(table["z"].iloc[1])


def test_a_pair_that_is_never_observed_together_makes_no_claim(holzinger):
    holzinger.loc[:150, "x1"] = holzinger.loc[151:, "x2"] = np.nan
    found = bs.Model("f =~ x1 + x2 + x3 + x4", holzinger).implications()
    assert list(found.table.index) == ["cor(x1, x3) × cor(x2, x4) equals cor(x1, x4) × cor(x2, x3)"]


def test_the_limit_is_stated():
    with pytest.raises(bs.BayesSEMError, match=r"limit of implications\(\) is 50"):
        bs.Model("f =~ " + " + ".join(f"v{k}" for k in range(51))).implications()


def test_dagitty_separates_the_same_pairs_by_the_same_sets():
    for case in read_json("dagitty.json"):
        claims, _ = implications_of(bs.Model(case["syntax"]).record.draft.null_space)
        ours = [c for c in claims if c.kind == "partial correlation"]
        theirs = {(frozenset(own["pair"]), frozenset(own["given"])) for own in case["independences"]}
        found = {(frozenset((c.left.outcome, c.right.outcome)), frozenset(c.left.predictors)) for c in ours}
        assert found <= theirs and {pair for pair, _ in found} == {pair for pair, _ in theirs}, case["syntax"]


def test_the_instruments_are_bollens():
    found = build(CASES["sem_democracy"]).instruments()["instruments"].map(set)
    assert found["dem60 ~ ind60"] == {"x2", "x3"}
    assert found["dem65 ~ ind60 + dem60"] == {"x2", "x3", "y2", "y3", "y4"}
    assert found["y2 ~ dem60"] == {"x1", "x2", "x3", "y3", "y7", "y8"}


def test_strength_is_the_first_stages_f(holzinger):
    text = "x4 ~ x7 + x8 + x1; x5 ~ x4 + x1; x4 ~~ x5"
    found = bs.Model(text, holzinger).instruments().loc["x5 ~ x4 + x1"]

    def squares(*names):
        design = np.column_stack([np.ones(301), holzinger[list(names)]])
        return np.linalg.lstsq(design, holzinger["x4"])[1][0]

    short, long = squares("x1"), squares("x1", "x7", "x8")
    assert [found["r_squared"], found["f"]] == pytest.approx([1 - long / short, (short - long) / 2 / (long / 297)])
    assert (found["spare"], found["note"]) == (1, "weak")
