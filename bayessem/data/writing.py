"""Writing a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bayessem.common.errors import BayesSEMError


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise BayesSEMError(f"path must be the name of a file, not {type(path).__name__}.")
    return Path(os.path.expanduser(path))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty file beside `path`, which takes its place if the block ends well. An old file's rights stay."""
    target = as_path(path).resolve()
    if os.path.exists(target) and not (target.is_file() and os.access(target, os.W_OK)):
        raise BayesSEMError(f"Cannot write '{path}': it is read-only, or no ordinary file. Choose another path.")
    draft = target.parent / f".{secrets.token_hex(6)}{target.suffix}"
    try:
        draft.touch(exist_ok=False)
        if target.is_file():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise BayesSEMError(
            f"Cannot write '{path}': {reason}. Check the folder and its free space, or choose another path."
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_bytes(path: str | os.PathLike[str], content: bytes) -> Path:
    with replacing(path) as draft:
        draft.write_bytes(content)
    return as_path(path)
