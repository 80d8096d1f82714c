"""Results of series with outcomes that are not normal, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from fixed_fits import fit_at
from scipy.special import ndtr, roots_hermitenorm

import bayessem as bs

STATIONARY = 0.64 / 0.51  # of a process with the autoregression 0.7 and the innovation variance 0.64


def diary(persons=1):
    rng, n = np.random.default_rng(0), 20 * persons
    columns = {name: rng.integers(2, size=n) for name in ("y", "a", "b", "dose")}
    return pd.DataFrame({"person": np.arange(n) // 20, "day": np.arange(n) % 20, "n": rng.poisson(2, n), **columns})


@pytest.mark.parametrize(
    "process",
    [
        "f =~ n\nf ~ 0.7*lag(f)\nf ~~ 0.64*f",
        f"change(n) ~ {np.log(0.7)}*n\nchange(n) ~~ {-2 * np.log(0.7) * STATIONARY}*change(n)",
    ],
)
def test_an_effect_on_a_count_averages_over_the_stationary_process(process):
    model = bs.Model(f"{process}\nn ~ dose", diary(), time="day", family={"n": "poisson"})
    effects = fit_at(model, {"n~dose": 0.4, "n~1": 0.5}).effects("dose", "n")
    expected = np.exp(0.5 + STATIONARY / 2) * np.expm1(0.4)
    assert effects["mean"].iloc[-1] == pytest.approx(expected, rel=0.01)


def test_effects_on_a_chance_average_over_the_persons_own_dynamics():
    text = 'level: 1\ny ~ dose + rv("phi")*lag(residual(y))\nlevel: 2\ny ~~ 0.5*y + 0*phi\nphi ~~ 0.01*phi'
    model = bs.Model(text, diary(3), time="day", cluster="person", ordered=["y"])
    fit = fit_at(model, {"y~dose[1]": 0.8, "y|t1[1]": 0.3, "phi~1[2]": 0.5})
    axis, weights = roots_hermitenorm(5)
    sds = np.sqrt(0.5 + 1 / (1 - (0.5 + 0.1 * axis) ** 2))
    expected = np.average(ndtr(0.5 / sds) - ndtr(-0.3 / sds), weights=weights)
    assert fit.effects("dose", "y")["mean"].iloc[-1] == pytest.approx(expected, abs=0.002)


def test_a_lagged_latent_response_is_held_around_its_mean():
    fit = fit_at(bs.Model("y ~ lag(y)", diary(), time="day", ordered=["y"]), {"y~lag(y)": 0.6, "y|t1": 0.3})
    effects = fit.effects(contrast=(0, 1))
    assert effects["mean"].iloc[-1] == pytest.approx(ndtr(0.3) - ndtr(-0.3))


def test_item_parameters_are_in_stationary_sds_of_the_factor():
    model = bs.Model("f =~ a + b\nf ~ 0.7*lag(f)\nf ~~ 0.64*f", diary(), time="day", ordered=["a", "b"])
    items = fit_at(model, {"f=~b": 1.5, "a|t1": 0.0, "b|t1": 0.6}).item_parameters()["mean"]
    assert items["f=~b: discrimination"] == pytest.approx(1.5 * STATIONARY**0.5)
    assert items["f=~b: difficulty"] == pytest.approx(0.4 / STATIONARY**0.5)


@pytest.mark.parametrize(
    "options", [{"ordered": ["y"]}, {"ordered": ["y"], "link": "logit"}, {"family": {"y": "poisson"}}]
)
def test_a_lagged_predictor_on_a_links_scale_has_the_prior_of_a_shifted_column(options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=401)
    y = rng.poisson(np.exp(1.5 * x[:-1])) if "family" in options else 1 * (5 * x[:-1] > rng.normal(size=400))
    frame = pd.DataFrame({"day": np.arange(400), "x": 100 * x[1:], "shifted": 100 * x[:-1], "y": y})

    def prior_sd(predictor, **time):
        parameters = bs.Model(f"y ~ {predictor}", frame, **options, **time).parameters.set_index("name")
        return float(parameters["prior"][f"y~{predictor}"].removeprefix("normal(0, ").removesuffix(")"))

    assert prior_sd("lag(x)", time="day") == pytest.approx(prior_sd("shifted"), rel=0.05)
