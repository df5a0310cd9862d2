"""Decodes JPEG files."""

import io
import math

import numpy as np

from imagenorm.core.options import Image
from imagenorm.formats import encoded, problems
from imagenorm.formats.photo_headers import segments
from imagenorm.formats.photo_structure import DESCRIPTIONS, JPEG_BYTES, Encoding, Headers
from imagenorm.formats.pixels import Unreadable, blaming_the_file

# Where the data run out, libjpeg paints the rest grey, whereas the graph refuses the file. A second start of image is
# an error to libjpeg, and it meets these only if it reads on past the end. No segment is long enough to skip them all.
_TRIPWIRE = b"\xff\xd8" * (2**15 + 8)
_COLOUR_SPACES = {1: "GRAYSCALE", 3: "RGB", 4: "CMYK"}


def decode(stored: bytes, header: Headers, image: Image) -> np.ndarray:
    if header.foreign:
        raise Unreadable(f"it is {DESCRIPTIONS[header.foreign]}, which is not read; convert it to PNG or TIFF")
    if header.colours not in _COLOUR_SPACES:
        raise Unreadable(f"it is a JPEG of {header.colours} channels, which is not read; convert it to PNG or TIFF")
    if (ratio := shrinking(header, image)) > 1:
        return _shrunk(stored, header, ratio)
    codecs = encoded.codecs()
    try:
        pixels = codecs.jpeg8_decode(stored + _TRIPWIRE, outcolorspace=_COLOUR_SPACES[header.colours])
    except codecs.Jpeg8Error as error:
        raise Unreadable(problems.DAMAGED if "SOI" in str(error) else problems.damaged(error)) from None
    if pixels.shape[:2] != (header.height, header.width):
        raise Unreadable(problems.BAD_HEADER)
    return _from_inks(pixels, stored) if header.colours == 4 else np.atleast_3d(pixels)


def shrinking(header: Headers, image: Image) -> int:
    """Returns the largest of 1, 2, 4 and 8 by which `prescale` can shrink the image without later upsampling."""
    if not (image.prescale and image.size):
        return 1
    sides = zip(encoded.upright_size(header, image), image.size_before_crop, strict=True)
    spare = (max if image.resize == "pad" else min)(side // wanted for side, wanted in sides)
    return max(ratio for ratio in (1, 2, 4, 8) if ratio <= max(spare, 1))


def is_huge(header: Headers, image: Image) -> bool:
    """Tells whether a JPEG is too large for the graph's decoder."""
    ratio = shrinking(header, image)
    return math.ceil(header.height / ratio) * math.ceil(header.width / ratio) * header.colours >= JPEG_BYTES


def _from_inks(inks: np.ndarray, stored: bytes) -> np.ndarray:
    """Converts a CMYK JPEG's samples to RGB. Adobe's programs store the inks inverted, and others store them as is."""
    for tag, rule, start, _ in segments(stored, Encoding.JPEG):
        if tag == b"\xff\xee" and stored.startswith(b"Adobe", start + 4):
            break
        if rule.stop:
            inks = 255 - inks
            break
    return (inks[..., :3] * inks[..., 3:].astype(np.uint16) // 255).astype(np.uint8)


def _shrunk(stored: bytes, header: Headers, ratio: int) -> np.ndarray:
    """Decodes a JPEG at 1/`ratio` of its size. It uses Pillow, since imagecodecs cannot ask libjpeg to shrink."""
    from PIL.JpegImagePlugin import JpegImageFile

    if header.colours == 4 or min(header.height, header.width) < ratio:
        raise encoded.NeedsGraph
    try:
        with blaming_the_file("PIL"):
            picture = JpegImageFile(io.BytesIO(stored + _TRIPWIRE))
            picture.draft(None, (header.width // ratio, header.height // ratio))
            picture.decodermaxblock = len(stored) + len(_TRIPWIRE)  # Fed in pieces, it stops at the last row.
            return np.atleast_3d(np.asarray(picture))
    except Unreadable:  # Pillow reads the metadata too, and is stricter about them.
        raise encoded.NeedsGraph from None
