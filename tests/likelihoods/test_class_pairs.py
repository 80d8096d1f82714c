"""Classes with the other features of one level. The likelihood, the kernels and the shares are written out here."""

import numpy as np
import pandas as pd
import pytest
from class_points import NODES, WEIGHTS, Point, paths
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal, nbinom, norm, poisson

import bayessem as bs
from bayessem.spec.description.shapes import Discrete, Transformed
from bayessem.spec.traversal.few_points import few_points

N = 60
TWO = {"c1": 2, "c2": 2}
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({name: rng.normal(size=N) for name in ["x", "z", "y1", "y2", "v1", "v2", "v3", "t"]})
    frame = frame.assign(**{name: rng.integers(2, size=N) * 1.0 for name in ["a1", "b1", "a2", "b2", "d", "m"]})
    frame = frame.assign(k=rng.poisson(2, N) * rng.integers(2, size=N), skewed=rng.lognormal(size=N) ** 1.5)
    frame = frame.assign(floor=frame["v1"].clip(0), w=rng.uniform(0.3, 3, N), times=rng.integers(1, 4, N))
    return frame.assign(g=["north", "south"] * (N // 2), arm=rng.choice(["p", "q", "r"], N))


def with_gaps(rows, *names):
    """Each column lacks twelve values, of which the next column lacks half too."""
    return rows.assign(**{n: rows[n].mask((rows.index - 6 * k).isin(range(12))) for k, n in enumerate(names)})


def profile(p, number, name="y1", shift=0.0, group=""):
    return p.density(name, p[f"{name}~1[{group}{number}]"] + shift, p[f"{name}~~{name}[{group}{number}]"])


def assert_all(p, by_case, tolerance=1e-9, of_kernels=None):
    p.assert_likelihood(by_case, tolerance)
    p.assert_kernels(by_case, of_kernels or tolerance)


# Groups.


def test_groups_take_the_fast_path_with_their_own_predictors_and_items(rows):
    text = "group: north\na1 + b1 | t1\ny1 ~ 1\nclass ~ x\ngroup: south\na1 + b1 | t1\ny1 ~ 1"
    rows = rows.assign(b1=rows["b1"].where(rows["g"] == "north"))
    p = Point(text, rows, classes=3, group="g", group_equal="thresholds", link="logit")
    assert p.is_fast
    assert "class~x[south,1]" not in p.table.rows_by_name
    assert "b1|t1[south,1]" not in p.table.rows_by_name
    total = sum(
        (rows["g"] == g[:-1]).to_numpy()
        * p.chance("class", 3, k, {"x": rows["x"]}, g)
        * p.answers(1, k, group="north,")
        * profile(p, k, group=g)
        for g in ("north,", "south,")
        for k in (1, 2, 3)
    )
    assert_all(p, total)
    in_north = p.chance("class", 3, 2, {"x": rows["x"]}, "north,")[::2]
    assert p.share("share[north,2]") == pytest.approx(in_north.mean())


def test_a_group_has_only_the_transitions_that_its_block_writes(rows):
    waves = "c1 =~ y1\nc2 =~ y2\n"
    p = Point(f"group: north\n{waves}c2 ~ c1\ngroup: south\n{waves}", rows, classes=TWO, group="g")
    assert p.share("transition(c1, c2)[south,1,1]") == pytest.approx(p.share("transition(c1, c2)[south,2,1]"))
    assert p.share("transition(c1, c2)[north,1,1]") != pytest.approx(p.share("transition(c1, c2)[north,2,1]"))


def independent_names(text, rows=None, **options):
    table = bs.Model(text, rows, **options).record.table
    return [table.parameters[row].name for row in table.independent]


def test_equal_intercepts_free_every_class_mean_of_the_later_groups():
    options = {"classes": 2, "group": {"g": ["a", "b"]}}
    apart = independent_names("f =~ v1 + v2 + v3", **options)
    equal = independent_names("f =~ v1 + v2 + v3", **options, group_equal=["loadings", "intercepts"])
    assert [name for name in apart if name.startswith("f~1")] == ["f~1[a,1]", "f~1[b,1]"]
    assert [name for name in equal if name.startswith("f~1")] == ["f~1[a,1]", "f~1[b,1]", "f~1[b,2]"]
    assert [name for name in equal if "=~" in name] == ["f=~v2[a,1]", "f=~v3[a,1]"]


@pytest.mark.parametrize("option", ["group_equal", "wiggle"])
def test_equal_thresholds_leave_the_classes_probit_items_no_scale_of_their_own(option):
    names = independent_names("a + b | t1 + t2", classes=2, group={"g": ["a", "b"]}, **{option: "thresholds"})
    assert [name for name in names if "|" not in name] == ["class~1[a,1]", "class~1[b,1]"]


def test_values_are_by_group_by_class_or_by_both():
    text = "y1 ~ c(1, 2)*x\ny2 ~ c(1, 2, 3)*x\ny3 ~ c(1, 2, 3, 4, 5, 6)*x"
    table = bs.Model(text, classes=3, group={"g": ["a", "b"]}).record.table
    assert [table.constants[table.rows_by_name[f"y{j}~x[b,3]"]] for j in (1, 2, 3)] == [2, 3, 6]


def test_an_approximate_tie_makes_the_groups_switch_their_labels_together():
    options = {"classes": 2, "group": {"g": ["a", "b"]}}
    assert len(bs.Model("y1 + y2 ~ 1", **options).record.spec.class_families) == 2
    spec = bs.Model("y1 + y2 ~ 1", **options, wiggle="intercepts").record.spec
    (family,) = spec.class_families
    assert family.can_switch
    assert [spec.table.parameters[row].name for row in spec.table.wiggles[0]] == ["y1~1[a,1]", "y1~1[b,1]"]


def test_the_ladder_of_invariance_is_refused(rows):
    with pytest.raises(bs.BayesSEMError, match="compare"):
        bs.invariance("f =~ v1 + v2 + v3", rows, "g", classes=2)


# Weights.


@pytest.mark.parametrize("option", [{"sampling_weights": "w"}, {"frequency_weights": "times"}])
@pytest.mark.parametrize("later", [False, True])
def test_weights_act_on_the_likelihood_the_shares_and_the_transitions(rows, option, later):
    text = "c1 =~ y1\nc1 ~ x" + "\nc2 =~ y2\nc2 ~ c1 + z" * later
    p = Point(text, rows, classes=TWO if later else {"c1": 2}, **option)
    weights = rows["w"] / rows["w"].mean() if "sampling_weights" in option else rows["times"]
    first = {i: p.chance("c1", 2, i, {"x": rows["x"]}) for i in (1, 2)}
    total = sum(first[i] * profile(p, i) for i in (1, 2))
    if later:
        joint = {(i, j): first[i] * p.chance("c2", 2, j, {f"c1({i})": 1, "z": rows["z"]}) for i, j in paths(2, 2)}
        total = sum(chance * profile(p, i) * profile(p, j, "y2") for (i, j), chance in joint.items())
        assert p.share("transition(c1, c2)[2,1]") == pytest.approx(weights @ joint[2, 1] / (weights @ first[2]))
    assert_all(p, total**weights)
    assert p.share("share(c1)[1]") == pytest.approx(np.average(first[1], weights=weights))


# What a class may hold. Each is the second wave's indicator, or the only one.


def counts(p, rows, k):
    mean, dispersion = np.exp(p[f"k~1[{k}]"]), p[f"k~~k[{k}]"]
    extra = expit(p[f"zero(k)~1[{k}]"])
    return extra * (rows["k"] == 0) + (1 - extra) * nbinom.pmf(rows["k"], 1 / dispersion, 1 / (1 + dispersion * mean))


def censored(p, rows, k):
    given = norm(p[f"floor~1[{k}]"], p[f"floor~~floor[{k}]"] ** 0.5)
    return np.where(rows["floor"] > 0, given.pdf(rows["floor"]), given.cdf(0))


def nominal(p, rows, k):
    return softmax([p[f"arm(p)~1[{k}]"], p[f"arm(q)~1[{k}]"], 0])[rows["arm"].map("pqr".index)]


def spread(p, rows, k):
    variance = p[f"y2~~y2[{k}]"] * np.exp(2 * p[f"sd(y2)~z[{k}]"] * rows["z"])
    return p.density("y2", p[f"y2~1[{k}]"], variance)


def own_times(p, rows, k):
    cov = [[p["i~~i[1]"], p["i~~s[1]"]], [p["i~~s[1]"], p["s~~s[1]"]]]
    residuals, means = np.diag([p[f"v{j}~~v{j}[1]"] for j in (1, 2, 3)]), [p[f"i~1[{k}]"], p[f"s~1[{k}]"]]
    loadings = [np.array([[1, 0], [1, t], [1, 2]]) for t in rows["t"]]
    pairs = zip(loadings, rows[["v1", "v2", "v3"]].to_numpy(), strict=True)
    return np.array([multivariate_normal(a @ means, a @ cov @ a.T + residuals).pdf(y) for a, y in pairs])


def measured(p, f):
    """The density of a factor's three indicators."""
    return np.prod([profile(p, 1, v, p[f"f=~{v}[1]"] * f) for v in ("v1", "v2", "v3")], axis=0)


def latent_square(p, rows, k):
    values = p[f"f~1[{k}]"] + NODES * p["f~~f[1]"] ** 0.5
    terms = [measured(p, f) * profile(p, k, "y2", p["y2~f[1]"] * f + p["y2~f:f[1]"] * f * f) for f in values]
    return WEIGHTS @ terms


WITHIN = {
    "counts": ("c2 =~ k", {"family": {"k": "zero_inflated_negative_binomial"}}, counts, 1e-7),
    "censored": ("c2 =~ floor", {"censored": {"floor": (0, None)}}, censored, 1e-7),
    "nominal": ("c2 =~ arm", {"family": {"arm": "nominal"}}, nominal, 1e-9),
    "spread": ("c2 =~ y2\nsd(y2) ~ c(NA, NA)*z", {}, spread, 1e-9),
    "own_times": (
        "c2 =~ i + s\ni =~ 1*v1 + 1*v2 + 1*v3\ns =~ 0*v1 + column('t')*v2 + 2*v3\nv1 + v2 + v3 ~ 0*1\ni + s ~ 1",
        {},
        own_times,
        1e-9,
    ),
    "latent_square": ("c2 =~ f + y2\nf =~ v1 + v2 + v3\ny2 ~ f + 0.2*f:f", {}, latent_square, 1e-4),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[] if name == "own_times" else slow) for name in WITHIN])
