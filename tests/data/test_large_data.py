"""Large data are read in chunks into their moments. The limits are lowered here, so that small data count as large."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_posterior, short_fit, with_missing

import bayessem as bs
from bayessem.data import loading, wanted

TEXT = "f =~ x4 + x5 + x6\nf ~ ageyr + agemo + ageyr:agemo"


@pytest.fixture
def as_large(monkeypatch):
    def build(*arguments, **options):
        with monkeypatch.context() as lowered:
            lowered.setattr(loading, "LARGE", 100)
            lowered.setattr(wanted, "CELLS_AT_ONCE", 400)
            return bs.Model(*arguments, **options)

    return build


def stored(rows, form, folder):
    if form != "frame":
        getattr(rows, f"to_{form}")(folder / f"rows.{form}", index=False)
    return rows if form == "frame" else folder / f"rows.{form}"


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_the_moments_give_the_model_of_the_rows(form, as_large, holzinger, tmp_path):
    rows = with_missing(holzinger.assign(x5=holzinger["x5"] + 1e6, f=1), ["x4", "school"], 0.03).fillna({"x4": -9})
    options = {"group": "school", "missing": "listwise", "na_values": -9}
    large, small = as_large(TEXT, stored(rows, form, tmp_path), **options), bs.Model(TEXT, rows, **options)
    assert (large.record.sample.source is not None, str(large)) == (True, str(small))
    for moments, cases in zip(large.record.sample.groups, small.record.sample.groups, strict=True):
        np.testing.assert_allclose(moments.cov, np.cov(cases.take(moments.columns).T), rtol=1e-9)
        np.testing.assert_allclose(moments.mean, cases.take(moments.columns).mean(axis=0), rtol=1e-13)


def test_a_fit_reads_the_file_once_and_again_only_for_what_needs_rows(as_large, holzinger, tmp_path, monkeypatch):
    reads, read_chunks = [], loading.read_chunks
    monkeypatch.setattr(loading, "read_chunks", lambda *arguments: reads.append(1) or read_chunks(*arguments))
    fit = as_large(TEXT, stored(holzinger, "csv", tmp_path)).fit(seed=1)
    assert_same_posterior(fit, bs.fit(TEXT, holzinger, seed=2))
    assert ("301 rows" in str(fit), fit.diagnose().unidentified, len(reads)) == (True, [], 1)
    expected = bs.Model(TEXT, holzinger).attach(fit.idata)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit.model)).attach(fit.idata).scores(), expected.scores())
    assert fit.model.loglik(means := fit.summary()["mean"]) == pytest.approx(expected.model.loglik(means))


@pytest.mark.parametrize(
    "damage",
    [
        lambda d: d.assign(x5=d["x5"].mask(d["sex"] == 2, 0.1)),
        lambda d: d.eval("x6 = 2*x4 - x5 + 5"),
        lambda d: d.assign(x5=d["x5"].mask(d.index == 290, np.inf)),
        lambda d: d.assign(sex=d["id"]),
        lambda d: d.assign(x5=np.nan),
        lambda d: d.rename(columns={"x5": "X5"}),
    ],
)
def test_the_checks_are_those_of_a_small_frame(damage, as_large, holzinger):
    messages = set()
    for build in (bs.Model, as_large):
        with pytest.raises(bs.BayesSEMError) as error:
            build(TEXT, damage(holzinger), group="sex")
        messages.add(str(error.value))
    assert len(messages) == 1


@pytest.mark.parametrize(
    ("change", "text", "options"),
    [
        (lambda d: d.assign(x5=d["x5"].mask(d.index == 300)), TEXT, {}),
        (lambda d: d.round(), TEXT, {"ordered": "x4"}),
        (lambda d: d.assign(sex=d["sex"].mask(d.index > 298, 3)), TEXT, {"group": "sex"}),
        (lambda d: d, "level: 1\nx1 ~ x2\nlevel: 2\nx1 ~~ x1", {"cluster": "agemo"}),
        (lambda d: d, "group: 1\nx1 ~ x2\ngroup: 2\nx1 ~ x3", {"group": "sex"}),
    ],
    ids=["a late gap", "ordinal", "a tiny group", "clusters", "other columns in each group"],
)
def test_a_likelihood_that_needs_the_rows_gets_them_up_to_a_limit(
    change, text, options, as_large, holzinger, tmp_path, monkeypatch
):
    path = stored(change(holzinger), "csv", tmp_path)
    large = as_large(text, path, **options)
    assert (large.record.sample.source, str(large)) == (None, str(bs.Model(text, path, **options)))
    monkeypatch.setattr(loading, "MAX_VALUES", 500)
    with pytest.raises(bs.BayesSEMError, match="over 500 values, the limit"):
        as_large(text, path, **options)


def test_later_changes_to_the_data_reach_no_fit(as_large, holzinger, tmp_path):
    path, before = stored(holzinger, "csv", tmp_path), holzinger.copy()
    of_frame, of_file = (short_fit(as_large(TEXT, rows)) for rows in (holzinger, path))
    holzinger.loc[:, "x4"] += 10
    holzinger.to_csv(path)
    assert of_frame.scores().equals(of_frame.scores(before))
    with pytest.raises(bs.BayesSEMError, match="has changed or moved"):
        of_file.scores()


@pytest.mark.filterwarnings("ignore:The sampler did not converge")
def test_a_saved_fit_holds_the_rows_of_a_frame_and_the_moments_of_a_file(as_large, holzinger, tmp_path):
    for form in ("frame", "csv"):
        fit = short_fit(as_large(TEXT, stored(holzinger, form, tmp_path)))
        fit.save(tmp_path / f"{form}.nc")
        assert str(bs.load(tmp_path / f"{form}.nc")) == str(fit)
    assert bs.load(tmp_path / "frame.nc").scores().shape == (301, 4)
    assert bs.load(tmp_path / "csv.nc").scores(holzinger).equals(fit.scores(holzinger))
    with pytest.raises(bs.BayesSEMError, match="only their moments"):
        bs.load(tmp_path / "csv.nc").scores()
