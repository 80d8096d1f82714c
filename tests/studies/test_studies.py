import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayessem as bs
from bayessem.cli import main
from bayessem.posterior.simulation import plain_values
from bayessem.spec.description.values import values_by_row
from bayessem.studies import journal, workers
from bayessem.studies.recovery import Recovery
from bayessem.studies.truths import Truth

MEDIATION = "m ~ a*x; y ~ b*m; indirect := a*b"
SMALL = {"model": MEDIATION, "values": {"a": 0.5, "b": 0.4}, "n": [30, 60], "replications": 4, "seed": 1, "draws": 50}
QUICK = {"replications": 2, "seed": 1, "draws": 50, "chains": 2, "cores": 1}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    return tmp_path / "cache" / "studies"


@pytest.fixture(scope="module")
def small():
    return bs.study(**SMALL, cores=1)


@pytest.fixture
def calls(monkeypatch):
    """Count the fits, and press Ctrl-C at the one numbered `stop`."""
    seen, replicate = {"count": 0, "stop": None}, Recovery.replicate

    def counting(*arguments):
        seen["count"] += 1
        if seen["count"] == seen["stop"]:
            raise KeyboardInterrupt
        return replicate(*arguments)

    monkeypatch.setattr(Recovery, "replicate", counting)
    return seen


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.estimates, other.estimates, check_exact=True)
    pd.testing.assert_frame_equal(one.fits, other.fits)


def dying_once(flag):
    """Return `gaps` that leave the data as they are, and kill the first worker that calls them."""
    parent = os.getpid()

    def gaps(frame, rng):
        if os.getpid() != parent and len(frame) == 60 and not flag.exists():
            flag.touch()
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return frame

    return gaps


@pytest.mark.slow
def test_a_slopes_figures_are_those_of_theory():
    n, slope, count = 60, 0.3, 120
    result = bs.study("y ~ b*x", {"b": slope}, [n], **QUICK | {"replications": count, "draws": 250})
    row, sd = result.summary().loc[("y~x", n)], (n - 3) ** -0.5
    critical = stats.t.ppf(0.975, n - 2)
    power = stats.chi2(n - 1).expect(lambda spread: stats.nct.sf(critical, n - 2, slope * spread**0.5), ub=200)
    expected = {"bias": 0, "rmse": sd, "coverage": 0.95, "power": power}
    errors = {"bias": sd, "rmse": sd / 2**0.5, "coverage": (0.95 * 0.05) ** 0.5, "power": (power * (1 - power)) ** 0.5}
    for measure, value in expected.items():
        assert row[measure] == pytest.approx(value, abs=3.5 * errors[measure] / count**0.5), measure
        assert row[f"{measure}_se"] == pytest.approx(errors[measure] / count**0.5, rel=0.5), measure
    assert row["width"] == pytest.approx(2 * critical * sd, rel=0.05)
    assert (row["true"], row["weak"], row["fits"], row["failed"]) == (slope, 0, count, 0)


@pytest.mark.slow
def test_local_processes_give_the_same_results_although_one_is_killed(small, tmp_path):
    assert_same(bs.study(**SMALL, cores=2, gaps=dying_once(tmp_path / "died")), small)
    assert (tmp_path / "died").exists()


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_results_although_a_worker_is_killed(small, tmp_path):
    distributed = pytest.importorskip("distributed")
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, local_directory=tmp_path, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_same(bs.study(**SMALL, executor=client, gaps=dying_once(tmp_path / "died")), small)
    assert (tmp_path / "died").exists()


def test_any_executor_gives_the_same_results(small):
    with ThreadPoolExecutor(3) as executor:
        assert_same(bs.study(**SMALL, executor=executor), small)


