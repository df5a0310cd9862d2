"""Decodes WebP files."""

import numpy as np

from imagenorm.core.options import Image
from imagenorm.formats import encoded, problems
from imagenorm.formats.photo_structure import Headers
from imagenorm.formats.pixels import Unreadable


def decode(stored: bytes, header: Headers, image: Image) -> np.ndarray:
    is_animated = header.alpha
    if is_animated:
        raise encoded.NeedsGraph
    if len(stored) < int.from_bytes(stored[4:8], "little") + 8:
        raise Unreadable(problems.DAMAGED)
    codecs = encoded.codecs()
    try:
        return codecs.webp_decode(stored)
    except (codecs.WebpError, ValueError, IndexError, RuntimeError):  # imagecodecs is stricter on the container.
        raise encoded.NeedsGraph from None
