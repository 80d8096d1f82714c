"""Runs numbered replications. Each has its own random stream, so neither their order nor their workers matter."""

import os
import threading
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError, BayesSEMWarning, counted, warn, whole_number
from bayessem.common.progress import progress_bar
from bayessem.studies.journal import Journal, Record, digest, saved_at, saved_until_done
from bayessem.studies.workers import check_workers, results_of

MAX_FITS = 1_000_000
# A fit sets the whole process's BLAS threads and warning filters, so a worker's threads take turns.
_ONE_AT_A_TIME = threading.Lock()

type Sizes = tuple[int, ...]  # the cases in each group


class Experiment(Protocol):
    def identity(self) -> object:
        """Return plain data that differ between experiments whose replications must not be mixed."""

    def replicate(self, sizes: Sizes, rng: np.random.Generator) -> Record:
        """Return plain data for JSON, with `converged` among them."""


class Job(NamedTuple):
    sizes: Sizes
    number: int

    @property
    def key(self) -> str:
        return f"{'+'.join(map(str, self.sizes))}/{self.number}"


@dataclass(frozen=True, slots=True)
class Outcome:
    """The record of every replication, in order. That of a failed one holds only its `error`."""

    seed: int
    records: dict[Job, Record]

    @property
    def fitted(self) -> dict[Job, Record]:
        return {job: record for job, record in self.records.items() if "error" not in record}

    @property
    def errors(self) -> Counter[str]:
        return Counter(record["error"] for record in self.records.values() if "error" in record)

    @property
    def commonest_error(self) -> str:
        ((error, _),) = self.errors.most_common(1)
        return error

    def frame(self) -> pd.DataFrame:
        rows = [
            (sum(job.sizes), job.number, record.get("converged", False), record.get("error"))
            for job, record in self.records.items()
        ]
        return pd.DataFrame(rows, columns=["n", "replication", "converged", "error"])


def outcome_of(journal: Journal) -> Outcome:
    records = {}
    for key, record in journal.records.items():
        sizes, number = key.split("/")
        records[Job(tuple(map(int, sizes.split("+"))), int(number))] = record
    outcome = Outcome(journal.seed, dict(sorted(records.items())))
    if not outcome.fitted:
        cause = f" {outcome.commonest_error}" if outcome.errors else ""
        raise BayesSEMError(f"'{journal.path}' holds no finished fit.{cause} Run the study again.")
    return outcome


def run_replications(
    experiment: Experiment,
    sizes: Sequence[Sizes],
    replications: int,
    *,
    seed: int | None,
    executor: Any,
    cores: int | None,
    path: str | os.PathLike[str] | None,
    progress: bool | None,
    about: Record | None = None,
) -> Outcome:
    """Run those that are not saved yet, and save each as it finishes."""
    seed = None if seed is None else whole_number("seed", seed, 0)
    if whole_number("replications", replications, 1) * len(sizes) > MAX_FITS:
        raise BayesSEMError(f"This would take over {MAX_FITS:,} fits, the limit. Ask for fewer replications.")
    check_workers(executor, cores)
    jobs = [Job(group_sizes, number) for number in range(replications) for group_sizes in sizes]
    study = digest(experiment.identity())
    if path is None:
        saving = saved_until_done(study, seed, [job.key for job in jobs])
    else:
        saving = saved_at(path, study, seed, about)
    with saving as journal:
        records = {job: journal.records[job.key] for job in jobs if job.key in journal.records}
        work, pending = partial(_attempt, experiment, journal.seed), [job for job in jobs if job not in records]
        with (
            progress_bar("Fitting", "fits", len(jobs), progress, len(records)) as bar,
            closing(results_of(work, pending, executor, cores)) as results,
        ):
            for job, result in results:
                if result is None:  # not saved, so that the next run tries it again
                    records[job] = {"error": "The worker died each time that it tried this fit."}
                else:
                    journal.add(job.key, result)
                    records[job] = result
                bar.update()
    outcome = Outcome(journal.seed, {job: records[job] for job in sorted(jobs)})
    if not outcome.fitted:
        raise BayesSEMError(f"Every fit failed. {outcome.commonest_error}")
    if failed := outcome.errors.total():  # a table may be read without its printout
        warn(
            f"{failed:,} of {counted(len(outcome.records), 'fit')} failed, and the figures leave them out. "
            f"The commonest cause: {outcome.commonest_error}"
        )
    return outcome


def _attempt(experiment: Experiment, seed: int, job: Job) -> Record:
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(job.number, *job.sizes)))
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=BayesSEMWarning):
        try:
            return experiment.replicate(job.sizes, rng)
        except BayesSEMError as error:
            return {"error": str(error)}
        except (KeyboardInterrupt, SystemExit, MemoryError, OSError):  # no fault of these data
            raise
        except BaseException as error:  # a panic in the sampler's Rust is no Exception
            return {"error": f"{type(error).__name__}: {error}".splitlines()[0]}
