"""Statuses, bounds, the diagnosis and the pictures."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import CASES, RIDGE, build, data, fit_unidentified, name_in, with_covariance
from scipy.stats import iqr

import bayessem as bs
from bayessem.spec.description.values import values_by_row

COVARIATE = "eta =~ Y + E\neta ~ X"
IDLE = with_covariance([[2, 1, 0], [1, 2, 0], [0, 0, 1]], "Y E X", 1000)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_an_unidentified_model_is_fitted_and_says_so_first():
    with pytest.warns(bs.BayesSEMWarning, match="not identified"):
        fit = bs.fit(RIDGE + "\nab := a*b\nratio := a/b", data("ozenne_2y_matched"), std_lv=True, seed=1)
    assert str(fit).startswith("The model is not identified")
    status = fit.summary()["status"]
    assert list(status.index[status == "identified"]) == ["Y~1", "E~1", "ab"]
    assert set(status) == {"identified", "unidentified"}


@pytest.mark.parametrize(
    ("text", "rows", "options", "expected"),
    [
        (COVARIATE, IDLE, {"std_lv": True}, {"eta=~Y": "weak", "Y~1": "identified"}),
        (COVARIATE, IDLE * [1e3, 1e-3, 50], {"std_lv": True}, {"eta=~Y": "weak", "Y~1": "identified"}),
        (
            "f =~ Y + b*E + X\nf ~~ v*f\ncov := b*v",
            IDLE,
            {},
            {"f=~E": "weak", "X~~X": "identified", "cov": "identified"},
        ),
        (
            "f =~ a + b\ng =~ c + d",
            with_covariance(np.kron(np.eye(2), [[2, 1], [1, 2]]), "a b c d", 1000),
            {},
            {"f=~b": "weak", "g=~d": "weak"},
        ),
        pytest.param(
            'Y ~ prior("normal(0, 0.001)")*E',
            IDLE,
            {},
            {"Y~E": "weak", "Y~~Y": "identified"},
            marks=pytest.mark.filterwarnings("ignore:A prior has pulled Y~E"),
        ),
    ],
)
def test_weak_marks_what_these_data_leave_to_the_prior(text, rows, options, expected):
    assert bs.fit(text, rows, seed=1, **options).summary()["status"][list(expected)].to_dict() == expected


def loading_status(effect, n):
    total = 1 + effect**2
    cov = [[total + 1, total, effect], [total, total + 1, effect], [effect, effect, 1]]
    return bs.fit(COVARIATE, with_covariance(cov, "Y E X", n), std_lv=True, seed=1).summary().at["eta=~Y", "status"]


@pytest.mark.slow
def test_weakness_ends_as_the_covariates_effect_or_the_sample_grows():
    assert [loading_status(effect, 1000) for effect in (0, 0.01, 0.2, 0.5, 1)] == ["weak"] * 2 + ["identified"] * 3
    assert [loading_status(0.02, n) for n in (100, 1000, 100_000)] == ["weak", "weak", "identified"]


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        *(
            (name, 1e-4)
            for name in ("sem_democracy", "sem_mimic", "path_feedback_loop", "cfa_effect_coding", "groups_scalar")
        ),
        *(
            (name, 0.25) for name in ("missing_cfa", "twolevel_covariates")
        ),  # lavaan's are from the observed information
        *(
            (name, 0.35)
            for name in ("ordinal_binary", "ordinal_mixed", "ordinal_covariates", "ordinal_groups_invariant")
        ),
    ],
)
def test_the_likelihoods_standard_errors_are_lavaans(name, tolerance):
    model = build(CASES[name])
    table, rows = (
        model.record.spec.table,
        {name_in(model, row): row for row in CASES[name]["parameters"] if row["free"]},
    )
    values = np.array(values_by_row(table, {name: row["est"] for name, row in rows.items()}))
    errors = np.sqrt(np.diag(np.linalg.inv(model.record.likelihood.total_information(values[:, None])[0])))
    np.testing.assert_allclose(
        errors, [rows[table.parameters[row].name]["se"] for row in table.independent], rtol=tolerance
    )


def test_the_bounds_of_ozennes_first_example(ridge_fit):
    (yy, ye), (_, ee) = data("ozenne_2y_matched")[["Y", "E"]].cov(ddof=0).to_numpy()
    assert ridge_fit.bounds("a") == pytest.approx((ye / np.sqrt(ee), np.sqrt(yy)), abs=1e-3)
    assert ridge_fit.bounds("vy") == pytest.approx((0, yy - ye**2 / ee), abs=1e-3)
    assert ridge_fit.bounds("a + b") == pytest.approx((2 * np.sqrt(ye), np.sqrt(yy) + ye / np.sqrt(yy)), abs=1e-3)
    assert ridge_fit.bounds("a*b") == pytest.approx((ye, ye), abs=1e-3)
    assert ridge_fit.bounds("a").high_se == pytest.approx(
        np.sqrt(yy / 2000), rel=0.35
    )  # the SE of an SD, from 40 draws
    assert "±" in repr(ridge_fit.bounds("a"))


NOISY = with_covariance([[2, 1], [1, 1.5]], "w y", 2000)
BOW = "y ~ b*w\nw ~~ c*y"


@pytest.mark.parametrize(
    ("text", "name", "exact"),
    [
        ("X =~ w\ny ~ b*X\nw ~~ e*w", "b", (0.5, 1.5)),
        ("X =~ w\ny ~ b*X\nw ~~ e*w\ne < 1", "b", (0.5, 1.0)),
        ("f =~ NA*w + a*w + a*y", "a", (0, np.inf)),
        ("f =~ NA*w + a*w + a*y", "f~~f", (0, np.inf)),
        ("f =~ w + 1*y\nf ~ m*1", "m", (-np.inf, np.inf)),
        (BOW, "b", (-np.inf, np.inf)),
        (BOW, "y~~y", (1, np.inf)),
    ],
)
def test_bounds_are_the_closed_forms(text, name, exact):
    assert fit_unidentified(text, NOISY).bounds(name) == pytest.approx(exact, abs=0.005)


def test_bounds_of_a_covariance_that_was_never_observed():
    rows = with_covariance(np.eye(3) + 1, "a b c", 1000)
    rows.loc[:499, "a"] = rows.loc[500:, "b"] = np.nan
    fit = fit_unidentified("a ~~ b + c\nb ~~ c", rows)
    aa, bb, cc, ac, bc = (fit.bounds(name).low for name in ("a~~a", "b~~b", "c~~c", "a~~c", "b~~c"))
    reach = np.sqrt((aa - ac**2 / cc) * (bb - bc**2 / cc))
    assert fit.bounds("a~~b") == pytest.approx((ac * bc / cc - reach, ac * bc / cc + reach), abs=1e-3)


def test_the_diagnosis_tells_a_flat_likelihood_from_a_failed_sampler(ridge_fit, abilities_fit):
    flat, sound = ridge_fit.diagnose(), abilities_fit.diagnose()
    assert (flat.likelihood_is_flat, flat.sampler_failed, sound.likelihood_is_flat) == (True, False, False)
    assert [finding.kind for finding in flat.findings][:4] == [
        "unidentified",
        "converged",
        "flat likelihood",
        "two indicators",
    ]
    loading, intercept = (flat.evidence.loc[name] for name in ("eta=~Y", "Y~1"))
    assert loading["correlation"] < -0.9
    assert loading["prior_sd"] == pytest.approx(
        2.5 * 1.428 * np.sqrt(1 - 1 / np.pi), rel=0.1
    )  # turned so that a + b > 0
    prior = ridge_fit.analysis.prior.draws("eta=~Y")
    assert loading["iqr_ratio"] == pytest.approx(iqr(ridge_fit.draws("eta=~Y")) / iqr(prior))
    assert loading["likelihood_sensitivity"] < 0.5 * intercept["likelihood_sensitivity"]
    assert intercept["likelihood_se"] == pytest.approx(intercept["posterior_sd"], rel=0.1)
    assert "Every parameter is identified" in str(sound)


def test_a_prior_in_conflict_and_a_variance_at_zero_are_reported(holzinger):
    with pytest.warns(bs.BayesSEMWarning, match="A prior has pulled x4~x5"):
        conflict = bs.fit("x4 ~ b*x5", holzinger, priors={"b": "normal(0, 0.05)"}, seed=1).diagnose()
    assert "x4~x5" in next(finding.parameters for finding in conflict.findings if finding.kind == "prior sensitivity")
    heywood = with_covariance([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]], "a b c", 300)
    assert "a~~a may be zero" in str(bs.fit("f =~ a + b + c", heywood, seed=1))


def test_the_ridge_plot_draws_the_curve_between_the_bounds(ridge_fit):
    (panel,) = ridge_fit.plot_ridge().axes
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("eta=~Y (a)", "eta=~E (b)")
    x, y = next(line for line in panel.lines if line.get_label() == "equally good fits").get_data()
    np.testing.assert_allclose(x * y, 0.964, atol=1e-3)
    np.testing.assert_allclose(x[[0, -1]], [0.690, 1.428], atol=2e-3)
    assert panel.texts[0].get_text() == "a*b = 0.964"


def test_a_name_with_dollar_signs_stays_text_in_a_plot():
    fit = fit_unidentified("f =~ `$\\a$` + y", NOISY.rename(columns={"w": "$\\a$"}), std_lv=True)
    for figure in (fit.plot_ridge(), fit.plot_identification("f=~$\\a$")):
        figure.savefig(io.BytesIO())
        assert figure.axes[0].get_xlabel() == "f=~$\\a$"


def test_as_the_sample_grows_only_the_identified_posterior_shrinks_to_a_point():
    figure = bs.plot_sample_sizes(RIDGE, {"a": 1, "b": 1}, n=[100, 2500], seed=1, std_lv=True)
    spreads = np.reshape([panel.collections[0].get_offsets()[:, 0].std() for panel in figure.axes], (2, 2))
    assert [panel.get_title() for panel in figure.axes[1::2]] == ["Not identified, n = 2,500", "Identified, n = 2,500"]
    assert spreads[0, 1] / spreads[0, 0] > 0.6
    assert spreads[1, 1] / spreads[1, 0] == pytest.approx(0.2, abs=0.05)
