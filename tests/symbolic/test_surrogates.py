import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import ABILITIES, data
from teaching import BRUNNER, number_of, ram_moments, random_models, random_values, reference_models

import bayessem as bs

CHAINS = [
    ("center", "loadings"),
    ("variances", "center"),
    ("loadings", "variances", "loadings"),
    ("center", "variances"),
]


def after(model, steps):
    for step in steps:
        model = model.center() if step == "center" else model.rescale(step)
    return model


def observable(model, values):
    """Return the observed variables' covariances and means, with ordinal ones measured from their thresholds."""
    table, found = model.record.spec.table, {}
    for number, block in enumerate(table.blocks):
        names, mean, cov = ram_moments(model, values, number)
        for i, a in ((i, a) for i, a in enumerate(names) if a not in block.latents):
            cut = f"{a}|t1{block.suffix}"
            shift = values.get(cut, table.constants.get(table.find(cut), 0))
            found[a, block.group] = found.get((a, block.group), 0) + mean[i] - shift
            found |= {(a, b, number): cov[i, j] for j, b in enumerate(names) if b not in block.latents}
    return found


@pytest.mark.slow
def test_a_surrogate_at_its_meanings_has_the_originals_moments():
    models, refused = [*random_models(3, 60), *reference_models(every=2)], 0
    for place, model in enumerate(models):
        try:
            surrogate = after(model, CHAINS[place % len(CHAINS)])
        except bs.BayesSEMError as error:
            assert "non-linear" in str(error) or "would mean something else" in str(error), model.syntax
            refused += 1
            continue
        meaning = surrogate.meaning()
        numbers, values = random_values(meaning)
        if any(values[p.name] < 0 for _, p in model.record.spec.table.of_kind("variances") if p.name in values):
            continue
        new = {name: number_of(formula, numbers) for name, formula in meaning.formulas.items()}
        covariates = {name: value for name, value in values.items() if model.record.spec.table.find(name) is None}
        assert observable(surrogate, covariates | new) == pytest.approx(observable(model, values)), model.syntax
        is_upright = all(number_of(term, numbers) > 0 for term in meaning.assuming)
        for name, what in meaning.survivors.items():
            if name in values:
                assert new[name] == pytest.approx(values[name]) or what == "sign"
                assert new[name] * values[name] > 0 or not is_upright
        assert repr(meaning) and meaning.latex
    assert refused < 0.2 * len(models)


def test_brunners_surrogates_track_their_meaning():
    surrogate = after(bs.Model.from_matrices(**BRUNNER), ("center", "loadings"))
    meaning = pickle.loads(pickle.dumps(surrogate)).meaning()
    beta, phi, l1, l2, l3, mu, nu1 = sympy.symbols("beta phi lambda1 lambda2 lambda3 mu nu1")
    assert meaning.formulas["Y2~Y1"] == l3 * beta / l2
    assert meaning.formulas["X~~X"] == l1**2 * phi
    assert meaning.formulas["W~1"] == nu1 + l1 * mu
    assert meaning.survivors == dict.fromkeys(["Y1~X", "Y2~Y1", "Y2~X"], "sign") | dict.fromkeys(
        ["W~~W", "V1~~V1", "V2~~V2"], "value"
    )
    assert meaning.assuming == [l1, l2, l3]
    assert "Every correlation" in repr(meaning)
    assert "nu" not in repr(surrogate.equations())
    pd.testing.assert_frame_equal(bs.Model(surrogate.syntax).parameters, surrogate.parameters)


def test_rescaling_gives_lavaans_own_scalings(holzinger):
    def rows(model):
        return model.parameters.set_index("name").sort_index()[["free", "value", "prior"]]

    marker, unit = bs.Model(ABILITIES, holzinger), bs.Model(ABILITIES, holzinger, std_lv=True)
    pd.testing.assert_frame_equal(rows(marker.rescale("variances")), rows(unit))
    pd.testing.assert_frame_equal(rows(unit.rescale("loadings")), rows(marker))


def test_groups_with_equal_loadings_share_a_unit(holzinger):
    model = bs.Model("f =~ x1 + x2 + x3", holzinger, group="school", group_equal=["loadings", "intercepts"])
    surrogate = model.rescale("variances")
    free = surrogate.parameters.set_index("name")["free"]
    assert not free["f~~f[Pasteur]"] and free["f~~f[Grant-White]"]
    assert surrogate.identify().n_free == model.identify().n_free
    assert any("share a unit" in note for note in surrogate.notes)
    assert any("drops 2 restrictions" in note for note in model.center().notes)
    again = bs.Model(surrogate.syntax, holzinger, group="school")
    pd.testing.assert_frame_equal(again.parameters, surrogate.parameters)


def test_fixed_loadings_become_linear_equalities():
    model = bs.Model("i =~ 1*t1 + 1*t2 + 1*t3 + 1*t4; s =~ 0*t1 + 1*t2 + 2*t3 + 3*t4", data("growth"), growth=True)
    surrogate = model.rescale("variances")
    meaning = surrogate.meaning()
    numbers, values = random_values(meaning)
    new = {name: number_of(formula, numbers) for name, formula in meaning.formulas.items()}
    assert surrogate.identify().n_free == model.identify().n_free
    assert surrogate.loglik(new) == pytest.approx(model.loglik(values))


def test_priors_definitions_and_inequalities_are_kept_or_accounted_for():
    text = "f =~ x1 + a*x2 + x3; y ~ b*f; ab := a*b; b > 0"
    surrogate = bs.Model(text, priors={"a": "normal(1, 0.1)", "x1~~x1": "gamma(2, 2)[sd]"}).rescale("variances")
    priors = surrogate.parameters.set_index("name")["prior"]
    assert priors["x1~~x1"] == "gamma(2, 2)[sd]" and priors["f=~x2"] != "normal(1, 0.1)"
    assert any("default priors again: f=~x2" in note for note in surrogate.notes)
    assert "b > 0" in surrogate.syntax
    assert surrogate.meaning().formulas["ab"] == np.prod(sympy.symbols("a b phi_f"))
    with pytest.raises(bs.BayesSEMError, match="b > 1 would mean something else"):
        bs.Model(text.replace("> 0", "> 1")).rescale("variances")
    with pytest.raises(bs.BayesSEMError, match="takes 'loadings' or 'variances'"):
        surrogate.rescale("means")


def test_a_saved_surrogate_keeps_its_meaning(holzinger, tmp_path):
    surrogate = bs.Model("f =~ x4 + x5 + x6; f ~ 1", holzinger, std_lv=True).center().rescale("loadings")
    surrogate.fit(seed=1).save(tmp_path / "fit.nc")
    assert repr(bs.load(tmp_path / "fit.nc").model.meaning()) == repr(surrogate.meaning())
