"""The rank of models in time, against that of a dense covariance matrix and that of the persons' scores."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs
from bayessem.identification.evaluation import moment_values
from tests.dense_series import dense_covariance, dense_verdict, stable_point

PERSONS = 12  # of each pattern
SCHEDULES = (0, 1), (0, 1, 2), (0, 1, 2, 3), (0, 1, 3), (0, 1, 4, 6), range(9)


def some(rng, lines, share):
    return [line for line in lines if rng.random() < share]


def random_text(rng, is_continuous):
    """Return the lines of level 1 for the columns x, y and z. A factor f may stand in for y, with or without z."""
    measures = rng.choice(["", "f =~ y\ny ~~ y", "f =~ y + z"])
    g = "f" if measures else "y"
    if is_continuous:
        lines = ["change(x) ~ x", f"change({g}) ~ {g}"]
        lines += some(rng, [f"change(x) ~ {g}", f"change({g}) ~ x", "x ~~ x", f"{g} ~ x"], 0.5)
        return [measures, *lines]
    lines = [
        rng.choice(["x ~ lag(x)", "x ~ a*lag(x)"]),
        rng.choice([f"{g} ~ lag({g})", f"{g} ~ a*lag({g})", f"{g} ~ 0*lag({g})"]),
    ]
    lines += some(rng, [f"x ~ lag({g})", f"{g} ~ lag(x)", f"{g} ~ x", f"x ~~ {g}"], 0.6)
    lines += some(rng, ["x ~ lag(x, 2)", "y ~ lag(residual(y))"], 0.25)
    return [measures, *lines]


def random_study(seed):
    """Return a model whose persons are seen in two patterns, with its times and the patterns."""
    rng, is_continuous = np.random.default_rng(seed), seed % 4 == 3
    text = "\n".join(random_text(rng, is_continuous))
    names = [name for name in "xyz" if name != "z" or "z" in text]
    means = [f"{name} ~~ {rng.choice(['', '', '0*'])}{name}" for name in names]
    means += [f"{a} ~~ 0*{b}" for a in names for b in names if a < b]
    times = np.array(SCHEDULES[rng.integers(len(SCHEDULES))], float)
    if is_continuous and rng.random() < 0.5:
        times[1:] += rng.uniform(0, 0.5, len(times) - 1).round(3)
    patterns = rng.random((2, len(times), len(names))) > rng.choice([0, 0.3])
    patterns[0, :2, 0] = patterns[1, :2, 1:] = True  # so that each variable varies within some person
    seen = np.repeat(patterns, PERSONS, axis=0).reshape(-1, len(names))
    frame = pd.DataFrame(rng.normal(size=seen.shape), columns=names)
    is_ordinal = "z" in names and not is_continuous and rng.random() < 0.5
    if is_ordinal:
        frame["z"] = np.digitize(frame["z"], [-0.5, 0.5])
    frame = frame.where(seen).assign(id=np.arange(len(seen)) // len(times), t=np.resize(times, len(seen)))
    syntax = "\n".join(["level: 1", text, "level: 2", *means])
    model = bs.Model(syntax, frame[seen.any(axis=1)], cluster="id", time="t", ordered=["z"] * is_ordinal)
    return model, times, patterns[..., [names.index(name) for name in model.record.table.blocks[0].observed]]


@pytest.mark.parametrize("seed", [*range(32), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(32, 100))])
def test_the_rank_is_that_of_the_dense_covariance_matrix(seed):
    model, times, patterns = random_study(seed)
    table, result = model.record.table, model.identify()
    deficiency, names = dense_verdict(table, times, patterns, np.random.default_rng(seed))
    found = {name for name in result.unidentified if table.parameters[table.rows_by_name[name]].op not in ("~1", "|")}
    assert (result.deficiency, found, result.method) == (deficiency, names, "exact")


@pytest.mark.parametrize("seed", range(12))
def test_the_moments_are_entries_of_the_dense_covariance_matrix(seed):
    model, _, _ = random_study(seed)
    table, observed = model.record.table, model.record.table.blocks[0].observed
    values = table.complete(dict(zip(table.independent, stable_point(table, np.random.default_rng(0)), strict=True)))
    moments = [moment for moment in model.record.draft.null_space.moments if moment.kind == "covariance"]
    for moment, value in zip(moments, moment_values(table, moments, values, np.sqrt), strict=True):
        dense = dense_covariance(table, values, [0, moment.witness.apart or 0]).real
        assert value == pytest.approx(
            dense[1, observed.index(moment.node.name), 0, observed.index(moment.other)], abs=1e-9
        )
