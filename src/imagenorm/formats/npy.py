"""Reads NumPy's .npy files."""

import io
import math
import sys
from collections.abc import Iterator
from typing import IO

import numpy as np

from imagenorm.core.options import Image
from imagenorm.formats import arrays, limits, problems, windows
from imagenorm.formats.pixels import Pixels, Unreadable, Window, blaming_the_file
from imagenorm.formats.protocol import File, Stack, StoredArray
from imagenorm.formats.stored_arrays import MOST_AXES
from imagenorm.pixels.metadata import Metadata

_HEADER_BYTES = 12 << 10  # NumPy refuses a longer header, but only after reading it.


def read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Returns an array's shape, whether it is in Fortran order, and its dtype. The stream is left at its values."""
    with blaming_the_file("numpy"):
        head = io.BytesIO(stream.read(_HEADER_BYTES))
        is_first_version = np.lib.format.read_magic(head) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read(head)
        stream.seek(head.tell())
    if min(shape, default=0) < 0 or len(shape) > MOST_AXES or dtype.shape or not dtype.itemsize:
        raise Unreadable(problems.BAD_HEADER)
    return shape, fortran_order, dtype


def read(file: File, image: Image) -> Stack:
    """Opens an .npy file as a stack. Small images that are stored one after another are read in sequence."""
    stored, stream = _open(file, image), file.stream
    stack = windows.stack(stored, file, image, _open)
    header = stack.header()
    size, begin = math.prod(header.shape) * stored.dtype.itemsize, stream.tell()
    if stored.block is not None or size > windows.LARGE_BYTES:
        return stack

    def items(start: int, stop: int) -> Iterator[Pixels]:
        """Yields the images one by one, so that a truncated file still gives those that it has."""
        with blaming_the_file():
            stream.seek(begin + start * size)
        for _ in range(start, stop):
            array = windows.read_values(stream, header.shape, stored.dtype)
            yield Pixels(arrays.native(array), "NPY", layout=header.layout)

    return stack._replace(items=items)


def read_labels(file: File, name: str) -> np.ndarray:
    """Reads the whole array, unless it is too large for labels."""
    shape, fortran_order, dtype = _header_without_pickles(file.stream)
    limits.check_labels(name, shape, dtype)
    values = windows.read_values(file.stream, shape[::-1] if fortran_order else shape, dtype)
    if not _is_unicode(values):
        raise Unreadable(problems.damaged(f"the text in {name} is not Unicode"))
    return values.T if fortran_order else values


def _is_unicode(values: np.ndarray) -> bool:
    """Tells whether all text in an array consists of valid code points. NumPy raises SystemError on any other."""
    if values.dtype.names:
        return all(_is_unicode(values[name]) for name in values.dtype.names)
    is_text = values.dtype.kind == "U"
    return not is_text or np.frombuffer(values.tobytes(), values.dtype.str[0] + "u4").max(initial=0) <= sys.maxunicode


def _header_without_pickles(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    shape, fortran_order, dtype = read_npy_header(stream)
    if dtype.hasobject:
        raise Unreadable("it holds pickled objects, which are never loaded; save a numeric array")
    return shape, fortran_order, dtype


def _open(file: File, image: Image) -> StoredArray:
    shape, fortran_order, dtype = _header_without_pickles(file.stream)
    begin, order = file.stream.tell(), -1 if fortran_order else 1

    def read_window(window: Window) -> np.ndarray:
        array = windows.read_contiguous(file.stream, begin, shape[::order], dtype, window[::order])
        return array.T if fortran_order else array

    block = (*shape[:1], *[1] * (len(shape) - 1)) if fortran_order else None
    return StoredArray(Metadata("NPY"), shape, dtype, read_window, block)
