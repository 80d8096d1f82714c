"""The closed forms of latent classes and their two kernels, against the general evaluator in each class."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_expit, logsumexp

import bayessem as bs
from bayessem.sampling.target import likelihood_alone
from bayessem.spec.description.values import completed, generic_values

WAVES = "i =~ 1*y0 + 1*y1 + 1*y2 + 1*y3 + 1*y4 + 1*y5\ns =~ 0*y0 + 1*y1 + 2*y2 + 3*y3 + 4*y4 + 5*y5"
ORDINAL = "u0 + u1 + u2 + u3 | t1 + t2"
# The text, the options, the share of values that are missing, and the kernels that should serve.
MODELS = {
    "items": (ORDINAL, {"classes": 3, "link": "logit"}, 0.2, {"item_mixture"}),
    "two_tables": (f"{ORDINAL}\nclass ~ x", {"classes": 9}, 0.0, {"item_mixture"}),
    "nominal": (
        "u0 + u1 + u2 ~ 1",
        {"classes": 3, "family": dict.fromkeys(["u0", "u1", "u2"], "nominal")},
        0.1,
        {"item_mixture"},
    ),
    "items_and_numbers": (f"{ORDINAL}\ny0 ~ c(a, b, c, d, e)*x", {"classes": 5}, 0.1, {"item_mixture"}),
    "one_item": ("u0 | t1 + t2\ny0 + y1 + y2 ~ 1", {"classes": 2}, 0.1, set()),
    "profiles": ("y0 + y1 ~ x\ny2 ~ 1\ny2 ~~ c(NA, NA)*y2", {"classes": 2}, 0.2, set()),
    "rare_patterns": (WAVES, {"classes": 2, "growth": True, "group_partial": "s ~~ s"}, 0.2, set()),
}


def model_of(name):
    text, options, missing, _ = MODELS[name]
    rng = np.random.default_rng(1)
    columns = {f"y{k}": rng.normal(size=203) for k in range(6)} | {f"u{k}": rng.integers(0, 3, 203) for k in range(4)}
    rows = pd.DataFrame(columns)
    rows = rows.mask(rng.random(rows.shape) < missing).assign(x=rng.normal(size=203))
    return bs.Model(text, rows, **options)


def study(name):
    record = model_of(name).record
    values = np.array(generic_values(record.table))
    for thresholds in record.table.threshold_rows.values():
        values[thresholds] = np.sort(values[thresholds]) + np.linspace(-1, 0, len(thresholds))
    return record, values


@pytest.mark.parametrize("name", MODELS)
def test_the_density_and_its_gradient_are_the_general_evaluators(name):
    record, values = study(name)
    table, likelihood = record.table, record.likelihood
    general, rows = replace(likelihood, choose_fast_path=None), list(table.independent)
    parts = likelihood.kernel_parts(values)
    assert {part.kernel.__name__ for part in parts} == {"mixture", *MODELS[name][3]}

    direction = np.zeros(len(values))
    direction[rows] = np.random.default_rng(2).normal(size=len(rows))
    along = completed(table, values[:, None] + direction[:, None] * np.array([0, -1e-5, 1e-5]))
    total, below, above = general.totals(along)
    (of_kernels,), (gradient,) = likelihood_alone(table, parts).evaluate(values[None, rows])
    assert [of_kernels, likelihood.total(values)] == pytest.approx([total, total], rel=1e-9)
    assert gradient @ direction[rows] == pytest.approx((above - below) / 2e-5, rel=1e-5)

    scores = likelihood.scores(likelihood.layouts[0], likelihood.data.cases[0], values[:, None], table.free)[0]
    np.testing.assert_allclose(scores.sum(axis=0) @ table.jacobian[list(table.free)], gradient, rtol=1e-3, atol=1e-3)


def test_a_product_of_very_many_small_probabilities_does_not_underflow():
    rng = np.random.default_rng(3)
    answers, cuts = rng.integers(0, 2, (40, 100)), rng.choice([-18.0, 18.0], 100)[:, None] * [1, -1, 1, -1]
    rows = pd.DataFrame(answers).add_prefix("u")
    record = bs.Model(" + ".join(rows) + " | t1", rows, classes=4, link="logit").record
    given = {f"u{item}|t1[{k + 1}]": cuts[item, k] for item in range(100) for k in range(4)}
    point = np.array([[given.get(record.table.parameters[row].name, 0.0) for row in record.table.independent]])
    parts = record.likelihood.kernel_parts(np.array(generic_values(record.table)))
    by_class = answers @ log_expit(-cuts) + (1 - answers) @ log_expit(cuts) + np.log(0.25)
    assert by_class.max(axis=1).min() < -800
    assert parts[0].kernel.__name__ == "item_mixture"
    assert likelihood_alone(record.table, parts).evaluate(point)[0] == pytest.approx(logsumexp(by_class, axis=1).sum())
