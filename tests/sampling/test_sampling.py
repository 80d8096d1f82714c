"""Posteriors that are known exactly, hard geometry, and the behaviour of `fit()`."""

import pickle
import signal
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
from helpers import ABILITIES, RIDGE, RIDGE_COV, assert_quantiles, data, fit_unidentified, short_fit, with_covariance

import bayessem as bs
from bayessem.posterior.relabelling import relabelled
from bayessem.sampling.adaptation import Adaptation
from bayessem.sampling.evaluation import log_likelihoods
from bayessem.sampling.starts import initial_estimates, start_values
from bayessem.spec.description.reflections import flipped_rows
from bayessem.spec.traversal.moments import as_array, implied_moments

KNOWN_NOISE = "x4 ~ b*x5 + 0*1\nx4 ~~ 1*x4\n"


def slope_density(rows, grid):
    return -0.5 * ((rows["x4"].to_numpy() - np.outer(grid, rows["x5"])) ** 2).sum(axis=1) - 0.5 * grid**2


@pytest.mark.parametrize(
    ("constraint", "low", "high"),
    [
        ("", 0.6, 0.8),
        ("b > 0.7", 0.7, 0.8),
        ("b < 0.3", 0.28, 0.3),
        ("b > 0.1\nb < 0.101", 0.1, 0.101),
        ("log(b) > -0.3", np.exp(-0.3), 0.8),
    ],
)
def test_an_inequality_cuts_the_posterior_and_no_more(constraint, low, high, holzinger):
    draws = bs.fit(KNOWN_NOISE + constraint, holzinger, priors={"b": "normal(0, 1)"}, draws=4000, seed=1).draws("b")
    assert draws.shape == (4, 4000)
    assert low < draws.min() < draws.max() < high
    grid = np.linspace(low, high, 2000)
    assert_quantiles(draws, grid, slope_density(holzinger, grid))


def test_a_variance_that_an_equality_pushes_down_stays_positive(holzinger):
    fit = bs.fit("f =~ x4 + x5 + x6\nx4 ~~ a*x4\nx5 ~~ b*x5\na + b == 0.3", holzinger, seed=1)
    assert min(fit.draws("a").min(), fit.draws("b").min()) > 0


@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_a_regression_on_a_few_rows_is_exact(n, holzinger):
    rows, priors = (
        holzinger.head(n),
        {"regressions": "normal(0, 1)", "intercepts": "normal(0, 3)", "sds": "normal(0, 2)"},
    )
    draws = fit_unidentified("x1 ~ x2\nx1 ~~ v*x1", rows, priors=priors, draws=4000).draws("sqrt(v)")
    grid = np.linspace(0.001, 10, 5000)
    covs = 9 + np.outer(rows["x2"], rows["x2"]) + grid[:, None, None] ** 2 * np.eye(n)
    y = rows["x1"].to_numpy()
    assert_quantiles(draws, grid, -0.5 * (np.linalg.slogdet(covs)[1] + np.linalg.solve(covs, y) @ y + grid**2 / 4))


@pytest.mark.parametrize("n", [100, 1_000, 10_000])
def test_the_sampler_covers_a_ridge(n):
    fit = fit_unidentified(RIDGE, with_covariance(RIDGE_COV, "Y E", n), std_lv=True)
    low, high = np.quantile(fit.draws("a"), [0.02, 0.98])
    error = 2.216 / np.sqrt(n)  # of the sample covariance
    assert fit.converged
    assert low < 0.78 < 1.3 < high
    assert fit.draws("a*b").mean() == pytest.approx(0.964, abs=0.5 * error)
    assert 0.8 < fit.draws("a*b").std() / error < 1.3


def test_the_mass_along_a_ridge_is_exact():
    """The quantiles come from importance sampling in (Sigma, a), with two million points."""
    priors = {"loadings": "normal(0, 2)", "sds": "normal(0, 2)", "intercepts": "normal(0, 10)"}
    fit = fit_unidentified(RIDGE, data("ozenne_2y_matched"), std_lv=True, priors=priors, draws=10_000)
    for name, points in {"a": [0.702, 0.776, 0.995, 1.284, 1.399], "vy": [0.073, 0.397, 1.056, 1.441, 1.553]}.items():
        np.testing.assert_allclose(
            [(fit.draws(name) < x).mean() for x in points], [0.1, 0.25, 0.5, 0.75, 0.9], atol=0.03
        )