def test_a_class_may_hold_any_model_of_one_level(rows, name):
    text, options, density, tolerance = WITHIN[name]
    alone = Point(text, rows, classes={"c2": 2}, **options)
    assert alone.is_fast
    assert_all(alone, sum(alone.chance("c2", 2, k) * density(alone, rows, k) for k in (1, 2)), tolerance)
    p = Point(f"c1 =~ y1\nc2 ~ c1\n{text}", rows, classes=TWO, **options)
    total = sum(
        p.chance("c1", 2, i) * p.chance("c2", 2, j, {f"c1({i})": 1}) * profile(p, i) * density(p, rows, j)
        for i, j in paths(2, 2)
    )
    assert_all(p, total, tolerance)


def test_dummies_and_products_predict_the_transitions(rows):
    p = Point("c1 =~ y1\nc2 =~ y2\nc1 ~ x:z + x + z\nc2 ~ c1:arm", rows, classes=TWO)
    first, dummies = {"x": rows["x"], "z": rows["z"], "x:z": rows["x"] * rows["z"]}, {}
    for level in "qr":
        dummies[f"arm({level})"] = 1.0 * (rows["arm"] == level)

    def second(i):
        return {f"c1({i})": 1, **dummies, **{f"c1({i}):{name}": dummy for name, dummy in dummies.items()}}

    total = sum(
        p.chance("c1", 2, i, first) * p.chance("c2", 2, j, second(i)) * profile(p, i) * profile(p, j, "y2")
        for i, j in paths(2, 2)
    )
    assert_all(p, total)


