"""Measurement invariance over groups and over time."""

import numpy as np
import pandas as pd
import pytest
from helpers import ABILITIES, data

import bayessem as bs
from bayessem.many_fits.measurement_invariance import invariance_models
from bayessem.posterior.checking.equalities import equality_tests

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")

ITEMS = "abcd"
TWO, THREE = ["f1", "f2"], ["f1", "f2", "f3"]
ONE_WAVE = "f1 =~ a1 + b1 + c1 + d1"


def waves(count=2):
    return "\n".join(f"f{t} =~ " + " + ".join(f"{item}{t}" for item in ITEMS) for t in range(1, count + 1))


def panel(n=400, count=2, cuts=None, shift=None, stretch=None, seed=1):
    """The factor's mean and SD grow with time, and are higher in the second arm. Only the last wave is altered."""
    rng, arm = np.random.default_rng(seed), np.arange(n) % 2
    trait, own, columns = rng.normal(size=n), rng.normal(size=(len(ITEMS), n)), {"arm": arm}
    for t in range(1, count + 1):
        factor = 0.3 * arm + 0.4 * (t - 1) + (0.8 + 0.2 * t) * (0.8 * trait + 0.6 * rng.normal(size=n))
        is_altered = arm if count == 1 else t == count
        for item, loading, residual in zip(ITEMS, (1, 0.8, 1.1, 0.9), own, strict=True):
            slope = loading + (stretch or {}).get(item, 0) * is_altered
            y = slope * factor + (shift or {}).get(item, 0) * is_altered + 0.4 * residual + 0.7 * rng.normal(size=n)
            columns[f"{item}{t}"] = y if cuts is None else np.searchsorted(cuts, y)
    return pd.DataFrame(columns)


def free(model):
    table = model.record.table
    return {table.parameters[row].name for row in range(len(table.parameters)) if row not in table.constants}


def freed(models, step):
    return free(models[step]) - free(models["configural"])


def each(**kinds):
    return {f"{item}{t}": kind for item, kind in kinds.items() for t in (1, 2)}


NUMBERS, BINARY, LIKERT = panel(), panel(cuts=[0.3]), panel(cuts=[-0.8, 0.2, 1.2])
ORDERED, ARMS = {"ordered": True}, {"group": "arm"}
MIXED = {"ordered": ["a1", "a2", "b1", "b2"], "link": each(b="logit"), "family": each(c="zero_inflated_poisson")}

