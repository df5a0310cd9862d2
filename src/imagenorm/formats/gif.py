"""Decodes GIF files."""

import numpy as np

from imagenorm.core.options import Image
from imagenorm.formats import encoded
from imagenorm.formats.photo_structure import Headers


def decode(stored: bytes, header: Headers, image: Image) -> np.ndarray:
    """Decodes a GIF whose first frame does not fill the canvas, which the graph cannot. Others raise NeedsGraph."""
    from PIL.GifImagePlugin import GifImageFile

    if not header.foreign:
        raise encoded.NeedsGraph
    pixels = encoded.by_pillow(GifImageFile, stored, header, image)
    # As in any other GIF, transparent pixels are black.
    return pixels[..., :3] * (pixels[..., 3:] > 0) if pixels.shape[-1] == 4 else pixels