@pytest.mark.slow
def test_a_script_needs_no_guard_and_may_have_fitted_before(tmp_path):
    (tmp_path / "script.py").write_text(
        "import bayessem as bs\nprint('started')\nbs.fit('x1 ~ x2', bs.datasets.holzinger(), seed=1)\n"
        "print(len(bs.study('y ~ x', n=40, replications=2, cores=2, path='fits.jsonl').fits))"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert (done.stdout.split(), done.returncode) == (["started", "2"], 0), done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fits.jsonl", "script.py"]


def test_a_job_that_kills_every_worker_is_the_only_one_lost():
    results = dict(workers.results_of(lambda job: os._exit(1) if job == 2 else job**2, range(6), None, 2))
    assert results == {0: 0, 1: 1, 2: None, 3: 9, 4: 16, 5: 25}


@pytest.mark.slow
def test_workers_that_always_die_end_the_run():
    with pytest.raises(bs.BayesSEMError, match="keep dying"):
        list(workers.results_of(lambda _: os._exit(1), range(50), None, 2))


def test_a_stopped_study_resumes_by_default_and_leaves_nothing(calls, cache):
    unseeded = SMALL | {"seed": None, "cores": 1}
    calls["stop"] = 6
    with pytest.raises(KeyboardInterrupt):
        bs.study(**unseeded)
    bs.study(**unseeded | {"values": {"a": 0.5, "b": 0.41}})
    assert calls["count"] == 6 + 8
    resumed = bs.study(**unseeded)
    assert calls["count"] == 6 + 8 + 3
    assert not list(cache.iterdir())
    assert_same(resumed, bs.study(**unseeded | {"seed": resumed.seed}))


def test_a_file_survives_a_torn_record_and_grows_with_the_study(small, calls, tmp_path):
    path = tmp_path / "fits.jsonl"
    bs.study(**SMALL | {"n": [60], "replications": 3}, cores=1, path=path)
    path.write_bytes(path.read_bytes()[:-25])
    assert_same(bs.study(**SMALL, cores=1, path=path), small)
    assert calls["count"] == 3 + 6
    assert len([json.loads(line) for line in path.read_text().splitlines()]) == 1 + 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": {"b": 0.3000001}}, "different study"),
        ({"priors": {"b": "normal(0, 1)"}}, "different study"),
        ({"fitted": "y ~ 0*x"}, "different study"),
        ({"gaps": 0.1}, "different study"),
        ({"ci_prob": 0.9}, "different study"),
        ({"draws": 60}, "different study"),
        ({"seed": 2}, "made with seed=1"),
    ],
)
def test_another_studys_file_is_refused_and_left_alone(change, message, tmp_path):
    call = QUICK | {"model": "y ~ b*x", "n": 20, "replications": 1, "path": tmp_path / "fits.jsonl"}
    bs.study(**call)
    before = call["path"].read_bytes()
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.study(**call | change)
    assert call["path"].read_bytes() == before


def test_a_foreign_a_newer_and_a_busy_file_are_refused(tmp_path):
    path = tmp_path / "file"
    newer = json.dumps({"format": journal.FORMAT, "version": 99, "seed": 1})
    for text, message in (("x,y\n1,2", "holds no saved"), (newer, "another version")):
        path.write_text(text)
        with pytest.raises(bs.BayesSEMError, match=message):
            bs.study("y ~ x", n=20, **QUICK, path=path)
        assert path.read_text() == text
    with journal.saved_at(tmp_path / "busy", "", 1), pytest.raises(bs.BayesSEMError, match="Another run"):
        bs.study("y ~ x", n=20, **QUICK, path=tmp_path / "busy")


def test_failed_and_unconverged_fits_are_counted_and_shown():
    with pytest.warns(bs.BayesSEMWarning, match="2 of 4 fits failed"):
        result = bs.study("y ~ x", n=[20, 30], **QUICK, gaps=lambda f, _: f.assign(y=1.0) if len(f) == 20 else f)
    counts = result.summary().loc["y~x", ["fits", "not_converged", "failed"]]
    assert counts.to_numpy().tolist() == [[0, 0, 2], [2, 2, 0]]
    assert "2 did not converge" in str(result)
    assert "2 fits failed: Column 'y' is constant" in str(result)
    assert "2 failed" in result.plot().get_suptitle()
    assert list(json.loads(json.dumps(result.to_dict(), allow_nan=False))["errors"].values()) == [2]