@pytest.mark.parametrize(
    ("text", "options"), [(RIDGE, {"std_lv": True}), (RIDGE, {}), ("eta =~ Y + E + Z\nY ~~ vy*Y + E", {})]
)
def test_straightening_a_ridge_changes_no_quantile(text, options, monkeypatch):
    rows = with_covariance([[2, 1, 0.8], [1, 2, 0.7], [0.8, 0.7, 1.5]], "Y E Z", 500)
    straight = fit_unidentified(text, rows, draws=3000, **options)
    monkeypatch.setattr(Adaptation, "straightened", lambda _: None)
    curved = fit_unidentified(text, rows, draws=8000, **options)
    assert [fit.analysis.posterior.sampler.algorithm for fit in (straight, curved)] == ["fixed-time", "NUTS"]
    shares = [0.01, 0.1, 0.5, 0.9, 0.99]
    found = [(straight.draws("vy") < point).mean() for point in np.quantile(curved.draws("vy"), shares)]
    assert (np.abs(np.subtract(found, shares)) < 4 * np.sqrt(np.multiply(shares, shares[::-1]) / 1500)).all()


@pytest.mark.parametrize(("columns", "n", "is_called_normal", "steps"), [(4, 2000, True, 3), (70, 110, False, 7)])
def test_rotating_steps_find_the_exact_posterior_of_a_regression(columns, n, is_called_normal, steps, monkeypatch):
    """The SD's density is known once the coefficients are integrated out."""
    monkeypatch.setattr("bayessem.sampling.adaptation.NORMAL", np.inf if is_called_normal else 0.0)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(n, columns)), rng.normal(size=n)
    rows = pd.DataFrame(x).add_prefix("x").assign(y=y)
    text = f"y ~ 0*1 + {' + '.join(rows.columns[:-1])}\ny ~~ v*y"
    fit = bs.fit(text, rows, priors={"regressions": "normal(0, 0.05)", "sds": "normal(0, 2)"}, draws=3000, seed=1)
    assert np.median(fit.analysis.posterior.statistics["n_steps"]) == steps
    assert not fit.analysis.posterior.statistics["reached_max_treedepth"].any()
    directions, strengths, _ = np.linalg.svd(x, full_matrices=False)
    grid, along = np.linspace(0.6, 1.5, 3000), (y @ directions) ** 2
    variances = grid[:, None] ** 2 + (0.05 * strengths) ** 2
    deviance = (np.log(variances) + along / variances).sum(axis=1) + grid**2 / 4
    deviance += 2 * (n - columns) * np.log(grid) + (y @ y - along.sum()) / grid**2
    assert_quantiles(fit.draws("sqrt(v)"), grid, -deviance / 2)


def test_a_factor_that_is_absent_between_clusters_traps_no_chain():
    rows = data("twolevel").assign(cluster=lambda rows: np.random.default_rng(0).integers(60, size=len(rows)))
    model = bs.Model("level: 1\nfw =~ y1 + y2 + y3\nlevel: 2\nfb =~ y1 + y2 + y3", rows, cluster="cluster")
    summary = short_fit(model, draws=90).summary()
    assert summary.at["fw=~y2[1]", "sd"] > 0.01
    assert summary.at["fw=~y2[1]", "r_hat"] < 1.1


