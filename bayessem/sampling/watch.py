"""A fit's clock: the progress that it shows, and its time limit. Nothing else in a fit depends on the time."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bayessem.common.progress import progress_bar


class OutOfTimeError(Exception):
    """The time limit has passed, and the run in hand has too few draws to keep."""


class Watch:
    """`time_limit` is in seconds of the clock on the wall, from now."""

    def __init__(self, progress: bool | None = False, time_limit: float = math.inf) -> None:
        self._progress, self._time_limit = progress, time_limit
        self._started = time.monotonic()
        self._bar: Any = None

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def is_over(self) -> bool:
        return self.elapsed > self._time_limit

    @property
    def is_shown(self) -> bool:
        return self._bar is not None and not self._bar.disable

    def without_limit(self) -> "Watch":
        return Watch(self._progress)

    @contextmanager
    def stage(self, label: str, unit: str, total: int | None = None) -> Iterator[None]:
        """Show a bar for as long as the stage lasts."""
        with progress_bar(label, unit, total, self._progress, elapsed=self.elapsed) as self._bar:
            yield

    def advance(self, count: int = 1) -> None:
        if self._bar is not None:
            self._bar.update(count)
