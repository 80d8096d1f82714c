"""The default prior of the classes' log odds, where a latent predictor takes a far mean from its causes."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import softmax

import bayessem as bs
from bayessem.sampling.parameterization import Parameterization
from bayessem.sampling.target import Density
from bayessem.studies.prior_draws import prior_draws

FACTOR = "f =~ v1 + v2 + v3\nf ~ year\n"
MODELS = {
    "factor": (FACTOR + "class =~ y1 + y2\nclass ~ f + x", {"classes": 3}),
    "transitions": (FACTOR + "c1 =~ y1\nc2 =~ y2\nc1 ~ f\nc2 ~ c1 + f", {"classes": {"c1": 3, "c2": 2}}),
    "moderated": (FACTOR + "c1 =~ y1\nc2 =~ y2\nc2 ~ c1:f", {"classes": {"c1": 2, "c2": 3}}),
    "latent_response": ("m ~ year\nclass =~ y1 + y2\nclass ~ m", {"classes": 3, "ordered": ["m"]}),
}


def model(name, origin):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.normal(size=(80, 7)), columns=["v1", "v2", "v3", "y1", "y2", "x", "year"])
    rows = rows.assign(**{v: rows[v] + rows["year"] for v in ("v1", "v2", "v3")}, m=rows["x"] + rows["year"] > 0)
    text, options = MODELS[name]
    return bs.Model(text, rows.assign(year=rows["year"] - rows["year"].mean() + origin), **options)


@pytest.mark.parametrize("name", MODELS)
def test_the_prior_of_the_shares_does_not_depend_on_the_origin_of_a_year(name):
    def shares(origin):
        spec = model(name, origin).record.spec
        values = prior_draws(spec, 20, np.random.default_rng(2))
        return np.array([spec.table.on_arrays(spec.table.expression(share), values) for share in spec.table.shares])

    assert shares(2010) == pytest.approx(shares(0), abs=1e-4)


def test_no_class_is_special_at_the_factors_mean():
    spec = model("factor", 2010).record.spec
    values = prior_draws(spec, 4000, np.random.default_rng(2))
    draws = {name: values[row] for name, row in spec.table.rows_by_name.items()}
    at = {"1": 1, "f": draws["f~year[1]"] * 2010}
    chances = softmax([sum(draws[f"class~{name}[{k}]"] * x for name, x in at.items()) for k in (1, 2, 3)], axis=0)
    assert chances.mean(axis=1) == pytest.approx([1 / 3] * 3, abs=0.02)
    assert np.median(chances.max(axis=0)) < 0.7


def test_the_samplers_coordinates_follow_the_factors_mean():
    """So the posterior has no curved ridge, along which the intercepts would trade off against a product of slopes."""
    near, far = (model("transitions", origin).record.spec for origin in (0, 2010))
    points = np.random.default_rng(3).normal(0, 0.3, (len(near.table.independent), 3))
    shares = [
        spec.table.on_arrays(
            spec.table.expression("share(c2)[1]"), Density(spec, [], Parameterization()).values.run(points)
        )
        for spec in (near, far)
    ]
    assert shares[1] == pytest.approx(shares[0], abs=1e-4)


@pytest.mark.slow
def test_the_pymc_model_has_the_same_prior():
    built = model("transitions", 2010)
    spec, graph = built.record.spec, built.to_pymc()
    values, memberships = pm.draw([graph["regressions"], graph["memberships"]], 400, random_seed=1, mode="FAST_COMPILE")
    draws = dict(zip(graph.coords[graph.named_vars_to_dims["memberships"][0]], memberships.T, strict=True))
    for k in (1, 2):
        at_mean = draws[f"c1~1[{k}]"] + draws[f"c1~f[{k}]"] * values[:, 0] * 2010
        assert at_mean.std() == pytest.approx(
            spec.priors[spec.table.rows_by_name["c1~1[1]"]].prior.arguments[1], rel=0.15
        )
