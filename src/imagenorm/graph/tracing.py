"""Lets a caller see which `decode` and `normalize` calls a traced function makes, and what a tensor comes from."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

_COPYING = ("Cast", "Identity", "EnsureShape")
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


def ancestors(value: Any) -> set[tf.Operation]:
    """Returns every operation that a tensor, or a structure of tensors, is computed from."""
    seen, waiting = set(), [part.op for part in tf.nest.flatten(value, expand_composites=True)]
    while waiting:
        op = waiting.pop()
        if op not in seen:
            seen.add(op)
            waiting += [tensor.op for tensor in op.inputs]
    return seen


def is_copy(value: Any, original: Any) -> bool:
    """Tells whether a tensor in a graph holds the values of another: it is that one, or a cast that loses nothing."""
    while value is not original and tf.is_symbolic_tensor(value) and value.op.type in _COPYING:
        source = value.op.inputs[0]
        old, new = source.dtype.as_numpy_dtype, value.dtype.as_numpy_dtype
        is_rounded = value.dtype == tf.float32 and not source.dtype.is_complex  # As normalizing does anyway.
        if not (is_rounded or np.can_cast(old, new)):
            return False
        value = source
    return value is original
