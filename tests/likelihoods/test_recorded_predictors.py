"""The fast path for classes whose predictors have a model, against the general evaluator on all the cases."""

import numpy as np
import pytest
from test_transition_path import ITEMS, STEPS, THREE, WAVES, assert_as_the_general_evaluator, random_rows

import bayessem as bs
from bayessem.likelihoods.quadrature.parts import Measurement
from bayessem.likelihoods.recorded_predictors.fast_path import RecordedPredictorsPath
from bayessem.sampling.parameterization import Parameterization
from bayessem.sampling.target import Density


def model(text, **options):
    """`y` and `v` have gaps at random. Each other predictor has gaps in rows of its own, and `late` in one group."""
    rows, rng = random_rows(96), np.random.default_rng(4)
    rows = rows.assign(skewed=rng.lognormal(size=96) ** 1.5, arm=rng.choice(["p", "q", "r"], 96), late=rows["y3"])
    rows = rows.assign(dummy=rng.integers(2, size=96) * 1.0, late=rows["late"].where(rows["g"] == 1, rows["x"]))
    rows = rows.assign(**{name: rows[name].mask(rows.index % 16 == k) for k, name in enumerate(["skewed", "arm"])})
    return bs.Model(text, rows.assign(dummy=rows["dummy"].mask(rows.index % 8 == 2)), **{"classes": 2} | options)


WEIGHTED = {"sampling_weights": "weight"}
PREDICTOR_MODELS = {
    "items": lambda: model("class =~ a1 + b1\nclass ~ v1 + dummy + w", ordered=["a1", "b1"], **WEIGHTED),
    "direct_effects_and_a_product": lambda: model("y1 + y2 ~ v1 + w\nclass ~ v1 + w + v1:w"),
    "gaps_in_one_group": lambda: model("y1 + y2 ~ 1\nclass ~ late", group="g", **WEIGHTED),
    "complete_mediator": lambda: model("y1 + y2 ~ 1\nw ~ x\nclass ~ w"),
    "factor_mixture": lambda: model("f =~ a1 + a2 + b1\nclass ~ dummy", ordered=["a1", "a2", "b1"]),
    "transitions": lambda: model(WAVES + STEPS + "c1 ~ skewed\nc3 ~ c2:dummy", classes=THREE, **ITEMS),
    "stayers": lambda: model(WAVES + STEPS + "c2 ~ arm", classes=THREE, stayers=True, **ITEMS),
}


@pytest.mark.parametrize("name", PREDICTOR_MODELS)
def test_the_density_and_its_gradient_are_those_of_all_cases_on_the_tape(name):
    record = PREDICTOR_MODELS[name]().record
    assert isinstance(record.likelihood.fast_path, RecordedPredictorsPath)
    assert_as_the_general_evaluator(record, 0.02 if name == "factor_mixture" else 2e-4)


def test_the_rules_for_the_complete_cases_can_be_measured():
    record = PREDICTOR_MODELS["factor_mixture"]().record
    points = np.random.default_rng(3).normal(0, 0.1, (len(record.table.independent), 4))
    draws = Density(record.spec, [], Parameterization()).values.run(points)
    measurement = Measurement.at(record.table, record.likelihood.kernel_parts(draws[:, 0]), draws)
    assert 0 < measurement.error < 0.05
    assert [each.variables for each in measurement.record().treatments if each.method == "quadrature"] == [("f",)]


@pytest.mark.parametrize(
    "text",
    [
        "y1 ~ 1\nf =~ v1 + v2 + v3\nclass ~ f",
        "y1 ~ 1\nv1 ~ b*x\nclass ~ v1\ny2 ~ b*x",  # the predictor's model shares a parameter with the classes'
    ],
)
def test_it_declines_a_predictor_that_is_latent_or_tied(text):
    assert model(text).record.likelihood.fast_path is None