# The degrees of freedom that the metric and the scalar step add, counted by hand: equalities less freed parameters.
DESIGNS = {
    "marker": (NUMBERS, {}, 3, 3),
    "std_lv": (NUMBERS, {"std_lv": True}, 4 - 1, 3),
    "effect_coding": (NUMBERS, {"effect_coding": True}, 3, 3),
    "groups": (NUMBERS, ARMS, 9, 9),
    "groups_std_lv": (NUMBERS, ARMS | {"std_lv": True}, 12 - 3, 9),
    "partial": (NUMBERS, {"partial": ["f2 =~ b2", "c1 ~ 1"]}, 2, 2),
    "partial_marker": (NUMBERS, {"partial": "a1"}, 2, 2),
    "partial_in_one_group": (NUMBERS, ARMS | {"partial": "d2~1[1]"}, 9, 8),
    "binary": (BINARY, ORDERED, 3, 4 - 1),
    "binary_partial": (BINARY, ORDERED | {"partial": "d2|t1"}, 3, 3 - 1),
    "probit": (LIKERT, ORDERED, 3 + 12 - 8, 3),
    "probit_groups": (LIKERT, ORDERED | ARMS, 3 * 7, 9),
    "probit_thresholds": (LIKERT, ORDERED | {"partial": ["d2|t1", "d2|t2"]}, 3 + 10 - 7, 3),
    "probit_item": (LIKERT, ORDERED | {"partial": "d1"}, 2 + 9 - 6, 2),
    "logit": (LIKERT, ORDERED | {"link": "logit"}, 3, 12 - 1),
    "counts": (LIKERT, {"family": each(**dict.fromkeys(ITEMS, "negative_binomial"))}, 3, 3),
    "censored_and_t": (LIKERT, {"censored": each(a=(0, None)), "family": each(b="student_t")}, 3, 3),
    "nominal": (LIKERT, {"family": each(d="nominal")}, 2 + 3, 3 + 3 - 1),
    "mixed": (LIKERT, MIXED, 3 + 3 - 2, 1 + 3 + 2 + 1 - 1),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_each_step_over_time_is_identified_and_has_the_right_size(design):
    rows, options, *added = DESIGNS[design]
    models = invariance_models(waves(), rows, time=TWO, **options)[0].values()
    assert [model.record.draft.deficiency for model in models] == [0, 0, 0]
    assert (-np.diff([len(model.record.table.independent) for model in models])).tolist() == added


def test_probit_items_get_free_scales_and_origins_as_wu_and_estabrook_require():
    models = invariance_models(waves(), LIKERT, time={"f": TWO}, ordered=True, std_lv=True)[0]
    scales = {"f2~~f2", *(f"{item}2~~{item}2" for item in ITEMS)}
    assert freed(models, "metric") == scales | {f"{item}2~1" for item in ITEMS}
    assert freed(models, "scalar") == scales | {"f2~1"}


def test_residuals_covary_over_time_where_the_family_allows_and_the_text_is_silent():
    model = invariance_models(waves(3) + "\na3 ~~ 0*a1", panel(count=3), time=THREE)[0]["configural"]
    pairs = {f"{item}{a}~~{item}{b}" for item in ITEMS for a, b in ("12", "13", "23")}
    assert pairs - free(model) == {"a1~~a3"}
    model = invariance_models(waves(), LIKERT, time=TWO, **MIXED)[0]["configural"]
    assert pairs & free(model) == {"a1~~a2", "d1~~d2"}


def test_constraints_that_the_text_writes_for_identification_are_lifted():
    text = waves().replace("=~ ", "=~ NA*") + "\nf1 ~~ 1*f1; f2 ~~ 1*f2; f1 + f2 ~ 0*1"
    assert freed(invariance_models(text, NUMBERS, time=TWO)[0], "scalar") == {"f2~~f2", "f2~1"}


@pytest.mark.parametrize(
    ("text", "rows", "options", "equal"),
    [
        (ONE_WAVE, NUMBERS, {}, []),
        (ONE_WAVE, NUMBERS, {"std_lv": True, "group_partial": "b1 ~ 1"}, []),
        (ONE_WAVE, NUMBERS, {"group_partial": "f1 =~ a1"}, []),
        (ONE_WAVE, NUMBERS, {"effect_coding": True, "group_partial": ["f1 =~ b1", "c1 ~ 1"]}, []),
        ("f1 =~ a1 + c(p, q)*b1 + c1 + d1", NUMBERS, {}, []),
        (ONE_WAVE, LIKERT, ORDERED, ["thresholds"]),
        (ONE_WAVE, BINARY, ORDERED, ["thresholds"]),
        (ONE_WAVE, LIKERT, ORDERED | {"link": "logit"}, ["thresholds"]),
    ],
)
def test_the_scalar_model_over_groups_is_that_of_group_equal(text, rows, options, equal):
    ours = invariance_models(text, rows, "arm", **options)[0]["scalar"].record
    theirs = bs.Model(text, rows, group="arm", group_equal=["loadings", "intercepts", *equal], **options).record

    def stated(record):
        return {p.name: record.spec.describe_prior(row) for row, p in enumerate(record.table.parameters)}

    assert stated(ours) == stated(theirs)
    assert len(ours.table.independent) == len(theirs.table.independent)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (waves(3) + "\ng =~ f1 + f2 + f3", ARMS),
        (waves(3) + "\nf2 ~ f1; f3 ~ f2 + arm", {"time": THREE, "std_lv": True}),
        (f"group: 0\n{waves()}\ngroup: 1\n{waves()}\na1 ~~ b1", ARMS | {"time": TWO}),
        (f"level: 1\n{waves()}\nlevel: 2\n{waves().replace('f', 'g')}", {"cluster": "id", "time": [TWO, ["g1", "g2"]]}),
        (waves(), {"time": TWO, "small_variance": "loadings"}),
        (waves().replace("f1", "`f 1`"), {"time": ["f 1", "f2"]}),
        (
            waves().replace("=~ ", "=~ 1*")
            + "; f1 ~~ f2"
            + "".join(f"; {n}{t} ~~ {n}{t}" for n in ITEMS + "f" for t in (1, 2)),
            {"time": TWO, "defaults": "lavaan"},
        ),
    ],
)
def test_the_steps_of_other_texts_are_identified(text, options):
    models = invariance_models(text, panel(count=3).assign(id=np.arange(400) // 8), **options)[0].values()
    assert [model.record.draft.core.deficiency for model in models] == [0, 0, 0]
    assert (np.diff([len(model.record.table.independent) for model in models]) < 0).all()


def test_a_random_intercept_is_compared_between_clusters_only():
    text = f"level: 1\n{ONE_WAVE}\nlevel: 2\n{ONE_WAVE.replace('f', 'g')}"
    added = invariance_models(text, NUMBERS.assign(id=np.arange(400) // 16 * 2 + NUMBERS["arm"]), "arm", cluster="id")[
        1
    ]
    assert added["scalar"] == [[f"{item}1~1[0,2]", f"{item}1~1[1,2]"] for item in ITEMS]


def test_an_exception_frees_an_intercept_that_the_text_fixes_for_identification():
    models = invariance_models(waves() + "\na1 + a2 ~ 0*1; f1 + f2 ~ NA*1", NUMBERS, time=TWO, partial="a2 ~ 1")[0]
    assert freed(models, "scalar") == {"a2~1"}


def test_a_category_that_nobody_chose_at_one_occasion_keeps_its_threshold():
    model = invariance_models(waves(), LIKERT.assign(b2=LIKERT["b2"].clip(1)), time=TWO, ordered=True)[0]["metric"]
    assert model.record.table.categories["b2"] == (0, 1, 2, 3)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (waves(), {}, "group= or time="),
        (waves(), {"time": "f1"}, "two or more occasions"),
        (waves(), {"time": ["f1", "f1"]}, "two or more occasions"),
        (waves(), {"time": ["f1", "f22"]}, "Did you mean 'f2'"),
        (waves().replace(" + d2", ""), {"time": TWO}, "'f2' has 3"),
        (waves().replace("d2", "d1"), {"time": TWO}, "'d1' stands for two"),
        (waves(), {"time": TWO, "ordered": ["a1"]}, "'a1' is probit and 'a2' is normal"),
        (waves(), {"time": TWO, "ordered": {"a1": [0, 1, 2, 3], "a2": [3, 2, 1, 0]}}, "different categories"),
        (waves(), {"time": TWO, "partial": "f1 =~ b2"}, "not a parameter or an item"),
        (waves(), {"time": TWO, "approximate": -1}, "such as 0.1"),
        (waves(), {"time": TWO, "effect_coding": True, "partial": "b2"}, "would undo"),
    ],
)
def test_what_cannot_be_matched_is_refused(text, options, words):
    with pytest.raises(bs.BayesSEMError, match=words):
        bs.invariance(text, LIKERT, **options)


@pytest.mark.parametrize(
    ("text", "words"), [("y ~ b*x", "no kind or label 'a'"), ("f =~ a*x + a*y + z", "only on free loadings")]
)
def test_wiggle_refuses_a_label_that_cannot_be_approximate(text, words):
    with pytest.raises(bs.BayesSEMError, match=words):
        bs.Model(text, wiggle="a")


def test_the_first_score_test_is_the_modification_index():
    ladder = bs.invariance(ABILITIES, data("holzinger"), group="school", draws=200, chains=2, seed=1)
    assert ladder.strained["item"].tolist() == ["x3", "x7"]
    index = ladder.fits["scalar"].omitted_paths(30).at[ladder.strained.index[0], "improvement"]
    assert ladder.strained["chi2"].iloc[0] == pytest.approx(index, rel=0.1)


@pytest.mark.parametrize(
    ("planted", "level", "names"),
    [
        ({}, "scalar", []),
        ({"shift": {"c": 0.7}}, "metric", ["c3~1"]),
        ({"stretch": {"a": 0.9}}, "configural", ["f3=~a3"]),
    ],
)
def test_a_failed_step_over_time_names_the_planted_parameter(planted, level, names):
    ladder = bs.invariance(waves(3), panel(count=3, **planted), time=THREE, draws=200, chains=2, seed=1)
    assert (ladder.level, list(ladder.strained.index)) == (level, names)
    assert all(name in ladder.verdict for name in names)


@pytest.mark.slow
def test_freeing_the_strained_parameters_recovers_the_change_in_the_mean():
    rows, options = panel(800, shift={"c": 0.7}), {"time": TWO, "draws": 200, "chains": 2, "seed": 1}
    names = bs.invariance(waves(), rows, "arm", **options).strained.index
    ladder = bs.invariance(waves(), rows, "arm", partial=names, **options)
    assert ladder.level == "scalar"
    means = ladder.fits["scalar"].summary().loc[["f2~1[0]", "f2~1[1]"]]
    assert (abs(means["mean"] - [0.4, 0.7]) < 3 * means["sd"]).all()


def test_people_who_drop_out_do_not_hide_the_strained_item():
    rows = panel(shift={"c": 0.9})
    rows.loc[rows["a1"] > 1, ["a2", "b2", "c2", "d2"]] = np.nan
    assert list(bs.invariance(waves(), rows, time=TWO, draws=200, chains=2, seed=1).strained.index) == ["c2~1"]


def test_an_exception_that_leaves_a_step_unidentified_is_refused():
    with pytest.raises(bs.BayesSEMError, match="metric model is not identified"):
        invariance_models(waves(), NUMBERS, time=TWO, partial=["a2", "b2", "c2", "d2"])


def test_published_moments_name_the_strained_item():
    rows = panel(shift={"c": 0.9}).drop(columns="arm")
    moments = {"sample_cov": rows.cov(), "sample_mean": rows.mean(), "n": len(rows)}
    assert list(bs.invariance(waves(), time=TWO, draws=200, chains=2, seed=1, **moments).strained.index) == ["c2~1"]


def test_approximate_invariance_has_the_stated_prior_on_a_difference_and_is_saved(tmp_path):
    model = invariance_models(waves(), NUMBERS, time=TWO, approximate=0.002)[0]["scalar"]
    model.fit(500, seed=1).save(tmp_path / "fit.nc")
    fit = bs.load(tmp_path / "fit.nc")
    differences = fit.draws("`b2~1` - `b1~1`")
    assert differences.std() == pytest.approx(0.002 * NUMBERS[["b1", "b2"]].std().max(), rel=0.1)


@pytest.mark.parametrize(("shift", "level", "items"), [(0.1, "scalar", []), (1.5, "metric", ["c2"])])
def test_approximate_invariance_bears_small_differences_and_names_large_ones(shift, level, items):
    rows = panel(shift={"c": shift})
    ladder = bs.invariance(waves(), rows, time=TWO, approximate=0.05, draws=200, chains=2, seed=1)
    assert (ladder.level, ladder.strained["item"].tolist()) == (level, items)
    assert "approximate scalar" in ladder.verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "options", "planted", "step", "name"),
    [
        (1, ORDERED, {"shift": {"c": 1.0}}, "scalar", "c1~1[1]"),
        (1, ORDERED, {"stretch": {"c": -0.9}}, "metric", "f1=~c1[1]"),
        (1, ORDERED | {"link": "logit"}, {"shift": {"c": 1.0}}, "scalar", "c1|t[1]"),
        (1, {"family": {f"{item}1": "poisson" for item in ITEMS}}, {"shift": {"c": 1.5}}, "scalar", "c1~1[1]"),
        (1, ORDERED | {"approximate": 0.05}, {"shift": {"c": 1.5}}, "scalar", "c1~1[1]"),
        (2, ORDERED, {"shift": {"c": 1.0}}, "scalar", "c2~1"),
    ],
)
def test_the_strained_item_is_found_in_other_families(count, options, planted, step, name):
    rows = panel(500 // count, count, [-0.8, 0.2, 1.2], **planted)
    design = ARMS if count == 1 else {"time": TWO}
    models, equalities, _ = invariance_models(waves(count), rows, **design, **options)
    analysis = models[step].fit(100, 2, seed=1).analysis
    tests = equality_tests(analysis.posterior, analysis.likelihood, equalities[step])
    assert list(tests.index[tests["rejected"]]) == [name]