# Predictors that are incomplete, or that the model describes.


def mixed(p, terms, shift=0.0):
    """The density of y1, given the predictors of its two classes."""
    return sum(p.chance("class", 2, k, terms) * profile(p, k, shift=shift) for k in (1, 2))


def given_z(p, name):
    """Return the density of the complete covariate z, and another's mean and variance given it."""
    slope = p[f"{name}~~z[1]"] / p["z~~z[1]"]
    mean = p[f"{name}~1[1]"] + slope * (p.rows["z"].to_numpy() - p["z~1[1]"])
    return profile(p, 1, "z"), mean, p[f"{name}~~{name}[1]"] - slope * p[f"{name}~~z[1]"]


def integrated(column, function, mean, variance):
    """Integrate over a normal variable where it is missing."""
    recorded = function(column.fillna(0).to_numpy()) * norm.pdf(column, mean, variance**0.5)
    return np.where(column.isna(), WEIGHTS @ [function(mean + variance**0.5 * u) for u in NODES], recorded)


@pytest.mark.parametrize("options", [{}, pytest.param({"fixed_x": False}, marks=slow)])
def test_an_incomplete_covariate_predicts_the_classes_and_an_indicator(rows, options):
    rows = with_gaps(rows, "x")
    p = Point("y1 ~ x\nclass ~ x + z", rows, classes=2, **options)
    of_z, mean, variance = given_z(p, "x")
    total = of_z * integrated(rows["x"], lambda x: mixed(p, {"x": x, "z": rows["z"]}, p["y1~x[1]"] * x), mean, variance)
    assert p.model.record.sample.sizes == [N]
    assert_all(p, total, 1e-5)
    chances = [p.chance("class", 2, 1, {"x": mean + variance**0.5 * u, "z": rows["z"]}) for u in NODES]
    assert p.share("share[1]") == pytest.approx((WEIGHTS @ chances).mean(), abs=5e-4)