def test_a_crash_inside_one_fit_does_not_end_the_study():
    def gaps(frame, rng):
        if len(frame) == 20:
            raise type("PanicException", (BaseException,), {})("in Rust\nand its backtrace")
        return frame

    with pytest.warns(bs.BayesSEMWarning, match="PanicException: in Rust$"):
        assert bs.study("y ~ x", n=[20, 30], **QUICK, gaps=gaps).fits["error"].count() == 2


DESIGNS = {
    "groups": {
        "model": "y ~ c(b1, b2)*x; gap := b1 - b2",
        "values": {"b1": 0.9, "b2": 0.1},
        "group": {"sex": ["f", "m"]},
        "n": [{"f": 300, "m": 500}],
    },
    "two levels with gaps": {
        "model": "level: 1\n y ~ x\nlevel: 2\n y ~ w",
        "values": {"y~w[2]": -0.8},
        "cluster": "class",
        "cluster_size": 4,
        "gaps": 0.2,
        "n": 800,
    },
    "ordinal, reversed": {
        "model": bs.Model("f =~ a + b + c", std_lv=True, ordered={name: ["no", "yes"] for name in "abc"}),
        "fitted": bs.Model("f =~ a + b + c", std_lv=True, ordered=True),
        "values": {"f=~a": -0.8},
        "n": 800,
    },
    "a gap in a covariate": {"model": "y ~ x + z", "gaps": {"x": 0.3}, "n": 800},
    "another scale": {
        "model": "f =~ -0.7*a + 0.6*b + 0.9*c; f ~~ 2*f; y ~ 0.5*f",
        "fitted": "f =~ a + b + c; y ~ f",
        "n": 800,
    },
    "a pilot's covariates": {"model": bs.Model("x1 ~ x2", bs.datasets.holzinger()), "values": {"x1~1": 2}},
}


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_each_design_recovers_its_truth(design):
    rows = bs.study(**design, **QUICK | {"draws": 100}).summary().dropna(subset="true")
    assert len(rows) >= 3
    assert (rows["rmse"] < 0.75 * rows["width"]).all()  # three posterior SDs
    assert (rows["width"] < 2.5).all()


def test_gaps_cost_precision_and_an_omitted_cause_shows_as_bias():
    call = QUICK | {"model": "y ~ b*x + 0.8*z; x ~ 1*z", "values": {"b": 0.2}, "n": 2000, "draws": 300}
    whole, holed, short = (
        bs.study(**call | extra).summary().loc[("y~x", 2000)]
        for extra in ({}, {"gaps": {"y": 0.75}}, {"fitted": "y ~ x"})
    )
    assert holed["width"] / whole["width"] == pytest.approx(2, rel=0.2)
    assert short["bias"] == pytest.approx(0.4, abs=0.05)
    assert short["coverage"] == 0


def truths(true, fitted, values=None):
    table = true.record.spec.table
    truth = Truth(table, values_by_row(table, values or {}, plain_values(table)))
    return truth.reported(fitted.record.spec, truth.rows(fitted.record.table))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("f =~ a + b + c; g =~ d + e + h; g ~ f", {}),
        ("f =~ a + b; g =~ c + d; k =~ e + h; top =~ f + g + k", {}),
        ("f =~ a + b + c", {"group": "g", "group_equal": ["loadings", "intercepts"]}),
    ],
)
@pytest.mark.parametrize("std_lv", [True, False])
def test_the_truth_on_another_scale_has_the_same_likelihood(text, options, std_lv):
    true, rng = bs.Model(text, std_lv=std_lv, **options), np.random.default_rng(0)
    table = true.record.spec.table
    values = {
        p.name: rng.uniform(0.5, 2) * (1 if p.kind == "variances" else rng.choice([-1, 1]))
        for p in (table.parameters[row] for row in table.independent)
    }
    rows = true.simulate(50, values, seed=1)
    true, other = (bs.Model(text, rows, std_lv=scaling, **options) for scaling in (std_lv, not std_lv))
    assert other.loglik(truths(true, other, values)) == pytest.approx(true.loglik(values))


