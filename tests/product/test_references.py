"""Against lavaan's and blavaan's answers."""

import re
from contextlib import nullcontext
from itertools import product

import numpy as np
import pytest
from helpers import CASES, REFERENCES, assert_lavaans_table, build, name_in, read_json

import bayessem as bs


def marked(names, is_slow):
    return [pytest.param(name, marks=[pytest.mark.slow] * is_slow(name)) for name in names]


@pytest.mark.parametrize("name", CASES)
def test_parameters_and_likelihood_are_lavaans(name):
    case, model = CASES[name], build(CASES[name])
    ours = model.parameters.set_index("name")
    rows = [(name_in(model, row), row) for row in case["parameters"] if row["op"] != "~*~"]
    assert set(ours.index[ours["free"]]) == {name for name, row in rows if row["free"]}
    for name, row in rows:
        if not row["free"]:
            assert (ours.at[name, "value"] if name else 0) == pytest.approx(row["est"])
    if case["loglik"] is not None:
        values = {name: row["est"] for name, row in rows if row["free"]}
        assert model.loglik(values) == pytest.approx(case["loglik"], abs=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_degrees_of_freedom_are_lavaans(name):
    found = build(CASES[name]).identify()
    assert found.identified
    assert found.n_moments - found.n_free == CASES[name]["df"]


@pytest.mark.slow
def test_random_models_have_lavaans_table(holzinger):
    compared = 0
    for case in read_json("tables.json"):
        options = case["options"] or {}
        if options.get("effect_coding") and "means" in options.get("group_equal", []):
            continue  # lavaan frees the first group's means and leaves the others at 0, so they are not equal
        try:
            table = bs.Model(case["syntax"], holzinger, **options).record.spec.table
        except bs.BayesSEMError as error:
            assert "no variance" in str(error)  # lavaan lets a constant covary
            continue
        assert_lavaans_table(table, case)
        compared += 1
    assert compared > 250


@pytest.mark.parametrize("case", read_json("errors.json"), ids=lambda case: case["name"])
def test_mistakes_are_named(case):
    with pytest.raises(bs.BayesSEMError) as refusal:
        build(case)
    assert [word for word in case["must_mention"] if word not in str(refusal.value)] == []


def mirror_images(rows):
    latents = sorted({row["lhs"] for row in rows if row["op"] == "=~"})
    for signs in product((1, -1), repeat=len(latents)):
        sign = dict(zip(latents, signs, strict=True))
        flips = [(row, sign.get(row["lhs"], 1) * sign.get(row["rhs"], 1)) for row in rows]
        if all(row["free"] or flip == 1 or row["est"] == 0 for row, flip in flips):
            yield np.array([flip * row["est"] for row, flip in flips if row["free"]])


@pytest.mark.parametrize("name", marked(CASES, lambda name: CASES[name]["needs"] == "ordinal"))
def test_default_fit_is_near_lavaans_estimates(name):
    case, model = CASES[name], build(CASES[name])
    fit = model.fit(seed=1)
    assert fit.converged
    rows = [row for row in case["parameters"] if row["free"]]
    draws = np.array([fit.draws(name_in(model, row)).ravel() for row in rows])
    assert len(np.unique(draws.round(8), axis=0)) == case["n_free"]
    for left, op, right in re.findall(r"(\S.*?) (==|<|>) (.+)", case["syntax"]):
        gap = fit.draws(f"{left} - ({right})")
        assert {"==": np.abs(gap), "<": gap, ">": -gap}[op].max() < 1e-6
    low, median, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=1)
    spread, errors = (high - low) / 1.349, np.array([row["se"] for row in rows])
    estimates = min(mirror_images(case["parameters"]), key=lambda values: np.abs(values - median).sum())
    reach = 3.0 if case["needs"] == "ordinal" else 1.5  # lavaan's ordinal fit is not maximum likelihood
    varies = errors > 1e-6
    assert (np.abs(median - estimates) <= reach * np.maximum(spread, errors))[varies].all()
    assert ((spread >= 0.4 * errors) & (spread <= 2.5 * errors))[varies].all()
    for row in case["defined"]:
        low, median, high = np.nanquantile(fit.draws(row["name"]), [0.25, 0.5, 0.75])
        assert abs(abs(median) - abs(row["est"])) <= reach * (high - low) / 1.349 + 1e-6
    assert (fit.summary()["status"] == "identified").all()


@pytest.mark.parametrize("path", sorted(REFERENCES.glob("posteriors/*.json")), ids=lambda path: path.stem)
def test_posterior_is_blavaans(path):
    case = read_json(path)
    model = build(case, priors=case["priors"])
    with pytest.warns(bs.BayesSEMWarning, match="A prior has pulled") if path.stem == "informative" else nullcontext():
        summary = model.fit(draws=4000, seed=1).summary()
    for row in case["parameters"]:
        ours = summary.loc[name_in(model, row)]
        noise = np.hypot(row["mcse"], ours["sd"] / np.sqrt(max(ours["ess_bulk"], 400)))
        assert abs(ours["mean"] - row["mean"]) <= 4.5 * noise, ours.name
        assert 0.85 <= ours["sd"] / row["sd"] <= 1.18, ours.name


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cfa_three_factors", "sem_democracy"])
def test_a_hundred_seeds_converge_to_one_mode(name):
    model = build(CASES[name])
    summaries = [model.fit(seed=seed).summary() for seed in range(100)]  # one that did not converge would warn
    means = np.array([summary["mean"] for summary in summaries])
    assert (np.abs(means - means.mean(axis=0)) < 0.15 * summaries[0]["sd"].to_numpy()).all()
