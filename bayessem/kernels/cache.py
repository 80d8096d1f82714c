"""Keeps compiled code on disk, so that only the first process waits for it.

numba's own cache notices a change in one file only, runs whatever bytes it finds, and lets many new processes
compile at once. So it gets a folder named by a hash of the sources and versions, with a checksum and a lock beside it.
"""

import hashlib
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock

from bayessem.kernels.folders import cache_folders

_IMPORT = re.compile(r"^from (bayessem\.likelihoods\S*) import (\([^)]*\)|.*)", re.MULTILINE)


def cached_cfunc(function: Callable[..., Any], signature: Any, name: str, module: str = __name__) -> Any:
    """Return the compiled function, cached in the first writable folder. With none, each process compiles it.

    `module` holds the code that it calls, beside that of this package.
    """
    function.__qualname__ = name  # it names the machine code's symbol, which no two functions in a process may share
    for root in cache_folders(numba.config.CACHE_DIR):
        with suppress(OSError):
            return _cached_in(root / f"{name}-{_fingerprint(module)}", function, signature)
    return numba.cfunc(signature, error_model="numpy")(function)


def _cached_in(folder: Path, function: Callable[..., Any], signature: Any) -> Any:
    recorded = folder.with_suffix(".sha256")
    with global_compiler_lock, FileLock(folder.with_suffix(".lock")):
        is_intact = recorded.exists() and recorded.read_bytes() == _checksum(folder)
        if folder.exists() and not is_intact:
            shutil.rmtree(folder)
        if not folder.exists():
            _announce()
        usual_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            compiled = numba.cfunc(signature, cache=True, error_model="numpy")(function)
        finally:
            numba.config.CACHE_DIR = usual_folder
        if not compiled.cache_hits:
            recorded.write_bytes(_checksum(folder))
        return compiled


@cache
def _announce() -> None:
    print("Compiling the sampler for this kind of data. This happens once: later fits start at once.", file=sys.stderr)


def _checksum(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.nb?")))).digest()


@cache
def _fingerprint(module: str) -> str:
    """Return a hash of all that the machine code depends on."""
    sources = [*sorted(Path(__file__).parent.glob("*.py")), *_likelihood_sources(module)]
    settings = [sys.version, *map(version, ("numba", "numpy", "scipy")), f"checked: {numba.config.BOUNDSCHECK}"]
    return hashlib.sha256(b"".join([*map(Path.read_bytes, sources), *map(str.encode, settings)])).hexdigest()[:16]


def _likelihood_sources(module: str) -> list[Path]:
    """Return the file of a module, and those of `likelihoods` that it imports, directly or not."""
    modules, sources = [module], []
    for name in modules:  # which grows as it is read
        source = Path(str(import_module(name).__file__))
        sources.append(source)
        for package, names in _IMPORT.findall(source.read_text("utf-8")):
            submodules = [f"{package}.{word}" for word in re.findall(r"\w+", names)]
            modules += [other for other in [package, *submodules] if other in sys.modules and other not in modules]
    return sources
