"""The progress bar, which becomes a line now and then where the output goes to a log file."""

import sys
from typing import Any, TextIO

from tqdm import tqdm

BAR_DELAY = 0.5  # seconds, before a bar appears
LINE_INTERVAL = 10.0  # seconds, before a log's first line and between its lines


class _Lines:
    """A stream that gives each state of a bar a line of its own, where a terminal would overwrite the last."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=self._stream, flush=True)


def progress_bar(
    label: str, unit: str, total: int | None, shown: bool | None, done: int = 0, elapsed: float = 0.0
) -> Any:
    """Return a bar of plain text, which needs no widgets. `elapsed` is the seconds that the whole job has taken.

    By default a log gets lines only from a long job. With `shown=True` it gets the first one at once.
    """
    in_notebook = "ipykernel" in sys.modules
    stream = sys.stdout if in_notebook else sys.stderr
    is_hidden = stream is None or (shown is not None and not shown)
    # With `miniters=0`, an update by 0 is enough to show the time that has passed.
    shared = {"total": total, "initial": done, "desc": label, "unit": f" {unit}", "leave": False, "miniters": 0}
    if is_hidden or in_notebook or stream.isatty():
        return tqdm(**shared, disable=is_hidden, delay=BAR_DELAY, file=stream)
    count = "{n:,} of {total:,}" if total else "{n:,}"
    return tqdm(
        **shared,
        delay=0.0 if shown else max(LINE_INTERVAL - elapsed, 0.0),
        mininterval=LINE_INTERVAL,
        bar_format="{desc}: " + count + "{unit} after {elapsed}",
        file=_Lines(stream),
    )
