"""Says which stored pixels can be converted to those that an `Image` asks for, in NumPy and in the graph alike."""

import math

import numpy as np

from imagenorm.core.options import Image


def channel_counts(image: Image) -> list[int]:
    """Returns the channel counts from which an array can be converted. Only 8-bit arrays are taken to have alpha."""
    wanted = image.pixel_channels
    if image.pixel_dtype == "uint8" and wanted in (1, 3):
        return [1, 3, 4]
    return [1, 3] if wanted == 3 else [wanted]


def dtypes(image: Image) -> list[str]:
    return ["uint8", "uint16"] if image.depth else [image.pixel_dtype]


def takes_files(image: Image) -> bool:
    """Tells whether a photograph could have the channels and axes that `image` asks for."""
    return image.pixel_channels <= 4 and image.is_flat


def refuses_colour(image: Image) -> bool:
    """Tells whether colour is refused because class ids are expected. An explicit `channels=1` makes it grey."""
    return image.indices and image.channels is None


def applies_kept_alpha(image: Image) -> bool:
    """Tells whether pixels that already have the wanted channels must still have their alpha applied."""
    has_alpha = image.pixel_channels in (2, 4) and image.is_flat and image.pixel_dtype in ("uint8", "uint16")
    return has_alpha and image.alpha != "drop"


def bare_length(image: Image) -> int | None:
    """Returns the byte length at which a value counts as bare pixels whatever it begins with, or None if no shape."""
    return math.prod(image.shape) * np.dtype(image.pixel_dtype).itemsize if image.shape else None
