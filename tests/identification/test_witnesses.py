"""Verdicts on models with levels, random coefficients and products, against the rank of the units' scores.

Along a flat direction every unit's score is zero, whatever its data. So the scores, which come from the likelihood and
not from any moments, have the rank of the Fisher information.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import bayessem as bs
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.spec.description.values import generic_values

FLAT = 0.01  # of the scaled scores' singular values: quadrature leaves flat ones up to 0.001, and others are over 0.05


def rows(times=(0, 1, 2, 3), rooms=1, schools=60):
    """Return arbitrary columns: t is the time, a to y vary by row, u and w by room, and z by school."""
    rng, size = np.random.default_rng(1), len(times)
    room = np.arange(schools * rooms * size) // size
    school = room // rooms
    shared = rng.normal(size=room.max() + 1)[room] + rng.normal(size=schools)[school]
    frame = pd.DataFrame({name: 0.5 * shared + rng.normal(size=len(room)) for name in "abcmxy"})
    by_room = {name: rng.normal(size=room.max() + 1)[room] for name in "uw"}
    frame = frame.assign(room=room, school=school, t=np.resize(times, len(room)), **by_room)
    frame = frame.assign(z=rng.normal(size=schools)[school], gaps=frame["x"].mask(rng.random(len(room)) < 0.2))
    binary = {f"{name}01": 1 * (frame[name] > 0) for name in "muwxy"}
    binary["gaps01"] = binary["m01"].mask(frame["gaps"].isna())
    frame["count1"] = rng.poisson(np.exp(0.5 * shared))
    return frame.assign(**binary, y012=np.digitize(frame["y"], [-0.5, 0.5]), count=rng.poisson(2, room.max() + 1)[room])


class Case(NamedTuple):
    levels: list[str]
    deficiency: int
    method: str = "exact"
    cause: str | None = None
    design: Mapping = MappingProxyType({})
    options: Mapping = MappingProxyType({})

    def model(self, text=None):
        levels = "\n".join(f"level: {k}\n{level}" for k, level in enumerate(self.levels, 1))
        cluster = {"cluster": ["room", "school"][: len(self.levels) - 1]} if self.levels[1:] else {}
        return bs.Model(text or (levels if cluster else self.levels[0]), rows(**self.design), **cluster, **self.options)


SLOPE_OF_TIME, PAIRS, NESTED = ['y ~ rv("s")*t', "y ~~ s"], {"times": (0, 1)}, {"times": (0, 1, 2), "rooms": 3}
LOGITS = {"ordered": ["u01", "w01"], "link": "logit"}
CASES = {
    "slope, four occasions": Case(SLOPE_OF_TIME, 0),
    "slope, two occasions": Case(SLOPE_OF_TIME, 1, cause="small clusters", design=PAIRS),
    "quadratic slopes, three occasions": Case(
        ['y ~ rv("s")*t + rv("q")*t:t', "y ~~ s"], 1, cause="small clusters", design={"times": (0, 1, 2)}
    ),
    "slope of a binary outcome": Case(['y01 ~ rv("s")*t', "y01 ~~ s"], 0, options={"ordered": "y01"}),
    "slope of a binary outcome, two occasions": Case(
        ['y01 ~ rv("s")*t', "y01 ~~ s"], 2, cause="small clusters", design=PAIRS, options={"ordered": "y01"}
    ),
    "slope of the within part": Case(['y ~ rv("s")*x', "y ~ x"], 0),
    "slope of the whole": Case(['y ~ rv("s")*whole(x)', "y ~ x"], 0),
    "slope of an incomplete predictor": Case(['y ~ rv("s")*gaps', "y ~~ s"], 0),
    "slope of a confounded predictor": Case(['y ~ rv("s")*x\ny ~~ x', "y ~~ s"], 1, "lower bound", "confounding"),
    "slope of a factor with no scale": Case(
        ['f =~ NA*a + b + c\ny ~ rv("s")*f', "y ~~ s"], 1, "lower bound", "no scale"
    ),
    "slope at level 2": Case(["y ~~ y", 'y ~ rv("s")*w', "y ~~ s"], 0, design=NESTED),
    "slope of a slope": Case(['y ~ rv("s")*t', 's ~ rv("r")*w', "y ~~ r + s"], 0, design=NESTED),
    "random variance": Case(['y ~~ rv("v")*y', "y ~~ v"], 0),
    "random variance, two rows": Case(['y ~~ rv("v")*y', "y ~~ v"], 0, design=PAIRS),
    "random variance of a factor with no scale": Case(
        ['f =~ NA*a + b + c\nf ~~ rv("v")*f', "v ~~ v\nv ~ NA*1"], 1, "lower bound", "no scale"
    ),
    "random variance of an ordinal outcome": Case(
        ['y012 ~~ rv("v")*y012', "y012 ~~ v"], 0, "upper bound", options={"ordered": "y012"}
    ),
    "ordinal, three levels": Case(["y012 ~ x", "y012 ~ w", "y012 ~ z"], 0, design=NESTED, options={"ordered": "y012"}),
    "count of level 2 alone": Case(["y ~ x", "count ~ y"], 0, options={"family": {"count": "poisson"}}),
    "two logits of level 2 alone": Case(
        ["y ~ x", "y ~~ y\nf =~ u01 + w01\nf ~~ 0*y"], 1, "numerical", "two indicators", options=LOGITS
    ),
    "latent product within": Case(["f =~ a + b + c\ny ~ f + x + f:x", "y ~~ y"], 0),
    "sd() at both levels": Case(["y ~ x\nsd(y) ~ x", "y ~ w\nsd(y) ~ w"], 0),
    "sd() of a dummy and its square": Case(["y ~ x\nsd(y) ~ x01 + x01:x01", "y ~~ y"], 1, cause="too few values"),
    "column() with levels": Case(['g =~ column("t")*y\ng ~ 1', "y ~~ y"], 0),
    "slope into a log SD": Case(['y ~ t\nsd(y) ~ rv("s")*x', "y ~~ s"], 0),
    "slope of a product": Case(['y ~ x + t + rv("s")*x:t', "y ~~ s"], 0),
    "two slopes of one predictor": Case(
        ['f =~ y\nf ~ rv("r")*t\ny ~ rv("s")*t\ny ~~ y\nf ~~ 0*f', "s ~~ 0*r + 0*y\nr ~~ 0*y"],
        2,
        cause="redundant random effect",
    ),
    "random variance at level 2": Case(["y ~~ y", 'y ~~ rv("v")*y', "y ~~ v"], 0, design=NESTED),
    "random variance that covaries": Case(['y ~~ rv("v")*y + x', "y ~~ v + x"], 0),
    "random variance of a Student t": Case(['y ~~ rv("v")*y', "y ~~ v"], 0, options={"family": {"y": "student_t"}}),
    "slope of a factor on a count": Case(
        ['f =~ a + b\ncount1 ~ rv("s")*f', "count1 ~~ s"], 0, options={"family": {"count1": "poisson"}}
    ),
    "missing binary mediator": Case(["gaps01 ~ x\ny ~ gaps01 + x"], 0, options={"ordered": "gaps01", "link": "logit"}),
    "product of three": Case(["f =~ a + b + c\ny ~ f + x + m + f:x:m"], 0),
    "product of three with a dummy twice": Case(["f =~ a + b + c\ny ~ f:x01 + f:x01:x01"], 1, cause="too few values"),
}


def singular_values(model):
    """Return those of the units' scores at arbitrary values, which are differences of their log-likelihoods."""
    table, (layout,), (cases,) = model.record.table, model.record.likelihood.layouts, model.record.sample.cases
    values = np.array(generic_values(table))
    for node in table.rv_nodes:
        values[table.variance_rows[node]] /= 3
    for thresholds in table.threshold_rows.values():
        values[thresholds] += np.arange(len(thresholds)) - 1
    steps = 1e-5 * table.jacobian_at(values)
    up, down = np.split(Evaluator(layout, cases).log_likelihoods(values[:, None] + np.hstack([steps, -steps])), 2)
    scores = (up - down).T
    return np.linalg.svd(scores / np.linalg.norm(scores, axis=0), compute_uv=False)


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_and_its_cause(name):
    case = CASES[name]
    verdict = case.model().identify()
    assert (verdict.deficiency, verdict.method) == (case.deficiency, case.method)
    assert {problem.cause for problem in verdict.problems} == {case.cause} - {None}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_scores_have_the_same_rank(name):
    assert (singular_values(CASES[name].model()) < FLAT).sum() == CASES[name].deficiency


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.deficiency])
def test_repairs_give_the_scores_full_rank(name):
    verdict = CASES[name].model().identify()
    assert singular_values(CASES[name].model(verdict.repairs[0].syntax)).min() > FLAT
    assert (f"rank is a {verdict.method}" in str(verdict)) == (verdict.method == "lower bound")