def test_the_truth_of_another_model_goes_by_name_then_label():
    true = bs.Model("m =~ m1 + m2 + m3; m ~ a*x; y ~ b*m; indirect := a*b; total := indirect")
    fitted = bs.Model("m1 ~ a*x; y ~ b*m1 + x; m2 ~ x; k =~ m3; k ~ u*x; indirect := a*b; total := u")
    found = truths(true, fitted, {"a": 0.5, "b": 0.4})
    assert [found[name] for name in ("m1~x", "y~x", "y~~m2", "indirect", "total")] == [0.5, 0, 0, 0.2, 0.2]
    assert np.isnan(found["k~x"])


def test_the_printout_tells_of_assumed_values_wrong_constraints_and_ridges():
    text = str(bs.study("f =~ a + b; y ~ 0.5*x", n=50, fitted="f =~ NA*a + b; y ~ 0.2*x; y ~~ 0*f", **QUICK))
    for phrase in ("made with f=~b = 1", "fixes y~x at 0.2 (truly 0.5)", "Not identified"):
        assert phrase in " ".join(text.split())


def test_the_plot_draws_the_summary(small):
    figure = small.plot(["indirect", "a"])
    panel = next(panel for panel in figure.axes if panel.get_title() == "RMSE")
    for line, name in zip(panel.lines, ["indirect", "m~x"], strict=True):
        np.testing.assert_array_equal(line.get_ydata(), small.summary().loc[name, "rmse"])
    with pytest.raises(bs.BayesSEMError, match="Did you mean 'indirect'"):
        small.plot("indirekt")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"n": None}, "needs data"),
        ({"n": [50, 50]}, "different totals"),
        ({"n": [50.5]}, "whole number"),
        ({"replications": 10**7}, "the limit"),
        ({"values": {"c": 1}}, "not a parameter"),
        ({"gaps": 20}, "shares from 0"),
        ({"gaps": {"yy": 0.1}}, "Did you mean 'y'"),
        ({"gaps": lambda frame, rng: None}, "must return"),
        ({"fitted": "y ~ z"}, "'z'"),
        ({"ci_prob": 95}, "between 0 and 1"),
        ({"executor": "dask", "cores": None}, "Dask Client"),
        ({"replicates": 5}, "no option 'replicates'"),
        ({"fitted": "y ~ 1*x; y ~~ 1*y; y ~ 0*1"}, "Every fit failed. Every parameter is fixed"),
    ],
)
def test_a_mistake_is_refused(mistake, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.study(**{"model": "y ~ x", "n": 50} | QUICK | mistake)


def test_the_command_gives_the_same_study(small, tmp_path, capsys):
    call = ["study", MEDIATION, "--value", "a=0.5", "y~m=0.4", "--n", "30", "60", "--replications", "4", "--seed", "1"]
    files = ["--table", str(tmp_path / "table.csv"), "--plot", str(tmp_path / "plot.png")]
    assert main([*call, "--draws", "50", "--cores", "1", "--json", *files]) == 3  # so few draws do not converge
    assert json.loads(capsys.readouterr().out) == small.to_dict()
    np.testing.assert_allclose(pd.read_csv(tmp_path / "table.csv")["rmse"], small.summary()["rmse"])
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert main([*call, "--plot", "plot.txt"]) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--table", "model.tex"], "would overwrite"),
        (["--table", "fits.csv", "--path", "./fits.csv"], "would overwrite"),
        (["--plot", "absent/plot.png"], "folder that exists"),
        (["--table", "power.docx"], "extra 'word'"),
    ],
)
def test_the_command_refuses_a_bad_output_before_it_runs(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "docx", None)
    (tmp_path / "model.tex").write_text("y ~ x")
    assert main(["study", "model.tex", "--n", "30", "--replications", "1", "--cores", "1", *flags]) == 1
    printed = capsys.readouterr()
    assert message in printed.err and not printed.out


def test_the_picture_of_sample_sizes_turns_the_truth_as_the_draws_are():
    figure = bs.plot_sample_sizes(
        "f =~ a + b + c", {"f=~a": -0.8}, [500], parameters=["f=~a", "f=~b"], seed=1, std_lv=True
    )
    (truth,) = (line for line in figure.axes[0].lines if line.get_label() == "true values")
    assert truth.get_xydata().tolist() == [[0.8, -1.0]]