def test_both_modes_of_a_useless_marker_get_their_true_mass():
    cov = np.array([[1, 0.01, 0.01], [0.01, 1, 0.7], [0.01, 0.7, 1]])
    text = "f =~ m + a*y + a*z\nm ~~ 1*m\ny ~~ 0.3*y\nz ~~ 0.3*z\nm + y + z ~ 0*1"
    fit = bs.fit(
        text,
        with_covariance(cov, "m y z", 300),
        priors={"a": "normal(0, 3)", "sds": "normal(0, 1)"},
        draws=4000,
        seed=1,
    )
    a, sd = np.meshgrid(np.linspace(-15, 15, 600), np.linspace(0.002, 0.6, 600), indexing="ij")
    loadings = np.stack([sd, a * sd, a * sd], axis=-1)
    implied = loadings[..., None] * loadings[..., None, :] + np.diag([1, 0.3, 0.3])
    log = -150 * (np.linalg.slogdet(implied)[1] + np.trace(np.linalg.solve(implied, cov), axis1=2, axis2=3))
    log = np.logaddexp.reduce(log - a**2 / 18 - sd**2 / 2, axis=1)
    assert 0.1 < (fit.draws("a") < 0).mean() < 0.4
    assert_quantiles(fit.draws("a"), a[:, 0], log)
    assert "separate modes" in str(fit)
    assert "m is a weak marker" in str(fit)


@pytest.mark.parametrize(
    ("text", "options", "sign"),
    [
        ("f =~ reversed + a*x5 + x6", {}, -1),
        ("f =~ -1*x4 + a*x5 + x6\nf ~ x1", {}, -1),
        ("f =~ faint + a*x5 + x6 + x4\nf ~ x1", {}, 1),
        ("f =~ reversed + a*x5 + x6", {"std_lv": True}, -1),
        ("f =~ x4 + a*x5 + x6", {"std_lv": True, "priors": {"loadings": "normal(-0.5, 1)"}}, -1),
        ("f =~ b*x4 + a*x5 + x6\nb < 0", {"std_lv": True}, -1),
        (ABILITIES.replace("x5", "a*x5") + "\ng =~ visual + textual + speed", {"std_lv": True}, 1),
    ],
)
def test_no_chain_is_left_in_a_mirror_mode(text, options, sign, holzinger):
    rows = holzinger.assign(reversed=-holzinger["x4"], faint=holzinger["x7"] + 0.15 * holzinger["x4"])
    for seed in (1, 2, 3):
        fit = bs.fit(text, rows, seed=seed, **options)
        assert fit.converged
        assert (sign * fit.draws("a") > 0).all()


def test_relabelling_turns_all_that_is_tied_to_a_factor(holzinger):
    text = "f =~ x1 + x2 + x3\ng =~ x4 + x5 + x6\ng ~ f + ageyr"
    fit = bs.fit(text, holzinger, std_lv=True, group="school", group_equal=["loadings", "intercepts"], seed=1)
    spec, values = fit.model.record.spec, fit.analysis.posterior.thinned(50)
    assert sorted(map(len, spec.symmetries)) == [2, 2]
    mirrored = values.copy()
    for offset, reflection in enumerate(spec.symmetries):
        mirrored[flipped_rows(spec.table, reflection), offset::3] *= -1
    for block, one, other in zip(
        spec.table.blocks, *(implied_moments(spec.table, list(v)) for v in (values, mirrored)), strict=True
    ):
        for pick in (lambda m: m.cov_rows(block.observed), lambda m: m.mean_rows(block.observed, block.covariates)):  # noqa: B023
            np.testing.assert_allclose(as_array(pick(one), (50,)), as_array(pick(other), (50,)))
    np.testing.assert_array_equal(relabelled(spec, mirrored).values, values)


