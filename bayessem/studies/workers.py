"""Runs jobs in this process, in local processes, on a Dask cluster or on any executor, and outlives a killed worker."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from typing import Any

import loky

from bayessem.common.errors import BayesSEMError, whole_number

QUEUED = 256  # jobs handed to another's executor at once; each carries a copy of the model
MAX_LOST_IN_A_ROW = 3
IDLE_SECONDS = 120  # after which a worker leaves, so that none outlives a killed parent for long
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

type Results[J, R] = Generator[tuple[J, R | None]]


def check_workers(executor: Any, cores: int | None) -> None:
    if cores is not None:
        whole_number("cores", cores, 1)
    if executor is not None and cores is not None:
        raise BayesSEMError("cores counts local processes, and an executor has its own workers. Give one of the two.")
    if executor is not None and not isinstance(executor, Executor) and not _is_dask(executor, "Client"):
        raise BayesSEMError(
            f"executor must be a Dask Client or a concurrent.futures.Executor, not {type(executor).__name__}. "
            "Leave it out to use local processes."
        )


def results_of[J, R](work: Callable[[J], R], jobs: Iterable[J], executor: Any, cores: int | None) -> Results[J, R]:
    """Yield each job with its result, as they finish. That of a job that killed every worker that tried it is None."""
    waiting = deque(jobs)
    if executor is not None:
        yield from _on_executor(work, waiting, executor)
    elif (processes := min(cores or loky.cpu_count(), len(waiting))) > 1:
        yield from _on_processes(work, waiting, processes)
    else:
        yield from ((job, work(job)) for job in waiting)


def _is_dask(value: object, class_name: str) -> bool:
    """Whoever holds one of Dask's objects has imported it already."""
    return "distributed" in sys.modules and isinstance(value, getattr(sys.modules["distributed"], class_name))


def _on_executor[J, R](work: Callable[[J], R], waiting: deque[J], executor: Any) -> Results[J, R]:
    """Dask itself gives a killed worker's jobs to another."""
    queued = QUEUED
    if _is_dask(executor, "Client"):
        executor, queued = executor.get_executor(pure=False), max(QUEUED, 2 * sum(executor.nthreads().values()))
    unfinished = yield from _until_broken(work, waiting, executor, queued)
    if unfinished:
        raise BayesSEMError(
            "The executor lost a worker and cannot go on. The finished replications are saved: "
            "make the same call with a new executor."
        )


def _on_processes[J, R](work: Callable[[J], R], waiting: deque[J], processes: int) -> Results[J, R]:
    """A killed worker breaks the pool. Its running jobs are then rerun one at a time, so only the culprit is lost."""
    while waiting:
        with _pool(processes) as pool:
            suspects = yield from _until_broken(work, waiting, pool, 2 * processes)
        lost_in_a_row = 0
        while suspects:
            before = len(suspects)
            with _pool(1) as pool:
                culprits = yield from _until_broken(work, suspects, pool, 1)
            has_finished_none = before - len(suspects) == len(culprits)
            lost_in_a_row = lost_in_a_row + 1 if has_finished_none else len(culprits)
            if lost_in_a_row == MAX_LOST_IN_A_ROW:
                raise BayesSEMError(
                    "The worker processes keep dying, perhaps for lack of memory. The finished replications are saved: "
                    "make the same call with cores=1, which shows the cause."
                )
            yield from ((job, None) for job in culprits)


@contextmanager
def _pool(processes: int) -> Generator[Executor]:
    """loky neither forks this process, whose threads could hang a child, nor runs the user's script again."""
    pool = loky.ProcessPoolExecutor(processes, timeout=IDLE_SECONDS, env=_ONE_THREAD)
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def _until_broken[J, R](
    work: Callable[[J], R], waiting: deque[J], executor: Executor, queued: int
) -> Generator[tuple[J, R | None], None, deque[J]]:
    """Take jobs from `waiting` and yield their results. Return those under way if the executor breaks."""
    running: dict[Future[R], J] = {}
    broken: deque[J] = deque()
    try:
        while running or (waiting and not broken):
            while waiting and not broken and len(running) < queued:
                job = waiting.popleft()
                try:
                    running[executor.submit(work, job)] = job
                except BrokenExecutor:
                    broken.append(job)
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, error = running.pop(future), future.exception()
                if isinstance(error, BrokenExecutor):
                    broken.append(job)
                else:
                    yield job, None if _is_dask(error, "KilledWorker") else future.result()
    finally:
        if not isinstance(executor, loky.ProcessPoolExecutor):  # whose shutdown trips over cancelled jobs
            for future in running:
                future.cancel()
    return broken
