"""What a text means where it is silent: random effects, growth at two levels, group blocks and composites."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayessem as bs

LOGIT = {"ordered": "y", "link": "logit"}
SLOPE = 'level: 1\n y ~ rv("s")*x\nlevel: 2\n'


def normals(seed=1):
    rng = np.random.default_rng(seed)
    return rng, lambda *shape: rng.normal(size=shape)


def clusters(count, size):
    return np.repeat(np.arange(count), size)


def median(fit, name):
    return np.median(fit.draws(name))


def free_names(model):
    return set(model.parameters.query("free")["name"])


def covariances(text, **options):
    """Return each free covariance as its sorted pair, with its level."""
    rows = bs.Model(text, **{"cluster": "c", **options}).parameters.query("free and op == '~~' and lhs != rhs")
    return {f"{'~~'.join(sorted((row.lhs, row.rhs)))}[{row.level}]" for row in rows.itertuples()}


def test_a_random_slope_far_from_its_origin_has_the_variance_of_lme4():
    _, noise = normals()
    cluster, wave = clusters(200, 6), np.tile(np.arange(6), 200)
    level, slope = noise(200), 0.5 + 0.3 * noise(200)
    y = 10 + level[cluster] + slope[cluster] * wave + 0.5 * noise(1200)
    fit = bs.fit(SLOPE + "y ~~ y", pd.DataFrame({"c": cluster, "x": 12 + wave, "y": y}), cluster="c", seed=1)
    assert median(fit, "s~~s[2]") == pytest.approx(0.078, abs=0.0095)  # lme4: y ~ x + (x | c)
    assert fit.draws("s~1[2]").std() == pytest.approx(0.0215, rel=0.2)


@pytest.mark.slow
def test_an_indirect_effect_includes_the_covariance_of_its_random_slopes():
    _, noise = normals()
    cluster, shared = clusters(300, 20), noise(300)
    a, b, x = 0.3 + 0.4 * (0.9 * shared + 0.436 * noise(300)), 0.3 + 0.4 * shared, noise(6000)
    m = 0.5 * noise(300)[cluster] + a[cluster] * x + noise(6000)
    rows = pd.DataFrame({"c": cluster, "x": x, "m": m, "y": 0.5 * noise(300)[cluster] + b[cluster] * m + noise(6000)})
    fit = bs.fit('level: 1\n m ~ rv("a")*x\n y ~ rv("b")*m + x\nlevel: 2\n m ~~ y', rows, cluster="c", seed=1)
    assert fit.effects("x", "y").at["y~x[1]: indirect", "mean"] == pytest.approx(np.mean(a * b), abs=0.04)


@pytest.mark.parametrize("written", ["", " + b0*1"])
def test_a_slope_does_not_take_up_an_unwritten_intercept(written):
    _, noise = normals()
    cluster = clusters(100, 10)
    x, z, level = noise(1000) + 2, noise(100)[cluster], 3 + 2 * noise(100)
    rows = pd.DataFrame({"c": cluster, "x": x, "z": z, "y": level[cluster] + (0.5 + 0.2 * z) * x + noise(1000)})
    fit = bs.fit(f'level: 1\n y ~ rv("s")*x{written}\nlevel: 2\n s ~ z', rows, cluster="c", seed=1)
    assert median(fit, "s~~s[2]") < 0.05
    assert median(fit, "y~~y[2]") == pytest.approx(level.var(), abs=1)
    assert median(fit, "b0" if written else "y~1[2]") == pytest.approx(level.mean(), abs=0.25)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (SLOPE, {}, {"s~~y[2]"}),
        (SLOPE + "y ~~ 0*s", {}, set()),
        (SLOPE + "s ~ y", {}, set()),
        (SLOPE + "y ~ s", {}, set()),
        (SLOPE + "y ~~ y; s ~~ 0*s", {}, set()),
        (SLOPE + "y + s ~ z", {"orthogonal": True}, {"s~~y[2]"}),
        (SLOPE + "y ~~ y", LOGIT, {"s~~y[2]"}),
        ('level: 1\n y ~ rv("s")*x; y ~~ y\nlevel: 2\n y ~~ y; s ~~ s', {"defaults": "lavaan"}, set()),
        (SLOPE + "y ~~ y\nlevel: 3\n y ~~ y", {"cluster": ["c", "d"]}, {"s~~y[2]"}),
        (SLOPE + "y ~~ y\nlevel: 3\n s ~~ s", {"cluster": ["c", "d"]}, {"s~~y[2]", "s~~y[3]"}),
        ('level: 1\n y ~ rv("s")*x\n w + v ~ x\nlevel: 2\n f =~ y + w + v', {}, set()),
        ('level: 1\n y ~ rv("s")*x\n w ~ x\nlevel: 2\n y ~~ y; w ~~ w', {}, {"s~~y[2]"}),
        ('level: 1\n y ~ rv("s")*x + rv("t")*w\nlevel: 2\n y ~~ y', {}, {"s~~y[2]", "t~~y[2]", "s~~t[2]"}),
        ('level: 1\n m ~ rv("s")*x\n y ~ m\nlevel: 2\n s ~ z', {}, {"m~~s[2]", "m~~y[2]", "s~~y[2]"}),
        ('level: 1\n f =~ a + b\n f ~ rv("s")*x\nlevel: 2\n f =~ a + b', {}, {"f~~s[2]"}),
        ('level: 1\n f =~ a + b\n f ~ rv("s")*x\nlevel: 2\n s ~ z', {}, {"a~~b[2]", "a~~s[2]", "b~~s[2]"}),
    ],
)
def test_which_random_effects_covary(text, options, expected):
    assert {name for name in covariances(text, **options) if not name.endswith("[1]")} == expected


def growth_factors(suffix, times):
    level = " + ".join(f"1*y{wave}" for wave in range(4))
    slope = " + ".join(f"{time}*y{wave}" for wave, time in enumerate(times))
    return f"i{suffix} =~ {level}\ns{suffix} =~ {slope}\n"


@pytest.mark.parametrize(
    ("within", "between", "free_means"),
    [
        (growth_factors("w", range(4)), growth_factors("b", range(4)), {"ib", "sb"}),
        (growth_factors("w", range(4)), growth_factors("b", range(-3, 1)), {"ib", "sb"}),
        (growth_factors("w", [0, 1, "NA", "NA"]), growth_factors("b", [0, 1, "NA", "NA"]), {"ib", "sb"}),
        (growth_factors("w", range(4)), "ib =~ 1*y0 + 1*y1 + 1*y2 + 1*y3", {"ib", "sw"}),
        (growth_factors("w", range(4)), "y0 ~~ y1; y2 ~~ y3", {"iw", "sw"}),
    ],
)
def test_growth_at_two_levels_frees_each_mean_once(within, between, free_means):
    model = bs.Model(f"level: 1\n{within}level: 2\n{between}", cluster="c", growth=True)
    assert set(model.parameters.query("free and op == '~1'")["lhs"]) == free_means
    assert model.identify().identified


def two_forms(binary, unasked=("new", "q5")):
    """The new form's trait has a mean of 0.8 and an SD of 1.5, in the units of the old one's."""
    rng, noise = normals()
    later, trait = np.arange(1000) >= 500, noise(2, 500)
    trait = ((trait - trait.mean(axis=1, keepdims=True)) / trait.std(axis=1, keepdims=True)).ravel()
    trait = np.where(later, 0.8 + 1.5 * trait, trait)[:, None]
    values = 1.0 * (1.5 * trait + rng.logistic(size=(1000, 5)) > 0.5) if binary else trait + 0.8 * noise(1000, 5)
    rows = pd.DataFrame(values, columns=["q1", "q2", "q3", "q4", "q5"]).assign(form=np.where(later, "new", "old"))
    form, item = unasked
    return rows.assign(**{item: rows[item].mask(rows["form"] == form)})


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    "text",
    ["f =~ q1 + q2 + q3 + q4 + q5", "group: old\nf =~ q1 + q2 + q3 + q4 + q5\ngroup: new\nf =~ q1 + q2 + q3 + q4"],
)
def test_a_later_form_with_fewer_items_has_its_own_mean_and_variance(text, binary):
    kind = {"ordered": True, "link": "logit"} if binary else {}
    equal = ["loadings", "thresholds" if binary else "intercepts"]
    fit = bs.fit(text, two_forms(binary), group="form", group_equal=equal, std_lv=True, seed=1, **kind)
    assert median(fit, "f~1[new]") == pytest.approx(0.8, abs=0.3 if binary else 0.15)
    assert median(fit, "f~~f[new]") ** 0.5 == pytest.approx(1.5, abs=0.35 if binary else 0.15)


@pytest.mark.parametrize("form", ["old", "new"])
@pytest.mark.parametrize("text", ["f =~ q1 + q2 + q3 + q4 + q5", "f =~ NA*q1 + q2 + q3 + q4 + q5; f ~~ c(1, NA)*f"])
def test_the_first_item_may_be_the_one_that_a_group_never_got(text, form):
    rows = two_forms(False, (form, "q1"))
    fit = bs.fit(text, rows, group="form", group_equal=["loadings", "intercepts"], seed=1)
    assert fit.model.parameters.query("op == '=~' and not free")["rhs"].nunique() == ("NA" not in text)
    assert (median(fit, "f~~f[new]") / median(fit, "f~~f[old]")) ** 0.5 == pytest.approx(1.5, abs=0.15)
    assert any(f"Group '{form}' lacks q1" in note for note in fit.model.notes)
    assert fit.scores(rows.tail(3)).notna().all(axis=None)
    assert fit.simulate(seed=1).query("form == @form")["q1"].isna().all()


def test_a_factor_with_no_shared_item_keeps_its_own_scale():
    text = "group: a\nf =~ x1 + x2 + x3\ngroup: b\nf =~ x4 + x5 + x6"
    model = bs.Model(text, group="g", group_equal=["loadings", "intercepts"])
    assert free_names(model).isdisjoint({"f=~x4[b]", "f~1[b]"})


def test_an_absent_item_is_refused_where_the_model_needs_it():
    for text in ("f =~ q1 + q5", "f =~ q1 + q2 + q5; q3 ~ q5"):
        with pytest.raises(bs.BayesSEMError, match="'q5' has no values in group 'new'"):
            bs.Model(text, two_forms(False), group="form")


def two_composites(weights, slopes):
    _, noise = normals()
    group, a, b = np.arange(1000) // 500, noise(1000), noise(1000)
    effect = np.take(slopes, group) * (a + np.take(weights, group) * b)
    outcomes = {name: effect + 0.5 * noise(1000) for name in "yz"}
    return pd.DataFrame({"g": np.take(["one", "two"], group), "a": a, "b": b, **outcomes})


@pytest.mark.parametrize(
    ("kind", "weights", "slopes"),
    [("regressions", [0.3, 1.5], [0.8, 0.8]), ("composite.weights", [0.7, 0.7], [0.4, 1.0])],
)
def test_composite_weights_and_regressions_are_separate_kinds(kind, weights, slopes):
    fit = bs.fit("c <~ a + b\ny + z ~ c", two_composites(weights, slopes), group="g", group_equal=kind, seed=1)
    for stem, truths in (("c<~b", weights), ("y~c", slopes)):
        assert [median(fit, f"{stem}[{group}]") for group in ("one", "two")] == pytest.approx(truths, abs=0.12)
        assert np.array_equal(fit.draws(f"{stem}[one]"), fit.draws(f"{stem}[two]")) == (truths[0] == truths[1])


def test_groups_never_share_the_moments_of_a_composites_indicators():
    def count(**options):
        return bs.Model("c <~ a + b + d\nc ~ x\ny ~ c", group="g", **options).identify().n_free

    assert count(group_equal="loadings") == count()
    assert count(group_equal=["residuals", "residual.covariances"]) == count() - 1  # y's own


@pytest.mark.parametrize(
    ("options", "spelled_out"),
    [(LOGIT, "y | t1"), ({"ordered": "y"}, "y | t1"), ({"family": {"y": "poisson"}}, "y ~ 1"), ({}, "y ~~ y")],
)
@pytest.mark.parametrize("within", ["", "y ~~ y"])
def test_a_random_intercept_alone(options, spelled_out, within):
    rng, noise = normals()
    rows = pd.DataFrame({"c": clusters(50, 10)})
    rows["y"] = 1 * (rng.random(500) < expit(noise(50)[rows["c"]]))
    short, long = (
        bs.Model(f"level: 1\n{text}\nlevel: 2\ny ~~ y", rows, cluster="c", **options) for text in (within, spelled_out)
    )
    assert free_names(short) == free_names(long)
    values = dict.fromkeys(free_names(long), 0.5)
    assert short.loglik(values) == pytest.approx(long.loglik(values))
