"""How many steps and draws a fit takes, when it gives up, and what it shows meanwhile."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import bayessem as bs
from bayessem.common import progress
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification.nonconvergence import not_converged
from bayessem.sampling import effort, sampler
from bayessem.sampling.nuts import _most_draws
from bayessem.sampling.watch import OutOfTimeError, Watch
from bayessem.state.rounds import best_round

FACTOR = "f =~ x1 + x2 + x3 + x4"


@pytest.fixture
def costly(monkeypatch):
    """Treat every gradient as a large study's."""
    monkeypatch.setattr(sampler, "COSTLY_GRADIENT", 0)
    monkeypatch.setattr(effort, "A_MOMENT", 0)


def autoregressive(rng, correlation, shape):
    draws = rng.normal(size=shape)
    for draw in range(1, shape[-1]):
        draws[..., draw] = correlation * draws[..., draw - 1] + np.sqrt(1 - correlation**2) * draws[..., draw]
    return draws


def test_the_draws_needed_are_about_those_with_which_all_r_hats_pass():
    rng, parameters, correlation = np.random.default_rng(0), 30, 0.25
    draws = effort.draws_needed(parameters, 4, (1 + correlation) / (1 - correlation))

    def share_passing(count):
        r_hats = array_stats.rhat(autoregressive(rng, correlation, (30, parameters, 4, count)), method="split")
        return np.mean(r_hats.max(axis=1) <= 1.01)

    assert share_passing(draws) > 0.7
    assert share_passing(draws // 2) < 0.3


def test_single_steps_give_the_exact_posterior_of_a_large_regression(costly):
    rng, n = np.random.default_rng(1), 50_000
    x = rng.normal(size=(n, 3))
    rows = pd.DataFrame(x, columns=["a", "b", "c"]).assign(y=x @ [0.5, 0.0, -0.2] + rng.normal(size=n))
    fit = bs.fit("y ~ a + b + c", rows, seed=1, cores=1)
    steps = fit.idata["sample_stats"]["n_steps"]
    assert fit.converged
    assert steps.max() == 1
    assert steps.size < 2000

    design = np.column_stack([np.ones(n), x])
    estimates, (squares,), *_ = np.linalg.lstsq(design, rows.y)
    error = np.sqrt(squares / n * np.linalg.inv(design.T @ design)[1, 1])
    assert stats.kstest(fit.draws("y~a").ravel()[::3], stats.norm(estimates[1], error).cdf).pvalue > 0.001
    assert stats.kstest(squares / fit.draws("y~~y").ravel()[::3], stats.chi2(n - 5).cdf).pvalue > 0.001


def test_a_posterior_further_from_a_normal_gets_more_steps(costly, holzinger):
    fit = bs.fit("f =~ x1 + x2 + x3\ng =~ x4 + x5 + x6\nh =~ x7 + x8 + x9", holzinger, seed=1, cores=1)
    assert fit.converged
    assert fit.idata["sample_stats"]["n_steps"].max() >= 3


def sampler_of(model):
    record = model.record
    return sampler.Sampler(record.spec, record.sample, record.likelihood.kernel_parts, draws=None, chains=4, seed=1)


def test_chains_that_never_agree_are_given_up_within_the_bound(monkeypatch, holzinger):
    monkeypatch.setattr(effort, "WITHOUT_HOPE", effort.Bound(operations=1e9, gradients=0))
    model, draws = bs.Model(FACTOR, holzinger), []

    def never_agreeing(run):
        draws.append(run.values.shape[2])
        return Posterior(model.record.spec, run.values + np.arange(4)[:, None], run.statistics)

    assert not best_round(sampler_of(model), never_agreeing).convergence.converged
    assert 2 <= len(draws) < sampler.MAX_ROUNDS
    assert sum(draws) < sampler.MAX_DRAWS / 2


def test_the_warning_names_the_slow_parameters_and_where_the_divergences_lie(abilities_fit):
    posterior = abilities_fit.analysis.posterior
    rows = {parameter.name: row for row, parameter in enumerate(posterior.spec.table.parameters)}
    values = posterior.values.copy()
    for name in ("x1~1", "x2~1"):
        values[rows[name]] += 0.1 * np.arange(4)[:, None]
    variance = values[rows["x5~~x5"]]
    finding = not_converged(
        Posterior(posterior.spec, values, {"diverging": variance < np.quantile(variance, 0.02)}), False
    )
    assert {"x1~1", "x2~1", "x5~~x5"} <= set(finding.parameters)
    assert "x5~~x5 is low" in finding.statement
    assert "x5~~x5" in finding.advice


def test_a_time_limit_returns_the_draws_that_there_are(holzinger):
    model = bs.Model(FACTOR, holzinger)
    model.fit(draws=1000, seed=1)  # so that no compiling falls within the limit
    sampling = sampler_of(model)
    sampling._fixed_draws, sampling.watch = 10_000_000, Watch(time_limit=0.3)
    values = sampling.run().values
    assert 10 <= values.shape[2] < 10_000_000
    assert np.isfinite(values).all()


@pytest.mark.parametrize("text", [FACTOR, "f =~ x1 + x2", "f =~ x1 + a*x2 + b*x3\na > b"])
@pytest.mark.filterwarnings("ignore:The model is not identified")
def test_a_time_limit_that_passes_before_the_first_draw_still_gives_a_fit(text, holzinger, tmp_path):
    with pytest.warns(bs.BayesSEMWarning, match="did not converge.*time limit"):
        fit = bs.fit(text, holzinger, seed=1, time_limit=1e-6)
    assert not fit.converged
    assert np.isfinite(fit.summary()["mean"]).all()
    fit.save(tmp_path / "fit.nc")
    with pytest.warns(bs.BayesSEMWarning, match="time limit"):
        bs.load(tmp_path / "fit.nc")


def test_a_time_limit_that_is_not_reached_changes_nothing(holzinger):
    model = bs.Model(FACTOR, holzinger)
    assert np.array_equal(model.fit(seed=1, time_limit=600).draws("f=~x2"), model.fit(seed=1).draws("f=~x2"))


@pytest.mark.parametrize("limit", [0, -1, "60", True])
def test_a_time_limit_must_be_positive_seconds(limit, holzinger):
    with pytest.raises(bs.BayesSEMError, match="time_limit"):
        bs.fit(FACTOR, holzinger, time_limit=limit)


def test_chains_that_were_cut_short_leave_the_most_draws():
    assert _most_draws([1000, 1000, 300, -50]) == ([0, 1], 1000)
    assert _most_draws([1000, 1000, 700, 650]) == ([0, 1, 2, 3], 650)
    with pytest.raises(OutOfTimeError):
        _most_draws([9, -100])


@pytest.mark.parametrize(
    ("interval", "shown", "has_lines"), [(0.0, None, True), (600.0, None, False), (0.0, False, False)]
)
def test_a_log_file_gets_whole_lines_from_a_long_fit(interval, shown, has_lines, monkeypatch, holzinger):
    log = io.StringIO()
    monkeypatch.setattr(progress, "LINE_INTERVAL", interval)
    monkeypatch.setattr("sys.stderr", log)
    bs.fit(FACTOR, holzinger, seed=1, progress=shown)
    assert (
        bool(re.search(r"^Sampling: [\d,]+ of 4,600 draws after \d\d:\d\d$", log.getvalue(), re.MULTILINE)) == has_lines
    )
    assert "\r" not in log.getvalue()
