"""Decodes PNG files."""

import struct
import zlib

import numpy as np

from imagenorm.core.options import Image
from imagenorm.formats import encoded, problems
from imagenorm.formats.photo_structure import Headers
from imagenorm.formats.pixels import Unreadable

# A decoder that is handed this palette gives back the indices.
IDENTITY_PALETTE = bytes(level for level in range(256) for _ in "RGB")
IDENTITY_CHUNK = b"\0\0\3\0PLTE" + IDENTITY_PALETTE + zlib.crc32(b"PLTE" + IDENTITY_PALETTE).to_bytes(4, "big")

_END = b"\0\0\0\0IEND\xaeB`\x82"
_chunk_at = struct.Struct(">I4s").unpack_from


def decode(stored: bytes, header: Headers, image: Image) -> np.ndarray:
    _check_ending(stored, header.start)
    if image.indices and header.palette:
        stored = stored[:33] + IDENTITY_CHUNK + stored[header.start :]
    codecs = encoded.codecs()
    try:
        pixels = codecs.png_decode(stored)
    except (codecs.PngError, ValueError) as error:
        raise Unreadable(problems.damaged(error)) from None
    pixels = np.atleast_3d(pixels)
    if image.indices and header.palette:
        return pixels[..., :1]
    if image.indices and header.bits < 8:  # The decoder stretches such grey to 0..255.
        return pixels[..., :1] // (255 // (2**header.bits - 1))
    return pixels


def encode(pixels: np.ndarray) -> bytes:
    return bytes(encoded.codecs().png_encode(np.ascontiguousarray(pixels), level=1))


def _check_ending(stored: bytes, position: int) -> None:
    """Refuses a PNG without an end chunk, as the graph does. imagecodecs stops at the last row and would miss it."""
    if not position:  # The header search found no IDAT chunk, so start at the first chunk after IHDR.
        position = 33
    past_pixels = False
    while not stored.startswith(_END, position):
        if position + 12 > len(stored):
            raise Unreadable(problems.DAMAGED)
        length, tag = _chunk_at(stored, position)
        if tag != b"IDAT" or past_pixels:
            # A small first letter marks a chunk that a decoder may ignore; the third is always a capital.
            if not (tag.isalpha() and tag[:1].islower() and tag[2:3].isupper()):
                raise encoded.NeedsGraph
            past_pixels = True
        position += length + 12
