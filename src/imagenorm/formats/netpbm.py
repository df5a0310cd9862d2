"""Reads binary PPM and PGM files, which no graph decodes. Their samples follow a header of text."""

import math
import os
import re

import numpy as np

from imagenorm.core.options import Image
from imagenorm.formats import problems
from imagenorm.formats.pixels import Unreadable, Window
from imagenorm.formats.protocol import File, StoredArray
from imagenorm.pixels.metadata import Metadata

_NUMBER = rb"(?:\s|#[^\n]*\n)+(\d{1,9})"
_HEADER = re.compile(rb"P([56])" + _NUMBER * 3 + rb"\s")
_HEADER_BYTES = 4096


def read(file: File, image: Image) -> StoredArray:
    """Reads the stored values. Pillow would stretch those whose white is not 255, and cut colours to 8 bits."""
    head = file.stream.read(_HEADER_BYTES)
    if (header := _HEADER.match(head)) is None:
        raise Unreadable("it is a Netpbm file of text or of single bits, or is damaged; convert it to PNG")
    kind, width, height, white = map(int, header.groups())
    if not (width and height and 0 < white < 1 << 16):
        raise Unreadable(problems.BAD_HEADER)
    shape, dtype = (height, width, 3 if kind == 6 else 1), np.dtype(np.uint8 if white < 256 else np.uint16)
    size = math.prod(shape) * dtype.itemsize
    if file.stream.seek(0, os.SEEK_END) < header.end() + size:
        raise Unreadable("it is cut off")

    def read_whole(window: Window) -> np.ndarray:
        file.stream.seek(header.end())
        return np.frombuffer(file.stream.read(size), dtype.newbyteorder(">")).astype(dtype).reshape(shape)

    metadata = Metadata("Netpbm", "HWC", white=white)
    return StoredArray(metadata, shape[:2], dtype, read_whole, samples=shape[2], sample_axis=2, can_tile=False)
