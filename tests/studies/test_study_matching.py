"""A study's fitted classes and exploratory factors get the numbers and signs of the true ones."""

import numpy as np
import pytest
from scipy.special import softmax

import bayessem as bs

EFA = 'efa("e")*f1 + efa("e")*f2 =~ a + b + c + d + e + g'


def studied(text, values, n, replications=2, **options):
    return bs.study(text, values, n, replications, cores=1, seed=1, progress=False, draws=300, **options)


def recovered(study, truths, tolerance):
    """The table has these true values, and each fit's estimate lies near its own."""
    summary, estimates = study.summary().droplevel("n"), study.estimates.dropna(subset="true")
    assert summary["true"][list(truths)].to_dict() == pytest.approx(truths, abs=0.02)
    np.testing.assert_allclose(estimates["mean"], estimates["true"], atol=tolerance)
    np.testing.assert_allclose(summary["mean"][list(truths)], list(truths.values()), atol=tolerance)
    return summary


def loadings(first, second):
    columns = {"f1": first, "f2": second}
    return {f"{f}=~{item}": value for f in columns for item, value in zip("abcdeg", columns[f], strict=True)}


def test_classes_keep_their_numbers_whatever_their_sizes():
    values = {"a~1[1]": 0, "a~1[2]": 4, "a~1[3]": 8, "b~1[1]": 4, "b~1[2]": 0, "b~1[3]": 4}
    values |= {"class~1[1]": -0.7, "class~1[2]": 0.5}
    shares = {f"share[{k}]": share for k, share in enumerate(softmax([-0.7, 0.5, 0]), 1)}
    study = studied("a ~ c(u, v, w)*1\nb ~ 1\ngap := v - u", values, 1000, classes=3)
    summary = recovered(study, values | shares | {"gap": 4}, 0.3)
    assert summary["power"][["share[1]", "a~~a[1]"]].isna().all()
    assert summary.at["gap", "power"] == 1


def test_latent_means_and_predictors_are_measured_from_the_true_last_class():
    values = {"f~1[1]": 5.0, "class~1[1]": -1.0, "class~z[1]": 1.0, "a~1[1]": 2.0}
    recovered(studied("f =~ a + b + c\nclass ~ z", values, 1500, classes=2), values, 0.3)


def test_with_another_number_of_classes_only_what_they_share_has_a_true_value():
    values = {"y~1[1]": -6, "y~1[3]": 6, "u": 0.5}
    study = studied("y ~ u*x", values, 300, 1, classes=3, fitted=bs.Model("y ~ x", classes=2))
    assert study.summary()["true"].droplevel("n").dropna().to_dict() == {
        "y~x[1]": 0.5,
        "y~x[2]": 0.5,
        "y~~y[1]": 1,
        "y~~y[2]": 1,
    }


def test_a_weak_reversed_first_factor_keeps_its_name_and_sign_in_paths_too():
    values = loadings([-0.8] * 3 + [0] * 3, [0] * 3 + [1.3] * 3) | {"f1~~f2": 0.3, "u": 0.6, "v": -0.2}
    study = studied(f"{EFA}\ny ~ u*f1 + v*f2\ngap := u - v", values, 4000)
    recovered(study, {"f1=~a": -0.8, "f2=~d": 1.3, "f1~~f2": 0.3, "y~f1": 0.6, "gap": 0.8}, 0.2)
    assert "not where" not in str(study)


def test_true_values_are_rotated_to_the_criterion():
    simple, angle = np.kron(np.diag([0.8, 1.3]), np.ones((3, 1))), 0.4
    turned = simple @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    study = studied(EFA, loadings(*turned.T), 4000, rotation="varimax")
    recovered(study, loadings(*simple.T), 0.2)
    assert "not where varimax rotates them" in " ".join(str(study).split())


def test_exploratory_factors_are_matched_to_confirmatory_ones_of_other_names():
    values = {"weak~~weak": 0.64, "strong~~strong": 1.69, "weak~~strong": 0.4 * 0.8 * 1.3}
    study = studied("weak =~ a + b + c\nstrong =~ d + e + g", values, 4000, fitted=EFA, rotation="geomin")
    recovered(study, loadings([0.8] * 3 + [0] * 3, [0] * 3 + [1.3] * 3) | {"f1~~f2": 0.4}, 0.2)


def test_the_plot_of_sample_sizes_puts_the_draws_around_the_true_class(monkeypatch):
    monkeypatch.setattr("bayessem.show.plots.sample_sizes_figure", lambda *arguments: arguments)
    values, names = {"a~1[2]": 4, "b~1[2]": 4, "class~1[1]": -1}, ["a~1[2]", "share[2]"]
    ((pair,),), _, (truth,) = bs.plot_sample_sizes("a + b ~ 1", values, [600], parameters=names, classes=2, seed=1)
    assert truth == pytest.approx((4, softmax([-1, 0])[1]))
    assert (pair.x.mean(), pair.y.mean()) == pytest.approx(truth, abs=0.15)