def test_one_class_keeps_the_rows_and_the_density_of_an_incomplete_predictor(rows):
    """So it can be compared with more classes."""
    p = Point("y1 ~ 1\nclass ~ x", with_gaps(rows, "x"), classes=1)
    assert_all(p, profile(p, 1) * profile(p, 1, "x"))


def test_an_incomplete_dummy_is_summed_over(rows):
    rows = with_gaps(rows, "d")
    p = Point("y1 ~ 1\nclass ~ d + z", rows, classes=2)
    ((shape,), (of_z, mean, variance)) = p.table.blocks[0].shapes, given_z(p, "d")
    assert isinstance(shape, Discrete)
    of_zero = expit(shape.log_odds(mean, variance)[0])
    chances = {0: of_zero, 1: 1 - of_zero}
    total = sum((rows["d"] != 1 - d) * chances[d] * mixed(p, {"d": d, "z": rows["z"]}) for d in (0, 1))
    assert_all(p, of_z * total)
    share = sum(chances[d] * p.chance("class", 2, 1, {"d": d, "z": rows["z"]}) for d in (0, 1))
    assert p.share("share[1]") == pytest.approx(share.mean(), abs=2e-3)


@slow
def test_a_skewed_predictor_keeps_its_shape(rows):
    rows = with_gaps(rows, "skewed")
    p = Point("y1 ~ 1\nclass ~ 0.3*skewed", rows, classes=2)
    (shape,), mean, variance = p.table.blocks[0].shapes, p["skewed~1[1]"], p["skewed~~skewed[1]"]
    assert isinstance(shape, Transformed)
    u = pd.Series(shape.on_normal_scale(rows["skewed"].to_numpy()))
    total = integrated(u, lambda u: mixed(p, {"skewed": shape.value(u)}), mean, variance)
    assert_all(p, total / np.where(u.isna(), 1, shape.derivative(u)), 1e-5)
    chances = [p.chance("class", 2, 1, {"skewed": shape.value(mean + variance**0.5 * z)})[0] for z in NODES]
    assert p.share("share[1]") == pytest.approx(WEIGHTS @ chances, abs=5e-4)


@slow
def test_an_incomplete_categorical_predictor_moderates_the_transitions(rows):
    rows = with_gaps(rows, "arm")
    p = Point("c1 =~ y1\nc2 =~ y2\nc2 ~ c1:arm", rows, classes=TWO)
    q, r = p.table.blocks[0].shapes
    mean, slope = p["arm(q)~1[1]"], p["arm(q)~~arm(r)[1]"] / p["arm(q)~~arm(q)[1]"]
    not_q = expit(q.log_odds(mean, p["arm(q)~~arm(q)[1]"])[0])
    left = p["arm(r)~~arm(r)[1]"] - slope * p["arm(q)~~arm(r)[1]"]
    not_r = expit(r.log_odds(p["arm(r)~1[1]"] - slope * mean, left)[0])
    total, share = 0.0, 0.0
    for level, chance in {"p": not_q * not_r, "q": 1 - not_q, "r": not_q * (1 - not_r)}.items():
        for i, j in paths(2, 2):
            terms = {f"c1({i})": 1, f"arm({level})": 1, f"c1({i}):arm({level})": 1}
            joint = chance * p.chance("c1", 2, i) * p.chance("c2", 2, j, terms)
            total += (rows["arm"].isna() | (rows["arm"] == level)) * joint * profile(p, i) * profile(p, j, "y2")
            share += joint[0] * (j == 1)
    assert_all(p, total)
    assert p.share("share(c2)[1]") == pytest.approx(share, abs=2e-3)


