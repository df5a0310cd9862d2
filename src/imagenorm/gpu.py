"""Keeps measuring from taking a GPU's memory, all of which TensorFlow reserves for the first tensor placed there."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

GROWTH = "TF_FORCE_GPU_ALLOW_GROWTH"


def on_cpu() -> contextlib.AbstractContextManager[Any]:
    """Places this thread's TensorFlow operations on the CPU. It does not import TensorFlow."""
    tf = sys.modules.get("tensorflow")
    return tf.device("/CPU:0") if tf else contextlib.nullcontext()


@contextlib.contextmanager
def memory_on_demand() -> Iterator[None]:
    """Makes a TensorFlow that starts in this block, or in a child process, reserve only the GPU memory that it uses.

    This is for graphs that other libraries run in their own threads. What the user has configured is kept.
    """
    tf = sys.modules.get("tensorflow")
    gpus = tf.config.list_physical_devices("GPU") if tf else []
    if GROWTH in os.environ or (tf and any(tf.config.experimental.get_memory_growth(gpu) is not None for gpu in gpus)):
        yield
        return
    os.environ[GROWTH] = "true"
    try:
        yield
    finally:
        os.environ.pop(GROWTH, None)