def test_a_seed_gives_the_same_draws_on_any_number_of_cores(abilities_fit):
    model = abilities_fit.model
    np.testing.assert_array_equal(model.fit(seed=1, cores=1).draws("visual=~x2"), abilities_fit.draws("visual=~x2"))
    unseeded = model.fit()
    np.testing.assert_array_equal(model.fit(seed=unseeded.seed).draws("x1~1"), unseeded.draws("x1~1"))
    assert not np.array_equal(unseeded.draws("x1~1"), abilities_fit.draws("x1~1"))


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.slow
def test_ctrl_c_stops_a_fit_that_shows_its_progress():
    code = (
        "import signal, bayessem as bs; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"try: bs.fit({ABILITIES!r}, bs.datasets.holzinger(), draws=1_000_000, progress=True)\n"
        "except KeyboardInterrupt: print('interrupted')"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        shown = b""
        while b"Sampling" not in shown:
            shown += process.stderr.read1() or pytest.fail(f"no progress bar: {shown}")
        process.send_signal(signal.SIGINT)
        output, bar = process.communicate()
    assert output == b"interrupted\n"
    assert b"100%" not in bar


def test_a_fit_that_did_not_converge_says_so_first(abilities_fit):
    with pytest.warns(bs.BayesSEMWarning, match="did not converge") as caught:
        fit = abilities_fit.model.fit(draws=30, seed=1)
    assert caught[0].filename == __file__
    assert str(fit).startswith("The sampler did not converge")
    assert fit.diagnose().sampler_failed
    assert not fit.diagnose().likelihood_is_flat


@pytest.mark.parametrize("options", [{"draws": 0}, {"draws": 1.5}, {"chains": 0}, {"seed": -1}, {"draws": 10**9}])
def test_wrong_sampling_options_are_refused(options, abilities_fit):
    with pytest.raises(bs.BayesSEMError):
        abilities_fit.model.fit(**options)


def test_the_summary_comes_from_the_draws(holzinger):
    fit = bs.fit("x4 ~ a*x7 + b*x8\nab := a*b\nlogged := log(b)\ntwo := a - a + 2", holzinger, seed=1)
    summary = fit.summary(ci_prob=0.99)
    np.testing.assert_allclose(
        summary.loc["ab", ["lower", "upper"]].tolist(), np.quantile(fit.draws("a*b"), [0.005, 0.995])
    )
    assert summary.at["logged", "undefined"] == (fit.draws("b") < 0).sum() == np.isnan(fit.draws("logged")).sum() > 0
    assert summary.at["logged", "mean"] == pytest.approx(np.nanmean(fit.draws("logged")))
    assert np.isnan(summary.at["two", "r_hat"])
    assert "logged is undefined in" in str(fit)
    with pytest.raises(bs.BayesSEMError, match="Did you mean 'x4~x7'"):
        fit.draws("x4~x77")


def test_arviz_takes_the_tree(holzinger):
    fit = bs.fit("f =~ x1 + x2 + x3", holzinger.set_index("id").head(100), seed=1)
    assert list(fit.summary()) == ["mean", "sd", "lower", "upper", "ess_bulk", "ess_tail", "r_hat", "status"]
    assert set(fit.idata.children) == {"posterior", "sample_stats"}
    theirs = az.summary(fit.idata, var_names=["loadings"], round_to="none")
    np.testing.assert_allclose(theirs["ess_bulk"], fit.summary()["ess_bulk"][:2])
    tree = fit.add_groups("log_likelihood", "log_prior", "posterior_predictive", "prior")
    assert 5 < az.loo(tree).p < 12
    assert list(tree["log_likelihood"]["row"]) == list(holzinger["id"][:100])
    spreads = [tree["posterior_predictive"][name].std() for name in ("x1", "x2", "x3")]
    np.testing.assert_allclose(spreads, holzinger[["x1", "x2", "x3"]][:100].std(), rtol=0.05)
    assert tree["prior"]["loadings"].std() > 2


def test_a_fit_can_be_copied_to_another_process(ridge_fit):
    low, high = ridge_fit.bounds("a")
    other = pickle.loads(pickle.dumps(ridge_fit))
    assert other.summary().equals(ridge_fit.summary())
    assert other.bounds("a") == (low, high)


@pytest.mark.parametrize("groups", range(1, 13))
def test_the_kernels_likelihood_is_right_for_any_number_of_groups(groups, holzinger):
    """With six, the moments take as much memory as a kernel's workspace, which gets theirs if that is freed early."""
    rows = holzinger.assign(g=np.arange(len(holzinger)) % groups)
    record = bs.Model("f =~ x1 + x4 + x5 + x6", rows, group="g" if groups > 1 else None).record
    start = np.array(start_values(record.spec, initial_estimates(record.spec)))
    values = np.column_stack([start, [record.table.constants.get(row, 1.1 * x) for row, x in enumerate(start)]])
    compiled = log_likelihoods(record.spec, record.likelihood.kernel_parts(start), values)
    np.testing.assert_allclose(np.diff(compiled), np.diff([record.likelihood.total(own) for own in values.T]))
