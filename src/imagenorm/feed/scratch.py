"""Private folders for caches that last as long as their process. What a killed process leaves, the next removes."""

import contextlib
import glob
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator

import filelock

_PREFIX = "imagenorm-scratch-"


@contextlib.contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[str]:
    """Yields a new folder in `parent`, or in the system's temporary folder, and deletes it afterwards."""
    start = os.path.join(parent or tempfile.gettempdir(), _PREFIX)
    os.makedirs(os.path.dirname(start), exist_ok=True)
    for other in glob.glob(glob.escape(start) + "?" * 32):
        with contextlib.suppress(OSError), _owning(other):  # It is in use, or another user's.
            pass
    with _owning(folder := start + uuid.uuid4().hex):
        os.mkdir(folder, 0o700)
        yield folder


@contextlib.contextmanager
def _owning(folder: str) -> Iterator[None]:
    """Holds a folder's lock, which a process loses when it dies, and deletes the folder at the end."""
    with filelock.FileLock(f"{folder}.lock", timeout=0):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            os.remove(f"{folder}.lock")
