"""Reads JPEG 2000 files and bare codestreams, at their own depth and with all their bands."""

import struct

import numpy as np

from imagenorm.core.options import Image
from imagenorm.formats import problems
from imagenorm.formats.pixels import Unreadable, Window, blaming_the_file
from imagenorm.formats.protocol import File, StoredArray
from imagenorm.pixels.metadata import Alpha, Metadata

_START = b"\xff\x4f\xff\x51"  # The markers that begin the codestream and the segment that gives its size.
_SIZE = struct.Struct(">8x4I16xH")


def declared_shape(head: bytes) -> tuple[int, int, int]:
    """Reads the size from the codestream's first segment. A sample may have 32 bits."""
    start = head.find(_START)
    if not 0 <= start <= len(head) - _SIZE.size:
        return 0, 0, 0
    right, bottom, left, top, count = _SIZE.unpack_from(head, start)
    return max(bottom - top, 0), max(right - left, 0), 2 * count


def _boxes(stored: memoryview) -> dict[bytes, memoryview]:
    boxes: dict[bytes, memoryview] = {}
    while len(stored) >= 8:
        (size, kind), begin = struct.unpack_from(">I4s", stored), 8
        if size == 1 and len(stored) >= 16:
            (size,), begin = struct.unpack_from(">Q", stored, 8), 16
        size = max(size, begin) if size else len(stored)
        boxes.setdefault(kind, stored[begin:size])
        stored = stored[size:]
    return boxes


def read(file: File, image: Image) -> StoredArray:
    """Opens a JP2 file or a bare JPEG 2000 codestream, which is always decoded whole."""
    import imagecodecs

    stored = file.stream.read()
    boxes = {b"jp2c": memoryview(stored)} if stored.startswith(_START) else _boxes(memoryview(stored))
    header_boxes = _boxes(boxes.get(b"jp2h", memoryview(b"")))
    if len(boxes.get(b"jp2c", b"")) < _SIZE.size:
        raise Unreadable("the file is cut off")
    right, bottom, left, top, count = _SIZE.unpack_from(boxes[b"jp2c"])
    bands, palette = boxes[b"jp2c"][_SIZE.size :][: 3 * count], header_boxes.get(b"pclr")
    definitions = header_boxes.get(b"cdef", b"")[2:]
    if len(bands) < 3 * count or len(definitions) % 6 or (palette is not None and len(palette) < 4):
        raise Unreadable(problems.BAD_HEADER)
    band_formats = set(struct.iter_unpack("3B", bands))
    if len(band_formats) != 1 or next(iter(band_formats))[1:] != (1, 1):
        raise Unreadable("its bands differ in depth or are subsampled, which is not read; convert it to TIFF")
    ((depth, _, _),) = band_formats
    if palette is not None:
        if image.indices:
            stored = bytes(boxes[b"jp2c"])  # Without the palette.
        else:
            count, depth = palette[2:4]
    bits = (depth & 0x7F) + 1  # The top bit of `depth` marks signed samples.
    size = bottom - top, right - left
    dtype = np.dtype(f"{'i' if depth & 0x80 else 'u'}{1 if bits <= 8 else 2 if bits <= 16 else 4}")
    meanings = struct.iter_unpack(">3H", definitions)  # A band of kind 1 is alpha, and of kind 2 premultiplied alpha.
    alphas = (Alpha(band - count, kind == 2, may_be_band=True) for band, kind, _ in meanings if kind in (1, 2))
    alpha = next(alphas, None)
    if bits > 32 or (alpha and alpha.offset >= 0):
        raise Unreadable(problems.BAD_HEADER)

    def read_whole(window: Window) -> np.ndarray:
        with blaming_the_file("imagecodecs"):
            array = np.atleast_3d(imagecodecs.jpeg2k_decode(stored, planar=False))
        if array.shape != (*size, count):
            raise Unreadable(problems.UNLIKE_HEADER)
        return array

    metadata = Metadata("JPEG 2000", "HWC", white=2**bits - 1, alpha=alpha)
    return StoredArray(metadata, size, dtype, read_whole, samples=count, sample_axis=2, can_tile=False)
