"""defaults="lavaan", under which what is unwritten is zero."""

import numpy as np
import pytest
from helpers import assert_lavaans_table, data, read_json
from unidentified import change_scores, free_parameters, panel

import bayessem as bs

BARE = {"defaults": "lavaan"}
ERRORS = "\nx1 ~~ x1\nx2 ~~ x2\nx3 ~~ x3"
FACTOR = "f =~ 1*x1 + x2 + x3\nf ~~ f" + ERRORS


def test_random_models_have_the_table_of_lavaans_function(holzinger):
    compared = 0
    for case in read_json("tables_lavaan.json"):
        options = case["options"] or {}
        if options.get("effect_coding") and "means" in options.get("group_equal", []):
            continue  # lavaan frees only the first group's means
        try:
            table = bs.Model(case["syntax"], holzinger, **BARE, **options).record.spec.table
        except bs.BayesSEMError as error:
            assert "no variance" in str(error) or "never positive definite" in str(error), case
            continue
        assert_lavaans_table(table, case)
        compared += 1
    assert compared > 80


@pytest.mark.parametrize(
    ("bare", "usual", "options"),
    [
        (panel(3)[0], "".join(panel(3)), {}),
        (FACTOR, "f =~ x1 + x2 + x3", {}),
        (FACTOR + "\nf ~ 1", "f =~ x1 + x2 + x3\nf ~ 1\nx1 + x2 + x3 ~ 0*1", {}),
        (FACTOR, "f =~ x1 + x2 + x3", {"growth": True}),
        (FACTOR, "f =~ x1 + x2 + x3", {"group": "g", "group_equal": ["loadings", "intercepts"]}),
        (FACTOR + "\nf ~ z + w", "f =~ x1 + x2 + x3\nf ~ z + w", {"fixed_x": False}),
        ("f =~ 1*x1 + x2 + x3\nf ~~ f", "f =~ x1 + x2 + x3", {"ordered": True}),
        (
            "f =~ x1 + x2 + x3\ng =~ x4 + x5",
            "f =~ x1 + x2 + x3\ng =~ x4 + x5\nf ~~ 0*g",
            {"ordered": True, "std_lv": True},
        ),
        (
            f"level: 1\n{FACTOR}\nlevel: 2\nb =~ 1*x1 + x2 + x3\nb ~~ b",
            "level: 1\nf =~ x1 + x2 + x3\nlevel: 2\nb =~ x1 + x2 + x3\nx1 ~~ 0*x1\nx2 ~~ 0*x2\nx3 ~~ 0*x3",
            {"cluster": "c"},
        ),
    ],
)
def test_each_design_equals_its_text_for_sem(bare, usual, options):
    assert free_parameters(bare, **BARE, **options) == free_parameters(usual, **options)


def test_what_is_zero_is_noted_and_a_forgotten_variance_is_named():
    model = bs.Model("f =~ 1*x1 + x2 + x3" + ERRORS, **BARE)
    assert any("0 under defaults='lavaan': f~~f" in note for note in model.notes)
    assert [repair.description for repair in model.identify().repairs] == ["free f~~f"]
    with pytest.raises(bs.BayesSEMError, match="no residual variance for x1, x2 and x3"):
        bs.Model("f =~ 1*x1 + x2 + x3\nf ~~ f", **BARE)


def test_a_repair_that_writes_the_first_intercept_leaves_the_others_free():
    options = BARE | {"group": "g", "wiggle": "intercepts"}
    repairs = bs.Model(FACTOR, **options).identify().repairs
    scales = [repair for repair in repairs if repair.kind == "scale"]
    assert scales
    for repair in scales:
        assert len(free_parameters(FACTOR, **options) ^ free_parameters(repair.syntax, **options)) == 1


def test_translations_refuse_it():
    with pytest.raises(bs.BayesSEMError, match="takes no defaults="):
        bs.Model.from_lava("c(Y, E) ~ eta", latent="eta", **BARE)
    with pytest.raises(bs.BayesSEMError, match="takes no defaults="):
        bs.Model.from_matrices(lambda_=[1, "b"], phi_x=["phi"], omega=["v", "v"], x="eta", d=["Y", "E"], **BARE)


def test_a_surrogate_keeps_the_zeros():
    model = bs.Model(change_scores(4) + "\nl0 ~ 1\ns ~ 1", **BARE)
    assert model.identify().identified
    two = bs.Model(FACTOR + "\ng =~ 1*x4 + x5 + x6\ng ~~ g\nx4 ~~ x4\nx5 ~~ x5\nx6 ~~ x6", **BARE)
    for before, after in [(two, two.rescale("variances")), (two, two.center())]:
        assert after.identify().n_free == before.identify().n_free == 18


def test_a_fit_keeps_the_option_when_saved(tmp_path):
    fit = bs.fit(FACTOR + "\nx4 + x5 ~ f\nx4 ~~ x4\nx5 ~~ x5", data("holzinger"), **BARE, seed=1)
    fit.save(tmp_path / "fit.nc")
    back = bs.load(tmp_path / "fit.nc")
    assert "x4~~x5" not in back.summary().index
    assert np.array_equal(back.draws("x4~f"), fit.draws("x4~f"))