@slow
def test_a_product_is_computed_where_its_part_is_missing(rows):
    rows = with_gaps(rows, "x")
    p = Point("y1 ~ 1\nclass ~ x + z + x:z", rows, classes=2)
    (of_z, mean, variance), z = given_z(p, "x"), rows["z"].to_numpy()
    total = of_z * integrated(rows["x"], lambda x: mixed(p, {"x": x, "z": z, "x:z": x * z}), mean, variance)
    assert_all(p, total, 1e-5)
    values = (mean + variance**0.5 * u for u in NODES)
    chances = [p.chance("class", 2, 1, {"x": x, "z": z, "x:z": x * z}) for x in values]
    assert p.share("share[1]") == pytest.approx((WEIGHTS @ chances).mean(), abs=2e-3)


@pytest.mark.parametrize("gaps", [(), pytest.param(("v1",), marks=slow)])
def test_a_normal_mediator_predicts_the_classes(rows, gaps):
    rows = with_gaps(rows, *gaps)
    p = Point("y1 ~ 1\nv1 ~ z\nclass ~ v1", rows, classes=2)
    assert p.table.varies_with(p.table.rows_by_name["v1~1[1]"]) is None
    mean, variance = p["v1~1[1]"] + p["v1~z[1]"] * rows["z"].to_numpy(), p["v1~~v1[1]"]
    assert_all(p, integrated(rows["v1"], lambda v: mixed(p, {"v1": v}), mean, variance), 1e-5)
    values = [mean + variance**0.5 * u for u in NODES] if gaps else [rows["v1"]] * len(NODES)
    chances = [p.chance("class", 2, 1, {"v1": v}) for v in values]
    assert p.share("share[1]") == pytest.approx((WEIGHTS @ chances).mean(), abs=5e-4)


def logit_chances(p, z):
    yes = expit(p["m~z[1]"] * z - p["m|t1[1]"])
    return {0: 1 - yes, 1: yes}


def count_chances(p, z):
    return {k: poisson.pmf(k, np.exp(p["k~1[1]"] + p["k~z[1]"] * z)) for k in range(40)}


def inflated_chances(p, z):
    mean, dispersion, extra = np.exp(p["k~1[1]"] + p["k~z[1]"] * z), p["k~~k[1]"], expit(p["zero(k)~1[1]"])
    counted = nbinom(1 / dispersion, 1 / (1 + dispersion * mean))
    return {k: extra * (k == 0) + (1 - extra) * counted.pmf(k) for k in range(40)}


@pytest.mark.parametrize(
    ("name", "options", "chances_of"),
    [
        ("m", {"ordered": ["m"], "link": "logit"}, logit_chances),
        pytest.param("k", {"family": {"k": "poisson"}}, count_chances, marks=slow),
        pytest.param("k", {"family": {"k": "zero_inflated_negative_binomial"}}, inflated_chances, marks=slow),
    ],
)
def test_a_mediator_predicts_the_classes_and_an_indicator_by_its_value(rows, name, options, chances_of):
    rows = with_gaps(rows, name)
    p = Point(f"{name} ~ 0.3*z\ny1 ~ {name}\nclass ~ {name}", rows, classes=2, **options)
    chances = chances_of(p, rows["z"].to_numpy())
    total = sum(
        (rows[name].isna() | (rows[name] == value)) * chance * mixed(p, {name: value}, p[f"y1~{name}[1]"] * value)
        for value, chance in chances.items()
    )
    assert_all(p, total, 1e-6)
    share = sum(chance * p.chance("class", 2, 1, {name: value}) for value, chance in chances.items())
    assert p.share("share[1]") == pytest.approx(share.mean(), abs=3e-3)


@slow
def test_a_nominal_mediator_predicts_the_classes_by_its_levels(rows):
    rows = with_gaps(rows, "arm")
    p = Point("arm ~ z\ny1 ~ 1\nclass ~ arm", rows, classes=2, family={"arm": "nominal"})
    logits = [p[f"arm({level})~1[1]"] + p[f"arm({level})~z[1]"] * rows["z"] for level in "pq"]
    chances = dict(zip("pqr", softmax([*logits, 0 * rows["z"]], axis=0), strict=True))
    total = sum(
        (rows["arm"].isna() | (rows["arm"] == level)) * chance * mixed(p, {f"arm({level})": 1})
        for level, chance in chances.items()
    )
    assert_all(p, total)
    share = sum(chance * p.chance("class", 2, 1, {f"arm({level})": 1}) for level, chance in chances.items())
    assert p.share("share[1]") == pytest.approx(share.mean(), abs=3e-3)


