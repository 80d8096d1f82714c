"""Finished replications on disk: a line of JSON that names the study, then a line for each replication."""

import hashlib
import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from bayessem.common.errors import BayesSEMError
from bayessem.data.writing import as_path, write_bytes

FORMAT, VERSION = "bayessem replications", 4  # a change of the default priors needs a new version, too
DAYS_KEPT = 30  # of an unfinished study that was given no path
_LONGEST_HEADER = 10_000_000

type Record = dict[str, Any]


@dataclass
class Journal:
    """The records so far, by key. With no `path`, they are kept in memory alone."""

    header: Record
    path: Path | None = None
    records: dict[str, Record] = field(default_factory=dict)
    length: int = 0  # in bytes, of the whole lines
    is_optional: bool = False  # if so, a failed write does not end the run

    @property
    def seed(self) -> int:
        return int(self.header["seed"])

    @property
    def about(self) -> Record | None:
        """What the results need beyond the records. Version 1 has none."""
        return self.header.get("about")

    def add(self, key: str, record: Record) -> None:
        self.records[key] = record
        if self.path is None:
            return
        try:
            with self.path.open("r+b") as file:
                file.truncate(file.seek(self.length))  # drops a line that was torn by a stop or a full disk
                self.length += file.write(json.dumps({"key": key, **record}).encode() + b"\n")
        except OSError as error:
            if not self.is_optional:
                raise BayesSEMError(
                    f"Cannot save to '{self.path}': {error.strerror}. It keeps the fits saved so far. "
                    "Make room or move the file, and repeat the call to go on."
                ) from None
            self.path = None


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _header(study: str, seed: int | None, about: Record | None) -> Record:
    seed = secrets.randbits(32) if seed is None else seed
    header = {"format": FORMAT, "version": VERSION, "bayessem": version("bayessem")}
    return header | {"study": study, "seed": seed, "about": about}


@contextmanager
def saved_at(
    path: str | os.PathLike[str], study: str, seed: int | None, about: Record | None = None
) -> Iterator[Journal]:
    """Resume from the user's file, which is kept."""
    path = as_path(path).resolve()
    with ExitStack() as stack:
        try:
            stack.enter_context(_lock(path))
            if not (path.exists() and path.stat().st_size):
                write_bytes(path, json.dumps(_header(study, seed, about)).encode() + b"\n")
            journal = _resumed(path, study, seed)
        except Timeout:
            raise BayesSEMError(f"Another run is writing to '{path}'. Wait for it, or choose another path.") from None
        except OSError as error:
            raise BayesSEMError(f"Cannot save to '{path}': {error.strerror}. Choose another path.") from None
        yield journal


@contextmanager
def saved_until_done(study: str, seed: int | None, keys: list[str]) -> Iterator[Journal]:
    """Resume from a file in the user's cache, named after the whole call, and remove it once the run is complete."""
    name = digest(VERSION, version("bayessem"), study, seed, keys)
    path = user_cache_path("bayessem", appauthor=False) / "studies" / f"{name}.jsonl"
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_old(path.parent)
            journal = stack.enter_context(saved_at(path, study, seed))
        except (BayesSEMError, OSError):  # the same call runs elsewhere, or the cache is read-only or full
            yield Journal(_header(study, seed, None))
            return
        journal.is_optional = True
        yield journal
    path.unlink(missing_ok=True)


@contextmanager
def _lock(path: Path) -> Iterator[None]:
    lock = path.with_name(f".{path.name}.lock")
    with FileLock(lock, timeout=0):
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def _remove_old(folder: Path) -> None:
    for path in folder.glob("*.jsonl"):
        if time.time() - path.stat().st_mtime > DAYS_KEPT * 86_400:
            path.unlink(missing_ok=True)


def read_journal(path: Path) -> Journal | None:
    """Return the replications in a file of this or an earlier version, or None if it is of another kind."""
    with path.open("rb") as file:
        header = _parsed(file.readline(_LONGEST_HEADER))
        if header.get("format") != FORMAT or not isinstance(header.get("seed"), int):
            return None
        if header.get("version") not in range(1, VERSION + 1):
            raise BayesSEMError(f"'{path}' is in another version's format, which is newer. Upgrade bayessem.")
        journal = Journal(header, path, length=file.tell())
        for line in file:
            if not line.endswith(b"\n"):  # the run was stopped while it wrote this
                break
            journal.length += len(line)
            record = _parsed(line)
            if "key" in record:  # a damaged line is simply run again
                journal.records[record.pop("key")] = record
    return journal


def _parsed(line: bytes) -> Record:
    try:
        record = json.loads(line)
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}


def _resumed(path: Path, study: str, seed: int | None) -> Journal:
    journal = read_journal(path)
    if journal is None:
        raise BayesSEMError(f"'{path}' exists and holds no saved replications. Choose another path.")
    if (journal.header["version"], journal.header.get("bayessem")) != (VERSION, version("bayessem")):
        raise BayesSEMError(
            f"'{path}' was made by another version of bayessem, whose default priors and sampler may differ, so no "
            "fits can be added to it. Open it with bs.load(), finish it with that version, or choose another path."
        )
    if journal.header.get("study") != study:
        raise BayesSEMError(
            f"'{path}' holds a different study: a model, a value or an option has changed. "
            "Open it with bs.load(), or choose another path."
        )
    if seed not in (None, journal.seed):
        raise BayesSEMError(f"'{path}' was made with seed={journal.seed}. Give that seed, or choose another path.")
    return journal
