"""Lets a caller see which `decode` and `normalize` calls a traced function makes."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

_calls: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("calls", default=None)


@contextlib.contextmanager
def recording() -> Iterator[list[Any]]:
    calls: list[Any] = []
    token = _calls.set(calls)
    try:
        yield calls
    finally:
        _calls.reset(token)


def record(call: Any) -> None:
    calls = _calls.get()
    if calls is not None:
        calls.append(call)
