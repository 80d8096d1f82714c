"""Writing on a full disk, and the files of studies from this release and from earlier ones."""

import json
import shutil
import signal
from contextlib import contextmanager

import pandas as pd
import pytest
from helpers import REFERENCES, read_json

import bayessem as bs
from bayessem.studies import journal

KEPT = REFERENCES / "saved"
MEDIATION = {"model": "m ~ a*x; y ~ b*m; indirect := a*b", "values": {"a": 0.4, "b": 0.3}}
QUICK = {"n": [40], "replications": 3, "seed": 1, "draws": 50, "chains": 2, "cores": 1}


@contextmanager
def room_for(size):
    """Make any write past `size` bytes of a file fail."""
    resource = pytest.importorskip("resource")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.fixture(scope="module")
def fit():
    return bs.fit("f =~ x1 + x2 + x3", bs.datasets.holzinger(), seed=1)


@pytest.mark.parametrize("suffix", ["nc", "html", "csv", "tex", "docx", "svg", "png", "pdf"])
def test_a_save_on_a_full_disk_leaves_the_old_file_and_nothing_else(suffix, fit, tmp_path):
    if suffix in ("nc", "html"):
        write = fit.save if suffix == "nc" else fit.report().write
    elif suffix in ("svg", "png", "pdf"):
        write = fit.diagram().save
    else:
        write = lambda path: bs.write_table(fit.summary(), path)  # noqa: E731
    write(path := tmp_path / f"file.{suffix}")
    old = path.read_bytes()
    for target in (path, tmp_path / f"new.{suffix}"):
        with pytest.raises(bs.BayesSEMError, match="Cannot write"), room_for(len(old) // 2):
            write(target)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], old)


def test_a_study_on_a_full_disk_keeps_its_fits_and_opens_as_it_ran(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "user_cache_path", lambda *_, **__: tmp_path / "cache")
    call, path = MEDIATION | QUICK | {"ci_prob": 0.8}, tmp_path / "study.jsonl"
    whole = bs.study(**call, path=path)
    content = path.read_bytes()
    path.unlink()
    with pytest.raises(bs.BayesSEMError, match="Cannot write"), room_for(50):
        bs.study(**call, path=path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(bs.BayesSEMError, match="keeps the fits"), room_for(len(content) - 50):
        bs.study(**call, path=path)
    assert len(bs.load(path).fits) == 2
    bs.study(**call, path=path)
    assert path.read_bytes() == content
    with room_for(1000):
        in_memory = bs.study(**call)
    for other in (in_memory, bs.load(path)):
        assert (str(other), other.to_dict()) == (str(whole), whole.to_dict())
        assert other.plot(["a", "y ~ m"]).axes[0].get_legend_handles_labels()[1] == [" m~x", " y~m"]


def test_a_released_study_opens_with_the_table_that_it_had():
    study, expected = bs.load(KEPT / "study.jsonl"), read_json("saved/studies.json")["study"]
    assert isinstance(study, bs.Study)
    assert study.seed == expected["seed"]
    table = pd.DataFrame(study.to_dict()["parameters"])
    assert not table.pop("ambiguous").any()  # a status that came after this release
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected["parameters"]))
    power = study.plot().axes[0].lines[0]
    assert power.get_ydata().tolist() == study.summary().loc["indirect", "power"].tolist()
    assert "6 fits ran" in str(study)
    assert "95%" not in study._repr_html_()


def test_a_released_study_that_was_stopped_opens_with_what_it_has():
    study = bs.load(KEPT / "stopped.jsonl")
    assert study.summary().loc["f=~y2[a]", ["true", "fits", "failed"]].to_numpy().tolist() == [[1, 3, 0], [1, 1, 1]]
    assert "'y2' is constant" in str(study)
    assert all("=~" in label for label in study.plot().axes[0].get_legend_handles_labels()[1])


def test_a_released_calibration_opens():
    calibration = bs.load(KEPT / "calibration.jsonl")
    found, expected = calibration.to_dict(), read_json("saved/studies.json")["calibration"]
    pd.testing.assert_frame_equal(pd.DataFrame(found.pop("quantities")), pd.DataFrame(expected.pop("quantities")))
    assert found == expected
    assert calibration.plot("y~x").axes[0].get_title().startswith("y~x")


def test_no_fit_is_added_to_another_releases_file(tmp_path):
    path = shutil.copy(KEPT / "study.jsonl", tmp_path)
    with pytest.raises(bs.BayesSEMError, match=r"another version.*bs\.load"):
        bs.study(**MEDIATION, n=[40, 80], replications=4, seed=1, cores=1, path=path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [(KEPT / "study.jsonl").read_bytes()]


def test_two_divisions_of_a_total_are_not_pooled_and_an_empty_study_is_named(tmp_path):
    header, first, *_ = (KEPT / "stopped.jsonl").read_text().splitlines()
    (path := tmp_path / "study.jsonl").write_text(header + "\n")
    with pytest.raises(bs.BayesSEMError, match="no finished fit"):
        bs.load(path)
    path.write_text("\n".join([header, first, json.dumps(json.loads(first) | {"key": "60+40/0"}), ""]))
    assert len(bs.load(path).fits) == 1
    assert "(40, 60)" in str(bs.load(path))
