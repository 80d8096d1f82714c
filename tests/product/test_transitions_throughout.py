"""A transition model in the printouts, diagrams, reports, studies and files that every model has."""

import re

import numpy as np
import pandas as pd
import pygraphviz
import pymc as pm
import pytest
from fixed_fits import fit_at
from random_studies.methods import failures_of_methods, public_methods

import bayessem as bs

pytestmark = pytest.mark.filterwarnings("ignore:The sampler did not converge")

WAVES = "c1 =~ a1 + b1\nc2 =~ a2 + b2\nc3 =~ a3 + b3\nc1 ~ x\nc2 ~ p*c1\nc3 ~ p*c2"
TIED = {"classes": {"c1": 2, "c2": 2, "c3": 2}, "invariant": True}
CHANCES = {"share(c1)[1]": 0.3, "transition(c1, c2)[1,1]": 0.9, "transition(c1, c2)[2,2]": 0.7}
TRUTH = {"a1~1[1]": 3, "b1~1[1]": 3} | CHANCES
UNEQUAL = "c1 =~ a + b\nc2 =~ y\ny ~ c(0, NA)*x\nc2 ~ c1"
THREE_AND_TWO = {"classes": {"c1": 3, "c2": 2}}


def fitted(text, truth, **options):
    rows = bs.Model(text, **options).simulate(300, truth, seed=1)
    return bs.fit(text, rows, draws=100, chains=2, seed=1, cores=1, **options)


@pytest.fixture(scope="module")
def fit():
    return fitted(WAVES, TRUTH, **TIED)


@pytest.fixture(scope="module")
def unequal_fit():
    return fitted(UNEQUAL, {"a~1[1]": 5, "b~1[2]": 5, "y~1[1]": 5}, **THREE_AND_TWO)


def test_shares_and_transitions_can_be_given_as_values():
    rows = bs.Model(WAVES, **TIED).simulate(20_000, CHANCES, seed=1)
    assert (rows["c1"] == 1).mean() == pytest.approx(0.3, abs=0.012)
    stays = (rows["c3"] == rows["c2"]).groupby(rows["c2"]).mean()
    assert stays.to_numpy() == pytest.approx([0.9, 0.7], abs=0.015)


