"""A fit of every kind, saved in format 2, keeps the meaning that it had."""

import numpy as np
import pandas as pd
import pytest
from helpers import REFERENCES, read_json

import bayessem as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.common.errors.BayesSEMWarning")

FOLDER = REFERENCES / "saved" / "version_2"
EXPECTED = read_json("saved/version_2/expected.json")


def assert_has_its_meaning(fit, expected):
    parameters = fit.model.parameters.set_index("name")
    assert set(parameters.index[parameters["free"]]) == set(expected["first_draw"])
    fixed = parameters.loc[~parameters["free"], "value"]
    not_zero = {name: value for name, value in expected["fixed"].items() if value}
    assert fixed[fixed != 0].to_dict() == pytest.approx(not_zero, nan_ok=True)  # a random slope's path has no value
    assert parameters["prior"].dropna().to_dict() == expected["priors"]
    assert fit.model.loglik(expected["first_draw"]) == pytest.approx(expected["loglik"], rel=1e-5)
    assert set(fit.summary().index) == set(expected["means"])
    assert {name: np.mean(fit.draws(name)) for name in expected["means"]} == pytest.approx(expected["means"])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_kept_fit_has_its_parameters_priors_likelihood_and_draws(name):
    assert_has_its_meaning(bs.load(FOLDER / f"{name}.nc"), EXPECTED[name])


@pytest.mark.parametrize(
    "name", ["slope_without_intercept", "two_slopes", "group_blocks", "composite_with_a_cause_in_groups"]
)
def test_a_migrated_fit_can_be_saved_again_and_reported(name, tmp_path):
    bs.load(FOLDER / f"{name}.nc").save(tmp_path / "again.nc")
    fit = bs.load(tmp_path / "again.nc")
    assert_has_its_meaning(fit, EXPECTED[name])
    assert fit.report().verdict


def test_a_kept_study_of_classes_has_its_table():
    found = pd.DataFrame(bs.load(FOLDER / "study.jsonl").to_dict()["parameters"])
    pd.testing.assert_frame_equal(found, pd.DataFrame(read_json("saved/version_2/study.json")["parameters"]))
