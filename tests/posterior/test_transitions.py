"""Transitions, paths and class probabilities, against a table of every path that is worked out here."""

from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import norm

import bayessem as bs
from bayessem.posterior.derived.class_paths import likeliest_paths
from bayessem.posterior.derived.estimates import Derivations
from bayessem.posterior.draws import Posterior
from bayessem.spec.description.values import completed
from bayessem.state.analysis import Analysis

N, DRAWS = 40, 20
WAVES = "c1 =~ y1\nc2 =~ y2\nc3 =~ y3\n"
THREE = {"c1": 3, "c2": 3, "c3": 3}
RNG = np.random.default_rng(1)
ROWS = pd.DataFrame(RNG.normal(size=(N, 5)), columns=["y1", "y2", "y3", "x", "z"])
ROWS = ROWS.assign(arm=RNG.choice(["diet", "drug", "none"], N), g=["north", "south"] * (N // 2))


def at_random_draws(text, rows=ROWS, **options):
    """Return a fit whose draws are scattered around random values, as these results need no posterior."""
    model, rng = bs.Model(text, rows, **options), np.random.default_rng(2)
    table = model.record.table
    values = rng.normal(0, 0.8, (len(table.parameters), 1)) + rng.normal(0, 0.05, (len(table.parameters), DRAWS))
    values[[row for row, _ in table.of_kind("variances")]] = 1.0
    values = completed(table, values).reshape(-1, 2, DRAWS // 2)
    posterior = Posterior(model.record.spec, values, {"diverging": np.zeros(values.shape[1:], dtype=bool)})
    analysis = Analysis(model.record, posterior, None)
    status = pd.Series("identified", list(posterior.reported))  # given here, as it is slow to find
    vars(analysis).update(status=status, derived=Derivations(posterior, None, analysis.likelihood, status, None, None))
    return bs.Fit(model, analysis)


def chances(fit, variable, count, terms, group=""):
    """Return (draw, case, class) probabilities. `terms` maps each right-hand side to what it multiplies."""
    names = fit.model.record.table.rows_by_name
    log_odds = np.zeros((DRAWS, N, count))
    for k, (rhs, x) in product(range(count - 1), {"1": 1, **terms}.items()):
        if (name := f"{variable}~{rhs}[{group}{k + 1}]") in names:
            log_odds[..., k] += fit.draws(name).reshape(-1, 1) * np.asarray(x)
    return softmax(log_odds, axis=2)


@pytest.fixture(scope="module")
def second_order():
    return at_random_draws(WAVES + "c1 ~ x\nc2 ~ c1:x + arm\nc3 ~ c2 + c1 + z", classes=THREE, invariant=True)


def every_path(fit, rows):
    """Return the (draw, case, c1, c2, c3) probabilities of `second_order`."""
    arms = {f"arm({arm})": rows["arm"] == arm for arm in ("drug", "none")}
    joint, x = np.zeros((DRAWS, N, 3, 3, 3)), rows["x"]
    for i, j in product(range(3), repeat=2):
        first = chances(fit, "c1", 3, {"x": x})[..., i]
        second = chances(fit, "c2", 3, {"x": x, f"c1({i + 1})": 1, f"c1({i + 1}):x": x, **arms})[..., j]
        third = chances(fit, "c3", 3, {f"c1({i + 1})": 1, f"c2({j + 1})": 1, "z": rows["z"]})
        joint[:, :, i, j] = (first * second)[..., None] * third
    return joint


def by_row(joint):
    return (joint / joint.sum(axis=2, keepdims=True)).mean(axis=0)


def test_by_default_the_tables_are_those_of_the_summary(second_order):
    moves = second_order.transitions()
    assert len(moves.summary()) == 27
    for name in moves.summary().index:
        np.testing.assert_allclose(moves.draws(name), second_order.draws(name))


@pytest.mark.parametrize("at", [{"x": 1.5}, {"arm": "drug", "z": -1}])
def test_chosen_predictors_are_given_to_all_cases(second_order, at):
    joint, moves = every_path(second_order, ROWS.assign(**at)).mean(axis=1), second_order.transitions(at, paths=5)
    np.testing.assert_allclose(moves.tables["c2", "c3"], by_row(joint.sum(axis=1)))
    shares = pd.Series(joint.mean(axis=0).ravel(), map(" → ".join, product("123", repeat=3))).nlargest(5)
    pd.testing.assert_series_equal(moves.paths["mean"], shares, check_names=False)


@pytest.mark.parametrize(("given", "pair", "axis"), [("c1", ("c2", "c3"), 1), ("c3", ("c1", "c2"), 3)])
def test_a_chosen_class_is_conditioned_on(second_order, given, pair, axis):
    joint = every_path(second_order, ROWS).mean(axis=1).take(1, axis)
    moves = second_order.transitions({given: 2}, paths=1)
    np.testing.assert_allclose(moves.tables[pair], by_row(joint))
    shares = (joint / joint.sum(axis=(1, 2), keepdims=True)).mean(axis=0)
    assert moves.paths["mean"].item() == pytest.approx(shares.max())


def test_class_probabilities_and_profiles_of_several_variables(second_order):
    joint = every_path(second_order, ROWS)
    for axis, name in enumerate(["y1", "y2", "y3"], 2):
        means = np.column_stack([second_order.draws(f"y1~1[{k}]").ravel() for k in (1, 2, 3)])
        densities = norm.pdf(ROWS[name].to_numpy()[:, None], means[:, None])
        joint = joint * np.expand_dims(densities, tuple({2, 3, 4} - {axis}))
    expected = by_row(joint.sum(axis=(2, 4)))
    found = second_order.class_probabilities()["c2"]
    np.testing.assert_allclose(found[[1, 2, 3]], expected)
    assert found["class"].tolist() == (expected.argmax(axis=1) + 1).tolist()
    pd.testing.assert_frame_equal(second_order.class_probabilities(ROWS.tail(3), variable="c2"), found.tail(3))
    assert second_order.entropy("c2") == pytest.approx(1 + (expected * np.log(expected)).sum(axis=1).mean() / np.log(3))
    assert second_order.entropy() == pytest.approx(np.mean([second_order.entropy(name) for name in THREE]))
    np.testing.assert_allclose(second_order.classification().counts.loc["c2", "expected"], expected.sum(axis=0))
    np.testing.assert_allclose(second_order.profiles(variable="c3")["mean"], means.mean(axis=0))
    assert second_order.plot_profiles().subfigs[0].get_suptitle() == "c1, with the same profiles in c2 and c3"


def test_stayers_stay_and_a_stationary_table_is_printed_once():
    fit = at_random_draws(WAVES + "c2 ~ p*c1\nc3 ~ p*c2", classes=THREE, invariant=True, stayers=True)
    stayers, movers = fit.transitions({"mover": 2}), fit.transitions({"mover": 1})
    np.testing.assert_allclose(stayers.tables["c1", "c2"], np.eye(3))
    assert set(stayers.paths.index) == {"1 → 1 → 1", "2 → 2 → 2", "3 → 3 → 3"}
    table = [chances(fit, "c2", 3, {f"c1({k})": 1})[:, 0].mean(axis=0) for k in (1, 2, 3)]
    np.testing.assert_allclose(movers.tables["c2", "c3"], table)
    assert "From c1 to c2, and the same for c2 to c3" in str(movers)
    assert fit.transitions(paths=27).paths["mean"].sum() == pytest.approx(1)


def test_each_group_has_its_tables_and_its_flow():
    fit = at_random_draws("c1 =~ y1\nc2 =~ y2\nc2 ~ c1", classes={"c1": 2, "c2": 3}, group="g")
    table = [chances(fit, "c2", 3, {f"c1({k})": 1}, "south,")[:, 0].mean(axis=0) for k in (1, 2)]
    np.testing.assert_allclose(fit.transitions().tables["c1", "c2", "south"], table)
    assert list(fit.transitions({"g": "south"}).tables) == [("c1", "c2", "south")]
    figure = fit.transitions().plot()
    shares = [fit.draws(f"share({name})[south,{k}]").mean() for name, ks in [("c1", "12"), ("c2", "123")] for k in ks]
    np.testing.assert_allclose([bar.get_height() for bar in figure.axes[1].patches], shares)
    assert fit.profiles().at["y2[south,3]", "mean"] == pytest.approx(fit.draws("y2~1[south,3]").mean())
    assert fit.class_probabilities()["c2"][[1, 2, 3]].sum(axis=1).tolist() == pytest.approx([1] * N)
    plt.close(figure)


def test_a_chain_in_long_format_has_the_paths_and_the_classes_of_wide_format():
    rows = pd.wide_to_long(ROWS.reset_index(), "y", "index", "t").sort_index().reset_index()
    options = {"classes": {"c": 3}, "time": "t", "cluster": "index", "stayers": True}
    long = at_random_draws("c =~ y\nc ~ lag(c) + x\nfirst(c) ~ z", rows, **options)
    first = [chances(long, "first(c)", 3, {"z": ROWS["z"], f"mover({m})": 1}) for m in (1, 2)]
    step = np.stack([chances(long, "c", 3, {"x": ROWS["x"], f"lag(c)({k})": 1}) for k in (1, 2, 3)], axis=2)
    moves, stays = np.moveaxis(chances(long, "mover", 2, {}), 2, 0)
    of_movers = np.einsum("dn,dni,dnij,dnjk->dnijk", moves, first[0], step, step)
    joint = of_movers + np.einsum("dn,dni,ij,jk->dnijk", stays, first[1], np.eye(3), np.eye(3))

    found = long.transitions(paths=4)
    np.testing.assert_allclose(found.paths["mean"], np.sort(joint.mean(axis=(0, 1)), axis=None)[:-5:-1])
    np.testing.assert_allclose(found.draws("transition(lag(c), c)[1,2]"), long.draws("transition(lag(c), c)[1,2]"))
    pooled = (of_movers.sum(axis=4) + of_movers.sum(axis=2)).mean(axis=1)
    np.testing.assert_allclose(long.transitions({"mover": 1}).tables["lag(c)", "c"], by_row(pooled))
    assert long.transitions({"mover": 2}, waves=8).paths.index.str.endswith("(8 waves)").all()

    means = np.column_stack([long.draws(f"y~1[{k}]").ravel() for k in (1, 2, 3)])
    densities = [norm.pdf(ROWS[name].to_numpy()[:, None], means[:, None]) for name in ("y1", "y2", "y3")]
    expected = by_row(np.einsum("dnijk,dni,dnj,dnk->dnj", joint, *densities))
    np.testing.assert_allclose(long.class_probabilities(variable="c").loc[rows["t"] == 2, [1, 2, 3]], expected)
    assert long.classification().counts["cases"].groupby("variable").sum().to_dict() == {"c": 3 * N, "mover": N}


def test_the_likeliest_paths_of_a_markov_chain_are_exact():
    rng = np.random.default_rng(3)
    start, tables = rng.dirichlet([1] * 3), rng.dirichlet([1] * 3, (6, 3))

    def chance(path):
        return start[path[0]] * np.prod([table[j, k] for table, j, k in zip(tables, path, path[1:], strict=False)])

    assert likeliest_paths(start, tables, 8) == sorted(product(range(3), repeat=7), key=chance, reverse=True)[:8]


def test_a_profile_over_a_covariate_follows_the_regression():
    rows = ROWS.assign(t=np.arange(N) % 4, square=(np.arange(N) % 4) ** 2)
    fit = at_random_draws("y1 ~ c(a, b)*t + q*square", rows, classes=2)
    expected = (fit.draws("y1~1[2]") + 3 * fit.draws("b") + 9 * fit.draws("q")).mean()
    assert fit.profiles(over="t").at["y1 at t = 3[2]", "mean"] == pytest.approx(expected)
    assert fit.plot_profiles(over="t").axes[0].lines[1].get_xydata()[-1] == pytest.approx([3, expected])


def test_a_growth_mixture_in_long_format_is_drawn_over_time_and_classifies_the_persons():
    rows = pd.wide_to_long(ROWS.reset_index(), "y", "index", "t").sort_index().reset_index()
    text = 'level: 1\ny ~ rv("s")*t\nlevel: 2\nc =~ y + s\ny ~~ 0*s'
    fit = at_random_draws(text, rows, classes={"c": 2}, cluster="index")
    start, slope = fit.draws("y~1[2,2]").mean(), fit.draws("s~1[2,2]").mean()
    np.testing.assert_allclose(
        fit.plot_profiles().axes[0].lines[1].get_xydata(), [[t, start + slope * t] for t in (1, 2, 3)]
    )
    assert fit.classification().counts["cases"].sum() == N
    assert fit.class_probabilities().groupby(rows["index"])[1].nunique().eq(1).all()


def test_weights_count_in_the_tables_and_a_factor_can_be_set():
    rows = ROWS.assign(w=np.exp(ROWS["z"]))
    text = "c1 =~ y1\nc2 =~ y2\nf =~ y3 + x + z\nc2 ~ c1 + f"
    fit = at_random_draws(text, rows, classes={"c1": 2, "c2": 2}, sampling_weights="w")
    expected = np.average(fit.class_probabilities(variable="c2")[[1, 2]], axis=0, weights=rows["w"])
    np.testing.assert_allclose(fit.classification("c2").counts["share"], expected)
    table = [chances(fit, "c2", 2, {f"c1({k})": 1, "f": 1.5})[:, 0].mean(axis=0) for k in (1, 2)]
    np.testing.assert_allclose(fit.transitions({"f": 1.5}).tables["c1", "c2"], table)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"at": {"y1": 1}}, "does not predict the classes.*x, arm and z"),
        ({"at": {"x": [0, 1]}}, "one number for 'x'"),
        ({"at": {"arm": "pill"}}, "no level 'pill'"),
        ({"at": {"c1": 4}}, "1, 2 or 3 for 'c1'"),
        ({"at": {"c1": 1, "c2": 1}}, "Every table"),
        ({"at": 1}, "a value for each variable"),
        ({"waves": ["c2", "c1"]}, r"each predicts the next.*\['c1', 'c2', 'c3'\]"),
        ({"paths": 0}, "paths"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(second_order, arguments, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        second_order.transitions(**arguments)
