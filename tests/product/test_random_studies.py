"""A few random studies, and planted faults which show that each property can fail."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from random_studies.changes import Change, everything
from random_studies.features import FEATURES, features_of, go_together, study_of
from random_studies.methods import failures_of_methods, public_methods
from random_studies.properties import beside_the_maximum, departures_from_the_maximum, differences
from random_studies.trial import trial_of

import bayessem as bs
from bayessem.posterior.identification import status
from bayessem.state.analysis import Analysis

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.common.errors.BayesSEMWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def fitted(study, **options):
    return replace(study, options=study.options | options).model().fit(seed=1, cores=1)


def departures(fit, rng):
    return "\n".join(departures_from_the_maximum(beside_the_maximum(fit, rng)))


def with_posterior(fit, **changes):
    return bs.Fit(fit.model, Analysis(fit.analysis.model, replace(fit.analysis.posterior, **changes), 1))


@pytest.mark.parametrize(
    "features",
    [
        ["factor", "mediation", "missing_outcomes", "wild_units"],
        ["logit", "skewed_predictor", "survey_weights", "wild_origins"],
        ["factor", "absent_occasions"],
        ["categorical_predictor", "groups", "three_levels", "wild_units"],
    ],
    ids=" ".join,
)
@pytest.mark.slow
def test_a_study_has_every_property(features):
    trial = trial_of(1, features)
    assert (trial.faults, trial.outcome) == ([], "passed")
    assert trial.determined > 0


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 4, 6, 9, 17])  # early seeds whose fits are quick
def test_a_random_study_has_every_property(seed):
    trial = trial_of(seed, features_of(seed))
    assert (trial.faults, trial.outcome) == ([], "passed")


def test_every_feature_is_drawn_and_only_with_those_that_it_suits():
    drawn = [set(features_of(seed)) for seed in range(300)]
    assert set().union(*drawn) == set(FEATURES)
    assert all(map(go_together, drawn))


@pytest.mark.parametrize("name", FEATURES)
def test_every_feature_makes_an_identified_model(name):
    assert not study_of(1, [name]).model().record.has_ridge


def test_the_maximum_of_a_regression_is_least_squares(rng):
    study = study_of(1, ["regression", "wild_units", "wild_origins"])
    (slope, _), covariance = np.polyfit(study.rows["x"], study.rows["y"], 1, cov=True)
    found = beside_the_maximum(fitted(study), rng).loc["y~x"]
    assert found["determined"]
    assert found["estimate"] == pytest.approx(slope, abs=0.02 * found["error"])
    assert found["error"] == pytest.approx(np.sqrt(covariance[0, 0]), rel=0.01)


def test_a_prior_that_is_too_tight_is_found(rng):
    study = study_of(1, ["regression"])
    estimate, error = beside_the_maximum(fitted(study), rng).loc["y~x", ["estimate", "error"]]
    pulled = fitted(study, priors={"y~x": f"normal({estimate + 6 * error}, {3 * error})"})
    narrowed = fitted(study, priors={"y~x": f"normal({estimate}, {error})"})
    assert "y~x is +0." in departures(pulled, rng)
    assert "y~x has 0.7" in departures(narrowed, rng)


def test_a_survey_without_its_sandwich_is_found(rng):
    fit = fitted(study_of(1, ["survey_clusters"]))
    assert departures(fit, rng) == ""
    assert "y~1 has 0." in departures(with_posterior(fit, values=fit.analysis.posterior.unadjusted), rng)


def test_a_false_weak_status_is_found(rng, monkeypatch):
    monkeypatch.setattr(status, "FIRST_RATIO", 0.5)
    monkeypatch.setattr(status, "WEAK_RATIO", 0.5)
    assert "y~x is determined, and called weak" in departures(fitted(study_of(1, ["regression"])), rng)


def test_a_prior_that_ignores_the_units_is_found(rng):
    study = study_of(1, ["regression"])
    change = Change(replace(study, rows=study.rows.eval("y = 1000 * y")), everything, standardized=True)
    fits = [fitted(each, priors={"y~x": "normal(0, 10)"}) for each in (study, change.study)]
    assert any(differences(*fits, change, determined=pd.Series([True])))


def test_a_new_method_that_crashes_or_gives_nan_is_found(rng, monkeypatch):
    fit = fitted(study_of(1, ["regression"]))
    known = public_methods()
    monkeypatch.setattr(bs.Fit, "crash", lambda self: {}["key"], raising=False)
    monkeypatch.setattr(bs.Fit, "gaps", lambda self: self.summary().assign(mean=np.nan), raising=False)
    new = [name for name in public_methods() if name not in known]
    assert list(failures_of_methods(fit, new, rng)) == [
        "Fit.crash raises KeyError: 'key'",
        "Fit.gaps has NaN in the column mean of y~x",
    ]


def test_a_fit_that_loads_with_other_draws_is_found(rng, monkeypatch):
    fit = fitted(study_of(1, ["regression"]))
    monkeypatch.setattr(bs, "load", lambda path: with_posterior(fit, values=1.001 * fit.analysis.posterior.values))
    assert list(failures_of_methods(fit, ["Fit.save"], rng)) == ["the summary differs after save and load"]


def test_the_script_of_a_study_gives_the_same_fit(tmp_path):
    study = study_of(1, ["categorical_predictor", "missing_outcomes", "wild_units"])
    (tmp_path / "study.py").write_text(study.script(seed=1))
    assert runpy.run_path(str(tmp_path / "study.py"))["fit"].summary().equals(fitted(study).summary())
