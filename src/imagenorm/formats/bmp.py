"""Decodes BMP files."""

import struct

import numpy as np

from imagenorm.core.options import Image
from imagenorm.formats import encoded, problems
from imagenorm.formats.photo_structure import Headers
from imagenorm.formats.pixels import Unreadable

_FIELDS = struct.Struct("<10xIIiiHH")


def decode(stored: bytes, header: Headers, image: Image) -> np.ndarray:
    """Returns a BMP's pixels as RGB or RGBA, top row first, or its palette indices if `image.indices` is set."""
    if header.foreign:
        from PIL.BmpImagePlugin import BmpImageFile

        return encoded.by_pillow(BmpImageFile, stored, header, image)
    if len(stored) < _FIELDS.size:
        raise Unreadable(problems.DAMAGED)
    start, header_size, _, height, _, bits = _FIELDS.unpack_from(stored)
    data = np.frombuffer(stored, np.uint8)
    stride = (header.width * bits + 31) // 32 * 4  # Rows are padded to a multiple of 4 bytes.
    if start + stride * header.height > len(stored):
        raise Unreadable(problems.DAMAGED)
    rows = data[start:][: stride * header.height].reshape(header.height, stride)[:: 1 if height < 0 else -1]
    if bits > 8:
        pixels = rows[:, : header.width * bits // 8].reshape(header.height, header.width, -1)
        return np.take(pixels, [2, 1, 0, 3][: 3 + header.alpha], axis=-1)
    columns = np.arange(header.width) * bits
    indices = rows[:, columns // 8] >> (8 - bits - columns % 8).astype(np.uint8) & 2**bits - 1
    if image.indices:
        return indices[..., None]
    # The palette follows the 14-byte file header and the image header. Each entry is blue, green, red and a spare.
    places = 14 + header_size + 4 * np.arange(int(indices.max()) + 1)[:, None] + [2, 1, 0]
    if places.max() >= len(stored):
        raise Unreadable(problems.DAMAGED)
    return np.take(data[places], indices, axis=0)
