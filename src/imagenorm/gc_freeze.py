"""Keeps Python's garbage collector from scanning the millions of objects that TensorFlow, Beam and TFX import."""

import contextlib
import gc
import sys
import threading
from collections.abc import Iterator

_frozen = threading.Event()  # Counting frozen objects visits each of them, so that they exist is remembered.


@contextlib.contextmanager
def loading(library: str) -> Iterator[None]:
    """Pauses garbage collection while a program imports `library`, and then freezes all objects.

    A program's own imports last until it exits. Collecting them costs a fifth of the import time, and again at exit.
    """
    if library in sys.modules:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        _frozen.set()
        gc.enable()


@contextlib.contextmanager
def ignoring_old_objects() -> Iterator[None]:
    """Hides existing objects from the full collections that building a graph sets off, which saves about 0.5 s each."""
    if _frozen.is_set() or gc.get_freeze_count():
        _frozen.set()
        yield
        return
    _frozen.set()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        _frozen.clear()
