"""Folders that can be written to, even where the install and the home folder cannot."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_dir


def cache_folders(chosen: str = "") -> Iterator[Path]:
    """Yield the writable cache folders in order: the chosen one, the user's own, and a private temporary one."""
    candidates = [Path(user_cache_dir("bayessem"))]
    if chosen:
        candidates.insert(0, Path(chosen, "bayessem").absolute())
    for folder in candidates:
        if folder.is_absolute() and _is_writable(folder):  # it is not absolute where there is no home
            yield folder
    yield from _private_folder()


def stand_in_for_home() -> None:
    """Without a home to write to, PyTensor fails and Matplotlib warns. Both read the environment when imported."""
    if os.access(os.path.expanduser("~"), os.W_OK):
        return
    folder = next(cache_folders(), None)
    if folder is None:
        return
    os.environ.setdefault("MPLCONFIGDIR", str(folder / "matplotlib"))
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    if "compiledir" not in flags:
        os.environ["PYTENSOR_FLAGS"] = f"{flags},base_compiledir='{folder.as_posix()}/pytensor'"


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return True
    return False


def _private_folder() -> Iterator[Path]:
    """Cached code is executed, so the folder must be one that no other user could have filled."""
    user = os.getuid() if hasattr(os, "getuid") else 0  # on Windows each user has a temporary folder, and the id 0
    folder = Path(tempfile.gettempdir(), f"bayessem-{user}")
    if _is_writable(folder) and not folder.is_symlink() and folder.stat().st_uid == user:
        yield folder