def test_two_occasions_determine_the_three_covariances_of_the_two():
    verdict = CASES["slope, two occasions"].model().identify()
    first = "`y~~y[2]` + `y~~y[1]`"
    assert all(map(verdict.is_identified, [first, "`y~~y[2]` + `y~~s[2]`", f"{first} + 2*`y~~s[2]` + `s~~s[2]`"]))
    assert "more rows in each cluster" in verdict.redesigns[0].description


def test_a_random_variance_needs_two_rows_in_some_cluster():
    with pytest.raises(bs.BayesSEMError, match="varies within no cluster"):
        CASES["random variance"]._replace(design={"times": (0,)}).model()


def test_a_log_sd_without_moments_is_unassessed():
    record = Case(['m ~ rv("s")*x\ny ~ m\nsd(y) ~ m', "m ~ x"], 0).model().record
    assert not record.is_assessed and Case(['y ~ t\nsd(y) ~ rv("s")*t', "y ~~ s"], 0).model().identify().identified


@pytest.mark.slow
def test_a_fit_of_two_occasions_has_statuses_bounds_and_a_diagnosis():
    model = CASES["slope, two occasions"].model()
    data = model.record.sample.cases[0]
    first, second = data.take(["y"]).reshape(-1, 2).T
    with pytest.warns(bs.BayesSEMWarning, match="not identified"):
        fit = model.fit(seed=1, cores=1, progress=False)
    status = fit.summary()["status"]
    assert (status["s~~s[2]"], status["s~1[2]"]) == ("unidentified", "identified")
    assert "two occasions" in str(fit.diagnose())
    # The residual's variance can grow until the random effects' covariance matrix is singular.
    low, high = fit.bounds("y~~y[1]")
    assert low == 0 and high == pytest.approx(np.linalg.eigvalsh(np.cov(first, second, bias=True))[0], rel=0.03)
