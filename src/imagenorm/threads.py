"""Runs work on every core, in order and in bounded memory, and lets it come to rest before Python exits."""

import atexit
import collections
import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_REST_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 30


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yields what `map` does, using threads. Unlike `Executor.map`, it draws only a few items ahead of the consumer."""
    workers = min(core_count(), 8)
    with ThreadPoolExecutor(workers) as pool:
        pending: collections.deque[Future[R]] = collections.deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class ExitGuard:
    """Delays Python's exit until other threads have stopped doing the work that it watches.

    tf.data reads ahead in threads of its own. An exiting Python ends a thread that is running Python code, and
    TensorFlow then waits for that thread's result forever. Ending the work early instead would let a
    `Dataset.cache` file pass for complete.
    """

    def __init__(self) -> None:
        self._working: set[int] = set()
        self._last_work: float | None = None
        atexit.register(self._wait)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        self._working.add(threading.get_ident())
        try:
            yield
        finally:
            self._last_work = time.monotonic()
            self._working.discard(threading.get_ident())

    def _wait(self) -> None:
        deadline, last_seen = time.monotonic() + _LONGEST_WAIT_SECONDS, None
        while (self._working or self._last_work != last_seen) and time.monotonic() < deadline:
            last_seen = self._last_work
            time.sleep(_REST_SECONDS)
