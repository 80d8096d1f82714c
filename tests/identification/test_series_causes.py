"""Why a model in time is not identified, what mends it, and what a fit then says."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.signal import lfilter

import bayessem as bs
from tests.dense_series import dense_covariance, dense_verdict
from tests.identification.test_witnesses import FLAT, singular_values

WITH_ERROR = "f =~ y\nf ~ lag(f)\ny ~~ y"
VAR = "x + y ~ lag(x) + lag(y)"
OSCILLATOR = "v =~ 0\nchange(y) ~ 1*v\nchange(v) ~ y + v\nchange(y) ~~ change(y) + change(v)\nchange(v) ~~ change(v)"
TWO_PROCESSES = "change(x) ~ x + y\nchange(y) ~ x + y"


def levels(within, between="y ~~ y"):
    return f"level: 1\n{within}\nlevel: 2\n{between}"


def panel(occasions, rows=240):
    rng, person = np.random.default_rng(0), np.arange(rows) // occasions
    frame = pd.DataFrame({name: rng.normal(size=rows) + 0.5 * np.sin(person) for name in "abcxy"})
    return frame.assign(id=person, t=np.arange(rows) % occasions, w=np.cos(person), yes=(frame["y"] > 0) * 1)


def model_of(syntax, occasions=240, **options):
    options |= {"cluster": "id"} if "level" in syntax else {}
    return bs.Model(syntax, panel(occasions), time="t", **options)


CAUSES = {
    "two occasions": (levels("y ~ lag(y)"), 2, "too few occasions", "collect 3 or more occasions"),
    "three, with error": (levels(WITH_ERROR), 3, "too few occasions", "collect 4 or more occasions"),
    "three, with two lags": (levels("y ~ lag(y) + lag(y, 2)"), 3, "too few occasions", "collect 4 or more occasions"),
    "two, in continuous time": (levels("change(y) ~ y"), 2, "too few occasions", "collect 3 or more occasions"),
    "white noise": ("f =~ y\nf ~ 0*lag(f)\ny ~~ y", 240, "white noise", "measure f a second time"),
    "path and covariance": (f"{VAR}\ny ~ x\nx ~~ y", 240, "confounding", "affects x and nothing else"),
    "paths both ways": (f"{VAR}\ny ~ x\nx ~ y", 240, "loop without an instrument", "and nothing else"),
    "two noises": (OSCILLATOR, 240, "unmeasured process", "one more indicator (new1) of v"),
    "no scale": ("f =~ NA*a + b + c\nf ~ lag(f)\ny ~ lag(f)", 240, "no scale", None),
    "no scale, in continuous time": ("f =~ NA*a + b + c\nchange(f) ~ f", 240, "no scale", None),
}


@pytest.mark.parametrize("name", CAUSES)
def test_the_cause_is_named_and_every_repair_gives_the_dense_matrix_full_rank(name):
    syntax, occasions, cause, redesign = CAUSES[name]
    result = model_of(syntax, occasions).identify()
    assert (result.deficiency, [problem.cause for problem in result.problems]) == (1, [cause])
    assert redesign in result.redesigns[0].description if redesign else not result.redesigns
    assert result.repairs
    for repair in result.repairs:
        table, times = model_of(repair.syntax, occasions).record.table, np.arange(min(occasions, 7))
        everything = np.ones((1, len(times), len(table.blocks[0].observed)), bool)
        assert dense_verdict(table, times, everything, np.random.default_rng(0)) == (0, set())
    if cause == "too few occasions":
        assert model_of(syntax, occasions + 1).identify().identified


def test_a_second_indicator_does_with_the_occasions_at_hand():
    redesigns = model_of(levels(WITH_ERROR), 3).identify().redesigns
    assert "add one more indicator (new1) of f" in [redesign.description for redesign in redesigns]


def test_a_repair_can_fix_a_row_that_the_text_only_implies():
    draft = model_of("y ~ lag(y) + x + a").record.draft
    changed = draft.fixed(["x~lag(x)"], 0).table
    assert {changed.parameters[row].name for row in changed.free} == {
        draft.table.parameters[row].name for row in draft.table.free
    } - {"x~lag(x)"}


def test_a_binary_item_has_no_random_variance_and_an_ordinal_one_has():
    syntax = levels('yes ~ lag(yes)\nyes ~~ rv("v")*yes', "yes ~~ v")
    binary = model_of(syntax, 10, ordered=["yes"]).identify()
    assert [problem.cause for problem in binary.problems] == ["binary item's variance"]
    assert binary.is_identified("yes~lag(yes)[1]") and binary.repairs
    three_answers = panel(10).assign(yes=lambda frame: np.digitize(frame["y"], [-0.5, 0.5]))
    ordinal = bs.Model(syntax, three_answers, time="t", cluster="id", ordered=["yes"]).identify()
    assert (ordinal.deficiency, ordinal.method) == (0, "upper bound")


def test_restarts_groups_and_few_persons_change_what_the_design_offers():
    syntax, options = levels("y ~ lag(y)"), {"time": "t", "cluster": "id"}
    assert (
        bs.Model(syntax, panel(6).assign(day=lambda frame: frame["t"] // 2), restart="day", **options)
        .identify()
        .identified
    )
    groups = pd.concat([panel(2).assign(g=1), panel(3).assign(g=2, id=lambda frame: frame["id"] + 1000)])
    assert bs.Model(syntax, groups, group="g", **options).identify().unidentified[0] == "y~lag(y)[1,1]"
    assert bs.Model(levels("y ~ c(a, a)*lag(y)"), groups, group="g", **options).identify().identified
    assert model_of(levels("y ~ lag(y)", "y ~ w"), 120).identify().unidentified == ["y~~y[2]"]
    assert bs.Model(syntax, **options).identify().identified


RANDOM = {
    "effect and variance": (levels('y ~ rv("p")*lag(y)\ny ~~ rv("v")*y', "y + p + v ~ w"), 6, 0),
    "a factor of two effects": (levels('y ~ rv("p")*lag(y)', "g =~ y + p"), 6, 1),
    "a trend and a residual lag": (levels('y ~ rv("s")*t + lag(residual(y))', "y ~~ s"), 3, 0),
    "the same with two occasions": (levels('y ~ rv("s")*t + lag(residual(y))', "y ~~ s"), 2, 2),
    "a random drift with error": (levels('change(y) ~ rv("p")*y\ny ~~ y', "y ~~ p"), 6, 0),
    "a latent product": ("f =~ a + b + c\nf ~ x + lag(f)\ny ~ f + x + f:x", 240, 0),
    "a unit root": ("f =~ y\nf ~ 1*lag(f)\ny ~~ y", 240, 0),
}


@pytest.mark.parametrize("name", RANDOM)
def test_the_deficiency_beyond_fixed_linear_dynamics(name):
    syntax, occasions, deficiency = RANDOM[name]
    assert model_of(syntax, occasions).identify().deficiency == deficiency


@pytest.mark.slow
@pytest.mark.parametrize("name", list(RANDOM)[:4])
def test_the_persons_scores_have_that_deficiency(name):
    syntax, occasions, deficiency = RANDOM[name]
    assert (singular_values(model_of(syntax, occasions)) < FLAT).sum() == deficiency


def test_two_occasions_give_random_dynamics_only_by_their_shape():
    short, long = (model_of(levels('y ~ rv("p")*lag(y)', "y ~~ p"), occasions).identify() for occasions in (2, 3))
    assert short.rests_on_shape and "More occasions" in str(short) and not long.rests_on_shape


@pytest.mark.parametrize(
    ("syntax", "occasions", "rule"),
    [
        (levels("y ~ lag(y)"), 3, "Yule-Walker rule"),
        (WITH_ERROR, 240, "Simplex rule"),
        ("f =~ a + b + c\nf ~ lag(f)", 240, "Three-indicator rule"),
        (levels("change(y) ~ y"), 8, "Random intercept rule"),
    ],
)
def test_the_rules_prove_a_solution_unique(syntax, occasions, rule):
    result = model_of(syntax, occasions).identify()
    assert result.solutions == "unique" and rule in result.explain().rules


@pytest.mark.parametrize(("syntax", "step"), [("y ~ lag(y)", 2), ("y ~ lag(y) + lag(residual(y))", 1)])
def test_a_second_solution_has_the_same_covariances(syntax, step):
    model = bs.Model(syntax, panel(240)[::step], time="t", time_step=1)
    one, other = model.identify().second_solution
    table, times = model.record.table, np.arange(6) * step
    first, second = (
        dense_covariance(table, [given[p.name] for p in table.parameters], times) for given in (one, other)
    )
    assert abs(one["y~lag(y)"] - other["y~lag(y)"]) > 1e-3 and np.allclose(first, second, atol=1e-9)


def test_only_equal_intervals_leave_room_for_an_alias():
    equal = model_of(TWO_PROCESSES).identify(time_limit=0.1)
    assert equal.solutions != "unique" and "alias" in str(equal)
    unequal = panel(240).assign(t=np.random.default_rng(0).exponential(size=240).cumsum().round(3))
    assert bs.Model(TWO_PROCESSES, unequal, time="t").identify().solutions == "unique"


def fitted(syntax, frame, **options):
    return bs.fit(syntax, frame, time="t", seed=1, cores=1, progress=False, **options)


def autoregressive(effect, persons, occasions, error=0.0, spread=0.0):
    rng = np.random.default_rng(0)
    process = lfilter([(1 - effect**2) ** 0.5], [1, -effect], rng.normal(size=(persons, occasions + 50)))[:, 50:]
    y = process + error * rng.normal(size=process.shape) + spread * rng.normal(size=(persons, 1))
    return pd.DataFrame({"y": y.ravel(), "id": np.arange(y.size) // occasions, "t": np.arange(y.size) % occasions})


def diffusing(drift, times):
    rng, stationary = np.random.default_rng(0), solve_continuous_lyapunov(drift, -np.eye(2))
    states = [rng.multivariate_normal([0, 0], stationary)]
    for carry in expm(np.multiply.outer(np.diff(times), drift)):
        states.append(rng.multivariate_normal(carry @ states[-1], stationary - carry @ stationary @ carry.T))
    return pd.DataFrame(states, columns=["x", "y"]).assign(t=times)


@pytest.mark.slow
def test_a_process_is_weak_only_where_little_carries_over():
    faint = fitted(WITH_ERROR, autoregressive(0.15, 1, 500, error=1)).diagnose()
    assert faint.weak == ["f~lag(f)", "y~~y", "f~~f"] and "cannot be told from the measurement error" in " ".join(
        finding.text for finding in faint.findings
    )
    assert not fitted(WITH_ERROR, autoregressive(0.8, 1, 500, error=1)).diagnose().weak
    assert not fitted(levels("y ~ lag(y)"), autoregressive(0.5, 5, 300, spread=1), cluster="id").diagnose().weak


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")
def test_two_occasions_bound_the_carry_over_by_their_correlation():
    frame = autoregressive(0.5, 400, 2, spread=1)
    fit = fitted(levels("y ~ lag(y)"), frame, cluster="id", draws=100)
    first, second = (frame["y"] - frame["y"].mean()).to_numpy().reshape(-1, 2).T
    variance, covariance = np.mean(first**2 + second**2) / 2, np.mean(first * second)
    assert fit.bounds("y~lag(y)[1]") == pytest.approx((-1, covariance / variance), abs=1e-3)
    # The stable variance is largest where the carry-over is -1. That end is in the units of the best fit's moments.
    best = dense_covariance(fit.analysis.model.table, fit.analysis.identified_set.best, [0, 1]).real[0, 0, :, 0]
    assert fit.bounds("y~~y[2]") == pytest.approx((0, best.mean()), abs=1e-3)


@pytest.mark.slow
def test_even_distances_leave_the_sign_open():
    with pytest.warns(bs.BayesSEMWarning, match="ambiguous"):
        diagnosis = fitted("y ~ lag(y)", autoregressive(0.7, 1, 600)[::2], time_step=1).diagnose()
    assert diagnosis.ambiguous == ["y~lag(y)"] and diagnosis.constraints in (["`y~lag(y)` > 0"], ["`y~lag(y)` < 0"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")
def test_at_equal_intervals_only_a_cycle_is_ambiguous():
    cycle, equal = np.array([[-0.3, 1], [-1, -0.3]]), np.arange(400.0)
    with pytest.warns(bs.BayesSEMWarning, match="Unequal intervals"):
        diagnosis = fitted(TWO_PROCESSES, diffusing(cycle, equal), draws=100).diagnose()
    names = [f"change({a})~{b}" for a in "xy" for b in "xy"]
    first, *aliases = diagnosis.solutions.loc[names].to_numpy().T.reshape(-1, 2, 2)
    assert np.allclose(first, cycle, atol=0.2) and len(aliases) == 2 and "x~1" not in diagnosis.ambiguous
    assert all(np.allclose(expm(alias), expm(first), atol=1e-4) and np.abs(alias).max() > 4 for alias in aliases)
    real_roots = np.array([[-0.8, 0.3], [0.3, -0.6]])
    assert not fitted(TWO_PROCESSES, diffusing(real_roots, equal), draws=100).diagnose().ambiguous
