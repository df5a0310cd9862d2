"""Keeps decoded examples on disk, a file for each, and reads them in any order with stock operations.

A file appears whole or not at all, and its name says what it was made from. So a killed process leaves nothing that
could be misread, and processes share a folder without locks.
"""

import contextlib
import errno
import math
import os
import shutil
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from imagenorm import files
from imagenorm.feed.order import Reader, no_autograph
from imagenorm.graph import codecs
from imagenorm.threads import core_count

_DISK_SHARE = 0.8  # Of the free space.
_ABANDONED_SECONDS = 600
_SIDE = np.dtype("<i8")


class ExampleCache:
    """A folder of examples, each of which is a structure of arrays that fits `specs`.

    Each example has a name of the form `slot-version`. A file holds the sides that `specs` leaves open, and then the
    bytes of each array. A string counts as a vector of bytes.
    """

    def __init__(self, folder: str, specs: Any, names: Sequence[str]) -> None:
        self.folder, self._specs, self._names = folder, specs, names
        self._arrays = [
            tf.TensorSpec([None], tf.uint8) if spec.dtype == tf.string else spec for spec in tf.nest.flatten(specs)
        ]
        self._open_sides = sum(spec.shape.as_list().count(None) for spec in self._arrays)

    def missing(self) -> list[int]:
        """Returns the numbers of the examples that are not held. Their older versions are deleted."""
        os.makedirs(self.folder, mode=0o700, exist_ok=True)  # It holds the images themselves.
        wanted, slots = set(self._names), {name.partition("-")[0] for name in self._names}
        held, size = set(), None if self._open_sides else example_bytes(self._specs)
        for file in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):  # Another process may be at work here.
                if file.name in wanted:
                    held |= {file.name} if size in (None, file.stat().st_size) else set()
                elif file.name.partition("-")[0] in slots or _is_abandoned(file):
                    os.remove(file.path)
        return [number for number, name in enumerate(self._names) if name not in held]

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        os.makedirs(self.folder, mode=0o700)

    def size(self) -> int:
        """Returns the bytes that the folder holds."""
        return sum(file.stat().st_size for file in os.scandir(self.folder))

    def check_room(self, needed: int) -> None:
        """Raises the OSError of a full disk if so many more bytes would leave little room for anything else."""
        if needed > _DISK_SHARE * (free := shutil.disk_usage(self.folder).free):
            raise OSError(errno.ENOSPC, f"it needs {needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB are free")

    def write(self, number: int, example: Any) -> None:
        values = [np.frombuffer(x, np.uint8) if isinstance(x, bytes) else x for x in tf.nest.flatten(example)]
        sides = [
            side
            for value, spec in zip(values, self._arrays, strict=True)
            for side, fixed in zip(value.shape, spec.shape, strict=True)
            if fixed is None
        ]
        with files.replacing(os.path.join(self.folder, self._names[number]), synced=False) as file:
            for array in (np.array(sides, _SIDE), *values):
                file.write(np.ascontiguousarray(array).data)

    def reader(self, numbers: Sequence[int] | None = None) -> Reader:
        """Returns the `Reader` of all the examples or, numbered anew, of those with these numbers."""
        names = tf.constant(self._names if numbers is None else [self._names[number] for number in numbers])
        folder = os.fsencode(os.path.join(self.folder, ""))

        @no_autograph
        def read_one(number: tf.Tensor) -> Any:
            return number, self._parse(tf.io.read_file(tf.strings.join([folder, tf.gather(names, number)])))

        return lambda order: tf.data.Dataset.from_tensor_slices(order).map(read_one, num_parallel_calls=core_count())

    def _parse(self, content: tf.Tensor) -> Any:
        """Turns a file's content back into the example."""
        start: Any = tf.constant(self._open_sides * _SIDE.itemsize, tf.int64)
        sides = tf.io.decode_raw(tf.strings.substr(content, np.int64(0), start), tf.int64)
        open_sides, values = iter(tf.unstack(sides, self._open_sides)), []
        for array, spec in zip(self._arrays, tf.nest.flatten(self._specs), strict=True):
            shape = [next(open_sides) if side is None else np.int64(side) for side in array.shape]
            length = math.prod(shape, start=np.int64(array.dtype.size))
            is_whole_file = len(self._arrays) == 1 and not self._open_sides
            part = content if is_whole_file else tf.strings.substr(content, start, length)
            if spec.dtype != tf.string:
                part = tf.reshape(codecs.from_bytes(part, spec.dtype), shape)
            values.append(tf.ensure_shape(part, spec.shape))
            start += length
        return tf.nest.pack_sequence_as(self._specs, values)


def example_bytes(specs: Any) -> int:
    """Returns the bytes that the arrays of one example take. All their sides must be known."""
    return sum(spec.shape.num_elements() * spec.dtype.size for spec in tf.nest.flatten(specs))


def _is_abandoned(file: os.DirEntry[str]) -> bool:
    return file.name.endswith(files.PARTIAL_SUFFIX) and time.time() - file.stat().st_mtime > _ABANDONED_SECONDS
