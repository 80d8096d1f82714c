"""A survey's rescaled draws depend on neither the seed nor the order of terms, even in a skewed posterior."""

import numpy as np
import pandas as pd
import pytest
from random_studies.features import study_of

import bayessem as bs

pytestmark = pytest.mark.slow

# Random studies that once failed, by their seeds.
FEATURES = {
    3: ["growth", "categorical_predictor", "survey_weights", "tiny_residual", "wild_origins"],
    11: ["growth", "survey_clusters", "wild_origins"],
    57: ["zero_inflated_poisson", "group_equalities", "survey_clusters"],
    244: ["factor", "logit", "student_t", "groups", "survey_clusters", "wild_units"],
    264: ["efa", "categorical_predictor", "mediation", "groups", "survey_weights"],
}


def fits_of(study_seed, fit_seeds):
    model = study_of(study_seed, FEATURES[study_seed]).model()
    return [model.fit(seed=seed, cores=1) for seed in fit_seeds]


def assert_alike(fits, name, tolerance):
    """The quartiles agree within so many interquartile ranges."""
    quartiles = np.array([np.quantile(fit.draws(name), [0.25, 0.5, 0.75]) for fit in fits])
    assert np.ptp(quartiles, axis=0).max() < tolerance * np.ptp(quartiles, axis=1).mean()


def test_a_skewed_logit_loading_keeps_its_centre_and_stays_within_its_prior():
    for fit in fits_of(244, [244, 245]):
        loading = fit.draws("f=~a1[north]")
        assert np.median(loading) == pytest.approx(2.9, abs=0.3)  # as without the clusters, where its SD is 1.1
        assert np.quantile(loading, 0.99) < 6 * 2.72  # its prior's SD; the maximum would hang on one draw


def test_clusters_do_not_carry_off_a_zero_inflation():
    study = study_of(57, FEATURES[57])
    fits = fits_of(57, [57, 58])
    options = {name: value for name, value in study.options.items() if name != "cluster"}
    plain = bs.fit(study.text, study.rows, seed=1, cores=1, **options).draws("zero(y)~1[north]")
    assert_alike(fits, "zero(y)~1[north]", 0.15)
    assert fits[0].draws("zero(y)~1[north]").mean() == pytest.approx(plain.mean(), abs=0.75 * plain.std())


@pytest.mark.parametrize(("study_seed", "fit_seeds"), [(3, [3, 6]), (11, [11, 13])])
def test_a_variance_near_zero_is_rescaled_alike_for_each_seed(study_seed, fit_seeds):
    fits = fits_of(study_seed, fit_seeds)
    assert_alike(fits, "i~~s", 0.15)
    assert_alike(fits, "s~~s", 0.15)


def test_the_order_of_items_does_not_matter_where_several_variances_reach_zero():
    study = study_of(264, FEATURES[264])
    texts = [study.text, study.text.replace("q0 + q1 + q2 + q3 + q4 + q5", "q5 + q4 + q3 + q2 + q1 + q0")]
    assert texts[0] != texts[1]
    fits = [bs.fit(text, study.rows, seed=264, cores=1, **study.options) for text in texts]
    for item in ("q2", "q3", "q4"):
        assert_alike(fits, f"{item}~~{item}[east]", 0.1)


def test_a_dummy_of_three_rows_borrows_no_design_effect_from_whole_clusters():
    rng, cluster = np.random.default_rng(1), np.repeat(np.arange(40), 25)
    outcomes = 0.7 * rng.normal(size=(40, 3))[cluster] + 0.7 * rng.normal(size=(1000, 3))
    rare = np.isin(np.arange(1000), [0, 25, 50])
    rows = pd.DataFrame(outcomes, columns=["y1", "y2", "y3"]).assign(cluster=cluster, rare=1 * rare)
    fit = bs.fit("y1 + y2 + y3 ~ rare", rows, cluster="cluster", seed=1, cores=1)
    # The three rows are independent. Their own spread counts where it exceeds the model's.
    by_model, by_rows = outcomes.std(axis=0) / np.sqrt(3), outcomes[rare].std(axis=0) / np.sqrt(3)
    errors = np.array([fit.draws(f"y{number}~rare").std() for number in (1, 2, 3)])
    assert (errors > 0.9 * by_model).all()
    assert (errors < 1.1 * np.hypot(by_model, by_rows)).all()
