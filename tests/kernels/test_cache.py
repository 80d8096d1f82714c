"""The compiled code's cache, with other processes, old or damaged files, and nowhere to write."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np
import pytest
from helpers import ABILITIES

from bayessem.kernels import cache, folders
from bayessem.kernels.calls import compiled_kernel
from bayessem.likelihoods.normal.kernel import normal


def doubled(x):
    return 2 * x


def compiled():
    """Return whether the cache held the function, which has to work either way."""
    function = cache.cached_cfunc(doubled, "float64(float64)", "doubled")
    assert function.ctypes(2.5) == 5
    return bool(function.cache_hits)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def unwritable(tmp_path):
    """No folder can be made inside a file, whatever the user's rights."""
    (tmp_path / "file").touch()
    return str(tmp_path / "file" / "folder")


@pytest.mark.parametrize("pattern", ["*.nbc", "*.nbi", "*.sha256"])
@pytest.mark.parametrize("damage", [lambda raw: raw[: len(raw) // 2], lambda raw: raw[:20] + raw[:19:-1], None])
def test_a_damaged_cache_is_replaced(pattern, damage, folder):
    assert not compiled()
    (path,) = folder.rglob(pattern)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert [compiled(), compiled()] == [False, True]


def test_code_from_another_version_is_not_run(folder, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(cache, "version", lambda name: "0.0.1")
        older.setattr(cache, "_fingerprint", cache._fingerprint.__wrapped__)
        assert [compiled(), compiled()] == [False, True]
    assert [compiled(), compiled()] == [False, True]


def test_a_kernels_fingerprint_covers_the_families_that_it_calls():
    sources = cache._likelihood_sources("bayessem.likelihoods.generalized.kernel")
    assert {"dispatch.py", "counts.py", "ordinal.py"} <= {source.name for source in sources}


def test_another_process_finds_a_kernel():
    compiled_kernel(normal)
    code = "from test_cache import compiled_kernel, normal; assert compiled_kernel(normal).cache_hits"
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, check=True)


def test_with_nowhere_to_write_it_still_compiles(unwritable, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", unwritable)
    monkeypatch.setattr(folders, "user_cache_dir", lambda name: unwritable)
    monkeypatch.setattr(tempfile, "tempdir", unwritable)
    assert [compiled(), compiled()] == [False, False]


@pytest.mark.skipif(sys.platform == "win32", reason="each user has a temporary folder")
def test_another_users_temporary_folder_is_not_trusted(tmp_path, unwritable, monkeypatch):
    monkeypatch.setattr(folders, "user_cache_dir", lambda name: unwritable)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert [folder.parent for folder in folders.cache_folders()] == [tmp_path]
    monkeypatch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
    assert not list(folders.cache_folders())


@pytest.mark.skipif(sys.platform == "win32", reason="sets HOME")
@pytest.mark.slow
def test_first_runs_at_once_with_no_home_compile_once_and_draw_the_same(abilities_fit, tmp_path, unwritable):
    fit = f"bs.fit({ABILITIES!r}, bs.datasets.holzinger(), seed=1, progress=False)"
    code = f"import bayessem as bs; print({fit}.draws('x9~~x9').sum())"
    redirected = ("XDG_", "NUMBA_CACHE", "PYTENSOR", "MPLCONFIG")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(redirected)}
    environment |= {"HOME": unwritable, "TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    installed = set(Path(cache.__file__).parent.rglob("*.nb?"))
    runs = [
        subprocess.Popen([sys.executable, "-c", code], env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        for _ in range(3)
    ]
    sums, messages = zip(*(run.communicate() for run in runs), strict=True)
    assert [message[:9] for message in sorted(messages)] == [b"", b"", b"Compiling"], messages
    assert len(max(messages).splitlines()) == 1
    np.testing.assert_array_equal(list(map(float, sums)), abilities_fit.draws("x9~~x9").sum())
    assert set(Path(cache.__file__).parent.rglob("*.nb?")) == installed