def test_the_shares_that_are_not_given_are_even():
    rows = bs.Model("a ~ 1", classes=3).simulate(20_000, {"share[2]": 0.6}, seed=1)
    assert rows["class"].value_counts(normalize=True)[[1, 2, 3]].to_numpy() == pytest.approx([0.2, 0.6, 0.2], abs=0.012)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"share(c1)[1]": 0.6, "share(c1)[2]": 0.6}, "Shares must sum to 1"),
        ({"share(c1)[1]": 1}, "between 0 and 1"),
        ({"y~1[3]": 1}, "There is no y~1"),
    ],
)
def test_impossible_values_are_refused(values, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.Model(UNEQUAL, **THREE_AND_TWO).simulate(5, values)


def test_the_printouts_have_each_parameter_once(fit):
    for text in (str(fit.model), str(fit)):
        assert text.count("a1~1 (also a2, a3)") == 2
        assert text.count("\n  a1~~a1 ") == 1
        assert "Variances [all classes]" in text
        assert "c2~c1(1) (also c3)" in text
        assert "c3~c2(1)" not in text.partition("Intercepts [1]")[2]
    stay, move = (fit.draws(f"transition(c1, c2)[2,{k}]").mean() for k in (2, 1))
    (line, _) = (line for line in str(fit).splitlines() if line.startswith("  from 2"))
    assert line.index(f"{move:.3f} (") < line.index(f"{stay:.3f} (")
    assert {"a3~1[2]", "a3~~a3[2]", "transition(c2, c3)[1,2]"} <= set(fit.summary().index)


def test_a_variable_with_fewer_classes_has_no_further_ones(unequal_fit):
    fit = unequal_fit
    tables = [fit.summary(), fit.summary(standardized=True), fit.diagnose().evidence, fit.sensitivity()]
    for names in (
        *(table.index for table in tables),
        fit.model.parameters["name"],
        fit.idata["posterior"]["intercept"],
    ):
        assert {"a~1[3]", "y~1[2]", "y~1[3]"}.intersection(np.asarray(names)) == {"a~1[3]", "y~1[2]"}
    with pytest.raises(bs.BayesSEMError, match="has fewer classes"):
        fit.draws("y~1[3]")
    assert fit.model.attach(fit.idata).draws("y~1[2]").mean() == pytest.approx(fit.draws("y~1[2]").mean())


def test_results_within_classes_list_only_the_classes_that_an_outcome_has(unequal_fit):
    assert list(unequal_fit.r_squared().index) == ["y[2]"]  # the first class has no slope
    assert not unequal_fit.effects().index.str.contains("[3]", regex=False).any()
    rows = pd.DataFrame(np.random.default_rng(1).normal(size=(50, 6)), columns=list("abcdeh"))
    text = "c1 =~ f\nc2 =~ g\nf =~ a + b + c\ng =~ d + e + h\nc2 ~ c1"
    fit = fit_at(bs.Model(text, rows, **THREE_AND_TWO), {"f=~b[1]": 1, "g=~e[1]": 1})
    assert list(fit.reliability().index) == ["f[1]", "g[1]", "f[2]", "g[2]", "f[3]"]
    assert {"f=~b[3]", "g=~e[2]", "g=~e[3]"}.intersection(fit.loadings().long.index) == {"f=~b[3]", "g=~e[2]"}


def test_a_transition_is_found_without_its_space(fit):
    np.testing.assert_array_equal(fit.draws("transition(c1,c2)[1,2]"), fit.draws("transition(c1, c2)[1,2]"))


def test_standardizing_changes_only_the_log_odds_of_predictors(fit):
    ratios = fit.summary(standardized=True)["mean"] / fit.summary()["mean"]
    sd = fit.model.record.sample.cases[0].take(["x"]).std()
    assert ratios[["c2~c1(1)[1]", "transition(c1, c2)[1,1]", "c1~x[1]"]].to_numpy() == pytest.approx([1, 1, sd])


def arrows(diagram):
    graph = pygraphviz.AGraph(string=diagram.dot)
    names = {node: re.match(r"\w+", node.attr["label"])[0] for node in graph.nodes()}
    return {(names[source], names[target]) for source, target in graph.edges() if source != target}


def test_the_diagram_has_the_paths_of_every_class(unequal_fit):
    diagram = unequal_fit.diagram()
    assert arrows(diagram) == {("c1", "a"), ("c1", "b"), ("c1", "c2"), ("c2", "y"), ("x", "y")}
    assert f"{unequal_fit.draws('share(c2)[1]').mean():.0%} / " in diagram.svg


def test_the_diagram_has_the_classes_names(fit):
    named = fit.with_classes(["well", "ill"])
    assert f"ill→ill: {named.draws('transition(c1, c2)[ill,ill]').mean():.0%}" in named.diagram().svg


@pytest.mark.parametrize(
    ("text", "options", "names"),
    [
        ("c =~ a\nc ~ lag(c)\nfirst(c) ~ x", {"time": "t", "cluster": "id"}, {"c", "lag(c)", "first(c)", "x", "a"}),
        ("level: 1\nc =~ a\nlevel: 2\nc ~ w", {"cluster": "id"}, {"c", "c(1)", "w", "a"}),
        ("c =~ a\nc ~ x", {"group": "g"}, {"c", "x", "a"}),
    ],
)
def test_chains_levels_and_groups_have_diagrams(text, options, names):
    assert set(bs.Model(text, classes={"c": 2}, **options).diagram(verdict=False).positions) == names


def test_the_report_states_the_model(fit, tmp_path):
    report = fit.report()
    for words in (
        "one of 2 latent classes in each of c1, c2 and c3",
        "c1 on x; c2 on c1; c3 on c2",
        "The measurement by a1 and b1 was held equal",
        "transitions to c2 and c3 were held equal",
    ):
        assert words in report.methods
    report.write_document(tmp_path / "report.tex")
    assert r"c1(1) $\to$ c2" in (tmp_path / "report.tex").read_text()


def test_an_effect_on_the_classes_is_pointed_to(fit):
    with pytest.raises(bs.BayesSEMError, match=r"transitions\(at="):
        fit.effects("x", "c1")


def test_a_study_matches_the_fits_classes_to_the_true_ones():
    """The first true class is the smaller, so each fit has them the other way round."""
    running = {"draws": 100, "chains": 2, "seed": 1, "cores": 1}
    study = bs.study(WAVES, TRUTH, 400, 2, fitted=WAVES + "\nc3 ~ x", **running, **TIED)
    summary = study.summary().droplevel("n").loc[[*TRUTH, "c3~x[1]"]]
    assert summary["true"].to_numpy() == pytest.approx([*TRUTH.values(), 0], abs=1e-4)
    assert (summary["bias"].abs() < summary["width"] / 2).all()


def test_growth_leaves_free_the_intercepts_of_what_measures_only_classes():
    text = "i =~ 1*y1 + 1*y2 + 1*y3\nc =~ i + sign"
    is_free = bs.Model(text, classes={"c": 2}, growth=True).parameters.set_index("name")["free"]
    assert is_free[["sign~1[1]", "sign~1[2]", "y1~1[1]"]].tolist() == [True, True, False]


def test_a_mixture_with_levels_has_its_results_within_the_classes():
    text, truth = "level: 1\ny ~~ y\nlevel: 2\ny ~~ y", {"y~1[1,2]": 6, "y~~y[1,1]": 2, "y~~y[1,2]": 0.5}
    model = bs.Model(text, classes=2, cluster="id", class_partial="y ~~ y")
    model = bs.Model(text, model.simulate(60, truth, seed=1), classes=2, cluster="id", class_partial="y ~~ y")
    fit = fit_at(model, truth)
    assert fit.icc()["mean"].to_numpy() == pytest.approx([0.5 / 2.5, 0.5 / 1.5])
    assert fit.measures().df is None


def test_cluster_effects_have_the_classes_names():
    text, options = "level: 1\ny ~ 1\nlevel: 2\nclass ~~ class", {"classes": 2, "cluster": "id"}
    rows = pd.DataFrame({"y": np.random.default_rng(1).normal(size=40), "id": np.arange(40) // 5})
    fit = fit_at(bs.Model(text, rows, **options), {"class~~class[1,2]": 1, "y~1[1,1]": 1})
    assert fit.with_classes(["high", "low"]).cluster_effects().columns[0] == "class(high)"


def test_mplus_class_variables_are_translated():
    with pytest.raises(bs.BayesSEMError, match=re.escape("classes={'c1': 2, 'c2': 3}")):
        bs.Model("VARIABLE: NAMES = a b; CLASSES = c1 (2) c2(3);\nMODEL: %OVERALL%\nc2 ON c1;")


def test_mplus_sections_of_a_class_variable_give_its_indicators_and_products():
    text = """VARIABLE: NAMES = u1-u4 x; CATEGORICAL = u1-u4; CLASSES = c1 (2) c2 (2);
        MODEL: %OVERALL% c2 ON c1;
        MODEL c1: %c1#1% [u1$1-u2$1]; c2 ON x; %c1#2% [u1$1-u2$1]; c2 ON x;
        MODEL c2: %c2#1% [u3$1@-15 u4$1];"""
    with pytest.raises(bs.BayesSEMError) as refusal:
        bs.Model(text)
    lines = [line.strip() for line in str(refusal.value).splitlines()]
    assert lines[1:5] == ["c2 ~ c1", "c1 =~ u1 + u2", "c2 ~ c1:x", "c2 =~ u3 + u4"]
    assert lines[5].endswith("[u3$1@-15 u4$1]")


@pytest.mark.slow
def test_every_method_gives_a_result_or_a_refusal(unequal_fit):
    assert list(failures_of_methods(unequal_fit, public_methods(), np.random.default_rng(1))) == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Numba will use object mode")
def test_pymcs_draws_of_the_data_follow_the_transitions(fit):
    with fit.model.to_pymc():
        drawn = pm.sample_posterior_predictive(fit.idata.isel(draw=slice(20)), random_seed=1, progressbar=False)
    replicates = drawn["posterior_predictive"]["observed"].sel(variable=["a1", "a2", "a3"]).to_numpy().reshape(-1, 3)
    observed = fit.model.record.sample.cases[0].take(["a1", "a2", "a3"])
    assert np.corrcoef(replicates.T) == pytest.approx(np.corrcoef(observed.T), abs=0.1)