@slow
def test_a_probit_mediator_predicts_the_classes_by_its_latent_response(rows):
    p = Point("m ~ z\ny1 ~ 1\nclass ~ m", rows, classes=2, ordered=["m"])
    mean, steps = p["m~z[1]"] * rows["z"].to_numpy(), np.arange(0.005, 9, 0.01)
    responses = p["m|t1[1]"] + np.outer(steps, 2 * rows["m"] - 1)
    total = sum(0.01 * norm.pdf(response, mean) * mixed(p, {"m": response}) for response in responses)
    assert_all(p, total, 1e-4)
    chances = [p.chance("class", 2, 1, {"m": mean + u}) for u in NODES]
    assert p.share("share[1]") == pytest.approx((WEIGHTS @ chances).mean(), abs=5e-4)


@slow
def test_a_factor_with_ordinal_items_predicts_the_classes(rows):
    text = "t =~ a1 + b1 + a2 + b2\nt ~ z\ny1 ~ 1\nclass ~ t"
    p = Point(text, rows.drop(columns="t"), classes=2, std_lv=True, ordered=["a1", "b1", "a2", "b2"], link="logit")
    total, share = 0.0, 0.0
    for u, weight in zip(NODES, WEIGHTS, strict=True):
        t = p["t~z[1]"] * rows["z"].to_numpy() + u
        total += weight * mixed(p, {"t": t}) * p.answers(1, 1, t) * p.answers(2, 1, t)
        share += weight * p.chance("class", 2, 1, {"t": t}).mean()
    assert_all(p, total, 1e-5, 1e-4)
    assert p.share("share[1]") == pytest.approx(share, abs=5e-4)


def test_growth_factors_that_predict_the_classes_are_the_same_in_all_and_centre_the_prior(rows):
    text = "i =~ 1*v1 + 1*v2 + 1*v3\ns =~ 0*v1 + 1*v2 + 2*v3\nv1 + v2 + v3 ~ 0*1\ni + s + y1 ~ 1\nclass ~ i"
    rows = rows.assign(**(rows[["v1", "v2", "v3"]].add(50 + rows["x"], axis=0)))
    names = independent_names(text, rows, classes=2)
    assert [name for name in names if name.endswith("[2]")] == ["y1~1[2]"]
    assert "i~~s[1]" in names
    spec = bs.Model(text, rows, classes=2).record.spec
    offset = spec.priors[spec.table.rows_by_name["class~1[1]"]].offset
    assert float(offset.terms[spec.table.rows_by_name["class~i[1]"]]) == pytest.approx(-rows["v1"].mean(), abs=0.5)


def test_default_covariances_do_not_join_a_predictor_or_named_indicators():
    model = bs.Model("f =~ v1 + v2 + v3\nh =~ w1 + w2 + w3\nclass ~ f", classes=2)
    assert "f~~h[1]" not in model.record.table.rows_by_name
    assert any("'h ~ f'" in note for note in model.notes)
    names = independent_names("c1 =~ y1\nc2 =~ y2\ny1 + y2 ~ x\nv1 ~ x\nc2 ~ c1 + v1", classes=TWO)
    assert [name for name in names if "~~" in name] == ["y1~~y1[1]", "y2~~y2[1]", "v1~~v1[1]"]
    with pytest.raises(bs.BayesSEMError, match="'y ~ f'"):
        bs.Model("f =~ v1 + v2 + v3\nh =~ w1 + w2 + w3\nf ~~ h\nclass ~ f", classes=2)


def test_a_few_points_stand_for_thousands_of_rows():
    rng = np.random.default_rng(5)
    design = np.column_stack([rng.lognormal(size=4000), rng.integers(2, size=4000), rng.normal(50, 10, 4000)])
    weights = rng.dirichlet(np.full(4000, 5.0))
    kept, their_weights = few_points(design, weights)
    log_odds = rng.normal(size=(2, 50, 3)) @ ((design - design.mean(axis=0)) / design.std(axis=0)).T
    chances = expit(log_odds + rng.normal(size=(2, 50, 1))).prod(axis=0)
    assert len(kept) <= 301
    np.testing.assert_allclose(chances[:, kept] @ their_weights, chances @ weights, atol=0.1 / 4000**0.5)
