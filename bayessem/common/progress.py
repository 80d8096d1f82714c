"""The progress bar."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(label: str, unit: str, total: int, shown: bool | None, done: int = 0) -> Any:
    """By default it shows in a terminal or a notebook. As plain text, it needs no widgets to be installed."""
    in_notebook = "ipykernel" in sys.modules
    if shown is None:
        shown = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    stream = sys.stdout if in_notebook else sys.stderr
    return tqdm(
        total=total, initial=done, desc=label, unit=f" {unit}", disable=not shown, delay=0.5, leave=False, file=stream
    )
