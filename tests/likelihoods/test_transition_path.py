"""The fast path for chains of classes: its density and its gradient, against the general evaluator's."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.transitions.fast_path import TransitionPath
from bayessem.sampling.parameterization import Parameterization
from bayessem.sampling.target import Density, as_it_is

ITEMS = {"ordered": ["a1", "b1", "a2", "b2", "a3", "b3"]}
THREE = {"c1": 2, "c2": 2, "c3": 2}
WAVES = "c1 =~ a1 + b1\nc2 =~ a2 + b2\nc3 =~ a3 + b3\n"
NORMAL = "c1 =~ y1 + v1\nc2 =~ y2 + v2\nc3 =~ y3 + v3\n"
STEPS = "c2 ~ c1\nc3 ~ c2\n"
CHAIN = "c =~ a1 + b1 + y1\nc ~ lag(c):x\nfirst(c) ~ w"
LONG = {"classes": {"c": 3}, "time": "t", "ordered": ["a1", "b1"]}


def random_rows(n):
    rng = np.random.default_rng(1)
    columns = {f"{name}{t}": rng.integers(count, size=n) for name, count in (("a", 2), ("b", 3)) for t in "123"}
    columns |= {f"{name}{t}": rng.normal(size=n) for name in "yv" for t in "123"}
    frame = pd.DataFrame(columns).astype(float).mask(rng.random((n, len(columns))) < 0.1)
    return frame.assign(x=rng.normal(size=n), w=rng.normal(5, size=n), g=np.arange(n) % 2, weight=rng.gamma(4, size=n))


def wide(text, **options):
    return bs.Model(text, random_rows(70), **{"classes": THREE} | options)


def long(lengths, text=CHAIN, **options):
    persons = np.repeat(np.arange(len(lengths)), lengths)
    times = np.random.default_rng(2).choice([1, 2], len(persons), p=[0.8, 0.2]).cumsum()
    return bs.Model(text, random_rows(len(persons)).assign(id=persons, t=times), cluster="id", **LONG | options)


TRANSITION_MODELS = {
    "unequal_classes": lambda: wide(
        WAVES + "c1 ~ x\nc2 ~ c1:x + w\nc3 ~ c2", classes={"c1": 3, "c2": 2, "c3": 4}, link="logit", **ITEMS
    ),
    "stayers_in_weighted_groups": lambda: wide(
        WAVES + STEPS + "c3 ~ x", stayers=True, invariant=True, group="g", sampling_weights="weight", **ITEMS
    ),
    "related_normal_indicators": lambda: wide(NORMAL + STEPS + "y2 ~~ v2\nv3 ~ x\nw ~ x", free_variances=True),
    "nominal_and_unrelated_waves": lambda: wide(WAVES + "c3 ~ c2", family=dict.fromkeys(ITEMS["ordered"], "nominal")),
    "trait": lambda: wide(
        "c1 =~ a1 + y1\nc2 =~ a2 + y2\nc3 =~ a3 + y3\n" + STEPS + "f =~ a1 + a2 + a3 + y1 + y2 + y3",
        ordered=["a1", "a2", "a3"],
        sampling_weights="weight",
    ),
    "persons": lambda: long(np.arange(20) % 7 + 1, stayers=True),
    "kinds_of_persons": lambda: long([4] * 9, CHAIN + "\nc ~ kind:x", classes={"c": 2, "kind": 3}),
    "pieces": lambda: long([400, 1, 70]),
}


def assert_as_the_general_evaluator(record, tolerance):
    point = np.random.default_rng(3).normal(0, 0.3, len(record.table.independent))
    near = Density(record.spec, [], Parameterization()).values.run(point)
    densities = (
        Density(record.spec, likelihood.kernel_parts(near), Parameterization(), flat=True)
        for likelihood in (record.likelihood, Likelihood(record.table, record.sample))
    )
    (value, gradient), (expected, expected_gradient) = (as_it_is(each).evaluate(point[None]) for each in densities)
    assert value == pytest.approx(expected, abs=tolerance)
    assert gradient == pytest.approx(expected_gradient, abs=10 * tolerance)


@pytest.mark.parametrize("name", TRANSITION_MODELS)
def test_the_density_and_its_gradient_are_the_general_evaluators(name):
    record = TRANSITION_MODELS[name]().record
    assert isinstance(record.likelihood.fast_path, TransitionPath)
    assert_as_the_general_evaluator(record, 1e-6 if record.likelihood.is_exact else 0.02)


def test_a_few_long_series_are_cut_into_pieces():
    def longest_run(lengths):
        return long(lengths).record.likelihood.fast_path._groups[0]._laid_out[0].longest

    assert longest_run([400, 1, 70]) == 64 < longest_run([100] * 16)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (WAVES + STEPS + "c3 ~ c1", ITEMS),
        (WAVES + STEPS + "a1 ~ x", ITEMS),
        (WAVES + STEPS + "mover ~ x", ITEMS | {"stayers": True}),
        (NORMAL + STEPS + "y1 ~~ y2", {}),
        (WAVES + STEPS, {"family": dict.fromkeys(ITEMS["ordered"], "poisson")}),
        (WAVES + STEPS + "f =~ y1 + y2 + y3\nc2 ~ f", ITEMS),
        (WAVES + STEPS + "f =~ a1 + a2 + a3\nf ~ x", ITEMS),
    ],
)
def test_it_declines_what_is_no_such_chain(text, options):
    assert wide(text, **options).record.likelihood.fast_path is None
