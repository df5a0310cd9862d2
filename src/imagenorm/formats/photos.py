"""Decodes one JPEG, PNG, GIF, BMP or WebP file to the pixels that the graph gives, without TensorFlow."""

from collections.abc import Callable

import numpy as np

from imagenorm.core.options import Image
from imagenorm.formats import bmp, encoded, gif, jpeg, png, problems, webp
from imagenorm.formats.photo_structure import Encoding, Headers
from imagenorm.formats.pixels import Unreadable
from imagenorm.pixels import accepted

Decoder = Callable[[bytes, Headers, Image], np.ndarray]  # Gives [height, width, channels], as stored.

_DECODERS: dict[Encoding, Decoder] = {
    Encoding.JPEG: jpeg.decode,
    Encoding.PNG: png.decode,
    Encoding.GIF: gif.decode,
    Encoding.BMP: bmp.decode,
    Encoding.WEBP: webp.decode,
}


def decoder_for(header: Headers, image: Image) -> Decoder:
    """Returns a file's decoder. Raises Unreadable if the header rules it out, and NeedsGraph for a non-photograph."""
    if header.format == Encoding.UNKNOWN:
        raise Unreadable(problems.unknown_format(image))
    if header.format not in _DECODERS:
        raise encoded.NeedsGraph
    area = header.height * header.width * header.frames
    if not area:
        raise Unreadable(problems.BAD_HEADER)
    if area > image.max_pixels:
        raise Unreadable(problems.too_large(f"{header.height} x {header.width}", image))
    if not header.dtype:
        raise Unreadable(problems.TOO_MANY_FRAMES)
    if encoded.dtype_name(header) not in accepted.dtypes(image):
        raise Unreadable(problems.wrong_dtype(encoded.dtype_name(header), image))
    if not accepted.takes_files(image):
        raise Unreadable(problems.wants_arrays(image))
    return _DECODERS[header.format]


def is_foreign(header: Headers, image: Image) -> bool:
    """Tells whether a file is of a kind that no graph can decode."""
    return bool(header.foreign) or (header.format == Encoding.JPEG and jpeg.is_huge(header, image))
